"""The demo's settings, run by Flower's Ray simulation."""

from pathlib import Path

from fedwarden.cli.demo_stage import new_run_folder
from fedwarden.errors import FedwardenError
from fedwarden.run_folder import RunFolder
from fedwarden.server.flower_local import local_link
from fedwarden.settings import SIMULATION, Cast, DemoSettings, RunSettings
from fedwarden.settings_sources import as_config
from fedwarden.tasks.catalogue import load_task
from fedwarden.tasks.shares import partition_for


def run_simulation(settings: DemoSettings) -> None:
    if settings.data is None:
        raise FedwardenError("the simulation needs --data")
    if settings.out and RunFolder(settings.out).holds_run():
        raise FedwardenError(
            f"{settings.out} holds a run, and a simulation cannot resume: its nodes get new ids"
        )
    partition = partition_for(settings, settings.seed)
    # Inside Ray, a fault in the data would show only as a missed quorum.
    load_task(settings.task, records=settings).shard(settings.data, partition, 0)
    cast = {SIMULATION + key: value for key, value in as_config(settings, Cast).items()}
    with local_link(simulation=True) as link:
        out = settings.out or new_run_folder(Path("runs").absolute(), "simulation")
        config = as_config(settings, RunSettings) | cast | {"hospitals": partition.clients, "out": str(out)}
        nodes = f"num-supernodes={partition.clients} client-resources-num-cpus=1"
        link.run(
            "fedwarden.server.app:app", "fedwarden.client.app:app", config, ["--federation-config", nodes]
        )
