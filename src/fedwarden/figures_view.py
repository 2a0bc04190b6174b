"""A model's figures in the terminal."""

from collections.abc import Mapping

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from fedwarden.figures import FEWEST_PATIENTS, Figures
from fedwarden.records import RunSummary
from fedwarden.wire import printable

_MOST_ROWS = 30


def in_brief(metrics: Mapping[str, float]) -> str:
    """One round's figures, from its record."""
    if "mean_auroc" in metrics:
        return f"mean AUROC {metrics['mean_auroc']:.3f}"
    if "test_error" not in metrics:
        return "not evaluated"
    text = f"test accuracy {1 - metrics['test_error']:.1%}"
    if "group_accuracy" in metrics:
        text += f", by group {metrics['group_accuracy']:.1%}"
    return text + (f", macro-F1 {metrics['macro_f1']:.3f}" if "macro_f1" in metrics else "")


def closing(summary: RunSummary) -> RenderableType:
    """What a run ends with."""
    lead = f"After {summary.rounds} rounds"
    data = " (synthetic data: these figures say nothing of real patients)" if summary.synthetic else ""
    if summary.figures is None:
        brief = in_brief(summary.model_dump(include={"test_error", "macro_f1"}, exclude_none=True))
        return _text(f"{lead}: {brief}{data}", "bold")
    return in_full(summary.figures, lead, data)


def in_full(figures: Figures, lead: str, remark: str = "") -> RenderableType:
    parts: list[RenderableType] = []
    if len(figures.classes) <= _MOST_ROWS:
        parts += [_classes("Class", figures), ""]
    if figures.grouped:
        parts += [_classes("Group", figures.grouped), ""]
    if figures.hospitals:
        parts += [side_by_side("Hospital", figures.hospitals), ""]
    parts.append(_text(f"{lead}, {figures.headline}{remark}", "bold"))
    if figures.grouped:
        parts.append(_text(f"Over the {len(figures.grouped.classes)} groups, {figures.grouped.headline}"))
    if figures.untested and figures.patients is not None:
        names = ", ".join(figures.untested)
        parts.append(_text(f"* Too few patients to be tested (under {FEWEST_PATIENTS}): {names}"))
    return Group(*parts)


def side_by_side(heading: str, rows: Mapping[str, Figures]) -> Table:
    """The weakest rows, if there are too many for a screen."""
    weakest = set(sorted(rows, key=lambda name: rows[name].value or 0)[:_MOST_ROWS])
    first = next(iter(rows.values()))
    title = first.measure[0].upper() + first.measure[1:]
    ranked = first.measure != "accuracy"
    further = ["By group"] if first.grouped else ["Diagnoses"] * ranked
    table = _table(heading, "Examples", "Patients", title, *further)
    for name, own in rows.items():
        if name in weakest:
            more = (
                [own.grouped.result] if own.grouped else [str(len(own.classes) - len(own.untested))] * ranked
            )
            table.add_row(_text(name), f"{own.support:,}", _count(own.patients), own.result, *more)
    return table


def _classes(heading: str, figures: Figures) -> Table:
    ranked = figures.measure != "accuracy"
    table = _table(heading, "Examples", "Patients", "Sensitivity", "Specificity", *(["AUROC"] * ranked))
    for one in figures.classes:
        if one.support:
            rates = ["" if rate is None else f"{rate:.1%}" for rate in (one.sensitivity, one.specificity)]
            area = [] if one.auroc is None else [f"{one.auroc:.3f}"]
            name = _text(one.name + ("" if one.tested or one.patients is None else " *"))
            table.add_row(name, f"{one.support:,}", _count(one.patients), *rates, *area)
    return table


def _table(first: str, *numbers: str) -> Table:
    columns = [Column(first, overflow="fold"), *(Column(heading, justify="right") for heading in numbers)]
    return Table(*columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), show_edge=False)


def _count(number: int | None) -> str:
    return "" if number is None else f"{number:,}"


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
