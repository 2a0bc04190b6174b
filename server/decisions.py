"""Changes to a finished run: an appeal upheld or a fraud recorded. The ledger follows them."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from fedwarden.errors import FedwardenError
from fedwarden.records import ClientSummary, Decision, RunSummary
from fedwarden.run_folder import RunFolder
from fedwarden.seal import inspect_run
from fedwarden.server.checkpoint import Checkpoint
from fedwarden.server.orders import checked_reason, find_client
from fedwarden.server.screen import Screen
from fedwarden.server.store import RunStore, sole_server
from fedwarden.strategies.judgement.ledger import Ledger


@contextmanager
def amending(run: Path, federation: Path | None = None) -> Iterator[RunSummary]:
    """Give a finished run's summary to change, and sign it afresh if the run was signed."""
    folder = RunFolder(run)
    folder.require_run()
    with sole_server(run):
        if inspect_run(folder).sound_bytes is None:
            summary = folder.summary()
            if not summary.finished:
                raise _unfinished(run)
            yield summary
            folder.write_summary(summary)
            return
        state = Checkpoint.load(run)
        if state.summary is None:
            raise _unfinished(run)
        federation = federation or _federation_of(state, run)
        if not state.belongs_to(federation):
            raise FedwardenError(f"{run} holds a run of another federation than {federation}")
        summary, store = (
            RunSummary.model_validate_json(state.summary),
            RunStore(run, federation, Screen().say),
        )
        yield summary
        store.take(state)
        store.publish(summary)


def decide(
    run: Path,
    kind: Literal["appeal", "fraud"],
    name: str,
    reason: str,
    *,
    size: int | None = None,
    federation: Path | None = None,
) -> tuple[float, ClientSummary]:
    """Give the client's share before the decision, and its verdict after it."""
    reason = checked_reason(reason)
    with amending(run, federation) as summary:
        client, now = find_client(summary, name), datetime.now(UTC).replace(microsecond=0)
        before, doubted = client.audited_share, client.paid_size and (client.overstated or client.unusual)
        if kind == "appeal" and doubted and not size:
            raise FedwardenError(
                f"the size of {client.name} is in doubt: give the one that you confirmed, with --size"
            )
        summary.decisions.append(
            Decision(kind=kind, node_id=client.node_id, name=client.name, reason=reason, size=size, at=now)
        )
        client.decision = kind
        if kind == "appeal":
            client.excluded, client.excluded_since, client.by_hand = False, None, False
            client.unusual = False
            client.confirmed_size = size or client.confirmed_size
            client.overstated &= not size
        else:
            client.confirmed_size = size
            client.overstated |= bool(size)
        client.reasons.insert(0, summary.decisions[-1].in_words())
        ledger = Ledger()
        for record in RunFolder(run).records():
            ledger.add(record)
        ledger.settle(summary.clients)
    return before, client


def _federation_of(state: Checkpoint, run: Path) -> Path | None:
    folder = Path(state.federation_folder) if state.federation_folder else None
    if folder and not folder.is_dir():
        raise FedwardenError(f"{run} was signed from {folder}, which is not there: give it with --federation")
    return folder


def _unfinished(run: Path) -> FedwardenError:
    return FedwardenError(f"the run in {run} has not finished: until it has, use `exclude` and `readmit`")
