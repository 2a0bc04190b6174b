"""The ServerApp, for fedwarden's gRPC Grid and for Flower's own runtime."""

from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedwarden.errors import FedwardenError
from fedwarden.files import FileInUse
from fedwarden.report.page import write_report
from fedwarden.run_folder import MODEL, RunFolder
from fedwarden.server.coordinator import Coordinator
from fedwarden.server.screen import Screen
from fedwarden.server.store import sole_server
from fedwarden.settings import SIMULATION, CoordinatorSettings
from fedwarden.settings_sources import read_settings

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Flower shows the run config to every node, so the secret comes in the server's own node config."""
    given = {key: value for key, value in context.run_config.items() if not key.startswith(SIMULATION)}
    settings = read_settings(CoordinatorSettings, ("the run config", given))
    if settings.out is None:
        raise FedwardenError("out is not set: the run config must name the run's folder")
    own, screen = context.node_config, Screen()
    secret, scene = int(own["secret"]) if "secret" in own else None, str(own.get("scene", ""))
    federation = Path(str(own["federation"])) if "federation" in own else None
    with sole_server(settings.out):
        try:
            summary = Coordinator(
                grid, settings, settings.out, screen, secret=secret, scene=scene, federation=federation
            ).run()
        except KeyboardInterrupt:
            screen.say(f"Stopped. To resume, run the same command with --out {settings.out}")
            raise
        screen.verdicts(summary, RunFolder(settings.out).records())
        screen.say(f"Model: {settings.out / MODEL}")
        try:
            screen.say(f"Report: {write_report(settings.out)}")
        except FileInUse as problem:
            screen.say(f"Warning: {problem}. `fedwarden report` writes it.")
