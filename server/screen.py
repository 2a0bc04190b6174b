"""What a run shows in the terminal: a live table where there is one, and a line a round in a log."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from fedwarden.cuts import Cut, cuts_in
from fedwarden.figures_view import closing, in_brief
from fedwarden.records import ClientRound, ClientSummary, Event, RoundRecord, RunSummary, Score
from fedwarden.report.wording import INNOCENT_CAUSES, percent, round_list
from fedwarden.statement import standing_of
from fedwarden.strategies.detectors.registry import names as detector_names
from fedwarden.terminal import tolerate_encoding
from fedwarden.wire import printable

# `suspicion` sums up the judgement; the report shows each reading.
_DETECTORS = ("median-du", *detector_names("baseline"))
_MOST_CLIENTS = 12
_LOG_WIDTH = 130
_STYLES = {
    **dict.fromkeys(("excluded", "revoked", "fraud"), "red"),
    **dict.fromkeys(("refused", "held", "overstated"), "yellow"),
    "unusual": "cyan",
}


def plain(text: str, style: str = "") -> Text:
    """Names and reasons can come from a peer: neither markup nor control characters take effect."""
    return Text(printable(text), style)


class Screen:
    def __init__(self) -> None:
        tolerate_encoding()
        self._console = Console(highlight=False)
        if not self._console.is_terminal:
            self._console.width = _LOG_WIDTH
        self._progress = Progress(
            *Progress.get_default_columns()[:2], MofNCompleteColumn(), console=self._console
        )
        self._live = Live(self._progress, console=self._console, auto_refresh=False)
        self._names: dict[int, str] = {}
        self._notes: list[str] = []
        self._rounds = 0

    def say(self, text: str, style: str = "") -> None:
        self._console.print(plain(text, style), soft_wrap=True)

    def waiting(self, present: Mapping[int, str], wanted: int, quorum: int) -> None:
        names = sorted(filter(None, present.values()))
        listed = f": {', '.join(names)}" if 0 < len(names) <= _MOST_CLIENTS else ""
        self.say(f"Waiting for {wanted} hospitals (quorum {quorum}); {len(present)} connected{listed}.")

    def event(self, event: Event) -> None:
        name = self._names.get(event.node_id, "") if event.node_id is not None else ""
        text = event.text if name in event.text else f"{name}: {event.text}"
        self.say(f"[{event.kind}] {text}", _STYLES.get(event.kind, "cyan"))

    @contextmanager
    def progress(self, done: int, rounds: int) -> Iterator[None]:
        """Outside a terminal, rich prints only the last state of the table."""
        self._rounds = rounds
        self._bar = self._progress.add_task("Round", total=rounds, completed=done)
        with self._live:
            yield

    def round(self, record: RoundRecord) -> None:
        self._names |= {client.node_id: _name(client) for client in record.clients}
        self._progress.update(self._bar, completed=record.round)
        quality = in_brief(record.metrics)
        cuts = cuts_in(record)
        shown = _most_suspect(record.clients, cuts)
        if not self._console.is_terminal:
            scores = ", ".join(_in_brief(client, cuts) for client in shown)
            self.say(f"Round {record.round}/{self._rounds}: {quality} | suspicion: {scores}")
        for event in record.events:
            self.event(event)
        for note in record.notes:
            if note not in self._notes:
                self._notes.append(note)
                self.say(f"Note, round {record.round}: {note}", "dim")
        self._live.update(Group(self._progress, plain(quality), _scores(record, shown, cuts)), refresh=True)

    def verdicts(self, summary: RunSummary, rounds: Iterable[RoundRecord]) -> None:
        cuts: dict[int, dict[int, Cut]] = defaultdict(dict)
        for record in rounds:
            for node, cut in cuts_in(record).items():
                cuts[node][record.round] = cut
        table = _table("Verdicts")
        table.add_column("Client", overflow="fold")
        table.add_column("Verdict", max_width=14)
        for heading in ("Size", "Weight", "Reward"):
            table.add_column(heading, justify="right", no_wrap=True)
        table.add_column("Reasons")
        for client in summary.clients:
            size = f"{client.reported_size:,}" if client.reported_size else ""
            shares = f"{client.weight:.1%}", f"{client.audited_share:.1%}"
            verdict = _verdict(client) if summary.defence != "none" else plain("not judged")
            table.add_row(
                plain(_name(client)), verdict, size, *shares, plain(_remarks(client, cuts[client.node_id]))
            )
        self._console.print("", table, "")
        if any(standing_of(client) == "unusual" for client in summary.clients):
            self.say(
                f"Unusual is no accusation. Innocent causes: {INNOCENT_CAUSES['unusual'].lower()}", "cyan"
            )
        if summary.mode == "observe":
            self.say("Warden only observed: every valid update went into the model.", "bold")
        self._console.print(closing(summary), soft_wrap=True)


def _name(client: ClientRound | ClientSummary) -> str:
    return client.name or str(client.node_id)


def _most_suspect(clients: list[ClientRound], cuts: Mapping[int, Cut]) -> list[ClientRound]:
    worst = sorted(clients, key=lambda client: (_status(client, cuts) == "used", -(client.suspicion or 0)))
    return sorted(worst[:_MOST_CLIENTS], key=_name)


def _status(client: ClientRound, cuts: Mapping[int, Cut]) -> str:
    if client.status != "used":
        return client.status
    cut = [f"cut to {cuts[client.node_id].kept:.0%}"] if client.node_id in cuts else []
    return " ".join(["unusual"] * client.unusual + cut) or "used"


def _in_brief(client: ClientRound, cuts: Mapping[int, Cut]) -> str:
    score = "" if client.suspicion is None else f" {_score(_overall(client))}"
    status = f" {_status(client, cuts)}".removesuffix(" used" if score else "")
    reason = f" ({client.reason})" if client.status == "refused" else ""
    return f"{_name(client)}{score}{status}{reason}"


def _scores(record: RoundRecord, shown: list[ClientRound], cuts: Mapping[int, Cut]) -> Table:
    detectors = [name for name in _DETECTORS if any(name in client.scores for client in shown)]
    left_out = len(record.clients) - len(shown)
    unshown = f" ({left_out} less suspect clients not shown)" if left_out else ""
    table = _table(f"Score/threshold; verdicts rest on suspicion alone{unshown}")
    table.add_column("Client", overflow="fold")
    table.add_column("Status", no_wrap=True)
    for heading in ("suspicion", *detectors) if detectors else ():
        table.add_column(heading, justify="right", overflow="fold")
    for client in shown:
        others = (_score(client.scores.get(name)).plain for name in detectors)
        scores: list[Text | str] = [_score(_overall(client)), *others] if detectors else []
        status = Text(_status(client, cuts), _STYLES.get(client.status, ""))
        table.add_row(plain(_name(client)), status, *scores)
    return table


def _table(title: str) -> Table:
    return Table(
        title=title, title_justify="left", box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), show_edge=False
    )


def _overall(client: ClientRound) -> Score | None:
    return None if client.suspicion is None else Score(value=client.suspicion, threshold=1)


def _score(score: Score | None) -> Text:
    if score is None:
        return Text("")
    value = f"{score.value:.2f}" if abs(score.value) < 100 else f"{score.value:.3g}"
    if score.threshold is None:
        return Text(value)
    return Text(f"{value}/{round(score.threshold, 2):g}", "red" if score.value > score.threshold else "")


def _verdict(client: ClientSummary) -> Text:
    standing = standing_of(client)
    return Text(standing, _STYLES.get(standing.split()[0], "green" if standing == "not flagged" else ""))


def _remarks(client: ClientSummary, cuts: Mapping[int, Cut]) -> str:
    remarks = list(client.reasons)
    if cuts:
        least = min(cut.kept for cut in cuts.values())
        remarks.append(f"Its pull was cut in {round_list(list(cuts))}, to as little as {percent(least)}.")
    if client.forfeited_share:
        remarks.append(f"It would have had {client.forfeited_share:.1%} of the reward.")
    return " ".join(remarks)
