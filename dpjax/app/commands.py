"""What the commands do, once their arguments are parsed."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import jax

from dpjax.app.configs import spelling
from dpjax.app.configs.config import Config, read_config
from dpjax.app.printing import print_plan, print_report
from dpjax.app.reports.report import Report, write_report
from dpjax.app.results import Results, load_results
from dpjax.app.runs import runner
from dpjax.app.runs.folder import claimed, read_manifest, recorded_parts, refuse_as_input
from dpjax.app.runs.identity import manifest_of
from dpjax.app.runs.plan import make_parts, make_runs
from dpjax.app.runs.renaming import bring_up_to_date
from dpjax.core import forks
from dpjax.core.wording import option, spelt_by


def run_config(
    config: Config, out: Path, *, overwrite: bool = False, dry_run: bool = False
) -> None:
    """Run a config and print what it found, or only print its plan."""
    if dry_run:
        parts = make_parts(config)
        print_plan(parts, make_runs(parts, {} if overwrite else recorded_parts(out)))
    elif report := _run(config, out, overwrite, progress=None)[1]:
        print_report(report, out)


def _run(
    config: Config, out: Path, overwrite: bool, progress: bool | None
) -> tuple[Results, Report | None]:
    """Check the whole plan, and run what is left of it. Only process 0 makes the report."""
    parts = make_parts(config)
    runs, rank = make_runs(parts, {} if overwrite else recorded_parts(out)), jax.process_index()
    manifest = manifest_of(config, parts, runs)
    for path in {part.data.path for part in parts if part.data and part.data.path}:
        refuse_as_input(path, out)
    with claimed(out, manifest, overwrite):
        done = all((out / f"{part.name}.nc").exists() for part in parts)
        changes = [] if rank else bring_up_to_date(out, manifest, runs)
        fresh = runner.execute(config, parts, runs, out, manifest, progress)
        results = Results(out, read_manifest(out), fresh)
        if rank:
            return results, None
        identifiers = parts[0].data.identifiers if parts[0].data else {}
        report = write_report(results, identifiers, replace=not results.is_reported)
    if done:
        again = option("overwrite", True)
        report.notes.append(f"This run was already finished; {again} runs it again.")
    report.notes += changes
    return results, report


def run_experiment(
    config: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    progress: bool | None = None,
    **replacements: Any,
) -> Results:
    """Run a config into a folder, as `dpjax sweep` does, and open the results.

    A run that was interrupted continues from its checkpoints, and a finished one is only opened.
    The folder gets the draws, summary.csv and report.html.

    Args:
        config: a TOML file, as in docs/config.md.
        out: the folder. It may hold an earlier attempt at this run, but not another run.
        overwrite: start again, and replace whatever results the folder holds.
        progress: as in `fit_mixture`.
        replacements: take the place of the config's keys, such as ``seed=1``.

    Returns:
        The results, as `load_results` gives them.

    >>> import dpjax, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     config = pathlib.Path(folder, "urns.toml")
    ...     _ = config.write_text('kind = "urn"\\nconcentration = [1, 10]\\nkeep_urns = 0')
    ...     table = dpjax.run_experiment(config, folder, num_draws=100).table
    >>> table["exact_num_clusters"].round(1).tolist()
    [5.2, 24.4]
    """
    forks.refuse()
    with spelt_by(spelling.of_command(None)):
        checked = dataclasses.replace(read_config(Path(config), **replacements), command=None)
        return _run(checked, Path(out), overwrite, progress)[0]


def rebuild_report(folder: Path) -> None:
    """Write summary.csv and report.html anew."""
    with spelt_by(spelling.of_command(spelling.command_of(read_manifest(folder)))):
        print_report(write_report(load_results(folder), None, replace=True), folder)
