"""A posterior mean with an interval."""

from typing import NamedTuple

import numpy as np

from dpjax.core import checks


class Band(NamedTuple):
    """A posterior mean, with a pointwise central credible interval."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, draws: np.ndarray, level: float) -> "Band":
        """The band of draws that lie along the first axis."""
        return cls(draws.mean(0), *np.quantile(draws, checks.level(level), axis=0))
