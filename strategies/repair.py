"""Take an excluded client's influence out of the model by going back to before its attack."""

from fedwarden.state_file import State

_KEPT = 6


class Checkpoints:
    def __init__(self) -> None:
        self.state: State = {"kept": []}

    def remember(self, round: int, checkpoint: State) -> None:
        pass
