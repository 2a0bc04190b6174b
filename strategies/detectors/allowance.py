"""The size for which a client's thresholds make allowance. A report alone does not buy it."""

import math
from collections.abc import Sequence

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.size_audit import SizeFinding
from fedwarden.strategies.updates import Updates
from fedwarden.warden_settings import WardenSettings

_TOWERING, _IMPLAUSIBLE = 4, 20
"""Multiples of the median size. A towering report earns nothing until it is confirmed."""
_CONFIRMING_SCORE, _DOUBTFUL_SCORE = 1.5, 4
_GRACE = 6
"""For this many rounds no vote is cast against an unconfirmed giant, since it may be honest."""
_ROUGH = 2
"""By how much an estimate may be too low."""
_RECOVERY = 1.25
"""How fast a doubted size is believed again, each round: the audit may waver."""
_MOST_EXCUSED, _EXCUSED_GROWTH = 16, 0.75
_EXCUSABLE_LAG = 0.15


def believed_sizes(
    memory: State,
    updates: Updates,
    reference: np.ndarray,
    progress: np.ndarray,
    audits: Sequence[SizeFinding | None],
    settings: WardenSettings,
) -> tuple[np.ndarray, np.ndarray]:
    """The sizes, and which clients are giants in their time of grace.

    `progress` is how far each update goes the peers' way, as a multiple of how far they go.
    """
    reported = updates.sizes.astype(float)
    usual = float(np.median(reported[reference]))
    lengths = updates.norms / max(np.median(updates.norms[reference]), 1e-30)
    sizes, in_grace = reported.copy(), np.zeros(len(reported), bool)
    for row, (client, audit) in enumerate(zip(updates.clients, audits, strict=True)):
        trust = memory.setdefault(str(client), {"waited": 0, "confirmed": 0.0, "ceiling": None})
        ceiling = _RECOVERY * (trust["ceiling"] or math.inf)
        keeps_pace = _ROUGH * usual * progress[row] > max(reported[row], _TOWERING * usual)
        if audit and (audit.overstated or (audit.score > _DOUBTFUL_SCORE and not keeps_pace)):
            ceiling = max(usual, min(ceiling, audit.estimate * (1 if audit.overstated else _ROUGH)))
            trust["confirmed"] = 0.0
        elif audit:
            borne_out = audit.estimate if audit.score < _CONFIRMING_SCORE else usual * progress[row]
            trust["confirmed"] = float(max(trust["confirmed"], min(reported[row], _ROUGH * borne_out)))
        doubted = ceiling < reported[row]
        trust["ceiling"] = ceiling if doubted else None
        if settings.size_audit and reported[row] > max(_TOWERING * usual, _ROUGH * trust["confirmed"]):
            trust["waited"] += 1
            in_grace[row] = trust["waited"] <= _GRACE and not doubted
            if in_grace[row] or doubted or reported[row] > _IMPLAUSIBLE * usual:
                ceiling = usual
            elif audit:
                ceiling = _ROUGH * usual
        if audit and audit.overstated:
            # A truly small client's updates are short and noisy, whatever it reports.
            ceiling = min(ceiling, max(audit.estimate, usual * lengths[row] ** 2))
        sizes[row] = min(reported[row], usual if settings.fixed_steps else ceiling)
    return sizes if settings.has("size-allowance") else np.full_like(sizes, usual), in_grace


def excuses(
    updates: Updates,
    believed: np.ndarray,
    lags: np.ndarray,
    audits: Sequence[SizeFinding | None],
    settings: WardenSettings,
) -> np.ndarray:
    """By how much an update may be longer than the believed size explains, and be shortened with no vote.

    An overstater that really takes the steps of its report sends long updates, and that is no poison.
    Under SGD steps and stretching look alike, so it must also keep to the others' course. An excluded client
    has no excuse: the model has gone on without it, which hides both.
    """
    stepped = np.array([bool(audit and audit.took_the_steps) for audit in audits])
    excused = (
        stepped
        & (lags < _EXCUSABLE_LAG)
        & updates.trusted
        & settings.has("clipping")
        & settings.has("size-allowance")
    )
    return np.where(excused, (updates.sizes / believed).clip(1, _MOST_EXCUSED) ** _EXCUSED_GROWTH, 1)
