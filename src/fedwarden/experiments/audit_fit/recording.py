"""Train one random federation, and record what the audit sees of it."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from fedwarden.experiments.audit_fit.federations import RandomFederation, Series
from fedwarden.experiments.audit_fit.problems import KINDS, Rng, between, one_of
from fedwarden.experiments.jobs import Result
from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import CannotJudge
from fedwarden.strategies.detectors.size_audit.audit import observe, profiles
from fedwarden.strategies.judgement.weighing import cap_sizes
from fedwarden.strategies.updates import Updates
from fedwarden.strict import StrictModel
from fedwarden.tasks.models import Weights, get_weights

_KINDS = ("points", "images", "strips", "points", "images", "strips", "lines")
_SERIES: dict[Series, tuple[int, float]] = {
    "any": (0, 4 / 7),
    "giant": (10_000, 2 / 7),
    "forged": (20_000, 1 / 7),
}
"""The first seed of each, and its share of the draws."""
_RECORDED_ROUNDS = (3, 4, 6, 10, 14, 20, 25, 30)

# The audit meets one model as PyTorch, Keras or a single vector hands it over.
_LAYOUTS: dict[str, Callable[[Weights], Weights]] = {
    "torch": dict,
    "keras": lambda model: {key: np.ascontiguousarray(array.T) for key, array in model.items()},
    "flat": lambda model: {"all": np.concatenate(list(model.values()), axis=None)},
}


class Draw(StrictModel):
    seed: int
    series: Series

    @property
    def kind(self) -> str:
        return _KINDS[self.seed % len(_KINDS)]


def draws(count: int) -> list[Draw]:
    return [
        Draw(seed=first_seed + number, series=series)
        for series, (first_seed, share) in _SERIES.items()
        for number in range(round(share * count))
    ]


def record(data: Path, draw: Draw) -> Result:
    rng = np.random.default_rng(draw.seed)
    torch.manual_seed(draw.seed)
    problem = KINDS[draw.kind](data, rng)
    federation = RandomFederation(problem, rng, draw.kind != "lines", draw.series)
    server = _Server(federation, rng)
    trainable, weights = [key for key, _ in problem.model.named_parameters()], get_weights(problem.model)
    audits: list[tuple[str, int, State]] = [
        (layout, int(rng.integers(2**31)), {}) for layout in ("torch", "torch", one_of(rng, "keras", "flat"))
    ]
    views, count = [], len(federation.true)
    for round in range(1, federation.rounds + 1):
        models = federation.replies(round, weights)
        norms = np.sqrt([sum(np.square(m[key] - weights[key]).sum() for key in trainable) for m in models])
        if not (norms < 1e3).all():
            break
        trusted = server.trusted(round)
        for layout, seed, state in audits:
            base, *laid_out = (
                _LAYOUTS[layout]({key: m[key] for key in trainable}) for m in (weights, *models)
            )
            updates = Updates(
                round, range(count), federation.reported, trusted, base, laid_out, norms, norms, seed
            )
            with suppress(CannotJudge):
                files = observe(state, updates)
                if round in _RECORDED_ROUNDS or round == federation.rounds:
                    marks = profiles(state, files).marks.round(4).tolist()
                    views.append(
                        {"round": round, "layout": layout, "marks": marks, "trusted": trusted.tolist()}
                    )
        weights = server.aggregate(round, weights, models, norms)
    sizes = {"true": federation.true.tolist(), "reported": federation.reported.tolist()}
    return {**sizes, "methods": federation.methods, "views": views}


class _Server:
    """The marks also depend on whose way the model goes, so the largest report is treated in many ways."""

    def __init__(self, federation: RandomFederation, rng: Rng) -> None:
        reported, self._rng = federation.reported, rng
        self._largest = (reported == reported.max()) & (reported > 3 * np.median(reported))
        modest = np.minimum(reported, np.median(reported) * between(rng, 1, 2))
        capped = np.array(cap_sizes(reported.tolist()))
        self._sizes = one_of(rng, reported, capped, capped, np.where(self._largest, modest, reported))
        self._held_until, self._out_from = one_of(rng, 0, 2, 2, 6), one_of(rng, 4, 10, 99, 99, 99, 99, 99, 99)
        self._longest, self._share = one_of(rng, 2, 4, np.inf), one_of(rng, 1, 1, 0.5)

    def trusted(self, round: int) -> np.ndarray:
        return ~(self._largest & (round >= self._out_from) & (len(self._largest) > 4))

    def aggregate(self, round: int, sent: Weights, models: list[Weights], norms: np.ndarray) -> Weights:
        used = self.trusted(round) & ~(self._largest & (round <= self._held_until))
        rows = self._rng.permutation(np.flatnonzero(used))[: int(np.ceil(self._share * used.sum()))]
        pulls = self._sizes / self._sizes[rows].sum() * (self._longest * np.median(norms) / norms).clip(max=1)
        return {
            key: np.asarray(array + sum(pulls[row] * (models[row][key] - array) for row in rows), array.dtype)
            for key, array in sent.items()
        }
