"""One subject's Gaussian algebra, for many subjects along the last axis.

Given its knots and class, a subject's slopes β are Gaussian. With the intercept integrated out,
both −2 log p(y | β) and −2 log p(β) are quadratic forms in (β, 1), kept as packed matrices.
Eliminating β from their sum integrates it out too, with its full covariance.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.curves import gaps, segments
from dpjax.core.fusion import concatenated, stacked, stored
from dpjax.core.linalg import Factor, add_up, log_product, packed_index
from dpjax.growth.layout import Later, by_column, by_subject
from dpjax.growth.state import GrowthState

_LARGEST_UNROLLED = 8
_ROUNDING = 4  #: in steps of the precision


def regressors(time: Any, one: Any, knots: Any, coupling: Any, by_level: bool) -> list[Any]:
    """What multiplies θ = (intercept, β): 1, the time in each segment, and 1 again for a level.

    With a `coupling` γ, a slope also raises the whole curve, and θ begins with the rest of the
    intercept. That is independent of the slopes.
    """
    spent = segments(time, knots)
    if coupling is not None:
        spent = [own + coupling[k] * one for k, own in enumerate(spent)]
    return [one, *spent, *[one] * by_level]


class Series(NamedTuple):
    """The visits that count: what of a subject's likelihood does not depend on its knots."""

    time: Array  #: a grid, which is zero at other visits
    value: Array  #: likewise, less the subject's mean
    counts: Array
    means: Array
    later: Later | None

    @classmethod
    def of(cls, time: Array, value: Array, kept: Array, later: Later | None) -> Self:
        """From grids. The values are measured from the intercepts' mean."""
        counts, totals = (by_subject(add_up(list(grid)), later) for grid in (kept, value * kept))
        means = stored(totals / jnp.maximum(counts := stored(counts), 1))
        centred = stored((value - by_column(means, later)) * kept)
        return cls(stored(time * kept), centred, counts, means, later)

    def _sums(self, knots: Array) -> tuple[Array, Array, Array]:
        """Σ x, Σ x² and Σ x y for the times x that are spent in each segment."""
        zero = jnp.zeros((1, knots.shape[1]), knots.dtype)
        starts, ends = concatenated([zero, knots]), concatenated([knots, zero + jnp.inf])
        start, length = (by_column(stored(part), self.later) for part in (starts, ends - starts))

        def total(term: Any) -> Array:
            spent = (_between(time - start, length) for time in self.time)
            return stored(by_subject(stored(add_up(map(term, spent, self.value))), self.later))

        return total(lambda x, y: x), total(lambda x, y: x * x), total(jnp.multiply)

    def form(self, knots: Array, state: GrowthState) -> Array:
        """The form of the values, up to a constant: of their scatter, and of their mean.

        A visit in a segment has spent the whole of each earlier one, so the sums give all products.
        """
        (x, xx, xy), lengths, noise = self._sums(knots), gaps(knots), state.noise_variance
        share, precision = stored(1 / jnp.maximum(self.counts, 1)), 1 / noise
        weight = stored(self.counts / (self.counts * state.intercept_variance + noise))
        means = [own * share for own in x]
        raised = means if state.coupling is None else list(map(jnp.add, means, state.coupling))
        z: list[Any] = [*raised, *[1] * state.by_level, -self.means]
        form = []
        # The diagonal is raised by its rounding error. With few visits σ can come very near 0.
        margin = 1 + _ROUNDING * float(jnp.finfo(x.dtype).eps)
        for i, j in zip(*np.tril_indices(len(z)), strict=True):
            form.append(weight * z[i] * z[j] * (margin if i == j else 1))
            if i < len(x):
                products = xx[i] * margin if i == j else lengths[j] * x[i]
                form[-1] += precision * (products - x[i] * means[j])
            elif i == len(z) - 1 and j < len(x):
                form[-1] -= precision * xy[j]
        return stored(stacked(form))


def _between(value: Array, most: Array) -> Array:
    """`value` clipped to [0, most], in two instructions; `clip` also propagates NaN."""
    value = jnp.where(value < most, value, most)
    return jnp.where(value > 0, value, 0)


def log_evidence(data: Any, prior: Any) -> Array:
    """log ∫ exp(−(data + prior) / 2) dβ for two forms, up to a constant."""
    pivots = Factor([data[j] + prior[j] for j in range(len(data))], _LARGEST_UNROLLED).pivots
    return -(log_product(pivots[:-1]) + pivots[-1]) / 2


def draw_coefficients(form: Array, noise: Array) -> Array:
    """β with density ∝ exp(−form / 2), from standard normal `noise` of β's shape."""
    split = packed_index(len(noise), 0)
    factor = Factor(form[:split], _LARGEST_UNROLLED - 1)
    return factor.solve(-form[split:-1], noise)
