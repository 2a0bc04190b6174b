"""The arrays that a round's replies have in common, as the Referee takes them: models and their origins."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fedwarden.strategies.admission import Refused, cast
from fedwarden.strategies.buffers import median
from fedwarden.strategies.flower.forms import model_record, sent_as
from fedwarden.strategies.flower.replies import Reply
from fedwarden.strategies.updates import Arrays

_GLANCE = 32  # So many arrays, and values of each, are enough to tell which of two models a reply is near.


@dataclass
class Common:
    record: str = ""
    sent: Arrays = field(default_factory=dict)
    """The origin of the most usual reply."""
    origins: dict[int, Arrays] = field(default_factory=dict)
    deltas: bool = False
    """Whether the clients return their updates, and not the models that these lead to."""

    def model(self, reply: Reply) -> Arrays:
        """An array that the reply leaves out counts as unchanged."""
        origin, arrays = self.origins[reply.client], reply.arrays.get(self.record, {})
        if not self.deltas:
            return {key: arrays.get(key, array) for key, array in origin.items()}
        with np.errstate(all="ignore"):
            return {
                key: np.asarray(old + arrays[key]) if key in arrays else old for key, old in origin.items()
            }

    def put_back(self, reply: Reply, judged: Arrays, ruled: Arrays) -> None:
        """Write into the reply what the Referee changed, with the keys in the model's order."""
        origin, arrays = self.origins[reply.client], reply.arrays.get(self.record, {})
        for key in (key for key in origin if key in arrays and ruled[key] is not judged[key]):
            arrays[key] = np.asarray(ruled[key] - origin[key]) if self.deltas else ruled[key]
        if arrays.keys() == origin.keys():
            reply.arrays[self.record] = {key: arrays[key] for key in origin}


def find_common(replies: Sequence[Reply], usual: Sequence[Reply]) -> Common:
    """`usual` holds those of `replies` that have the commonest form."""
    record = model_record(usual[0])
    usual = _most_alike(usual, record)
    example, agreed = usual[0].arrays[record], 2 * len(usual) > len(replies)
    sent = {reply.client: sent_as(reply, record) for reply in replies}
    distinct = {id(one): one for one in sent.values()}
    sources = _sources([reply.arrays[record] for reply in usual], sent[usual[0].client])
    matched = [
        key for key in example if all(_fits(example[key], one.get(sources[key])) for one in distinct.values())
    ]
    _refuse_opaque(example, matched)
    if not any(example[key].size and example[key].dtype.kind == "f" for key in matched):
        # The first model is empty, or the replies are new arrays in every round.
        zeros = {key: np.zeros_like(array) for key, array in example.items()}
        matched, sources, distinct = (
            list(example),
            {key: key for key in example},
            dict.fromkeys(distinct, zeros),
        )
    for arrays in (reply.arrays.get(record, {}) for reply in replies):
        matched = [
            key for key in matched if (arrays[key].shape == example[key].shape if key in arrays else agreed)
        ]
    if not any(example[key].size for key in matched):
        raise Refused("it has no array in common with its peers' replies")
    origins = {
        known: {key: cast(one[sources[key]], example[key].dtype) for key in matched}
        for known, one in distinct.items()
    }
    own = {client: origins[id(one)] for client, one in sent.items()}
    common = Common(record, own[usual[0].client], own)
    common.deltas = sum(_lean(reply.arrays[record], own[reply.client]) for reply in usual) > 0
    return common


def _most_alike(replies: Sequence[Reply], record: str) -> list[Reply]:
    """With one first whose keys, order and dtypes are the commonest. In a tie, those that were sent win."""
    kinds = [_kinds(reply.arrays[record]) for reply in replies]
    counts, sent = Counter(kinds), _kinds(sent_as(replies[0], record))
    first = kinds.index(max(counts, key=lambda kind: (counts[kind], kind == sent)))
    return [*replies[first:], *replies[:first]]


def _kinds(arrays: Arrays) -> tuple[object, ...]:
    return (*arrays, *[array.dtype for array in arrays.values()])


def _sources(returned: Sequence[Arrays], sent: Arrays) -> dict[str, str]:
    """The key under which each array was sent. When some of a list come back, their places have moved."""
    sources = {key: key for key in returned[0]}
    if len(sources) >= len(sent) or not all(key.isdigit() for key in sent):
        return sources
    for key, array in returned[0].items():
        if alike := [source for source in sent if _fits(array, sent[source])]:
            centre = median(np.array([_glance(one[key]) for one in returned if _fits(array, one[key])]))
            distances = np.square(np.array([_glance(sent[source]) for source in alike]) - centre).sum(1)
            sources[key] = alike[int(distances.argmin())]
    return sources


def _fits(array: np.ndarray, sent: np.ndarray | None) -> bool:
    return (
        sent is not None and sent.shape == array.shape and (array.dtype.kind == "f" or sent.dtype.kind != "f")
    )


def _refuse_opaque(arrays: Arrays, matched: Sequence[str]) -> None:
    known = set(matched)
    packed = sum(
        array.size
        for key, array in arrays.items()
        if array.dtype.kind != "f" and (key not in known or array.itemsize == array.ndim == 1)
    )
    if 2 * packed > sum(array.size for array in arrays.values()):
        raise Refused("it holds bytes or packed integers, in which Warden sees no update")


def _lean(arrays: Arrays, origin: Arrays) -> int:
    """1 where the arrays lie nearer to zero than to what was sent, as an update does, and -1 where not."""
    keys = list(origin)[:: len(origin) // _GLANCE + 1]
    values, sent = (np.concatenate([_glance(one[key]) for key in keys]) for one in (arrays, origin))
    return int(np.sign(np.abs(values - sent).sum() - np.abs(values).sum()))


def _glance(array: np.ndarray) -> np.ndarray:
    """Squashed, so that no one array decides."""
    return np.nan_to_num(np.tanh(array.flat[:: array.size // _GLANCE + 1][:_GLANCE], dtype=np.float64))
