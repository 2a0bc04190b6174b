"""Let the wrapped strategy aggregate the replies that passed, and check what it makes of them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from flwr.serverapp.exception import AggregationError, InconsistentMessageReplies

from fedwarden.strategies.admission import Refused, cast, check_finite, is_moderate
from fedwarden.strategies.buffers import find_buffers, find_statistics
from fedwarden.strategies.flower import inner_state
from fedwarden.strategies.flower.exchanges import Exchange
from fedwarden.strategies.flower.forms import form_of
from fedwarden.strategies.flower.metrics import kind_of, means, narrowed
from fedwarden.strategies.flower.replies import Metrics, Reply, views
from fedwarden.strategies.updates import Arrays

_SPOILED = (AggregationError, Refused)  # Flower's and Warden's ways to say that these replies make no model.
_FAILURES = (Exception, AggregationError, InconsistentMessageReplies)  # Older releases' are no `Exception`.


@dataclass
class Aggregate:
    offered: int = 0
    model: Arrays | None = None
    metrics: Metrics = field(default_factory=dict)
    used: Sequence[Reply] = ()
    notes: list[str] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)
    """From each try that failed."""

    def raise_own_fault(self, replies: Sequence[Reply]) -> None:
        """A strategy that fails on a whole round of like replies would have failed without Warden too."""
        whole = self.offered == len(replies) and not any(reply.remarks for reply in replies)
        if whole and len(self.errors) == 1 and not self.used and not isinstance(self.errors[0], _SPOILED):
            raise self.errors[0]


def aggregate(exchange: Exchange, methods: Any, replies: Sequence[Reply], given: Arrays) -> Aggregate:
    """A strategy that fails is set back, and tried without the odd metrics, then without the odd replies."""
    result, before = Aggregate(len(replies)), inner_state.capture(exchange.inner)
    for tried in _tries(replies, exchange.averages):
        try:
            made, metrics = exchange.pass_on(methods, exchange.rebuilt(tried))
            if model := (views(made) or None) if made else None:
                _check(model, given, tried)
        except _FAILURES as error:
            inner_state.restore(exchange.inner, before)
            result.errors.append(error)
            continue
        result.model, result.used = model, tried
        result.metrics = (means(replies) if exchange.averages and result.errors else {}) | metrics
        break
    if result.errors:
        odd = "metrics" if len(result.used) == len(replies) else "replies"
        outcome = f" It was tried again without the odd {odd}." if result.used else ""
        result.notes.append(f"The wrapped strategy failed: {result.errors[0]!r:.200}.{outcome}")
    return result


def mended(model: Arrays, given: Arrays, models: Sequence[Arrays], sizes: Sequence[float]) -> dict[str, Any]:
    """The mean of `models` for each buffer that a server's optimiser made negative or not finite."""
    broken = [key for key in find_statistics(given) if key in model and model[key].min(initial=0) < 0]
    if not all(map(is_moderate, model.values())):
        broken += [key for key in find_buffers(given) if key in model and not is_moderate(model[key])]
    found = {key: mean_of(key, models, sizes) for key in broken if _all_hold(models, key, model[key])}
    return {
        key: mean for key, mean in found.items() if not np.allclose(mean, model[key], atol=0, equal_nan=True)
    }


def mean_of(key: str, models: Sequence[Arrays], sizes: Sequence[float]) -> np.ndarray:
    mean = np.average(np.array([model[key] for model in models], float), 0, np.array(sizes, float))
    return cast(np.asarray(mean), models[0][key].dtype)


def recast(model: Arrays, given: Arrays, returned: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays whose dtype the strategy changed, though the clients kept it: FedAvg does so to counters."""
    changed = (key for key in model.keys() & given.keys() if model[key].dtype != given[key].dtype)
    kept = [key for key in changed if key in returned and returned[key].dtype == given[key].dtype]
    back = {key: cast(model[key], given[key].dtype) for key in kept if is_moderate(model[key])}
    return {key: array for key, array in back.items() if is_moderate(array)}


def _tries(replies: Sequence[Reply], averages: bool) -> Iterator[Sequence[Reply]]:
    yield replies
    # Only Flower's mean is known to do without a metric that most have.
    fewer = narrowed(replies, len(replies) if averages else len(replies) // 2 + 1)
    if any(len(cut.metrics) < len(reply.metrics) for cut, reply in zip(fewer, replies, strict=True)):
        yield fewer
    looks = [_look(reply) for reply in replies]
    usual = Counter(looks).most_common(1)[0][0]
    if looks.count(usual) < len(replies):
        yield [reply for reply, look in zip(replies, looks, strict=True) if look == usual]


def _look(reply: Reply) -> object:
    records = reply.other | {"": reply.metrics}
    return form_of(reply), frozenset((n, k, kind_of(v)) for n, one in records.items() for k, v in one.items())


def _check(model: Arrays, given: Arrays, replies: Sequence[Reply]) -> None:
    if wild := [key for key, array in model.items() if not is_moderate(array)]:
        for key in set(wild).difference(find_buffers(given)):
            check_finite(key, model[key])
    for key in given.keys() - model.keys():
        holders = sum(any(key in arrays for arrays in reply.arrays.values()) for reply in replies)
        if len(replies) / 2 < holders < len(replies):
            raise Refused(f"array {key!r:.60}, which a few replies leave out, was lost")


def _all_hold(models: Sequence[Arrays], key: str, like: np.ndarray) -> bool:
    return all(key in model and model[key].shape == like.shape for model in models)
