"""The coordinator's word on this hospital's standing, in the hospital's log."""

import logging

from flwr.app import ConfigRecord, Context, Message, MessageType

from fedwarden.statement import NOTICE
from fedwarden.wire import printable

_log = logging.getLogger("fedwarden.client")
_LONGEST = 300


def hear(message: Message, context: Context) -> None:
    """Each instruction to train carries the notice while it holds. Only a change is logged."""
    if message.metadata.message_type != MessageType.TRAIN:
        return
    now, before = (
        printable(str(records.config_records.get(NOTICE, ConfigRecord()).get(NOTICE, ""))[:_LONGEST])
        for records in (message.content, context.state)
    )
    if now != before:
        context.state[NOTICE] = ConfigRecord({NOTICE: now})
        _log.info("Notice from the coordinator: this hospital %s.", now or "is in good standing again")
