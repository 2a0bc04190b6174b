FROM python:3.11-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1 \
    FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1 FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=1

# The default wheel would bring several gigabytes of CUDA libraries.
RUN pip install --index-url https://download.pytorch.org/whl/cpu torch

# The dependencies get their own layer, so that a change to the code rebuilds in seconds.
COPY pyproject.toml /src/
RUN python -c "import tomllib; print(*tomllib.load(open('/src/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    | pip install --requirement /dev/stdin

COPY . /src/
RUN pip install --no-deps /src && useradd --uid 10001 --user-group --create-home fedwarden

USER 10001:10001
WORKDIR /home/fedwarden
CMD ["fedwarden", "--help"]
