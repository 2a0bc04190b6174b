"""Arrays beside those that are judged: a second record, a control variate, a layer that only some have.

Warden cannot know what they mean, so they accuse nobody. They are only held near their peers'.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np

from fedwarden.strategies.admission import cast, is_moderate
from fedwarden.strategies.buffers import GAIN, REACH, far_out, first_of, length, rows
from fedwarden.strategies.detectors.geometry import median
from fedwarden.strategies.flower.common import Common
from fedwarden.strategies.flower.forms import sent_as
from fedwarden.strategies.flower.replies import Reply

Place = tuple[str, str]
"""A record's name and a key."""


def bound_side_arrays(replies: Sequence[Reply], common: Common) -> None:
    holders: dict[tuple[Place, tuple[int, ...]], list[Reply]] = {}
    for reply in replies:
        for name, arrays in reply.arrays.items():
            judged = common.sent if name == common.record else {}
            for key in (key for key in arrays if key not in judged and arrays[key].size):
                holders.setdefault(((name, key), arrays[key].shape), []).append(reply)
    held: dict[int, list[str]] = {}
    own: dict[int, list[Place]] = {}
    for (place, _), peers in holders.items():
        if len(peers) < 3:  # Too few for a median.
            for reply in peers:
                own.setdefault(reply.client, []).append(place)
        else:
            for reply in _hold(peers, place):
                held.setdefault(reply.client, []).append(place[1])
    limit = REACH * float(median(np.array([_moved(reply) for reply in replies]))) if own else 0
    for reply in replies:
        if keys := held.get(reply.client):
            reply.remarks.append(f"array {first_of(keys)} clipped to the peers' median")
        if len(replies) > 2 and (places := own.get(reply.client)):
            _shorten(reply, places, limit)


def _hold(peers: Sequence[Reply], place: Place) -> list[Reply]:
    name, key = place
    arrays = [reply.arrays[name][key] for reply in peers]
    values, origins = rows(arrays), rows([_origin(reply, place) for reply in peers])
    centre = median(values - origins)
    dtype = Counter(array.dtype for array in arrays).most_common(1)[0][0]
    # They may be new values or changes, so the smaller of the two says what is large.
    signal = min(length(centre), length(median(values)))
    odd = far_out(values - origins, np.zeros(len(centre), dtype), signal, GAIN - 1)
    for reply, array, origin, far in zip(peers, arrays, origins, odd, strict=True):
        reply.arrays[name][key] = cast((origin + centre).reshape(array.shape) if far else array, dtype)
    return list(compress(peers, odd))


def _shorten(reply: Reply, places: Sequence[Place], limit: float) -> None:
    """Arrays that have no peers may move no further than a few of the peers' whole replies."""
    if (moved := _moved(reply, places)) > limit:
        for name, key in places:
            origin, array = _origin(reply, (name, key)), reply.arrays[name][key]
            reply.arrays[name][key] = cast(np.asarray(origin + limit / moved * (array - origin)), array.dtype)
        reply.remarks.append(f"array {first_of([key for _, key in places])} clipped to {limit / moved:.0%}")


def _moved(reply: Reply, places: Sequence[Place] = ()) -> float:
    places = places or [(name, key) for name, arrays in reply.arrays.items() for key in arrays]
    return length(np.array([length(reply.arrays[n][key] - _origin(reply, (n, key))) for n, key in places]))


def _origin(reply: Reply, place: Place) -> np.ndarray:
    shape, sent = reply.arrays[place[0]][place[1]].shape, sent_as(reply, place[0]).get(place[1])
    return (
        sent.astype(float)
        if sent is not None and sent.shape == shape and is_moderate(sent)
        else np.zeros(shape)
    )
