"""Made-up ECG as real WFDB files, for trying the product. It is no model of a heart."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
import wfdb

_RATE = 250
_MINUTES = 10
_BEAT_TIMES = np.arange(-0.3, 0.5, 1 / _RATE)

# Waves of each kind of beat, as (seconds from the R peak, width in seconds, mV).
_P, _T = (-0.17, 0.025, 0.15), (0.26, 0.05, 0.3)
_QRS = [(-0.025, 0.01, -0.12), (0, 0.013, 1.2), (0.03, 0.012, -0.25)]
_WAVES = {
    "N": [_P, *_QRS, _T],
    "no P": [*_QRS, _T],
    "delta": [(-0.11, 0.025, 0.15), (-0.035, 0.025, 0.5), (0, 0.015, 1.1), (0.26, 0.05, -0.15)],
    "A": [(-0.13, 0.02, -0.2), *_QRS, _T],
    "V": [(0, 0.04, 1.7), (0.09, 0.03, -0.5), (0.28, 0.07, -0.65)],
    "F": [_P, (0, 0.024, 1.4), (0.06, 0.02, -0.4), (0.27, 0.06, -0.2)],
    "L": [_P, (-0.02, 0.022, 0.8), (0.035, 0.022, 0.9), (0.3, 0.06, -0.3)],
    "R": [_P, (0, 0.013, 0.8), (0.06, 0.03, -0.6), _T],
    "/": [(-0.06, 0.005, 1.5), (0.02, 0.04, -1.2), (0.3, 0.07, 0.5)],
    "!": [(0, 0.05, 0.9), (0.12, 0.05, -0.9)],
}


@dataclass(frozen=True)
class _Episode:
    note: str
    beats: tuple[str, ...]
    """Repeated for as long as the episode lasts."""
    interval: float = 1.0
    """Between beats, against the subject's own."""
    irregular: float = 0.03
    atrial_mv: float = 0.0


_SINUS = _Episode("(N", ("N",))
_COMMON = (
    _Episode("(N", ("N",) * 5 + ("V",)),
    _Episode("(N", ("N",) * 4 + ("A",)),
    _Episode("(AFIB", ("no P",), 0.75, irregular=0.25, atrial_mv=0.05),
    _Episode("(B", ("N", "V")),
)
_RARE = (
    _Episode("(AFL", ("no P",), 0.8, atrial_mv=0.18),
    _Episode("(SVTA", ("no P",), 0.45),
    _Episode("(T", ("N", "N", "V")),
    _Episode("(VT", ("V",), 0.5),
    _Episode("(IVR", ("V",), 1.7),
    _Episode("(VFL", ("!",), 0.3),
    _Episode("(N", ("N",) * 5 + ("F",)),
    _Episode("(BII", ("N",), 2.0),
)
_LASTING = (
    _Episode("(N", ("L",)),
    _Episode("(N", ("R",)),
    _Episode("(P", ("/",), irregular=0),
    _Episode("(PREX", ("delta",)),
)


def write_synthetic(folder: Path, seed: int, subjects: int = 47) -> None:
    """Write ten minutes for each subject. Subjects differ in beat shape, rate, noise and ailments."""
    folder.mkdir(parents=True, exist_ok=True)
    for subject in range(subjects):
        rng = np.random.default_rng([seed, subject])
        _write_subject(folder / f"synthetic{subject:03}", _episodes(subject, rng), rng)


def _episodes(subject: int, rng: np.random.Generator) -> Iterator[_Episode]:
    if subject % 4 == 3:
        yield from cycle([_LASTING[subject // 4 % len(_LASTING)]])
    usual = (_SINUS, _COMMON[rng.integers(len(_COMMON))], _RARE[subject * 3 // 4 % len(_RARE)])
    while True:
        yield usual[rng.choice(3, p=[0.5, 0.38, 0.12])]


def _write_subject(path: Path, episodes: Iterator[_Episode], rng: np.random.Generator) -> None:
    shapes = _beat_shapes(rng)
    interval = rng.uniform(0.7, 1.0) * _RATE
    seconds = np.arange(_MINUTES * 60 * _RATE) / _RATE
    signal = 0.2 * np.sin(rng.uniform(0.5, 2) * seconds) + rng.normal(
        0, rng.uniform(0.01, 0.05), len(seconds)
    )
    marks: list[tuple[int, str, str]] = []
    at, last, lead_in = _RATE // 2, len(signal) - _RATE, int(np.searchsorted(_BEAT_TIMES, 0))
    while at < last:
        episode, start, stop = next(episodes), at, min(at + int(rng.uniform(30, 70) * _RATE), last)
        marks.append((at - 1, "+", episode.note))
        for beat in cycle(episode.beats):
            if at >= stop:
                break
            step = interval * episode.interval * rng.lognormal(0, episode.irregular)
            peak = at - int(0.3 * step) * (beat in "AV" and len(episode.beats) > 1)
            signal[peak - lead_in :][: len(_BEAT_TIMES)] += shapes[beat]
            marks.append((peak, beat if len(beat) == 1 else "N", ""))
            at += int(step)
        signal[start:at] += episode.atrial_mv * np.sin(2 * np.pi * rng.uniform(4.5, 6.5) * seconds[start:at])
    samples, symbols, notes = zip(*sorted(marks), strict=True)
    labels = wfdb.Annotation(path.name, "atr", np.array(samples), list(symbols), aux_note=list(notes))
    wfdb.write_signals(
        path,
        signal[:, None],
        fs=_RATE,
        kind="physical",
        formats="16",
        channel_names=["MLII"],
        units=["mV"],
        comments=["Synthetic: made by fedwarden, from no patient"],
        annotations={"atr": labels},
    )


def _beat_shapes(rng: np.random.Generator) -> dict[str, np.ndarray]:
    gain, stretch = rng.lognormal(0, [0.25, 0.1])
    own = {wave: rng.lognormal(0, 0.25) for waves in _WAVES.values() for wave in waves}
    times = _BEAT_TIMES / stretch
    return {
        beat: gain * np.sum([own[w] * w[2] * np.exp(-0.5 * ((times - w[0]) / w[1]) ** 2) for w in waves], 0)
        for beat, waves in _WAVES.items()
    }
