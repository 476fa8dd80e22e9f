"""Clusters that are linear regressions: density regression of the last column on the others."""

import dataclasses
import math
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core import checks
from dpjax.core.linalg import Factor, add_up, lead, packed_index, packed_outer
from dpjax.core.random import Noise
from dpjax.core.special import half_step_ratio_squared, log_rising
from dpjax.families import scales
from dpjax.families.base import Family, Parameters, Standardized, static
from dpjax.families.diagonal import DiagonalGaussian
from dpjax.families.gaussian import (
    draw_whitener,
    sums_fit_float32,
    whitener_natural,
    with_one,
    working_units,
)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LinearRegression(Family):
    """y ~ N(b₀ + b · x, σ²) in each cluster, where y is the last column and x the others.

    The prior is on standardised columns, so it has no units: σ² ~ inverse-gamma(df / 2, scale / 2)
    and b | σ² ~ N(0, σ² I / kappa). With ``covariates="gaussian"`` each cluster also has its own
    independent normal covariates, so a cluster's weight depends on x and curved relations can be
    followed. With ``"fixed"`` the weights are the same everywhere, and densities are of y given x.
    """

    kappa: Any = 0.02
    df: Any = 3.0
    scale: Any = 0.1
    covariates: str = static("gaussian")
    resolution: Any = None

    def complete(self, data: np.ndarray) -> Self:
        if data.shape[1] < 2:
            raise ValueError("LinearRegression needs at least two columns: x, and last y")
        checks.choice("covariates", self.covariates, ("gaussian", "fixed"))
        resolution = self.resolution
        if resolution is None:
            resolution = np.append(np.zeros(data.shape[1] - 1), scales.rounding_steps(data[:, -1:]))
        return dataclasses.replace(
            self,
            kappa=checks.positive_number("kappa", self.kappa),
            df=checks.positive_number("df", self.df),
            scale=checks.positive_number("scale", self.scale),
            resolution=checks.per_column(
                "resolution", checks.finite("resolution", resolution), data.shape[1]
            ),
        )

    def standardize(self, data: np.ndarray) -> Standardized:
        return Standardized(self, *working_units(data, self.resolution, np.ones(data.shape[1])))

    def log_jacobian(self, scale: np.ndarray) -> float:
        return -float(np.log(scale if self.covariates == "gaussian" else scale[-1:]).sum())

    def fits_float32(self, x: np.ndarray) -> bool:
        largest = np.square(x).sum(0).max()
        return sums_fit_float32(largest, min(self.kappa, self.scale), self.df + len(x))

    def statistics(self, x: Array) -> Array:
        return packed_outer(with_one(x))

    def log_marginal(self, stats: Array) -> Array:
        n, pivots = stats[0], self._factor(stats).pivots
        response = (
            log_rising(self.df / 2, n / 2)
            - add_up(jnp.log(pivot / self.kappa) for pivot in pivots[:-1]) / 2
            - (self.df + n) / 2 * jnp.log(pivots[-1] / self.scale)
            - n / 2 * jnp.log(math.pi * self.scale)
        )
        if self.covariates == "fixed":
            return response
        return response + self._covariate_family().log_marginal(stats[self._covariate_rows()])

    def log_predictive(self, stats: Array, x: Array) -> Array:
        df, factor = self.df + stats[0], self._factor(stats)
        *leverage, error = factor.squares([1.0, *x])
        widening = 1 + add_up(leverage)
        height = half_step_ratio_squared(df / 2) / (math.pi * factor.pivots[-1] * widening)
        response = (jnp.log(height) - (df + 1) * jnp.log(1 + error / widening)) / 2
        return response + self._log_covariate_density(stats, x)

    def response_mean(self, stats: Array, x: Array) -> tuple[Array, Array]:
        """For one cluster: E[y | x], and the log density of x, which scales its weight."""
        residual = self._factor(stats).forward([1.0, *x[:-1], 0.0])[-1]
        return -residual, self._log_covariate_density(stats, x) + jnp.zeros_like(residual)

    def draw(self, noise: Noise, stats: Array) -> Parameters:
        line = draw_whitener(noise, self._factor(stats), self.df + stats[:1])
        if self.covariates == "fixed":
            return line
        return line | self._covariate_family().draw(noise, stats[self._covariate_rows()])

    def natural(self, parameters: Parameters) -> Array:
        natural = whitener_natural(parameters)
        if self.covariates == "fixed":
            return natural
        rows = self._covariate_rows()
        source, used = np.zeros(len(natural), int), np.isin(np.arange(len(natural)), rows)
        source[rows] = np.arange(len(rows))
        return natural + lead(used, natural) * self._covariate_family().natural(parameters)[source]

    def describe(self, parameters: Parameters, units: Standardized) -> Parameters:
        line = parameters["whitener"][0]
        sd = units.scale[-1] / line[-1]
        slopes = -line[1:-1] * sd / units.scale[:-1, None]
        intercept = units.shift[-1] - line[0] * sd - units.shift[:-1] @ slopes
        return {"intercept": intercept, "slopes": slopes, "noise_variance": sd**2}

    def simulate(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        if self.covariates == "fixed":
            raise ValueError("with covariates='fixed' there is no model of x to draw from")
        x, line = self._covariate_family().simulate(rng, parameters), parameters["whitener"][0]
        y = (rng.standard_normal(x.shape[1]) - line[0] - (line[1:-1] * x).sum(0)) / line[-1]
        return np.vstack([x, y])

    def _factor(self, stats: Array) -> Factor:
        rows, columns = np.tril_indices(len(self.resolution) + 1)
        last = (rows == columns) & (rows == rows.max())
        ridge = lead((rows == columns) & ~last, stats) * self.kappa + lead(last, stats) * self.scale
        return Factor(stats + ridge)

    def _log_covariate_density(self, stats: Array, x: Array) -> Any:
        if self.covariates == "fixed":
            return 0.0
        rows = jnp.stack([stats[row] for row in self._covariate_rows()])
        return self._covariate_family().log_predictive(rows, x[:-1])

    def _covariate_family(self) -> DiagonalGaussian:
        ones = jnp.ones(len(self.resolution) - 1, jnp.result_type(self.kappa))
        return DiagonalGaussian(mean=0 * ones, kappa=0.1, df=3.0, scale=0.5 * ones)

    def _covariate_rows(self) -> np.ndarray:
        """Where 1, x and x² lie among the statistics."""
        index = range(1, len(self.resolution))
        return np.array(
            [0, *(packed_index(j, 0) for j in index), *(packed_index(j, j) for j in index)]
        )
