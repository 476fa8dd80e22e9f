"""Plans and reports on the terminal."""

import collections
from pathlib import Path
from typing import Any

import pandas
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dpjax.app.reports.report import Report, format_cell
from dpjax.app.runs.plan import Part
from dpjax.app.terminal import printable
from dpjax.engine.run import Run

_SHOWN = {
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


def print_plan(parts: list[Part], runs: list[Any]) -> None:
    """Each part's size and memory."""
    rows = []
    for part, run in zip(parts, runs, strict=True):
        row = dict(part.record()["axes"])
        if isinstance(run, Run):
            row |= {"method": run.problem.method, "values": len(run.grid), "chains": run.num_chains}
            row |= {"sweeps": run.schedule.num_sweeps, "batches": len(run.batches)}
        else:
            row |= {"values": len(run.settings.concentration), "urns": run.settings.num_urns}
        draws, working = run.memory()
        rows.append(row | {"draws MB": draws / 1e6, "working MB": working / 1e6})
    _print_table(pandas.DataFrame(rows))
    for where, count in collections.Counter(str(run.placement) for run in runs).items():
        _say(f"{count:,} part{'s' * (count > 1)} on {where}.")
    _say(
        f"Peak memory is about {max(sum(run.memory()) for run in runs) / 1e9:.2f} GB of "
        f"{min(run.placement.memory for run in runs) / 1e9:.0f} GB. Nothing was run."
    )


def print_report(report: Report, out: Path) -> None:
    """The main columns of the summary, and what there is to say."""
    table = report.table
    if len(table):
        axes = list(table.columns[: table.columns.get_loc("concentration")])
        shown = [name for name in _SHOWN if name in table and table[name].notna().any()]
        _print_table(table[axes + shown].rename(columns=_SHOWN))
    for section in report.sections[:20]:
        for text in section.findings * (len(report.sections) == 1) + section.warnings:
            _say(f"{section.title}: " * bool(section.title) + text)
    for text in [*report.notes, report.progress, f"The report is {out / 'report.html'}"]:
        if text:
            _say(text)


def _print_table(table: pandas.DataFrame, most: int = 100) -> None:
    shown = Table(
        box=box.SIMPLE_HEAD,
        padding=0,
        caption=f"and {len(table) - most} more rows" * (len(table) > most),
    )
    for name in table.columns:
        shown.add_column(Text(" " + printable(str(name))), justify="right", overflow="fold")
    for row in table.head(most).itertuples(index=False):
        shown.add_row(*(Text(" " + printable(format_cell(value))) for value in row))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(shown)


def _say(text: str) -> None:
    print(printable(text))
