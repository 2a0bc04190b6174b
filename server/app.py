"""The ServerApp, for fedwarden's gRPC Grid and for Flower's own runtime."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedwarden.errors import FedwardenError
from fedwarden.report.page import write_report
from fedwarden.server.coordinator import Coordinator
from fedwarden.server.screen import Screen
from fedwarden.server.store import MODEL, sole_server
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
    with sole_server(settings.out):
        try:
            summary = Coordinator(grid, settings, settings.out, screen, secret=secret, scene=scene).run()
        except KeyboardInterrupt:
            screen.say(f"Stopped. To resume, run the same command with --out {settings.out}")
            raise
        screen.verdicts(summary)
        screen.say(f"Model: {settings.out / MODEL}")
        screen.say(f"Report: {write_report(settings.out)}")
