"""Made-up resting ECGs as real WFDB files, for trying the product. It is no model of a heart."""

from pathlib import Path

import numpy as np
import wfdb

from fedwarden.tasks.ecg12.diagnoses import DEFAULT
from fedwarden.tasks.ecg12.resting import FROM_I_AND_II, LEADS

RATE = 100
_SECONDS = np.arange(10 * RATE) / RATE
_BEATS_A_MINUTE = {"NSR": (62, 95), "SB": (42, 58), "STach": (103, 140), "AF": (70, 130)}
_FURTHER = ("IAVB", "RBBB", "LBBB", "LAD", "PVC")
_CODES = {one.name: one.codes[0] for one in DEFAULT}

# What I, II and V1 to V6 see of a vector that points left, down and forward.
_VIEW = np.array(
    [(1, 0, 0), (0.5, 0.87, 0), *((np.cos(a), 0.1, np.sin(a)) for a in np.radians([115, 90, 70, 50, 25, 0]))]
)


def write_synthetic(folder: Path, seed: int, patients: int = 600) -> None:
    """One record for each patient, with its diagnoses in `# Dx:`."""
    folder.mkdir(parents=True, exist_ok=True)
    for patient in range(patients):
        signal, names = make_up(np.random.default_rng([seed, patient]))
        wfdb.write_signals(
            folder / f"synthetic{patient:04}",
            signal.T,
            fs=RATE,
            kind="physical",
            formats="16",
            channel_names=list(LEADS),
            units=["mV"] * len(LEADS),
            comments=[f"Dx: {','.join(map(_CODES.__getitem__, names))}", "Synthetic: made by fedwarden"],
        )


def make_up(rng: np.random.Generator) -> tuple[np.ndarray, list[str]]:
    """Twelve leads in mV, and the names of their diagnoses."""
    rhythm = str(rng.choice(list(_BEATS_A_MINUTE), p=[0.45, 0.2, 0.15, 0.2]))
    names = [rhythm, *(name for name in _FURTHER if rng.random() < 0.15)]
    unseen = {"IAVB"} if rhythm == "AF" else set()
    names = [name for name in names if name not in unseen | ({"LBBB"} if "RBBB" in names else set())]
    interval = 60 / rng.uniform(*_BEATS_A_MINUTE[rhythm])
    beats = np.cumsum(interval * rng.lognormal(0, 0.22 if rhythm == "AF" else 0.02, 40)) - rng.random()
    heart = np.zeros((3, len(_SECONDS)))

    def add(times: np.ndarray, waves: list[tuple[float, float, np.ndarray]]) -> None:
        for delay, width, vector in waves:
            heart[:] += np.outer(
                vector, np.exp(-0.5 * ((_SECONDS - times[:, None] - delay) / width) ** 2).sum(0)
            )

    if "PVC" in names:
        early = rng.integers(2, 5)
        add(
            beats[[early]] - 0.35 * interval,
            [(0, 0.04, (odd := rng.normal(0, 1, 3))), (0.28, 0.07, -0.4 * odd)],
        )
        beats = np.delete(beats, early)
    add(beats, _waves(names, rng))
    if rhythm == "AF":
        heart[1:] += 0.03 * np.sin(2 * np.pi * rng.uniform(5, 7) * _SECONDS)
    seen = rng.lognormal(0, 0.2) * _VIEW @ heart + rng.normal(0, rng.uniform(0.005, 0.03), (8, len(_SECONDS)))
    return np.concatenate([seen[:2], FROM_I_AND_II @ seen[:2], seen[2:]]), names


def _waves(names: list[str], rng: np.random.Generator) -> list[tuple[float, float, np.ndarray]]:
    """Each as seconds from the R peak, width in seconds, and vector in mV."""
    axis = np.radians(rng.uniform(-75, -35) if "LAD" in names else rng.uniform(-15, 80))
    main = np.array([np.cos(axis), np.sin(axis), rng.normal(-0.5, 0.15)])
    wide = "LBBB" in names
    waves = [(-0.025, 0.01, -0.15 * main), (0, 0.03 if wide else 0.013, 1.2 * main)]
    waves += [(0.27, 0.05, (-0.3 if wide else 0.3) * main + [0, 0, 0.3])]
    if "RBBB" in names:
        waves += [(0.06, 0.022, np.array([-0.5, 0, 0.6]))]
    if "AF" not in names:
        delay = rng.uniform(0.23, 0.3) if "IAVB" in names else rng.uniform(0.13, 0.19)
        waves += [(-delay, 0.022, np.array([0.07, 0.12, 0.03]))]
    return waves
