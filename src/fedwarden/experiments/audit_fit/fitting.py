"""From recorded federations to the reader's networks, and how well each does on federations it never saw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from fedwarden.experiments.audit_fit.federations import FORGERIES
from fedwarden.experiments.jobs import Result
from fedwarden.state_file import State
from fedwarden.strategies.detectors.size_audit.comparison import compare
from fedwarden.strategies.detectors.size_audit.reader import CLEAR, inputs, read, standardised

FOLDS = 5
_HONEST_OVER_THE_BAR = 0.006
_STEPS, _BATCH, _NOISE, _DECAY = 6000, 256, 0.18, 0.3
_CAUTION = 0.68
"""The quantile of ln M that is fitted: too low an estimate of M would reward the lie."""
_CASES = {"A giant among few": 0.3, "Others among 8 or fewer": 0.15, "Among more": 0.55}
"""Each with its share of the loss. Within each, overstaters have the same share, so none presumes guilt."""
_OVERSTATERS = 0.3


@dataclass(frozen=True)
class Rows:
    """One for each client in each recorded view of a federation."""

    inputs: np.ndarray
    log_factors: np.ndarray
    methods: np.ndarray
    cases: np.ndarray
    folds: np.ndarray
    weights: np.ndarray


def tabulate(recordings: Sequence[Result]) -> Rows:
    views = [
        view for number, recording in enumerate(recordings) for view in _views(recording, number % FOLDS)
    ]
    return Rows(*map(np.concatenate, zip(*views, strict=True)))


def _views(recording: Result, fold: int) -> Iterator[tuple[np.ndarray, ...]]:
    sizes = np.log(recording["reported"])
    log_factors, count = sizes - np.log(recording["true"]), len(sizes)
    methods = np.array(recording["methods"])
    for number, view in enumerate(recording["views"]):
        marks, eligible = np.array(view["marks"]), np.array(view["trusted"])
        # In half of the views, the audit has caught the bolder overstaters before.
        unflagged = eligible & (log_factors < 1.5)
        found = compare(sizes, marks, unflagged if number % 2 else eligible)
        cases = np.where(found.towering, 0, 1 if count <= 8 else 2)
        weights = np.full(count, count**-0.5 / len(recording["views"]))
        yield inputs(sizes, marks, found), log_factors, methods, cases, np.full(count, fold), weights


def fit(rows: Rows) -> tuple[State, np.ndarray, np.ndarray]:
    """The reader, and each row's score and ln M from the one network that was fitted without it."""
    scale = {"mean": rows.inputs.mean(axis=0), "deviation": rows.inputs.std(axis=0).clip(1e-6)}
    units = torch.tensor(standardised(rows.inputs, scale), dtype=torch.float32)
    networks = [_train(units, rows, fold) for fold in range(FOLDS)]
    layers = [
        [np.stack(parts) for parts in zip(*layer, strict=True)] for layer in zip(*networks, strict=True)
    ]
    reader = {**scale, "layers": layers}
    odds, log_factors, _ = read(rows.inputs, reader)[:, rows.folds, np.arange(len(units))]
    usual, bar = np.quantile(odds[rows.log_factors == 0], [0.5, 1 - _HONEST_OVER_THE_BAR])
    weights, bias = layers[-1]
    bias[..., 0] -= usual
    for part in (weights, bias):
        part[..., 0] *= CLEAR / (bar - usual)
    return reader, (odds - usual) * CLEAR / (bar - usual), log_factors


def _train(units: torch.Tensor, rows: Rows, fold: int) -> list[tuple[np.ndarray, np.ndarray]]:
    torch.manual_seed(fold)
    first, second, last = nn.Linear(units.shape[1], 64), nn.Linear(64, 32), nn.Linear(32, 3)
    network = nn.Sequential(first, nn.ReLU(), nn.Dropout(0.1), second, nn.ReLU(), last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=_STEPS)
    truths = torch.tensor(rows.log_factors, dtype=torch.float32)
    stretched = np.isin(rows.methods, ["rescale", *FORGERIES])
    unstretched = torch.tensor(~stretched).float()
    # Stretchers are few, and a simple overstater's updates are not long at all.
    emphasis = torch.tensor((rows.methods != "simple") + 3.0 * stretched).float()
    for batch in np.random.default_rng(fold).choice(
        len(units), (_STEPS, _BATCH), p=_odds_of_rows(rows, fold)
    ):
        odds, log_factors, stepped = network(units[batch] + _NOISE * torch.randn(_BATCH, units.shape[1])).T
        overstates, short = (truths[batch] > 0).float(), truths[batch] - log_factors
        loss = binary_cross_entropy_with_logits(odds, overstates)
        loss += binary_cross_entropy_with_logits(stepped, unstretched[batch], emphasis[batch]) / 2
        loss += 2 * (overstates * torch.maximum(_CAUTION * short, (_CAUTION - 1) * short)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return [(one.weight.detach().numpy().T, one.bias.detach().numpy()[None]) for one in (first, second, last)]


def _odds_of_rows(rows: Rows, fold: int) -> np.ndarray:
    groups = 2 * rows.cases + (rows.log_factors > 0)
    shares = np.outer(list(_CASES.values()), [1 - _OVERSTATERS, _OVERSTATERS]).ravel()
    weights = rows.weights * (rows.folds != fold)
    weights *= shares[groups] / np.bincount(groups, weights).clip(1e-12)[groups]
    return weights / weights.sum()


def appraise(
    rows: Rows, scores: np.ndarray, log_factors: np.ndarray
) -> Iterator[tuple[str, Sequence[float]]]:
    """The shares of the honest and of those with M ≥ 10 over the bar, and of the latter held to twice."""
    honest, bold = rows.log_factors == 0, rows.log_factors > np.log(9)
    over = scores > CLEAR
    held = over & (rows.log_factors - log_factors < np.log(2))
    for number, case in enumerate(_CASES):
        own = rows.cases == number
        if (own & honest).any() and (own & bold).any():
            yield case, (over[own & honest].mean(), over[own & bold].mean(), held[own & bold].mean())
