"""The settings that shape a run's result, which a resumed run must share."""

from typing import Any, TypeVar

from fedwarden.settings import CoordinatorSettings
from fedwarden.strict import StrictModel
from fedwarden.training_settings import TrainingSettings

Terms = dict[str, Any]
Section = TypeVar("Section", bound=StrictModel)

SCENE = "the demo's clients and data"
_GIVEN = "given"
_SHAPE_THE_RESULT = {"task", "rounds", "seed", "defence", "strategy", "strategy_options", "participation"}


def terms_of(settings: CoordinatorSettings, usual: TrainingSettings) -> Terms:
    """`usual` is the task's way of training."""
    terms = settings.model_dump(mode="json", include=_SHAPE_THE_RESULT)
    given = sorted(terms)
    for name, section in (("training", settings.training_from(usual)), ("warden", settings.warden)):
        terms |= {f"{name}.{key}": value for key, value in section.model_dump(mode="json").items()}
        given += sorted(f"{name}.{key}" for key in getattr(settings, name).model_fields_set)
    return terms | {_GIVEN: given}


def as_stored(stored: Terms, settings: CoordinatorSettings, usual: TrainingSettings) -> CoordinatorSettings:
    """`settings` with the stored training and Warden settings, as this release reads them.

    A setting that has since been removed is dropped, and a new one takes its default.
    """
    sections = {
        "training": _section(usual, stored, "training."),
        "warden": _section(type(settings.warden)(), stored, "warden."),
    }
    return settings.model_copy(update=sections)


def changes(stored: Terms, settings: CoordinatorSettings, usual: TrainingSettings, facts: Terms) -> str:
    """What the user gave, then or now, and differs. A default that a release has changed does not."""
    old = {"start_from": None} | terms_of(as_stored(stored, settings, usual), usual)
    old |= {key: stored[key] for key in stored.keys() & (_SHAPE_THE_RESULT | facts.keys())}
    new = terms_of(settings, usual) | facts
    compared = {*stored.get(_GIVEN, ()), *new[_GIVEN], *facts} & old.keys() & new.keys()
    changed = [key for key in sorted(compared) if old[key] != new[key]]
    return "; ".join(f"{key} was {old[key]!r}, now {new[key]!r}" for key in changed)


def _section(defaults: Section, stored: Terms, prefix: str) -> Section:
    values = {key: stored.get(prefix + key, value) for key, value in defaults.model_dump(mode="json").items()}
    return type(defaults).checked(values, "the checkpoint's settings")
