"""Gathering more examples than should be held in memory."""

import tempfile
from collections.abc import Iterable
from typing import IO

import numpy as np

from fedwarden.errors import FedwardenError
from fedwarden.tasks.base import Examples, Split


def spool(parts: Iterable[Split]) -> Split | None:
    """Join `parts` in private, nameless files that vanish with the process. None if there are no parts."""
    train_labels, test_labels = [], []
    try:
        with tempfile.TemporaryFile() as train, tempfile.TemporaryFile() as test:
            for part in parts:
                train.write(part.train.x.tobytes())
                test.write(part.test.x.tobytes())
                train_labels.append(part.train.y)
                test_labels.append(part.test.y)
            if not train_labels:
                return None
            return Split(_mapped(train, train_labels, part.train.x), _mapped(test, test_labels, part.test.x))
    except OSError as error:
        raise FedwardenError(f"cannot write to {tempfile.gettempdir()} (TMPDIR): {error.strerror}") from error


def _mapped(file: IO[bytes], labels: list[np.ndarray], like: np.ndarray) -> Examples:
    file.flush()
    y = np.concatenate(labels)
    return Examples(np.memmap(file, like.dtype, "c", shape=(len(y), *like.shape[1:])) if len(y) else like, y)
