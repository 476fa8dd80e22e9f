"""Bringing a folder up to date with new ids, names or titles, while its draws are kept."""

import dataclasses
import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

from dpjax.app.runs import folder as folders, identity
from dpjax.growth.fit import GrowthFit
from dpjax.results import files
from dpjax.results.fit import Fit
from dpjax.sweep.load import from_tree
from dpjax.sweep.result import Sweep


def bring_up_to_date(out: Path, manifest: dict[str, Any], runs: list[Any]) -> list[str]:
    """Make the same run in `out` that of `manifest`. Returns what to tell the user of that."""
    old = folders.read_manifest(out)
    new = manifest | {key: old[key] for key in ("versions", "device")}
    paths = [out / f"{record['name']}.nc" for record in new["parts"]]
    if not old.get("renaming") and identity.shown(old) == identity.shown(new):
        if new != old and not all(path.exists() for path in paths):
            folders.write_manifest(out, new)  # checkpoints are read by its paths and its layout
        return []
    folders.write_manifest(out, new | {"renaming": True})  # so that a rerun would finish this
    notes = []
    if any(path.exists() for path in paths):
        notes.append("The draws were kept, and the files now have the input's ids and names.")
    if reports := [out / name for name in folders.REPORTS if (out / name).exists()]:
        notes.append(f"The earlier tables and report are in {_set_aside(reports, out)}")
    for path, record, run in zip(paths, new["parts"], runs, strict=True):
        if path.exists():
            _rename_file(path, new["config"], record, run)
    folders.write_manifest(out, new)
    return notes


def _set_aside(paths: list[Path], out: Path) -> Path:
    """Move files, which the user may have added to, into a new folder."""
    names = (out / f"replaced-{number}" for number in itertools.count(1))
    folder = next(name for name in names if not name.exists())
    folder.mkdir()
    for path in paths:
        path.rename(folder / path.name)
    return folder


def _rename_file(path: Path, config: dict[str, Any], record: dict[str, Any], run: Any) -> None:
    tree = files.read_tree(path)
    stored = json.loads(tree.attrs["run"])
    if identity.names(stored["config"], stored) == identity.names(config, record):
        return
    result = from_tree(tree)
    if isinstance(result, Sweep):
        fits = tuple(_renamed(fit, record, run) for fit in result.fits)
        tree = Sweep(result.concentrations, fits).to_datatree()
    elif isinstance(result, Fit):
        tree = _renamed(result, record, run).to_datatree()
    tree.attrs["run"] = json.dumps(stored | record | {"config": config})
    files.write_tree(tree, path, overwrite=True)


def _renamed(fit: Any, record: dict[str, Any], run: Any) -> Fit:
    if not isinstance(fit, GrowthFit):
        strata = fit.stratification and fit.stratification._replace(column=record["strata_column"])
        return dataclasses.replace(
            fit, columns=tuple(record["data_columns"]), stratification=strata
        )
    # Subjects are kept in the order of their ids, so each is found again by its visits.
    cohort = run.problem.cohort
    old, new = (identity.subject_hashes(c).argsort(kind="stable") for c in (fit.cohort, cohort))
    order = old[np.argsort(new)]
    samples = {k: v.take(order, 2) if fit.is_per_row(k) else v for k, v in fit.samples.items()}
    return dataclasses.replace(fit, cohort=cohort, samples=samples)
