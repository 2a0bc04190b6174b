"""Building, loading and running a task's model."""

import numpy as np
import torch

from fedwarden.tasks.base import Examples, Task

Weights = dict[str, np.ndarray]

_INFERENCE_BATCH = 256


def build_model(task: Task, seed: int = 0) -> torch.nn.Module:
    """The task's model with seeded weights, on a GPU where there is one."""
    torch.manual_seed(seed)
    return task.model().to("cuda" if torch.cuda.is_available() else "cpu")


def get_weights(model: torch.nn.Module) -> Weights:
    return {key: value.detach().cpu().numpy().copy() for key, value in model.state_dict().items()}


def set_weights(model: torch.nn.Module, weights: Weights) -> None:
    model.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})


@torch.inference_mode()
def logits(task: Task, model: torch.nn.Module, x: np.ndarray) -> np.ndarray:
    model.eval()
    device = next(model.parameters()).device
    starts = range(0, len(x), _INFERENCE_BATCH)
    batches = (task.inputs(np.array(x[start : start + _INFERENCE_BATCH])) for start in starts)
    return np.concatenate([model(batch.to(device)).cpu().numpy() for batch in batches])


def confusion(task: Task, model: torch.nn.Module, examples: Examples) -> np.ndarray:
    """Counts with true classes in rows and predicted ones in columns."""
    counts = np.zeros((len(task.classes), len(task.classes)), np.int64)
    if len(examples):
        np.add.at(counts, (examples.y, logits(task, model, examples.x).argmax(1)), 1)
    return counts
