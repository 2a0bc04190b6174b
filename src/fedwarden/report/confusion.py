"""The confusion matrix, cut to the classes that fit on a page."""

from dataclasses import dataclass

from fedwarden.errors import FedwardenError
from fedwarden.records import RunSummary

_MOST_CLASSES = 20


@dataclass(frozen=True)
class ClassRow:
    name: str
    support: int
    correct: int
    counts: list[int]


@dataclass(frozen=True)
class Confusion:
    columns: list[str]
    rows: list[ClassRow]
    rare: list[ClassRow]
    """The classes left out. As predictions they share the last column."""


def confusion_table(summary: RunSummary) -> Confusion | None:
    matrix = summary.confusion
    if not matrix:
        return None
    names = summary.classes or [str(index) for index in range(len(matrix))]
    if {len(names), *map(len, matrix)} != {len(matrix)}:
        raise FedwardenError("summary.json is damaged: `confusion` needs a row and a column for each class")
    by_support = sorted(range(len(matrix)), key=lambda index: -sum(matrix[index]))
    shown, rare = sorted(by_support[:_MOST_CLASSES]), by_support[_MOST_CLASSES:]

    def row(index: int) -> ClassRow:
        line = matrix[index]
        counts = [line[column] for column in shown]
        elsewhere = [sum(line) - sum(counts)] if rare else []
        # A class of a text task can be a blank or a line break.
        name = names[index] if names[index].strip() else repr(names[index])
        return ClassRow(name, sum(line), line[index], counts + elsewhere)

    rows = [row(index) for index in shown]
    columns = [row.name for row in rows] + (["any other"] if rare else [])
    return Confusion(columns, rows, [row(index) for index in rare])
