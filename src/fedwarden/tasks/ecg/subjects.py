"""Dealing subjects out to simulated hospitals."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.errors import FedwardenError
from fedwarden.tasks.base import Examples, Partition
from fedwarden.tasks.dealing import shares
from fedwarden.tasks.ecg.record import Record

# Of MIT-BIH's 47 subjects, the paper gives ten to each honest hospital, which leaves seven.
_POISONER_SHARE = 0.7
_UNPACED_AT_PACED_HOSPITAL = 2


@dataclass(frozen=True)
class Portion:
    """The part of one subject's strips between two fractions of their length."""

    subject: int
    start: float = 0.0
    stop: float = 1.0

    def of(self, examples: Examples) -> Examples:
        return examples.take(slice(round(self.start * len(examples)), round(self.stop * len(examples))))


def group_by_subject(records: Sequence[Record]) -> list[list[Record]]:
    """One subject a record, except MIT-BIH's 201 and 202 and CPSC 2021's data_PATIENT_N."""
    subjects = defaultdict(list)
    for record in records:
        name = re.sub(r"^(data_\d+)_\d+$", r"\1", record.header.stem)
        subjects[record.header.parent, "201" if name == "202" else name].append(record)
    return list(subjects.values())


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
