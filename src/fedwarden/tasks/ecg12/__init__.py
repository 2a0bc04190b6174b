"""Resting 12-lead ECGs, with several diagnoses a record."""
