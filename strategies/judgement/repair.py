"""Take an excluded client's influence out of the model: go back to before it drifted, or erase its trigger.

A suspect update is never aggregated, so what needs repair is what got through just under the
thresholds. Going back costs rounds, so it happens only while that influence is still in the model,
once for each client, and within a budget: attackers cannot stall training with it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.judgement.triggers import Trigger
from fedwarden.strategies.updates import Arrays

CHECKPOINTS = 5
_WATCHED = 0.75
"""The suspicion from which a client's influence is tracked."""
_CALM_ROUNDS = 3
_MATERIAL = 0.35
"""What is left of a client's pull must be this share of it, and of the progress that would be lost."""


@dataclass(frozen=True)
class Checkpoint:
    round: int
    """The round in which `model` was sent out."""
    model: Arrays
    carried: Any
    """What the caller handed in with that model: its aggregator's state."""
    edited: bool = False
    """A trigger was erased from `model`, so a copy of the model within `carried` is out of date."""


def budget(round: int) -> int:
    """The rounds that all repairs together may have undone by this round."""
    return 6 + round // 4


class Repairer:
    def __init__(self, state: State | None = None) -> None:
        state = state or {"kept": [], "watched": {}, "repaired": [], "undone": 0}
        self._kept: list[State] = list(state["kept"])
        self._watched: dict[str, State] = dict(state["watched"])
        self._repaired: list[int] = list(state["repaired"])
        self._undone: int = state["undone"]

    def state_dict(self) -> State:
        kept, watched, repaired = list(self._kept), dict(self._watched), list(self._repaired)
        return {"kept": kept, "watched": watched, "repaired": repaired, "undone": self._undone}

    def remember(self, round: int, model: Arrays, carried: Any, travelled: np.ndarray) -> None:
        """Keep this round's starting point, and older ones ever further apart."""
        frozen = {key: array.copy() if array.flags.writeable else array for key, array in model.items()}
        kept = [old for old in self._kept if 0 < round - old["round"] < budget(round)]
        kept.append({"round": round, "model": frozen, "carried": carried, "travelled": travelled})
        if len(kept) > CHECKPOINTS:
            rounds = [0, *(old["round"] for old in kept)]
            onsets = {watch["since"] for watch in self._watched.values()}
            worth = [
                (rounds[i] in onsets, (rounds[i + 1] - rounds[i - 1]) / (round - rounds[i]))
                for i in range(1, len(kept))
            ]
            del kept[worth.index(min(worth))]
        self._kept = kept

    def track(self, round: int, client: int, suspicion: float, pull: np.ndarray) -> None:
        """Note by how much `client` moved the model away from its peers' course in this round."""
        watch = self._watched.get(str(client))
        if suspicion >= _WATCHED or watch:
            watch = watch or {"since": round, "pull": 0, "calm": 0}
            calm = 0 if suspicion >= _WATCHED else watch["calm"] + 1
            self._watched[str(client)] = {"since": watch["since"], "pull": watch["pull"] + pull, "calm": calm}
            if calm >= _CALM_ROUNDS:
                del self._watched[str(client)]

    def repair(self, round: int, excluded: Mapping[int, Trigger | None]) -> Checkpoint | None:
        """Where to go on from, now that these clients are excluded, some with a backdoor's trigger."""
        reach = budget(round) - self._undone
        if not self._kept or reach < 1:
            return None
        now = self._kept[-1]
        affordable = [old for old in self._kept[:-1] if round - old["round"] < reach]
        starts, erased = {}, []
        for client, trigger in excluded.items():
            if client in self._repaired:
                continue
            if trigger and trigger.erasable_from(now["model"]):
                starts[client] = now
                erased.append(trigger)
            # A backdoor is small in the weights, and honest training does not undo it.
            elif start := self._start_for(client, affordable, lasting=trigger is not None):
                starts[client] = start
        if not starts:
            return None
        start = min(starts.values(), key=lambda old: old["round"])
        self._repaired += starts
        self._undone += round - start["round"] + 1
        # An earlier model would bring an erased trigger back.
        self._kept = [old for old in self._kept if old["round"] < start["round"] and not erased]
        model = start["model"]
        for trigger in erased:
            model = trigger.erased_from(model)
        return Checkpoint(start["round"], model, start["carried"], edited=bool(erased))

    def _start_for(self, client: int, affordable: list[State], lasting: bool) -> State | None:
        watch = self._watched.get(str(client))
        if not watch or not affordable or not (pulled := np.linalg.norm(watch["pull"])):
            return None
        start = next((old for old in reversed(affordable) if old["round"] <= watch["since"]), affordable[0])
        path = self._kept[-1]["travelled"]
        moved = path - start["travelled"]
        remaining = min(pulled, moved @ (watch["pull"] / pulled))
        progress = moved @ path / max(np.linalg.norm(path), 1e-30)
        return start if lasting or remaining > _MATERIAL * max(pulled, progress) else None
