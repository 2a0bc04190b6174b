"""The published detectors that can stand in front of median-ΔU."""

from collections.abc import Callable

from fedwarden.strategies.detectors.baselines.dagmm import StdNumDagmm
from fedwarden.strategies.detectors.baselines.foolsgold import FoolsGold
from fedwarden.strategies.detectors.baselines.quality_inference import QualityInference
from fedwarden.strategies.detectors.evidence import Detector

BASELINES: dict[str, Callable[[], Detector]] = {
    FoolsGold.name: FoolsGold,
    QualityInference.name: QualityInference,
    StdNumDagmm.name: StdNumDagmm,
}
