"""What `fedwarden server` and `fedwarden client` can be told, beyond what the Flower apps can."""

from pathlib import Path

from pydantic import Field

from fedwarden.settings import CoordinatorSettings, Place, Port, Seconds, SiteSettings


class ServerSettings(CoordinatorSettings):
    federation: Place
    out: Place = Field(default=Path("runs/server"), validate_default=True)
    listen: str = "127.0.0.1:9443"
    report_port: Port = 0
    monitor: str | None = None
    """HOST:PORT for /health, /ready and /metrics."""


class ClientSettings(SiteSettings):
    credentials: Place
    server: str
    patience: Seconds = 86400
    out: Place | None = None
    monitor: str | None = None
