"""The size audit behind the public interface."""

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import Evidence
from fedwarden.strategies.detectors.size_audit.audit import audit_sizes
from fedwarden.strategies.detectors.size_audit.reader import CLEAR
from fedwarden.strategies.updates import Updates
from fedwarden.warden_settings import WardenSettings


class SizeAudit:
    name = "size-audit"

    def __init__(self, settings: WardenSettings) -> None:
        self._fixed_steps = settings.fixed_steps

    def score(self, state: State, updates: Updates) -> tuple[State, dict[int, Evidence]]:
        state, findings = audit_sizes(state, updates, fixed_steps=self._fixed_steps)
        return state, {
            client: Evidence(
                found.score,
                min(CLEAR, found.score - 0.01) if found.overstated else max(CLEAR, found.score),
                found.reason,
                found.estimate,
            )
            for client, found in findings.items()
        }
