"""The data sets, cut down until a federation on them takes about a second."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from fedwarden.errors import FedwardenError
from fedwarden.experiments.federations.chance import Rng, between, one_of
from fedwarden.tasks.cifar10.task import Cifar10
from fedwarden.tasks.ecg.first_edition import FirstSmallEcg
from fedwarden.tasks.ecg.network import PER_MILLIVOLT
from fedwarden.tasks.listing import list_files
from fedwarden.tasks.shakespeare.roles import CHARACTERS, read_roles

_RHYTHMS = ("164889003", "426177001", "427084000")
"""SNOMED codes of atrial fibrillation, sinus bradycardia and sinus tachycardia."""


@dataclass(frozen=True)
class Pool:
    x: np.ndarray
    """Vectors, signals (channels, time), images (channels, height, width), or whole-number tokens."""
    y: np.ndarray
    """Classes, or real targets around 0.5."""
    classes: int = 0
    """0 for real targets."""
    sources: np.ndarray | None = None
    """The patient, role or hospital of each row, where the data has them."""


def _folder(data: Path, *names: str) -> Path:
    for name in names:
        if (data / name).is_dir():
            return data / name
    raise FedwardenError(f"{data} has no folder {' or '.join(names)}")


def _points(data: Path, rng: Rng) -> Pool:
    """Gaussian classes of one or more clusters, in some cases from patients who each have an offset."""
    features, classes, count = round(between(rng, 8, 120)), one_of(rng, 2, 2, 3, 5, 6, 10, 10, 20), 8000
    clusters = classes * one_of(rng, 1, 1, 2, 3)
    drawn, sources = rng.integers(clusters, size=count), None
    centres = rng.normal(0, between(rng, 1.5, 5) / np.sqrt(features), (clusters, features))
    x = centres[drawn] + rng.normal(size=(count, features)) + one_of(rng, 0, 0, 0.5)
    if rng.random() < 0.25:
        sources = rng.integers(100, size=count)
        x += rng.normal(0, between(rng, 0.2, 0.8), (100, features))[sources]
    return Pool(x.astype(np.float32), drawn % classes, classes, sources)


def _regression(data: Path, rng: Rng) -> Pool:
    features = round(between(rng, 5, 60))
    x = rng.normal(size=(6000, features))
    linear, bent = x @ rng.normal(size=features), np.tanh(x @ rng.normal(size=(features, 3))).sum(1)
    y = linear / linear.std() + one_of(rng, 0, 0.3) * bent + rng.normal(0, between(rng, 0.1, 0.7), len(x))
    return Pool(x.astype(np.float32), (0.5 + y / y.std()).astype(np.float32))


def _bowl(data: Path, rng: Rng) -> Pool:
    """Noisy copies of one vector, with an offset for each source. The model is that vector."""
    width, sources = round(between(rng, 12, 1500)), rng.integers(40, size=1200)
    offsets = rng.normal(0, between(rng, 0.01, 1), (40, width))
    noise = between(rng, 0.1, 6) * rng.standard_normal((len(sources), width), np.float32)
    x = rng.normal(one_of(rng, 0, 0, 0, 2), size=width) + offsets[sources] + noise
    return Pool(x.astype(np.float32), np.zeros(len(x), np.float32), 0, sources)


def _digits(data: Path, rng: Rng) -> Pool:
    pool = _read_digits()
    return replace(pool, x=one_of(rng, pool.x, pool.x, (pool.x - pool.x.mean()) / pool.x.std()))


@cache
def _read_digits() -> Pool:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    return Pool((x / 16).reshape(-1, 1, 8, 8).astype(np.float32), y, 10)


@cache
def _cifar10(data: Path) -> Pool:
    task = Cifar10()
    examples = task.load(_folder(data, "cifar10")).train.take(slice(10_000))
    images = task.inputs(np.array(examples.x)).numpy()
    return Pool(images.reshape(-1, 3, 8, 4, 8, 4).mean((3, 5)), examples.y.astype(np.int64), 10)


@cache
def _mitbih(data: Path) -> Pool:
    task = FirstSmallEcg()
    strips = task.load(_folder(data, "mitbih", "mitdb")).train
    # Strips come in the order of their records, which are about equally long.
    sources = np.arange(len(strips)) * 48 // len(strips)
    x = PER_MILLIVOLT * np.array(strips.x[:, None, : 5 * task.rate], np.float32)
    return Pool(x, strips.y.astype(np.int64), len(task.classes), sources)


@cache
def _twelve_lead(data: Path) -> Pool:
    """The first five seconds of each record, as one of three rhythms or none of them."""
    import wfdb

    x, y, sources = [], [], []
    for header in sorted(_folder(data, "twelve-lead").glob("*/*.hea")):
        record = wfdb.read_record(header.with_suffix(""), layout="uniform", stop=500)
        signal = np.nan_to_num(record.signals.values).reshape(250, 2, 12).mean(1).T
        x.append(np.clip((signal - signal.mean(1, keepdims=True)) / (signal.std() or 1), -8, 8))
        found = [code in " ".join(record.metadata.comments) for code in _RHYTHMS]
        y.append([*found, True].index(True))
        sources.append(header.parent.name)
    return Pool(np.array(x, np.float32), np.array(y), 4, np.unique(sources, return_inverse=True)[1])


@cache
def _heart_disease(data: Path) -> Pool:
    files = sorted(_folder(data, "heart-disease").glob("processed.*.data"))
    tables = [np.genfromtxt(file, delimiter=",") for file in files]
    rows = np.concatenate(tables)
    x = np.nan_to_num((rows[:, :10] - np.nanmean(rows[:, :10], 0)) / np.nanstd(rows[:, :10], 0))
    sources = np.repeat(range(len(tables)), [len(table) for table in tables])
    return Pool(x.astype(np.float32), (rows[:, -1] > 0).astype(np.int64), 2, sources)


@cache
def _shakespeare(data: Path) -> Pool:
    """Six characters, and the one that follows."""
    folder = _folder(data, "shakespeare")
    roles = [role[:2800].reshape(-1, 7) for role in read_roles(list_files(folder), folder)[:100]]
    pieces = np.concatenate(roles).astype(np.int64)
    return Pool(pieces[:, :-1], pieces[:, -1], len(CHARACTERS), np.arange(len(pieces)) // len(roles[0]))


DATA_SETS: dict[str, Callable[[Path, Rng], Pool]] = {
    "points": _points,
    "regression": _regression,
    "bowl": _bowl,
    "digits": _digits,
    "mitbih": lambda data, _: _mitbih(data),
    "shakespeare": lambda data, _: _shakespeare(data),
    "cifar10": lambda data, _: _cifar10(data),
    "twelve-lead": lambda data, _: _twelve_lead(data),
    "heart-disease": lambda data, _: _heart_disease(data),
}
