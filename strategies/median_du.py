"""Median-ΔU (Shalom, Leshem and Bajwa, ICASSP 2024), with a threshold that the peers set."""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.evidence import Evidence
from fedwarden.strategies.scan import Scan
from fedwarden.strategies.updates import Updates


def poison_tests(
    state: State, updates: Updates, found: Scan, sizes: np.ndarray
) -> dict[str, dict[int, Evidence]]:
    scale = np.median(found.peaks[updates.trusted]) + 1e-30
    return {
        "median-du": {
            c: Evidence(float(p / scale), 3.0, f"ΔU is {p / scale:.1f} times its peers'.")
            for c, p in zip(updates.clients, found.peaks, strict=True)
        }
    }
