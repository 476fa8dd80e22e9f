"""Visits in a (width, columns) grid, so that work is linear in their number.

Column i is subject i. A long series goes on in later columns, which lie side by side.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.device import round_up
from dpjax.core.fusion import stored
from dpjax.growth.cohort import Cohort

ROWS_AT_ONCE = 4  #: every width is a multiple of this
_WIDTHS = range(ROWS_AT_ONCE, 36, ROWS_AT_ONCE)


class Later(NamedTuple):
    """The later columns. The last of them is empty."""

    owners: Any  #: the subject of each
    first: Any  #: (n,): each subject's first, or else the last
    joined: Any  #: (steps, later): whether the one 2**step further on has the same subject


def by_subject(sums: Array, later: Later | None) -> Array:
    """(..., columns) sums, added up for each subject in an order that is the same on any device."""
    if later is None:
        return sums
    own, rest = jnp.split(sums, [len(later.first)], -1)
    for step, joined in enumerate(later.joined):
        rest = stored(rest + jnp.where(joined, jnp.roll(rest, -(2**step), -1), 0))
    return own + rest.at[..., later.first].get(mode="promise_in_bounds")


def by_column(values: Array, later: Later | None) -> Array:
    """Subjects' values (..., n), or everyone's (..., 1), for every column."""
    if later is None or values.shape[-1] == 1:
        return values
    return stored(jnp.concatenate([values, values[..., later.owners]], -1))


class Layout(NamedTuple):
    """Where a cohort's visits lie."""

    place: tuple[np.ndarray, np.ndarray]  #: each visit's row and column
    shape: tuple[int, int]
    later: Later | None

    def grid(self, values: np.ndarray) -> np.ndarray:
        """Per-visit `values` (visits, ...) as (..., width, columns), padded with zeros."""
        out = np.zeros((*values.shape[1:], *self.shape))
        out[..., *self.place] = values.T
        return out


def lay_out(cohort: Cohort) -> Layout:
    """The grid of least cost. Sizes are rounded, so that similar cohorts share a compilation."""
    counts, n = cohort.counts, len(cohort.counts)

    def cost(width: int) -> float:  # the first later column costs as much as 8 visits for everyone
        extra = ((counts - 1) // width).sum()
        return n * width + extra * (width + 16) + 8 * n * (extra > 0)

    width = min(_WIDTHS, key=cost)
    extra = (counts - 1) // width
    first = np.cumsum(extra) - extra
    turn, row = np.divmod(
        np.arange(len(cohort.index)) - (np.cumsum(counts) - counts)[cohort.index], width
    )
    column = np.where(turn, n + first[cohort.index] + turn - 1, cohort.index)
    if not extra.any():
        return Layout((row, column), (width, n), None)
    owners, step = np.repeat(np.arange(n), extra), round_up(extra.sum() / 8, 8)
    owners = np.pad(owners, (0, step - len(owners) % step), constant_values=-1)
    strides = 2 ** np.arange(int(extra.max() - 1).bit_length())[:, None]
    joined = (owners >= 0) & (owners == owners.take(np.arange(len(owners)) + strides, mode="clip"))
    first = np.where(extra, first, len(owners) - 1)
    later = Later(owners.clip(0).astype(np.int32), first.astype(np.int32), joined)
    return Layout((row, column), (width, n + len(owners)), later)
