"""Plots of any fit's partitions and chains."""

import numpy as np
from matplotlib.axes import Axes

from dpjax.partitions import uncertainty
from dpjax.partitions.groups import count_groups
from dpjax.plots import style
from dpjax.results.fit import Fit


def coclustering(fit: Fit, ax: Axes | None = None, *, most: int = 600) -> Axes:
    """The probability that two rows share a cluster, with the rows in order of their groups.

    Dark blocks on the diagonal are firm clusters. A group that takes several clusters is paler,
    and so are rows whose cluster is in doubt, which come last in their group.

    Args:
        fit: a mixture or a growth fit.
        ax: where to draw; by default a new figure.
        most: how many rows or subjects to draw, chosen at random.

    Returns:
        The axes.

    >>> import dpjax, jax, matplotlib.pyplot as plt
    >>> fit = dpjax.fit_mixture(jax.random.key(0), dpjax.datasets.load("faithful"))
    >>> dpjax.plots.coclustering(fit, most=100).images[0].get_array().shape
    (100, 100)
    >>> plt.close()
    """
    partition = fit.partition()
    rows = style.some(len(partition), most)
    rows = rows[np.lexsort((-fit.certainty()[rows], partition[rows]))]
    ax = style.axes(ax, *[f"{fit.axes['labels'][0]}s, by group"] * 2)
    image = ax.imshow(
        uncertainty.coclustering(fit.label_draws[:, rows]), vmin=0, vmax=1, cmap="Blues"
    )
    ax.figure.colorbar(image, ax=ax, label="probability of one cluster")
    return ax


def num_clusters(fit: Fit, ax: Axes | None = None) -> Axes:
    """The posterior of K, the number of occupied clusters, beside the number of groups.

    K is usually the larger: it also counts tiny and passing clusters, and the parts of a group.

    Args:
        fit: a mixture or a growth fit.
        ax: where to draw; by default a new figure.

    Returns:
        The axes.

    >>> import dpjax, jax, matplotlib.pyplot as plt
    >>> fit = dpjax.fit_mixture(jax.random.key(0), dpjax.datasets.load("faithful"))
    >>> dpjax.plots.num_clusters(fit).get_xlabel()
    'occupied clusters K'
    >>> plt.close()
    """
    counts = np.bincount(fit.samples["num_clusters"].ravel())
    seen = np.flatnonzero(counts)
    ax = style.axes(ax, "occupied clusters K", "posterior probability")
    ax.bar(seen, counts[seen] / counts.sum(), color=style.INK)
    ax.axvline(
        count_groups(np.bincount(fit.partition())), color="C1", label="groups in the point estimate"
    )
    ax.locator_params("x", integer=True)
    style.legend(ax, *ax.get_legend_handles_labels(), most_columns=1)
    return ax


def trace(
    fit: Fit, ax: Axes | None = None, *, name: str = "num_clusters", num_chains: int = 4
) -> Axes:
    """One scalar against the draw, with a line for each chain.

    Chains that have settled wander over one range, without a trend. Long ones are thinned.

    Args:
        fit: a mixture or a growth fit.
        ax: where to draw; by default a new figure.
        name: a key of `fit.scalars`, such as "log_joint" or "effects[diet]".
        num_chains: how many of the first chains to draw.

    Returns:
        The axes.

    >>> import dpjax, jax, matplotlib.pyplot as plt
    >>> fit = dpjax.fit_mixture(jax.random.key(0), dpjax.datasets.load("faithful"))
    >>> len(dpjax.plots.trace(fit, name="log_joint", num_chains=3).lines)
    3
    >>> plt.close()
    """
    draws = (fit.scalars | fit.samples)[name][:num_chains]
    index = np.arange(0, draws.shape[1], max(draws.shape[1] // 500, 1))
    ax = style.axes(ax, "draw", "occupied clusters K" if name == "num_clusters" else name)
    ax.locator_params("x", nbins=5)
    ax.locator_params("y", integer=draws.dtype.kind in "iu", min_n_ticks=1)
    ax.plot(index, draws[:, index].T, linewidth=0.6, alpha=0.8)
    return ax
