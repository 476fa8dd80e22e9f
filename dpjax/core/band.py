"""A posterior mean with an interval."""

from typing import NamedTuple

import numpy as np

from dpjax.core import checks


class Band(NamedTuple):
    """A posterior mean with its central credible interval, as three arrays of one shape.

    The interval is pointwise: each entry lies between its own ends with the stated probability.

    Attributes:
        mean: the posterior mean.
        lower, upper: the quantiles at (1 − level) / 2 and (1 + level) / 2.

    >>> import numpy as np
    >>> mean, lower, upper = Band.of(np.arange(101), level=0.5)
    >>> float(mean), float(lower), float(upper)
    (50.0, 25.0, 75.0)
    """

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, draws: np.ndarray, level: float) -> "Band":
        """The band of draws that lie along the first axis."""
        return cls(draws.mean(0), *np.quantile(draws, checks.level(level), axis=0))
