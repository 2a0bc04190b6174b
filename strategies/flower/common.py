"""The arrays that a round's replies have in common, as the Referee takes them: models and their origins."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedwarden.strategies.admission import Refused, cast
from fedwarden.strategies.buffers import tame
from fedwarden.strategies.detectors.geometry import median
from fedwarden.strategies.flower.forms import model_record, sent_as
from fedwarden.strategies.flower.replies import Reply
from fedwarden.strategies.updates import Arrays

_CODED = ("if", "uf", "bf")
_ARRAYS, _VALUES = 4, 64  # Enough of a reply to tell which of two models it is near.


@dataclass
class Common:
    record: str = ""
    example: Mapping[str, Arrays] = field(default_factory=dict)
    """The records of the most usual reply."""
    sent: Arrays = field(default_factory=dict)
    """Its origin."""
    origins: Mapping[int, Arrays] = field(default_factory=dict)
    deltas: bool = False
    """Whether the clients return their updates, and not the models that these lead to."""

    def model(self, reply: Reply) -> Arrays:
        origin, arrays = self.origins[reply.client], reply.arrays[self.record]
        with np.errstate(all="ignore"):
            return {k: np.asarray(old + arrays[k]) if self.deltas else arrays[k] for k, old in origin.items()}

    def put_back(self, reply: Reply, judged: Arrays, ruled: Arrays) -> None:
        """Write what the Referee changed into the reply, and give it the usual order."""
        origin, arrays = self.origins[reply.client], reply.arrays[self.record]
        for key in (key for key in origin if ruled[key] is not judged[key]):
            change = np.subtract(ruled[key], origin[key], dtype=float) if self.deltas else ruled[key]
            arrays[key] = cast(np.asarray(change), origin[key].dtype)
        # Some strategies take arrays by their place, so one could be passed off as another.
        ordered = {name: _ordered(one, self.example.get(name, {})) for name, one in reply.arrays.items()}
        reply.arrays = _ordered(ordered, self.example)


def find_common(replies: Sequence[Reply], usual: Sequence[Reply]) -> Common:
    """`usual` holds those of `replies` that have the commonest form."""
    record = model_record(usual[0])
    usual = _most_alike(usual, record)
    example = usual[0].arrays[record]
    sent = {reply.client: sent_as(reply, record) for reply in replies}
    sources = _sources([reply.arrays[record] for reply in usual], sent[usual[0].client])
    keys = list(example)
    for one in _distinct(sent):
        keys = [key for key in keys if _fits(example[key], one.get(sources[key]))]
    _refuse_opaque(example, set(keys))
    if not any(example[key].size and example[key].dtype.kind == "f" for key in keys):
        # The first model is empty, or the replies are new arrays in every round.
        keys, sources = list(example), {key: key for key in example}
        zeros = {key: np.zeros_like(array) for key, array in example.items()}
        sent = dict.fromkeys(sent, zeros)
    for held in (reply.arrays.get(record, {}) for reply in replies):
        keys = [key for key in keys if key in held and held[key].shape == example[key].shape]
    if not any(example[key].size for key in keys):
        raise Refused("it has no array in common with its peers' replies")
    origins = {id(one): {k: cast(one[sources[k]], example[k].dtype) for k in keys} for one in _distinct(sent)}
    own = {client: origins[id(one)] for client, one in sent.items()}
    deltas = _are_deltas([one.arrays[record] for one in usual], [own[one.client] for one in usual])
    return Common(record, usual[0].arrays, own[usual[0].client], own, deltas)


def _most_alike(replies: Sequence[Reply], record: str) -> list[Reply]:
    """With one first whose keys, order and dtypes are the commonest. In a tie, those that were sent win."""
    kinds = [(_kinds(one.arrays[record]), *[(n, *held) for n, held in one.arrays.items()]) for one in replies]
    counts, sent = Counter(kinds), _kinds(sent_as(replies[0], record))
    first = kinds.index(max(counts, key=lambda kind: (counts[kind], kind[0] == sent)))
    return [*replies[first:], *replies[:first]]


def _ordered(held: dict[str, Any], like: Mapping[str, Any]) -> dict[str, Any]:
    return held if list(held) == list(like) else {key: held[key] for key in like if key in held} | held


def _kinds(arrays: Arrays) -> tuple[object, ...]:
    return (*arrays, *[array.dtype for array in arrays.values()])


def _sources(returned: Sequence[Arrays], sent: Arrays) -> dict[str, str]:
    """The key under which each array was sent. When some of a list come back, their places have moved."""
    sources = {key: key for key in returned[0]}
    if len(sources) >= len(sent) or not all(key.isdigit() for key in sent):
        return sources
    for key, array in returned[0].items():
        if array.size and (alike := [source for source in sent if _fits(array, sent[source])]):
            centre = median(_glance([one for one in returned if one[key].shape == array.shape], [key]))
            distances = np.square(_glance([sent], alike).reshape(len(alike), -1) - centre).sum(1)
            sources[key] = alike[int(distances.argmin())]
    return sources


def _distinct(sent: Mapping[int, Arrays]) -> Iterable[Arrays]:
    return {id(one): one for one in sent.values()}.values()


def _fits(array: np.ndarray, sent: np.ndarray | None) -> bool:
    """Integers that come back for floats are a code for them, and no update."""
    return sent is not None and sent.shape == array.shape and array.dtype.kind + sent.dtype.kind not in _CODED


def _refuse_opaque(arrays: Arrays, matched: set[str]) -> None:
    whole = {key: array for key, array in arrays.items() if array.dtype.kind != "f"}
    packed = sum(
        one.size for key, one in whole.items() if key not in matched or one.itemsize == one.ndim == 1
    )
    if 2 * packed > sum(array.size for array in arrays.values()):
        raise Refused("it holds bytes or packed integers, in which Warden sees no update")


def _are_deltas(returned: Sequence[Arrays], origins: Sequence[Arrays]) -> bool:
    """Whether most replies lie nearer to zero than to what was sent, as an update does."""
    keys = heapq.nlargest(_ARRAYS, origins[0], key=lambda key: origins[0][key].size)
    values, sent = _glance(returned, keys), _glance(origins, keys)
    return bool(np.sign(np.abs(values - sent).sum(1) - np.abs(values).sum(1)).sum() > 0)


def _glance(models: Sequence[Arrays], keys: Sequence[str]) -> np.ndarray:
    """A row of a few values for each model."""
    values = [one[key].flat[:: one[key].size // _VALUES + 1] for one in models for key in keys]
    return tame(np.concatenate(values, dtype=float)).reshape(len(models), -1)
