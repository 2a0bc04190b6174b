"""What the demo and Compose do around a run: deal out the data, and afterwards name the attackers."""

import hashlib
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.deployment_settings import ServerSettings
from fedwarden.errors import FedwardenError
from fedwarden.report.page import write_report
from fedwarden.server.decisions import amending
from fedwarden.server.screen import Screen
from fedwarden.server.store import stored_edition
from fedwarden.settings import DemoSettings, RunSettings, SiteSettings
from fedwarden.settings_sources import as_config, read_settings
from fedwarden.tasks.base import Examples, Split
from fedwarden.tasks.catalogue import load_task
from fedwarden.tasks.ecg.record_task import RecordTask
from fedwarden.tasks.shares import SUFFIX, hospital_name, partition_for, save_share, save_tests, with_guests


@dataclass(frozen=True)
class Stage:
    sites: dict[str, SiteSettings]
    """By name. Each goes to its own client only."""
    test_set: Path
    scene: str
    """A digest of the clients' behaviours and data, by which the server can refuse to resume with others."""


def set_stage(settings: DemoSettings, shares: Path, test_set: Path) -> Stage:
    """Write each client's share into the folder `shares`, and the server's test set to `test_set`."""
    task = load_task(settings.task, stored_edition(settings.out) if settings.out else None, settings)
    partition = partition_for(settings, settings.seed)
    if settings.sites is not None:
        Screen().say(f"Reading the hospitals in {settings.sites}")
        splits = with_guests(
            {name: task.load(folder) for name, folder in settings.site_folders().items()}, partition
        )
        return _hand_out(settings, splits.items(), shares, test_set, None)
    with ExitStack() as stack:
        if (data := settings.data) is not None:
            Screen().say(f"Dealing out {data}")
        elif isinstance(task, RecordTask):
            Screen().say("No data was given, so this run uses SYNTHETIC ECG records.", "bold")
            data = Path(stack.enter_context(TemporaryDirectory(prefix="synthetic-", dir=shares)))
            task.make_up(data, settings.seed)
        else:
            raise FedwardenError(f"only ECG can be made up: task {settings.task!r} needs --data")
        dealt = (
            (hospital_name(c, partition), task.shard(data, partition, c)) for c in range(partition.clients)
        )
        return _hand_out(settings, dealt, shares, test_set, lambda: task.test_set(data, partition))


def server_settings(settings: DemoSettings, stage: Stage, **places: Any) -> ServerSettings:
    """The server is told nothing about who is who."""
    clients = len(stage.sites)
    staged = {
        "eval_data": stage.test_set,
        "synthetic": not (settings.data or settings.sites),
        "hospitals": clients,
    }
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
    with amending(run) as summary:
        for client in summary.clients:
            behaviour = behaviours[client.name]
            client.attacker, client.behaviour = behaviour.poisons, describe(behaviour)
    write_report(run)
    unusual = [f"{c.name} was {c.behaviour}" for c in summary.clients if c.behaviour != "honest"]
    Screen().say(f"Unknown to the server: {'; '.join(unusual) or 'every client was honest'}.")


def describe(behaviour: BehaviourSettings) -> str:
    """The shortest text that gives this behaviour."""
    usual = BehaviourSettings(kind=behaviour.kind).model_dump()
    own = (f":{key}={value}" for key, value in behaviour.model_dump().items() if value != usual[key])
    return behaviour.kind + "".join(own)


def _hand_out(
    settings: DemoSettings,
    splits: Iterable[tuple[str, Split]],
    shares: Path,
    test_set: Path,
    honest_test: Callable[[], Examples] | None,
) -> Stage:
    """Without patients, the test set is the honest clients' alone, and must then not say whose it is."""
    sites, tests, scene = {}, {}, hashlib.sha256()
    for index, (behaviour, (name, share)) in enumerate(zip(settings.behaviours(), splits, strict=True)):
        save_share(path := shares / f"{name}{SUFFIX}", share)
        for part in (behaviour.model_dump_json().encode(), share.train.x.tobytes(), share.train.y.tobytes()):
            scene.update(part)
        sites[name], tests[name] = SiteSettings.simulated(path, settings.task, behaviour, index), share.test
    if honest_test and any(test.patient is None for test in tests.values()):
        tests = {"": honest_test()}
    save_tests(test_set, tests)
    return Stage(sites, test_set, scene.hexdigest()[:12])
