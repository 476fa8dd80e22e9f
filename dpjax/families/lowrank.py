"""Gaussian clusters that differ in a few directions, for wide tables of correlated columns."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.columns.subspace import SubspaceColumns
from dpjax.core.device import contract, is_wide
from dpjax.core.fusion import stored
from dpjax.core.linalg import add_up, lead, sum_rows
from dpjax.core.random import Noise
from dpjax.families.base import Family, Parameters
from dpjax.families.gaussian import Gaussian


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LowRankGaussian(SubspaceColumns, Family):
    """Normal clusters that differ in only a few directions, for wide tables of correlated columns.

        z = (x − centre) / noise        basisᵀ z ~ a cluster of the family `scores`

    In all other directions z is standard normal in every cluster. Give all of `centre`, `noise`
    and `basis`, or none. dpjax then takes the principal components that stand out from the noise,
    and any columns that fall into parts by themselves. Cells must be complete.

    Args:
        centre: a number or (d,), in the data's units.
        noise: each column's standard deviation outside those directions; a number or (d,).
        basis: (d, rank), with orthonormal columns.
        scores: a `Gaussian` in `rank` columns. What it leaves out is set from the data.

    >>> import dpjax, jax, numpy as np
    >>> direction, data = np.array([0.6, 0, 0.8]), np.random.default_rng(0).normal(size=(20, 3))
    >>> data[12:] += 12 * direction
    >>> scores = dpjax.Gaussian(mean=[6.0], kappa=0.05, df=3, scale=[[3.0]])
    >>> family = dpjax.LowRankGaussian(centre=0, noise=1, basis=direction[:, None], scores=scores)
    >>> np.bincount(dpjax.fit_mixture(jax.random.key(0), data, family=family).partition()).tolist()
    [12, 8]
    """

    centre: Any = None
    noise: Any = None
    basis: Any = None
    scores: Any = dataclasses.field(default_factory=Gaussian)

    def project(self, x: Array) -> Array:
        """The scores of standardised rows."""
        basis = jnp.asarray(self.basis, x.dtype)
        if is_wide() or x[0].size > 32:
            return contract("jr,j...->r...", basis, x)
        return stored(sum_rows(lambda line, value: lead(line, x) * value, basis, x))

    def statistics(self, x: Array) -> Array:
        return jnp.asarray(self.scores.statistics(self.project(x)))

    def log_base(self, x: Array) -> Array:
        rest = len(x) - self.basis.shape[1]
        return (add_up(self.project(x) ** 2) - add_up(x**2) - rest * math.log(2 * math.pi)) / 2

    def log_marginal(self, stats: Array) -> Array:
        return jnp.asarray(self.scores.log_marginal(stats))

    def log_predictive(self, stats: Array, x: Array) -> Array:
        return jnp.asarray(self.scores.log_predictive(stats, self.project(x)))

    def summarize(self, stats: Array) -> Any:
        return self.scores.summarize(stats)

    def predictive(self, x: Array) -> Callable[[Any], Array]:
        return self.scores.predictive(self.project(x))

    def expected_natural(self, stats: Array) -> Array:
        return jnp.asarray(self.scores.expected_natural(stats))

    def draw(self, noise: Noise, stats: Array) -> Parameters:
        return dict(self.scores.draw(noise, stats))

    def natural(self, parameters: Parameters) -> Array:
        return jnp.asarray(self.scores.natural(parameters))

    def simulate(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        scores = self.scores.simulate(rng, parameters)
        rest = rng.standard_normal((len(self.basis), scores.shape[1]))
        return np.asarray(rest + self.basis @ (scores - self.basis.T @ rest))
