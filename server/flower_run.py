"""`flwr run`, followed to its end. Flower's own command exits with 0 even when the run fails."""

import json
import os
import subprocess
import sysconfig
import time
import tomllib
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from packaging.version import Version

from fedwarden.errors import FedwardenError
from fedwarden.wire import printable

_OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}
_POLL_SECONDS = 2
_OLDEST_FLOWER = "1.42"


def require_flower() -> None:
    """Warden works with older releases, so one may be installed. Their SuperLink has other routes."""
    if Version(installed := version("flwr")) < Version(_OLDEST_FLOWER):
        raise FedwardenError(
            f"`fedwarden flower` needs Flower {_OLDEST_FLOWER}, and {installed} is installed: "
            "run `pip install --upgrade 'flwr>=1.42,<1.48'`"
        )


def flower_environment() -> dict[str, str]:
    """Flower's programs start each other by name, so this installation's come first on the path."""
    require_flower()
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    return os.environ | _OFFLINE | {"PATH": path, "PYTHONUNBUFFERED": "1"}


def flwr(arguments: Sequence[str | Path], environment: Mapping[str, str]) -> dict[str, Any]:
    """Run a `flwr` command and give its JSON answer."""
    done = subprocess.run(
        ["flwr", *arguments, "--format", "json"], env=environment, capture_output=True, text=True
    )
    try:
        answer = json.loads(done.stdout)
    except ValueError:
        answer = {"error-message": done.stdout + done.stderr}
    if not answer.get("success"):
        raise FedwardenError(f"flwr {arguments[0]} failed: {printable(answer['error-message'].strip())}")
    return answer


def check_connection(name: str) -> None:
    """Refuse Flower's `local`, which would leave a SuperLink running and start Ray with its reporting on."""
    path = Path(os.environ.get("FLWR_HOME") or Path.home() / ".flwr") / "config.toml"
    try:
        address = tomllib.loads(path.read_text())["superlink"][name]["address"]
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise FedwardenError(f"cannot read Flower's connections in {path}: {error}") from None
    except (KeyError, TypeError):
        raise FedwardenError(f"{path} has no [superlink.{name}] with an address") from None
    if str(address).startswith(":local"):
        raise FedwardenError(f"{name!r} is a simulation on this machine: use `fedwarden flower simulate`")


def run_to_end(
    app: Path, superlink: str, options: Sequence[str], environment: Mapping[str, str], *, quiet: bool = False
) -> None:
    """Submit `app`, show its log, and raise unless it completes. Ctrl-C stops the run."""
    run_id = flwr(["run", app, superlink, *options], environment)["run-id"]
    try:
        log = subprocess.DEVNULL if quiet else None
        subprocess.run(
            ["flwr", "log", run_id, superlink, "--stream"], env=environment, stdout=log, stderr=log
        )
        while True:
            [run] = flwr(["list", superlink, "--run-id", run_id], environment)["runs"]
            if run["status"].startswith("finished"):
                break
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        flwr(["stop", run_id, superlink], environment)
        raise
    if run["status"] != "finished:completed":
        raise FedwardenError(f"run {run_id} ended as {run['status']}: {printable(run['status-details'])}")
