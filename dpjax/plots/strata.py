"""The plot of each stratum's shares of the groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from dpjax.core.band import Band
from dpjax.mixture.fit import MixtureFit
from dpjax.mixture.overview import kept_proportions, strata_title
from dpjax.partitions.groups import count_groups
from dpjax.plots import style

_MOST_NAMED, _MOST_INTERVALS, _MOST_GROUPS, _MOST_BARS = 24, 72, 12, 100
_MARKERS = "osD^"


def proportions(
    fit: MixtureFit,
    ax: Axes | None = None,
    *,
    group: int | None = None,
    level: float = 0.95,
    loss: str | None = None,
) -> Axes:
    """Each stratum's share of each group, as `fit.proportions()` gives it.

    Up to 24 strata are named, and each share is a point with its credible interval. More are put
    in order of the group that varies most, with the mean shares stacked, and above 100 strata a
    bar is the mean of several neighbours. Their intervals are drawn for one `group` at a time.

    Args:
        fit: a mixture with `strata`.
        ax: where to draw; by default a new figure.
        group: draw this group alone; by default the 12 largest.
        level: of the intervals.
        loss: draw the groups of ``fit.partition(loss=loss)``.

    Returns:
        The axes.

    >>> import dpjax, jax, matplotlib.pyplot as plt
    >>> data = dpjax.datasets.load("faithful")
    >>> fit = dpjax.fit_mixture(jax.random.key(0), data, strata=["early"] * 136 + ["late"] * 136)
    >>> [name.get_text() for name in dpjax.plots.proportions(fit).get_yticklabels()]
    ['early', 'late']
    >>> plt.close()
    """
    band, sizes = kept_proportions(fit, level, loss), np.bincount(fit.partition(loss=loss))
    assert fit.stratification is not None
    title = strata_title(fit.stratification)
    if group is not None and not 0 <= group < len(sizes):
        raise ValueError(f"group must be from 0 to {len(sizes) - 1}, got {group}")
    groups = (
        list(range(np.clip(count_groups(sizes), 1, _MOST_GROUPS))) if group is None else [group]
    )
    band, strata = (
        Band(*(part[:, groups] for part in band)),
        list(map(str, fit.stratification.names)),
    )
    names, colours = [f"group {g}" for g in groups], style.colour(groups)
    if len(strata) <= len(_MARKERS) and len(groups) > max(len(strata), 3):
        ax, shades = style.axes(ax, "share of the stratum"), style.shades(len(strata) + 1)[1:]
        _intervals(ax, Band(*(part.T for part in band)), names, strata, shades)
    elif has_intervals(len(strata), len(groups)):
        ax = style.axes(ax, "share of the stratum", title)
        _intervals(ax, band, strata, names, colours)
    else:
        varied = int(band.mean.std(0).argmax())
        title = f"{title}, in order of the share of {names[varied]}"
        ax = style.axes(ax, title, "share of the stratum")
        _in_order(ax, band, varied, strata, names, colours)
    return ax


def has_intervals(num_strata: int, num_groups: int) -> bool:
    """Whether `proportions` has room for every share's interval."""
    size = num_strata * min(num_groups, _MOST_GROUPS)
    return num_strata <= _MOST_NAMED and size <= _MOST_INTERVALS


def _percent(share: float, _: Any) -> str:
    return f"{100 * share:g}%"


def _intervals(
    ax: Axes, band: Band, rows: Sequence[str], series: Sequence[str], colours: Any
) -> None:
    """A line of the plot for each row of `band`, and on it an interval for each column."""
    keys, places = [], np.arange(len(rows))
    for k, (mean, lower, upper) in enumerate(zip(*(part.T for part in band), strict=True)):
        y = places + 0.7 * ((k + 0.5) / len(series) - 0.5)
        ax.hlines(y, lower, upper, color=colours[k], linewidth=1.3)
        keys += ax.plot(mean, y, _MARKERS[k % len(_MARKERS)], color=colours[k], markersize=4)
    for place in places[::2]:
        ax.axhspan(place - 0.5, place + 0.5, color=style.FAINT, alpha=0.2, linewidth=0, zorder=0)
    ax.set_yticks(places, [style.short(name, 24) for name in rows], parse_math=False)
    ax.set(xlim=(-0.01 * band.upper.max(), None), ylim=(len(rows) - 0.5, -0.5))
    ax.xaxis.set_major_formatter(_percent)
    style.legend(ax, keys, series, most_columns=4)


def _in_order(
    ax: Axes, band: Band, first: int, strata: list[str], names: list[str], colours: Any
) -> None:
    """Strata side by side: the groups' means stacked, or one group's with its intervals."""
    order, edges = band.mean[:, first].argsort(kind="stable"), np.arange(len(strata) + 1) + 0.5
    mean, lower, upper = (part[order] for part in band)
    if len(names) == 1:
        fill: Any = {"fill": True, "color": colours[0], "alpha": 0.25, "linewidth": 0}
        ax.stairs(upper[:, 0], edges, baseline=lower[:, 0], **fill)
        ax.plot(edges[1:] - 0.5, mean[:, 0], ".", color=colours[0], markersize=3)
    else:
        cuts = np.unique(np.linspace(0, len(strata), _MOST_BARS + 1).round().astype(int))
        mean, top = np.add.reduceat(mean, cuts[:-1]) / np.diff(cuts)[:, None], 0.0 * cuts[1:]
        for k in sorted(range(len(names)), key=lambda k: k != first):
            base, top = top, top + mean[:, k]
            ax.stairs(top, edges[cuts], baseline=base, fill=True, color=colours[k], linewidth=0)
    if len(strata) <= _MOST_NAMED:
        words = [style.short(strata[j], 12) for j in order]
        ax.set_xticks(edges[1:] - 0.5, words, rotation=90, parse_math=False)
    ax.set(xlim=edges[[0, -1]], ylim=(0, 1 if len(names) > 1 else None))
    ax.set_yticks([tick for tick in ax.get_yticks() if tick <= min(ax.get_ylim()[1], 1) + 1e-9])
    ax.yaxis.set_major_formatter(_percent)
    style.legend(ax, [Patch(color=own) for own in colours], names, most_columns=4)
