"""Median-ΔU as published: the change between a client's successive replies, against δ_u·√N.

It keeps a whole model for each client, needs δ_u tuned to the model, and cannot see an attacker
that sends the same model every round. It is here for the paper's experiment.
"""

import math

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import CannotJudge, Evidence
from fedwarden.strategies.scan.one_pass import scan
from fedwarden.strategies.updates import Updates


class LiteralMedianDU:
    name = "median-du"

    def __init__(self, delta: float) -> None:
        self._delta = delta

    def score(self, state: State, updates: Updates) -> tuple[State, dict[int, Evidence]]:
        replies = {
            str(client): {key: np.array(model[key]) for key in updates.base}
            for client, model in zip(updates.clients, updates.models, strict=True)
        }
        previous = state.get("replies", {}) if state.get("round") == updates.round - 1 else {}
        state.update(round=updates.round, replies=replies)
        known = [client for client in replies if client in previous]
        if len(known) < 3:
            raise CannotJudge("The literal detector needs 3 clients that also replied in the round before.")
        everyone = np.ones(len(known), bool)
        peaks = scan([replies[c] for c in known], [previous[c] for c in known], everyone, updates.seed).peaks
        threshold = self._delta * math.sqrt(len(known))
        return state, {
            int(client): Evidence(
                float(peak), threshold, f"ΔU is {peak:.3g}, against δ_u·√N = {threshold:.3g}."
            )
            for client, peak in zip(known, peaks, strict=True)
        }
