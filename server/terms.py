"""The settings that shape a run's result, which a resumed run must share."""

from collections.abc import Mapping
from typing import Any, TypeVar

from fedwarden.settings import CoordinatorSettings
from fedwarden.strict import StrictModel
from fedwarden.training_settings import TrainingSettings

Terms = dict[str, Any]
Section = TypeVar("Section", bound=StrictModel)

SCENE = "the demo's clients and data"
_SHAPE_THE_RESULT = {"task", "rounds", "seed", "defence", "strategy", "strategy_options", "participation"}


def terms_of(settings: CoordinatorSettings, training: TrainingSettings) -> Terms:
    terms = settings.model_dump(mode="json", include=_SHAPE_THE_RESULT)
    for name, section in (("training", training), ("warden", settings.warden)):
        terms |= {f"{name}.{key}": value for key, value in section.model_dump(mode="json").items()}
    return terms


def as_stored(stored: Terms, settings: CoordinatorSettings, usual: TrainingSettings) -> CoordinatorSettings:
    """`settings` with the stored training and Warden settings, as this release reads them.

    A setting that has since been removed is dropped, and a new one takes its default.
    """
    sections = {
        "training": _section(usual, stored, "training."),
        "warden": _section(type(settings.warden)(), stored, "warden."),
    }
    return settings.model_copy(update=sections)


def changes(stored: Terms, settings: CoordinatorSettings, before: CoordinatorSettings, facts: Terms) -> str:
    """What was given and differs from the stored run. A default that a release has changed does not."""
    old = stored | {
        key: value for key, value in terms_of(before, before.training).items() if key not in _SHAPE_THE_RESULT
    }
    given = {f"training.{key}" for key in settings.training.model_fields_set}
    given |= {f"warden.{key}" for key in settings.warden.model_fields_set} | _SHAPE_THE_RESULT
    new = {key: value for key, value in terms_of(settings, settings.training).items() if key in given} | facts
    old.setdefault("start_from", None)
    changed = [key for key in sorted(new) if old.get(key, new[key]) != new[key]]
    return "; ".join(f"{key} was {old[key]!r}, now {new[key]!r}" for key in changed)


def _section(defaults: Section, stored: Mapping[str, Any], prefix: str) -> Section:
    values = {key: stored.get(prefix + key, value) for key, value in defaults.model_dump(mode="json").items()}
    return type(defaults).checked(values, "the checkpoint's settings")
