"""Every built-in detector, in the order in which they run. It imports none of them."""

from typing import Literal, NamedTuple

Role = Literal["baseline", "size", "centre", "companion"]
"""A baseline runs where `baselines` names it. A companion's readings of direction support median-ΔU."""


class Entry(NamedTuple):
    role: Role
    home: str
    """`module:Class` in this package. The class takes the settings if it takes anything."""


DETECTORS = {
    "foolsgold": Entry("baseline", "baselines.foolsgold:FoolsGold"),
    "quality-inference": Entry("baseline", "baselines.quality_inference:QualityInference"),
    "std-num-dagmm": Entry("baseline", "baselines.dagmm:StdNumDagmm"),
    "size-audit": Entry("size", "size_audit:SizeAudit"),
    "median-du": Entry("centre", "median_du:MedianDU"),
    "opposition": Entry("companion", "opposition:Opposition"),
    "echo": Entry("companion", "echo:Echo"),
    "tilt": Entry("companion", "tilt:Tilt"),
    "conflict": Entry("companion", "conflict:Conflict"),
    "labels": Entry("companion", "labels:Labels"),
    "novelty": Entry("companion", "novelty:Novelty"),
}


def names(role: Role) -> tuple[str, ...]:
    return tuple(name for name, entry in DETECTORS.items() if entry.role == role)
