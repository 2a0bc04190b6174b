"""Building, loading and running a task's model."""

import numpy as np
import torch
from scipy.special import softmax

from fedwarden.errors import FedwardenError
from fedwarden.tasks.base import Examples, Task

Weights = dict[str, np.ndarray]

_INFERENCE_BATCH = 256


def build_model(task: Task, seed: int = 0) -> torch.nn.Module:
    """The task's model with seeded weights, on a GPU where there is one."""
    torch.manual_seed(seed)
    return task.model().to("cuda" if torch.cuda.is_available() else "cpu")


def get_weights(model: torch.nn.Module) -> Weights:
    return {key: _as_array(key, value) for key, value in model.state_dict().items()}


def _as_array(key: str, value: object) -> np.ndarray:
    """NumPy has no bfloat16, and float32 holds every such value exactly."""
    if not isinstance(value, torch.Tensor):
        raise FedwardenError(f"the model's {key} is not a tensor, and only tensors can be sent")
    if value.layout != torch.strided:
        raise FedwardenError(
            f"the model's {key} is a sparse tensor, which cannot be sent: make it dense, "
            "or register it as a buffer with persistent=False"
        )
    try:
        return (value.float() if value.dtype == torch.bfloat16 else value).detach().cpu().numpy().copy()
    except TypeError:
        raise FedwardenError(f"the model's {key} is of type {value.dtype}, which cannot be sent") from None


def set_weights(model: torch.nn.Module, weights: Weights) -> None:
    model.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})


@torch.inference_mode()
def logits(task: Task, model: torch.nn.Module, x: np.ndarray) -> np.ndarray:
    model.eval()
    device = next(model.parameters()).device
    starts = range(0, len(x), _INFERENCE_BATCH)
    batches = (task.inputs(np.array(x[start : start + _INFERENCE_BATCH])) for start in starts)
    return np.concatenate([model(batch.to(device)).float().cpu().numpy() for batch in batches])


def decide(task: Task, scores: np.ndarray) -> np.ndarray:
    """The likeliest class, within the likeliest group where the task has groups."""
    if not task.groups:
        return scores.argmax(1)
    members = task.members()
    group = (softmax(scores, axis=1) @ members).argmax(1)
    return np.where(members.T[group], scores, -np.inf).argmax(1)


def confusion(task: Task, model: torch.nn.Module, examples: Examples) -> np.ndarray:
    said = decide(task, logits(task, model, examples.x)) if len(examples) else examples.y
    return confusion_of(examples.y, said, len(task.classes))


def confusion_of(labels: np.ndarray, said: np.ndarray, classes: int) -> np.ndarray:
    """Counts with true classes in rows and predicted ones in columns."""
    counts = np.zeros((classes, classes), np.int64)
    np.add.at(counts, (labels.astype(np.int64), said.astype(np.int64)), 1)
    return counts
