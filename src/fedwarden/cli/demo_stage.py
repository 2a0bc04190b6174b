"""What the demo and Compose do around a run: deal out the data, and afterwards name the attackers."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.errors import FedwardenError
from fedwarden.report.page import write_report
from fedwarden.run_folder import RunFolder
from fedwarden.server.screen import Screen
from fedwarden.settings import DemoSettings, RunSettings, ServerSettings, SiteSettings
from fedwarden.settings_sources import as_config, read_settings
from fedwarden.tasks.base import Split, Task
from fedwarden.tasks.catalogue import load_task
from fedwarden.tasks.ecg.synthetic import write_synthetic
from fedwarden.tasks.ecg.task import Ecg
from fedwarden.tasks.shares import SUFFIX, partition_for, save_share


@dataclass(frozen=True)
class Stage:
    sites: dict[str, SiteSettings]
    """By name. Each goes to its own client only."""
    test_set: Path
    scene: str
    """A digest of the clients' behaviours and data, by which the server can refuse to resume with others."""


def set_stage(settings: DemoSettings, shares: Path, test_set: Path) -> Stage:
    """Write each client's share into the folder `shares`, and the server's test set to `test_set`."""
    task = load_task(settings.task)
    if settings.data is not None:
        Screen().say(f"Dealing out {settings.data}")
        return _deal(settings, task, settings.data, shares, test_set)
    if not isinstance(task, Ecg):
        raise FedwardenError(f"only ECG can be made up: task {settings.task!r} needs --data")
    Screen().say("No data was given, so this run uses SYNTHETIC ECG records.", "bold")
    with TemporaryDirectory(prefix="synthetic-", dir=shares) as records:
        write_synthetic(Path(records), settings.seed)
        return _deal(settings, task, Path(records), shares, test_set)


def server_settings(settings: DemoSettings, stage: Stage, **places: Any) -> ServerSettings:
    """The server is told nothing about who is who."""
    clients = len(stage.sites)
    staged = {"eval_data": stage.test_set, "synthetic": settings.data is None, "hospitals": clients}
    defaults = {"quorum": clients // 2 + 1, "wait": 600, "report_port": settings.report_port}
    given = as_config(settings, RunSettings)
    return read_settings(ServerSettings, ("the demo", defaults | given | staged | places))


def new_run_folder(runs: Path, kind: str) -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for attempt in count(1):
        folder = runs / (f"{kind}-{stamp}" + (f"-{attempt}" if attempt > 1 else ""))
        try:
            folder.mkdir(parents=True)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise FedwardenError(f"cannot create {folder}: {error.strerror}") from None
    return folder


def unmask(run: Path, behaviours: Mapping[str, BehaviourSettings]) -> None:
    """Add to a finished run's summary and report what the server never knew."""
    folder = RunFolder(run)
    summary = folder.summary()
    for client in summary.clients:
        client.attacker, client.behaviour = behaviours[client.name].poisons, describe(behaviours[client.name])
    folder.write_summary(summary)
    write_report(run)
    unusual = [f"{c.name} was {c.behaviour}" for c in summary.clients if c.behaviour != "honest"]
    Screen().say(f"Unknown to the server: {'; '.join(unusual) or 'every client was honest'}.")


def describe(behaviour: BehaviourSettings) -> str:
    """The shortest text that gives this behaviour."""
    usual = BehaviourSettings(kind=behaviour.kind).model_dump()
    own = (f":{key}={value}" for key, value in behaviour.model_dump().items() if value != usual[key])
    return behaviour.kind + "".join(own)


def _deal(settings: DemoSettings, task: Task, data: Path, shares: Path, test_set: Path) -> Stage:
    partition, behaviours = partition_for(settings, settings.seed), settings.behaviours()
    sites, scene = {}, hashlib.sha256()
    for index, behaviour in enumerate(behaviours):
        name = f"hospital-{index + 1:0{len(str(len(behaviours)))}}"
        share, path = task.shard(data, partition, index), shares / f"{name}{SUFFIX}"
        save_share(path, share)
        for part in (behaviour.model_dump_json().encode(), share.train.x.tobytes(), share.train.y.tobytes()):
            scene.update(part)
        sites[name] = SiteSettings.simulated(path, settings.task, behaviour, index)
    held_out = task.test_set(data, partition)
    save_share(test_set, Split(held_out.take(slice(0)), held_out))
    return Stage(sites, test_set, scene.hexdigest()[:12])
