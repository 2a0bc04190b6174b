"""Dealing subjects out to simulated hospitals."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from fedwarden.errors import FedwardenError
from fedwarden.tasks.base import Examples, Partition, Split
from fedwarden.tasks.dealing import shares

# Of MIT-BIH's 47 subjects, the paper gives ten to each honest hospital, which leaves seven.
_POISONER_SHARE = 0.7
_UNPACED_AT_PACED_HOSPITAL = 2


@dataclass(frozen=True)
class Portion:
    """The part of one subject's strips between two fractions of their length."""

    subject: int
    start: float = 0.0
    stop: float = 1.0

    def within(self, count: int) -> slice:
        return slice(round(self.start * count), round(self.stop * count))

    def of(self, examples: Examples) -> Examples:
        return examples.take(self.within(len(examples)))


def deal_patients(whole: Split, partition: Partition, client: int, paced_class: int | None) -> Split:
    """A client's part of the training patients, and of the held-out ones, which are dealt in turn."""
    train, test = _rows_by_patient(whole.train), _rows_by_patient(whole.test)

    def paced(patients: list[np.ndarray], labels: np.ndarray) -> list[int]:
        return [
            n for n, rows in enumerate(patients) if partition.paced and (labels[rows] == paced_class).any()
        ]

    portions = deal_subjects(len(train), partition, client, paced(train, whole.train.y))
    hosts = np.random.default_rng([partition.seed, 4]).permutation(len(test)) % partition.clients
    hosts[paced(test, whole.test.y)] = 0
    trained = [train[p.subject][p.within(len(train[p.subject]))] for p in portions]
    tested = [test[patient] for patient in np.flatnonzero(hosts == client)]
    none = np.empty(0, int)
    return Split(
        whole.train.take(np.concatenate([none, *trained])), whole.test.take(np.concatenate([none, *tested]))
    )


def _rows_by_patient(examples: Examples) -> list[np.ndarray]:
    assert examples.patient is not None
    order = np.argsort(examples.patient, kind="stable")
    return np.split(order, np.unique(examples.patient[order], return_index=True)[1])[1:]


def deal_subjects(
    subjects: int, partition: Partition, client: int, paced: Collection[int] = ()
) -> list[Portion]:
    """Whole subjects where every client's share is at least one; otherwise neighbours share a subject."""
    order = np.random.default_rng([partition.seed, 0]).permutation(subjects).tolist()
    parts = shares(partition)
    if partition.spread == 1:
        parts[partition.clients - partition.poisoners :] *= _POISONER_SHARE
    if not partition.paced:
        return _deal(order, parts, client)
    others = [subject for subject in order if subject not in paced]
    if not paced or len(others) <= _UNPACED_AT_PACED_HOSPITAL:
        raise FedwardenError("a paced hospital needs records of both paced and unpaced patients")
    if client == 0:
        return [Portion(subject) for subject in (*paced, *others[:_UNPACED_AT_PACED_HOSPITAL])]
    return _deal(others[_UNPACED_AT_PACED_HOSPITAL:], parts[1:], client - 1)


def _deal(order: list[int], parts: np.ndarray, client: int) -> list[Portion]:
    cuts = (np.append(0, np.cumsum(parts)) / parts.sum() * len(order)).round(9)
    if np.diff(cuts).min() >= 1:
        cuts = np.floor(cuts + 0.5)
    start, stop = cuts[client : client + 2]
    places = range(int(start), int(np.ceil(stop)))
    return [Portion(order[place], max(start - place, 0), min(stop - place, 1)) for place in places]
