"""The size audit: does a client's update look like the work of as many examples as it reports?"""

from fedwarden.strategies.detectors.size_audit.audit import SizeFinding, audit_sizes, start_afresh
from fedwarden.strategies.detectors.size_audit.detector import SizeAudit

__all__ = ["SizeAudit", "SizeFinding", "audit_sizes", "start_afresh"]
