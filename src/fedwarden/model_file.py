"""model.pt: a plain state dict, written here from arrays and read without running any code."""

import hashlib
import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from fedwarden.errors import FedwardenError


def model_bytes(weights: Mapping[str, np.ndarray]) -> bytes:
    # Saving straight to a file would turn a full disk into a RuntimeError that does not name it.
    saved = io.BytesIO()
    torch.save({key: torch.tensor(array) for key, array in weights.items()}, saved)
    return saved.getvalue()


def read_model(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise FedwardenError(f"{path} does not exist: the run has saved no model")
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
        weights = {
            key: (value.float() if value.dtype == torch.bfloat16 else value).detach().numpy()
            for key, value in stored.items()
        }
    except Exception as error:  # torch has no one type for a damaged file
        raise FedwardenError(f"{path} is damaged, or holds more than weights") from error
    return weights


def weights_hash(weights: Mapping[str, np.ndarray]) -> str:
    """The same for a model whichever release of torch saved it."""
    digest = hashlib.sha256()
    for key in sorted(weights):
        digest.update(f"{key}\n{weights[key].dtype.str}\n{weights[key].shape}\n".encode())
        digest.update(weights[key].tobytes())
    return digest.hexdigest()
