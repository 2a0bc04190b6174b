"""The size audit: does a client's update look like the work of as many examples as it reports?"""

from fedwarden.strategies.detectors.size_audit.audit import SizeFinding, audit_sizes, start_afresh

__all__ = ["SizeFinding", "audit_sizes", "start_afresh"]
