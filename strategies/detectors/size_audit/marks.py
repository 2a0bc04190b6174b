"""The marks that a data set's size leaves on one round's update.

A layer's update is a sum of one outer product for each example. Its few strongest directions show what the
examples are, and differ from hospital to hospital. Whitening by the federation's own row and column
covariances plays those down, and leaves the many weak directions, which show how many examples there were.
"""

from enum import IntEnum

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.size_audit.slices import cut
from fedwarden.strategies.updates import Updates

_REMEMBERED = 4096
_SHRINKAGE = 0.03
_COVARIANCE_ROUNDS = 3
_COVARIANCE_CLIENTS = 48
_TINY = 1e-30


class Mark(IntEnum):
    LENGTH = 0
    """The log of the update's length."""
    WHITE_LENGTH = 1
    """The same after whitening."""
    FRESH = 2
    """The log length of the part that the client's last update lacked: a random walk of √steps."""
    LASTING = 3
    """The log length of the part that its last update had too."""
    REPETITION = 4
    """The cosine between its last two departures from the consensus."""
    AGREEMENT = 5
    """Its cosine with the consensus of the others. The noise of many examples cancels."""
    RANK = 6
    """How flat the spectrum of its departure is. Each distinct example adds a direction."""
    REACH = 7
    """How few weights it left untouched. Rare units fire for some example of a large set."""
    EVENNESS = 8
    """How evenly its departure is spread over the units."""
    INPUT_REPETITION = 9
    """From here on, marks are those of the first or the last layer alone, and 0 where a model shows none."""
    OUTPUT_REPETITION = 10
    OUTPUT_LENGTH = 11
    """Its whitened length as a share of the update's."""
    OUTPUT_RANK = 12
    """More patients bring more classes."""
    OUTPUT_DRIFT = 13
    """Its mean entry. Adam lowers the classes that a batch lacks, so small batches sink it."""


END_MARKS = list(Mark)[Mark.INPUT_REPETITION :]
_AT_THE_ENDS = {
    "input": {Mark.INPUT_REPETITION: Mark.REPETITION},
    "output": {
        Mark.OUTPUT_REPETITION: Mark.REPETITION,
        Mark.OUTPUT_LENGTH: Mark.WHITE_LENGTH,
        Mark.OUTPUT_RANK: Mark.RANK,
    },
}


def measure(
    blocks: list[State], last_departures: list[np.ndarray | None], updates: Updates, peers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each client's marks, NaN where they need a last departure that it lacks; and its new departure.

    `peers` are the rows that make the consensus. The blocks keep their covariances.
    """
    shares = np.array([block["places"].size for block in blocks], float)
    shares /= shares.sum()
    # Whitening shrinks the updates that it was fitted to, so all, even the untrusted, get the same chance.
    rng = np.random.default_rng([updates.seed, updates.round])
    sample = rng.permutation(len(peers))[:_COVARIANCE_CLIENTS]
    parts = [_measure_block(block, cut(updates, block), sample, peers) for block in blocks]
    by_block = np.array([part for part, _ in parts])
    pieces = [
        _unit(rows[:, : max(1, int(_REMEMBERED * share))])[0] * np.float32(np.sqrt(share))
        for (_, rows), share in zip(parts, shares, strict=True)
    ]
    departures = np.hstack(pieces)
    unknown = np.full_like(departures[0], np.nan)
    products = departures * np.stack([unknown if last is None else last for last in last_departures])
    starts = np.cumsum([0, *(piece.shape[1] for piece in pieces[:-1])])
    by_block[:, :, Mark.REPETITION] = (np.add.reduceat(products, starts, axis=1) / shares).T
    marks = np.tensordot(shares, by_block, 1)
    marks[:, Mark.OUTPUT_DRIFT] = by_block[:, :, Mark.OUTPUT_DRIFT].sum(0)
    for block, own in zip(blocks, by_block, strict=True):
        for mark, source in _AT_THE_ENDS.get(block.get("end", ""), {}).items():
            marks[:, mark] = own[:, source]

    repetition = marks[:, Mark.REPETITION].copy()
    marks[:, Mark.LENGTH] = np.log(np.nan_to_num(updates.norms.astype(float)).clip(_TINY))
    marks[:, Mark.WHITE_LENGTH] += marks[:, Mark.LENGTH]
    marks[:, Mark.REPETITION] = np.arctanh(0.999 * repetition)
    marks[:, Mark.FRESH] = marks[:, Mark.WHITE_LENGTH] + np.log(1.001 - repetition) / 2
    marks[:, Mark.LASTING] = marks[:, Mark.LENGTH] + np.log(0.1 + repetition.clip(0)) / 2
    return marks, departures


def _measure_block(
    block: State, raw: np.ndarray, sample: np.ndarray, peers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    count, height, width = raw.shape
    marks = np.zeros((count, len(Mark)))
    marks[:, Mark.REACH] = -np.log(0.01 + (raw == 0).mean(axis=(1, 2)))
    if block.get("end") == "output":
        marks[:, Mark.OUTPUT_DRIFT] = _unit(raw)[0].mean(axis=(1, 2)) * np.sqrt(height * width)
    left, right = _whiteners(block, _unit(raw[sample])[0])
    white, lengths = _unit((left @ (raw.reshape(-1, width) @ right.T).reshape(raw.shape)).reshape(count, -1))
    marks[:, Mark.WHITE_LENGTH] = np.log(lengths)

    own = peers.astype(np.float32)
    total = own @ white
    along, own_square = white @ total, own * np.einsum("ij,ij->i", white, white)
    others_square = (total @ total - 2 * own * along + own_square).clip(1e-6)
    marks[:, Mark.AGREEMENT] = np.arctanh(0.999 * ((along - own_square) / np.sqrt(others_square)).clip(-1, 1))
    pull = (along - own_square) / others_square
    white *= (1 + own * pull)[:, None]
    white -= pull[:, None] * total

    departure = white.reshape(raw.shape)
    gram = (departure @ departure.swapaxes(1, 2)).astype(float)
    gram *= height / np.trace(gram, axis1=1, axis2=2).clip(_TINY)[:, None, None]
    marks[:, Mark.RANK] = -np.log(0.05 - np.linalg.slogdet(gram + 0.02 * np.eye(height))[1] / height)
    marks[:, Mark.EVENNESS] = -np.log(np.square(np.diagonal(gram, axis1=1, axis2=2)).mean(axis=1).clip(1))
    return marks, white


def _whiteners(block: State, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrices that decorrelate a block's rows and its columns."""
    block["rounds"] = min(block.get("rounds", 0) + 1, _COVARIANCE_ROUNDS)

    def whitener(side: str, vectors: np.ndarray) -> np.ndarray:
        vectors = vectors.reshape(-1, vectors.shape[2])
        known = block.get(side, 0)
        covariance = block[side] = known + (vectors.T @ vectors / len(sample) - known) / block["rounds"]
        scaled = covariance.astype(float) * len(covariance) / max(np.trace(covariance), _TINY)
        return np.linalg.inv(np.linalg.cholesky(scaled + _SHRINKAGE * np.eye(len(scaled)))).astype(np.float32)

    right = whitener("columns", sample)
    return whitener("rows", (sample @ right.T).swapaxes(1, 2)), right


def _unit(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each client's part scaled to length 1, and the lengths that they had."""
    flat = rows.reshape(len(rows), -1)
    lengths = np.sqrt(np.einsum("ij,ij->i", flat, flat)).clip(1e-12)
    return (flat / lengths[:, None]).reshape(rows.shape), lengths
