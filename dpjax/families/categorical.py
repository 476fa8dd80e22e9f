"""Clusters of categorical or binary answers: latent class analysis."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core import checks
from dpjax.core.linalg import add_up, lead, sum_rows
from dpjax.core.random import Noise
from dpjax.core.special import log, log_rising
from dpjax.families.base import Family, Parameters, Standardized, static, with_one

_MOST_CATEGORIES = 1_000


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Categorical(Family):
    """In each column, probabilities ~ Dirichlet(pseudocount, ...) over its categories.

    Cells may be numbers or text. `categories` lists each column's; by default they are the
    column's distinct values, sorted.
    """

    pseudocount: Any = 1.0
    categories: Any = static(None)

    def for_table(self, cells: np.ndarray, columns: Sequence[str] | None) -> Self:
        categories = self.categories or self._find_categories(cells)
        if len(categories) != cells.shape[1]:
            raise ValueError(f"categories must hold one list for each of {cells.shape[1]} columns")
        categories = tuple(tuple(map(_plain, column)) for column in categories)
        if max(map(len, categories)) > _MOST_CATEGORIES:
            raise ValueError(f"a column has more than {_MOST_CATEGORIES:,} categories, the limit")
        pseudocount = checks.positive_number("pseudocount", self.pseudocount)
        return dataclasses.replace(self, pseudocount=pseudocount, categories=categories)

    def encode(self, cells: np.ndarray, columns: Sequence[str] | None) -> np.ndarray:
        codes = np.empty(cells.shape)
        for j, categories in enumerate(self.categories):
            lookup = {category: code for code, category in enumerate(categories)}
            codes[:, j] = [lookup.get(_plain(cell), -1) for cell in cells[:, j].tolist()]
        if (codes < 0).any():
            where = tuple(np.argwhere(codes < 0)[0])
            raise ValueError(
                f"data has {str(cells[where])!r} at {checks.cell_name(where, columns)}, which is "
                f"missing or not among the categories {self.categories[where[1]]!r:.80}"
            )
        return codes

    def standardize(self, data: np.ndarray) -> Standardized:
        # Samplers need only the counts of categories, so renamed ones share a compilation.
        codes = tuple(tuple(range(len(column))) for column in self.categories)
        return Family.standardize(dataclasses.replace(self, categories=codes), data)

    def fits_float32(self, x: np.ndarray) -> bool:
        return x.size < 2e4

    def statistics(self, x: Array) -> Array:
        column, code = self._layout()
        return with_one((x[column] == lead(code, x)).astype(x.dtype))

    def log_marginal(self, stats: Array) -> Array:
        totals = lead(self._sizes(), stats) * self.pseudocount
        counts = log_rising(jnp.full_like(stats[1:], self.pseudocount), stats[1:])
        return add_up(counts) - add_up(log_rising(totals, stats[0]))

    def summarize(self, stats: Array) -> Array:
        """The log predictive probability is linear in T(x), with these weights."""
        totals = lead(self._sizes(), stats) * self.pseudocount + stats[0]
        return jnp.concatenate([-sum_rows(log, totals)[None], log(self.pseudocount + stats[1:])])

    def predictive(self, x: Array) -> Callable[[Any], Array]:
        features = self.statistics(x)
        return lambda weights: sum_rows(jnp.multiply, weights, features)

    def draw(self, noise: Noise, stats: Array) -> Parameters:
        logs, sizes = noise.log_gamma(self.pseudocount + stats[1:]), self._sizes()
        column, _ = self._layout()
        level = np.arange(sizes.max())[:, None]
        grid = logs[np.minimum(np.cumsum(sizes) - sizes + level, len(logs) - 1)]
        present = (level < sizes).reshape(grid.shape[:2] + (1,) * (grid.ndim - 2))
        grid = jnp.where(present, grid, -jnp.inf)
        peak = grid.max(0)
        return {"log_probabilities": logs - (peak + jnp.log(add_up(jnp.exp(grid - peak))))[column]}

    def natural(self, parameters: Parameters) -> Array:
        logs = parameters["log_probabilities"]
        return jnp.concatenate([jnp.zeros_like(logs[:1]), logs])

    def describe(self, parameters: Parameters, units: Standardized) -> Parameters:
        return {f"probabilities_{j}": p for j, p in enumerate(self._by_column(parameters))}

    def simulate(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        sums = [p.cumsum(0) for p in self._by_column(parameters)]
        return np.stack([(s[:-1] < s[-1] * rng.random(s.shape[1])).sum(0) for s in sums])

    def decode(self, data: np.ndarray) -> np.ndarray:
        columns = [
            np.array(c, object)[data[:, j].astype(int)] for j, c in enumerate(self.categories)
        ]
        cells = np.stack(columns, 1)
        return (
            cells
            if any(isinstance(v, str) for c in self.categories for v in c)
            else cells.astype(float)
        )

    def _find_categories(self, cells: np.ndarray) -> Any:
        found = [{_plain(cell) for cell in column} - {None} for column in cells.T.tolist()]
        return [sorted(column, key=lambda v: (isinstance(v, str), v)) for column in found]

    def _by_column(self, parameters: Parameters) -> list[np.ndarray]:
        return np.split(np.exp(parameters["log_probabilities"]), np.cumsum(self._sizes())[:-1])

    def _sizes(self) -> np.ndarray:
        return np.array([len(column) for column in self.categories])

    def _layout(self) -> tuple[np.ndarray, np.ndarray]:
        """The column and the code that each indicator stands for."""
        sizes = self._sizes()
        return np.repeat(np.arange(len(sizes)), sizes), np.concatenate(list(map(np.arange, sizes)))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Bernoulli(Categorical):
    """Columns of 0 and 1, each with probability ~ Beta(pseudocount, pseudocount)."""

    def describe(self, parameters: Parameters, units: Standardized) -> Parameters:
        return {"probability": np.exp(parameters["log_probabilities"][1::2])}

    def _find_categories(self, cells: np.ndarray) -> Any:
        return [(0, 1)] * cells.shape[1]


def _plain(cell: Any) -> str | float | None:
    """A cell as text or a number, or None where it is missing."""
    if isinstance(cell, str):
        return str(cell) or None
    try:
        return float(cell) if np.isfinite(float(cell)) else None
    except (TypeError, ValueError):
        return None
