"""Checking a run's folder, a hospital's results or a statement, offline."""

from pathlib import Path

from fedwarden.credentials import certificates
from fedwarden.credentials.hospital import enrolled_credentials
from fedwarden.credentials.signing import open_signed
from fedwarden.credentials.storage import load
from fedwarden.errors import FedwardenError
from fedwarden.run_folder import MODEL, SEAL, RunFolder
from fedwarden.seal import inspect_run
from fedwarden.statement import STATEMENT_FILE, Statement


def verified(path: Path, *, credentials: Path | None = None, fingerprint: str | None = None) -> list[str]:
    """What was signed and by whom, in sentences. Anything short of whole and unchanged is an error."""
    own = enrolled_credentials(credentials) if credentials else None
    of_a_hospital = (path / STATEMENT_FILE).exists() and not (path / SEAL).exists()
    if path.is_file() or (of_a_hospital and not RunFolder(path).rounds_file.exists()):
        federation, lines = _statement(path, own.name if own else None)
    else:
        federation, lines = _run(RunFolder(path))
    expected = [fingerprint, certificates.fingerprint(own.authority.public_key()) if own else None]
    for one in expected:
        certificates.check_fingerprint(federation, one, f"the federation that signed {path}")
    unpinned = "" if any(expected) else " To be sure that it is yours, give --credentials or --fingerprint."
    return [*lines, f"Signed by the server of federation {federation}.{unpinned}"]


def _run(run: RunFolder) -> tuple[str, list[str]]:
    run.require_run()
    found = inspect_run(run)
    if found.problems:
        raise FedwardenError(f"{run.path} is not as it was signed: {'; '.join(found.problems)}")
    if not (found.seal and found.signer):
        rounds = sum(1 for _ in run.records())
        raise FedwardenError(
            f"{run.path} is unsigned: it comes from release 0.3 or from Warden in your own app. "
            f"Its {rounds} rounds can be read, but a change to them would not show"
        )
    seal = found.seal
    state = "finished" if seal.finished else "not finished"
    lines = [f"Run {seal.run} is whole and unchanged: {seal.rounds} rounds, {state}.", f"Record: {seal.head}"]
    if seal.unsigned_rounds:
        lines.append(f"Its first {seal.unsigned_rounds} rounds were unsigned until the run was resumed.")
    if seal.own_key:
        lines.append("It had no lasting federation, so it made one for itself. The key is in its checkpoint.")
    return found.signer.federation, lines


def _statement(path: Path, name: str | None) -> tuple[str, list[str]]:
    file = path if path.is_file() else path / STATEMENT_FILE
    statement, signer = open_signed(load(file, "a statement", bytes), Statement, file)
    if name not in (None, statement.name):
        raise FedwardenError(f"{file} is the statement of {statement.name!r}, not of {name}")
    lines = [*statement.in_words(), f"Record: {statement.record}"]
    if path.is_dir():
        from fedwarden.model_file import read_model, weights_hash  # torch takes seconds to import

        if weights_hash(read_model(path / MODEL)) != statement.model:
            raise FedwardenError(f"{path / MODEL} is not the model that the statement names")
        lines.append(f"{MODEL} is the run's final model.")
    return signer.federation, lines
