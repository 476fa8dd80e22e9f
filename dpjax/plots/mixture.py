"""Plots of a fitted mixture."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dpjax.families.poisson import Poisson
from dpjax.mixture.fit import MixtureFit
from dpjax.plots import style


def density(
    fit: MixtureFit,
    ax: Axes | None = None,
    *,
    column: int | str = 0,
    level: float | None = 0.95,
    histogram: bool = True,
    color: Any = style.INK,
    label: str | None = None,
) -> Axes:
    """One column's predictive density, with its pointwise band unless `level` is None."""
    j = _position(fit, column)
    one, values = fit.marginal(j), fit.data[:, j]
    low, high = np.quantile(values, [0.001, 0.999], method="inverted_cdf")
    margin = 0.1 * (high - low) or 3.0
    grid = np.linspace(low - margin, high + margin, 256)
    bins = np.linspace(low - margin, high + margin, 49)
    if isinstance(fit.family, Poisson):
        grid = np.unique(np.round(grid).clip(0))
        bins = np.append(grid, grid[-1] + 1) - 0.5
    ax = style.axes(ax, _name(fit, j), "density")
    ax.ticklabel_format(axis="y", scilimits=(-2, 4))
    if histogram:
        ax.stairs(*np.histogram(values, bins, density=True), fill=True, color=style.FAINT)
    if level is None:
        ax.plot(grid, np.exp(one.log_density(grid)), color=color, label=label)
    else:
        style.draw_band(ax, grid, one.density(grid, level=level), color, label)
    return ax


def clusters(
    fit: MixtureFit,
    ax: Axes | None = None,
    *,
    columns: tuple[Any, Any] = (0, 1),
    loss: str | None = None,
) -> Axes:
    """Two columns coloured by group, with ellipses that hold 95% of each Gaussian group."""
    if fit.data.shape[1] < 2:
        raise ValueError("a plot of clusters needs two columns; use density for one")
    pair, rows = [_position(fit, column) for column in columns], style.some(len(fit.data), 5_000)
    ax = style.axes(ax, *(_name(fit, j) for j in pair))
    x, y = fit.data[rows][:, pair].T
    ax.scatter(x, y, c=style.colour(fit.partition(loss=loss)[rows]), s=9, linewidths=0)
    angle = np.linspace(0, 2 * np.pi, 100)
    circle = np.sqrt(-2 * np.log(0.05)) * np.stack([np.cos(angle), np.sin(angle)])
    for group, draws in enumerate(fit.group_draws(loss=loss)):
        if "mean" not in draws or np.median(draws["size"]) < 3:
            continue
        if "covariance" in draws:
            covariance = draws["covariance"].mean(0)[np.ix_(pair, pair)]
        else:
            covariance = np.diag(draws["variance"].mean(0)[pair])
        ellipse = draws["mean"].mean(0)[pair, None] + np.linalg.cholesky(covariance) @ circle
        ax.plot(*ellipse, color=style.colour(group), linewidth=1)
    return ax


def _position(fit: MixtureFit, column: int | str) -> int:
    names = fit.columns or ()
    if column not in (*names, *range(fit.data.shape[1])):
        raise ValueError(f"the fit has no column {column!r}")
    return names.index(column) if isinstance(column, str) else column


def _name(fit: MixtureFit, column: int) -> str:
    return fit.columns[column] if fit.columns else f"column {column}"
