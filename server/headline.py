"""Keeping one hospital's word from swinging a pooled figure."""

from collections.abc import Callable, Mapping

import numpy as np

from fedwarden.figures import Figures
from fedwarden.tasks.base import Task
from fedwarden.tasks.scoring import pool, score
from fedwarden.tasks.tally import Tally, size_of

_WORTH_A_NOTE = 0.02
_ROUNDING = 1e-6


def limit_pull(task: Task, figures: Figures, tallies: Mapping[str, Tally]) -> set[str]:
    """Cut the largest pull on each headline down to the largest among the other hospitals.

    A hospital's pull is how far the pooled figure moves without it. The interval keeps the pooled figure
    inside, since the hospital that stands apart may be honest. Returns those that were cut noticeably.
    """
    tested = [one.tested for one in figures.classes]

    def overall(tally: Tally) -> float | None:
        found = score(task, tally)
        # The same diagnoses throughout, or the hospital with the hard ones would seem to pull.
        areas = [one.auroc for one, counts in zip(found.classes, tested, strict=True) if counts]
        known = [area for area in areas if area is not None]
        return float(np.mean(known)) if known else found.value

    def by_group(tally: Tally) -> float | None:
        grouped = score(task, tally).grouped
        return grouped.value if grouped else None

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
