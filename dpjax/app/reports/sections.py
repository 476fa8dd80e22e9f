"""What the report says and shows about one part of a run: the finding first, diagnostics last."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas

from dpjax.app.reports import figures
from dpjax.app.reports.figures import Picture, draw_figures
from dpjax.app.results.scores import RELATIVE
from dpjax.engine.length import Length
from dpjax.growth.fit import GrowthFit
from dpjax.mixture import overview as mixtures
from dpjax.mixture.fit import MixtureFit
from dpjax.results.display import counted, with_range
from dpjax.results.fit import Fit
from dpjax.results.overview import cautions
from dpjax.sweep import overview as sweeps
from dpjax.sweep.result import Sweep

_DIFFERENCES = (
    "Relevance is the share of the uncertainty about a row's group that a column alone removes. "
    "The groups were found from these columns, so their differences describe them and test nothing."
)
_BOXES = " Boxes show the median and the quartiles, with whiskers to 5% and 95%."
_STRATA = (
    "A share is that of the stratum's population, so a stratum of few rows has wide intervals and "
    "is drawn towards the others."
)
_DIAGNOSTICS = (
    "The sampler draws clusters, and K is how many are occupied. A group is there in most draws "
    "and may take several clusters, so K is usually above the number of groups."
)
_GROWTH_TERMS = (
    "An intercept is a subject's level at the start, and coupling[k] is how that level goes with "
    "its velocity in segment k, counted from 0."
)


@dataclasses.dataclass
class Topic:
    """What stands under one heading: paragraphs, figures, and tables by their captions."""

    title: str
    texts: list[str] = dataclasses.field(default_factory=list)
    figures: list[Picture] = dataclasses.field(default_factory=list)
    tables: dict[str, pandas.DataFrame] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Section:
    """Findings, warnings and remarks on the data, which the terminal has too; and the topics."""

    title: str
    findings: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    remarks: list[str] = dataclasses.field(default_factory=list)
    topics: list[Topic] = dataclasses.field(default_factory=list)


def describe(record: dict[str, Any], result: Any, rows: pandas.DataFrame, full: bool) -> Section:
    """The section of one part, whose rows of the summary are `rows`; if `full`, with its topics."""
    section, settings = Section(title_of(record)), record["settings"]
    if settings["kind"] == "urn":
        section.findings = [_of_urns(rows)]
        if full:
            section.topics = [Topic("The urns", [], draw_figures(figures.of_urns(result, rows)))]
        return section
    asked = Length(target_ess=settings["target_ess"], target_rhat=settings["target_rhat"])
    if isinstance(result, Sweep):
        section.warnings = asked.problems(result.fits)
        _tell_of_sweep(section, result, rows, full)
    else:
        section.warnings = cautions(result, asked.problems([result]))
        _tell_of_fit(section, result, full)
    return section


def title_of(record: dict[str, Any]) -> str:
    """What tells a part from the others."""
    return ", ".join(f"{key}: {value}" for key, value in record["axes"].items())


def _tell_of_fit(section: Section, fit: Fit, full: bool) -> None:
    summary = fit.summary()
    section.remarks = [summary.heading, *(n for n in summary.notes if n not in section.warnings)]
    if not full and section.title:  # nothing else is shown of such a part
        return
    section.findings, groups = fit._overview()
    tables = {"Posterior means, with 95% intervals and diagnostics": summary.quantities}
    if "num_components" in fit.samples:
        values, counts = np.unique(fit.samples["num_components"], return_counts=True)
        shares = counts / counts.sum()
        section.findings.append(
            "The most probable number of components, empty ones included, is "
            f"{values[shares.argmax()]}, with probability {shares.max():.2f}."
        )
        table = pandas.DataFrame({"components": values, "probability": shares})
        tables["The number of components"] = table[shares >= min(1e-3, shares.max())]
    if full:
        checks = Topic("Diagnostics", [_DIAGNOSTICS], draw_figures(figures.of_chains(fit)), tables)
        checks.texts += [_GROWTH_TERMS] * ("coupling" in fit.samples)
        section.topics = [*_of_groups(fit, groups, bool(section.title)), checks]


def _tell_of_sweep(section: Section, sweep: Sweep, rows: pandas.DataFrame, full: bool) -> None:
    section.warnings += [] if sweep[0].approximate else sweep.gaps()
    if not full and section.title:
        return
    rows = rows.assign(log_evidence=rows[RELATIVE]) if RELATIVE in rows else rows
    fit = sweep[best := sweeps.chosen(sweep, rows)]
    where = f"concentration {sweep.concentrations[best]:.3g}"
    section.findings, groups = sweeps.overview(sweep, rows)
    section.remarks = [fit._heading(), *fit._remarks()]
    if full:
        topics = _of_groups(fit, groups, bool(section.title))
        section.topics = [
            Topic("Along the grid", [], draw_figures(figures.of_sweep(sweep))),
            *(dataclasses.replace(own, title=f"{own.title} at {where}") for own in topics),
            Topic(
                "Diagnostics",
                [_DIAGNOSTICS],
                draw_figures(figures.of_ends(sweep, not section.title)),
            ),
        ]


def _of_groups(fit: Any, tables: dict[str, pandas.DataFrame], is_brief: bool) -> list[Topic]:
    """`tables` are those of the fit's overview. One of several parts has only its main figures."""

    def drawn(wanted: Iterable[figures.Plot], fewest: int = 1) -> list[Picture]:
        return draw_figures(itertools.islice(wanted, fewest if is_brief else None))

    if isinstance(fit, GrowthFit):
        return [
            Topic("The groups", [], drawn(figures.of_growth(fit)), tables),
            *_effects(fit),
        ]
    assert isinstance(fit, MixtureFit)
    topics = [Topic("The groups", [], drawn(figures.of_mixture(fit)), dict(tables))]
    if (table := mixtures.parameters(fit)) is not None:
        topics[0].tables["Parameters: posterior medians with 95% intervals"] = table
    if tables and fit.data.shape[1] > 1:
        pictures, shown = drawn(figures.of_columns(fit), 0), mixtures.differences(fit)
        text = _DIFFERENCES + _BOXES * bool(pictures)
        topics.insert(0, Topic("How the groups differ", [text], pictures, shown))
    if fit.stratification is not None:
        shares = {
            title: topics[-1].tables.pop(title) for title in tables.keys() & {mixtures.SHARES}
        }
        pictures = drawn(figures.of_strata(fit))
        topics.append(Topic("The strata", [_STRATA] * bool(shares), pictures, shares))
    return topics


