"""Gaussian clusters with full covariance, under a normal-inverse-Wishart prior.

With z = (1, x), prior and data add up in one moment matrix M = M₀ + Σ z zᵀ. Its first pivot is the
posterior kappa, and the product of the others is the determinant of the posterior scale.
"""

import dataclasses
import math
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core import checks
from dpjax.core.linalg import Factor, add_up, lead, log_product, packed_outer
from dpjax.core.random import Noise
from dpjax.core.special import half_step_ratio_squared, log_rising
from dpjax.families import scales
from dpjax.families.base import Family, Parameters, Standardized

_MOST_COLUMNS = 128


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Gaussian(Family):
    """Σ ~ inverse-Wishart(df, scale), μ | Σ ~ N(mean, Σ / kappa) and x ~ N(μ, Σ).

    Arguments are in the data's own units: `mean` is (d,) and `scale` is (d, d). Those left out are
    set from the data, in a way that does not depend on its units. `resolution` is the step that
    each column was rounded to; it is detected when `scale` is left out, and is otherwise 0.
    """

    mean: Any = None
    kappa: Any = None
    df: Any = None
    scale: Any = None
    resolution: Any = None

    def complete(self, data: np.ndarray) -> Self:
        d = data.shape[1]
        if d > _MOST_COLUMNS:
            raise ValueError(f"Gaussian takes up to {_MOST_COLUMNS} columns; use DiagonalGaussian")
        df = checks.positive_number("df", d + 2 if self.df is None else self.df)
        if df <= d - 1:
            raise ValueError(f"df must exceed d - 1 = {d - 1}, got {df:g}")
        resolution, mean, kappa, within = default_prior(self, data, correlated=True)
        mean = checks.finite("mean", mean)
        if mean.shape != (d,):
            raise ValueError(f"mean must have shape ({d},) to match the data, got {mean.shape}")
        scale = np.diag(within * df) if self.scale is None else self.scale
        scale = checks.covariance("scale", scale, d)
        return dataclasses.replace(
            self, mean=mean, kappa=kappa, df=df, scale=scale, resolution=resolution
        )

    def standardize(self, data: np.ndarray) -> Standardized:
        x, shift, unit = working_units(data, self.resolution, np.diag(self.scale) / self.df)
        mean, scale = (self.mean - shift) / unit, self.scale / np.outer(unit, unit)
        family = dataclasses.replace(self, mean=mean, scale=scale, resolution=None)
        return Standardized(family, x, shift, unit)

    def fits_float32(self, x: np.ndarray) -> bool:
        largest = np.square(x).sum(0).max() + self.kappa * np.square(self.mean).max()
        return sums_fit_float32(largest, np.linalg.eigvalsh(self.scale)[0], self.df + len(x))

    def statistics(self, x: Array) -> Array:
        return packed_outer(with_one(x))

    def log_marginal(self, stats: Array) -> Array:
        d, n = len(self.mean), stats[0]
        prior = Factor(self._prior_moments()).pivots
        posterior = self._factor(stats).pivots
        log_det_change = add_up(
            jnp.log(p / q) for p, q in zip(posterior[1:], prior[1:], strict=True)
        )
        log_det = add_up(jnp.log(q) for q in prior[1:]) + log_det_change
        halves = (self.df - lead(np.arange(d), stats)) / 2
        return (
            add_up(log_rising(halves, n / 2))
            - self.df / 2 * log_det_change
            - n / 2 * (log_det + d * math.log(math.pi))
            - d / 2 * jnp.log(posterior[0] / self.kappa)
        )

    def log_predictive(self, stats: Array, x: Array) -> Array:
        """The multivariate Student t density."""
        d, df, factor = len(self.mean), self.df + stats[0], self._factor(stats)
        shrink = factor.pivots[0] / (factor.pivots[0] + 1)
        distance = add_up(factor.squares([1.0, *x])[1:]) * shrink
        # Γ((df + 1) / 2)² / Γ((df + 1 − d) / 2)², as one factor of moderate size for each column.
        gammas = [(df - 1) / 2 - j // 2 for j in range(d - d % 2)]
        gammas += [half_step_ratio_squared((df + 1 - d) / 2)] * (d % 2)
        height = [
            g * (shrink / math.pi) / p for g, p in zip(gammas, factor.pivots[1:], strict=True)
        ]
        return (log_product(height) - (df + 1) * jnp.log(1 + distance)) / 2

    def draw(self, noise: Noise, stats: Array) -> Parameters:
        d = len(self.mean)
        dfs = self.df + stats[0] - lead(np.arange(d)[::-1].copy(), stats)
        return draw_whitener(noise, self._factor(stats), dfs)

    def natural(self, parameters: Parameters) -> Array:
        return whitener_natural(parameters)

    def marginal(self, column: int) -> Family:
        own, df = [column], self.df - len(self.mean) + 1
        scale, resolution = self.scale[np.ix_(own, own)], self.resolution[own]
        return dataclasses.replace(
            self, mean=self.mean[own], df=df, scale=scale, resolution=resolution
        )

    def describe(self, parameters: Parameters, units: Standardized) -> Parameters:
        root, mean = _root_and_mean(parameters)
        root = root * units.scale[:, None]
        return {
            "mean": (mean * units.scale + units.shift).T,
            "covariance": np.moveaxis(root @ root.mT, 0, -1),
        }

    def simulate(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        root, mean = _root_and_mean(parameters)
        return (mean + np.einsum("bij,bj->bi", root, rng.standard_normal(mean.shape))).T

    def _prior_moments(self) -> Array:
        z = with_one(jnp.asarray(self.mean))
        padded = jnp.pad(jnp.asarray(self.scale), ((1, 0), (1, 0)))
        rows = [padded[i, : i + 1] for i in range(len(z))]
        return self.kappa * packed_outer(z) + jnp.concatenate(rows)

    def _factor(self, stats: Array) -> Factor:
        return Factor(stats + lead(self._prior_moments(), stats))


def with_one(x: Array) -> Array:
    """z = (1, x)."""
    return jnp.concatenate([jnp.ones((1, *x.shape[1:]), x.dtype), x])


def draw_whitener(noise: Noise, factor: Factor, dfs: Array) -> Parameters:
    """Draw the matrix W for which W z is standard normal, by Bartlett's decomposition.

    Row r of W is the regression of one of the last `len(dfs)` entries of z on those before it,
    divided by its residual standard deviation.
    """
    rows, size = len(dfs), factor.size
    own = size - rows + np.arange(rows)
    log_chi = (noise.log_gamma(dfs / 2) + math.log(2)) / 2
    starts = np.cumsum(own) - own
    normals = noise.normal((int(own.sum()), *dfs.shape[1:]))
    below = normals[np.minimum(starts + np.arange(size)[:, None], len(normals) - 1)]
    chi = jnp.exp(log_chi)
    columns = [
        (lead(j < own, dfs) * below[j] + lead(j == own, dfs) * chi) * lax.rsqrt(factor.pivots[j])
        for j in range(size)
    ]
    log_pivots = add_up(jnp.log(pivot) for pivot in factor.pivots[size - rows :])
    whitener = jnp.stack(factor.backward(columns), 1)
    return {"whitener": whitener, "log_det": add_up(log_chi) - log_pivots / 2}


def whitener_natural(parameters: Parameters) -> Array:
    """η for the packed statistics z zᵀ, from log p(x) = log_det − |W z|² / 2 + constant."""
    whitener = parameters["whitener"]
    rows, size = whitener.shape[:2]
    left, right = np.tril_indices(size)
    gram = add_up(whitener[:, left] * whitener[:, right])
    constant = parameters["log_det"] - rows / 2 * math.log(2 * math.pi)
    return lead(left == 0, gram) * constant - lead(np.where(left == right, 0.5, 1), gram) * gram


def default_prior(
    family: Any, data: np.ndarray, correlated: bool
) -> tuple[np.ndarray, Any, float, Any]:
    """The resolution, mean, kappa and within-group variances: as given, or from the data."""
    resolution, mean, kappa, within = family.resolution, family.mean, family.kappa, None
    if resolution is None:
        resolution = scales.rounding_steps(data) if family.scale is None else 0.0
    resolution = checks.per_column(
        "resolution", np.abs(checks.finite("resolution", resolution)), data.shape[1]
    )
    if mean is None or kappa is None or family.scale is None:
        found = scales.group_scales(scales.spread_ties(data, resolution))
        mean = found.centre if mean is None else mean
        # A new cluster costs about kappa^(d/2), so few columns need a lower kappa to keep stray
        # points from forming groups.
        kappa = found.kappa / 10 * 0.05 ** (1 / data.shape[1]) if kappa is None else kappa
        within = 0.75 * found.within * (found.independence if correlated else 1)
    return resolution, mean, checks.positive_number("kappa", kappa), within


def working_units(
    data: np.ndarray, resolution: np.ndarray, prior_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The data centred and scaled in float64, with the shift and the scale."""
    shift, spread = scales.centre_and_spread(data)
    unit = np.where(np.ptp(data, axis=0) > 0, spread, np.sqrt(prior_variance))
    return (scales.spread_ties(data, resolution) - shift) / unit, shift, unit


def sums_fit_float32(largest_sum: float, smallest_scale: float, df: float) -> bool:
    """Whether float32 rounding of a sum of squares is negligible beside the prior's scale."""
    return largest_sum < 3e4 * smallest_scale and smallest_scale < 1e6 and df < 2e4


def _root_and_mean(parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """A square root of Σ, and μ, with the batch first."""
    whitener = np.moveaxis(parameters["whitener"], -1, 0)
    root = np.linalg.inv(whitener[..., 1:])
    return root, -(root @ whitener[..., :1])[..., 0]
