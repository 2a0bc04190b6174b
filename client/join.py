"""The ClientApp on a gRPC node."""

import logging
import sys
from collections.abc import Callable

import torch
from flwr.app import Context, RecordDict

from fedwarden.client.app import app
from fedwarden.client.node import run_node
from fedwarden.client.site import log, open_site
from fedwarden.credentials import load_credentials
from fedwarden.deployment_settings import ClientSettings
from fedwarden.settings import SiteSettings
from fedwarden.settings_sources import as_config
from fedwarden.wire import split_address


def show_log(level: int = logging.INFO, prefix: str = "%(asctime)s") -> None:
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
    load(settings)
    warm_up()
    run_node(
        app,
        settings.credentials,
        settings.server,
        as_config(settings, SiteSettings),
        patience=settings.patience,
        say=lambda text: log.info("%s", text[:1].upper() + text[1:]),
        on_connection=on_connection,
    )
    log.info("The run is over.")
