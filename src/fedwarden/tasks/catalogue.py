"""Tasks by name."""

from pkgutil import resolve_name

from fedwarden.errors import FedwardenError
from fedwarden.record_settings import RecordSettings
from fedwarden.tasks.base import Task

_PATHS = {
    "ecg": "fedwarden.tasks.ecg.task:Ecg",
    "ecg-small": "fedwarden.tasks.ecg.task:SmallEcg",
    "ecg12": "fedwarden.tasks.ecg12.task:Ecg12",
    "ecg-0.3": "fedwarden.tasks.ecg.first_edition:FirstEcg",
    "ecg-small-0.3": "fedwarden.tasks.ecg.first_edition:FirstSmallEcg",
    "cifar10": "fedwarden.tasks.cifar10.task:Cifar10",
    "cifar10-small": "fedwarden.tasks.cifar10.task:SmallCifar10",
    "shakespeare": "fedwarden.tasks.shakespeare.task:Shakespeare",
    "shakespeare-small": "fedwarden.tasks.shakespeare.task:SmallShakespeare",
}
BUILT_IN = tuple(_PATHS)
_OWN_DIAGNOSES = "ecg12:"


def is_built_in(spec: str) -> bool:
    return spec in _PATHS or spec.startswith(_OWN_DIAGNOSES)


def load_task(spec: str, edition: int | None = None, records: RecordSettings | None = None) -> Task:
    """A built-in task, or `package.module:Class`. This imports code: never pass it a peer's text.

    `edition` is that of a stored run, and `records` says how an ECG task reads its files.
    """
    task = _create(spec)
    if edition not in (None, task.edition):
        from fedwarden.tasks.ecg.first_edition import first_edition
        from fedwarden.tasks.ecg.task import Ecg

        if edition != 1 or not isinstance(task, Ecg):
            raise FedwardenError(f"this release has no edition {edition} of task {spec!r}: upgrade fedwarden")
        task = first_edition(type(task))()
    if records is not None:
        task.records = records.records()
    return task


def _create(spec: str) -> Task:
    if spec.startswith(_OWN_DIAGNOSES):
        from fedwarden.tasks.ecg12.diagnoses import named
        from fedwarden.tasks.ecg12.task import Ecg12

        return Ecg12(named(spec.removeprefix(_OWN_DIAGNOSES)))
    if spec not in _PATHS and ":" not in spec:
        raise FedwardenError(f"unknown task {spec!r}: use {', '.join(BUILT_IN)} or package.module:Class")
    try:
        found = resolve_name(_PATHS.get(spec, spec))
    except (ImportError, AttributeError, ValueError) as error:
        raise FedwardenError(
            f"cannot import task {spec!r}: {error} (is it installed or on PYTHONPATH?)"
        ) from error
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise FedwardenError(f"task {spec!r} is not a subclass of fedwarden.tasks.base.Task")
    try:
        task = found()
    except TypeError as error:
        raise FedwardenError(f"cannot create task {spec!r}: {error}") from error
    if not hasattr(task, "classes"):
        raise FedwardenError(f"task {spec!r} does not name its `classes`")
    return task
