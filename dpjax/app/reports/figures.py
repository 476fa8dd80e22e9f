"""The figures of a report."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas
from matplotlib import colormaps
from matplotlib.figure import Figure

from dpjax import plots
from dpjax.core.estimate import Estimate
from dpjax.growth.fit import GrowthFit
from dpjax.mixture.fit import MixtureFit
from dpjax.plots.growth import shown_groups
from dpjax.plots.sweeps import ranked
from dpjax.results.fit import Fit
from dpjax.sweep.result import Sweep

Plots = Iterator[tuple[str, Callable[[Any], Any]]]  #: captions, and what draws on the axes

_MOST_RANKED = 24


def draw_figures(result: Any, rows: pandas.DataFrame) -> list[tuple[str, str]]:
    """Captions and PNG files in base 64, for a part whose rows of the summary are `rows`."""
    if isinstance(result, Fit):
        wanted = _of_fit(result)
    else:
        wanted = _of_sweep(result) if isinstance(result, Sweep) else _of_urns(result, rows)
    return [(caption, _png(plot)) for caption, plot in wanted]


def draw_ranking(table: pandas.DataFrame, name: str, words: str) -> tuple[str, str]:
    """The caption and the PNG file for the column `name` of the parts, which come best first."""
    shown = table.head(_MOST_RANKED)
    scores = Estimate(shown[name].to_numpy(), shown[f"{name}_mcse"].to_numpy())
    caption = f"Each part's {words}, with two Monte Carlo errors"
    wider = shown["loo_difference_se"].to_numpy() if name == "loo" else None
    caption += "; in grey, two standard errors of its gap to the best" * (name == "loo")
    caption += f". The best {len(shown)} of {len(table)}" * (len(table) > len(shown))
    size = 5.6, max(3.8, 1 + 0.3 * len(shown))
    figure = Figure(size, dpi=110, layout="constrained")
    return caption, _png(lambda ax: ranked(list(shown["part"]), scores, ax, words, wider), figure)


def _png(plot: Callable[[Any], Any], figure: Figure | None = None) -> str:
    buffer = io.BytesIO()
    if figure is None:
        figure = Figure((5.6, 3.8), dpi=110)
        figure.subplots_adjust(0.14, 0.14, 0.96, 0.92)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # missing glyphs, and gaps told of in words
        plot(figure.subplots())
        figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 3})
    return base64.b64encode(buffer.getvalue()).decode()


def _of_sweep(sweep: Sweep) -> Plots:
    yield (
        "K against the concentration, beside the prior's exact curve",
        lambda ax: plots.clusters_by_concentration(sweep, ax),
    )
    if sweep.can_pool:
        yield "Evidence for each concentration", lambda ax: plots.evidence(sweep, ax)
    yield (
        "How the point estimate changes along the grid",
        lambda ax: plots.partition_path(sweep, ax),
    )
    order = np.argsort(sweep.concentrations)
    shown = list(dict.fromkeys(order[[0, len(order) // 2, -1]]))

    def densities(ax: Any) -> None:
        for rank, i in enumerate(shown):
            label = f"concentration {sweep.concentrations[i]:.3g}"
            color = colormaps["viridis"](0.4 * rank)
            plots.density(sweep[i], ax, level=None, histogram=not rank, color=color, label=label)
        ax.legend(frameon=False)

    if _has_density(sweep[0]):
        yield "Predictive densities", densities
    if isinstance(middle := sweep[order[len(order) // 2]], GrowthFit):
        yield (
            "Trajectories by group, at the middle value",
            lambda ax: plots.trajectories(middle, ax),
        )
    for i in shown[:: max(len(shown) - 1, 1)]:
        yield (
            f"Traces of K at concentration {sweep.concentrations[i]:.3g}",
            lambda ax: plots.trace(sweep[i], ax),
        )


def _of_fit(fit: Any) -> Plots:
    if isinstance(fit, GrowthFit):
        yield "Trajectories by group", lambda ax: plots.trajectories(fit, ax)
        for group in shown_groups(fit):
            yield (
                f"Group {group}: its members, and their mean curve with its 95% band",
                lambda ax: plots.trajectories(fit, ax, group=group),
            )
        busiest = fit.subjects[fit.cohort.counts.argmax()]
        yield (
            "The subject with most visits, and its knots",
            lambda ax: plots.subject(fit, busiest, ax),
        )
    else:
        if fit.data.shape[1] > 1:
            yield "Groups in the first two columns", lambda ax: plots.clusters(fit, ax)
        for j in [j for j in range(min(fit.data.shape[1], 2)) if _has_density(fit, j)]:
            yield (
                "Predictive density with its 95% band",
                lambda ax: plots.density(fit, ax, column=j),
            )
    yield "Co-clustering probabilities", lambda ax: plots.coclustering(fit, ax)
    yield "The number of occupied clusters", lambda ax: plots.num_clusters(fit, ax)
    yield "Traces of K", lambda ax: plots.trace(fit, ax)


def _of_urns(tree: Any, rows: pandas.DataFrame) -> Plots:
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
        ax.set(xscale="log", xlabel="concentration", ylabel="occupied clusters K")
        ax.legend(frameon=False)

    yield "K against the concentration, beside the exact curve", counts
    if "values" in urns and urns["values"].ndim == 3 and urns["values"].size:
        for i in dict.fromkeys(rows.index[[0, -1]]):
            yield (
                f"The first urn at concentration {rows['concentration'][i]:.3g}",
                lambda ax: plots.urn_values(urns["values"][i, 0], ax),
            )


def _has_density(fit: Any, column: int = 0) -> bool:
    return isinstance(fit, MixtureFit) and fit.family.marginal(column) is not None
