"""The demo's processes: this one is the server, and each client is a child that dials it over mutual TLS."""

import logging
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

from fedwarden.cli.demo_stage import new_run_folder, server_settings, set_stage, unmask
from fedwarden.client.join import join, load, show_log, warm_up
from fedwarden.credentials import throwaway
from fedwarden.deployment_settings import ClientSettings
from fedwarden.errors import FedwardenError
from fedwarden.server.serve import coordinate, listening
from fedwarden.settings import DemoSettings, SiteSettings
from fedwarden.tasks.shares import SUFFIX

# A forked client inherits torch ready imported, which saves it seconds. Only Linux forks safely.
_PROCESSES = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


def run_demo(settings: DemoSettings) -> None:
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.default_int_handler)
    # The clients start first: a process forked after a task has run torch's threads would hang.
    with (
        TemporaryDirectory(prefix="fedwarden-demo-") as scratch,
        _clients(len(settings.behaviours()), folder := Path(scratch)) as pipes,
    ):
        (folder / "shares").mkdir()
        stage = set_stage(settings, folder / "shares", folder / f"test{SUFFIX}")
        federation = throwaway(folder / "credentials", stage.sites)
        _seat(stage.sites, pipes)
        out = settings.out or new_run_folder(Path("runs"), "demo")
        server = server_settings(settings, stage, federation=federation, listen="127.0.0.1:0", out=out)
        with listening(server) as grid:
            for pipe in pipes:
                pipe.send(f"127.0.0.1:{grid.port}")
            coordinate(grid, server, secret=settings.seed, scene=stage.scene)
            unmask(server.out, {name: site.behaviour for name, site in stage.sites.items()})


@contextmanager
def _clients(count: int, scratch: Path) -> Iterator[list[Connection]]:
    warm_up()
    processes, pipes = [], []
    try:
        for _ in range(count):
            ours, theirs = _PROCESSES.Pipe()
            process = _PROCESSES.Process(target=_client, args=(scratch, theirs))  # type: ignore[attr-defined]
            process.start()
            processes.append(process)
            pipes.append(ours)
            theirs.close()
        yield pipes
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.join()


def _seat(sites: Mapping[str, SiteSettings], pipes: list[Connection]) -> None:
    """Tell each client who it is, and wait until each has loaded its data."""
    for seat, pipe in zip(sites.items(), pipes, strict=True):
        with suppress(BrokenPipeError):
            pipe.send(seat)
    for name, pipe in zip(sites, pipes, strict=True):
        try:
            problem = pipe.recv()
        except EOFError:
            problem = "its process ended"
        if problem:
            raise FedwardenError(f"{name} cannot start: {problem}")


def _client(scratch: Path, parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, args=(scratch,), daemon=True).start()
    os.environ["no_proxy"] = "*"
    name, site = parent.recv()
    credentials = scratch / "credentials" / name
    show_log(logging.WARNING, f"{name}:")
    try:
        load(site)
    except FedwardenError as error:
        parent.send(str(error))
        return
    parent.send(None)
    join(ClientSettings(**site.model_dump(exclude_unset=True), credentials=credentials, server=parent.recv()))


def _end_with_parent(scratch: Path) -> None:
    """Even a killed demo leaves neither a process nor a copy of the data."""
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)
