"""A run's folder as labelled arrays and as a tidy table."""

import contextlib
import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

import pandas
import xarray

from dpjax.app.configs.config import parse_config
from dpjax.app.results.earlier import earlier_fits
from dpjax.app.results.scores import Scores, between, compared, scores_of
from dpjax.app.runs import folder as folders, identity
from dpjax.app.runs.plan import make_parts
from dpjax.app.runs.resumable import Resumable
from dpjax.partitions.losses import adjusted_rand_index
from dpjax.results import display
from dpjax.sweep.load import load
from dpjax.sweep.overview import main_columns
from dpjax.sweep.result import Sweep, summary_row


@dataclasses.dataclass(frozen=True, repr=False)
class Results:
    """What a folder holds. A part is one point of the grid, with all its concentration values."""

    folder: Path
    manifest: dict[str, Any]  #: the config, the data's hashes, the versions and the device
    in_memory: dict[str, Any]
    _rows: dict[str, pandas.DataFrame] = dataclasses.field(default_factory=dict, init=False)
    _scores: dict[str, Scores] = dataclasses.field(default_factory=dict, init=False)

    @property
    def records(self) -> list[dict[str, Any]]:
        """The settings of each part that has any draws."""
        return [
            r
            for r in self.manifest["parts"]
            if r["name"] in self.in_memory or self.is_finished(r["name"])
        ]

    def is_finished(self, name: str) -> bool:
        return (self.folder / f"{Path(name).name}.nc").exists()

    @property
    def is_reported(self) -> bool:
        """Whether every part is finished, and the report and summary were written after that."""
        paths = [self.folder / f"{record['name']}.nc" for record in self.manifest["parts"]]
        paths += [self.folder / "summary.csv", self.folder / "report.html"]
        times = [path.stat().st_mtime for path in paths if path.exists()]
        return len(times) == len(paths) and min(times[-2:]) >= max(times[:-2])

    def __getitem__(self, name: str | int) -> Any:
        """A part by name or position: a `Sweep`, a fit, or for urns a labelled tree."""
        name = self.records[name]["name"] if isinstance(name, int) else name
        return (
            self.in_memory[name]
            if name in self.in_memory
            else load(self.folder / f"{Path(name).name}.nc")
        )

    def __len__(self) -> int:
        return len(self.records)

    def __repr__(self) -> str:
        return f"<Results: {len(self)} of {len(self.manifest['parts'])} parts in {self.folder}>"

    def _repr_html_(self) -> str | None:
        def show(results: Results) -> str:
            tables = {"The main columns of the table": main_columns(results.table)}
            return display.in_notebook(repr(results)[1:-1], [], tables=tables)

        return display.or_plain(show, self)

    @property
    def table(self) -> pandas.DataFrame:
        """One row for each part and concentration, as in summary.csv."""
        tables = list(self.tables.values())
        return pandas.concat(tables, ignore_index=True) if tables else pandas.DataFrame()

    @property
    def tables(self) -> dict[str, pandas.DataFrame]:
        """Each part's rows of `table`, by its name."""
        rows = {record["name"]: self.rows(record) for record in self.records}
        gaps = between({name: self._scores[name] for name in rows if name in self._scores})
        return rows | {name: pandas.concat([rows[name], own], axis=1) for name, own in gaps.items()}

    def rows(self, record: dict[str, Any], result: Any = None) -> pandas.DataFrame:
        """What one part alone gives of `table`. Its `result` may be given, to save loading it."""
        if (name := record["name"]) not in self._rows:
            result = self[name] if result is None else result
            rows = _part_rows(record, result)
            if name in self._compared:
                own = self._scores[name] = scores_of(result, rows)
                rows = rows.drop(columns=own.columns.columns, errors="ignore").join(own.columns)
            self._rows[name] = rows
        return self._rows[name]

    def scores(self, record: dict[str, Any]) -> Scores | None:
        """What a part is compared by, if the config has another model of its data."""
        self.rows(record)
        return self._scores.get(record["name"])

    @functools.cached_property
    def _compared(self) -> set[str]:
        return compared(self.manifest["parts"])

    def to_datatree(self) -> xarray.DataTree:
        """One child for each part, with its axis values as attributes."""
        children = {}
        for record in self.records:
            result = self[record["name"]]
            tree = children[record["name"]] = (
                result.copy() if isinstance(result, xarray.DataTree) else result.to_datatree()
            )
            tree.attrs |= record["axes"]
        return xarray.DataTree(children=children)


def load_results(folder: str | os.PathLike[str]) -> Results:
    """Open the folder of a command or of `run_experiment`, also where its run is part done.

    Draws that are still in checkpoints are included while the data file is unchanged.

    Args:
        folder: one that holds a run.json.

    Returns:
        The results. `.table` has a row for each part and concentration, as in summary.csv; `[i]` is
        a part's fit, sweep, or tree of urns; and `.to_datatree()` has all as labelled arrays.

    >>> import dpjax, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     config = pathlib.Path(folder, "urns.toml")
    ...     _ = config.write_text('kind = "urn"\\nconcentration = [1, 10]\\nkeep_urns = 0')
    ...     _ = dpjax.run_experiment(config, folder, num_draws=100)
    ...     urns = dpjax.load_results(folder)[0]["urns"]
    >>> dict(urns["num_clusters"].sizes)
    {'concentration': 2, 'urn': 1000}
    """
    folder = Path(folder)
    results = Results(folder, manifest := folders.read_manifest(folder), {})
    records = {
        record["name"]: record
        for record in manifest["parts"]
        if record["settings"]["kind"] != "urn"
        and not results.is_finished(record["name"])
        and (folder / folders.CHECKPOINTS / record["name"]).exists()
    }
    if not records:
        return results
    with contextlib.suppress(FileNotFoundError):
        for part in make_parts(parse_config(manifest["config"], Path(manifest["config_folder"]))):
            if part.data and part.data.digest == records.get(part.name, {}).get("data_sha256"):
                begun = part.in_format_1() if manifest["format_version"] == 1 else part
                job = Resumable(part, begun.run(records[part.name]), folder)
                is_earlier = not manifest["layout"].startswith(identity.LAYOUT)
                if fits := earlier_fits(job) if is_earlier else job.saved_fits():
                    results.in_memory[part.name] = job.result(fits)
    return results


def _part_rows(record: dict[str, Any], result: Any) -> pandas.DataFrame:
    """A part's rows of the summary, after its axis values."""
    if isinstance(result, xarray.DataTree):
        from dpjax.app.runs.urns import urn_summary  # NumPyro is slow to import

        table = urn_summary(result)
    else:
        table = (
            result.summary()
            if isinstance(result, Sweep)
            else pandas.DataFrame([summary_row(result)])
        )
        if record["true_labels"] is not None:
            fits = result.fits if isinstance(result, Sweep) else [result]
            table["ari_to_truth"] = [
                adjusted_rand_index(fit.partition(), record["true_labels"]) for fit in fits
            ]
    axes = pandas.DataFrame([record["axes"]] * len(table))
    return pandas.concat([axes, table.drop(columns=axes.columns, errors="ignore")], axis=1)
