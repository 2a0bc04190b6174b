"""The ClientApp on a gRPC node."""

import logging
import sys
import time
from collections.abc import Callable

import torch
from flwr.app import Context, Message, MessageType, RecordDict

from fedwarden.client.app import app
from fedwarden.client.node import run_node
from fedwarden.client.results import Results
from fedwarden.client.site import log, open_site
from fedwarden.credentials import load_credentials
from fedwarden.deployment_settings import ClientSettings
from fedwarden.monitor import Gauges, monitored
from fedwarden.settings import SiteSettings
from fedwarden.settings_sources import as_config
from fedwarden.terminal import tolerate_encoding
from fedwarden.wire import split_address


def show_log(level: int = logging.INFO, prefix: str = "%(asctime)s") -> None:
    tolerate_encoding()
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter(f"{prefix} %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.getLogger("fedwarden").addHandler(handler)
    logging.getLogger("fedwarden").setLevel(level)


def warm_up() -> None:
    """The first optimiser takes seconds to import the rest of torch. No deadline should pay for that."""
    torch.optim.SGD([torch.empty(0)])


def load(settings: SiteSettings) -> None:
    """Read the data now, so that a fault in it shows here and the first round is not spent on it."""
    data = open_site(Context(0, 0, as_config(settings, SiteSettings), RecordDict(), {})).data
    log.info("Loaded %d examples to train on and %d to test on.", len(data.train), len(data.test))


def join(settings: ClientSettings, on_connection: Callable[[bool], None] = lambda connected: None) -> None:
    """Take part until the run is over."""
    split_address(settings.server)
    load_credentials(settings.credentials)
    results, state = Results(settings.credentials, settings.out), {"connected": 0.0, "answered": 0.0}

    def answer(message: Message, context: Context) -> Message:
        is_result = message.metadata.message_type == MessageType.QUERY
        reply = (results.receive if is_result else app)(message, context)
        if reply.has_content():
            state["answered"] = time.time()
        return reply

    def connection(connected: bool) -> None:
        state["connected"] = connected
        on_connection(connected)

    gauges: Gauges = {
        "connected": ("1 while the server has let this hospital in.", lambda: state["connected"]),
        "last_answer_timestamp_seconds": (
            "When it last did what the server asked.",
            lambda: state["answered"],
        ),
    }
    with monitored(settings.monitor, lambda: bool(state["connected"]), gauges):
        load(settings)
        warm_up()
        run_node(
            answer,
            settings.credentials,
            settings.server,
            as_config(settings, SiteSettings),
            patience=settings.patience,
            say=lambda text: log.info("%s", text[:1].upper() + text[1:]),
            on_connection=connection,
        )
    results.require()
    log.info("The run is over.")
