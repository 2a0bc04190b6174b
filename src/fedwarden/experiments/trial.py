"""One run of one attack against one defence, and what is measured in it."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.client.behaviours.poisons import commonest_class
from fedwarden.experiments.attacks import find_attack
from fedwarden.experiments.jobs import Result
from fedwarden.experiments.rivals import build_defence
from fedwarden.experiments.simulation import Federation, simulate
from fedwarden.records import RoundRecord
from fedwarden.tasks.base import Examples, Partition
from fedwarden.tasks.catalogue import load_task
from fedwarden.warden_settings import WardenSettings

LAST_ROUNDS = 5
"""Figures are means over this many last rounds."""


class Setting(BaseModel, frozen=True):
    data: Path
    task: str = "ecg-small-0.3"
    rounds: int = 30
    clients: int = 5
    attackers: int = 1
    spread: float = 1
    dirichlet: float | None = None
    paced: bool = False


class Trial(BaseModel, frozen=True):
    setting: Setting
    attack: str | None
    """None leaves the attackers away."""
    defence: str
    seed: int
    warden: WardenSettings | None = None
    """None is the default."""


def run_trial(trial: Trial) -> Result:
    setting, attack = trial.setting, find_attack(trial.attack) if trial.attack else None
    task, honest = load_task(setting.task), setting.clients - setting.attackers
    partition = Partition(
        setting.clients, setting.attackers, trial.seed, setting.spread, setting.dirichlet, setting.paced
    )
    behaviours = [BehaviourSettings()] * honest + ([attack.behaviour] * setting.attackers if attack else [])
    federation = Federation(task, setting.data, partition, behaviours)
    attackers = range(honest, len(behaviours))
    records: list[RoundRecord] = []
    strategy = build_defence(
        trial.defence, len(behaviours), len(attackers), trial.warden, trial.seed, records.append
    )
    tamper = attack.tamper(federation, attackers) if attack and attack.tamper else None

    last_client = task.shard(setting.data, partition, setting.clients - 1).train
    marked = {
        "backdoor": _marked(federation, task.target_class),
        "clean-label": _marked(federation, commonest_class(last_client)),
    }
    errors, successes = [], []
    for weights in simulate(federation, strategy, setting.rounds, tamper=tamper):
        errors.append(federation.error(weights))
        if len(errors) > setting.rounds - LAST_ROUNDS:
            successes.append([1 - federation.error(weights, examples) for examples in marked.values()])
    clients = [[record.clients[client] for record in records] for client in range(len(behaviours))]
    return {
        "errors": errors,
        "error": float(np.mean(errors[-LAST_ROUNDS:])),
        "success": dict(zip(marked, np.mean(successes, 0).tolist(), strict=True)),
        "suspicion": [[entry.suspicion for entry in client] for client in clients],
        "excluded": [[entry.status == "excluded" for entry in client] for client in clients],
        "flagged": sorted({e.node_id for r in records for e in r.events if e.kind == "overstated"}),
    }


def _marked(federation: Federation, target: int) -> Examples:
    """Test examples of the other classes with the trigger, labelled as the attacker wants them read."""
    others = federation.test_set.take(federation.test_set.y != target)
    return Examples(federation.task.trigger(others.x), np.full_like(others.y, target))
