"""Invented runs for the report's tests and its benchmark."""

import math
import random

from fedwarden.records import ClientRound, ClientSummary, Event, RoundRecord, RunSummary, Score
from fedwarden.run_folder import RunFolder

WHY_EXCLUDED = "Its update lay 3.1 times as far from the median as its peers' did, in 3 of 3 rounds."
WHY_OVERSTATED = "It reports ten times the size that its updates show."
WHY_REFUSED = "conv1.weight holds values that are not finite."
TOO_EARLY = "The size audit needs 3 rounds."


def hospitals(count):
    return [f"hospital-{number + 1}" for number in range(count)]


def invent_run(path, names, rounds, *, tests=("median-du", "drift", "direction"), classes="NLRVA"):
    """Of each ten clients the first poisons, the second overstates, the third and fourth are unreliable."""
    chance = random.Random(0)
    run = RunFolder(path)
    clients = [
        ClientSummary(node_id=2**64 - 1 - index, name=name, attacker=index % 10 == 0)
        for index, name in enumerate(names)
    ]
    sizes = [chance.randint(200, 2000) for _ in clients]
    for number in range(1, rounds + 1):
        error = 0.1 + 0.6 * math.exp(-5 * number / rounds) + chance.gauss(0, 0.006)
        record = RoundRecord(round=number, metrics={"test_error": error, "macro_f1": 1 - 1.2 * error})
        record.notes = [TOO_EARLY] if number < 3 else []
        for index, (client, size) in enumerate(zip(clients, sizes, strict=True)):
            caught_in = rounds // 3 + index * rounds // (2 * len(clients))
            client.reported_size = size * (10 if index % 10 == 1 else 1)
            client.estimated_size = round(size * chance.uniform(0.8, 1.25)) if number >= 3 else None
            attacking = client.attacker and number > caught_in - 3
            part = _scored(client, chance, tests, 1.9 if attacking else 0.55)
            part.status = "excluded" if client.excluded else "held" if attacking else "used"
            if index % 10 == 2 and number % 17 == 4:
                part = ClientRound(node_id=part.node_id, name=part.name, status="refused", reason=WHY_REFUSED)
            if index % 10 == 3 and number % 50 in (5, 6, 7):
                part = ClientRound(node_id=part.node_id, name=part.name, status="absent")
            record.clients.append(part)
            if number == caught_in and client.attacker:
                client.excluded, client.excluded_since, client.reasons = True, number, [WHY_EXCLUDED]
                record.events.append(Event(kind="excluded", text=WHY_EXCLUDED, node_id=client.node_id))
                record.events.append(Event(kind="repaired", text=f"Went back to round {number - 3}."))
            if number == caught_in and index % 10 == 1:
                client.overstated, client.reasons = True, [WHY_OVERSTATED]
                record.events.append(Event(kind="overstated", text=WHY_OVERSTATED, node_id=client.node_id))
        run.append(record)
    for client, size in zip(clients, sizes, strict=True):
        client.reported_share = client.reported_size / sum(other.reported_size for other in clients)
        client.audited_share = size / sum(sizes)
    confusion = [[90 if row == column else chance.choice((0, 0, 5)) for column in classes] for row in classes]
    run.write_summary(
        RunSummary(
            finished=True,
            rounds=rounds,
            task="ecg",
            seed=0,
            synthetic=True,
            test_error=0.104,
            classes=list(classes),
            confusion=confusion,
            clients=clients,
        )
    )
    return run


def _scored(client, chance, tests, level):
    scores = {test: Score(value=2 * level * chance.lognormvariate(0, 0.12), threshold=2) for test in tests}
    suspicion = max(score.value / 2 for score in scores.values())
    scores["foolsgold"] = Score(value=chance.betavariate(4, 6), threshold=0.9)
    scores["std-num-dagmm"] = Score(value=chance.gauss(3 * level - 4, 0.4))
    return ClientRound(
        **client.model_dump(include={"node_id", "name", "reported_size", "estimated_size"}),
        status="used",
        scores=scores,
        suspicion=suspicion,
    )
