"""Settings from a TOML file, the environment, options and Flower's configs. A later source wins."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_origin

from pydantic import BaseModel, ValidationError

from fedwarden.deployment_settings import ClientSettings, ServerSettings
from fedwarden.errors import FedwardenError
from fedwarden.settings import DemoSettings
from fedwarden.strict import StrictModel, explain

SETTINGS_FORMAT = 1
MAX_FILE_BYTES = 1 << 16
PREFIX = "FEDWARDEN_"
_NOT_SETTINGS = ("FEDWARDEN_TEST_", "FEDWARDEN_COMPOSE_")
# What Kubernetes sets in every pod for a service whose name begins with fedwarden.
_INJECTED = re.compile(r"\w+_(SERVICE_(HOST|PORT\w*)=|PORT_\d+_(TCP|UDP|SCTP)\w*=|PORT=(tcp|udp|sctp)://)")
_SECTIONS = ("training", "warden")
_TABLES = ("strategy_options", "warden.baselines", "behaviour")

Settings = TypeVar("Settings", bound=StrictModel)
Source = tuple[str, Mapping[str, Any]]
"""A name for messages, and values by key. Keys are dotted or nested; None and empty text set nothing."""


def read_settings(model: type[Settings], *sources: Source) -> Settings:
    known = keys_of(model)
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for name, given in sources:
        for key, value in _by_key(name, given).items():
            if key not in known:
                raise _unknown(name, key, list(known))
            if isinstance(value, str) and get_origin(known[key]) is tuple:
                value = [part.strip() for part in value.split(",") if part.strip()]
            values[key], origins[key] = value, name
    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, _, leaf = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[leaf] = value
    try:
        return model.model_validate(nested)
    except ValidationError as error:
        raise _invalid(error, origins) from None


def user_sources(
    model: type[StrictModel], file: Path | None, options: Mapping[str, Any], assignments: Iterable[str] = ()
) -> list[Source]:
    """A command's sources, weakest first. `assignments` are the `KEY=VALUE` texts of `--set`."""
    stored = [_from_file(file)] if file else []
    pairs = [assignment.partition("=") for assignment in assignments]
    for key, equals, _ in pairs:
        if not equals:
            raise FedwardenError(f"--set {key}: write it as KEY=VALUE")
    typed: list[Source] = [("--set", {key: value for key, _, value in pairs}), ("the command line", options)]
    for name, given in (*stored, *typed):
        for key, value in _flattened(given):
            if value == "":
                raise FedwardenError(f"{name}: {key} is empty; give it a value or leave it out")
    return [*stored, _from_environment(model), *typed]


def as_config(settings: BaseModel, model: type[StrictModel]) -> dict[str, Any]:
    """The part of `settings` that was given and that `model` knows, in the flat form of Flower's configs."""
    given = settings.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    flat = _by_key("settings", {key: value for key, value in given.items() if key in model.model_fields})
    return {
        key: json.dumps(value) if isinstance(value, list | dict) else value for key, value in flat.items()
    }


def keys_of(model: type[BaseModel], prefix: str = "") -> dict[str, Any]:
    """The type of each dotted key."""
    keys: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        keys |= (
            keys_of(type(field.default), f"{name}.")
            if name in _SECTIONS
            else {prefix + name: field.annotation}
        )
    return keys


def _from_file(path: Path) -> Source:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise FedwardenError(
                f"{path} is over {MAX_FILE_BYTES // 1024} KiB: too large for a settings file"
            )
        values = tomllib.loads(text)
    except OSError as error:
        raise FedwardenError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FedwardenError(f"{path} is not UTF-8 text: save it again as UTF-8") from None
    except RecursionError:
        raise FedwardenError(f"{path} is nested too deeply for a settings file") from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1].strip()
        raise FedwardenError(f"{path} is not valid TOML: {error}: {line!r:.120}{_hint(line)}") from None
    if (version := values.pop("format", SETTINGS_FORMAT)) not in (SETTINGS_FORMAT, str(SETTINGS_FORMAT)):
        raise FedwardenError(f"{path} has format {version!r}; this release reads format {SETTINGS_FORMAT}")
    return str(path), values


def _hint(line: str) -> str:
    if not line.replace("\t", " ").isprintable():
        return "; it holds an invisible character, so type the line again"
    if "\\" in line:
        return "; put a path with backslashes in 'single quotes'"
    if re.search(r"=\s*[^\s\d\"'\[{]", line):
        return '; text needs straight "quotes", and true and false are in lower case'
    return ""


def _from_environment(model: type[StrictModel]) -> Source:
    """One environment serves every command, so the keys of the others are passed over."""
    anyones = [key for other in (DemoSettings, ServerSettings, ClientSettings) for key in keys_of(other)]
    given = {
        name.removeprefix(PREFIX).replace("__", "."): value
        for name, value in os.environ.items()
        if name.startswith(PREFIX)
        and not name.startswith(_NOT_SETTINGS)
        and not _INJECTED.match(f"{name}={value}")
    }
    values = _by_key("the environment", given)
    for key in values:
        if key not in anyones:
            raise _unknown(f"the variable {_variable(key)}", key, anyones)
    return "the environment", {key: values[key] for key in keys_of(model) if key in values}


def _by_key(source: str, given: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in _flattened(given):
        if value == "":
            continue
        table, _, entry = key.rpartition(".")
        if table in _TABLES and isinstance(values.setdefault(table, {}), dict):
            values[table][entry.replace("_", "-") if table == "warden.baselines" else entry] = value
        elif key in values or table in _TABLES:
            raise FedwardenError(f"{source}: {key!r} is given twice")
        else:
            values[key] = _structured(source, key, value)
    return values


def _flattened(given: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in given.items():
        key = prefix + name.strip().lower().replace("-", "_")
        if isinstance(value, dict) and (key in _SECTIONS or (key in _TABLES and value)):
            yield from _flattened(value, f"{key}.")
        elif isinstance(value, bool):
            yield key, str(value).lower()  # As text, it cannot pass for the number 1 or 0.
        elif value is not None:
            yield key, value.strip() if isinstance(value, str) else value


def _structured(source: str, key: str, value: Any) -> Any:
    """Options, variables and Flower's configs hold a list or a table as JSON text."""
    if not (isinstance(value, str) and value[:1] + value[-1:] in ("[]", "{}")):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        raise FedwardenError(f"{source}: {key} = {value!r:.80} is not valid JSON: {error}") from None


def _variable(key: str) -> str:
    return PREFIX + key.upper().replace(".", "__")


def _unknown(source: str, key: str, known: list[str]) -> FedwardenError:
    # A top-level key typed below a [section] heading lands in that section, and the reverse.
    misplaced = [other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2]]
    close = misplaced or get_close_matches(key, known, n=1)
    advice = f"; did you mean {close[0]!r}?" if close else ""
    if misplaced and "." not in misplaced[0]:
        advice += " It goes above the first [section]."
    return FedwardenError(f"{source}: unknown key {key!r:.80}{advice}")


def _invalid(error: ValidationError, origins: Mapping[str, str]) -> FedwardenError:
    sources = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"][: 2 if problem["loc"][0] in _SECTIONS else 1]))
        if key not in origins and problem["type"] == "missing":
            ways = f"--{key.replace('_', '-')}, {_variable(key)} or the settings file"
            return FedwardenError(f"{key} is not set: give it by {ways}")
        sources.append(origins.get(key, "settings"))
    return FedwardenError(f"{' and '.join(dict.fromkeys(sources))}: {explain(error)}")
