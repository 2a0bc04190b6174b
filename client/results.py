"""What a hospital ends with: the final model, its own figures, and the server's signed statement."""

import logging
import tempfile
from pathlib import Path

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict

from fedwarden.client.site import open_site
from fedwarden.credentials import load_credentials
from fedwarden.credentials.certificates import fingerprint
from fedwarden.credentials.signing import open_signed
from fedwarden.errors import FedwardenError
from fedwarden.files import make_private_folder, set_aside, write_private
from fedwarden.instruction import ARRAYS
from fedwarden.model_file import model_bytes, weights_hash
from fedwarden.records import RunSummary
from fedwarden.run_folder import MODEL, ROUNDS, SEAL, SUMMARY, explained
from fedwarden.statement import STATEMENT, STATEMENT_FILE, Statement
from fedwarden.strategies.flower.replies import views
from fedwarden.wire import printable

_log = logging.getLogger("fedwarden.client")


class Results:
    """Without `out`, the statement is checked and logged, and nothing is kept."""

    def __init__(self, credentials: Path, out: Path | None) -> None:
        self._credentials, self._out = credentials, out
        self._problem: str | None = "the server sent none; ask the coordinator for them"
        if out:
            if (out / ROUNDS).exists() or (out / SEAL).exists():
                raise FedwardenError(f"{out} is a server's folder: give the client an --out of its own")
            make_private_folder(out)
            with explained("write in", out):  # Better now than after the last round.
                tempfile.TemporaryFile(dir=out).close()

    def receive(self, message: Message, context: Context) -> Message:
        try:
            self._receive(message.content, context)
        except FedwardenError as error:
            self._problem = str(error)
            raise
        self._problem = None
        return Message(RecordDict(), reply_to=message)

    def require(self) -> None:
        if self._out and self._problem:
            raise FedwardenError(f"the run is over, but its results are not in {self._out}: {self._problem}")

    def _receive(self, content: RecordDict, context: Context) -> None:
        signed = content.config_records.get(STATEMENT, ConfigRecord()).get(STATEMENT)
        if not isinstance(signed, bytes):
            raise FedwardenError("the server's message holds no statement")
        statement, signer = open_signed(signed, Statement, "the server's statement")
        own = load_credentials(self._credentials)
        weights = dict(views(content.array_records.get(ARRAYS, ArrayRecord())))
        if (signer.federation, statement.name) != (fingerprint(own.authority.public_key()), own.name):
            raise FedwardenError("the server's statement is not this federation's for this hospital")
        if weights_hash(weights) != statement.model:
            raise FedwardenError("the server's model is not the one that its statement names")
        for line in statement.in_words():
            _log.info("%s", printable(line))
        if self._out is None:
            return
        site = open_site(context)
        site.follow(statement.task_edition)
        summary = RunSummary(
            finished=True,
            rounds=statement.rounds,
            task=site.settings.task,
            synthetic=statement.synthetic,
            classes=list(site.task.classes),
            **site.figures(weights),
        )
        files = {
            MODEL: model_bytes(weights),
            SUMMARY: summary.model_dump_json(indent=2).encode(),
            STATEMENT_FILE: signed,
        }
        _keep(self._out, files)
        _log.info("The model, its figures on this hospital's data and the statement are in %s.", self._out)


def _keep(out: Path, files: dict[str, bytes]) -> None:
    there = [name for name in files if (out / name).exists()]
    with explained("read", out):
        if any((out / name).read_bytes() != files[name] for name in there):
            _log.info("The earlier results are kept in %s.", set_aside(out, there))
    for name, content in files.items():
        write_private(out / name, content)
