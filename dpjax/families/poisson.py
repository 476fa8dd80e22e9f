"""Clusters of counts."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.columns.counts import CountColumns
from dpjax.columns.discrete import MISSING
from dpjax.core.fusion import concatenated, stored
from dpjax.core.linalg import add_up, lead, sum_rows
from dpjax.core.random import Noise
from dpjax.core.special import log, log1p, log_gamma, log_rising
from dpjax.families.base import Family, Parameters, with_one


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Poisson(CountColumns, Family):
    """Clusters of counts. Every column of every cluster has its own mean λ.

        λ ~ Gamma(shape, rate)      x ~ Poisson(λ)

    Cells are whole numbers from 0, or missing.

    Args:
        shape: a number or (d,). The default of 1 makes λ exponential.
        rate: a number or (d,). By default the prior mean of λ is about the column's mean.

    >>> import dpjax, jax
    >>> counts = [[0, 21], [2, 25], [1, 18], [1, 22], [30, 2], [27, 0], [33, 1]]
    >>> dpjax.fit_mixture(jax.random.key(0), counts, family=dpjax.Poisson()).partition().tolist()
    [0, 0, 0, 0, 1, 1, 1]
    """

    shape: Any = 1.0
    rate: Any = None

    takes_lanes: ClassVar[bool] = True

    def statistics(self, x: Array) -> Array:
        return with_one(concatenated([jnp.maximum(x, 0), 1 - _seen(x)]) if self.has_gaps else x)

    def log_base(self, x: Array) -> Array:
        return -add_up(log_gamma(jnp.maximum(x, 0) + 1))

    def log_marginal(self, stats: Array) -> Array:
        shape, rate = lead(self.shape, stats), lead(self.rate, stats)
        n, total = self.observed(stats, len(rate)), stats[1 : 1 + len(rate)]
        return add_up(log_rising(shape, total) - shape * log1p(n / rate) - total * log(rate + n))

    def summarize(self, stats: Array) -> tuple[Array, Array, Array]:
        """A negative binomial in each column. Without gaps, the columns' terms at 0 are summed."""
        shape, rate = self._posterior(stats)
        if self.has_gaps:
            return -shape * log1p(1 / rate), shape, log1p(rate)
        return -sum_rows(lambda a, b: a * log1p(1 / b), shape, rate), shape, log1p(rate)

    def predictive(self, x: Array) -> Callable[[Any], Array]:
        counts = jnp.maximum(x, 0) if self.has_gaps else x

        def log_probability(summary: Any) -> Array:
            at_zero, shape, decay = summary
            at_zero = sum_rows(jnp.multiply, at_zero, _seen(x)) if self.has_gaps else at_zero
            rising = stored(log_rising(stored(shape), counts))
            return at_zero + sum_rows(lambda r, c, x: r - c * x, rising, decay, counts)

        return log_probability

    def draw(self, noise: Noise, stats: Array) -> Parameters:
        shape, rate = self._posterior(stats)
        return {"log_rate": noise.log_gamma(shape) - log(rate)}

    def natural(self, parameters: Parameters) -> Array:
        log_rate = parameters["log_rate"]
        rate = jnp.exp(log_rate)
        return jnp.concatenate([-add_up(rate)[None], log_rate] + [rate] * self.has_gaps)

    def simulate(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        return np.asarray(rng.poisson(np.exp(parameters["log_rate"])))

    def _posterior(self, stats: Array) -> tuple[Array, Array]:
        d = len(self.rate)
        shape = lead(self.shape, stats) + stats[1 : 1 + d]
        return shape, lead(self.rate, stats) + self.observed(stats, d)


def _seen(x: Array) -> Array:
    return (x != MISSING).astype(x.dtype)
