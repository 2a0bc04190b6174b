"""Keeping one hospital's word from swinging a pooled figure."""

from collections.abc import Callable, Mapping

import numpy as np

from fedwarden.figures import Figures
from fedwarden.metrics import auroc, error_rate
from fedwarden.tasks.base import Task
from fedwarden.tasks.scoring import pool
from fedwarden.tasks.tally import CONFUSION, SCORES, Tally, size_of

_WORTH_A_NOTE = 0.02
_ROUNDING = 1e-6


def limit_pull(task: Task, figures: Figures, tallies: Mapping[str, Tally]) -> set[str]:
    """Cut the largest pull on each headline down to the largest among the other hospitals.

    A hospital's pull is how far the pooled figure moves without it. The interval keeps the pooled figure
    inside, since the hospital that stands apart may be honest. Returns those that were cut noticeably.
    """
    tested, members = [one.tested for one in figures.classes], task.members()

    def overall(tally: Tally) -> float | None:
        if not task.multi_label:
            return 1 - error_rate(tally[CONFUSION])
        # The same diagnoses throughout, or the hospital with the hard ones would seem to pull.
        areas = [auroc(*counts)[0] for counts in tally[SCORES][tested] if counts.any(1).all()]
        return float(np.mean(areas)) if areas else None

    def by_group(tally: Tally) -> float | None:
        return 1 - error_rate(members.T @ tally[CONFUSION] @ members)

    cut = set()
    for headline, value in ((figures, overall), (figures.grouped, by_group)):
        if headline is None or (pooled := headline.value) is None:
            continue
        name, pull = _largest_pull(value, tallies)
        most = abs(_largest_pull(value, {other: tallies[other] for other in tallies if other != name})[1])
        headline.value = float(np.clip(pooled - pull + np.clip(pull, -most, most), 0, 1))
        if headline.interval:
            headline.interval = (
                min(headline.interval[0], headline.value),
                max(headline.interval[1], headline.value),
            )
        if abs(headline.value - pooled) > _WORTH_A_NOTE:
            cut.add(name)
    return cut


def _largest_pull(value: Callable[[Tally], float | None], tallies: Mapping[str, Tally]) -> tuple[str, float]:
    pooled = pool(list(tallies.values()))
    whole, pulls = value(pooled), dict.fromkeys(tallies, 0.0)
    for name, own in tallies.items():
        rest = {
            key: np.where(pooled[key] - own[key] > _ROUNDING, pooled[key] - own[key], 0) for key in pooled
        }
        if whole is not None and size_of(rest) and (without := value(rest)) is not None:
            pulls[name] = whole - without
    return max(pulls.items(), key=lambda pull: abs(pull[1]))
