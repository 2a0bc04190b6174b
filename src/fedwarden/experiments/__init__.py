"""Experiments and benchmarks behind `fedwarden bench`."""
