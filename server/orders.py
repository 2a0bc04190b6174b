"""Exclusions and readmissions by hand: a list in the run's folder, which the server reads every round."""

import secrets
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from fedwarden.errors import FedwardenError
from fedwarden.files import write_private
from fedwarden.records import ClientSummary, RunSummary
from fedwarden.run_folder import RunFolder, explained
from fedwarden.strict import explain

Action = Literal["exclude", "readmit"]
LONGEST_REASON = 500
ORDERS = "orders.json"


class Order(BaseModel):
    action: Action
    node_id: int
    name: str
    reason: str
    id: str = ""
    """Tells it from an earlier order in the same words."""


class _Orders(BaseModel):
    format: Literal[1] = 1
    orders: list[Order] = []


def read_orders(run: Path) -> list[Order]:
    path = run / ORDERS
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
        raise FedwardenError(f"the run in {run} has finished: use `fedwarden appeal` or `fedwarden fraud`")
    if summary.task is None:
        raise FedwardenError(
            f"the run in {run} is not a fedwarden server's: in your own app, call `strategy.{action}`"
        )
    if summary.defence == "none":
        raise FedwardenError(f'the run in {run} has defence = "none", which excludes nobody')
    reason, client = checked_reason(reason), find_client(summary, name)
    order = Order(
        action=action, node_id=client.node_id, name=client.name, reason=reason, id=secrets.token_hex(4)
    )
    with explained("write in", run), FileLock(run / ".orders.lock"):
        write_private(
            run / ORDERS, _Orders(orders=[*read_orders(run), order]).model_dump_json(indent=2).encode()
        )


def new_orders(run: Path, followed: list[Order]) -> list[Order]:
    """By their content and not their count, so that an order is followed also after the file was lost."""
    orders = read_orders(run)
    for order in followed:
        if order in orders:
            orders.remove(order)
    return orders


def checked_reason(reason: str) -> str:
    if not 0 < len(reason.strip()) <= LONGEST_REASON:
        raise FedwardenError(f"give a reason of 1 to {LONGEST_REASON} characters, for the record")
    try:
        reason.encode()
    except UnicodeEncodeError:
        raise FedwardenError("the reason is not UTF-8 text: check this terminal's encoding") from None
    return reason.strip()


def find_client(summary: RunSummary, name: str) -> ClientSummary:
    named = [client for client in summary.clients if name.strip() in (client.name, str(client.node_id))]
    if len(named) != 1:
        known = ", ".join(client.name or str(client.node_id) for client in summary.clients) or "none yet"
        raise FedwardenError(f"{name!r} is not one hospital of this run, which has seen: {known}")
    return named[0]
