"""The wrapped strategy's own state, for resume and repair. Flower gives strategies no way to share it."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from flwr.app import ArrayRecord

from fedwarden.state_file import State
from fedwarden.strategies.replies import to_record, views

# What Flower's own strategies carry from round to round.
_CARRIED = ("current_arrays", "momentum_vector", "m_t", "v_t")


def layers(strategy: Any) -> Iterator[Any]:
    """`strategy` and each one inside it, as in Flower's privacy wrappers."""
    while strategy is not None:
        yield strategy
        strategy = getattr(strategy, "strategy", None)


def option(strategy: Any, name: str, default: str) -> str:
    return next((getattr(layer, name) for layer in layers(strategy) if hasattr(layer, name)), default)


def unsaved(strategy: Any) -> list[str]:
    """The classes whose state, if they keep any, cannot be saved."""
    own = (layer for layer in layers(strategy) if not type(layer).__module__.startswith("flwr."))
    return [type(layer).__name__ for layer in own if not hasattr(layer, "state_dict")]


def capture(strategy: Any) -> list[State]:
    """Flower's strategies replace their arrays rather than change them, so those are not copied."""
    return [
        {
            "carried": {name: _plain(getattr(layer, name)) for name in _CARRIED if hasattr(layer, name)},
            "own": deepcopy(layer.state_dict()) if hasattr(layer, "state_dict") else None,
            "class": type(layer).__name__,
        }
        for layer in layers(strategy)
    ]


def restore(strategy: Any, captured: list[State]) -> None:
    for layer, state in zip(layers(strategy), captured, strict=True):
        for name, held in state["carried"].items():
            setattr(layer, name, to_record(held["record"]) if "record" in held else held["value"])
        if state["own"] is not None:
            layer.load_state_dict(deepcopy(state["own"]))


def _plain(value: Any) -> State:
    return {"record": dict(views(value))} if isinstance(value, ArrayRecord) else {"value": value}
