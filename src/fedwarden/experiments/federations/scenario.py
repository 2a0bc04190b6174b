"""All that tells one federation from another, and how it is drawn."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from fedwarden.experiments.federations.chance import Rng, between, one_of

Oddity = Literal["epochs", "batch", "rate", "noise", "gain", "rotated", "inverted", "giant"]


class Scenario(BaseModel, frozen=True):
    folder: Path
    """Holds the real data sets."""
    seed: int
    setting: str
    data: str
    model: str
    keras: bool
    named: bool
    clients: int
    participation: float = 1
    late: float = 0
    """The share of the clients that join during the run."""
    skew: float | Literal["none", "sources", "shards", "sole"]
    """A number is a Dirichlet concentration. `sole` gives one class to client 0 alone."""
    spread: float
    """The largest client's size over the smallest's."""
    odd: Oddity | None = None
    """How client 0 differs from the others."""
    all_differ: bool = False
    """Each client has its own epochs, batch size and rate."""
    optimizer: Literal["sgd", "momentum", "adam", "fedprox"]
    pace: float
    """The learning rate, as a multiple of what suits the optimiser and the model."""
    final_rate: float
    epochs: int
    batch: int
    steps: float
    """Batches in the median client's round."""
    fixed_steps: bool = False
    rounds: int
    attack: str | None = None
    """What the last `attackers` clients do. With None they stay away."""
    attackers: int = 0

    @property
    def trains_alike(self) -> bool:
        return not self.all_differ and self.odd not in ("epochs", "batch", "rate", "noise")


SETTINGS: dict[str, dict[str, Any]] = {
    "alike": {"skew": "none"},
    "by source": {"skew": "sources"},
    "dirichlet 0.5": {"skew": 0.5},
    "dirichlet 0.1": {"skew": 0.1},
    "shards": {"skew": "shards"},
    "sole holder": {"skew": "sole"},
    "three clients": {"clients": 3, "skew": 0.5},
    "10 of 100": {"clients": 100, "participation": 0.1, "skew": 0.5, "rounds": 50},
    "half take part": {"clients": 16, "participation": 0.5},
    "late joiners": {"late": 0.3},
    "sizes hundredfold": {"spread": 100},
    "one giant": {"odd": "giant"},
    "fixed steps": {"fixed_steps": True, "spread": 10},
    "other epochs": {"odd": "epochs"},
    "other batch": {"odd": "batch"},
    "other rate": {"odd": "rate"},
    "own noise": {"odd": "noise"},
    "all differ": {"all_differ": True},
    "other gain": {"odd": "gain"},
    "rotated inputs": {"odd": "rotated"},
    "inverted inputs": {"odd": "inverted"},
    "long converged": {"rounds": 120, "pace": 2},
}

Problems = tuple[tuple[str, str], ...]
"""Data set and model family. One that stands twice is drawn twice as often."""


def _problems(**families: str) -> Problems:
    return tuple((data.replace("_", "-"), one) for data, names in families.items() for one in names.split())


FITTED = _problems(
    points="linear linear mlp mlp mlp batchnorm",
    regression="linear mlp",
    bowl="centre centre",
    digits="linear mlp mlp mlp mlp cnn cnn batchnorm lstm",
    mitbih="cnn cnn cnn batchnorm",
    shakespeare="lstm mlp",
)
UNSEEN = _problems(
    cifar10="mlp cnn batchnorm adapters",
    twelve_lead="cnn batchnorm",
    heart_disease="linear mlp",
    digits="transformer adapters",
    points="adapters",
    shakespeare="transformer",
)
"""Each has a data set or a model family that no fit and no tuning ever meets."""


def draw(folder: Path, seed: int, problems: Problems, setting: str, **fixed: Any) -> Scenario:
    """A federation with no attacker. What `setting` and `fixed` leave open depends on `seed` alone."""
    rng = np.random.default_rng([seed, 0])
    data, model = one_of(rng, *problems)
    drawn = _at_random(rng, data) | {"data": data, "model": model} | SETTINGS[setting] | fixed
    return Scenario(folder=folder, seed=seed, setting=setting, **drawn)


def _at_random(rng: Rng, data: str) -> dict[str, Any]:
    signals, clients = data in ("mitbih", "twelve-lead"), one_of(rng, 4, 5, 5, 5, 6, 8, 10, 10, 10, 12, 20)
    optimizers = ["sgd", "sgd", "momentum", "fedprox", *["adam"] * (8 if signals else 2)]
    return {
        "keras": rng.random() < 0.3,
        "named": rng.random() < 0.5,
        "clients": clients,
        "skew": one_of(rng, "none", 1.0, 0.5, *["sources"] * (8 if signals else 1)),
        "spread": one_of(rng, 1, 1, 2, 3, 3, 10),
        "optimizer": one_of(rng, *optimizers),
        "pace": between(rng, 0.5, 2),
        "final_rate": one_of(rng, 1, 1, 1, 0.05),
        "epochs": one_of(rng, 1, 1, 1, 2),
        "batch": one_of(rng, 8, 16, 16, 16, 32, 32),
        "steps": between(rng, 3, 20) * min(1, 6 / clients) ** 0.5,
        "rounds": one_of(rng, 20, 25, 30),
    }
