"""Run many independent jobs on every core, keeping each result so that a stopped experiment resumes."""

import hashlib
import json
import logging
import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel
from rich.console import Console
from rich.progress import track

from fedwarden import warden_settings
from fedwarden.files import replacing

Job = TypeVar("Job", bound=BaseModel)
Result = dict[str, Any]


def run_jobs(
    work: Callable[[Job], Result], jobs: Sequence[Job], folder: Path, workers: int | None = None
) -> list[Result]:
    """The JSON result of `work(job)` for each job, from `folder` where it is already there."""
    folder.mkdir(parents=True, exist_ok=True)
    names = (f"{code_digest()} {job.model_dump_json()}" for job in jobs)
    paths = [folder / f"{hashlib.sha256(name.encode()).hexdigest()[:20]}.json" for name in names]
    missing = {path: job for path, job in zip(paths, jobs, strict=True) if not path.exists()}
    if missing:
        count = min(len(missing), workers or os.cpu_count() or 1)
        with multiprocessing.get_context("spawn").Pool(count, _prepare_worker) as pool:
            done = pool.imap_unordered(partial(_run_and_keep, work), missing.items())
            label = f"{len(missing)} runs to do, {len(set(paths)) - len(missing)} done before"
            for _ in track(done, label, total=len(missing), console=Console(stderr=True)):
                pass
    return [json.loads(path.read_bytes())["result"] for path in paths]


@cache
def code_digest() -> str:
    """Of all the code and fitted data that a result can depend on. Any change makes earlier ones stale."""
    digest = hashlib.sha256()
    for package in ("client", "experiments", "strategies", "tasks"):
        (folder,) = map(Path, import_module(f"fedwarden.{package}").__path__)
        for path in sorted([*folder.rglob("*.py"), *folder.rglob("*.json")]):
            digest.update(path.read_bytes())
    digest.update(Path(warden_settings.__file__).read_bytes())
    return digest.hexdigest()[:12]


def _prepare_worker() -> None:
    import flwr.serverapp  # noqa: F401  It sets its logger's level when imported.
    import torch

    torch.set_num_threads(1)
    logging.getLogger("flwr").setLevel(logging.ERROR)
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _run_and_keep(work: Callable[[Job], Result], placed: tuple[Path, Job]) -> None:
    path, job = placed
    write_json(path, {"job": job.model_dump(mode="json"), "result": work(job)})


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value).encode())
