"""The experiment of Takahashi, Ichikawa and Takahashi (2021), with the size audit beside its detectors."""
