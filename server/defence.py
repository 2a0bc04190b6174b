"""The Flower strategy that the settings name, inside the defence that they name."""

import inspect
from collections.abc import Callable
from typing import Any

from flwr.app import ArrayRecord
from flwr.serverapp import strategy as flower

from fedwarden.errors import FedwardenError
from fedwarden.server.plain import Plain
from fedwarden.server.undefended import Undefended
from fedwarden.settings import RunSettings, StrategyName
from fedwarden.strategies.warden import Warden
from fedwarden.training_settings import TrainingSettings

# Flower's own defaults turn FedAvgM's momentum off, and make the adaptive steps too long for a CNN.
_STRATEGIES: dict[StrategyName, tuple[type[flower.FedAvg], dict[str, float]]] = {
    "fedavg": (flower.FedAvg, {}),
    "fedprox": (flower.FedProx, {"proximal_mu": 0.01}),
    "fedavgm": (flower.FedAvgM, {"server_momentum": 0.5}),
    "fedadam": (flower.FedAdam, {"eta": 0.01}),
    "fedyogi": (flower.FedYogi, {}),
    "fedadagrad": (flower.FedAdagrad, {"eta": 0.02}),
    "fedmedian": (flower.FedMedian, {}),
    "fedtrimmedavg": (flower.FedTrimmedAvg, {}),
}


def build_strategy(settings: RunSettings) -> flower.FedAvg:
    kind, defaults = _STRATEGIES[settings.strategy]
    own = inspect.signature(kind).parameters.keys() - inspect.signature(flower.FedAvg).parameters.keys()
    if unknown := settings.strategy_options.keys() - own:
        takes = ", ".join(sorted(own)) or "none"
        raise FedwardenError(
            f"strategy_options: unknown key {min(unknown)!r}; {settings.strategy} takes {takes}"
        )
    options: dict[str, Any] = defaults | settings.strategy_options
    if options.get("proximal_mu", 0) < 0:
        raise FedwardenError("strategy_options: proximal_mu must not be negative")
    try:
        return kind(min_train_nodes=1, min_available_nodes=1, **options)
    except ValueError as error:
        raise FedwardenError(f"strategy_options: {error}") from None


def build_defence(
    settings: RunSettings,
    training: TrainingSettings,
    secret: int,
    accuracy: Callable[[ArrayRecord], float] | None,
) -> Warden | Undefended:
    """It trains every node of the grid that it is shown: the coordinator does the sampling."""
    inner = build_strategy(settings)
    if settings.defence == "none":
        return Undefended(inner)
    needed = "quality-inference" in settings.warden.baselines
    known = {"same_training": True} | ({"fixed_steps": True} if training.steps else {})
    return Warden(
        Plain(inner),
        settings.warden.model_copy(update=known),
        seed=secret,
        accuracy=accuracy if needed else None,
    )
