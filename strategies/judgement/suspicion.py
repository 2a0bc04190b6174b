"""From a round's evidence to a case about each client: how suspect it is, and how long its update may be."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.detectors.median_du import LENGTHS
from fedwarden.strategies.detectors.registry import names
from fedwarden.strategies.judgement.odds import Bars, Odds
from fedwarden.strategies.judgement.panel import COMBINED
from fedwarden.strategies.judgement.sizes import allowances
from fedwarden.strategies.judgement.standing import Standing
from fedwarden.strategies.judgement.voting import FAST_VOTES

_LEAST = 0.01
"""A suspect stays in the model, at this share of the usual length at the least."""
_ENOUGH = 0.3
"""The model still learns a client's data at this share. One that the coordinator vouches for keeps it."""
_RECOVERY = 2
"""A bound loosens by at most this factor a round: a planted backdoor soon looks like honest training."""
_MILD = 0.5
"""After some calm rounds, one cut that would leave more than this is waived: honest clients graze the bar."""
_HARMLESS = 0.15
"""An update under this share of the usual length is never suspect: it is mostly noise, and moves little."""
_AT_ODDS = 0.1, 0.25
"""Between these scores of conflict, a large client's advantage fades. Ordinary hospitals stay near 0."""
_SLIGHT = 0.8
"""A cut that leaves more of the weight than this would change little, and is not made."""
_CONFLICT = "conflict"
(_CENTRE,) = names("centre")
_SILENT = {*names("baseline"), *names("size")}


@dataclass
class Case:
    evidence: dict[str, Evidence]
    voting: list[str] = field(default_factory=list)
    """The evidence whose threshold counts."""
    length: float = 1
    """Of its update, in usual lengths for its size."""
    allowed: float = math.inf
    why_bounded: str = ""
    overlong: bool = False
    advantage: float = 1
    """How many times as hard as an average client its size lets it pull."""
    weight: float = 1
    """The share of its weight that it keeps, where its size alone is held against it."""

    @property
    def suspicion(self) -> float | None:
        """The highest score as a multiple of its threshold, or None where no test could judge."""
        tests = (self.evidence[name] for name in self.voting)
        return max(
            (t.score / t.threshold if t.threshold and t.threshold > 0 else 2.0 * t.suspect for t in tests),
            default=None,
        )

    @property
    def against(self) -> list[str]:
        return [self.evidence[name].reason for name in self.voting if self.evidence[name].suspect]

    @property
    def gross(self) -> bool:
        """Suspect by a test that needs no support, or by the odds in an update that is too long as well."""
        return any(self.evidence[name].suspect for name in self.voting if name != COMBINED or self.overlong)


def open_cases(
    odds: Odds,
    memory: State,
    heard: Mapping[int, dict[str, Evidence]],
    standings: Mapping[int, Standing],
    peers: np.ndarray,
    grown: bool,
) -> dict[int, Case]:
    """`grown` allows a larger client a longer update."""
    cases = {client: Case(evidence) for client, evidence in heard.items()}
    if all(_CENTRE in evidence and evidence[_CENTRE].readings for evidence in heard.values()):
        lengths = np.array([evidence[_CENTRE].readings["length"] for evidence in heard.values()])
        allowed = allowances([standings[client].audited_size for client in heard], lengths, peers, grown)
        for case, growth, size, advantage in zip(cases.values(), *np.array(allowed).tolist(), strict=True):
            case.advantage = advantage
            _weigh_length(case, odds, growth, size)
        inputs = odds.inputs(memory, heard, allowed.sizes, peers)
        for client, row, value in zip(heard, inputs, odds.of(list(heard), inputs).tolist(), strict=True):
            if any(one.readings for name, one in heard[client].items() if name != _CENTRE):
                _weigh_direction(cases[client], standings[client], odds, row, value)
                _weigh_size(cases[client], odds.bars, value)
    for case in cases.values():
        case.voting = [
            name for name, e in case.evidence.items() if e.threshold is not None and name not in _SILENT
        ]
    return cases


def _weigh_length(case: Case, odds: Odds, growth: float, size: float) -> None:
    found, allowance = case.evidence[_CENTRE], math.sqrt(max(1, size))
    readings = {name: value - math.log(growth) * (name in LENGTHS) for name, value in found.readings.items()}
    case.length, case.allowed = math.exp(readings["length"]) / allowance, odds.bars.longest
    case.overlong = case.length > odds.bars.longest
    # The only holder of a class has a huge ΔU in that class's weights, but not an update as long.
    case.why_bounded, limit = (
        found.reason,
        odds.bars.gross * max(growth * allowance, found.score / case.length),
    )
    gross = f" That is over the threshold of {limit:.3g}." if found.score > limit else ""
    case.evidence[_CENTRE] = Evidence(found.score, limit, found.reason + gross, readings=readings)


def _weigh_direction(case: Case, standing: Standing, odds: Odds, row: np.ndarray, value: float) -> None:
    bars = odds.bars
    # The harder that a client can pull, the less doubt it takes to bound it.
    levelled = max(1 / case.advantage, _MILD) ** _between(value, bars.usual, bars.bound)
    allowed = _bound(standing, math.exp(bars.bound - value) * levelled)
    standing.allowed = allowed if allowed < bars.longest else None
    waived = standing.calm == FAST_VOTES and allowed > _MILD * case.length
    standing.calm = 0 if allowed < case.length else min(standing.calm + 1, FAST_VOTES)
    allowed = math.inf if waived else allowed
    # One that is out has to look ordinary to come back, and not just a little less guilty.
    score, limit = value - bars.usual, (bars.bound if standing.votes.excluded else bars.accuse) - bars.usual
    score = max(score, 0) if case.length > _HARMLESS else 0
    if score > limit or allowed < min(case.length, case.allowed):
        drivers = [name for name in odds.drivers(row) if name in case.evidence]
        # A gross ΔU has its own sentence already.
        causes = [case.evidence[name].reason for name in drivers if not case.evidence[name].suspect]
        case.why_bounded = " ".join(causes[:2])
    case.allowed = min(case.allowed, allowed)
    reason = f"{case.why_bounded} Its readings add up to {score:.1f} (threshold {limit:.1f})."
    case.evidence[COMBINED] = Evidence(score, limit, reason)


def _weigh_size(case: Case, bars: Bars, value: float) -> None:
    """Size buys a doubtful client no say against the rest: once the model follows it, it looks honest."""
    conflict = case.evidence[_CONFLICT].score if _CONFLICT in case.evidence else 0
    doubt = _between(value, bars.usual, (bars.usual + bars.bound) / 2)
    weight = max(case.advantage ** -_between(conflict, *_AT_ODDS), _ENOUGH) ** doubt
    case.weight = weight if weight < _SLIGHT else 1


def _bound(standing: Standing, by_odds: float) -> float:
    """A deep cut is owed again for as long as it lasted: one that the model follows soon looks honest."""
    allowed = min(by_odds, _RECOVERY * (standing.allowed or math.inf), _ENOUGH if standing.owed else math.inf)
    deep = by_odds < _ENOUGH and not (standing.excluded or standing.vouched)
    standing.owed = standing.owed + 1 if deep else max(standing.owed - 1, 0)
    return max(allowed, _ENOUGH if standing.vouched else _LEAST)


def _between(value: float, low: float, high: float) -> float:
    """From 0 at `low` to 1 at `high`."""
    return min(max(value - low, 0) / (high - low), 1)
