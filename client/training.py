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
    proximal_mu: float = 0,
) -> Weights:
    """Train from `weights` with a fresh optimiser. The result depends only on the arguments.

    `proximal_mu` is FedProx's μ: it adds μ/2·‖w − weights‖² to the loss.
    """
    set_weights(model, weights)
    model.train()
    torch.manual_seed(int(rng.integers(2**63)))
    device = next(model.parameters()).device
    build = torch.optim.Adam if settings.optimizer == "adam" else torch.optim.SGD
    parameters = list(model.parameters())
    optimizer = build(parameters, lr=settings.learning_rate, fused=True)
    loss = task.loss(examples)
    anchors = [(parameter, parameter.detach().clone()) for parameter in parameters if proximal_mu]
    for rows in _batches(len(examples), settings, rng):
        logits = model(task.inputs(examples.x[rows], rng).to(device))
        labels = torch.as_tensor(examples.y[rows], dtype=torch.int64).to(device)
        optimizer.zero_grad()
        loss(logits, labels).backward()
        for parameter in parameters:
            if parameter.grad is not None and parameter.grad.is_sparse:  # fused optimisers take none
                parameter.grad = parameter.grad.to_dense()
        for parameter, anchor in anchors:
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach() - anchor, alpha=proximal_mu)
        optimizer.step()
    return get_weights(model)


def _batches(size: int, settings: TrainingSettings, rng: np.random.Generator) -> Iterator[np.ndarray]:
    # Equal batches: a last batch of one or two examples would take a full-sized, very noisy step.
    per_epoch = -(-size // settings.batch_size)
    endless = (rows for _ in count() for rows in np.array_split(rng.permutation(size), per_epoch))
    return islice(endless, settings.steps or settings.epochs * per_epoch)
