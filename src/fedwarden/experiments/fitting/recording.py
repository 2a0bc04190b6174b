"""Play one federation, and keep the readings that the judgement had of each client in each round."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedwarden.experiments.federations.federation import Federation, refereed
from fedwarden.experiments.federations.scenario import Scenario
from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.judgement.history import inputs_from
from fedwarden.strategies.judgement.odds import Odds
from fedwarden.strategies.referee import Referee
from fedwarden.warden_settings import WardenSettings

_EVIDENT = 0.095
"""A blend with less poison than this, and an attacker at rest, teach neither side."""
_MENDED = 2
"""An attacker that has stopped for good counts as honest after this many rounds."""
HONEST, POISON, UNCLEAR = 0, 1, -1


@dataclass(frozen=True)
class Recording:
    """A row for each client in each round."""

    rounds: np.ndarray
    clients: np.ndarray
    readings: np.ndarray
    sizes: np.ndarray
    peers: np.ndarray
    kinds: np.ndarray
    ages: np.ndarray
    """The rounds for which the client had been of its kind."""
    lengths: np.ndarray
    peaks: np.ndarray
    """Both for the client's size."""

    @cached_property
    def inputs(self) -> np.ndarray:
        memory: State = {}
        starts = np.flatnonzero(np.diff(self.rounds)) + 1
        parts = (np.split(one, starts) for one in (self.clients, self.readings, self.sizes, self.peers))
        return np.vstack([inputs_from(memory, *round) for round in zip(*parts, strict=True)])


class _Recorder(Odds):
    """Without a fit to go by, it bounds most attackers after a while, and some honest clients too.

    Otherwise a fit would learn that whoever is bounded is guilty.
    """

    def __init__(self, fitted: Mapping[str, Any], federation: Federation) -> None:
        super().__init__(fitted)
        self._federation, self._by_chance = federation, "provenance" not in fitted
        rng, count = np.random.default_rng([federation.scenario.seed, 8]), federation.scenario.clients
        self._patience = rng.geometric(0.3) - 1 if rng.random() < 0.75 else np.inf
        chances = np.where(np.arange(count) == 0, 0.3, 0.05)
        self._wronged = np.where(rng.random(count) < chances, rng.geometric(0.2, count), np.inf)
        self._depths = rng.uniform(1, 4, count)
        self._ages: dict[tuple[int, int], int] = {}
        self.round, self.rows = 0, list[tuple]()

    def inputs(
        self, memory: State, heard: Mapping[int, Mapping[str, Evidence]], sizes: np.ndarray, peers: np.ndarray
    ) -> np.ndarray:
        self._kinds = list[tuple[int, int]]()
        for client, row, size, peer in zip(heard, self._table(heard), sizes, peers, strict=True):
            kind, centre, allowance = self._kind(client), heard[client]["median-du"], np.sqrt(max(1, size))
            age = self._ages[client, kind] = self._ages.get((client, kind), 0) + 1
            self._kinds.append((kind, age))
            length, peak = np.exp([centre.readings["length"], centre.readings["peak"]]) / allowance
            self.rows.append((self.round, client, row, size, peer, kind, age, length, peak))
        return super().inputs(memory, heard, sizes, peers)

    def of(self, clients: Sequence[int], inputs: np.ndarray) -> np.ndarray:
        if not self._by_chance:
            return super().of(clients, inputs)
        bounded = [
            age > (self._patience if kind == POISON else self._wronged[client])
            for client, (kind, age) in zip(clients, self._kinds, strict=True)
        ]
        return np.where(bounded, self.bars.bound + self._depths[list(clients)], self.bars.usual)

    def _kind(self, client: int) -> int:
        federation = self._federation
        falseness = [federation.falseness(client, round) for round in range(1, self.round + 1)]
        stop = federation.attack.behaviour.stop
        if not any(falseness) or (stop and self.round >= stop + _MENDED):
            return HONEST
        # A copy of an honest update cannot be told from it, and its victim must not be accused.
        return POISON if falseness[-1] >= _EVIDENT and federation.attack.kind != "mimic" else UNCLEAR


def record(scenario: Scenario, fitted: Mapping[str, Any]) -> Recording:
    federation = Federation(scenario)
    recorder = _Recorder(fitted, federation)
    referee = Referee(WardenSettings(baselines={}, size_audit=False), seed=scenario.seed, odds=recorder)
    recorder.round = 1
    for _ in federation.play(refereed(referee)):
        recorder.round += 1
    return Recording(*map(np.array, zip(*recorder.rows, strict=True)))
