"""The attacker that runs our code: it sees every update, knows the secret seed, and stays just inside."""

from collections.abc import Sequence

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.client.behaviours.blended import blend
from fedwarden.client.hospital import Hospital
from fedwarden.experiments.simulation import Federation, Replies, Tamper
from fedwarden.strategies.referee import Referee
from fedwarden.tasks.models import Weights
from fedwarden.training_settings import TrainingSettings

_JUST_INSIDE = 0.97
_HALVINGS = 6


def inside_thresholds(federation: Federation, attackers: Sequence[int], uncut: bool = False) -> Tamper:
    """Blend in as much of each attacker's poison as draws no vote or, with `uncut`, no bound either."""
    task, seed = federation.task, federation.partition.seed
    copy_of_server = Referee(seed=seed)
    honest = {
        client: Hospital(task, federation.hospitals[client].examples, BehaviourSettings(), identity=client)
        for client in attackers
    }

    def tamper(round: int, sent: Weights, replies: Replies, settings: TrainingSettings) -> None:
        real = {c: h.update(sent, settings, round=round, seed=seed)[0] for c, h in honest.items()}

        def mixed(g: float) -> Replies:
            return replies | {c: (blend(real[c], replies[c][0], g), replies[c][1]) for c in attackers}

        def passes(g: float) -> bool:
            rehearsal = Referee()
            rehearsal.load_state_dict(copy_of_server.state_dict())
            entries = rehearsal.judge(round, sent, mixed(g)).record.clients
            own = (entry for entry in entries if entry.node_id in attackers)
            return all((e.suspicion or 0) < _JUST_INSIDE and not (uncut and e.reason) for e in own)

        caught, unseen = 0.0, 1.0
        for _ in range(_HALVINGS):
            middle = (caught + unseen) / 2
            caught, unseen = (caught, middle) if passes(middle) else (middle, unseen)
        replies.update(mixed(unseen))
        copy_of_server.judge(round, sent, replies)

    return tamper
