"""Tasks by name."""

from pkgutil import resolve_name

from fedwarden.errors import FedwardenError
from fedwarden.tasks.base import Task

_PATHS = {
    "ecg": "fedwarden.tasks.ecg.task:Ecg",
    "ecg-small": "fedwarden.tasks.ecg.task:SmallEcg",
    "ecg-0.3": "fedwarden.tasks.ecg.first_edition:FirstEcg",
    "ecg-small-0.3": "fedwarden.tasks.ecg.first_edition:FirstSmallEcg",
    "cifar10": "fedwarden.tasks.cifar10.task:Cifar10",
    "cifar10-small": "fedwarden.tasks.cifar10.task:SmallCifar10",
    "shakespeare": "fedwarden.tasks.shakespeare.task:Shakespeare",
    "shakespeare-small": "fedwarden.tasks.shakespeare.task:SmallShakespeare",
}
BUILT_IN = tuple(_PATHS)


def load_task(spec: str, edition: int | None = None) -> Task:
    """A built-in task, or `package.module:Class`. This imports code: never pass it a peer's text."""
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
