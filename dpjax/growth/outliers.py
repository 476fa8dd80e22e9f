"""Outliers: values that say nothing about their subject's curve, such as −99 for "not measured".

Each visit is one with a small prior probability, and its value then has a wide Cauchy density.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dpjax.core import checks
from dpjax.growth.cohort import Cohort

LARGEST_VALUE = 1e12  #: in working units; its square must fit a float32
_FENCE = 3.0  #: in ranges between the first and the last decile
_FEWEST_VALUES = 12


class Outliers(NamedTuple):
    """Their prior probability, and the centre and scale of their values."""

    rate: Any
    centre: Any
    scale: Any

    def density(self, value: Any) -> Any:
        """p(an outlier, with this value)."""
        return self.rate / (math.pi * self.scale * (1 + ((value - self.centre) / self.scale) ** 2))

    def typical(self, count: int) -> np.ndarray:
        """So many evenly spaced quantiles of their values."""
        angles = math.pi * ((np.arange(count) + 0.5) / count - 0.5)
        return np.asarray(self.centre + self.scale * np.tan(angles))

    def chance(self, value: Any, residual: Any, variance: Any) -> Any:
        """The probability of an outlier, where other visits' residuals are N(0, variance)."""
        exp, wild = checks.namespace(residual).exp, self.density(value)
        usual = (1 - self.rate) * (2 * math.pi * variance) ** -0.5
        return wild / (wild + usual * exp(-(residual**2) / (2 * variance)))


USUAL_OUTLIERS = Outliers(0.01, 0.0, 2.0)  #: the default, in working units


def plausible(cohort: Cohort) -> np.ndarray:
    """Which values may set the scales: all but those far outside the rest.

    Three different far values in one subject are taken for an unusual curve, not for codes.
    """
    low, high = np.quantile(cohort.value, [0.1, 0.9], method="nearest")
    far = np.abs(cohort.value - cohort.value.clip(low, high)) > _FENCE * (high - low)
    if low == high or len(far) < _FEWEST_VALUES:
        return np.ones(len(far), bool)
    owners = np.unique([cohort.index[far], cohort.value[far]], axis=1)[0].astype(int)
    return ~far | (np.bincount(owners, minlength=len(cohort.subjects)) > 2)[cohort.index]
