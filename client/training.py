"""Local training."""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np
import torch

from fedwarden.tasks.base import Examples, Task
from fedwarden.tasks.models import Weights, get_weights, set_weights
from fedwarden.training_settings import TrainingSettings


def train(
    task: Task,
    model: torch.nn.Module,
    weights: Weights,
    examples: Examples,
    settings: TrainingSettings,
    rng: np.random.Generator,
) -> Weights:
    """Train from `weights` with a fresh optimiser. The result depends only on the arguments."""
    set_weights(model, weights)
    model.train()
    torch.manual_seed(int(rng.integers(2**63)))
    device = next(model.parameters()).device
    build = torch.optim.Adam if settings.optimizer == "adam" else torch.optim.SGD
    optimizer = build(model.parameters(), lr=settings.learning_rate, fused=True)
    for rows in _batches(len(examples), settings, rng):
        logits = model(task.inputs(examples.x[rows], rng).to(device))
        labels = torch.as_tensor(examples.y[rows], dtype=torch.int64).to(device)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()
    return get_weights(model)


def _batches(size: int, settings: TrainingSettings, rng: np.random.Generator) -> Iterator[np.ndarray]:
    # Equal batches: a last batch of one or two examples would take a full-sized, very noisy step.
    per_epoch = -(-size // settings.batch_size)
    endless = (rows for _ in count() for rows in np.array_split(rng.permutation(size), per_epoch))
    return islice(endless, settings.steps or settings.epochs * per_epoch)
