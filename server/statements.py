"""Telling each hospital where it stands, and nothing of any other."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from fedwarden.instruction import ARRAYS
from fedwarden.model_file import read_model
from fedwarden.records import RoundRecord, RunSummary, Verdict
from fedwarden.run_folder import MODEL
from fedwarden.statement import NOTICE, STATEMENT, Statement, standing_of
from fedwarden.strategies.flower.replies import to_record

STATEMENTS = "statements"
_AT_ONCE = 8  # Each message holds a copy of the model.
_POLL_SECONDS = 0.1
_WORD = re.compile(r"[\w.-]*\w")


def add_notices(instructions: Sequence[Message], verdicts: Iterable[Verdict]) -> None:
    """A notice holds no score and no cut weight, which would let an attacker tune itself."""
    notices = {verdict.node_id: _notice(verdict) for verdict in verdicts}
    shared: dict[tuple[int, str], RecordDict] = {}
    for message in instructions:
        if text := notices.get(message.metadata.dst_node_id):
            noted = RecordDict({**message.content, NOTICE: ConfigRecord({NOTICE: text})})
            message.content = shared.setdefault((id(message.content), text), noted)


def statements(
    summary: RunSummary, rounds: Iterable[RoundRecord], *, run: str, record: str, model: str
) -> Iterator[Statement]:
    asked, accepted = Counter[int](), Counter[int]()
    for entry in (entry for one in rounds for entry in one.clients):
        asked[entry.node_id] += 1
        accepted[entry.node_id] += entry.status == "used"
    names = {word for client in summary.clients for word in (client.name.casefold(), str(client.node_id))}
    for client in summary.clients:
        others = names - {client.name.casefold(), str(client.node_id)}
        yield Statement(
            run=run,
            issued=datetime.now(UTC).replace(microsecond=0),
            task=summary.task or "",
            task_edition=summary.task_edition,
            synthetic=summary.synthetic,
            rounds=summary.rounds,
            record=record,
            model=model,
            standing=standing_of(client) + " (Warden only observed)" * (summary.mode == "observe"),
            reasons=[_without(others, reason) for reason in client.reasons],
            rounds_asked=asked[client.node_id],
            rounds_accepted=accepted[client.node_id],
            share=client.audited_share,
            **client.model_dump(include={"name", "node_id", "reported_size", "paid_size", "forfeited_share"}),
        )


def statement_file(run: Path, name: str) -> Path:
    return run / STATEMENTS / f"{name}.json"


def hand_out(grid: Grid, run: Path, hospitals: dict[int, str], wait: float, deadline: float) -> list[str]:
    """Send each the final model and its statement. Give the names of those that did not take them."""
    due = {node: name for node, name in hospitals.items() if statement_file(run, name).exists()}
    model, unasked, until = to_record(read_model(run / MODEL)), set(due), time.monotonic() + wait
    while unasked:
        there = sorted(unasked.intersection(grid.get_node_ids()))[:_AT_ONCE]
        if not there:
            if time.monotonic() > until:
                break
            time.sleep(_POLL_SECONDS)
            continue
        unasked.difference_update(there)
        signed = {node: statement_file(run, due[node]).read_bytes() for node in there}
        messages = [
            Message(
                RecordDict({ARRAYS: model, STATEMENT: ConfigRecord({STATEMENT: text})}),
                node,
                MessageType.QUERY,
            )
            for node, text in signed.items()
        ]
        for reply in grid.send_and_receive(messages, timeout=deadline):
            if reply.has_content():
                del due[reply.metadata.src_node_id]
    return sorted(due.values())


def _notice(verdict: Verdict) -> str:
    if verdict.excluded:
        cause = "by the coordinator" if verdict.by_hand else "on suspicion of poisoning"
        return f"is excluded since round {verdict.excluded_since}, {cause}: its updates are not used"
    if verdict.overstated:
        return "is flagged for reporting more examples than it seems to have: its reward is corrected"
    return "stands out from the others, and is accused of nothing" if verdict.unusual else ""


def _without(names: set[str], reason: str) -> str:
    """A coordinator's own words may name another hospital. A name of one letter passes for a word."""
    return _WORD.sub(
        lambda word: "[another hospital]" if word[0][1:] and word[0].casefold() in names else word[0], reason
    )
