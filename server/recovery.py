"""Making a run's folder agree with its checkpoint, without losing anything that the checkpoint lacks."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

from fedwarden.errors import FedwardenError
from fedwarden.files import private_mode, set_aside
from fedwarden.model_file import read_model, weights_hash
from fedwarden.records import RunSummary
from fedwarden.run_folder import MODEL, REPORT, ROUNDS, SEAL, RunFolder, explained
from fedwarden.seal import SEALED_FILES, chain, inspect_files, inspect_run
from fedwarden.server.checkpoint import Checkpoint
from fedwarden.server.orders import ORDERS, read_orders
from fedwarden.server.statements import STATEMENTS


def bring_in_line(folder: RunFolder, state: Checkpoint) -> Path | None:
    """Give the place where files were kept, if any had to make way. Nothing is changed on an error."""
    run = folder.path
    head, length = chain(state.run, islice(folder.lines(), state.round))
    if head != state.head:
        problems = inspect_run(folder).problems or [f"{ROUNDS} is not the record of this checkpoint"]
        raise _broken_record(run, problems[0])
    ahead = sum(1 for _ in islice(folder.lines(), state.round, None))
    statements = [f"{STATEMENTS}/{path.name}" for path in (run / STATEMENTS).glob("*.json")]
    everything = [ROUNDS, SEAL, *SEALED_FILES, REPORT, *statements]
    strangers = _strangers(run, state, ahead)
    names = [name for name in (everything if strangers is None else strangers) if _has_content(run / name)]
    place = set_aside(run, names) if names else None
    with explained("write", run):
        drafts = [*run.glob(".*.part"), *run.glob(f"{STATEMENTS}/.*.part")]
        outdated = [name for name in names if name != ROUNDS]
        for path in (*drafts, *(run / name for name in outdated)):
            with suppress(PermissionError):  # It is open in another program, and is replaced later.
                path.unlink(missing_ok=True)
        if folder.rounds_file.exists():
            os.truncate(folder.rounds_file, length)
    for name in (*everything, ORDERS) if private_mode(run) == 0o600 else ():
        with suppress(OSError):  # An earlier release left them readable to all.
            (run / name).chmod(0o600)
    return place


def adopt(folder: RunFolder, state: Checkpoint) -> None:
    """Begin the chain of a run from a release that did not sign, with its rounds as they stand."""
    numbers = [record.round for record in islice(folder.records(), state.round)]
    if numbers != list(range(1, state.round + 1)):
        raise _broken_record(folder.path, f"{ROUNDS} does not hold rounds 1 to {state.round} in order")
    state.head, state.unsigned_rounds = chain(state.run, islice(folder.lines(), state.round))[0], state.round
    state.orders = [order.model_dump() for order in read_orders(folder.path)[: state.orders_followed]]
    with suppress(FedwardenError):
        if state.round and (summary := folder.summary()).finished and summary.rounds == state.round:
            state.summary = summary.model_dump_json()


def _strangers(run: Path, state: Checkpoint, ahead: int) -> list[str] | None:
    """The files that no server wrote, or None where the whole folder may be newer than the checkpoint."""
    found = inspect_files(run)
    if found.seal is None:
        with suppress(FedwardenError):
            if not ahead and weights_hash(read_model(run / MODEL)) == weights_hash(state.model):
                return []
        return None
    decisions = len(RunSummary.model_validate_json(state.summary).decisions) if state.summary else 0
    newer = found.seal.rounds > state.round or found.seal.decisions > decisions or ahead > 1
    return None if newer or (found.seal.run != state.run and found.seal.rounds) else found.changed


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _broken_record(run: Path, problem: str) -> FedwardenError:
    return FedwardenError(
        f"cannot go on in {run}: {problem}. Nothing was changed: put back a copy of {ROUNDS}, "
        f"or start a new run in another folder with --from {run}"
    )
