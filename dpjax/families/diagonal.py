"""Gaussian clusters with independent columns, for tables with hundreds of them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.columns.continuous import SeparateColumns
from dpjax.core.linalg import add_up, lead, sum_rows
from dpjax.core.random import Noise
from dpjax.core.special import half_step_ratio_squared, log, log_rising
from dpjax.families.base import Block, Family, Parameters, Student, with_one


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class DiagonalGaussian(SeparateColumns, Family):
    """Normal clusters whose columns are independent, for tables with very many columns.

        σ² ~ inverse-gamma(df / 2, scale / 2)      μ | σ² ~ N(mean, σ² / kappa)      x ~ N(μ, σ²)

    Every column of every cluster has its own μ and σ². A group with correlated columns takes
    several such clusters. What you leave out is set from the data.

    Args:
        mean: the centre of the clusters' means, in the data's units; a number or (d,).
        kappa: the prior mean's weight, in rows.
        df: the prior variance's weight, in rows; by default 3.
        scale: a number or (d,). A typical cluster has the variance scale / df.
        resolution, censored, bounds, levels: as for `Gaussian`.

    >>> import dpjax, jax, numpy as np
    >>> data = np.random.default_rng(0).normal(size=(20, 3))
    >>> data[12:] += 8
    >>> family = dpjax.DiagonalGaussian(mean=4.0, kappa=0.05, df=3, scale=3.0)
    >>> np.bincount(dpjax.fit_mixture(jax.random.key(0), data, family=family).partition()).tolist()
    [12, 8]
    """

    mean: Any = None
    kappa: Any = None
    df: Any = None
    scale: Any = None

    takes_lanes: ClassVar[bool] = True

    def statistics(self, x: Array) -> Array:
        """(1, x, x²), as products of the entries of (1, x)."""
        z, columns = with_one(x), np.arange(1, len(x) + 1)
        return z[np.r_[0, columns, columns]] * z[np.r_[0, 0 * columns, columns]]

    def log_marginal(self, stats: Array) -> Array:
        n, (kappa, df, _, scale) = stats[0], self._posterior(stats)
        prior_scale = lead(self.scale, stats)
        shared = log_rising(self.df / 2, n / 2) - jnp.log(kappa / self.kappa) / 2
        own = df * log(scale / prior_scale) + n * jnp.log(math.pi * prior_scale)
        return len(self.mean) * shared - add_up(own) / 2

    def summarize(self, stats: Array) -> tuple[Array, Array, Array, Array]:
        """A Student t in each column: log height − power × Σ log(1 + weight (x − mean)²)."""
        kappa, df, mean, scale = self._posterior(stats)
        weight = kappa / (kappa + 1) / scale
        shared = len(self.mean) * log(half_step_ratio_squared(df / 2) / math.pi)
        return (shared + sum_rows(log, weight)) / 2, (df + 1) / 2, mean, weight

    def predictive(self, x: Array) -> Callable[[Any], Array]:
        def log_density(summary: Any) -> Array:
            height, power, *columns = summary
            return height - power * sum_rows(lambda m, w, x: log(1 + w * (x - m) ** 2), *columns, x)

        return log_density

    def draw(self, noise: Noise, stats: Array) -> Parameters:
        kappa, df, mean, scale = self._posterior(stats)
        log_precision = noise.log_gamma(jnp.broadcast_to(df / 2, mean.shape)) - log(scale / 2)
        root = jnp.exp(log_precision / 2)
        offset = root * mean + noise.normal(mean.shape) / jnp.sqrt(kappa)  # μ / σ
        return {"log_precision": log_precision, "offset": offset}

    def natural(self, parameters: Parameters) -> Array:
        log_precision, offset = parameters["log_precision"], parameters["offset"]
        root = jnp.exp(log_precision / 2)
        constant = add_up(log_precision - offset**2 - math.log(2 * math.pi)) / 2
        return jnp.concatenate([constant[None], root * offset, -(root**2) / 2])

    def simulate(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        return rng.normal(parameters["offset"]) * np.exp(-parameters["log_precision"] / 2)

    def blocks(self, num_columns: int) -> list[Block]:
        return [
            Block(np.array([j - 1]), np.array([[0, j], [j, num_columns + j]]))
            for j in range(1, num_columns + 1)
        ]

    def students(self, summary: Any) -> list[Student]:
        _, power, means, weights = summary
        return [
            Student(np.array([[1 + w * m * m, -w * m], [-w * m, w]]), power)
            for m, w in zip(means, weights, strict=True)
        ]

    def _posterior(self, stats: Array) -> tuple[Array, Array, Array, Array]:
        d, prior_mean = len(self.mean), lead(self.mean, stats)
        kappa = self.kappa + stats[0]
        first = self.kappa * prior_mean + stats[1 : d + 1]
        second = lead(self.scale, stats) + self.kappa * prior_mean**2 + stats[d + 1 :]
        return kappa, self.df + stats[0], first / kappa, second - first * first / kappa
