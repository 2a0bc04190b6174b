"""Bring a Referee's state from an earlier release up to this one's format."""

from copy import deepcopy

import numpy as np

from fedwarden.errors import FedwardenError
from fedwarden.state_file import State

STATE_FORMAT = 3


def upgraded(state: State) -> State:
    for format, upgrade in ((1, _from_1), (2, _from_2)):
        if state.get("format") == format:
            state = upgrade(state)
    if state.get("format") != STATE_FORMAT:
        raise FedwardenError(
            f"the state has format {state.get('format')}; this release reads up to {STATE_FORMAT}"
        )
    return state


def _from_1(state: State) -> State:
    """Format 2 has five more marks in the size audit. They stay 0, as the run's blocks lack those layers."""
    detectors = deepcopy(state["detectors"])
    detectors.get("poison", {}).pop("dissent", None)
    audit = detectors.get("size-audit", {})
    holders = [
        (audit, "level"),
        (audit, "line"),
        *((file, "marks") for file in audit.get("clients", {}).values()),
    ]
    for holder, name in holders:
        if name in holder:
            holder[name] = np.concatenate([holder[name], np.zeros_like(holder[name][..., :5])], axis=-1)
    standings = {client: {**standing, "ever_used": True} for client, standing in state["standings"].items()}
    return {**state, "format": 2, "detectors": detectors, "standings": standings}


def _from_2(state: State) -> State:
    """In format 3 `novelty` keeps a gain beside each client's second moments. It starts at 0."""
    detectors = deepcopy(state["detectors"])
    if energies := detectors.get("poison", {}).get("novelty"):
        moments = {client: np.stack([energy, np.zeros_like(energy)]) for client, energy in energies.items()}
        detectors["poison"]["novelty"] = {"moments": moments}
    return {**state, "format": 3, "detectors": detectors}
