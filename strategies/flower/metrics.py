"""What clients say about themselves. A figure is passed on or dropped, and never changed."""

import re
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from fedwarden.records import Verdict
from fedwarden.strategies.admission import LARGEST_VALUE
from fedwarden.strategies.buffers import first_of
from fedwarden.strategies.flower.replies import Metrics, Reply
from fedwarden.strategies.judgement.sizes import cap_sizes
from fedwarden.warden_settings import WardenSettings

_REACH = 20  # A model that is sure of every wrong answer has a cross-entropy of about this.
_RATIO = 10  # Between two honest sites' test splits, and, squared, between their losses.
_FRACTION = re.compile(r"(^|[^a-z])(acc|auc|auroc|f1|precision|recall)($|[^a-z])|accuracy")


def doubted(replies: Sequence[Reply], key: str, weighs: bool = False) -> list[Reply]:
    """Those whose figure under `key` no honest site gives beside its peers'.

    `weighs` says that the strategy weighs the models by it, as QFedAvg does by the loss.
    """
    measures = {reply.client: _measure(reply.metrics[key]) for reply in replies if key in reply.metrics}
    sound = [measure for measure in measures.values() if measure is not None]
    if 2 * len(sound) <= len(measures):
        return []
    middle = statistics.median_low(sound)
    counts = sum(_is_whole(reply.metrics.get(key)) for reply in replies)
    high = _REACH * max(abs(middle), 1)
    low = 0 if "loss" in key.lower() and middle >= 0 else -high
    if len(measures) < 3 or 2 * counts > len(measures):  # A count or a site's own number may be anything.
        low, high = -LARGEST_VALUE, LARGEST_VALUE
    elif weighs and middle > 0:
        low, high = middle / _RATIO**2, middle * _RATIO**2
    elif _FRACTION.search(key.lower()) and 0 <= middle <= 1:
        low, high = 0, 1
    odd = {client for client, measure in measures.items() if measure is None or not low <= measure <= high}
    return [reply for reply in replies if reply.client in odd]


def drop_doubted(replies: Sequence[Reply]) -> None:
    usual = _held_by(replies, len(replies) // 2 + 1)
    for reply in replies:
        if odd := {(key, kind_of(value)) for key, value in reply.metrics.items()} ^ usual.items():
            reply.remarks.append(f"its metrics differ from its peers' in {first_of(sorted(dict(odd)))}")
    for key in usual:
        for reply in doubted(replies, key):
            reply.metrics = {name: value for name, value in reply.metrics.items() if name != key}
            reply.remarks.append(f"its metric {key!r:.60} is far from its peers' and was dropped")


def narrowed(replies: Sequence[Reply], needed: int) -> list[Reply]:
    """Copies with only the metrics that `needed` of the replies have in the same form."""
    kept, copies = _held_by(replies, needed), []
    for reply in replies:
        metrics = {key: value for key, value in reply.metrics.items() if kept.get(key) == kind_of(value)}
        copies.append(replace(reply, metrics=metrics))
    return copies


def means(replies: Sequence[Reply]) -> Metrics:
    """The weighted mean of each figure that most have, over those that have it."""
    found = {}
    for key, kind in _held_by(replies, len(replies) // 2 + 1).items():
        holders = [reply for reply in replies if key in reply.metrics and kind_of(reply.metrics[key]) == kind]
        if holders := [reply for reply in holders if _measure(reply.metrics[key]) is not None]:
            values, sizes = [reply.metrics[key] for reply in holders], [float(one.size) for one in holders]
            found[key] = np.average(np.array(values, float), 0, sizes).tolist()
    return found


def evaluation_sizes(
    sizes: Mapping[int, float], verdicts: Mapping[int, Verdict], settings: WardenSettings
) -> dict[int, float]:
    """Cut each size as its client's training size was cut, hold it to the peers' split, and cap it."""
    audited = dict(sizes)
    trained = {node: size for node in sizes if node in verdicts and (size := verdicts[node].reported_size)}
    if settings.size_audit and trained:
        typical = statistics.median_low(sizes.values())
        split = statistics.median_low(sizes[node] / trained[node] for node in trained)
        for node in trained:
            if sizes[node] > _RATIO * (expected := max(typical, split * trained[node])):
                audited[node] = expected
            if verdicts[node].overstated and (estimate := verdicts[node].estimated_size):
                audited[node] *= min(1, estimate / trained[node])
    capped = cap_sizes(list(audited.values())) if settings.size_cap else audited.values()
    return dict(zip(audited, capped, strict=True))


def kind_of(value: Any) -> object:
    return len(value) if isinstance(value, list) else Real if isinstance(value, Real) else type(value)


def _held_by(replies: Sequence[Reply], needed: int) -> dict[str, object]:
    counts = Counter((key, kind_of(value)) for reply in replies for key, value in reply.metrics.items())
    return {key: kind for (key, kind), count in counts.items() if count >= needed}


def _measure(value: Any) -> float | None:
    """A number, or a list's entry that is furthest from zero. None where one is not a finite number."""
    numbers = value if isinstance(value, list) else [value]
    if all(isinstance(n, Real) and abs(n) < LARGEST_VALUE for n in numbers):  # type: ignore[operator]
        return float(max(numbers, key=abs, default=0))
    return None


def _is_whole(value: Any) -> bool:
    return isinstance(value[0] if value and isinstance(value, list) else value, Integral)
