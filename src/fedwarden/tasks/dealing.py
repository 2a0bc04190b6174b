"""Dealing one data set out to simulated clients."""

from typing import TYPE_CHECKING

import numpy as np

from fedwarden.errors import FedwardenError

if TYPE_CHECKING:
    from fedwarden.tasks.base import Partition


def shares(partition: "Partition") -> np.ndarray:
    """Each client's part of the whole."""
    sizes = np.geomspace(1, partition.spread, partition.clients)
    return np.random.default_rng([partition.seed, 1]).permutation(sizes / sizes.sum())


def deal_rows(labels: np.ndarray, partition: "Partition", client: int) -> np.ndarray:
    """The rows of one client. Label skew changes which rows it gets, and not how many."""
    rng = np.random.default_rng([partition.seed, 2])
    order = rng.permutation(len(labels))
    if partition.dirichlet is None:
        return np.sort(_cut(order, shares(partition), client))
    if labels.ndim != 1:
        raise FedwardenError("label skew needs one label for each example")
    classes, counts = np.unique(labels, return_counts=True)
    table = _skewed_table(partition, counts / len(labels))
    parts = [
        _cut(order[labels[order] == c], column, client) for c, column in zip(classes, table.T, strict=True)
    ]
    return np.sort(np.concatenate(parts))


def _cut(rows: np.ndarray, parts: np.ndarray, client: int) -> np.ndarray:
    cuts = np.rint(np.append(0, np.cumsum(parts)) / parts.sum() * len(rows)).astype(int)
    return rows[cuts[client] : cuts[client + 1]]


def _skewed_table(partition: "Partition", frequencies: np.ndarray) -> np.ndarray:
    """Dirichlet class mixes, one row a client, scaled until both rows and columns have their totals."""
    rng = np.random.default_rng([partition.seed, 3])
    table = rng.dirichlet(np.full(len(frequencies), partition.dirichlet), partition.clients) + 1e-9
    totals = shares(partition)
    for _ in range(100):
        table *= frequencies / table.sum(0)
        table *= (totals / table.sum(1))[:, None]
    return table
