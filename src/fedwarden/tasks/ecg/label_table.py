"""A CSV table with a row for each record, as a spreadsheet saves it."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedwarden.errors import FedwardenError

SUFFIXES = (".csv", ".tsv")
DIAGNOSES = "dx"
"""The heading of every column of diagnoses."""
NO = ("0", "0.0", "n", "no", "false")

_RECORD = re.compile(r"(ecg|exam|record(ing)?)?(file)?(name|path|id|no|number)?(lr|hr)?")
_TELLING = ("file", "path", "record", "ecg", "exam")
_PATIENT = re.compile(r"(patient|subject|pat)(id|no|nr|number|code)?|mrn|pid")
_DIAGNOSES = re.compile(
    r"(first|second|third|ecg)?(dx|diagnos[ie]s|labels?|class(es)?|findings?|rhythm|snomed(ct)?|codes?)(codes?)?\d*"
)
_MOST_TITLE_LINES = 20
_RECORD_SUFFIX = re.compile(r"\.(hea|dat|mat|dcm|dicom|edf)$")


@dataclass(frozen=True)
class Row:
    table: Path
    line: int
    patient: str
    cells: tuple[tuple[str, str], ...]
    """Heading and text. A heading is in lower case, with letters and digits only."""


class Names:
    """Finds records by any end of their paths: in any case, with or without suffix and leading zeros."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._places: dict[str, list[int]] = defaultdict(list)
        self._whole: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            parts = _parts(name)
            self._whole["/".join(parts)].append(index)
            for start in range(len(parts)):
                self._places["/".join(parts[start:])].append(index)

    def find(self, text: str, folder: str) -> list[int]:
        """`folder` is the table's. A path may also begin outside the data folder."""
        parts = _parts(text)
        ends = ("/".join(parts[start:]) for start in range(1, len(parts)))
        found = (
            self._whole.get("/".join(_parts(folder) + parts))
            or self._places.get("/".join(parts))
            or next(filter(None, map(self._whole.get, ends)), [])
        )
        for narrower in (f"{folder}/", f"/{Path(text).stem}"):
            if len(found) > 1:
                found = [index for index in found if narrower in f"/{self._names[index]}"] or found
        return found


def read_table(table: Path, names: Names, folder: str) -> list[tuple[Row, list[list[int]]]]:
    """Each row, with the records that each of its file names fits. Empty if no row names a record."""
    lines = _lines(table)
    if not lines:
        return []
    headings = [_heading(cell) for cell in lines[0][1]]
    if re.search(r"\d", first := lines[0][1][0]) or names.find(first, folder):
        headings = ["record", DIAGNOSES]
    else:
        lines = lines[1:]
    headings = [DIAGNOSES if _DIAGNOSES.fullmatch(heading) else heading for heading in headings]
    columns = _record_columns(headings, [cells for _, cells in lines], names, folder)
    # In a column that also says "no" outright, a blank is a gap in the table.
    outright = {c for _, cells in lines for c, cell in enumerate(cells) if cell.lower() in NO}
    rows = []
    for line, cells in lines if columns else ():
        # Unquoted commas push further diagnoses beyond the last heading.
        if len(cells) > len(headings) and headings[-1] != DIAGNOSES and any(cells[len(headings) :]):
            raise FedwardenError(
                f"{table}, line {line}, has more cells than headings: quote a cell with commas"
            )
        cells += [""] * (len(headings) - len(cells))
        texts = [text or "?" * (column in outright) for column, text in enumerate(cells)]
        pairs = tuple(zip(headings + [DIAGNOSES] * len(cells), texts, strict=False))
        patient = next((text for heading, text in pairs if _PATIENT.fullmatch(heading)), "")
        rows.append((Row(table, line, patient, pairs), [names.find(cells[c], folder) for c in columns]))
    return rows


def _record_columns(headings: list[str], rows: list[list[str]], names: Names, folder: str) -> list[int]:
    """The column that names the records, or PTB-XL's two."""

    def named(column: int) -> int:
        return sum(bool(names.find(row[column], folder)) for row in rows if column < len(row))

    likely = [c for c, heading in enumerate(headings) if _RECORD.fullmatch(heading)]
    counts = {column: named(column) for column in likely or [0]}
    pair = [c for c in counts if headings[c] in ("filenamelr", "filenamehr") and counts[c]]
    # A bare "id" may only count the rows, and fit records that are numbered too.
    telling = [c for c in counts if 2 * counts[c] >= max(counts.values())]
    best = max(
        telling, key=lambda c: ([word in headings[c] for word in _TELLING], bool(headings[c]), counts[c])
    )
    return pair or [best] * bool(counts[best])


def _lines(table: Path) -> list[tuple[int, list[str]]]:
    try:
        text = table.read_text("utf-8-sig", "replace")
    except OSError as error:
        raise FedwardenError(f"cannot read {table}: {error.strerror}") from None
    if "\0" in text:
        raise FedwardenError(f'{table} is not UTF-8 text: save it again as "CSV UTF-8"')
    text = _without_title(re.sub(r"(?i)\Asep=.\n", "\n", text))
    first = re.sub(r'"[^"]*"', "", text.lstrip().partition("\n")[0])
    # The first mark ends the first cell. A later one may part the diagnoses within a cell.
    mark = re.search(r"[,;\t]", first)
    reader = csv.reader(io.StringIO(text), delimiter=mark[0] if mark else ",", skipinitialspace=True)
    try:
        lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise FedwardenError(f"{table}, line {reader.line_num}: {error}") from None
    return [(line, cells) for line, cells in lines if any(cells)]


def _without_title(text: str) -> str:
    """Blank the lines above the widest that has a heading for the records. Line numbers stay."""

    lines = text.split("\n", _MOST_TITLE_LINES + 1)

    def width(index: int) -> int:
        cells = list(filter(None, map(_heading, re.split(r"[,;\t]", lines[index]))))
        # Further down, a bare "id" or "no" may be data.
        named = any(_RECORD.fullmatch(cell) and (not index or cell.startswith(_TELLING)) for cell in cells)
        return len(cells) if named and len(cells) > 1 and not re.search(r"\d", cells[0]) else 0

    start = max(range(min(len(lines), _MOST_TITLE_LINES + 1)), key=width)
    return "\n" * start + "\n".join(lines[start:])


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _parts(name: str) -> list[str]:
    parts = re.split(r"[\\/]", _RECORD_SUFFIX.sub("", name.strip().casefold()))
    return [re.sub(r"^0*(\d+)(\.0)?$", r"\1", part) for part in parts if part not in ("", ".")]
