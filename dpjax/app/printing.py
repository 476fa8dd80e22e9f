"""Plans and reports on the terminal."""

import collections
from pathlib import Path
from typing import Any

import pandas

from dpjax.app.reports.report import Report
from dpjax.app.reports.sections import Section
from dpjax.app.runs.plan import Part
from dpjax.app.terminal import printable
from dpjax.engine.run import Run
from dpjax.results.display import format_cell
from dpjax.sweep.overview import main_columns

_MOST_ROWS, _MOST_PARTS = 100, 20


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
    """The finding, the main columns of the summary, and what else there is to say."""
    sections = report.sections[:_MOST_PARTS]
    alone = sections[0] if len(sections) == 1 else Section("")
    for text in report.opening.findings + alone.findings:
        _say(text)
    if len(report.table):
        _print_table(main_columns(report.table))
    for section in [report.opening, *sections]:
        for text in section.warnings:
            _say(f"{section.title}: " * bool(section.title) + text)
    last = f"The report is {out / 'report.html'}"
    for text in filter(None, [*alone.remarks, *report.notes, report.progress, last]):
        _say(text)


def _print_table(table: pandas.DataFrame) -> None:
    shown = table.head(_MOST_ROWS).map(lambda value: printable(format_cell(value)))
    print("", shown.to_string(index=False, col_space=7), sep="\n")
    print(f"and {len(table) - _MOST_ROWS:,} more rows\n" * (len(table) > _MOST_ROWS))


def _say(text: str) -> None:
    print(printable(text))
