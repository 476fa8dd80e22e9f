"""Plots along a grid of concentrations, and across models."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from dpjax.core.band import Band
from dpjax.core.estimate import Estimate
from dpjax.partitions.groups import count_groups
from dpjax.plots import style
from dpjax.process.laws import expected_num_clusters
from dpjax.sweep.result import Sweep


def clusters_by_concentration(sweep: Sweep, ax: Axes | None = None) -> Axes:
    """K with its 95% interval, the prior's exact mean, and the point estimates' groups."""
    order, grid = _ordered(sweep)
    counts, partitions = sweep.samples["num_clusters"][order], sweep.partitions()[order]
    ax = _log_axes(ax, "count")
    fine = np.geomspace(grid[0], grid[-1], 60)
    prior = expected_num_clusters(fine, partitions.shape[1], discount=sweep[0].process.sigma)
    ax.plot(fine, prior, "--", color="grey", label="K: exact prior mean")
    style.draw_band(
        ax,
        grid,
        Band.of(counts.reshape(len(grid), -1).T, 0.95),
        style.INK,
        "K: posterior mean, 95% interval",
    )
    counts = [count_groups(np.bincount(labels)) for labels in partitions]
    ax.plot(grid, counts, "o", color="C1", label="groups in the point estimate")
    ax.legend(frameon=False)
    return ax


def evidence(sweep: Sweep, ax: Axes | None = None) -> Axes:
    """log p(data | concentration), with two Monte Carlo standard errors."""
    grid = _ordered(sweep)[1]
    fine = np.geomspace(grid[0], grid[-1], 100)
    value, error = sweep.evidence(fine)
    ax = _log_axes(ax, "log evidence, relative to the best value")
    style.draw_band(ax, fine, (value, value - 2 * error, value + 2 * error), style.INK)
    ax.plot(grid, sweep.log_evidence(grid), "o", color=style.INK, markersize=4)
    ax.set_ylim(bottom=max(ax.get_ylim()[0], -30), top=min(ax.get_ylim()[1], value.max() + 2))
    return ax


def partition_path(sweep: Sweep, ax: Axes | None = None, *, most: int = 2_000) -> Axes:
    """Each row's group at each concentration."""
    order, grid = _ordered(sweep)
    partitions = sweep.partitions()[order]
    partitions = partitions[:, style.some(partitions.shape[1], most)]
    ax = style.axes(ax, "concentration", "rows, coloured by group")
    ax.imshow(
        style.colour(partitions[:, np.lexsort(partitions[::-1])].T),
        aspect="auto",
        interpolation="nearest",
    )
    ticks = range(0, len(grid), -(-len(grid) // 8))
    ax.set_xticks(ticks, [f"{grid[i]:.3g}" for i in ticks])
    return ax


def ranked(
    names: Sequence[str],
    scores: Estimate,
    ax: Axes | None = None,
    label: str = "",
    wider: np.ndarray | None = None,
) -> Axes:
    """Models from the top down, each with two errors of its score; and two of `wider` behind."""
    ax, places = style.axes(ax, label), np.arange(len(names))
    ax.axvline(scores.value.max(), color=style.FAINT, linestyle="--", linewidth=1)
    if wider is not None:
        ax.errorbar(scores.value, places, xerr=2 * wider, fmt="none", color=style.FAINT, lw=4)
    ax.errorbar(scores.value, places, xerr=2 * scores.mcse, fmt="o", color=style.INK, markersize=4)
    lines = [textwrap.fill(name, 36, max_lines=2, placeholder=" ...") for name in names]
    ax.set_yticks(places, lines, fontsize=8, parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.ticklabel_format(axis="x", style="plain", useOffset=False)
    ax.locator_params(axis="x", nbins=4)
    return ax


def _ordered(sweep: Sweep) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(sweep.concentrations)
    return order, sweep.concentrations[order]


def _log_axes(ax: Axes | None, y: str) -> Axes:
    ax = style.axes(ax, "concentration", y)
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:g}")
    return ax
