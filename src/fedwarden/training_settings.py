"""What the server may ask of a client, with the bounds that a client holds it to."""

from typing import Literal

from pydantic import Field

from fedwarden.strict import StrictModel


class TrainingSettings(StrictModel):
    epochs: int = Field(default=1, ge=1, le=100, description="Whole passes over the local data each round.")
    steps: int = Field(default=0, ge=0, le=100_000, description="Batches each round; 0 means whole epochs.")
    batch_size: int = Field(default=32, ge=1, le=4096)
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: float = Field(default=0.003, gt=0, le=10)
    final_rate: float = Field(
        default=0.05, gt=0, le=1, description="The share of the rate left after the run's second half."
    )

    def in_round(self, number: int, rounds: int) -> "TrainingSettings":
        """These settings with the learning rate of round `number` out of `rounds`."""
        decayed = min(1.0, max(0.0, 2 * number / rounds - 1))
        rate = self.learning_rate * (1 - decayed * (1 - self.final_rate))
        return self.model_copy(update={"learning_rate": rate})
