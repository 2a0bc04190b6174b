"""Median-ΔU and its companions for one round, and the bounds on updates that pass them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.allowance import believed_sizes, excuses
from fedwarden.strategies.detectors.conflict import discounts
from fedwarden.strategies.detectors.contrary import contrary, course_lags
from fedwarden.strategies.detectors.direction import echo, opposition, tilt
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.detectors.faction import without_faction
from fedwarden.strategies.detectors.median_du import Residuals
from fedwarden.strategies.detectors.novelty import novelty
from fedwarden.strategies.detectors.peers import Peers, length
from fedwarden.strategies.detectors.size_audit import SizeFinding
from fedwarden.strategies.judgement.triggers import Trigger
from fedwarden.strategies.scan.one_pass import Scan, rescan
from fedwarden.strategies.updates import Updates
from fedwarden.warden_settings import WardenSettings

TESTS = ("median-du", "distance", "surge", "persistent", "opposition", "echo", "tilt", "novelty", "contrary")
_LONGEST = 1.4
"""An update counts up to this many times the peers' median length, with leeway and allowance for size."""
_UNAUDITED_ALLOWANCE, _UNAUDITED_STRIDE = 1.4, 3


@dataclass(frozen=True)
class Outcome:
    evidence: dict[str, dict[int, Evidence]]
    allowances: np.ndarray
    """By how much each client's size widened its thresholds."""
    let_through: np.ndarray
    """The share of each update that may count."""
    discounts: np.ndarray
    """The share of its weight that each client keeps."""
    unproven: np.ndarray
    """Giants whose size is not yet believed."""
    triggers: dict[int, Trigger]


def look_for_poison(
    state: State,
    updates: Updates,
    found: Scan,
    reference: np.ndarray,
    travelled: np.ndarray,
    audits: Sequence[SizeFinding | None],
    settings: WardenSettings,
) -> Outcome:
    """`travelled` sketches the model's path so far, and `audits` has each client's latest finding."""
    unaudited = np.array([audit is None for audit in audits])
    trust = state.setdefault("trust", {})
    sizes, unproven = believed_sizes(trust, updates, reference, found.progress, audits, settings)
    if settings.has("faction") and ((rest := without_faction(updates, reference, sizes)) != reference).any():
        reference, found = rest, rescan(updates, rest)
    peers = Peers(state.setdefault("spreads", {}), updates, found, reference, sizes)
    lags = course_lags(state.setdefault("courses", {}), updates, peers)
    residuals = Residuals(updates, found, peers, excuses(updates, sizes, lags, audits, settings))
    estimates = np.array([audit.estimate if audit and audit.overstated else np.nan for audit in audits])
    tests = {
        "median-du": residuals.peak,
        "distance": residuals.distance,
        "surge": lambda: residuals.surge(state.setdefault("surge", {})),
        "persistent": lambda: residuals.persistent(state.setdefault("persistent", {})),
        "opposition": lambda: opposition(updates, peers, travelled),
        "echo": lambda: echo(state.setdefault("echo", {}), updates, peers),
        "tilt": lambda: tilt(updates, peers),
        "contrary": lambda: contrary(state.setdefault("contrary", {}), updates, peers, lags, estimates),
    }
    evidence = {name: test() for name, test in tests.items() if name not in settings.without}
    triggers: dict[int, Trigger] = {}
    if settings.has("novelty"):
        evidence["novelty"], triggers = novelty(state.setdefault("novelty", {}), updates, peers)
    let_through = kept = np.ones(len(sizes))
    if settings.has("clipping"):
        by_length = _by_length(updates, peers, unaudited & settings.size_audit)
        let_through = np.minimum(by_length, residuals.within_peak())
    if settings.has("conflict"):
        suspects = {client for test in evidence.values() for client, one in test.items() if one.suspect}
        passed = np.array([client not in suspects for client in updates.clients])
        kept = discounts(state.setdefault("conflict", {}), updates, peers, passed)
    return Outcome(evidence, peers.allowance, let_through, kept, unproven, triggers)


def _by_length(updates: Updates, peers: Peers, unaudited: np.ndarray) -> np.ndarray:
    strides = peers.stride.clip(0, np.where(unaudited, _UNAUDITED_STRIDE, np.inf)) * length(peers.medians)
    lengths = ((updates.norms - strides) / peers.usual_norm).clip(0.25)
    allowance = peers.allowance.clip(max=np.where(unaudited, _UNAUDITED_ALLOWANCE, np.inf))
    return (_LONGEST * np.exp(peers.leeway("length", np.log(lengths))) * allowance / lengths).clip(max=1)
