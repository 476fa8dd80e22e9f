"""Writing the files that people read: report.html, and the tables beside it."""

import dataclasses
import json
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import pandas

from dpjax.app.reports import outcomes
from dpjax.app.reports.ranking import ranking
from dpjax.app.reports.sections import Section, Topic, describe, of_all_parts
from dpjax.app.reports.sheets import clusters, proportions, write_csv
from dpjax.app.results import Results
from dpjax.app.runs.folder import GROWTH_REPORTS
from dpjax.growth.fit import GrowthFit
from dpjax.results import files
from dpjax.results.display import html_table
from dpjax.sweep.overview import main_columns

_PARTS_WITH_FIGURES = 8
_MOST_ROWS = 1_000


@dataclasses.dataclass
class Report:
    """The summary table and what there is to say of each part."""

    table: pandas.DataFrame
    opening: Section  #: on all the parts together; empty if there is only one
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
        full = index < _PARTS_WITH_FIGURES and wanted("report.html")
        sections.append(describe(record, result, results.rows(record, result), full))
        if record["name"] == "fit" and identifiers is not None:
            if wanted("clusters.csv"):
                write_csv(clusters(result, identifiers), folder / "clusters.csv")
            if wanted("groups.csv"):
                write_csv(result.groups(), folder / "groups.csv")
            if getattr(result, "strata", None) is not None and wanted("proportions.csv"):
                write_csv(proportions(result), folder / "proportions.csv")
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
    table = results.table
    opening = ranking(results, wanted("report.html")) or Section("")
    if len(sections) > 1:
        opening.findings.insert(0, of_all_parts(table, len(sections)))
    report = Report(table, opening, sections, notes, progress)
    if wanted("summary.csv"):
        write_csv(report.table, folder / "summary.csv")
    if wanted("report.html"):
        files.write_bytes(folder / "report.html", _html(report, manifest).encode())
    return report


def _add_growth_tables(
    section: Section, fit: GrowthFit, outside: Any, folder: Path, wanted: Callable[[str], bool]
) -> None:
    """Write the outliers and the comparisons, and show them. Without `outside`, those on disk."""
    tables = outcomes.comparisons(fit, outside or {})
    tables |= {"outliers.csv": found} if len(found := fit.outliers()) else {}
    for name in GROWTH_REPORTS:
        if name in tables and outside is not None and wanted(name):
            write_csv(tables[name], folder / name)
        if name not in tables and outside is None and (folder / name).exists():
            words = dict.fromkeys(("variable", "category"), str)
            tables[name] = pandas.read_csv(folder / name, converters=words, encoding="utf-8-sig")
    if "contrasts.csv" in tables:
        section.findings += outcomes.in_words(fit, tables["contrasts.csv"])
    if "compare.csv" in tables and section.topics:
        caption = "Means or shares, corrected for uncertain membership, with 95% intervals"
        shown = {caption: outcomes.by_group(fit, tables["compare.csv"])}
        text = "contrasts.csv has the differences between the groups."
        section.topics.insert(1, Topic("Outside variables", [text], [], shown))
    if "outliers.csv" in tables and section.topics:
        section.topics[-1].tables["Visits discounted as outliers"] = tables["outliers.csv"]


def _title(manifest: dict[str, Any]) -> str:
    """The config's own, or else the name of its one source of data."""
    config, kind = manifest["config"], manifest["parts"][0]["settings"]["kind"]
    data = config.get("data")
    source = data.get("path") or data.get("name") if isinstance(data, dict) else data
    name = Path(source).name if isinstance(source, str) else f"dpjax {kind} report"
    return str(config.get("title") or name)


def _html(report: Report, manifest: dict[str, Any]) -> str:
    shown = [section for section in report.sections if section.topics or section.warnings]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.filters["html_table"] = lambda table: html_table(table, _MOST_ROWS)
    template = environment.from_string(
        (resources.files(__package__) / "report.html").read_text("utf-8")
    )
    hashes = sorted({record["data_sha256"] for record in manifest["parts"]} - {None})
    provenance = {key: manifest[key] for key in ("config", "versions", "device")} | {
        "data_sha256": hashes[:20]
    }
    return template.render(
        title=_title(manifest),
        table=main_columns(report.table) if len(report.table) else report.table,
        sections=[report.opening, *shown],
        without_figures=max(len(report.sections) - _PARTS_WITH_FIGURES, 0),
        notes=report.notes,
        progress=report.progress,
        provenance=json.dumps(provenance, indent=1, ensure_ascii=False),
    )
