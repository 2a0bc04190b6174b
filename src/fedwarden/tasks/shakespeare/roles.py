"""Plays in plain text as the lines of each role."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from fedwarden.errors import FedwardenError
from fedwarden.tasks.listing import Listing

CHARACTERS = (*map(chr, range(ord(" "), ord("~") + 1)), "other")

_SPEAKER = r"(\w[\w '.-]{0,40})"
_INDENTED_SPEECH = re.compile(rf"^{_SPEAKER}\n((?:[ \t].*\n|\n)+)", re.MULTILINE)
_SPEECH_AFTER_COLON = re.compile(rf"(?<=\n\n){_SPEAKER}:\n((?:\S.*\n)+)")
_DIRECTION = re.compile(r"\[[^\]\n]*\]|^[ \t]+(?:Enter|Re-enter|Exit|Exeunt)\b.*", re.MULTILINE)
_WRAPPED_NAME = re.compile(r"^[ \t]+([A-Z]{3,})\n(?=\w)", re.MULTILINE)
_RUN_IN_NAME = re.compile(r"^[ \t]+(?!Enter|Exit|Exeunt)([A-Z][\w'-]+ [A-Z][\w'-]+) (?=[A-Z])", re.MULTILINE)
_OFTEN = 5


@lru_cache(maxsize=1)
def read_roles(listing: Listing, data: Path) -> list[np.ndarray]:
    """Each role's lines as indices into CHARACTERS, the longest role first. A role belongs to one file."""
    roles: dict[tuple[Path, str], list[str]] = defaultdict(list)
    for path in (Path(path) for path, _, _ in listing):
        if path.suffix.lower() == ".txt" and not path.name.startswith("."):
            for speaker, speech in _speeches(path):
                roles[path, speaker.strip()] += _DIRECTION.sub("", speech).split()
    if not roles:
        raise FedwardenError(f"{data} holds no play as .txt; `fedwarden data get shakespeare` downloads some")
    return sorted((_encode(" ".join(words)) for words in roles.values()), key=len, reverse=True)


def _speeches(path: Path) -> Iterator[tuple[str, str]]:
    try:
        text = f"\n\n{path.read_text(encoding='utf-8-sig')}\n"
    except (OSError, UnicodeError) as error:
        raise FedwardenError(f"cannot read {path} as UTF-8 text: {error}") from error
    indented = _mended(_mended(text, _WRAPPED_NAME, r"\1 "), _RUN_IN_NAME, r"\1\n ")
    yield from max(_INDENTED_SPEECH.findall(indented), _SPEECH_AFTER_COLON.findall(text), key=len)


def _mended(text: str, name: re.Pattern[str], template: str) -> str:
    """Some editions indent a long name like speech. It is told from speech by coming back often."""
    counts = Counter(name.findall(text))
    return name.sub(lambda found: found.expand(template) if counts[found[1]] >= _OFTEN else found[0], text)


def _encode(text: str) -> np.ndarray:
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32) - ord(" ")
    return np.minimum(codes, len(CHARACTERS) - 1).astype(np.uint8)
