"""Boosted shallow trees from scikit-learn, as the text that `strategies.detectors.trees` reads."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedwarden.files import replacing


def as_text_form(model: Any, names: Sequence[str]) -> dict[str, Any]:
    """`model` is a fitted HistGradientBoosting with one output, which has no public way to its trees."""
    used: set[str] = set()

    def branch(nodes: np.ndarray, at: int) -> list:
        node = nodes[at]
        if node["is_leaf"]:
            return [round(float(node["value"]), 4)]
        sides = [node["left"], node["right"]]
        low, high = (branch(nodes, side) for side in sides)
        mean = float(np.average([low[0], high[0]], weights=nodes["count"][sides]))
        used.add(name := names[node["feature_idx"]])
        limit = float(f"{min(node['num_threshold'], 1e30):.4g}")
        return [round(mean, 4), name, limit, "low" if node["missing_go_to_left"] else "high", low, high]

    trees = [branch(tree.nodes, 0) for (tree,) in model._predictors]
    return {"inputs": sorted(used), "start": round(model._baseline_prediction.item(), 4), "trees": trees}


def write_fitted(path: Path, fitted: Mapping[str, Any]) -> None:
    """One line for each key, and one for each tree."""
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in fitted.items() if key != "trees"]
    trees = ",\n".join(f"  {json.dumps(tree, separators=(',', ':'))}" for tree in fitted["trees"])
    with replacing(path) as file:
        file.write(("{\n" + ",\n".join([*lines, f' "trees": [\n{trees}\n ]']) + "\n}\n").encode())
