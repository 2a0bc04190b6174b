"""The 17 classes of Pławiak (2018), and the one rule that gives a strip its class."""

import re
from dataclasses import dataclass

import numpy as np

STRIP_SECONDS = 10
CLASSES = (
    "NSR", "APB", "AFL", "AFIB", "SVTA", "WPW", "PVC", "Bigeminy", "Trigeminy",
    "VT", "IVR", "VFL", "Fusion", "LBBB", "RBBB", "SDHB", "Paced",
)  # fmt: skip
GROUPS = {
    "AF": ("AFL", "AFIB"),
    "Paced": ("Paced",),
    "Ventricular": ("PVC", "Bigeminy", "Trigeminy", "VT", "IVR", "VFL", "Fusion"),
    "Bundle branch block": ("LBBB", "RBBB"),
    "Other": ("NSR", "APB", "SVTA", "WPW", "SDHB"),
}
UNLABELLED = -1
OTHER = -2
"""Labelled, but as something that has no class, such as a junctional rhythm."""
NOT_STATED = -3
"""Nothing abnormal is marked, but the labels do not say that it is sinus rhythm."""

# Rhythms and beats in order of precedence, the rhythms with their spellings in PhysioNet's databases.
_RHYTHMS = {
    "VFL": ("VFL",),
    "VT": ("VT",),
    "IVR": ("IVR", "VER"),
    "SVTA": ("SVTA", "SVT"),
    "SDHB": ("BII",),
    "AFL": ("AFL", "AFLT"),
    "AFIB": ("AFIB", "AF", "WPWAF"),
    "Bigeminy": ("B",),
    "Trigeminy": ("T",),
    "WPW": ("PREX", "WPW"),
    "Paced": ("P", "PM", "PACED"),
}
_BEATS = {"Vr": "PVC", "F": "Fusion", "AaS": "APB", "/f": "Paced", "L": "LBBB", "R": "RBBB"}
_BEATS_WITHOUT_CLASS = "BJejnEQ?!"
_ALL_BEATS = "N" + "".join(_BEATS) + _BEATS_WITHOUT_CLASS

_SINUS = ("NSR", "SR", "SINUS")
_NORMAL = "N"
"""Sinus rhythm in most databases, but "any other rhythm" in those that mark only one kind of episode."""
_WITH_BEATS = ("AB", "SBR", "NOD", "J", "BI", "SAB")
"""Rhythms without a class, in which a beat keeps its own."""
_UNSTATED, _ENDED, _FLUTTER_OR_FIBRILLATION = "", ")", "["
_KNOWN = (*(name for names in _RHYTHMS.values() for name in names), *_SINUS, _NORMAL, *_WITH_BEATS)
_ST_OR_T_EPISODE = re.compile(r"\(?A?(RT)?(ST|T)\d.*")

_RHYTHM_SECONDS = 2
_LONGEST_PAUSE_SECONDS = 3
_ONE_CHANGE_SECONDS = 1
"""An end and the next rhythm's start, this close, mark the same change."""


@dataclass(frozen=True)
class Marks:
    """A record's annotations, in order of time."""

    seconds: np.ndarray
    symbols: np.ndarray
    notes: np.ndarray

    def beats(self, symbols: str = _ALL_BEATS) -> np.ndarray:
        return self.seconds[np.isin(self.symbols, list(symbols))]

    def starting_normal(self) -> "Marks":
        seconds = np.append(self.seconds.min(initial=0), self.seconds)
        return Marks(seconds, np.append("+", self.symbols), np.append(f"({_NORMAL}", self.notes))

    def rhythms(self) -> tuple[np.ndarray, np.ndarray]:
        """When each rhythm begins, and its name. It lasts until it is closed or another begins."""
        starts, names = [0.0], [_UNSTATED]
        for index in np.flatnonzero((self.notes != "") | np.isin(self.symbols, ["[", "]"])):
            if (name := _rhythm_after(names[-1], self.symbols[index], self.notes[index])) is not None:
                if names[-1] == _ENDED and self.seconds[index] - starts[-1] < _ONE_CHANGE_SECONDS:
                    del starts[-1], names[-1]
                starts.append(max(self.seconds[index], 0))
                names.append(name)
        return np.array(starts), np.array(names)


