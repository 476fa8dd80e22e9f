"""Plots of a fitted growth model."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from dpjax.growth.fit import GrowthFit
from dpjax.plots import style


def trajectories(
    fit: GrowthFit, ax: Axes | None = None, *, group: int | None = None, most: int = 400
) -> Axes:
    """Up to `most` subjects' measurements, coloured by group, under the groups' mean curves."""
    cohort, partition = fit.cohort, fit.partition()
    sizes = np.bincount(partition)
    if group is not None and not 0 <= group < len(sizes):
        raise ValueError(f"group must be from 0 to {len(sizes) - 1}, got {group}")
    members = np.arange(len(partition)) if group is None else np.flatnonzero(partition == group)
    members = members[style.some(len(members), most)]
    series = np.split(np.column_stack([cohort.time, cohort.value]), np.cumsum(cohort.counts)[:-1])
    ax = style.axes(ax, "time", "value")
    lines = [series[i] for i in members]
    ax.add_collection(
        LineCollection(lines, colors=style.colour(partition[members]), alpha=0.25, linewidths=0.6)
    )
    times = np.linspace(*fit.time_range, 60)
    curves = fit.group_curves(times)
    shown = [g for g in range(min(len(sizes), 10)) if sizes[g] > 2 or not g]
    for g in shown if group is None else [group]:
        band = [part[g] for part in curves]
        style.draw_band(ax, times, band, style.colour(g), f"group {g} ({sizes[g]})")
    ax.legend(frameon=False, fontsize="small", ncols=2)
    return ax


def subject(fit: GrowthFit, subject: Any, ax: Axes | None = None) -> Axes:
    """One subject's measurements and fitted curve, above the posterior of each of its knots."""
    i, cohort = fit.position(subject), fit.cohort
    times, group = np.linspace(*fit.time_range, 200), fit.partition()[i]
    ax = style.axes(ax, "time", "value")
    ax.set_title(f"{subject}, group {group}", parse_math=False)
    style.draw_band(ax, times, fit.curve(subject, times), style.colour(group))
    ax.plot(
        cohort.time[cohort.index == i],
        cohort.value[cohort.index == i],
        "o",
        color="black",
        markersize=4,
    )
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
