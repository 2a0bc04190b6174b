"""The size audit: does a client's update look like the work of as many examples as it reports?"""

from fedwarden.strategies.detectors.size_audit.audit import SizeAudit

__all__ = ["SizeAudit"]
