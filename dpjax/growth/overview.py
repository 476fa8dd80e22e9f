"""What a growth fit found: its groups, and the course that each takes."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from dpjax.partitions.groups import count_groups
from dpjax.results.display import counted, rounded, with_range
from dpjax.results.overview import Overview, of_groups

if TYPE_CHECKING:
    from pandas import DataFrame

    from dpjax.growth.fit import GrowthFit

_MOST_TOLD = 6
_FEWEST_SEEN = 5
_STEPS = {
    1: "rises to {level} at {time}",
    -1: "falls to {level} at {time}",
    0: "has no clear trend until {time} ({level})",
}
_BRIEF = 0.05  #: of a group's time: a shorter stretch is not told of


def overview(fit: "GrowthFit") -> Overview:
    """The groups, with their mean curves in words and their velocities."""
    (findings, tables), sizes = of_groups(fit, "subject"), np.bincount(fit.partition())
    if not (count := count_groups(sizes)):
        return Overview(findings, tables)
    segments = fit.groups().query(f"group < {count}")
    for g, course in enumerate(_courses(fit, segments, min(count, _MOST_TOLD))):
        where = f"In group {g} ({counted(sizes[g], 'subject')}), mean" if count > 1 else "Mean"
        findings.append(f"{where} {fit.cohort.names[2]} {course}.")
    # A velocity for each day of many years would be mostly zeros.
    span, is_slow = np.ptp(fit.time_range), segments["velocity"].abs().max() < 0.01
    per = 10 ** int(np.log10(max(span, 1))) if is_slow else 1
    velocities, (_, time, value) = _velocities(fit, segments, per), fit.cohort.names
    unit = "unit" if per == 1 else f"{per:,} units"
    table = next(iter(tables.values())).join(velocities) if tables else velocities
    title = f"Mean velocities, in {value} per {unit} of {time}, with 95% intervals"
    return Overview(findings, {title: table})


def _courses(fit: "GrowthFit", segments: "DataFrame", count: int) -> list[str]:
    """Each group's mean curve from knot to knot, for as long as its members were seen.

    It is said to rise or fall only where the interval of its velocity agrees.
    """
    ends, scale, found = fit.group_times(), float(np.std(fit.cohort.value)), []
    for g, own in itertools.islice(segments.groupby("group"), count):
        stops = np.append(own["start"].clip(*ends[g]), ends[g, 1])
        mean = fit.group_curves(stops).mean[g]
        changes = np.sign(np.diff(mean))
        signs = changes * (np.where(changes > 0, own["lower"], -own["upper"]) > 0)
        lasting = np.flatnonzero(np.diff(stops) > _BRIEF * np.ptp(stops))
        steps = [f"is {rounded(mean[0], scale)} at {fit.cohort.names[1]} {_time(fit, stops[0])}"]
        for sign, run in itertools.groupby(lasting, signs.__getitem__):
            k = max(run) + 1
            level, time = rounded(mean[k], scale), _time(fit, stops[k])
            steps.append(_STEPS[int(sign)].format(level=level, time=time))
        found.append(", ".join(steps[:-1]) + ", and " * (len(steps) > 1) + steps[-1])
    return found


def _velocities(fit: "GrowthFit", segments: "DataFrame", per: int) -> "DataFrame":
    """Groups against segments, without the velocities that are mostly the prior's."""
    seen = segments["observed"] >= np.minimum(_FEWEST_SEEN, segments["size"] / 2)
    bands = per * segments[["velocity", "lower", "upper"]].to_numpy()
    cells = np.where(seen, [with_range(*band) for band in bands], "too few visits")
    table = segments.assign(cell=cells).pivot(index="group", columns="segment", values="cell")
    about = "about " * (fit.fixed_knots is None)
    knots = [about + _time(fit, knot) for knot in fit.knot_draws.mean((0, 1))]
    starts = [f"{fit.cohort.names[1]} {_time(fit, fit.time_range[0])}", *knots]
    return table.set_axis([f"from {own}" for own in starts], axis=1)


def _time(fit: "GrowthFit", time: float) -> str:
    return rounded(time, (fit.time_range[1] - fit.time_range[0]) / 4)
