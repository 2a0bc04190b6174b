"""What clients say about themselves, made safe to average. Plausible figures pass unchanged."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from fedwarden.records import Verdict
from fedwarden.strategies.judgement.weighing import cap_sizes
from fedwarden.warden_settings import WardenSettings

Metrics = dict[str, Any]

EVALUATION_REACH = 3
WIDE_REACH = 100
"""For counts, which follow a client's size, and for what it reports of its training."""
_WEIGHT_RATIO = 10
_SIZE_RATIO = 10
_FRACTION = re.compile(r"(^|[^a-z])(acc|auc|auroc|f1|precision|recall)($|[^a-z])|accuracy")
_NUMBER = "number"
_LARGEST = 1e38


@dataclass(frozen=True)
class MetricRules:
    reach: float
    """How far beyond its peers' range a value may lie, in multiples of their magnitude."""
    same_keys: bool
    """Whether the strategy stops on a key that only some replies have."""
    weight_key: str | None = None
    """A metric by which the strategy weighs the models, as QFedAvg does by the loss."""


def mend(reported: Mapping[int, Metrics], rules: MetricRules) -> tuple[dict[int, Metrics], dict[int, str]]:
    """Give all the metrics that most have. A missing or far-out value becomes the median one.

    Returns the metrics, and a remark for each node whose metrics were changed.
    """
    mended = {node: dict(own) for node, own in reported.items()}
    changed: dict[int, set[str]] = {}
    holders: dict[tuple[str, Any], list[int]] = {}
    for node, own in reported.items():
        for key, value in own.items():
            holders.setdefault((key, _kind(value)), []).append(node)
    usual = {key: nodes for (key, _), nodes in holders.items() if 2 * len(nodes) > len(reported)}
    for key, nodes in usual.items():
        if isinstance(reported[nodes[0]][key], Real | list):
            believed = _believed(key, {node: reported[node][key] for node in nodes}, rules)
            for node in reported.keys() - set(believed):
                mended[node][key] = reported[believed[0]][key]
                changed.setdefault(node, set()).add(key)
    if rules.same_keys:
        for node, own in reported.items():
            for key in own.keys() - usual.keys():
                del mended[node][key]
                changed.setdefault(node, set()).add(key)
    return mended, {
        node: f"its metrics {sorted(keys)!s:.80} are unlike its peers' and were ignored"
        for node, keys in changed.items()
    }


def evaluation_sizes(
    sizes: Mapping[int, int], verdicts: Mapping[int, Verdict], settings: WardenSettings
) -> dict[int, int]:
    """Cut each size as its client's training size was cut, hold it to the peers' split, and cap it."""
    audited = dict(sizes)
    trained = {node: verdicts[node].reported_size or 1 for node in sizes if node in verdicts}
    if settings.size_audit and trained:
        typical = statistics.median_low(sizes.values())
        split = statistics.median_low(sizes[node] / trained[node] for node in trained)
        for node in trained:
            expected = max(typical, round(split * trained[node]))
            if sizes[node] > _SIZE_RATIO * expected:
                audited[node] = expected
            if verdicts[node].overstated and (estimate := verdicts[node].estimated_size):
                audited[node] = min(audited[node], max(1, audited[node] * estimate // trained[node]))
    return (
        dict(zip(audited, cap_sizes(list(audited.values())), strict=True)) if settings.size_cap else audited
    )


def _kind(value: Any) -> Any:
    return len(value) if isinstance(value, list) else _NUMBER if isinstance(value, Real) else type(value)


def _believed(key: str, values: Mapping[int, Any], rules: MetricRules) -> list[int]:
    """The nodes whose values stand, the median one first.

    The majority around the median is believed, and from there outwards each value that is within reach
    of those believed so far. So a long honest tail passes, and a lone leap does not.
    """
    measured = {node: measure for node, value in values.items() if (measure := _measure(value)) is not None}
    if 2 * len(measured) < len(values):
        return list(values)
    middle = statistics.median_low(measured.values())
    outwards = sorted(measured, key=lambda node: abs(measured[node] - middle))
    believed = outwards[: len(outwards) // 2 + 1]
    low, high = min(measured[node] for node in believed), max(measured[node] for node in believed)
    counts = Counter(_is_count(values[node]) for node in believed)
    reach = WIDE_REACH if counts[True] > counts[False] else rules.reach
    for node in outwards[len(believed) :]:
        lowest, highest = _fences(key, low, high, reach, key == rules.weight_key)
        if lowest <= measured[node] <= highest:
            believed.append(node)
            low, high = min(low, measured[node]), max(high, measured[node])
    return believed


def _fences(key: str, low: float, high: float, reach: float, is_weight: bool) -> tuple[float, float]:
    if is_weight and low > 0:
        return low / _WEIGHT_RATIO, high * _WEIGHT_RATIO
    if _FRACTION.search(key.lower()) and low >= 0 and high <= 1:
        return 0, 1
    margin = max(reach * max(-low, high), reach / EVALUATION_REACH)
    return 0 if "loss" in key.lower() and low >= 0 else low - margin, high + margin


def _measure(value: Any) -> float | None:
    """A number, or a list's entry that is furthest from zero. None where one is not finite."""
    numbers = value if isinstance(value, list) else [value]
    if all(isinstance(n, Real) and abs(n) < _LARGEST for n in numbers):  # type: ignore[operator]
        return float(max(numbers, key=math.fabs, default=0))
    return None


def _is_count(value: Any) -> bool:
    return isinstance(value[0] if value and isinstance(value, list) else value, Integral)
