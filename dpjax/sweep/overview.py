"""What a sweep found: whether the groups depend on the concentration, and which value fits."""

from typing import TYPE_CHECKING

from dpjax.engine.length import Length
from dpjax.partitions.losses import adjusted_rand_index
from dpjax.results.agreement import LEAST_GROUPS
from dpjax.results.display import counted, in_notebook
from dpjax.results.overview import Overview

if TYPE_CHECKING:
    from pandas import DataFrame

    from dpjax.sweep.result import Sweep

#: The main columns of a summary, under the headings that people read.
HEADINGS = {
    "concentration": "concentration",
    "num_groups": "groups",
    "num_clusters_mean": "mean K",
    "num_clusters_sd": "sd K",
    "num_components": "mean components",
    "prior_num_clusters": "prior K",
    "exact_num_clusters": "exact K",
    "ess_bulk": "ESS",
    "r_hat": "R-hat",
    "log_evidence": "log evidence",
    "loo": "leave-one-out",
    "ari_to_truth": "ARI",
}
_SUPPORT = 2.0  #: a value is supported if its log evidence is within this of the best


def main_columns(rows: "DataFrame") -> "DataFrame":
    """Of a summary: any axes before the concentration, and those of `HEADINGS` that have values."""
    axes = list(rows.columns[: rows.columns.get_loc("concentration")])
    shown = [name for name in HEADINGS if name in rows and rows[name].notna().any()]
    return rows[axes + shown].rename(columns=HEADINGS)


def chosen(sweep: "Sweep", rows: "DataFrame") -> int:
    """The fit with the most evidence, or else the middle one. `rows` are the sweep's summary."""
    if sweep.can_pool:
        return int(rows["log_evidence"].argmax())
    return int(sweep.concentrations.argsort()[len(sweep) // 2])


def overview(sweep: "Sweep", rows: "DataFrame") -> Overview:
    """The groups over the grid and the values that the data support; then the `chosen` fit's."""
    grid, best = sweep.concentrations, chosen(sweep, rows)
    estimate = sweep[best].partition()
    rows = rows.assign(ari=[adjusted_rand_index(own, estimate) for own in sweep.partitions()])
    found = [f"{_span(rows).capitalize()} {_groups(rows, grid[best])}."]
    if sweep[0].approximate:
        found.append("These fits are approximate, so they give no evidence for any value.")
    elif sweep.can_pool and len(sweep) > 1:
        supported = rows[rows["log_evidence"] > rows["log_evidence"].max() - _SUPPORT]
        low, high = supported["concentration"].agg(["min", "max"])
        text = (
            f"The data support concentrations from {low:.3g} to {high:.3g} (log evidence within "
            f"{_SUPPORT:g} of the best, at {grid[best]:.3g})."
            if low < high
            else f"Of these concentrations the data support only {low:.3g}."
        )
        if low < high and len(supported) < len(rows) and rows["ari"].min() < LEAST_GROUPS:
            text += f" Over those {_groups(supported, grid[best])}."
        if grid[best] in (grid.min(), grid.max()):
            text += " The best value is at the end of the grid, so extend the grid that way."
        found.append(text)
    (first, *rest), tables = sweep[best]._overview()
    first = f"At concentration {grid[best]:.3g}, {first[0].lower()}{first[1:]}"
    return Overview([*found, first, *rest], tables)


def as_html(sweep: "Sweep") -> str:
    """The finding and the summary."""
    rows, problems = sweep.summary(), Length().problems(sweep.fits)
    heading = f"Sweep over {counted(len(sweep), 'concentration')}: {sweep[0]._heading()}"
    problems += [] if sweep[0].approximate else sweep.gaps()
    findings, tables = overview(sweep, rows)
    tables["The grid; K is the number of occupied clusters"] = main_columns(rows)
    return in_notebook(heading, findings, problems, tables)


def _span(rows: "DataFrame") -> str:
    low, high = rows["concentration"].agg(["min", "max"])
    return f"from concentration {low:.3g} to {high:.3g}" if low < high else f"at {low:.3g}"


def _groups(rows: "DataFrame", reference: float) -> str:
    (fewest, most), least = rows["num_groups"].agg(["min", "max"]), rows["ari"].min()
    if fewest == most and least >= LEAST_GROUPS:
        return f"the answer is the same: {counted(most, 'group')}" + (
            ", with nearly the same members" * bool(most > 1 and least < 1)
        )
    span = f"{fewest:,} to " * int(fewest < most) + counted(most, "group")
    if least >= LEAST_GROUPS:
        return f"there are {span}, which differ in few members"
    return (
        f"the answer depends on the concentration: there are {span}, whose adjusted Rand index "
        f"with those at {reference:.3g} falls to {least:.2f}"
    )
