"""The ClientApp. Its task, data and behaviour come from the node config, never from the server."""

from collections.abc import Callable

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from fedwarden.client.notices import hear
from fedwarden.client.site import Site, log, open_site
from fedwarden.errors import FedwardenError

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    return _reply(Site.train, message, context)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    return _reply(Site.evaluate, message, context)


def _reply(work: Callable[[Site, RecordDict], RecordDict], message: Message, context: Context) -> Message:
    hear(message, context)
    try:
        site = open_site(context)
    except Exception as error:
        # The cause may name a patient's record, and Flower's runtime would send it to the server.
        log.error("Cannot take part: %s", error, exc_info=not isinstance(error, FedwardenError))
        return Message(Error(0, "its settings or data are unusable; its own log says why"), reply_to=message)
    try:
        return Message(work(site, message.content), reply_to=message)
    except FedwardenError as refusal:
        log.warning("Refused: %s", refusal)
        return Message(Error(0, str(refusal)), reply_to=message)