def _effects(fit: GrowthFit) -> list[Topic]:
    if "effects" not in fit.samples:
        return []
    draws = fit.samples["effects"].reshape(-1, len(names := fit.coordinates["covariate"]))
    cells = [with_range(own.mean(), *np.quantile(own, (0.025, 0.975))) for own in draws.T]
    table = pandas.DataFrame({"covariate": names, "effect": cells})
    caption = f"Effects on {fit.cohort.names[2]}, shared by all groups, with 95% intervals"
    return [Topic("Covariates", tables={caption: table})]


def _of_urns(rows: pandas.DataFrame) -> str:
    ends = rows.sort_values("concentration").iloc[[0, -1][: len(rows)]]
    each = [
        f"{row.num_clusters_mean:,.1f} at concentration {row.concentration:g} "
        f"(exactly {row.exact_num_clusters:,.1f} in expectation)"
        for row in ends.itertuples()
    ]
    return f"The mean number of distinct values in an urn is {', and '.join(each)}."


def of_all_parts(table: pandas.DataFrame, num_parts: int) -> str:
    """What several parts found, from the whole summary."""
    found = []
    for name, words in (("num_groups", "number of groups"), ("num_clusters_mean", "mean of K")):
        if name in table:
            low, high = table[name].agg(["min", "max"])
            span = f"goes from {low:.4g} to {high:.4g}" if low < high else f"is always {low:.4g}"
            found.append(f"the {words} {span}")
    text = f"Over the {counted(num_parts, 'part')}, {', and '.join(found)}."
    if "ari_to_truth" in table:
        mean, low, high = table["ari_to_truth"].agg(["mean", "min", "max"])
        text += (
            f" The adjusted Rand index with the true groups has mean {mean:.2f}, and goes from "
            f"{low:.2f} to {high:.2f}."
        )
    return text
