"""What the report says and shows about one part of a run."""

import base64
import dataclasses
import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas
from matplotlib import colormaps
from matplotlib.figure import Figure

from dpjax import plots
from dpjax.growth.fit import GrowthFit
from dpjax.mixture.fit import MixtureFit
from dpjax.sweep.result import Sweep

_SUPPORT = 2.0  #: a value is supported if its log evidence is within this of the best


@dataclasses.dataclass
class Section:
    """Findings, warnings, figures as (caption, PNG in base 64), and tables by title."""

    title: str
    findings: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    figures: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    tables: dict[str, pandas.DataFrame] = dataclasses.field(default_factory=dict)

    def draw(self, caption: str, plot: Callable[[Any], Any]) -> None:
        """Add the figure that `plot(ax)` draws."""
        figure, buffer = Figure((5.6, 3.8), dpi=110), io.BytesIO()
        figure.subplots_adjust(0.14, 0.14, 0.96, 0.92)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # missing glyphs, and gaps reported above
            plot(figure.subplots())
            figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 3})
        self.figures.append((caption, base64.b64encode(buffer.getvalue()).decode()))


def describe(record: dict[str, Any], result: Any, rows: pandas.DataFrame, figures: bool) -> Section:
    """The section of one part, whose rows of the summary are `rows`."""
    section = Section(", ".join(f"{key}: {value}" for key, value in record["axes"].items()))
    if record["settings"]["kind"] == "urn":
        if figures:
            _draw_urns(section, result, rows)
        return section
    fits = result.fits if isinstance(result, Sweep) else (result,)
    least, most = record["settings"]["target_ess"] or 0, record["settings"]["target_rhat"] or np.inf
    for alpha, fit in zip(rows["concentration"], fits, strict=True):
        problems = fit.problems()
        if not problems and any(
            ess < least or rhat > most for rhat, ess in fit.convergence.values()
        ):
            problems = ["The target ESS or R-hat is not met yet; max_samples is the budget."]
        section.warnings += [
            f"At concentration {alpha:g}: " * (len(fits) > 1) + text for text in problems
        ]
    if isinstance(result, Sweep):
        _tell_of_sweep(section, result, rows)
    else:
        summary = result.summary()
        section.findings += [
            summary.headline,
            summary.heading,
            *(n for n in summary.notes if n not in section.warnings),
        ]
        section.tables["Posterior"] = summary.table.rename_axis("quantity").reset_index()
    if figures:
        (_draw_sweep if isinstance(result, Sweep) else _draw_fit)(section, result)
    return section


def _tell_of_sweep(section: Section, sweep: Sweep, rows: pandas.DataFrame) -> None:
    grid, groups = rows["concentration"], rows["num_groups"]
    span = f"{groups.min()} to {groups.max()}" if groups.min() < groups.max() else str(groups.min())
    section.findings.append(
        f"The point estimate has {span} group{'s' * (span != '1')} over these values. "
        f"The mean of K, the "
        f"number of occupied clusters, goes from "
        f"{rows['num_clusters_mean'].min():.3g} to {rows['num_clusters_mean'].max():.3g}."
    )
    if sweep[0].approximate:
        section.findings.append(
            "These fits are approximate, so they give no evidence for any value."
        )
        return
    section.warnings += sweep.gaps()
    if "log_evidence" in rows:
        supported = rows[rows["log_evidence"] > -_SUPPORT]
        best = grid[rows["log_evidence"].idxmax()]
        section.findings.append(
            f"The data support concentrations from {supported['concentration'].min():.3g} to "
            f"{supported['concentration'].max():.3g} (log evidence within {_SUPPORT:g} of "
            f"the best, at {best:.3g})."
            + " The best value is at the end of the grid, so extend the grid that way."
            * bool(best in (grid.min(), grid.max()))
        )


def _draw_sweep(section: Section, sweep: Sweep) -> None:
    section.draw(
        "K against the concentration, beside the prior's exact curve",
        lambda ax: plots.clusters_by_concentration(sweep, ax),
    )
    if sweep.can_pool:
        section.draw("Evidence for each concentration", lambda ax: plots.evidence(sweep, ax))
    section.draw(
        "How the point estimate changes along the grid", lambda ax: plots.partition_path(sweep, ax)
    )
    order = np.argsort(sweep.concentrations)
    shown = list(dict.fromkeys(order[[0, len(order) // 2, -1]]))

    def densities(ax: Any) -> None:
        for rank, i in enumerate(shown):
            label, color = (
                f"concentration {sweep.concentrations[i]:.3g}",
                colormaps["viridis"](0.4 * rank),
            )
            plots.density(sweep[i], ax, level=None, histogram=not rank, color=color, label=label)
        ax.legend(frameon=False)

    if _has_density(sweep[0]):
        section.draw("Predictive densities", densities)
    if isinstance(middle := sweep[order[len(order) // 2]], GrowthFit):
        section.draw(
            "Trajectories by group, at the middle value", lambda ax: plots.trajectories(middle, ax)
        )
    for i in shown[:: max(len(shown) - 1, 1)]:
        section.draw(
            f"Traces of K at concentration {sweep.concentrations[i]:.3g}",
            lambda ax: plots.trace(sweep[i], ax),
        )


def _draw_fit(section: Section, fit: Any) -> None:
    section.tables["Groups"] = fit.groups()
    if isinstance(fit, GrowthFit):
        section.draw("Trajectories by group", lambda ax: plots.trajectories(fit, ax))
        busiest = fit.subjects[fit.cohort.counts.argmax()]
        section.draw(
            "The subject with most visits, and its knots",
            lambda ax: plots.subject(fit, busiest, ax),
        )
    else:
        if fit.data.shape[1] > 1:
            section.draw("Groups in the first two columns", lambda ax: plots.clusters(fit, ax))
        for j in range(min(fit.data.shape[1], 2) * _has_density(fit)):
            section.draw(
                "Predictive density with its 95% band", lambda ax: plots.density(fit, ax, column=j)
            )
    section.draw("Co-clustering probabilities", lambda ax: plots.coclustering(fit, ax))
    section.draw("The number of occupied clusters", lambda ax: plots.num_clusters(fit, ax))
    section.draw("Traces of K", lambda ax: plots.trace(fit, ax))


def _draw_urns(section: Section, tree: Any, rows: pandas.DataFrame) -> None:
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

    section.draw("K against the concentration, beside the exact curve", counts)
    if "values" in urns and urns["values"].ndim == 3 and urns["values"].size:
        for i in dict.fromkeys(rows.index[[0, -1]]):
            section.draw(
                f"The first urn at concentration {rows['concentration'][i]:.3g}",
                lambda ax: plots.urn_values(urns["values"][i, 0], ax),
            )


def _has_density(fit: Any) -> bool:
    return isinstance(fit, MixtureFit) and fit.family.marginal(0) is not None
