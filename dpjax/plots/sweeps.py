"""Plots along a grid of concentrations, and across models."""

import itertools
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from dpjax.core.band import Band
from dpjax.core.estimate import Estimate
from dpjax.partitions.groups import count_groups
from dpjax.plots import style
from dpjax.sweep.result import Sweep


def clusters_by_concentration(sweep: Sweep, ax: Axes | None = None) -> Axes:
    """The number of occupied clusters K against the concentration.

    It shows K's posterior mean and 95% interval, its mean under the prior, and the number of
    groups. Where the posterior follows the prior's curve, the data say little about K.

    Args:
        sweep: of mixtures or of growth fits.
        ax: where to draw; by default a new figure.

    Returns:
        The axes.

    >>> import dpjax, jax, matplotlib.pyplot as plt
    >>> data = dpjax.datasets.load("galaxies")
    >>> sweep = dpjax.sweep_mixture(jax.random.key(0), data, [0.5, 1], num_chains=8)
    >>> dpjax.plots.clusters_by_concentration(sweep).get_xscale()
    'log'
    >>> plt.close()
    """
    order, grid = _ordered(sweep)
    counts, partitions = sweep.samples["num_clusters"][order], sweep.partitions()[order]
    ax = style.log_axes(ax, grid, "count")
    ax.plot(grid, sweep._prior_num_clusters()[order], "--", color="grey", label="K: prior mean")
    style.draw_band(
        ax,
        grid,
        Band.of(counts.reshape(len(grid), -1).T, 0.95),
        style.INK,
        "K: posterior mean, 95% interval",
    )
    counts = [count_groups(np.bincount(labels)) for labels in partitions]
    ax.plot(grid, counts, "o", color="C1", label="groups in the point estimate")
    style.legend(ax, *ax.get_legend_handles_labels(), most_columns=1)
    return ax


def evidence(sweep: Sweep, ax: Axes | None = None) -> Axes:
    """log p(data | concentration), less its value at the best of the swept concentrations.

    The curve pools all the draws, as `Sweep.evidence` does, and its band is two Monte Carlo
    standard errors. Values within about 2 of the best are supported by the data.

    Args:
        sweep: one whose draws can be pooled.
        ax: where to draw; by default a new figure.

    Returns:
        The axes.

    >>> import dpjax, jax, matplotlib.pyplot as plt
    >>> data = dpjax.datasets.load("galaxies")
    >>> sweep = dpjax.sweep_mixture(jax.random.key(0), data, [0.5, 1], num_chains=8)
    >>> dpjax.plots.evidence(sweep).get_xlabel()
    'concentration'
    >>> plt.close()
    """
    grid = _ordered(sweep)[1]
    fine = np.geomspace(grid[0], grid[-1], 100)
    value, error = sweep.evidence(fine)
    ax = style.log_axes(ax, grid, "log evidence, less the best")
    style.draw_band(ax, fine, (value, value - 2 * error, value + 2 * error), style.INK)
    ax.plot(grid, sweep.log_evidence(grid), "o", color=style.INK, markersize=4)
    ax.set_ylim(bottom=max(ax.get_ylim()[0], -30), top=min(ax.get_ylim()[1], value.max() + 2))
    return ax


def partition_path(sweep: Sweep, ax: Axes | None = None, *, most: int = 2_000) -> Axes:
    """Each row's group at each concentration, as a stripe of colours.

    Unbroken bands are groups that do not depend on the concentration. A group keeps its colour
    from one value to the next for as long as it keeps most of its members.

    Args:
        sweep: of mixtures or of growth fits.
        ax: where to draw; by default a new figure.
        most: how many rows to draw, chosen at random.

    Returns:
        The axes.

    >>> import dpjax, jax, matplotlib.pyplot as plt
    >>> data = dpjax.datasets.load("galaxies")
    >>> sweep = dpjax.sweep_mixture(jax.random.key(0), data, [0.5, 1], num_chains=8)
    >>> dpjax.plots.partition_path(sweep).images[0].get_array().shape[:2]
    (82, 2)
    >>> plt.close()
    """
    order, grid = _ordered(sweep)
    partitions = sweep.partitions()[order]
    partitions = partitions[:, style.some(partitions.shape[1], most)]
    for before, after in itertools.pairwise(partitions):
        after[:] = _renamed(after, before)
    ax = style.axes(ax, "concentration", "rows, coloured by group")
    ax.imshow(
        style.colour(partitions[:, np.lexsort(partitions[::-1])].T),
        aspect="auto",
        interpolation="nearest",
    )
    ticks = range(0, len(grid), -(-len(grid) // 5))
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


def _renamed(labels: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """`labels` under the names that agree best with `earlier`."""
    labels, earlier = (np.minimum(own, len(style.PALETTE) - 1) for own in (labels, earlier))
    table = np.zeros((len(style.PALETTE),) * 2)
    np.add.at(table, (labels, earlier), 1)
    names = np.zeros(len(table), int)
    for _ in names:
        own, name = np.unravel_index(table.argmax(), table.shape)
        names[own], table[own], table[:, name] = name, -1, -1
    return names[labels]


def _ordered(sweep: Sweep) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(sweep.concentrations)
    return order, sweep.concentrations[order]
