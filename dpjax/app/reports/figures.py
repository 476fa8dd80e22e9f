"""The figures of a report."""

import base64
import functools
import io
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from dpjax import plots
from dpjax.core.estimate import Estimate
from dpjax.families.regression import LinearRegression
from dpjax.growth.fit import GrowthFit
from dpjax.mixture.fit import MixtureFit
from dpjax.mixture.overview import strata_title
from dpjax.mixture.profiles import by_relevance
from dpjax.partitions.groups import count_groups
from dpjax.plots import style
from dpjax.plots.growth import shown_groups
from dpjax.plots.strata import has_intervals
from dpjax.plots.sweeps import ranked
from dpjax.sweep.result import Sweep

_MOST_RANKED, _MOST_COLUMNS, _MOST_STACKED, _MOST_SHARES, _MOST_CURVES = 24, 12, 10, 3, 12
_SMALL, _THIRD, _HALF = (3.3, 2.6), (4.5, 3.4), (6.8, 4.6)  #: in inches: 4, 3 and 2 to a line
_REM_PER_INCH = 5.15


class Plot(NamedTuple):
    """A figure that is yet to be drawn."""

    caption: str
    draw: Callable[[Any], Any]  #: on the axes
    size: tuple[float, float] = _THIRD


class Picture(NamedTuple):
    """A figure as the page holds it."""

    caption: str
    png: str  #: in base 64
    width: float  #: in rem


def draw_figures(wanted: Iterable[Plot]) -> list[Picture]:
    """Each is drawn as it is yielded, since `draw` may close over a loop's variable."""
    return [
        Picture(own.caption, _png(own), round(own.size[0] * _REM_PER_INCH, 1)) for own in wanted
    ]


def draw_ranking(table: pandas.DataFrame, name: str, words: str) -> Picture:
    """The column `name` of the parts, which come best first."""
    shown = table.head(_MOST_RANKED)
    scores = Estimate(shown[name].to_numpy(), shown[f"{name}_mcse"].to_numpy())
    caption = f"Each part's {words}, with two Monte Carlo errors"
    wider = shown["loo_difference_se"].to_numpy() if name == "loo" else None
    caption += "; in grey, two standard errors of its gap to the best" * (name == "loo")
    caption += f". The best {len(shown)} of {len(table)}" * (len(table) > len(shown))
    draw = functools.partial(ranked, list(shown["part"]), scores, label=words, wider=wider)
    return draw_figures([Plot(caption, draw, (_HALF[0], 1.2 + 0.3 * len(shown)))])[0]


def _png(plot: Plot) -> str:
    buffer, figure = io.BytesIO(), Figure(plot.size, dpi=140)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # missing glyphs, and gaps told of in words
        plot.draw(figure.subplots())
        TightLayoutEngine(pad=0.5).execute(figure)  # once, where a figure's own engine draws twice
        figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 3})
    return base64.b64encode(buffer.getvalue()).decode()


def of_columns(fit: MixtureFit) -> Iterator[Plot]:
    """The most relevant columns, group by group."""
    for j, relevance in list(by_relevance(fit).items())[:_MOST_COLUMNS]:
        caption = f"Relevance {relevance:.2f}"
        yield Plot(caption, lambda ax: plots.differences(fit, ax, column=j), _SMALL)


def of_mixture(fit: MixtureFit) -> Iterator[Plot]:
    """Where the groups lie, and how well the model describes the most relevant columns."""
    columns, kinds = list(by_relevance(fit)), fit.family.kinds(d := fit.data.shape[1])
    numbers = _unlike(fit, [j for j in columns if kinds[j] in ("continuous", "count")])
    ellipses = ". An ellipse holds 95% of the normal distribution that is fitted to its group"
    ellipses *= [kinds[j] for j in numbers] == ["continuous"] * 2
    if isinstance(fit.family, LinearRegression) or d == 2:
        yield Plot(f"The rows, by group{ellipses}", lambda ax: plots.clusters(fit, ax), _HALF)
    elif d > 2:
        caption = (
            "The rows, in the plane that best separates any groups. Each axis names the columns "
            "that rise (+) or fall (−) most with it"
        )
        yield Plot(caption, lambda ax: plots.clusters(fit, ax), _HALF)
        if len(numbers) == 2:
            caption, pair = f"Two of the most relevant columns{ellipses}", (numbers[0], numbers[1])
            yield Plot(caption, lambda ax: plots.clusters(fit, ax, columns=pair), _HALF)
    where = " of all strata together" * (fit.stratification is not None)
    are_few = 1 < count_groups(np.bincount(fit.partition())) <= _MOST_STACKED
    for j in [j for j in numbers or columns[:2] if _has_density(fit, j)]:
        yield Plot(
            f"The predictive distribution{where}, with its 95% band, over the data's histogram",
            lambda ax: plots.density(fit, ax, column=j, by_group=are_few),
            (_HALF[0], 3.6),
        )


