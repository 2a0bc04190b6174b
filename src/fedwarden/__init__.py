"""Federated learning for hospitals that cannot take each other's word."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedwarden.errors import FedwardenError as FedwardenError
    from fedwarden.records import RoundRecord as RoundRecord
    from fedwarden.records import Verdict as Verdict
    from fedwarden.strategies.detectors.evidence import CannotJudge as CannotJudge
    from fedwarden.strategies.detectors.evidence import Evidence as Evidence
    from fedwarden.strategies.referee import Referee as Referee
    from fedwarden.strategies.updates import Updates as Updates
    from fedwarden.strategies.warden import Warden as Warden
    from fedwarden.warden_settings import WardenSettings as WardenSettings

# Resolved on first use, so that `fedwarden --help` pays for neither Flower nor numba.
_HOMES = {
    "CannotJudge": "strategies.detectors.evidence",
    "Evidence": "strategies.detectors.evidence",
    "FedwardenError": "errors",
    "Referee": "strategies.referee",
    "RoundRecord": "records",
    "Updates": "strategies.updates",
    "Verdict": "records",
    "Warden": "strategies.warden",
    "WardenSettings": "warden_settings",
}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedwarden' has no attribute {name!r}")
    return getattr(import_module(f"fedwarden.{_HOMES[name]}"), name)
