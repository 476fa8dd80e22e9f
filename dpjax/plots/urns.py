"""Plots of urns."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dpjax.plots import style


def urn_values(
    values: Any, ax: Axes | None = None, *, limits: tuple[float, float] | None = None
) -> Axes:
    """A histogram of one urn's draws, with a smooth (kernel) density.

    Args:
        values: (n,) numbers, such as one urn of `simulate_urns`.
        ax: where to draw; by default a new figure.
        limits: the range to draw; by default that of the values.

    Returns:
        The axes.

    >>> import dpjax, matplotlib.pyplot as plt
    >>> dpjax.plots.urn_values([0.3, 0.3, -1.2, 0.3, -1.2], limits=(-3, 3)).get_ylabel()
    'density'
    >>> plt.close()
    """
    values = np.asarray(values, float)
    margin = 0.1 * np.ptp(values) or 1.0
    limits = limits or (values.min() - margin, values.max() + margin)
    ax = style.axes(ax, "value", "density")
    ax.stairs(*np.histogram(values, 60, limits, density=True), fill=True, color=style.FAINT)
    atoms, counts = np.unique(values[style.some(len(values), 20_000)], return_counts=True)
    # Silverman's rule, counting distinct values, since copies add no detail.
    width, grid = 0.9 * (values.std() or 0.1) * len(atoms) ** -0.2, np.linspace(*limits, 200)
    kernels = np.exp(-(((grid[:, None] - atoms) / width) ** 2) / 2) / (width * np.sqrt(2 * np.pi))
    ax.plot(grid, kernels @ counts / counts.sum(), color=style.INK)
    return ax
