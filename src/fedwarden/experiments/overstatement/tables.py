"""From the runs' scores to AUCs, flags and reward shares."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from fedwarden.experiments.jobs import Result
from fedwarden.experiments.overstatement.grid import Run

Row = dict[str, Any]
Key = TypeVar("Key", bound=Hashable)

DETECTORS = {
    "audit": "Size audit",
    "std-num-dagmm": "STD-NUM-DAGMM",
    "quality-inference": "Quality Inference",
    "foolsgold": "FoolsGold",
    "smallest-report": "Smallest report",
}
_LAST_ROUNDS = 10


def auc(scores: Sequence[float], attackers: Sequence[int]) -> float:
    """The chance that an attacker outscores an honest client; a tie counts half."""
    margins = np.subtract.outer(np.take(scores, attackers), np.delete(scores, attackers))
    return float(np.mean(np.sign(margins) + 1) / 2)


def auc_by_round(result: Result, detector: str) -> np.ndarray:
    """A round that the detector could not judge counts as chance."""
    return np.array(
        [auc(one[detector], result["attackers"]) if detector in one else 0.5 for one in result["scores"]]
    )


def run_row(run: Run, result: Result) -> Row:
    attackers, flagged = result["attackers"], np.array(result["flagged"])
    audited = np.array(
        [
            estimate if flag else report
            for estimate, flag, report in zip(result["estimated"], flagged, result["reported"], strict=True)
        ]
    )
    true = np.array(result["true"])
    gains = ((audited / audited.sum()) / (true / true.sum()))[attackers]
    last = min(_LAST_ROUNDS, -(-run.rounds // 2))
    return {
        **run.model_dump(),
        **{
            name: auc_by_round(result, name)[-last:].mean().item() if attackers else None
            for name in DETECTORS
        },
        "honest": run.clients - run.attackers,
        "honest_flagged": len(set(result["ever_flagged"]) - set(attackers)),
        "attackers_flagged": int(flagged[attackers].sum()),
        "attackers_within_twice": int((gains <= 2).sum()),
        "worst_reward_gain": gains.max().item() if attackers else None,
        "test_error": result["test_error"],
    }


def grouped(items: Sequence[Any], key: Callable[[Any], Key]) -> dict[Key, list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def summarise(rows: Sequence[Row]) -> list[Row]:
    """Mean AUCs and summed counts for each study, data set, method and factor."""
    keys = ("study", "dataset", "method", "factor")
    counts = ("honest", "honest_flagged", "attackers", "attackers_flagged", "attackers_within_twice")
    return [
        {
            **dict(zip(keys, key, strict=True)),
            "runs": len(group),
            **{
                name: float(np.mean([row[name] for row in group])) if group[0]["attackers"] else None
                for name in DETECTORS
            },
            **{name: sum(row[name] for row in group) for name in counts},
        }
        for key, group in sorted(grouped(rows, lambda row: tuple(row[name] for name in keys)).items())
    ]
