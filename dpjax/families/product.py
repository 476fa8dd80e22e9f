"""Clusters of mixed columns: sets of columns that are independent within a cluster."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jax import Array

from dpjax.columns.product import ProductColumns
from dpjax.core.fusion import concatenated
from dpjax.core.linalg import add_up
from dpjax.core.random import Noise
from dpjax.families import host
from dpjax.families.base import Block, Family, Parameters, Student, static
from dpjax.families.categorical import Categorical


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Product(ProductColumns, Family):
    """Clusters of mixed columns, with one family for each set of columns.

        p(row | cluster) = Π_j p_j(the row's cells in columns[j] | cluster)

    The sets are thus independent within a cluster. `fit_mixture` builds a `Product` by itself for a
    table with several kinds of column. Build your own to choose the parts or their priors.

    Args:
        parts: the families. None of them may be a `Product`.
        columns: for each part, a list of its columns by name or by position.
        derived: the columns that are in no part, because they follow from the others. They have no
            bearing on the clusters.
        weights: (1 + d, derived). The derived columns equal ``weights[0] + row @ weights[1:]``.

    >>> import dpjax
    >>> family = dpjax.Product(
    ...     parts=[dpjax.Gaussian(), dpjax.Poisson()], columns=[["age", "weight"], ["visits"]]
    ... )
    >>> family.unset()  # what a fit will set from the data
    ['mean', 'kappa', 'scale', 'rate']
    """

    parts: Any
    columns: Any = static(())
    derived: Any = static(())
    weights: Any = None

    @property
    def takes_lanes(self) -> bool:  # type: ignore[override]
        return all(part.takes_lanes for part in self.parts)

    def statistics(self, x: Array) -> Array:
        """Those of the parts, one after another."""
        return concatenated([part.statistics(own) for part, own in self._columns_of(x)])

    def log_base(self, x: Array) -> Array:
        return add_up(part.log_base(own) for part, own in self._columns_of(x))

    def log_marginal(self, stats: Array) -> Array:
        return add_up(part.log_marginal(stats[rows]) for part, rows in self._spans())

    def log_predictive(self, stats: Array, x: Array) -> Array:
        each = zip(self._spans(), self._columns_of(x), strict=True)
        return add_up(part.log_predictive(stats[rows], own) for (part, rows), (_, own) in each)

    def summarize(self, stats: Array) -> list[Any]:
        return [part.summarize(stats[rows]) for part, rows in self._spans()]

    def predictive(self, x: Array) -> Callable[[Any], Array]:
        each = [part.predictive(own) for part, own in self._columns_of(x)]
        return lambda summary: add_up(f(own) for f, own in zip(each, summary, strict=True))

    def expected_natural(self, stats: Array) -> Array:
        return concatenated([part.expected_natural(stats[rows]) for part, rows in self._spans()])

    def draw(self, noise: Noise, stats: Array) -> Parameters:
        return {str(i): p.draw(noise, stats[rows]) for i, (p, rows) in enumerate(self._spans())}

    def natural(self, parameters: Parameters) -> Array:
        return concatenated([p.natural(parameters[str(i)]) for i, p in enumerate(self.parts)])

    def simulate(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        return self._joined(
            [p.simulate(rng, parameters[str(i)]).T for i, p in enumerate(self.parts)]
        ).T

    def blocks(self, num_columns: int) -> list[Block]:
        return [
            Block(np.array(own)[block.columns], block.places + rows.start)
            for (part, rows), own in zip(self._spans(), self.columns, strict=True)
            for block in part.blocks(len(own))
        ]

    def students(self, summary: Any) -> list[Student]:
        return [
            t for part, own in zip(self.parts, summary, strict=True) for t in part.students(own)
        ]

    def evidence_of_categories(self, stats: np.ndarray, num_draws: int) -> float:
        """How much the categorical columns favour these draws' clusters over one: a log ratio."""
        total, pooled = 0.0, stats.sum(1, keepdims=True) / num_draws
        for part, rows in self._spans():
            if isinstance(part, Categorical):
                total += host.log_marginal(part, stats[rows]).sum() / num_draws
                total -= host.log_marginal(part, pooled[rows]).sum()
        return float(total)

    def _columns_of(self, x: Array) -> Iterator[tuple[Family, Array]]:
        return ((part, x[np.array(own)]) for part, own in self.each())

    def _spans(self) -> Iterator[tuple[Family, slice]]:
        """Each part, and where its statistics lie."""
        end = 0
        for part, own in self.each():
            yield part, slice(end, end := end + host.num_statistics(part, len(own)))
