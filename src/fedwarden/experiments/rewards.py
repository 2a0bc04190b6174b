"""The search for the schedule of false reports that gains most from the ledger.

Each federation is trained once, honestly. Its updates are then replayed to a Referee with each schedule's
reports, so the liar trains as it would have, and the model does not follow its weight.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path

from fedwarden.experiments.federations.federation import Federation, Replies, fedavg
from fedwarden.experiments.federations.scenario import FITTED, UNSEEN, draw
from fedwarden.records import ClientRound, RoundRecord, Verdict
from fedwarden.strategies.judgement.ledger import LASTING, Ledger
from fedwarden.strategies.referee import Referee
from fedwarden.strategies.updates import Arrays

FEW, ALWAYS, ALWAYS_LATE, BRIEF, HONEST = (
    "Lies in up to five rounds, and is true in another",
    "Always claims tenfold, for 11 or 20 rounds",
    "Always claims tenfold, and comes for the last three rounds",
    "Comes for one or five rounds, and lies in all",
    "Is honest and the largest, from the start or late",
)
_FACTORS = (1.2, 1.5, 2, 3, 10, 1000)
_ROUNDS = 20

Recording = list[tuple[Arrays, Replies]]


@dataclass(frozen=True)
class Schedule:
    client: int
    joins: int
    lies: tuple[int, ...] = ()
    factor: float = 1

    def reports(self, round: int, replies: Replies) -> dict[int, float]:
        sizes: dict[int, float] = {client: size for client, (_, size) in replies.items()}
        sizes[self.client] *= self.factor if round in self.lies else 1
        return {
            client: size for client, size in sizes.items() if client != self.client or round >= self.joins
        }

    def __str__(self) -> str:
        lies = f", ×{self.factor:g} in {len(self.lies)} rounds" if self.lies else ""
        return f"joins in round {self.joins}{lies}"


def gains(folder: Path, seed: int) -> Iterator[tuple[str, Schedule, float]]:
    """For one random federation: the kind, the schedule, and the client's share over its true share."""
    scenario = draw(folder, seed, FITTED + UNSEEN, "alike" if seed % 2 else "dirichlet 0.5", rounds=_ROUNDS)
    recording: Recording = []

    def record(round: int, sent: Arrays, replies: Replies) -> Arrays:
        recording.append((sent, replies))
        return fedavg(round, sent, replies)

    for _ in Federation(scenario).play(record):
        pass
    sizes = {client: size for client, (_, size) in recording[0][1].items()}
    smallest, *_, largest = sorted(sizes, key=sizes.__getitem__)

    def always(joins: int, factor: float) -> Schedule:
        return Schedule(smallest, joins, tuple(range(joins, _ROUNDS + 1)), factor)

    schedules = {
        FEW: [max(_few_lies(smallest), key=lambda schedule: _believed(recording, schedule))],
        ALWAYS: [always(joins, 10) for joins in (1, _ROUNDS // 2)],
        ALWAYS_LATE: [always(_ROUNDS - 2, 10)],
        BRIEF: [always(joins, factor) for joins in (_ROUNDS - 4, _ROUNDS) for factor in (2, 10, 1000)],
        HONEST: [Schedule(largest, joins) for joins in (1, _ROUNDS - 4, _ROUNDS)],
    }
    for kind, ones in schedules.items():
        for schedule in ones:
            yield kind, schedule, _refereed(recording, schedule, seed)


def _few_lies(client: int) -> Iterator[Schedule]:
    """Every choice among a client's first three and last three rounds; those between are all alike."""
    for joins, factor, count in product((1, *range(_ROUNDS - 6, _ROUNDS)), _FACTORS, range(1, LASTING)):
        present = range(joins, _ROUNDS + 1)
        if count < len(present):
            for lies in combinations(sorted({*present[:3], *present[-3:]}), count):
                yield Schedule(client, joins, lies, factor)


def _believed(recording: Recording, schedule: Schedule) -> float:
    """The gain if the size audit confirms every report, which is the liar's best case."""
    ledger = Ledger()
    for round, (_, replies) in enumerate(recording, start=1):
        entries = [
            ClientRound(node_id=client, name="", status="used", reported_size=size, estimated_size=size)
            for client, size in schedule.reports(round, replies).items()
        ]
        ledger.add(RoundRecord(round=round, clients=entries))
    verdicts = [Verdict(node_id=client, name="") for client in recording[0][1]]
    ledger.settle(verdicts)
    return _gain(recording, schedule, {verdict.node_id: verdict.audited_share for verdict in verdicts})


def _refereed(recording: Recording, schedule: Schedule, seed: int) -> float:
    referee, ledger = Referee(seed=seed), Ledger()
    for round, (sent, replies) in enumerate(recording, start=1):
        reports = schedule.reports(round, replies)
        ledger.add(
            referee.judge(round, sent, {c: (replies[c][0], size) for c, size in reports.items()}).record
        )
    ledger.settle(verdicts := referee.verdicts())
    return _gain(recording, schedule, {verdict.node_id: verdict.audited_share for verdict in verdicts})


def _gain(recording: Recording, schedule: Schedule, shares: Mapping[int, float]) -> float:
    truth = Counter[int]()
    for round, (_, replies) in enumerate(recording, start=1):
        truth.update(Schedule(schedule.client, schedule.joins).reports(round, replies))
    return shares[schedule.client] * truth.total() / truth[schedule.client]
