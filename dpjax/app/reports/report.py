"""The files that people read: summary.csv, clusters.csv, groups.csv and report.html."""

import dataclasses
import json
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas

from dpjax.app.reports import growth
from dpjax.app.reports.ranking import ranking
from dpjax.app.reports.sections import Section, describe
from dpjax.app.results import Results
from dpjax.app.tables import cells
from dpjax.growth.fit import GrowthFit
from dpjax.results import files

_PARTS_WITH_FIGURES = 8
_GROWTH_TITLES = {
    "compare.csv": "Outside variables by group, corrected for uncertain membership; 95% intervals",
    "contrasts.csv": "Their differences, group less other, and the chance that each is above 0",
    "outliers.csv": "Visits discounted as outliers",
}


@dataclasses.dataclass
class Report:
    """The summary table and what there is to say of each part."""

    table: pandas.DataFrame
    sections: list[Section]
    notes: list[str]
    progress: str


def write_report(results: Results, identifiers: dict[str, Any] | None, replace: bool) -> Report:
    """Write the files that are missing, or with `replace` the summary and the report anew.

    `identifiers` are the input's unused columns, for clusters.csv; None leaves that file out.
    """
    folder, manifest, sections = results.folder, results.manifest, []

    def wanted(name: str) -> bool:
        return replace or not (folder / name).exists()

    for index, record in enumerate(results.records):
        result = results[record["name"]]
        figures = index < _PARTS_WITH_FIGURES and wanted("report.html")
        sections.append(describe(record, result, results.rows(record, result), figures))
        if record["name"] == "fit" and identifiers is not None:
            if wanted("clusters.csv"):
                write_csv(_clusters(result, identifiers), folder / "clusters.csv")
            if wanted("groups.csv"):
                write_csv(result.groups(), folder / "groups.csv")
        if record["name"] == "fit" and isinstance(result, GrowthFit):
            _add_growth_tables(sections[-1], result, identifiers, folder, wanted)
    done = sum(results.is_finished(r["name"]) for r in manifest["parts"])
    total = len(manifest["parts"])
    progress = ""
    if done < total:
        progress = (
            f"This run is part done: {done} of {total} parts are finished. "
            "Run the same command to continue."
        )
    notes = list(dict.fromkeys(note for record in manifest["parts"] for note in record["notes"]))
    report = Report(results.table, sections, notes, progress)
    comparison = ranking(results, wanted("report.html"))
    if wanted("summary.csv"):
        write_csv(report.table, folder / "summary.csv")
    if wanted("report.html"):
        files.write_bytes(folder / "report.html", _html(report, comparison, manifest).encode())
    if comparison:
        report.notes = [*comparison.warnings, *comparison.findings, *notes]
    return report


def _add_growth_tables(
    section: Section, fit: GrowthFit, outcomes: Any, folder: Path, wanted: Callable[[str], bool]
) -> None:
    """Write the outliers and the comparisons, and show them. Without `outcomes`, those on disk."""
    tables = growth.comparisons(fit, outcomes or {})
    tables |= {"outliers.csv": found} if len(found := fit.outliers()) else {}
    for name, title in _GROWTH_TITLES.items():
        if name in tables and outcomes is not None and wanted(name):
            write_csv(tables[name], folder / name)
        if name not in tables and outcomes is None and (folder / name).exists():
            words = dict.fromkeys(("variable", "category"), str)
            tables[name] = pandas.read_csv(folder / name, converters=words, encoding="utf-8-sig")
        if name in tables:
            section.tables[title] = tables[name]


def write_csv(table: pandas.DataFrame, path: Path) -> None:
    """Write a table in which no text can run as a formula."""
    safe = table.copy()
    for j, dtype in enumerate(table.dtypes):
        if dtype.kind not in "iufb":
            safe.isetitem(j, table.iloc[:, j].map(cells.as_text))
    text = safe.rename(columns=cells.as_text).to_csv(index=False, lineterminator="\n")
    # Spreadsheets need the byte-order mark to read anything but ASCII as UTF-8.
    files.write_bytes(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))


def format_cell(value: Any) -> str:
    """A value as a table shows it."""
    if not isinstance(value, (float, np.floating)):
        return str(value)
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if 1e3 <= abs(float(value)) < 1e12 else f"{value:.4g}"


def _clusters(fit: Any, identifiers: dict[str, Any]) -> pandas.DataFrame:
    found = {"cluster": fit.partition(), "certainty": fit.certainty().round(4)}
    if isinstance(fit, GrowthFit):
        slopes = {f"slope_{k}": values for k, values in enumerate(fit.slopes().mean.T)}
        knots = {f"knot_{k}": values for k, values in enumerate(fit.knots().mean.T)}
        return pandas.DataFrame({"subject": fit.subjects, **found, **slopes, **knots})
    kept = {
        f"input_{name}" if name in (*found, "row") else name: values
        for name, values in identifiers.items()
    }
    return pandas.DataFrame({"row": np.arange(1, len(fit.data) + 1), **kept, **found})


def _html(report: Report, comparison: Section | None, manifest: dict[str, Any]) -> str:
    shown = [section for section in report.sections if section.figures or section.warnings]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.filters["cell"] = format_cell
    template = environment.from_string(
        (resources.files(__package__) / "report.html").read_text("utf-8")
    )
    hashes = sorted({record["data_sha256"] for record in manifest["parts"]} - {None})
    provenance = {key: manifest[key] for key in ("config", "versions", "device")} | {
        "data_sha256": hashes[:20]
    }
    return template.render(
        title=manifest["config"].get("title")
        or f"dpjax {manifest['parts'][0]['settings']['kind']} report",
        table=report.table,
        sections=[comparison, *shown] if comparison else shown,
        without_figures=max(len(report.sections) - _PARTS_WITH_FIGURES, 0),
        notes=report.notes,
        progress=report.progress,
        provenance=json.dumps(provenance, indent=1, ensure_ascii=False),
        most_rows=1_000,
    )
