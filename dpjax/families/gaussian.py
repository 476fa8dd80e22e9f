"""Gaussian clusters with full covariance, under a normal-inverse-Wishart prior.

With z = (1, x), prior and data add up in one moment matrix M = M₀ + Σ z zᵀ. Its first pivot is the
posterior kappa, and the product of the others is the determinant of the posterior scale.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import digamma

from dpjax.columns.continuous import JointColumns
from dpjax.columns.whitener import root_and_mean
from dpjax.core.fusion import stored
from dpjax.core.linalg import (
    LARGEST_FUSED,
    Factor,
    add_up,
    kept_definite,
    lead,
    log_pivots,
    log_product,
    pack,
    packed_outer,
    quadratic_weights,
    sum_rows,
    sweep_out,
    unpack,
)
from dpjax.core.random import Noise
from dpjax.core.special import half_step_ratio_squared, log, log_rising
from dpjax.families.base import Block, Family, Parameters, Student, symmetric, with_one
from dpjax.families.whitener import draw_whitener, whitener_natural


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Gaussian(JointColumns, Family):
    """Normal clusters, each with its own mean and full covariance.

        Σ ~ inverse-Wishart(df, scale)      μ | Σ ~ N(mean, Σ / kappa)      x ~ N(μ, Σ)

    This is the default for continuous columns. The prior is in the data's own units. What you leave
    out is set from the data, in a way that does not depend on those units. Cells may be missing.

    Args:
        mean: (d,), the centre of the clusters' means.
        kappa: the prior mean's weight, in rows. The clusters' means spread 1 / √kappa times as
            widely as the rows of one cluster.
        df: above d − 1. The larger it is, the more alike the clusters' covariances are.
        scale: (d, d). A typical cluster has the covariance scale / df.
        resolution: the step to which values were rounded; 0 takes them as exact.
        censored: (low, high), where a value stands for any at or beyond it. This and `resolution`
            are detected if `scale` and `resolution` are left out.
        bounds: (low, high), which no value can pass. The normal law, and so its prior, is then of
            the column's logarithm or logit.
        levels: for each column None, or the values of an ordinal one in order. They stand for cells
            of width 1 around 0, 1, ..., of which the first and the last are open.

    Each of `resolution`, `censored` and `bounds` is given once for all columns, or as a list with
    an entry for each. None stands for no end.

    >>> import dpjax, jax
    >>> family = dpjax.Gaussian(mean=[5.0], kappa=0.01, df=3, scale=[[0.5]])
    >>> data = [0.8, 1.0, 1.1, 1.4, 8.9, 9.0, 9.3]
    >>> dpjax.fit_mixture(jax.random.key(0), data, family=family).partition().tolist()
    [0, 0, 0, 0, 1, 1, 1]
    """

    mean: Any = None
    kappa: Any = None
    df: Any = None
    scale: Any = None

    takes_lanes: ClassVar[bool] = True

    def statistics(self, x: Array) -> Array:
        return packed_outer(with_one(x))

    def log_marginal(self, stats: Array) -> Array:
        d, n = len(self.mean), stats[0]
        prior, posterior = log_pivots(self._prior_moments()), log_pivots(self._moments(stats))
        change = posterior - lead(prior, stats)
        log_det_change = add_up(change[1:])
        log_det = add_up(prior[1:]) + log_det_change
        halves = (self.df - lead(np.arange(d), stats)) / 2
        return (
            add_up(log_rising(halves, n / 2))
            - self.df / 2 * log_det_change
            - n / 2 * (log_det + d * math.log(math.pi))
            - d / 2 * change[0]
        )

    def log_predictive(self, stats: Array, x: Array) -> Array:
        """From a factor of M, for a third of the work of its inverse."""
        factor = Factor(self._moments(stats), LARGEST_FUSED)
        height, power, shrink = self._student(stats, factor.pivots)
        return height - power * log(shrink * (1 + factor.quadratic([1, *x])))

    def summarize(self, stats: Array) -> tuple[Array, Array, Array]:
        """The multivariate Student t density: log height − power × log(form · T(x))."""
        swept, pivots = sweep_out(self._moments(stats), len(self.mean) + 1)
        height, power, shrink = self._student(stats, pivots)
        form = (lead(np.arange(len(stats)) == 0, stats) - quadratic_weights(swept)) * shrink
        return height, power, form

    def predictive(self, x: Array) -> Callable[[Any], Array]:
        features = stored(self.statistics(x))

        def log_density(summary: Any) -> Array:
            height, power, form = summary
            return height - power * log(jnp.maximum(sum_rows(jnp.multiply, form, features), 1))

        return log_density

    def expected_natural(self, stats: Array) -> Array:
        """The gradient of the log marginal, in a form that compiles sooner."""
        d, df = len(self.mean), self.df + stats[0]
        swept, pivots = sweep_out(self._moments(stats), d + 1)
        columns = digamma((df - lead(np.arange(d), stats)) / 2) - jnp.log(math.pi * pivots[1:])
        constant = add_up(columns) + (df - d) / pivots[0]
        return (
            df * quadratic_weights(swept) + lead(np.arange(len(stats)) == 0, stats) * constant
        ) / 2

    def draw(self, noise: Noise, stats: Array) -> Parameters:
        d = len(self.mean)
        dfs = self.df + stats[0] - lead(np.arange(d)[::-1].copy(), stats)
        return draw_whitener(noise, self._moments(stats), dfs)

    def natural(self, parameters: Parameters) -> Array:
        return whitener_natural(parameters)

    def simulate(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        root, mean = root_and_mean(parameters)
        return (mean + np.einsum("bij,bj->bi", root, rng.standard_normal(mean.shape))).T

    def blocks(self, num_columns: int) -> list[Block]:
        return [Block.packed(num_columns)]

    def students(self, summary: Any) -> list[Student]:
        return [Student(symmetric(unpack(summary[2])), summary[1])]

    def _student(self, stats: Array, pivots: Any) -> tuple[Array, Array, Array]:
        """The log height, the power, and the factor of 1 + zᵀ M⁻¹ z in the predictive density."""
        d, df = len(self.mean), self.df + stats[0]
        shrink = pivots[0] / (pivots[0] + 1)
        # Γ((df + 1) / 2)² / Γ((df + 1 − d) / 2)², as one factor of moderate size for each column.
        gammas = (df - 1) / 2 - lead(np.arange(d) // 2, stats)
        if d % 2:
            odd = half_step_ratio_squared((df + 1 - d) / 2)
            gammas = jnp.where(lead(np.arange(d), stats) == d - 1, odd, gammas)
        if isinstance(pivots, list):  # kept apart, they stay in an accelerator's registers
            height = log_product([gammas[j] * (shrink / math.pi) / pivots[j + 1] for j in range(d)])
        else:
            height = sum_rows(log, gammas * (shrink / math.pi) / pivots[1:])
        return height / 2, (df + 1) / 2, shrink

    def _prior_moments(self) -> Array:
        padded = jnp.pad(jnp.asarray(self.scale), ((1, 0), (1, 0), (0, 0))[: self.scale.ndim])
        return self.kappa * packed_outer(with_one(jnp.asarray(self.mean))) + pack(padded)

    def _moments(self, stats: Array) -> Array:
        return kept_definite(stats + lead(self._prior_moments(), stats))
