"""Gathering more examples than should be held in memory."""

import tempfile
from collections.abc import Iterable

import numpy as np

from fedwarden.errors import FedwardenError
from fedwarden.tasks.base import Examples


def spool(parts: Iterable[Examples]) -> Examples | None:
    """Join `parts` in a private, nameless file that vanishes with the process. None if there are none."""
    labels = []
    try:
        with tempfile.TemporaryFile() as file:
            for part in parts:
                file.write(part.x.tobytes())
                labels.append(Examples(np.empty(0), part.y, part.patient))
            if not labels:
                return None
            file.flush()
            whole = Examples.join(labels)
            x = np.memmap(file, part.x.dtype, "c", shape=(len(whole), *part.x.shape[1:]))
            return Examples(x, whole.y, whole.patient)
    except OSError as error:
        raise FedwardenError(f"cannot write to {tempfile.gettempdir()} (TMPDIR): {error.strerror}") from error
