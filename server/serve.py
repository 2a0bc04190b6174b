"""The ServerApp on the gRPC Grid, with the live report beside it."""

import hmac
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flwr.app import Context, RecordDict

from fedwarden.credentials.certificates import key_pem
from fedwarden.credentials.coordinator import load_server_credentials
from fedwarden.deployment_settings import ServerSettings
from fedwarden.flower_internals import SERVER_NODE_ID
from fedwarden.report.live import serve_report
from fedwarden.run_folder import RunFolder
from fedwarden.server.app import app
from fedwarden.server.grpc_grid import GrpcGrid
from fedwarden.server.screen import Screen
from fedwarden.server.store import sole_server
from fedwarden.settings import CoordinatorSettings
from fedwarden.settings_sources import as_config

_REDIAL_SECONDS = 20


@contextmanager
def listening(settings: ServerSettings, report_host: str = "127.0.0.1") -> Iterator[GrpcGrid]:
    """Take the run's folder and the ports, in that order: a second server hears of the folder first."""
    logging.getLogger("flwr").setLevel(logging.ERROR)
    with (
        sole_server(settings.out),
        GrpcGrid(settings.federation, settings.listen) as grid,
        serve_report(settings.out, report_host, settings.report_port) as url,
    ):
        screen = Screen()
        screen.say(
            f"Listening on {settings.listen.rpartition(':')[0]}:{grid.port}. Results go to {settings.out}"
        )
        screen.say(f"Live report: {url.replace(report_host, '127.0.0.1')}")
        yield grid


def coordinate(grid: GrpcGrid, settings: ServerSettings, secret: int, scene: str = "") -> None:
    """Run or resume to the end. After a failure the hospitals are not dismissed: they wait for a resume."""
    folder, enrolled = RunFolder(settings.out), len(grid.enrolled())
    finished_before = folder.holds_run() and folder.summary().finished
    run_config = {"hospitals": enrolled or None, "out": str(settings.out)} | as_config(
        settings, CoordinatorSettings
    )
    own = {"secret": secret, "scene": scene}
    app(grid, Context(grid.run.run_id, SERVER_NODE_ID, own, RecordDict(), run_config))  # type: ignore[arg-type]
    if finished_before and len(grid.node_names()) < enrolled:
        # The server may have died between its last round and its farewell.
        Screen().say(f"Telling any hospital that still waits, for {_REDIAL_SECONDS} s.")
        grid.wait_for_nodes(enrolled, _REDIAL_SECONDS)
    grid.finish()


def private_secret(federation: Path, seed: int) -> int:
    """The same for every run with this seed, yet not to be worked out without the server's key."""
    key = key_pem(load_server_credentials(federation).key)
    return int.from_bytes(hmac.digest(key, f"fedwarden secret {seed}".encode(), "sha256")[:8]) >> 1
