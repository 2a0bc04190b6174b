"""Fitting the size audit's reader on random federations, and trying it on others."""

from fedwarden.experiments.audit_fit.fitting import rebuild

__all__ = ["rebuild"]
