"""From round-by-round readings to a verdict. Doubt favours the client."""

from collections.abc import Mapping

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.detectors.memory import recall, retain
from fedwarden.strategies.detectors.size_audit.comparison import compare
from fedwarden.strategies.detectors.size_audit.profiles import GROWTH, NEW_REPORT, Profiles, observe
from fedwarden.strategies.detectors.size_audit.reader import Reader, shipped, with_settings
from fedwarden.strategies.updates import Updates
from fedwarden.warden_settings import WardenSettings

THRESHOLD = 4.8
"""Only a unit: scores are scaled so that the median honest client has 0 and the calibrated bar is here."""
_RELEASE = THRESHOLD / 2, 0.9 * THRESHOLD
"""Marks blur once the model has settled, so while the report stands a flag holds as far below the threshold
as the score has been above it, within this range. A marginal one neither sticks nor flickers."""
_UNALIKE = np.log(1.5)
"""Lengths that differ by more than this, at one size, may come from other settings."""

_FALSE = "It reports {} examples, but its updates suggest about {}, above all by {} (score {:.1f})."
_NOT_ALIKE = "The size audit cannot tell: the clients' updates do not show that they train alike."
_FIXED_STEPS = "The size audit cannot tell: updates do not grow with size, as with a fixed number of steps."
_OWN_SETTINGS = "The size audit cannot tell: a client's own settings could explain its short updates."


class SizeAudit:
    """A client over its threshold overstates. One without a threshold cannot be told from an honest one."""

    name = "size-audit"

    def __init__(self, settings: WardenSettings, reader: Reader | None = None) -> None:
        self._settings, self._reader = settings, reader or shipped()

    def score(self, state: State, updates: Updates) -> tuple[State, dict[int, Evidence]]:
        reports = dict(zip(updates.clients, updates.sizes.tolist(), strict=True))
        return state, self.judge(state, observe(state, updates), reports)

    def judge(self, state: State, profiles: Profiles, reports: Mapping[int, float]) -> dict[int, Evidence]:
        reader, clients = self._reader, profiles.clients
        told, fixed_steps = self._settings.same_training, self._settings.fixed_steps
        compared, within = compare(profiles, reader.prior)
        inputs = with_settings(compared, told, fixed_steps)

        # The flagged are kept apart, so that no crowd of passing clients makes the audit forget them.
        memory, flags = state.setdefault("evidence", {}), state.setdefault("flags", {})
        sizes = np.array([reports[client] for client in clients], float)
        earlier = recall(memory, clients, sizes[:, None])[0]
        rows = [flags.pop(str(c), (kept, np.inf)) for c, (kept,) in zip(clients, earlier, strict=True)]
        evidence, flagged_at = np.array(rows).T
        was_flagged = np.log(sizes) > np.log(flagged_at) - NEW_REPORT
        evidence += (reader.log_odds(inputs) - reader.usual - evidence) / inputs["rounds"]
        scores = THRESHOLD * evidence / (reader.bar - reader.usual)
        peaks = state.setdefault("peaks", {})
        highest = np.fmax(scores, np.where(was_flagged, [peaks.pop(str(c), np.inf) for c in clients], 0))
        thresholds = np.where(was_flagged, (2 * THRESHOLD - highest).clip(*_RELEASE), THRESHOLD)
        flat = (inputs["length.slope"] < GROWTH / 2) | fixed_steps
        # Updates like plain noise show only their length, and that only where peers of several sizes do.
        mute = (flat | (inputs["spread"] < 1)) & (not profiles.patterned)
        unalike = (mute | (inputs["length.scatter"] > _UNALIKE)) & (not told)
        short = (inputs["length.gap"] < GROWTH * inputs["beyond"] - _UNALIKE) & (not told)
        doubts = np.select([unalike, flat, short], [_NOT_ALIKE, _FIXED_STEPS, _OWN_SETTINGS], "").tolist()
        # Under fixed steps the smallest honest clients repeat their data most, as liars do.
        flagged = (scores > thresholds) & (was_flagged | ~(unalike | flat & (inputs["offset"] < 0)))
        retain(memory, clients, evidence[:, None])
        flagged_at = np.where(was_flagged, flagged_at, np.fmax(sizes, np.exp(profiles.sizes[: len(sizes)])))
        flags |= {str(clients[row]): [evidence[row], flagged_at[row]] for row in np.flatnonzero(flagged)}
        peaks |= {str(clients[row]): float(highest[row]) for row in np.flatnonzero(flagged)}

        chances = np.where(flagged, 1, 1 / (1 + np.exp(-evidence - reader.usual)))
        estimates = sizes * (np.exp(within + reader.log_size(inputs)) / sizes).clip(max=1) ** chances
        found = {}
        for row, client in enumerate(clients):
            score, threshold, estimate = float(scores[row]), float(thresholds[row]), float(estimates[row])
            if flagged[row] and estimate < sizes[row]:
                reason = _FALSE.format(_text(sizes[row]), _text(estimate), reader.cause(inputs, row), score)
                found[client] = Evidence(score, threshold, reason, estimate)
            elif doubts[row]:
                found[client] = Evidence(score, None, doubts[row])
            else:  # The means lag behind a report that has just been put right.
                found[client] = Evidence(min(score, threshold), threshold, "", estimate)
        return found


def _text(size: float) -> str:
    return f"{size:,.0f}" if size >= 10 else f"{size:.2g}"
