"""Clusters of categorical or binary answers: latent class analysis."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.columns.categories import BinaryColumns, CategoryColumns
from dpjax.columns.discrete import MISSING
from dpjax.core.fusion import concatenated
from dpjax.core.linalg import add_up, lead, sum_rows
from dpjax.core.random import Noise
from dpjax.core.special import log, log_rising
from dpjax.families.base import Family, Parameters, static, with_one


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Categorical(CategoryColumns, Family):
    """Clusters of categorical answers, as in latent class analysis.

        p ~ Dirichlet(pseudocount, ..., pseudocount)      x ~ Categorical(p)

    Each column of each cluster has its own probabilities p. Cells may be numbers, text or missing.
    Groups show only in how answers go together, so one column alone cannot reveal any.

    Args:
        pseudocount: below 1 it favours clusters that keep to a few categories of each column.
        categories: a list for each column; by default the column's distinct values, sorted.
        unseen: "error" refuses any other value, and "missing" counts it as missing.

    >>> import dpjax, jax
    >>> answers = 12 * [["tea", "no", "bus"]] + 8 * [["coffee", "yes", "car"]]
    >>> answers += [["tea", "no", "bike"], ["water", "yes", "tram"]]
    >>> fit = dpjax.fit_mixture(jax.random.key(0), answers, family=dpjax.Categorical())
    >>> fit.predict([["tea", "no", "bus"], ["coffee", "yes", "car"]]).tolist()
    [0, 1]
    """

    pseudocount: Any = 1.0
    categories: Any = static(None)
    unseen: str = static("error")

    takes_lanes: ClassVar[bool] = True

    def statistics(self, x: Array) -> Array:
        column, code = self._layout()
        if self.has_gaps:
            column, code = np.r_[column, : len(x)], np.r_[code, [MISSING] * len(x)]
        return with_one((x[column] == lead(code, x)).astype(x.dtype))

    def log_marginal(self, stats: Array) -> Array:
        totals, counts = lead(self._sizes(), stats) * self.pseudocount, self._counts(stats)
        counts = log_rising(jnp.full_like(counts, self.pseudocount), counts)
        return add_up(counts) - add_up(log_rising(totals, self.observed(stats, len(totals))))

    def summarize(self, stats: Array) -> Array:
        """The log predictive probability is linear in T(x), with these weights."""
        totals = lead(self._sizes(), stats) * self.pseudocount
        totals += self.observed(stats, len(totals))
        weights = [-sum_rows(log, totals)[None], log(self.pseudocount + self._counts(stats))]
        return concatenated(weights + [log(totals)] * self.has_gaps)

    def predictive(self, x: Array) -> Callable[[Any], Array]:
        features = self.statistics(x)
        return lambda weights: sum_rows(jnp.multiply, weights, features)

    def draw(self, noise: Noise, stats: Array) -> Parameters:
        logs, sizes = noise.log_gamma(self.pseudocount + self._counts(stats)), self._sizes()
        column, _ = self._layout()
        level = np.arange(sizes.max())[:, None]
        grid = logs[np.minimum(np.cumsum(sizes) - sizes + level, len(logs) - 1)]
        present = (level < sizes).reshape(grid.shape[:2] + (1,) * (grid.ndim - 2))
        grid = jnp.where(present, grid, -jnp.inf)
        peak = grid.max(0)
        return {"log_probabilities": logs - (peak + jnp.log(add_up(jnp.exp(grid - peak))))[column]}

    def natural(self, parameters: Parameters) -> Array:
        logs = parameters["log_probabilities"]
        gaps = len(self.categories) * self.has_gaps
        return jnp.concatenate([jnp.zeros_like(logs[:1]), logs, jnp.zeros_like(logs[:gaps])])

    def simulate(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        sums = [p.cumsum(0) for p in self._by_column(parameters)]
        return np.stack([(s[:-1] < s[-1] * rng.random(s.shape[1])).sum(0) for s in sums])

    def _counts(self, stats: Array) -> Array:
        return stats[1 : 1 + self._sizes().sum()]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Bernoulli(BinaryColumns, Categorical):
    """Clusters of yes-or-no answers. Every column of every cluster has its own probability p.

        p ~ Beta(pseudocount, pseudocount)      x ~ Bernoulli(p)

    Cells are 0, 1 or missing.

    Args:
        pseudocount: below 1 it favours probabilities near 0 and 1. By default p is uniform.

    >>> import dpjax, jax, numpy as np
    >>> answers = 12 * [[1, 1, 0]] + 8 * [[0, 0, 1]]
    >>> fit = dpjax.fit_mixture(jax.random.key(0), answers, family=dpjax.Bernoulli())
    >>> np.bincount(fit.partition()).tolist()
    [12, 8]
    """