def _rhythm_after(running: str, symbol: str, note: str) -> str | None:
    """None where the annotation says nothing of the rhythm."""
    if symbol == "[":
        return None if running == "VFL" else _FLUTTER_OR_FIBRILLATION
    if symbol == "]":
        return _ENDED if running in (_FLUTTER_OR_FIBRILLATION, "VFL", "VF", "VFIB") else None
    name = note.strip("() ")
    # The format gives rhythms the symbol "+". Episodes of ST and T change have the same brackets.
    if symbol in "sT()" or _ST_OR_T_EPISODE.fullmatch(note):
        return None
    if note.startswith("("):
        return name if symbol == "+" or name in _KNOWN else None
    if note.endswith(")"):
        return _ENDED if name == running or (not name and symbol == "+") else None
    return name if symbol == "+" and note != "NONE" else None


def label_strips(marks: Marks, strips: int, *, assume_sinus: bool = False) -> np.ndarray:
    """The class of each strip, or UNLABELLED, OTHER or NOT_STATED.

    The first rhythm in `_RHYTHMS` that fills two seconds wins, then the first kind of beat in `_BEATS`.
    A strip is normal only if its labels say so from end to end.
    """
    edges = np.arange(strips + 1) * float(STRIP_SECONDS)
    beats = marks.beats()
    starts, names = marks.rhythms()
    starts = np.append(starts, max(starts[-1], edges[-1]))

    def seconds_in(*rhythms: str, invert: bool = False) -> np.ndarray:
        spans = np.isin(names, rhythms, invert=invert)
        return np.diff(np.interp(edges, starts, np.append(0, np.cumsum(np.diff(starts) * spans))))

    def has(symbols: str) -> np.ndarray:
        return np.diff(np.searchsorted(marks.beats(symbols), edges)) > 0

    silent = (_UNSTATED, _ENDED)
    if len(beats):
        beyond_labels = edges[:-1] > marks.seconds[-1]
        labelled, doubtful = ~_has_pause(beats, edges), seconds_in(*silent)
    else:
        beyond_labels = np.zeros(strips, bool)
        labelled, doubtful = seconds_in(*silent) < _RHYTHM_SECONDS, seconds_in(*silent, _NORMAL)
    rhythms = [(seconds_in(*spelt) >= _RHYTHM_SECONDS, CLASSES.index(c)) for c, spelt in _RHYTHMS.items()]
    rules = [
        (beyond_labels, UNLABELLED),
        # Noise, asystole, ventricular fibrillation or an unknown name: no class would be true of it.
        (seconds_in(*_KNOWN, *silent, invert=True) >= _RHYTHM_SECONDS, OTHER),
        *rhythms,
        *((has(symbols), CLASSES.index(c)) for symbols, c in _BEATS.items()),
        (has(_BEATS_WITHOUT_CLASS) | (seconds_in(*_SINUS, _NORMAL, *silent, invert=True) > 0), OTHER),
        (labelled & ((doubtful < _RHYTHM_SECONDS) | assume_sinus), CLASSES.index("NSR")),
        (labelled, NOT_STATED),
    ]
    return np.select([applies for applies, _ in rules], [label for _, label in rules], UNLABELLED)


def _has_pause(beats: np.ndarray, edges: np.ndarray) -> np.ndarray:
    times = np.sort(np.concatenate([beats[beats < edges[-1]], edges]))
    pauses = times[:-1][np.diff(times) > _LONGEST_PAUSE_SECONDS]
    return np.diff(np.searchsorted(pauses, edges)) > 0
