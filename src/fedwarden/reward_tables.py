"""rewards.csv with a row for each client, and ledger.csv with one for each client and round."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

from fedwarden.records import ClientRound, RoundRecord, RunSummary, Verdict

_REWARD_FIGURES = (
    "reported_size",
    "estimated_size",
    "overstated",
    "excluded",
    "reported_share",
    "audited_share",
)
_LEDGER_COLUMNS = (
    "round",
    "node_id",
    "name",
    "status",
    "reported_size",
    "paid_size",
    "share",
    "forfeited_share",
)
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER_OR_DATE = re.compile(r"\s*\.?\d[\d\s.,:/%eE+-]*")
_EXACT_INTEGER = re.compile(r"0|[1-9]\d{0,10}")


def rewards_table(summary: RunSummary) -> bytes:
    rows = ([*_who(c), *(getattr(c, column) for column in _REWARD_FIGURES)] for c in summary.clients)
    return _table(("node_id", "name", *_REWARD_FIGURES), rows)


def ledger_table(summary: RunSummary, rounds: Iterable[RoundRecord]) -> bytes:
    """Each client's share, spread over the rounds that earned it."""
    verdicts = {client.node_id: client for client in summary.clients}
    entries, totals = [], dict.fromkeys(verdicts, 0.0)
    for record in rounds:
        for entry in record.clients:
            if verdict := verdicts.get(entry.node_id):
                paid = _paid(entry, verdict)
                entries.append((record.round, entry.node_id, entry.status, entry.reported_size, paid))
                totals[entry.node_id] += paid
    who = {node: _who(verdict) for node, verdict in verdicts.items()}

    def rows() -> Iterator[list[Any]]:
        for number, node, status, reported, paid in entries:
            part, verdict = paid / (totals[node] or 1), verdicts[node]
            shares = part * verdict.audited_share, part * verdict.forfeited_share
            yield [number, *who[node], status, reported, f"{paid:.15g}", *shares]

    return _table(_LEDGER_COLUMNS, rows())


def _paid(entry: ClientRound, verdict: Verdict) -> float:
    restored = verdict.decision == "appeal" and entry.status in ("held", "excluded")
    size = (entry.reported_size or 0) if restored or entry.status == "used" else 0
    return min(size, verdict.paid_size or size)


def _table(header: Iterable[str], rows: Iterable[list[Any]]) -> bytes:
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(header)
    writer.writerows(rows)
    # Excel reads a file without the byte order mark in the local code page.
    return table.getvalue().encode("utf-8-sig")


def _who(client: Verdict) -> tuple[str, str]:
    return _as_text(str(client.node_id)), _as_text(client.name)


def _as_text(cell: str) -> str:
    """Lead with an apostrophe where a spreadsheet would run the cell, round it or make a date of it."""
    altered = _NUMBER_OR_DATE.fullmatch(cell) and not _EXACT_INTEGER.fullmatch(cell)
    return f"'{cell}" if altered or _FORMULA.match(cell) else cell
