"""The 17 classes of Pławiak (2018), and the one rule that gives a strip its class."""

from dataclasses import dataclass

import numpy as np

STRIP_SECONDS = 10
CLASSES = (
    "NSR", "APB", "AFL", "AFIB", "SVTA", "WPW", "PVC", "Bigeminy", "Trigeminy",
    "VT", "IVR", "VFL", "Fusion", "LBBB", "RBBB", "SDHB", "Paced",
)  # fmt: skip
UNLABELLED = -1
OTHER = -2
"""Labelled, but as something that has no class, such as a junctional rhythm."""

# Both in order of precedence.
_RHYTHMS = {
    "(VFL": "VFL",
    "(VT": "VT",
    "(IVR": "IVR",
    "(SVTA": "SVTA",
    "(BII": "SDHB",
    "(AFL": "AFL",
    "(AFIB": "AFIB",
    "(B": "Bigeminy",
    "(T": "Trigeminy",
    "(PREX": "WPW",
    "(P": "Paced",
}
_BEATS = {"Vr": "PVC", "F": "Fusion", "AaS": "APB", "/f": "Paced", "L": "LBBB", "R": "RBBB"}
_BEATS_WITHOUT_CLASS = "BJejnEQ?!"
_ALL_BEATS = "N" + "".join(_BEATS) + _BEATS_WITHOUT_CLASS

_RHYTHM_SECONDS = 2
_LONGEST_PAUSE_SECONDS = 3
_UNSTATED = ""


@dataclass(frozen=True)
class Marks:
    """A record's annotations, in order of time."""

    seconds: np.ndarray
    symbols: np.ndarray
    notes: np.ndarray

    def beats(self, symbols: str = _ALL_BEATS) -> np.ndarray:
        return self.seconds[np.isin(self.symbols, list(symbols))]

    def rhythms(self) -> tuple[np.ndarray, np.ndarray]:
        """When each rhythm begins, and its name. A rhythm lasts until the next one is named."""
        named = np.strings.startswith(self.notes, "(")
        return np.append(0.0, self.seconds[named]), np.append(_UNSTATED, self.notes[named])


def label_strips(marks: Marks, strips: int) -> np.ndarray:
    """The class of each strip, or UNLABELLED or OTHER.

    The first rhythm in `_RHYTHMS` that fills two seconds wins, then the first kind of beat in `_BEATS`.
    A strip is normal only if its labels say so from end to end.
    """
    edges = np.arange(strips + 1) * float(STRIP_SECONDS)
    beats = marks.beats()
    starts, names = marks.rhythms()
    starts = np.append(starts, max(starts[-1], edges[-1]))

    def seconds_in(spans: np.ndarray) -> np.ndarray:
        return np.diff(np.interp(edges, starts, np.append(0, np.cumsum(np.diff(starts) * spans))))

    def has(symbols: str) -> np.ndarray:
        return np.diff(np.searchsorted(marks.beats(symbols), edges)) > 0

    if len(beats):
        beyond_labels = edges[:-1] > marks.seconds[-1]
        normal = ~_has_pause(beats, edges)
    else:
        beyond_labels = np.zeros(strips, bool)
        normal = seconds_in(names == _UNSTATED) < _RHYTHM_SECONDS
    other = has(_BEATS_WITHOUT_CLASS) | (seconds_in(~np.isin(names, ["(N", _UNSTATED])) > 0)
    rules = [
        (beyond_labels, UNLABELLED),
        *((seconds_in(names == note) >= _RHYTHM_SECONDS, CLASSES.index(c)) for note, c in _RHYTHMS.items()),
        *((has(symbols), CLASSES.index(c)) for symbols, c in _BEATS.items()),
        (other, OTHER),
        (normal, CLASSES.index("NSR")),
    ]
    return np.select([applies for applies, _ in rules], [label for _, label in rules], UNLABELLED)


def _has_pause(beats: np.ndarray, edges: np.ndarray) -> np.ndarray:
    times = np.sort(np.concatenate([beats[beats < edges[-1]], edges]))
    pauses = times[:-1][np.diff(times) > _LONGEST_PAUSE_SECONDS]
    return np.diff(np.searchsorted(pauses, edges)) > 0
