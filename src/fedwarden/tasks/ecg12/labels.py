"""A record's diagnoses, from a label table or else from its header."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from fedwarden.tasks.base import UNKNOWN
from fedwarden.tasks.ecg.inventory import Entry
from fedwarden.tasks.ecg.label_table import DIAGNOSES, NO
from fedwarden.tasks.ecg.wfdb_files import UnusableRecord
from fedwarden.tasks.ecg12.diagnoses import Diagnosis, find

_Statement = tuple[Diagnosis | None, int]
"""A diagnosis and its label. None stands for a finding that is no class of any task."""

_DX_COMMENT = re.compile(r"dx\s*:(.*)", re.I)
_NOTHING_SAID = {"", "unknown", "nan", "na", "n/a", "?"}
_CHALLENGE_2017 = {"N": "NSR", "A": "AF", "O": ""}
_MARKS = dict.fromkeys(("1", "1.0", "x", "y", "yes", "true"), 1) | dict.fromkeys((*NO, ""), 0)
_LISTS = (DIAGNOSES, "scpcodes")
_AXES = {"LAD": ("LAD", "ALAD"), "RAD": ("RAD", "ARAD")}


def labels_of(entry: Entry, classes: Sequence[Diagnosis]) -> np.ndarray:
    said = [
        one
        for row in entry.rows
        for cell in row.cells
        for one in _in_cell(*cell, f"{row.table.name}, line {row.line}")
    ]
    # A table's list of diagnoses replaces the header's. A column for one diagnosis only adds to it.
    if not any(heading in _LISTS and text for row in entry.rows for heading, text in row.cells):
        lines = [found[1] for line in entry.comments if (found := _DX_COMMENT.fullmatch(line))]
        said += [one for line in lines for one in _listed(line, "its header")]
    if all(label == UNKNOWN for _, label in said):
        said = []
    if not said and entry.rows and all(heading != DIAGNOSES for heading, _ in entry.rows[0].cells):
        raise UnusableRecord(f'unlabelled: {entry.rows[0].table.name} has no column headed "diagnoses"')
    if not said:
        places = "a `# Dx:` line or a label table" if entry.form == "wfdb" else "a label table"
        raise UnusableRecord(f"unlabelled: no diagnosis for it is in {places}")
    present, unknown = (
        {one.codes[0] for one, label in said if one and label == kind} for kind in (1, UNKNOWN)
    )
    return np.array(
        [1 if c.codes[0] in present else UNKNOWN * (c.codes[0] in unknown) for c in classes], np.int8
    )


def _in_cell(heading: str, text: str, place: str) -> Iterator[_Statement]:
    if heading == DIAGNOSES:
        yield from _listed(text, place)
    elif heading == "scpcodes":  # PTB-XL's. A likelihood of 0 means "not given", as with every rhythm.
        yield from ((find(code), 1) for code in re.findall(r"['\"]([^'\"]+)['\"]\s*:", text))
    elif heading == "heartaxis":
        yield from ((find(name), int(text in axes) if text else UNKNOWN) for name, axes in _AXES.items())
    elif diagnosis := find(heading):
        if text.lower() in _MARKS:
            yield diagnosis, _MARKS[text.lower()]
        elif text.lower() in _NOTHING_SAID:
            yield diagnosis, UNKNOWN
        elif heading != "pr":  # the PR interval, in a table of measurements
            raise UnusableRecord(f"{place}: {text!r:.40} under {diagnosis.name} is neither 1 nor 0")


def _listed(text: str, place: str) -> Iterator[_Statement]:
    if text == "~":
        raise UnusableRecord(f"{place}: marked as too noisy to read")
    if text in _CHALLENGE_2017:
        yield find(_CHALLENGE_2017[text]), 1
        return
    parts = [part.strip(" []{}'\"") for part in re.split(r"[,;|\n]|(?<!\dE)\+", text)]
    for part in (part for part in parts if part.lower() not in _NOTHING_SAID):
        found = [find(part)] if find(part) else [find(word) for word in re.split(r"[\s/]+", part)]
        if part.lower() in ("none", "other"):
            yield None, 1
        elif all(found) and "?" not in part:
            yield from ((one, 1) for one in found)
        elif re.fullmatch(r"[\d.]+(e\+?\d+)?", part, re.I):
            raise UnusableRecord(
                f"{place}: {part!r:.40} is no SNOMED CT code; "
                "a spreadsheet keeps codes whole only in a text column"
            )
        else:
            # Taken as "none of the classes", a misspelt diagnosis would be a false label.
            raise UnusableRecord(f"{place}: unknown diagnosis {part!r:.60}; write its SNOMED CT code")
