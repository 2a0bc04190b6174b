"""A throwaway SuperLink on loopback, with SuperNodes or with Flower's Ray simulation."""

import os
import site
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomli_w
from cryptography.hazmat.primitives import serialization

from fedwarden.credentials import certificates, create_federation
from fedwarden.credentials.coordinator import AUTHORITY_CERTIFICATE, SERVER_CERTIFICATE, SERVER_KEY
from fedwarden.credentials.storage import SECRET, save
from fedwarden.errors import FedwardenError
from fedwarden.server.flower_run import flower_environment, flwr, run_to_end

CONNECTION = "coordinator"
_START_SECONDS = 120
_STOP_SECONDS = 15


def write_node_key(private: Path, public: Path) -> None:
    """A SuperNode's key pair, in the OpenSSH form that Flower wants."""
    key = certificates.new_key()
    form = serialization.PrivateFormat.OpenSSH
    save(private, key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()), SECRET)
    save(
        public,
        key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH),
    )


def write_connection(flwr_home: Path, port: int, authority: Path) -> None:
    """Teach the `flwr` command the name `CONNECTION`."""
    connection = {"address": f"127.0.0.1:{port}", "root-certificates": str(authority)}
    config = {"superlink": {"default": CONNECTION, CONNECTION: connection}}
    save(flwr_home / "config.toml", tomli_w.dumps(config).encode())


@dataclass
class LocalLink:
    folder: Path
    port: int
    environment: dict[str, str]
    _processes: ExitStack

    def add_node(self, name: str, node_config: str = "", port: int | None = None) -> int:
        """Register and start a SuperNode that dials `port`, by default the SuperLink's. Gives its node id."""
        private, public = self.folder / f"{name}.key", self.folder / f"{name}.pub"
        write_node_key(private, public)
        node = flwr(["supernode", "register", public, CONNECTION, "--name", name], self.environment)
        self.start(
            name,
            "flower-supernode",
            f"--superlink=127.0.0.1:{port or self.port}",
            f"--root-certificates={self.folder / AUTHORITY_CERTIFICATE}",
            f"--auth-supernode-private-key={private}",
            f"--node-config={node_config}",
            "--host=127.0.0.1",
            f"--port={free_port()}",
        )
        return int(node["node-id"])

    def run(
        self,
        serverapp: str,
        clientapp: str,
        config: Mapping[str, Any],
        options: Sequence[str] = (),
        *,
        quiet: bool = False,
    ) -> None:
        """Run two installed apps, each named as `module:attribute`."""
        app = self.folder / "app"
        app.mkdir(exist_ok=True)
        components = {"serverapp": serverapp, "clientapp": clientapp}
        bundle = {
            "project": {"name": "fedwarden-local", "version": "1.0.0", "description": "", "license": "MIT"},
            "tool": {"flwr": {"app": {"publisher": "fedwarden", "components": components, "config": config}}},
        }
        save(app / "pyproject.toml", tomli_w.dumps(bundle).encode())
        run_to_end(app, CONNECTION, options, self.environment, quiet=quiet)

    def start(self, name: str, *command: str, listens_on: int | None = None) -> None:
        """Start a program that ends with this link. Its output goes to `name`.log."""
        log = self.folder / f"{name}.log"
        with log.open("wb") as output:
            # In a session of its own, Ctrl-C leaves it alive to be told to stop the run.
            process = subprocess.Popen(
                command, env=self.environment, stdout=output, stderr=output, start_new_session=True
            )
        self._processes.callback(_stop, process)
        deadline = time.monotonic() + _START_SECONDS
        while listens_on and not _answers(listens_on):
            if process.poll() is not None or time.monotonic() > deadline:
                raise FedwardenError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.2)


@contextmanager
def local_link(*, simulation: bool = False) -> Iterator[LocalLink]:
    if simulation and not find_spec("ray"):
        raise FedwardenError("Flower's simulation needs Ray: install fedwarden's `simulation` extra")
    with TemporaryDirectory(prefix="fedwarden-flower-") as scratch, ExitStack() as processes:
        folder, port = Path(scratch), free_port()
        create_federation(folder, ["127.0.0.1"])
        write_connection(folder, port, folder / AUTHORITY_CERTIFICATE)
        environment = flower_environment() | {"FLWR_HOME": scratch, "no_proxy": "*"}
        link = LocalLink(folder, port, environment | (_quiet_ray(folder) if simulation else {}), processes)
        link.start(
            "superlink",
            "flower-superlink",
            "--simulation" if simulation else "--enable-supernode-auth",
            f"--ssl-ca-certfile={folder / AUTHORITY_CERTIFICATE}",
            f"--ssl-certfile={folder / SERVER_CERTIFICATE}",
            f"--ssl-keyfile={folder / SERVER_KEY}",
            "--host=127.0.0.1",
            f"--port={port}",
            listens_on=port,
        )
        yield link


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _quiet_ray(home: Path) -> dict[str, str]:
    """Ray asks the clouds' metadata services where it runs, unless it finds this file in its home folder."""
    save(home / "ray_bootstrap_config.yaml", b"{}\n")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, keeps Ray on loopback on Linux too
    }


def _answers(port: int) -> bool:
    with socket.socket() as line:
        return line.connect_ex(("127.0.0.1", port)) == 0


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_STOP_SECONDS)
    process.kill()
    process.wait()
