"""The wrapped strategy's own state, for a resume or a second try. Flower has no way to share it."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from flwr.app import ArrayRecord
from flwr.common import Parameters

from fedwarden.errors import FedwardenError
from fedwarden.state_file import State
from fedwarden.strategies.flower.replies import to_parameters, to_record, views

# What Flower's strategies carry from round to round, by an attribute that marks each family.
_CARRIED = {
    "server_momentum": ("current_arrays", "initial_parameters", "momentum_vector"),  # FedAvgM
    "beta_1": ("current_weights", "m_t", "v_t"),  # FedAdam, FedYogi, FedAdagrad
    "train_loss_key": ("current_arrays",),  # QFedAvg
    "clip_norm_lr": ("clipping_norm",),  # Adaptive clipping
}


def layers(strategy: Any) -> Iterator[Any]:
    """`strategy` and each one inside it, as in Flower's privacy wrappers."""
    while hasattr(strategy, "configure_evaluate"):
        yield strategy
        strategy = getattr(strategy, "strategy", None)


def option(strategy: Any, name: str, default: Any = None) -> Any:
    return next((getattr(layer, name) for layer in layers(strategy) if hasattr(layer, name)), default)


def is_flowers(code: Any) -> bool:
    """Whether a class or a method is Flower's own."""
    return str(getattr(code, "__module__", "")).startswith("flwr.")


def unsaved(strategy: Any) -> list[str]:
    """The classes whose state, if they keep any, is out of reach."""
    own = (layer for layer in _stateful(strategy) if not is_flowers(type(layer)))
    return [type(layer).__name__ for layer in own if not hasattr(layer, "state_dict")]


def capture(strategy: Any) -> list[State]:
    return [_capture(layer) for layer in _stateful(strategy)]


def check_fit(strategy: Any, captured: list[State]) -> None:
    saved, present = [one["class"] for one in captured], [type(one).__name__ for one in _stateful(strategy)]
    if saved != present:
        raise FedwardenError(f"the state is of {' around '.join(saved)}, not of {' around '.join(present)}")


def restore(strategy: Any, captured: list[State]) -> None:
    check_fit(strategy, captured)
    for layer, state in zip(_stateful(strategy), captured, strict=True):
        for name, held in state["carried"].items():
            setattr(layer, name, _unpack(held))
        if state["own"] is not None:
            layer.load_state_dict(deepcopy(state["own"]))


def _stateful(strategy: Any) -> list[Any]:
    return [layer for layer in layers(strategy) if not getattr(layer, "stateless", False)]


def _capture(layer: Any) -> State:
    names = [name for mark, names in _CARRIED.items() if hasattr(layer, mark) for name in names]
    # Flower's strategies replace their arrays rather than change them. A subclass may not.
    copied = not is_flowers(type(layer))
    return {
        "class": type(layer).__name__,
        "carried": {name: _pack(getattr(layer, name), copied) for name in names if hasattr(layer, name)},
        "own": deepcopy(layer.state_dict()) if hasattr(layer, "state_dict") else None,
    }


def _pack(value: Any, copied: bool) -> State:
    if isinstance(value, ArrayRecord | Parameters):
        return {"record" if isinstance(value, ArrayRecord) else "parameters": views(value)}
    return {"value": deepcopy(value) if copied else value}


def _unpack(held: State) -> Any:
    if "record" in held:
        return to_record(held["record"])
    return to_parameters(held["parameters"]) if "parameters" in held else deepcopy(held["value"])
