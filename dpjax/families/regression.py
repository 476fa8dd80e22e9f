"""Clusters that are linear regressions: density regression of the last column on the others."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.columns.regression import RegressionColumns
from dpjax.core.fusion import concatenated, stacked
from dpjax.core.linalg import (
    add_up,
    kept_definite,
    lead,
    log_pivots,
    packed_index,
    packed_outer,
    quadratic_weights,
    sum_rows,
    sweep_out,
    unpack,
)
from dpjax.core.random import Noise
from dpjax.core.special import half_step_ratio_squared, log, log_rising
from dpjax.families.base import Block, Family, Parameters, Student, static, symmetric, with_one
from dpjax.families.categorical import Categorical
from dpjax.families.diagonal import DiagonalGaussian
from dpjax.families.whitener import draw_whitener, whitener_natural

_PSEUDOCOUNT = 0.5  #: low enough that a cluster can keep to a few of the tied values


class _Line(NamedTuple):
    """A cluster's Student t for y given x, and its summaries of x if that is modelled."""

    coefficients: Array
    leverage: Array  #: the weights of (1, x) (1, x)ᵀ in the variance of the fitted value
    squares: Array  #: the residual sum of squares, with the prior's
    height: Array
    df: Array
    covariates: Any


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LinearRegression(RegressionColumns, Family):
    """Clusters that are straight lines, where y is the table's last column and x the others.

        σ² ~ inverse-gamma(df / 2, scale / 2)      b | σ² ~ N(0, σ² I / kappa)
        y ~ N(b₀ + b · x, σ²)

    The prior is on standardised columns, so it has no units. The covariates must be complete, but y
    may be missing. `MixtureFit.predict_response` gives the posterior mean of y at new x.

    Args:
        kappa: the smaller it is, the more freely the intercepts and slopes vary.
        df, scale: a typical cluster's noise variance is scale / df of the variance of y.
        covariates: with "gaussian", each cluster also has its own independent normal law for x. Its
            weight then depends on x, so that several lines can follow a curve. With "fixed" the
            weights are the same everywhere, and densities are of y given x.
        resolution: the step to which y was rounded.
        levels: for each covariate None, or its few tied values, as for a dose. Such a covariate is
            categorical within a cluster, and a new x is weighted like the nearest of its values.
            This and `resolution` are detected if `resolution` is left out.

    >>> import dpjax, jax, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(-3, 3, (60, 2))
    >>> table = np.column_stack([x, rng.normal(abs(x[:, 0]), 0.1)])
    >>> fit = dpjax.fit_mixture(jax.random.key(0), table, family=dpjax.LinearRegression())
    >>> fit.predict_response([[-2, 0], [1, 0], [2, 0]]).round().tolist()
    [2.0, 1.0, 2.0]
    """

    kappa: Any = 0.02
    df: Any = 3.0
    scale: Any = 0.1
    covariates: str = static("gaussian")
    resolution: Any = None
    levels: Any = static(None)

    takes_lanes: ClassVar[bool] = True

    def statistics(self, x: Array) -> Array:
        """z zᵀ, and then those of the tied covariates' categories."""
        moments = packed_outer(with_one(x))
        if not self.levels:
            return moments
        model, _, inputs = self._covariate_models()[-1]
        return concatenated([moments, model.statistics(inputs(x))])

    def log_marginal(self, stats: Array) -> Array:
        n, logs = stats[0], log_pivots(self._moments(stats))
        response = (
            log_rising(self.df / 2, n / 2)
            - add_up(logs[:-1] - jnp.log(self.kappa)) / 2
            - (self.df + n) / 2 * (logs[-1] - jnp.log(self.scale))
            - n / 2 * jnp.log(math.pi * self.scale)
        )
        return sum(
            (m.log_marginal(stats[rows]) for m, rows, _ in self._covariate_models()), response
        )

    def summarize(self, stats: Array) -> _Line:
        size = len(self.resolution)
        swept, split = sweep_out(self._moments(stats), size)[0], packed_index(size, 0)
        covariates = [model.summarize(stats[rows]) for model, rows, _ in self._covariate_models()]
        df, squares = self.df + stats[0], swept[-1]
        height = half_step_ratio_squared(df / 2) / (math.pi * squares)
        leverage = -quadratic_weights(swept[:split])
        return _Line(swept[split:-1], leverage, squares, height, df, covariates)

    def predictive(self, x: Array) -> Callable[[Any], Array]:
        response, features = self.response(x), packed_outer(with_one(x[:-1]))

        def log_density(line: _Line) -> Array:
            log_weight, mean = response(line)
            widening = 1 + jnp.maximum(sum_rows(jnp.multiply, line.leverage, features), 0)
            error = (x[-1] - mean) ** 2 / (line.squares * widening)
            return log_weight + (log(line.height / widening) - (line.df + 1) * log(1 + error)) / 2

        return log_density

    def response(self, x: Array) -> Callable[[Any], tuple[Array, Array]]:
        """From a cluster's summary: the log density of x, which scales its weight, and E[y | x]."""
        z, each = with_one(x[:-1]), [m.predictive(own(x)) for m, _, own in self._covariate_models()]

        def terms(line: _Line) -> tuple[Array, Array]:
            mean = sum_rows(jnp.multiply, line.coefficients, z)
            logs = [density(own) for density, own in zip(each, line.covariates, strict=True)]
            return add_up(logs) if logs else jnp.zeros_like(mean), mean

        return terms

    def draw(self, noise: Noise, stats: Array) -> Parameters:
        parameters = draw_whitener(noise, self._moments(stats), self.df + stats[:1])
        for model, rows, _ in self._covariate_models():
            parameters |= model.draw(noise, stats[rows])
        return parameters

    def natural(self, parameters: Parameters) -> Array:
        natural = whitener_natural(parameters)
        for model, rows, _ in self._covariate_models():
            if isinstance(model, Categorical):
                return jnp.concatenate([natural, model.natural(parameters)])
            source, used = np.zeros(len(natural), int), np.isin(np.arange(len(natural)), rows)
            source[rows] = np.arange(len(rows))
            natural += lead(used, natural) * model.natural(parameters)[source]
        return natural

    def simulate(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        if self.covariates == "fixed":
            raise ValueError("with covariates='fixed' there is no model of x to draw from")
        line = parameters["whitener"][0]
        x = np.empty_like(line[1:-1])
        for model, _, _ in self._covariate_models():
            drawn = model.simulate(rng, parameters)
            if isinstance(model, Categorical):
                for (j, values), codes in zip(self._tied().items(), drawn, strict=True):
                    x[j] = values[codes]
            else:
                x[self.normal_covariates()] = drawn
        y = (rng.standard_normal(x.shape[1]) - line[0] - (line[1:-1] * x).sum(0)) / line[-1]
        return np.vstack([x, y])

    def blocks(self, num_columns: int) -> list[Block]:
        return [Block.packed(num_columns)]

    def students(self, summary: Any) -> list[Student]:
        """It holds for a latent response: (y − b · z)² + squares × (1 + leverage)."""
        error = np.concatenate([-summary.coefficients, np.ones_like(summary.df)[None]])
        form = error[:, None] * error / summary.squares
        form[:-1, :-1] += symmetric(unpack(summary.leverage))
        form[0, 0] += 1
        return [Student(form, (summary.df + 1) / 2)]

    def _moments(self, stats: Array) -> Array:
        rows, columns = np.tril_indices(len(self.resolution) + 1)
        last = (rows == columns) & (rows == rows.max())
        ridge = lead((rows == columns) & ~last, stats) * self.kappa + lead(last, stats) * self.scale
        return kept_definite(stats[: len(rows)] + ridge)

    def _tied(self) -> dict[int, np.ndarray]:
        return {j: np.array(own) for j, own in enumerate(self.levels or ()) if own}

    def _covariate_models(self) -> list[tuple[Family, np.ndarray, Callable[[Array], Array]]]:
        """The families of x: each, where its statistics lie, and its input from a row."""
        models: list[tuple[Family, np.ndarray, Callable[[Array], Array]]] = []
        if len(own := np.array(self.normal_covariates())):
            ones = jnp.ones(len(own), jnp.result_type(self.kappa))
            rows = [0, *(packed_index(j, 0) for j in own + 1), *map(packed_index, own + 1, own + 1)]
            normal = DiagonalGaussian(mean=0 * ones, kappa=0.1, df=3.0, scale=0.5 * ones)
            models.append((normal, np.array(rows), lambda x: x[own]))
        if tied := self._tied():

            def nearest(x: Array) -> Array:
                edges = {j: lead((v[1:] + v[:-1]) / 2, x) for j, v in tied.items()}
                return stacked([(x[j] > own).sum(0).astype(x.dtype) for j, own in edges.items()])

            codes = tuple(tuple(range(len(values))) for values in tied.values())
            rows_ = packed_index(len(self.resolution) + 1, 0) + np.arange(1 + sum(map(len, codes)))
            models.append((Categorical(pseudocount=_PSEUDOCOUNT, categories=codes), rows_, nearest))
        return models
