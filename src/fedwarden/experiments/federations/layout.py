"""A torch model's arrays as other pipelines send them: in Keras' layout, or without names."""

import numpy as np
from torch import nn

from fedwarden.strategies.updates import Arrays


class Layout:
    def __init__(self, model: nn.Module, keras: bool, named: bool) -> None:
        tables = {f"{name}.weight" for name, part in model.named_modules() if isinstance(part, nn.Embedding)}
        self._places: dict[str, tuple[str, list[int]]] = {}
        for key, array in model.state_dict().items():
            axes = list(range(array.ndim))
            if keras and key.endswith("num_batches_tracked"):
                continue
            if keras and array.ndim > 1 and "weight" in key and key not in tables:
                axes = [*axes[2:], 1, 0]
            name = (
                key.replace("running_var", "moving_variance").replace("running", "moving") if keras else key
            )
            self._places[key] = name if named else str(len(self._places)), axes

    def outward(self, weights: Arrays) -> Arrays:
        return {
            name: np.asarray(weights[key].transpose(axes), order="C")
            for key, (name, axes) in self._places.items()
        }

    def inward(self, arrays: Arrays) -> Arrays:
        return {key: arrays[name].transpose(np.argsort(axes)) for key, (name, axes) in self._places.items()}
