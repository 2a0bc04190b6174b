"""A run's report: one HTML page that needs no other file."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fedwarden.errors import FedwardenError
from fedwarden.figures import counted
from fedwarden.files import write_private
from fedwarden.records import RunSummary
from fedwarden.report import wording
from fedwarden.report.clients import is_behind, most_often, standings
from fedwarden.report.confusion import confusion_table
from fedwarden.report.findings import finding
from fedwarden.report.history import History
from fedwarden.report.timeline import Timeline
from fedwarden.run_folder import REPORT, RunFolder
from fedwarden.seal import Inspection, inspect_run

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    finalize=wording.visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    figure=wording.figure,
    percent=wording.percent,
    counted=counted,
    round_list=wording.round_list,
    most_often=most_often,
)


def write_report(folder: Path | str, to: Path | None = None) -> Path:
    """Write the report of the run in `folder`, by default to report.html there, and return its path."""
    return write_checked_report(folder, to)[0]


def write_checked_report(folder: Path | str, to: Path | None = None) -> tuple[Path, list[str]]:
    """The same, with what differs from the signed record. The page shows only what was signed."""
    if to and to.suffix.lower() not in (".html", ".htm"):
        raise FedwardenError(f"cannot write the report to {to}: give a file name that ends in .html")
    run = RunFolder(folder)
    run.require_run()
    found = inspect_run(run)
    page = render(run, found, History().caught_up(run, found.sound_bytes))
    path = to or run.path / REPORT
    write_private(path, page.encode())
    return path, found.problems


def render(run: RunFolder, found: Inspection, history: History, *, nonce: str | None = None) -> str:
    """The page. With a `nonce` it is the live one, whose only script carries that nonce."""
    # A run imports this module at its start, and should not pay for matplotlib until there is a reader.
    from fedwarden.report import charts

    summary = run.summary() if found.summary_is_sound and run.holds_run() else RunSummary()
    clients = standings(summary, history)
    behind = is_behind(summary, history)
    latest = {name: values[max(values)] for name, values in history.metrics.items()}
    closing = summary.model_dump(include={"test_error", "macro_f1"}, exclude_none=True)
    return _templates.get_template("page.html").render(
        title=run.path.resolve().name,
        nonce=nonce,
        inspection=found,
        summary=summary,
        finished=summary.finished and not behind,
        last_round=max([summary.rounds, *history.rounds]),
        latest=closing | latest if behind else latest | closing,
        history=history,
        clients=clients,
        findings=[finding(client, summary, run.path) for client in clients if client.has_finding],
        timeline=Timeline(history),
        confusion=confusion_table(summary),
        charts=charts,
    )
