"""Bring a Referee's state from an earlier release up to this one's format."""

from fedwarden.errors import FedwardenError
from fedwarden.state_file import State
from fedwarden.strategies.judgement.ledger import Ledger

STATE_FORMAT = 4


def upgraded(state: State) -> State:
    if state.get("format") in (1, 2, 3):
        return _from_hand_set_tests(state)
    if state.get("format") != STATE_FORMAT:
        raise FedwardenError(
            f"the state has format {state.get('format')}; this release reads up to {STATE_FORMAT}"
        )
    return state


def _from_hand_set_tests(state: State) -> State:
    """Formats 1 to 3 differ only in the histories of detectors that are gone. Every verdict carries over."""
    ledger, standings, weights = Ledger(), {}, {}
    for client, old in state["standings"].items():
        if old["claimed"]:
            ledger.carry(int(client), old["claimed"], old["earned"], old["reported_size"])
        kept = ("name", "votes", "judged", "barred", "excluded_since", "remark", "reported_size")
        standings[client] = {key: old[key] for key in kept}
        standings[client] |= {"vouched": old["vouched"] > 0, "evidence": " ".join(old["evidence"])}
        if audit := old["audit"]:
            finding = audit["reason"] if audit["overstated"] else ""
            standings[client] |= {
                "size_score": audit["score"],
                "estimate": audit["estimate"],
                "overstated": finding,
            }
        weights[client] = old["weight"]
    detectors = {
        name: own for name, own in state["detectors"].items() if name not in ("poison", "size-audit")
    }
    if state["origin"] is not None:
        detectors["opposition"] = {"start": state["origin"]}
    return {key: state[key] for key in ("seed", "round", "events")} | {
        "format": STATE_FORMAT,
        "form": None,
        "standings": standings,
        "weights": weights,
        "ledger": ledger.state_dict(),
        "detectors": detectors,
    }
