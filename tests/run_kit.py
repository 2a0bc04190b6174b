"""A task that trains in milliseconds, and ways to run the real apps and commands on it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from flwr.app import Context, RecordDict
from waiting import until

from fedwarden.client.app import app as client_app
from fedwarden.run_folder import RunFolder
from fedwarden.server.app import app as server_app
from fedwarden.server.local_grid import LocalGrid
from fedwarden.tasks.base import Examples, Split, Task

TASK = "run_kit:Blobs"
LONG = 300


class Blobs(Task):
    """Three clouds of points. A data folder holds only the seed to draw them with."""

    classes = ("red", "green", "blue")

    def model(self):
        layers = torch.nn.Linear(8, 32), torch.nn.BatchNorm1d(32), torch.nn.ReLU(), torch.nn.Linear(32, 3)
        return torch.nn.Sequential(*layers)

    def load(self, data):
        rng = np.random.default_rng(int((data / "seed").read_text()))
        y = rng.integers(3, size=400)
        whole = Examples((2.5 * np.eye(8)[y] + rng.normal(size=(400, 8))).astype(np.float32), y)
        return Split(whole.take(slice(300)), whole.take(slice(300, None)))

    def inputs(self, x, rng=None):
        # A test slows its hospitals down with this file, so as to act in the middle of a run.
        if Path(os.environ.get("RUN_KIT_BRAKE", "/no/brake")).exists():
            time.sleep(0.02)
        return super().inputs(x, rng)


def blobs(folder, seed):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "seed").write_text(str(seed))
    return folder


def node(**config):
    context = Context(1, 2, {"task": TASK} | config, RecordDict(), {})
    return lambda message: client_app(message, context)


def local_grid(folder, behaviours=("honest",) * 4):
    """Hospital `h0` is node 10, and so on."""
    nodes = {
        10 + index: node(data=str(blobs(folder / f"data{index}", index)), behaviour=behaviour, identity=index)
        for index, behaviour in enumerate(behaviours)
    }
    return LocalGrid(nodes, {number: f"h{number - 10}" for number in nodes})


def serve(grid, out, secret=7, federation=None, **config):
    own = {} if secret is None else {"secret": secret}
    own |= {"federation": str(federation)} if federation else {}
    server_app(grid, Context(1, 1, own, RecordDict(), {"task": TASK, "rounds": 4, "out": str(out)} | config))
    return RunFolder(out)


def before_round(grid, number, action):
    """Call `action()` when `h0` is asked to train in that round."""
    answer = grid.nodes[10]

    def act_first(message):
        asked = json.loads(message.content["config"]["instruction"])["round"]
        if (asked, message.metadata.message_type) == (number, "train"):
            action()
        return answer(message)

    grid.nodes[10] = act_first


def files(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()
    }


def result(out):
    """Everything that a resumed run must share with an unbroken one."""
    model = torch.load(out / "model.pt", weights_only=True)
    rounds = [record.model_dump() for record in RunFolder(out).rounds()]
    for record in rounds:
        record["events"] = [event for event in record["events"] if event["kind"] not in ("resumed", "note")]
    summary = json.loads((out / "summary.json").read_text())
    return {key: value.tolist() for key, value in model.items()}, rounds, summary


class Command(subprocess.Popen):
    """`fedwarden ...` in a process group of its own, with its output in a file."""

    def __init__(self, log, *arguments, **environment):
        self.log = log
        paths = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
        with log.open("w") as file:
            super().__init__(
                [Path(sys.executable).with_name("fedwarden"), *map(str, arguments)],
                cwd=log.parent,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"} | environment,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    @property
    def output(self):
        return self.log.read_text()

    def said(self, text):
        until(lambda: text in self.output or self.poll() is not None, text)
        assert text in self.output, self.output

    def ends_with(self, status):
        assert self.wait(LONG) == status, self.output
        assert "Traceback" not in self.output, self.output


def rounds_in(out):
    return RunFolder(out).rounds() if RunFolder(out).holds_run() else []
