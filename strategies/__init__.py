"""Warden and its stages. Nothing here imports torch."""
