"""The plot of a mixture's predictive density."""

import dataclasses
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dpjax.columns.bounds import as_arrays
from dpjax.mixture.fit import MixtureFit
from dpjax.mixture.profiles import column_name, level_names
from dpjax.partitions.groups import count_groups
from dpjax.plots import style

_DISCRETE = ("count", "binomial")
_MOST_STACKED = 12


def density(
    fit: MixtureFit,
    ax: Axes | None = None,
    *,
    column: int | str = 0,
    level: float | None = 0.95,
    strata: Any = None,
    histogram: bool = True,
    by_group: bool = False,
    color: Any = style.INK,
    label: str | None = None,
) -> Axes:
    """One column's posterior predictive density, over a histogram of its values.

    For categories, levels and counts it is their probability.

    Args:
        fit: a mixture.
        ax: where to draw; by default a new figure.
        column: a name or a position.
        level: of the pointwise credible band, or None for no band.
        strata: for a fit with strata, the name of one; by default all of them together.
        histogram: whether to draw the data, or that stratum's, behind the curve.
        by_group: whether to colour the histogram by group, with a legend.
        color, label: of the curve, to tell several fits apart on one axes.

    Returns:
        The axes.

    >>> import dpjax, jax, matplotlib.pyplot as plt
    >>> fit = dpjax.fit_mixture(jax.random.key(0), dpjax.datasets.load("faithful"))
    >>> dpjax.plots.density(fit, column="waiting", level=None).get_xlabel()
    'waiting'
    >>> plt.close()
    """
    j = style.position(fit, column)
    one, seen = fit.marginal(j), ~np.isnan(fit.data[:, j])
    values = fit._codes[seen, j]
    if levels := level_names(fit, j):
        grid, bins = np.arange(len(levels), dtype=float), np.arange(len(levels) + 1) - 0.5
    else:
        grid, bins = _grid(one.family, values)
    height = "probability" if levels or one.family.kinds(1)[0] in _DISCRETE else "density"
    ax, points = style.axes(ax, column_name(fit, j), height), one.family.decode(grid[:, None])
    ax.ticklabel_format(axis="y", scilimits=(-2, 4))
    style.name_levels(ax.xaxis, levels)
    if strata is None:  # the clusters then count by their rows, as in the histogram
        one = one if fit.strata is None else dataclasses.replace(one, stratification=None)
    else:
        seen &= fit.strata == strata
        values = fit._codes[seen, j]
    if histogram and len(values):
        ax.stairs(*np.histogram(values, bins, density=True), fill=True, color=style.FAINT, zorder=0)
    if level is None:
        ax.plot(grid, np.exp(one.log_density(points, strata=strata)), color=color, label=label)
    else:
        style.draw_band(ax, grid, one.density(points, level=level, strata=strata), color, label)
    if by_group and len(values):
        _stack_groups(ax, values, fit.partition()[seen], np.bincount(fit.partition()), bins)
    return ax


def _stack_groups(
    ax: Axes, values: np.ndarray, labels: np.ndarray, sizes: np.ndarray, bins: np.ndarray
) -> None:
    """Each group's part of the histogram, in its colour."""
    unit, top, keys = np.histogram(values, bins)[0].sum() * np.diff(bins), 0 * bins[1:], []
    for g in range(min(count_groups(sizes), _MOST_STACKED)):
        base, top = top, top + np.histogram(values[labels == g], bins)[0] / unit
        colour = 0.45 * style.colour(g) + 0.55
        keys.append(ax.stairs(top, bins, baseline=base, fill=True, color=colour, zorder=0.5))
    style.legend(ax, keys, [f"group {g} ({sizes[g]:,})" for g in range(len(keys))])


def _grid(family: Any, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points at which a column has a density, and the edges of its histogram."""
    low, high = np.quantile(values, [0.001, 0.999], method="inverted_cdf")
    margin = 0.1 * (high - low) or 3.0
    low, high = low - margin, high + margin
    if family.kinds(1)[0] in _DISCRETE:
        most = np.max(getattr(family, "trials", np.inf))
        grid = np.unique(np.linspace(low, high, 256).round().clip(0, most))
        return grid, np.append(grid, grid[-1] + 1) - 0.5
    for name in ("bounds", "censored"):
        least, most = as_arrays(getattr(family, name, None), 1)[:, 0]
        low, high = max(low, least), min(high, most)
    return np.linspace(low, high, 258)[1:-1], _edges(values, low, high)


def _edges(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """For rounded values each bin takes as many steps, or the histogram would look like a comb."""
    width = (high - low) / np.clip(2 * len(values) ** 0.5, 24, 60)
    distinct = np.unique(values[(values >= low) & (values <= high)])
    step = np.median(np.diff(distinct)) if 3 < len(distinct) < len(values) / 2 else 0
    if step < width / 8:
        return np.linspace(low, high, round((high - low) / width) + 1)
    width = step * max(round(width / step), 1)
    return np.arange(distinct[0] - step / 2, distinct[-1] + width, width)