def _unlike(fit: MixtureFit, columns: list[int]) -> list[int]:
    """The first of these, and the next that is not nearly the same thing again."""
    some = fit.data[:: len(fit.data) // 2_000 + 1, columns[:_MOST_COLUMNS]]
    r = pandas.DataFrame(some).corr().abs().to_numpy()
    return columns[:1] + [columns[1 + np.argmax(r[0, 1:] < 0.9)] for _ in columns[1:2]]


def of_strata(fit: MixtureFit) -> Iterator[Plot]:
    """The strata's shares of the groups, and their densities of the most relevant column."""
    assert fit.stratification is not None
    names, sizes = fit.stratification.names, fit.stratification.sizes
    count, title = count_groups(np.bincount(fit.partition())), strata_title(fit.stratification)
    if count > 1:
        has_room = has_intervals(len(names), count)
        height = np.clip(1 + 0.1 * len(names) * (min(count, 12) + 1), 3, 9) if has_room else 4.6
        caption = f"Each stratum's share of each group{', with 95% intervals' * has_room}"
        yield Plot(caption, lambda ax: plots.proportions(fit, ax), (_HALF[0], height))
        for group in () if has_room else range(min(count, _MOST_SHARES)):
            caption = f"The share of group {group}, with 95% intervals"
            yield Plot(caption, lambda ax: plots.proportions(fit, ax, group=group), _HALF)
    j = next(iter(by_relevance(fit)), 0)
    largest = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CURVES])

    def densities(ax: Any) -> None:
        for k, own in enumerate(names[i] for i in largest):
            line: Any = {"color": style.colour(k), "label": f"{title} {own}"}
            plots.density(fit, ax, column=j, level=None, strata=own, histogram=False, **line)
        style.legend(ax, ax.lines, [line.get_label() for line in ax.lines], most_columns=4)

    which = "each stratum" if len(largest) == len(names) else f"the {len(largest)} largest strata"
    if _has_density(fit, j):
        yield Plot(f"The predictive distribution in {which}", densities, _HALF)


def of_growth(fit: GrowthFit) -> Iterator[Plot]:
    """The groups' curves, together and then each with its members."""
    caption = "Each group's mean curve with its 95% band"
    yield Plot(caption, lambda ax: plots.trajectories(fit, ax, most=0), _HALF)
    yield Plot("The same, over the subjects", lambda ax: plots.trajectories(fit, ax), _HALF)
    for group in shown if len(shown := shown_groups(fit)) > 1 else ():
        caption = f"Group {group}: its members"
        yield Plot(caption, lambda ax: plots.trajectories(fit, ax, group=group), _SMALL)


def of_chains(fit: Any) -> Iterator[Plot]:
    """The diagnostics of one fit."""
    yield Plot("How often two share a cluster", lambda ax: plots.coclustering(fit, ax))
    yield Plot("The number of occupied clusters", lambda ax: plots.num_clusters(fit, ax))
    name = "log_joint" if "log_joint" in fit.samples else "num_clusters"
    yield Plot("The first chains, which should overlap", lambda ax: plots.trace(fit, ax, name=name))
    if isinstance(fit, GrowthFit):
        busiest = fit.subjects[fit.cohort.counts.argmax()]
        caption = "The subject with most visits: its curve, and in grey its knots"
        yield Plot(caption, lambda ax: plots.subject(fit, busiest, ax))


def of_sweep(sweep: Sweep) -> Iterator[Plot]:
    """What changes with the concentration."""
    caption = "Groups and clusters against the concentration"
    yield Plot(caption, lambda ax: plots.clusters_by_concentration(sweep, ax))
    if sweep.can_pool:
        yield Plot("Evidence for each concentration", lambda ax: plots.evidence(sweep, ax))
    yield Plot("Each row's group along the grid", lambda ax: plots.partition_path(sweep, ax))


def of_ends(sweep: Sweep, with_density: bool) -> Iterator[Plot]:
    """The diagnostics of a sweep, at the ends of its grid."""
    grid = sweep.concentrations
    ends = list(dict.fromkeys([int(grid.argmin()), int(grid.argmax())]))

    def densities(ax: Any) -> None:
        for rank, i in enumerate(ends):
            label, color = f"concentration {grid[i]:.3g}", f"C{rank}"
            plots.density(sweep[i], ax, level=None, histogram=not rank, color=color, label=label)
        style.legend(ax, *ax.get_legend_handles_labels())

    if with_density and _has_density(sweep[0]):
        yield Plot("Predictive densities at the ends of the grid", densities)
    for i in ends:
        caption = f"The first chains at concentration {grid[i]:.3g}"
        yield Plot(caption, lambda ax: plots.trace(sweep[i], ax))


def of_urns(tree: Any, rows: pandas.DataFrame) -> Iterator[Plot]:
    """K over the grid, and the first urn at each end of it."""
    rows, urns = rows.sort_values("concentration"), tree["urns"]

    def counts(ax: Any) -> None:
        ax.errorbar(
            rows["concentration"],
            rows["num_clusters_mean"],
            rows["num_clusters_sd"],
            fmt="o",
            label="simulated mean and sd",
        )
        ax.plot(
            rows["concentration"],
            rows["exact_num_clusters"],
            "--",
            color="grey",
            marker="_",
            label="exact mean",
        )
        style.log_axes(ax, rows["concentration"], "occupied clusters K")
        ax.legend(frameon=False, fontsize="small")

    yield Plot("K against the concentration, beside the exact curve", counts)
    if "values" in urns and urns["values"].ndim == 3 and urns["values"].size:
        for i in dict.fromkeys(rows.index[[0, -1]]):
            yield Plot(
                f"The first urn at concentration {rows['concentration'][i]:.3g}",
                lambda ax: plots.urn_values(urns["values"][i, 0], ax),
            )


def _has_density(fit: Any, column: int = 0) -> bool:
    return isinstance(fit, MixtureFit) and fit.family.marginal(column) is not None
