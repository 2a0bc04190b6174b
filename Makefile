PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/installed
	$(BIN)/fedwarden demo $(ARGS)

test: $(VENV)/installed
	PATH="$(abspath $(BIN)):$$PATH" pytest $(ARGS)

# mypy does not follow the package-dir mapping, so it reads a strict editable install's tree of links.
lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint build/__editable__.fedwarden-*
	$(BIN)/pip install --quiet --no-deps --upgrade --target build/lint --config-settings editable_mode=strict --editable .
	MYPYPATH="$$(echo build/__editable__.fedwarden-*)" $(BIN)/mypy -p fedwarden

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable '.[dev,simulation]'
	touch $@
