"""The ServerApp on the gRPC Grid, with the live report beside it."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from flwr.app import Context, RecordDict

from fedwarden.deployment_settings import ServerSettings
from fedwarden.errors import FedwardenError
from fedwarden.flower_internals import SERVER_NODE_ID
from fedwarden.monitor import Gauges, monitored
from fedwarden.records import RunSummary
from fedwarden.report.live import serve_report
from fedwarden.run_folder import LEDGER, MODEL, RunFolder
from fedwarden.server.app import app
from fedwarden.server.attendance import quorum_of
from fedwarden.server.checkpoint import private_secret
from fedwarden.server.grpc_grid import GrpcGrid
from fedwarden.server.screen import Screen
from fedwarden.server.statements import STATEMENTS, hand_out
from fedwarden.server.store import sole_server
from fedwarden.settings import CoordinatorSettings
from fedwarden.settings_sources import as_config

_REDIAL_SECONDS = 20


def serve(settings: ServerSettings) -> None:
    """A real federation's run: it is signed with the server's key, and its live report needs a key."""
    secret = private_secret(settings.federation, settings.seed)
    with listening(settings, private=True) as grid, _monitored(grid, settings):
        _run_app(grid, settings, {"secret": secret, "federation": str(settings.federation)})
        screen = Screen()
        screen.say("Handing each hospital the model and its statement.")
        if missed := hand_out(grid, settings.out, grid.enrolled(), _REDIAL_SECONDS, settings.deadline):
            screen.say(
                f"Not taken by {', '.join(missed)}. Run the same command while they are dialling, or send "
                f"each {MODEL} and its own file from {settings.out / STATEMENTS}."
            )
        grid.finish()


@contextmanager
def listening(
    settings: ServerSettings, report_host: str = "127.0.0.1", *, private: bool = False
) -> Iterator[GrpcGrid]:
    """Take the run's folder and the ports, in that order: a second server hears of the folder first."""
    logging.getLogger("flwr").setLevel(logging.ERROR)
    with (
        sole_server(settings.out),
        GrpcGrid(settings.federation, settings.listen) as grid,
        serve_report(settings.out, report_host, settings.report_port, private=private) as url,
    ):
        screen = Screen()
        screen.say(
            f"Listening on {settings.listen.rpartition(':')[0]}:{grid.port}. Results go to {settings.out}"
        )
        screen.say(f"Live report: {url.replace(report_host, '127.0.0.1')}")
        yield grid


def coordinate(grid: GrpcGrid, settings: ServerSettings, secret: int, scene: str = "") -> None:
    """A demo's run, whose federation is thrown away afterwards."""
    finished_before = (settings.out / LEDGER).exists()
    _run_app(grid, settings, {"secret": secret, "scene": scene})
    if finished_before:
        # The server may have died between its last round and its farewell.
        grid.wait_for_nodes(len(grid.enrolled()), _REDIAL_SECONDS)
    grid.finish()


def _run_app(grid: GrpcGrid, settings: ServerSettings, own: dict[str, int | str]) -> None:
    """Run or resume to the end. After a failure the hospitals are not dismissed: they wait for a resume."""
    run_config = {"hospitals": len(grid.enrolled()) or None, "out": str(settings.out)} | as_config(
        settings, CoordinatorSettings
    )
    app(grid, Context(grid.run.run_id, SERVER_NODE_ID, own, RecordDict(), run_config))  # type: ignore[arg-type]


def _monitored(grid: GrpcGrid, settings: ServerSettings) -> AbstractContextManager[None]:
    folder = RunFolder(settings.out)

    def summary() -> RunSummary:
        with suppress(FedwardenError):
            return folder.summary()
        return RunSummary()

    def last_round_at() -> float:
        return folder.rounds_file.stat().st_mtime if folder.rounds_file.exists() else 0

    gauges: Gauges = {
        "rounds_planned": ("Rounds that the run is to have.", lambda: settings.rounds),
        "rounds_done": ("Rounds that are finished.", lambda: summary().rounds),
        "last_round_timestamp_seconds": ("When the last round finished.", last_round_at),
        "hospitals_enrolled": ("Hospitals that may take part.", lambda: len(grid.enrolled())),
        "hospitals_connected": ("Hospitals that are connected.", grid.connections),
        "hospitals_excluded": (
            "Hospitals that are excluded.",
            lambda: sum(c.excluded for c in summary().clients),
        ),
    }
    quorum = quorum_of(settings.quorum, settings.hospitals or len(grid.enrolled()))
    return monitored(settings.monitor, lambda: grid.connections() >= quorum, gauges)
