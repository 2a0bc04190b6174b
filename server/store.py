"""A run's folder as its one server holds it: the lock, the checkpoint, and the signed files that follow."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedwarden.credentials.signing import signed_document
from fedwarden.errors import FedwardenError
from fedwarden.files import make_private_folder, write_private
from fedwarden.model_file import model_bytes, weights_hash
from fedwarden.records import RoundRecord, RunSummary
from fedwarden.run_folder import MODEL, SEAL, RunFolder
from fedwarden.seal import SEALED_FILES, Seal, file_hash, link, signed_line
from fedwarden.server.checkpoint import CHECKPOINT, Checkpoint
from fedwarden.server.recovery import adopt, bring_in_line
from fedwarden.server.statements import STATEMENTS, statement_file, statements
from fedwarden.server.terms import SCENE, Terms
from fedwarden.state_file import load_state


@contextmanager
def sole_server(run: Path) -> Iterator[None]:
    """Hold the folder against other processes. The system lets go of it when this one dies."""
    lock = FileLock(run / ".lock", is_singleton=True)
    make_private_folder(run)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise FedwardenError(f"another server is running in {run}") from None
    except OSError as error:
        raise FedwardenError(f"cannot use {run} as the run's folder: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def stored_edition(run: Path) -> int | None:
    """The edition of the task that the run in this folder began with, if there is one to resume."""
    try:
        return load_state(run / CHECKPOINT)["terms"].get("task_edition", 1)
    except (FedwardenError, KeyError):
        return None


class RunStore:
    """Use it inside `sole_server`. `say` is told of files that were set aside or could not be replaced."""

    state: Checkpoint

    def __init__(self, run: Path, federation: Path | None, say: Callable[[str], None]) -> None:
        self.folder = RunFolder(run)
        self._federation, self._say = federation, say
        self._in_use: set[str] = set()

    def open(self, first: Callable[[], Checkpoint], differences: Callable[[Terms], str]) -> Checkpoint:
        """The checkpoint to go on from: `first()` in a new folder. A refused folder is left as it was."""
        run = self.folder.path
        if not (run / CHECKPOINT).exists():
            if self.folder.holds_run() or (run / MODEL).exists():
                raise FedwardenError(
                    f"{run} holds results but no {CHECKPOINT} to resume from: choose another folder"
                )
            return self.take(first())
        stored = Checkpoint.load(run)
        if not stored.belongs_to(self._federation):
            refusal = f"{run} holds a run of another federation: choose another folder with --out"
        elif changes := differences(stored.terms):
            refusal = (
                f"{run} holds a run with other settings ({changes}): "
                "restore them to resume it, or choose another folder"
            )
        else:
            return self.take(stored)
        if stored.round or any(self.folder.lines()):
            raise FedwardenError(refusal)
        return self.take(first())  # A start that came to nothing binds nobody.

    def take(self, state: Checkpoint) -> Checkpoint:
        """Make `state` the folder's, and the folder agree with it."""
        if not state.run:
            state.take_identity(self._federation)
            adopt(self.folder, state)
        state.federation_folder = str(self._federation) if self._federation else None
        self.state, self._own = state, state.credentials()
        if place := bring_in_line(self.folder, state):
            self._say(
                f"Files that do not follow from the checkpoint of round {state.round} are kept in {place}."
            )
        state.save(self.folder.path)
        self._on_disk = {name: file_hash(self.folder.path / name) for name in SEALED_FILES}
        return state

    def commit(self, record: RoundRecord) -> None:
        """The round counts once the checkpoint is in place; `open` drops a record that got ahead of it."""
        line = signed_line(self._own, self.state.head, record)
        self.folder.append_line(line)
        self.state.head = link(self.state.head, line)
        self.state.save(self.folder.path)

    def publish(self, summary: RunSummary) -> None:
        """Write the files that follow from the checkpoint."""
        state = self.state
        if summary.finished and state.summary != (stored := summary.model_dump_json()):
            state.summary = stored
            state.save(self.folder.path)
        files = {MODEL: model_bytes(state.model)} | self.folder.files_of(summary)
        hashes = {
            name: hashlib.sha256(files[name]).hexdigest() if name in files else None for name in SEALED_FILES
        }
        # Sealed before and after, so that a kill in between leaves a folder that verifies.
        self._seal(summary, {name: [hashes[name], self._on_disk[name]] for name in hashes})
        in_use = self.folder.write(files)
        for name in in_use.keys() if summary.finished else in_use.keys() - self._in_use:
            remedy = "Close it, and start the server again" if summary.finished else "The run goes on"
            self._say(f"Warning: {in_use[name]}. {remedy}.")
        self._in_use = set(in_use)
        self._on_disk = hashes | {name: self._on_disk[name] for name in in_use if not summary.finished}
        self._seal(summary, {name: [self._on_disk[name]] for name in hashes})
        if summary.finished and state.federation:
            self._write_statements(summary)

    def _seal(self, summary: RunSummary, files: dict[str, list[str | None]]) -> None:
        state = self.state
        seal = Seal(
            run=state.run,
            rounds=state.round,
            head=state.head,
            finished=summary.finished,
            decisions=len(summary.decisions),
            unsigned_rounds=state.unsigned_rounds,
            own_key=not state.federation,
            scene=state.terms.get(SCENE, ""),
            files=files,
        )
        write_private(self.folder.path / SEAL, signed_document(self._own, seal))

    def _write_statements(self, summary: RunSummary) -> None:
        run, state = self.folder.path, self.state
        make_private_folder(run / STATEMENTS)
        about = {"run": state.run, "record": state.head, "model": weights_hash(state.model)}
        for statement in statements(summary, self.folder.records(), **about):
            write_private(statement_file(run, statement.name), signed_document(self._own, statement))
