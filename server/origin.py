"""`--from`: the model that a run starts with, and the exclusions that carry over."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fedwarden.errors import FedwardenError
from fedwarden.model_file import read_model, weights_hash
from fedwarden.records import ClientSummary
from fedwarden.run_folder import MODEL, RunFolder
from fedwarden.seal import Inspection, inspect_files
from fedwarden.server.checkpoint import CHECKPOINT, Checkpoint, fingerprint_of
from fedwarden.server.orders import Order
from fedwarden.tasks.models import Weights


@dataclass(frozen=True)
class Origin:
    model: Weights
    description: str
    exclusions: list[Order] = field(default_factory=list)


def read_origin(source: Path, form: Weights, federation: Path | None, scene: str) -> Origin:
    """`form` is the task's model. A demo's federation is its `scene`: the same clients with the same data."""
    if not source.exists():
        raise FedwardenError(f"--from {source}: there is no such run or model file")
    found = inspect_files(source) if source.is_dir() else Inspection()
    if MODEL in found.changed or not found.summary_is_sound:
        raise FedwardenError(
            f"--from {source}: {'; '.join(found.problems)}. Start that run's server again to rebuild it, "
            f"or give --from {source / MODEL} to take that file as it is, with no exclusions"
        )
    model = _fitted(read_model(source / MODEL if source.is_dir() else source), form, source)
    description = (
        f"{f'run {found.seal.run}' if found.seal else source.name} (model {weights_hash(model)[:16]})"
    )
    if not _same_federation(source, found, federation, scene):
        return Origin(model, description)
    summary = RunFolder(source).summary()
    exclusions = [
        Order(action="exclude", node_id=client.node_id, name=client.name, reason=f"{why} the run before.")
        for client in summary.clients
        if (why := _why_out(client, enforced=summary.mode == "enforce"))
    ]
    return Origin(model, description, exclusions)


def _why_out(client: ClientSummary, enforced: bool) -> str | None:
    if client.decision == "fraud" and not client.confirmed_size:
        return "a fraud was recorded in"
    return "it was excluded at the end of" if client.excluded and enforced else None


def _same_federation(source: Path, found: Inspection, federation: Path | None, scene: str) -> bool:
    if federation is None:
        return bool(found.seal and scene and found.seal.scene == scene)
    if found.signer:
        return found.signer.federation == fingerprint_of(federation)
    return (source / CHECKPOINT).is_file() and Checkpoint.load(source).belongs_to(federation)


def _fitted(model: Weights, form: Weights, source: Path) -> Weights:
    for key in {**form, **model}:
        if key not in model or key not in form or model[key].shape != form[key].shape:
            raise FedwardenError(
                f"--from {source}: the model does not fit this task's, first at {key!r:.80}. Give the task "
                "that it was trained for; for an ECG model from release 0.3 that is ecg-0.3"
            )
        if not (np.isfinite(model[key]) | (model[key] == form[key])).all():
            raise FedwardenError(f"--from {source}: {key!r:.80} holds values that are not finite")
    return {key: model[key].astype(array.dtype) for key, array in form.items()}
