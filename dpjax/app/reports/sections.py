"""What the report says and shows about one part of a run."""

import dataclasses
from typing import Any

import numpy as np
import pandas

from dpjax.app.reports.figures import draw_figures
from dpjax.app.reports.growth import velocities
from dpjax.app.results.scores import RELATIVE
from dpjax.engine.length import Length
from dpjax.growth.fit import GrowthFit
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


def describe(record: dict[str, Any], result: Any, rows: pandas.DataFrame, figures: bool) -> Section:
    """The section of one part, whose rows of the summary are `rows`."""
    section = Section(title_of(record))
    settings = record["settings"]
    if figures:
        section.figures = draw_figures(result, rows)
    if settings["kind"] == "urn":
        return section
    asked = Length(target_ess=settings["target_ess"], target_rhat=settings["target_rhat"])
    fits = result.fits if isinstance(result, Sweep) else (result,)
    section.warnings = asked.problems(fits)
    if isinstance(result, Sweep):
        _tell_of_sweep(section, result, rows)
        return section
    summary = result.summary()
    remarks = [note for note in summary.notes if note not in section.warnings]
    section.findings = [summary.headline, summary.heading, *remarks]
    section.tables["Posterior"] = summary.table.rename_axis("quantity").reset_index()
    if "num_components" in result.samples:
        _tell_of_components(section, result.samples["num_components"])
    if figures:
        section.tables["Groups"] = (
            velocities(result) if isinstance(result, GrowthFit) else result.groups()
        )
    return section


def title_of(record: dict[str, Any]) -> str:
    """What tells a part from the others."""
    return ", ".join(f"{key}: {value}" for key, value in record["axes"].items())


def _tell_of_components(section: Section, draws: np.ndarray) -> None:
    values, counts = np.unique(draws, return_counts=True)
    shares = counts / draws.size
    section.findings.append(
        "The most probable number of components, empty ones included, is "
        f"{values[shares.argmax()]}, with probability {shares.max():.2f}."
    )
    table = pandas.DataFrame({"num_components": values, "probability": shares})
    section.tables["Number of components"] = table[shares >= min(1e-3, shares.max())]


def _tell_of_sweep(section: Section, sweep: Sweep, rows: pandas.DataFrame) -> None:
    grid, groups, means = rows["concentration"], rows["num_groups"], rows["num_clusters_mean"]
    span = f"{groups.min()} to {groups.max()}" if groups.min() < groups.max() else str(groups.min())
    say = section.findings.append
    say(
        f"The point estimate has {span} group{'s' * (span != '1')} over these values. The mean of "
        f"K, the number of occupied clusters, goes from {means.min():.3g} to {means.max():.3g}."
    )
    if sweep[0].approximate:
        say("These fits are approximate, so they give no evidence for any value.")
        return
    section.warnings += sweep.gaps()
    if sweep.can_pool:
        relative = rows[RELATIVE if RELATIVE in rows else "log_evidence"]
        supported, best = grid[relative > -_SUPPORT], grid[relative.idxmax()]
        say(
            f"The data support concentrations from {supported.min():.3g} to {supported.max():.3g} "
            f"(log evidence within {_SUPPORT:g} of the best, at {best:.3g})."
        )
        if best in (grid.min(), grid.max()):
            say("The best value is at the end of the grid, so extend the grid that way.")
