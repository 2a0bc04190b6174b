"""The marks that a data set's size leaves on one round's update.

A layer's update is a sum of one outer product for each example. Its few strongest directions show what the
examples are, and differ from hospital to hospital. Whitening by the federation's own covariances plays those
down, and leaves the many weak directions, which show how many examples there were. A client's departure is
what remains of its whitened update without the others' consensus.
"""

from functools import partial

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.geometry import TINY, agreement, flat, length, median, others, unit
from fedwarden.strategies.detectors.memory import swap
from fedwarden.strategies.detectors.size_audit.blocks import cut
from fedwarden.strategies.updates import Updates

LENGTHS = {
    "length": "their length",
    "fresh": "the length of what is new in each",
    "lasting": "the length of what recurs in them",
    "bulk": "the length of their weak directions",
    "pull": "how far they go along the others' course",
}
MARKS = LENGTHS | {
    "weak_share": "how much of them lies in weak directions",
    "repetition": "how much of their noise recurs",
    "agreement": "how well their weak directions agree with the others'",
    "raw_agreement": "how well they agree with the others'",
    "rank": "the number of directions that they span",
    "reach": "the number of weights that they leave untouched",
    "evenness": "how evenly they change the units",
    "input_repetition": "how much of their first layer recurs",
    "input_rank": "the number of directions in their first layer",
    "output_repetition": "how much of their last layer recurs",
    "output_rank": "the number of directions in their last layer",
    "output_share": "the share of their last layer",
    "output_drift": "the drift of their last layer, which small batches cause",
}
"""Each mark, and how a verdict names it."""

_FLOOR = 0.02
"""Added wherever a share is inverted or its log is taken, so that an empty direction decides nothing."""
MOST_PEERS = 64
"""More would hardly sharpen a covariance or a comparison."""
_KEPT = 0.6
"""The share of earlier rounds in a covariance: enough for few clients, and it still follows the model."""
_COSINES = ("repetition", "agreement")


def measure(state: State, updates: Updates) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each client's marks, whether it had the earlier update that they need, and whether it is a peer."""
    blocks = state["blocks"]
    changes, lengths = zip(*(_unit(cut(updates, block)) for block in blocks), strict=True)
    peers = updates.trusted & (np.max(lengths, axis=0) > TINY)
    usual = median(np.array(lengths).T[peers if peers.any() else ...])[:, None]
    relative = np.log((lengths / usual).clip(_FLOOR, 1 / _FLOOR))
    sample = np.random.default_rng([updates.seed, updates.round]).permutation(len(peers))[:MOST_PEERS]
    parts, pieces = zip(*map(partial(_read, sample, peers), blocks, changes), strict=True)
    departures, memory = np.hstack(pieces), state.setdefault("departures", {})
    earlier, known = swap(memory, updates.clients, departures.astype(np.float16))
    starts = np.cumsum([0, *(piece.shape[1] for piece in pieces[:-1])])
    repetition = np.add.reduceat(departures * earlier, starts, axis=1).T.clip(-1, 1)

    sizes = np.array([block["places"].size for block in blocks])
    by_block = {name: np.array([part[name] for part in parts]) for name in parts[0]}
    by_block |= {"length": relative, "repetition": repetition}
    mean = {name: sizes @ values / sizes.sum() for name, values in by_block.items()}
    white = mean["length"] + mean["weak_share"]
    marks = mean | {
        "fresh": white + np.log(1 + _FLOOR - mean["repetition"]) / 2,
        "lasting": mean["length"] + np.log(_FLOOR + np.abs(mean["repetition"])) / 2,
        "bulk": white + mean["bulk"],
        "pull": white + np.log(_FLOOR + mean["agreement"].clip(0)),
        "input_repetition": repetition[0],
        "input_rank": by_block["rank"][0],
        "output_repetition": repetition[-1],
        "output_rank": by_block["rank"][-1],
        "output_share": relative[-1] + by_block["weak_share"][-1] - white,
        "output_drift": by_block["drift"][-1],
    }
    marks |= {k: np.arctanh(marks[k] / (1 + _FLOOR)) for k in MARKS if k.endswith(_COSINES)}
    return np.column_stack([marks[name] for name in MARKS]), known, peers


def _read(sample: np.ndarray, peers: np.ndarray, block: State, parts: np.ndarray) -> tuple[State, np.ndarray]:
    """One block's readings, and each client's departure."""
    raw, (count, height, width) = parts.astype(np.float32), parts.shape
    right = _whitener(block, "columns", raw[sample].reshape(-1, width))
    half = (raw.reshape(-1, width) @ right.T).reshape(raw.shape)
    left = _whitener(block, "rows", _unit(half[sample])[0].swapaxes(1, 2).reshape(-1, height))
    white, weak_share = _unit((left @ half).reshape(count, -1))
    along = np.vecdot(white, consensus := unit(others(white, peers)))
    departure = unit(white - along[:, None] * consensus).reshape(raw.shape)
    gram = (departure @ departure.swapaxes(1, 2)).astype(float) * height
    roots = np.linalg.cholesky(gram + _FLOOR * np.eye(height)).diagonal(0, 1, 2)
    flatness = 2 * np.log(roots).mean(axis=1) - np.log(1 + _FLOOR)
    return {
        "weak_share": np.log(weak_share.clip(_FLOOR)),
        "agreement": along,
        "raw_agreement": agreement(flat(raw), peers),
        "bulk": flatness / 2,
        "rank": -np.log(_FLOOR - flatness),
        "reach": -np.log(_FLOOR + (raw == 0).sum(axis=(1, 2)) / (height * width)),
        "evenness": -np.log(np.square(gram.diagonal(axis1=1, axis2=2)).mean(axis=1).clip(1)),
        "drift": raw.sum(axis=(1, 2)) / np.sqrt(height * width),
    }, departure.reshape(count, -1)


def _whitener(block: State, side: str, vectors: np.ndarray) -> np.ndarray:
    covariance = (vectors.T @ vectors).astype(float)
    covariance *= len(covariance) / max(covariance.trace(), TINY)
    block[side] = _KEPT * block.get(side, covariance) + (1 - _KEPT) * covariance
    return np.linalg.inv(np.linalg.cholesky(block[side] + _FLOOR * np.eye(len(covariance)))).astype(
        np.float32
    )


def _unit(parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each client's part scaled to length 1, and the lengths that they had."""
    return unit(flat(parts)).reshape(parts.shape), length(flat(parts))
