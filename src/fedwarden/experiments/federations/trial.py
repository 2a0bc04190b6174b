"""One federation against one defence, and what is measured in it."""

from collections import deque

import numpy as np
from pydantic import BaseModel

from fedwarden.experiments.collusion import flatten, unflatten
from fedwarden.experiments.federations.federation import Defence, Federation, Replies, fedavg, refereed
from fedwarden.experiments.federations.scenario import Scenario
from fedwarden.experiments.jobs import Result
from fedwarden.experiments.rules import RULES, Rule
from fedwarden.experiments.trial import LAST_ROUNDS
from fedwarden.records import RoundRecord
from fedwarden.strategies.buffers import find_buffers
from fedwarden.strategies.referee import Referee
from fedwarden.strategies.updates import Arrays
from fedwarden.warden_settings import WardenSettings


class Trial(BaseModel, frozen=True):
    scenario: Scenario
    defence: str
    """FedAvg, Warden or one of `RULES`."""
    without: tuple[str, ...] = ()


def run_trial(trial: Trial) -> Result:
    scenario, records = trial.scenario, list[RoundRecord]()
    federation = Federation(scenario, RULES.get(trial.defence, RULES["MultiKrum"]))
    defence: Defence = fedavg
    if trial.defence == "Warden":
        defence = refereed(Referee(WardenSettings(without=trial.without), seed=scenario.seed), records.append)
    elif trial.defence != "FedAvg":
        defence = _by_rule(RULES[trial.defence], federation)
    with np.errstate(all="ignore"):  # An undefended model may diverge.
        last = deque(federation.play(defence), LAST_ROUNDS)
        errors, aims = list(map(federation.errors, last)), list(map(federation.successes, last))
    entries = [entry for record in records for entry in record.clients]
    return {
        "errors": np.mean(errors, 0).tolist(),
        "successes": {kind: float(np.mean([one[kind] for one in aims])) for kind in aims[0]},
        "seen": sorted({entry.node_id for entry in entries}),
        "excluded": sorted({entry.node_id for entry in entries if entry.status == "excluded"}),
        "flagged": sorted({entry.node_id for entry in entries if entry.overstated}),
        "unusual": sorted({entry.node_id for entry in entries if entry.unusual}),
    }


def _by_rule(rule: Rule, federation: Federation) -> Defence:
    """The rule is told how many attackers each round has. Buffers take the median."""

    def defence(round: int, sent: Arrays, replies: Replies) -> Arrays:
        models, sizes = zip(*replies.values(), strict=True)
        result = {key: np.median([model[key] for model in models], 0) for key in find_buffers(sent)}
        keys = [key for key in sent if key not in result]
        if not keys:
            return sent
        updates = np.stack([flatten(model, keys) for model in models]) - flatten(sent, keys)
        if not np.isfinite(updates.astype(np.float32) ** 2).all():
            return sent
        attackers = sum(client in federation.attackers for client in replies)
        step = rule(updates.astype(np.float32), np.array(sizes), attackers)
        return unflatten(flatten(sent, keys) + step, dict(sent), keys) | result

    return defence
