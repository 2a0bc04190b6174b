"""Exclusions and readmissions by hand: a list in the run's folder, which the server reads every round."""

from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from fedwarden.errors import FedwardenError
from fedwarden.files import replacing
from fedwarden.run_folder import RunFolder
from fedwarden.strict import explain

Action = Literal["exclude", "readmit"]
LONGEST_REASON = 500
_FILE = "orders.json"


class Order(BaseModel):
    action: Action
    node_id: int
    name: str
    reason: str


class _Orders(BaseModel):
    format: Literal[1] = 1
    orders: list[Order] = []


def read_orders(run: Path) -> list[Order]:
    path = run / _FILE
    try:
        return _Orders.model_validate_json(path.read_bytes()).orders
    except FileNotFoundError:
        return []
    except OSError as error:
        raise FedwardenError(f"cannot read {path}: {error.strerror}") from None
    except ValidationError as error:
        raise FedwardenError(f"{path} is damaged: {explain(error):.300}") from None


def give_order(run: Path, action: Action, name: str, reason: str) -> None:
    summary = RunFolder(run).summary()
    if summary.finished:
        raise FedwardenError(f"the run in {run} has finished")
    if summary.task is None:
        raise FedwardenError(
            f"the run in {run} is not a fedwarden server's: in your own app, call `strategy.{action}`"
        )
    if summary.defence == "none":
        raise FedwardenError(f'the run in {run} has defence = "none", which excludes nobody')
    if not 0 < len(reason.strip()) <= LONGEST_REASON:
        raise FedwardenError(f"give a reason of 1 to {LONGEST_REASON} characters, for the record")
    named = [client for client in summary.clients if name.strip() in (client.name, str(client.node_id))]
    if len(named) != 1:
        known = ", ".join(client.name or str(client.node_id) for client in summary.clients) or "none yet"
        raise FedwardenError(f"{name!r} is not one hospital of this run, which has seen: {known}")
    order = Order(action=action, node_id=named[0].node_id, name=named[0].name, reason=reason.strip())
    try:
        with FileLock(run / ".orders.lock"), replacing(run / _FILE) as file:
            file.write(_Orders(orders=[*read_orders(run), order]).model_dump_json(indent=2).encode())
    except OSError as error:
        raise FedwardenError(f"cannot write in {run}: {error.strerror}") from None
