"""The published detectors that can stand in front of median-ΔU."""
