"""From tallies to figures."""

from collections.abc import Sequence

import numpy as np

from fedwarden.figures import FEWEST_PATIENTS, ClassFigures, Evaluation, Figures
from fedwarden.metrics import auroc, clustered_variance, error_rate, interval, macro_f1
from fedwarden.tasks.base import Task
from fedwarden.tasks.tally import (
    CLASS_PATIENTS,
    CONFUSION,
    GROUPED,
    MOMENTS,
    PATIENTS,
    SCORES,
    Tally,
    bin_of,
    size_of,
)


def pool(tallies: Sequence[Tally]) -> Tally:
    return {key: np.sum([tally[key] for tally in tallies], axis=0) for key in tallies[0]}


def scaled(tally: Tally, weight: float) -> Tally:
    """With each example counting `weight` times. The patients stay as many as they are."""
    powers = {key: 0 if key.endswith(PATIENTS) else 2 if key.endswith(MOMENTS) else 1 for key in tally}
    return {key: counts * weight ** powers[key] for key, counts in tally.items()}


def score(task: Task, tally: Tally) -> Figures:
    """`tally` must hold at least one example."""
    if task.multi_label:
        return _ranking(task, tally)
    figures = _accuracy(task, task.classes, tally)
    if task.groups:
        members = task.members()
        own = {key.removeprefix(GROUPED): tally[key] for key in tally if key.startswith(GROUPED)}
        merged = {CONFUSION: members.T @ tally[CONFUSION] @ members}
        figures.grouped = _accuracy(task, list(task.groups), tally | own | merged)
    return figures


def _accuracy(task: Task, names: Sequence[str], tally: Tally) -> Figures:
    counts = tally[CONFUSION]
    total, support, found = counts.sum(), counts.sum(1), np.diag(counts)
    cleared = total - support - counts.sum(0) + found
    figures = _figures(task, tally, 1 - error_rate(counts), support.max() / total)
    figures.classes = [
        _class(name, tally, c, found[c], support[c], cleared[c], total - support[c])
        for c, name in enumerate(names)
    ]
    if figures.patients is not None:
        share = 1 - error_rate(counts)
        variance = clustered_variance(share, total, tally[MOMENTS], figures.patients)
        figures.interval = interval(share, variance, figures.patients, total)
    return figures


def _ranking(task: Task, tally: Tally) -> Figures:
    figures, areas, variances = _figures(task, tally, None, 0.5), [], []
    for c, (name, (without, having)) in enumerate(zip(task.classes, tally[SCORES], strict=True)):
        # At one half, a rare diagnosis would never be found. Its frequency weighs both errors alike.
        limit = bin_of(np.log((having.sum() + 1) / (without.sum() + 1)))
        found, cleared = having[limit:].sum(), without[:limit].sum()
        one = _class(name, tally, c, found, having.sum(), cleared, without.sum())
        one.tested &= bool(having.any() and without.sum() >= FEWEST_PATIENTS)
        if having.any() and without.any():
            one.auroc, variance = auroc(without, having)
            if one.tested:
                areas.append(one.auroc)
                variances.append(variance * having.sum() / (one.patients or having.sum()))
        figures.classes.append(one)
    if areas:
        figures.value = float(np.mean(areas))
        if figures.patients is not None:
            variance = sum(variances) / len(areas) ** 2
            figures.interval = interval(
                figures.value, variance, figures.patients, figures.support * len(areas)
            )
    return figures


def _figures(task: Task, tally: Tally, value: float | None, baseline: float) -> Figures:
    return Figures(
        measure="mean AUROC" if task.multi_label else "accuracy",
        value=value,
        baseline=baseline,
        tested_on="new patients" if PATIENTS in tally else task.tested_on,
        support=round(size_of(tally)),
        patients=int(tally[PATIENTS][0]) if PATIENTS in tally else None,
    )


def _class(
    name: str, tally: Tally, index: int, found: float, having: float, cleared: float, without: float
) -> ClassFigures:
    patients = int(tally[CLASS_PATIENTS][index]) if CLASS_PATIENTS in tally else None
    return ClassFigures(
        name=name,
        support=round(having),
        patients=patients,
        sensitivity=found / having if having else None,
        specificity=cleared / without if without else None,
        tested=(having if patients is None else patients) >= FEWEST_PATIENTS,
    )


def as_evaluation(figures: Figures, pooled: Tally) -> Evaluation:
    counts = pooled.get(CONFUSION)
    return Evaluation(
        test_error=None if figures.value is None else 1 - figures.value,
        macro_f1=None if counts is None else macro_f1(counts),
        confusion=[] if counts is None else np.rint(counts).astype(int).tolist(),
        figures=figures,
    )
