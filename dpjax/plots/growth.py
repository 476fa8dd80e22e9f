"""Plots of a fitted growth model."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from dpjax.growth.fit import GrowthFit
from dpjax.partitions.groups import is_stray
from dpjax.plots import style

_MOST_GROUPS = 10


def shown_groups(fit: GrowthFit) -> list[int]:
    """The groups that are worth a curve: the largest, without stray subjects."""
    sizes = np.bincount(fit.partition())
    return [
        g
        for g in range(len(sizes))[:_MOST_GROUPS]
        if not g or not is_stray(sizes, int(sizes.sum()))[g]
    ]


def trajectories(
    fit: GrowthFit, ax: Axes | None = None, *, group: int | None = None, most: int = 400
) -> Axes:
    """Subjects' measurements, coloured by group, under the groups' mean curves and 95% bands.

    Outliers are left out. Every group's panel has the axes of the whole cohort.

    Args:
        fit: a growth fit.
        ax: where to draw; by default a new figure.
        group: draw this group alone; by default the ten largest.
        most: how many subjects to draw, chosen at random. With 0 the curves fill the axes.

    Returns:
        The axes.

    >>> import dpjax, jax, matplotlib.pyplot as plt
    >>> key, prior = jax.random.key(1), dpjax.GrowthPrior(coupling_sd=0)
    >>> cohort = dpjax.simulate_growth(key, 150, mean_slopes=[[2, 2, 2], [-2, -2, -2]])
    >>> fit = dpjax.fit_growth(key, *cohort[:3], prior=prior, num_samples=1_000)
    >>> dpjax.plots.trajectories(fit, group=0).get_ylabel()
    'value'
    >>> plt.close()
    """
    cohort, partition = fit.cohort, fit.partition()
    sizes = np.bincount(partition)
    if group is not None and not 0 <= group < len(sizes):
        raise ValueError(f"group must be from 0 to {len(sizes) - 1}, got {group}")
    members = np.arange(len(partition)) if group is None else np.flatnonzero(partition == group)
    members, kept = members[style.some(len(members), most)], fit.outlier_probabilities < 0.5
    points = np.column_stack([cohort.time, cohort.value])[kept]
    ends = np.bincount(cohort.index[kept], minlength=len(partition)).cumsum()
    series, ax = np.split(points, ends[:-1]), style.axes(ax, *cohort.names[1:])
    lines, colours = [series[i] for i in members], style.colour(partition[members])
    alpha = float(np.clip(3 / max(len(lines), 1) ** 0.5, 0.15, 0.6))
    ax.add_collection(LineCollection(lines, colors=colours, alpha=alpha, linewidths=0.6))
    if alone := [k for k, line in enumerate(lines) if len(line) == 1]:
        x, y = np.vstack([lines[k] for k in alone]).T
        ax.scatter(x, y, s=4, c=colours[alone], alpha=0.4)
    if most:
        ax.update_datalim(points)
    ends = fit.group_times()
    times = np.union1d(np.linspace(ends.min(), ends.max(), 60), ends[:_MOST_GROUPS])
    curves = fit.group_curves(times)
    for g in shown_groups(fit) if group is None else [group]:
        seen = (times >= ends[g, 0]) & (times <= ends[g, 1])
        band = [part[g, seen] for part in curves]
        style.draw_band(ax, times[seen], band, style.colour(g), f"group {g} ({sizes[g]:,})")
    style.legend(ax, *ax.get_legend_handles_labels())
    return ax


def subject(fit: GrowthFit, subject: Any, ax: Axes | None = None) -> Axes:
    """One subject's measurements, and its fitted curve with a 95% band.

    The grey histograms along the bottom are the posteriors of its knots. An outlier is marked with
    its value, at the edge if it lies beyond the axes.

    Args:
        fit: a growth fit.
        subject: one of `fit.subjects`.
        ax: where to draw; by default a new figure.

    Returns:
        The axes.

    >>> import dpjax, jax, matplotlib.pyplot as plt
    >>> key, prior = jax.random.key(1), dpjax.GrowthPrior(coupling_sd=0)
    >>> cohort = dpjax.simulate_growth(key, 150, mean_slopes=[[2, 2, 2], [-2, -2, -2]])
    >>> fit = dpjax.fit_growth(key, *cohort[:3], prior=prior, num_samples=1_000)
    >>> dpjax.plots.subject(fit, 7).get_ylabel()
    'value'
    >>> plt.close()
    """
    i, cohort = fit.position(subject), fit.cohort
    times, group = np.linspace(*fit.time_range, 200), fit.partition()[i]
    own, kept = cohort.index == i, fit.outlier_probabilities < 0.5
    ax = style.axes(ax, *cohort.names[1:])
    ax.set_title(f"{cohort.named(subject)}, group {group}", parse_math=False)
    style.draw_band(ax, times, fit.curve(subject, times), style.colour(group))
    ax.plot(cohort.time[own & kept], cohort.value[own & kept], "o", color="black", markersize=4)
    if (wild := own & ~kept).any():
        (low, high), values = ax.get_ylim(), cohort.value[wild]
        ax.set_ylim(low, high)
        for time, value, shown in zip(
            cohort.time[wild], values, values.clip(low, high), strict=True
        ):
            marker, rise = ("v", 9) if value < low else ("^", -15) if value > high else ("x", 6)
            ax.plot(time, shown, marker, color="black", clip_on=False)
            place: Any = {"xytext": (0, rise), "textcoords": "offset points", "ha": "center"}
            ax.annotate(f"outlier: {value:.4g}", (time, shown), fontsize="small", **place)
    for knot in fit.knot_draws[:, i].T:
        counts, edges = np.histogram(knot, 60, fit.time_range)
        ax.stairs(
            0.15 * counts / counts.max(),
            edges,
            fill=True,
            color=style.FAINT,
            zorder=0,
            transform=ax.get_xaxis_transform(),
        )
    return ax
