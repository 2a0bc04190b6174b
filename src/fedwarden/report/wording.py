"""Figures and foreign text as the page prints them."""

import math
import re
from itertools import groupby

from markupsafe import Markup

# Control characters, marks that reverse the text around them, and bytes of a file name that are no text.
_UNSEEN = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_TEXT = 1500
_MOST_SPANS = 4

INNOCENT_CAUSES = {
    "excluded": "Labels that are swapped or coded differently, leads or inputs that are inverted, "
    "a faulty export, and changed training code or settings.",
    "overstated": "A typing error, a count of records where examples were meant, duplicated records, "
    "data that was added or withdrawn, and another batch size.",
    "unusual": "Patients or diagnoses that the others lack, other equipment or preprocessing, "
    "other training settings, and noise added for privacy.",
}


def visible(value: object) -> object:
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    text = _UNSEEN.sub(lambda match: ascii(match[0])[1:-1], value[:_LONGEST_TEXT])
    return f"{text}…" if len(value) > _LONGEST_TEXT else text


def figure(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "–"
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    whole = isinstance(value, int) or abs(value) >= 100
    return f"{value:,.0f}" if whole and abs(value) < 1e12 else f"{value:.3g}"


def percent(share: float | None) -> str:
    if share is None or not math.isfinite(share):
        return "–"
    return f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"


def round_list(rounds: list[int]) -> str:
    """`rounds 3–5, 9`. Of a long list, the latest."""
    distinct = sorted(set(rounds))
    spans = [
        [round for _, round in span] for _, span in groupby(enumerate(distinct), lambda at: at[1] - at[0])
    ]
    listed = ", ".join(f"{span[0]}–{span[-1]}" if span[1:] else f"{span[0]}" for span in spans[-_MOST_SPANS:])
    earlier = sum(map(len, spans[:-_MOST_SPANS]))
    noun = "round" if len(distinct) == 1 else "rounds"
    return f"{noun} {listed} and {earlier:,} earlier" if earlier else f"{noun} {listed}"
