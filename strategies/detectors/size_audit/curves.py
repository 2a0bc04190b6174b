"""How each mark goes with log size in this federation: a Bayesian quadratic, so that five clients suffice."""

from dataclasses import dataclass

import numpy as np

_PRIOR_CLIENTS = 2
"""The prior on a mark's scatter counts for this many clients."""


@dataclass(frozen=True)
class Prior:
    """What to expect of each mark before any client is seen."""

    slope: np.ndarray
    slope_deviation: np.ndarray
    scatter: np.ndarray


class Curves:
    """For each client, the curves through the `fitted` clients other than itself.

    `sizes` are logs. Beyond the range of those clients a curve goes on straight.
    """

    def __init__(self, sizes: np.ndarray, marks: np.ndarray, fitted: np.ndarray, prior: Prior) -> None:
        self._centre = sizes[fitted].mean()
        ordered = np.sort(sizes[fitted])
        self.lowest = np.where(fitted & (sizes == ordered[0]), ordered[1], ordered[0])
        self.highest = np.where(fitted & (sizes == ordered[-1]), ordered[-2], ordered[-1])
        terms = (sizes - self._centre)[:, None] ** np.arange(3) * fitted[:, None]
        rest = (marks - np.outer(sizes - self._centre, prior.slope)) * fitted[:, None]
        ridge = (prior.scatter / prior.slope_deviation)[:, None] ** 2 * [0, 1, 16]
        precision = terms.T @ terms + ridge[:, :, None] * np.eye(3)
        covariance = np.linalg.inv(precision)
        coefficients = np.einsum("mab,bm->ma", covariance, terms.T @ rest)
        residuals = rest - terms @ coefficients.T
        # Sherman-Morrison takes each client out of the fit again.
        influence = np.einsum("mab,cb->cma", covariance, terms)
        freedom = (1 - np.einsum("cma,ca->cm", influence, terms)).clip(1e-9)
        self._covariance = (
            covariance + influence[..., None] * influence[..., None, :] / freedom[..., None, None]
        )
        self._coefficients = coefficients - influence * (residuals / freedom)[..., None]
        self._coefficients[..., 1] += prior.slope
        squares = (residuals**2).sum(axis=0) + (ridge * coefficients**2).sum(axis=1) - residuals**2 / freedom
        others = (fitted.sum() - fitted)[:, None]
        self.scatter = np.sqrt(
            (squares.clip(0) + _PRIOR_CLIENTS * (prior.scatter * 0.7) ** 2) / (others - 1 + _PRIOR_CLIENTS)
        )
        self._prior = prior

    def at(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The marks expected of each client at the given log size, and their standard deviations."""
        inside = sizes.clip(self.lowest, self.highest) - self._centre
        offset = sizes - self._centre
        terms = np.column_stack([np.ones_like(offset), offset, inside * (2 * offset - inside)])
        leverage = np.einsum("ca,cmab,cb->cm", terms, self._covariance, terms)
        drift = np.outer(offset - inside, self._prior.slope_deviation / 2)
        deviation = np.sqrt(self.scatter**2 * (1 + leverage) + drift**2)
        return np.einsum("cma,ca->cm", self._coefficients, terms), deviation

    @property
    def slopes(self) -> np.ndarray:
        """At the mean log size."""
        return self._coefficients[..., 1]
