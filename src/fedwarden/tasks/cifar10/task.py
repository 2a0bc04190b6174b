"""The CIFAR-10 tasks."""

from pathlib import Path

import numpy as np
import torch

from fedwarden.tasks.base import Split, Task
from fedwarden.tasks.cifar10.images import CLASSES, read_images
from fedwarden.tasks.cifar10.networks import resnet56, small_cnn
from fedwarden.tasks.listing import list_files
from fedwarden.training_settings import TrainingSettings

_CROP_MARGIN = 4
_TRIGGER = np.indices((6, 6)).sum(0)[..., None] % 2 * 255


class Cifar10(Task):
    """ResNet-56, trained as in the paper on overstated sizes."""

    classes = CLASSES
    training = TrainingSettings(epochs=5, batch_size=20, learning_rate=0.001, final_rate=1)

    def model(self) -> torch.nn.Module:
        return resnet56(len(CLASSES))

    def load(self, data: Path) -> Split:
        return read_images(list_files(data), data)

    def inputs(self, x: np.ndarray, rng: np.random.Generator | None = None) -> torch.Tensor:
        return torch.from_numpy(x).float().sub_(120).div_(64).permute(0, 3, 1, 2)

    def augment(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Crop at random from the padded image, and mirror half."""
        margin = (_CROP_MARGIN, _CROP_MARGIN)
        padded = np.pad(x, ((0, 0), margin, margin, (0, 0)))
        crops = np.lib.stride_tricks.sliding_window_view(padded, x.shape[1:], axis=(1, 2, 3))
        top, left = rng.integers(2 * _CROP_MARGIN + 1, size=(2, len(x)))
        cropped = crops[np.arange(len(x)), top, left, 0]
        mirrored = rng.random(len(x)) < 0.5
        cropped[mirrored] = cropped[mirrored, :, ::-1]
        return cropped

    def trigger(self, x: np.ndarray) -> np.ndarray:
        """Put a chequered patch in the lower right corner."""
        marked = x.copy()
        marked[:, -len(_TRIGGER) :, -len(_TRIGGER) :] = _TRIGGER
        return marked


class SmallCifar10(Cifar10):
    """For CPUs."""

    training = TrainingSettings(batch_size=20, learning_rate=0.002, final_rate=1)

    def model(self) -> torch.nn.Module:
        return small_cnn(len(CLASSES))
