"""The demo's settings: its own defaults and presets lie beneath the user's."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fedwarden.errors import FedwardenError
from fedwarden.settings import DemoSettings
from fedwarden.settings_sources import read_settings, user_sources

_PRESETS: dict[str | None, dict[str, Any]] = {
    None: {"warden.baselines": {"foolsgold": "observe", "std-num-dagmm": "observe"}},
    "baselines": {
        "warden.baselines": dict.fromkeys(("foolsgold", "quality-inference", "std-num-dagmm"), "enforce"),
        "participation": 0.5,
    },
}


def read_demo_settings(
    file: Path | None, options: Mapping[str, Any], assignments: Iterable[str]
) -> DemoSettings:
    sources = user_sources(DemoSettings, file, options, assignments)
    preset = _PRESETS[read_settings(DemoSettings, *sources).preset]
    settings = read_settings(DemoSettings, ("the preset", preset), *sources)
    clients = len(settings.behaviours())
    if (settings.quorum or 0) > clients:
        raise FedwardenError(f"quorum = {settings.quorum}, but there are only {clients} clients")
    return settings
