"""A rough fit of a cohort, which gives the default prior its scales and the chains their starts."""

import dataclasses
from typing import Self

import numpy as np

from dpjax.core.curves import segments
from dpjax.growth.cohort import Cohort
from dpjax.growth.units import Units


@dataclasses.dataclass(frozen=True)
class RoughFit:
    """One Gaussian class at fixed knots, by EM, in working units: for scales and starts."""

    coefficients: np.ndarray  #: (subjects, J + 2): intercept and slopes
    mean: np.ndarray
    covariance: np.ndarray
    noise_variance: float
    effects: np.ndarray

    @classmethod
    def of(cls, cohort: Cohort, units: Units, knots: np.ndarray) -> Self:
        time, counts = units.time(cohort.time), cohort.counts[:, None]
        x = np.column_stack([np.ones_like(time), *segments(time, units.time(knots))])
        w, y = units.covariates(cohort.covariates), units.value(cohort.value)
        effects = np.linalg.lstsq(np.hstack([w, x]), y)[0][: w.shape[1]]
        y = y - w @ effects
        gram = np.stack([cohort.means(x * column[:, None]) * counts for column in x.T], 1)
        cross, size = cohort.means(x * y[:, None]) * counts, x.shape[1]
        mean, covariance, noise = np.zeros(size), np.diag([1.0] + [10.0] * (size - 1)), 0.1
        for _ in range(20):
            precision = np.linalg.inv(covariance)
            spread = np.linalg.inv(gram / noise + precision)
            fitted = np.einsum("nij,nj->ni", spread, cross / noise + precision @ mean)
            mean = fitted.mean(0)
            covariance = (fitted - mean).T @ (fitted - mean) / len(fitted) + spread.mean(0)
            covariance += 1e-8 * np.eye(size)
            residual = y - (x * fitted[cohort.index]).sum(1)
            noise = max((residual @ residual + (gram * spread).sum()) / len(y), 1e-8)
        return cls(fitted, mean, covariance, noise, effects)
