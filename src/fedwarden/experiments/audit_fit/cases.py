"""Random federations with overstaters among them, and more honest clients that train in their own way."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.experiments.federations.chance import Rng, between, one_of
from fedwarden.experiments.federations.federation import Federation, Replies, fedavg
from fedwarden.experiments.federations.members import Member
from fedwarden.experiments.federations.scenario import FITTED, SETTINGS, UNSEEN, Scenario, draw
from fedwarden.experiments.jobs import Result
from fedwarden.strategies.buffers import find_buffers
from fedwarden.strategies.updates import Arrays, Updates
from fedwarden.strict import StrictModel
from fedwarden.tasks.base import Examples

Series = Literal["any", "few", "many", "hospitals", "calm"]
"""`any` has too few of the others to learn from: one large report among a few, many large clients, one
large report among hospitals whose patients grow in number with their size, and slow learning on like data."""

_GIANTS: list[tuple[str, dict[str, Any]]] = [("one giant", {"fixed_steps": True})] * 2
_SETTINGS: dict[Series, list[tuple[str, dict[str, Any]]]] = {
    "any": [
        *((name, {}) for name in SETTINGS if name != "three clients"),
        *[("alike", {})] * 4,
        *[("by source", {})] * 2,
        *_GIANTS,
        ("other batch", {"skew": "none"}),
        ("one giant", {}),
    ],
    "few": [
        *[("one giant", {})] * 2,
        *_GIANTS,
        *((name, {}) for name in ("alike", "alike", "alike", "other batch", "other gain", "sole holder")),
    ],
    "many": [(name, {}) for name in (*["alike"] * 4, "other batch", "other gain", "sole holder")],
    "calm": [(name, {}) for name in (*["alike"] * 3, "one giant", "other batch", "other gain", "own noise")],
    "hospitals": [("one giant", {}), *[("alike", {})] * 2, ("one giant", {}), ("alike", {})],
}
_DATA_SETS = {
    "calm": ("points", "shakespeare"),
    "many": ("points", "mitbih", "shakespeare"),
    "hospitals": ("mitbih",),
}
_POISONS = (
    *("blended", "blended", "static", "constant", "noise", "sign-flip", "sign-flip:strength=1"),
    *("flip-all", "flip-all:strength=1", "alie", "ipm", "min-max"),
)
_RIDES = ("zero", "noise", "delta")
_METHODS = (*["simple", "batch", "batch", "augment", "augment", "rescale"] * 3, *_RIDES)
_RIDER_FACTOR = 30
"""A free-rider uses no data at all. It counts as overstating by this much."""


class Case(StrictModel):
    seed: int
    series: Series = "any"
    unseen: bool = False
    """On a data set or a model family that is kept out of the fit."""


def scenario_of(data: Path, case: Case) -> tuple[Scenario, Rng]:
    """With the generator that goes on to cast its clients."""
    rng = np.random.default_rng([case.seed, 7])
    setting, fixed = _SETTINGS[case.series][case.seed % len(_SETTINGS[case.series])]
    wanted = _DATA_SETS.get(case.series)
    problems = UNSEEN if case.unseen else tuple(one for one in FITTED if not wanted or one[0] in wanted)
    if case.series == "any":
        scenario = draw(data, case.seed, problems, setting, **fixed)
        if rng.random() < 0.15 and scenario.clients >= 5:
            attack = f"{one_of(rng, *_POISONS)}:factor={one_of(rng, 1, 1, 10)}"
            scenario = scenario.model_copy(update={"attack": attack, "attackers": scenario.clients // 5})
        return scenario, rng
    drawn: dict[str, Any]
    if case.series == "few":
        drawn = {"clients": one_of(rng, 5, 5, 6, 8, 10), "rounds": 14, "spread": one_of(rng, 1, 1, 2, 3)}
        drawn["steps"] = between(rng, 3, 20)
    elif case.series == "calm":
        drawn = {"clients": one_of(rng, 5, 6, 10, 10, 20), "rounds": 8, "spread": one_of(rng, 1, 2, 3, 10)}
        drawn |= {
            "steps": between(rng, 8, 30),
            "batch": one_of(rng, 16, 20, 32),
            "pace": between(rng, 0.1, 1),
        }
    elif case.series == "hospitals":
        drawn = {"clients": one_of(rng, 5, 5, 6), "rounds": 8, "spread": one_of(rng, 1, 1, 2), "epochs": 1}
        drawn |= {"steps": between(rng, 8, 20), "batch": 32}
    else:
        drawn = {"clients": one_of(rng, 15, 20), "rounds": 10, "spread": one_of(rng, 3, 10, 10)}
        drawn |= {"steps": between(rng, 8, 24), "batch": one_of(rng, 20, 32), "epochs": 1}
    if case.series == "calm":
        drawn["skew"] = one_of(rng, "none", "none", "sources", 5.0)
    elif setting != "sole holder":
        drawn["skew"] = one_of(rng, "none", "none", "sources", "sources", 1.0, 0.3)
    return draw(data, case.seed, problems, setting, **fixed, **drawn), rng


class Cast:
    """A case's federation, and the truth about its clients."""

    def __init__(self, data: Path, case: Case) -> None:
        self.scenario, self._rng = scenario, rng = scenario_of(data, case)
        self._federation = Federation(scenario)
        members = self._federation.members
        if case.series == "hospitals":
            self._deal_by_patient(rng)
        self.kinds = ["honest" if m.identity in self._federation.honest else "poisoner" for m in members]
        self.told = scenario.trains_alike or scenario.odd == "noise"
        self._second_differs = rng.random() < 0.2
        if self._second_differs:
            members[1].differ(one_of(rng, "epochs", "batch", "batch", "rate", "noise"), rng, most=6)
            self.told &= bool(members[1].noise)
        self.factors = [member.behaviour.factor for member in members]
        count, on_top = 0, False
        if case.series in ("few", "hospitals"):
            count, on_top = scenario.setting == "alike", True
        elif case.series in ("many", "calm"):
            count = len(members) // 5
            on_top = count == 1 and not scenario.odd
        elif not scenario.attack and rng.random() < 0.8:
            count, on_top = one_of(rng, 1, max(1, len(members) // 5)), rng.random() < 0.4
        for member in members[len(members) - count :]:
            self._corrupt(member, on_top, rng)
        self.reported = [member.reported_size for member in members]

    def truth(self) -> Result:
        """`odd` marks the honest clients that differ from the rest, and so run the greatest risk."""
        scenario = self.scenario
        odd = [bool(scenario.odd or scenario.skew == "sole"), self._second_differs]
        return {
            "data": scenario.data,
            "same_training": self.told,
            "fixed_steps": scenario.fixed_steps,
            "reported": self.reported,
            "kind": self.kinds,
            "factor": self.factors,
            "odd": odd + [False] * (scenario.clients - len(odd)),
        }

    def _deal_by_patient(self, rng: Rng) -> None:
        """The pool is in the order of its patients, so each client gets one stretch of it."""
        scenario, pool = self.scenario, self._federation.problem.pool
        sizes = scenario.steps * scenario.batch * scenario.spread ** -rng.random(scenario.clients)
        sizes[0] *= rng.uniform(5, 12) if scenario.odd else 1
        ends = np.cumsum(sizes * min(1, len(pool.y) / sizes.sum())).astype(int)
        rows = np.sort(rng.choice(len(pool.y), ends[-1], replace=False)) + rng.integers(len(pool.y))
        for member, own in zip(
            self._federation.members, np.split(rows % len(pool.y), ends[:-1]), strict=True
        ):
            member.examples = Examples(pool.x[own], pool.y[own])

    def _corrupt(self, member: Member, on_top: bool, rng: Rng) -> None:
        """`on_top` multiplies its report, where otherwise its data is cut."""
        method, factor = one_of(rng, *_METHODS), one_of(rng, 2, 2, 3, 5, 10, 10, 10, 10)
        self.kinds[member.identity] = method
        if method in _RIDES:
            text = f"free-rider:ride={method}:factor={factor if on_top else 1}"
            self.factors[member.identity] = _RIDER_FACTOR
        else:
            text = f"overstating:method={method}:factor={factor}"
            self.factors[member.identity] = factor
            if not on_top:
                member.examples = member.examples.take(slice(max(2, round(len(member.examples) / factor))))
        member.behaviour = BehaviourSettings.model_validate(text)

    def play(self, watch: Callable[[Updates], None]) -> None:
        """Updates depend on whose way the model goes, so the server is drawn from many kinds."""
        reported, rng = np.array(self.reported), self._rng
        capped = reported.clip(max=3 * np.median(reported))
        weights = one_of(rng, reported, capped, capped, reported / np.array(self.factors))
        longest = one_of(rng, 2, 4) if self.scenario.attack else one_of(rng, 2, 4, np.inf, np.inf)
        out_from = one_of(rng, 4, 4, 10, np.inf)

        def serve(round: int, sent: Arrays, replies: Replies) -> Arrays:
            trusted = np.array([round < out_from or self.kinds[client] != "poisoner" for client in replies])
            buffers, (models, sizes) = find_buffers(sent), zip(*replies.values(), strict=True)
            base = {key: array for key, array in sent.items() if key not in buffers}
            norms = np.sqrt([sum(np.square(model[k] - base[k]).sum() for k in base) for model in models])
            if not np.isfinite(norms).all():
                raise FloatingPointError
            watch(Updates(round, list(replies), np.array(sizes), trusted, base, models, self.scenario.seed))
            shares = np.fmin(1, longest * np.median(norms) / norms.clip(1e-30))
            used = {
                client: (
                    {key: a + share * (model[key] - a) for key, a in sent.items()},
                    weights[client] * kept,
                )
                for client, model, share, kept in zip(replies, models, shares, trusted, strict=True)
            }
            return fedavg(round, sent, used)

        with np.errstate(all="ignore"), suppress(FloatingPointError):  # Training that diverges ends there.
            for _ in self._federation.play(serve):
                pass
