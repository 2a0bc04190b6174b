"""A client's data and behaviour, without any transport."""

from collections.abc import Callable

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.client.behaviours.blended import Poisoner
from fedwarden.client.behaviours.free_riding import FreeRider
from fedwarden.client.behaviours.honest import honest
from fedwarden.client.behaviours.overstating import Overstater
from fedwarden.client.behaviours.turn import Turn
from fedwarden.errors import FedwardenError
from fedwarden.tasks.base import Examples, Task
from fedwarden.tasks.models import Weights, build_model
from fedwarden.training_settings import TrainingSettings


class Hospital:
    def __init__(self, task: Task, train: Examples, behaviour: BehaviourSettings, *, identity: int) -> None:
        if not len(train):
            raise FedwardenError("this client has no examples to train on")
        self.task, self.examples, self.identity = task, train, identity
        self.model = build_model(task)
        self._behaviour, self._behave = behaviour, behaviour_for(behaviour)
        self._claimed_size = round(len(train) * behaviour.factor)

    def update(
        self, weights: Weights, settings: TrainingSettings, *, round: int, seed: int, proximal_mu: float = 0
    ) -> tuple[Weights, int]:
        """The model to send back, and the size to report with it."""
        turn = Turn(
            self.task, self.model, self.examples, weights, settings, round, seed, self.identity, proximal_mu
        )
        if not self._behaviour.is_active(round):
            return honest(turn), len(self.examples)
        return self._behave(turn), self._claimed_size


def behaviour_for(behaviour: BehaviourSettings) -> Callable[[Turn], Weights]:
    if behaviour.poisons:
        return Poisoner(behaviour)
    if behaviour.kind == "overstating":
        return Overstater(behaviour)
    if behaviour.kind == "free-rider":
        return FreeRider(behaviour)
    return honest
