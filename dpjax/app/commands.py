"""What the commands do, once their arguments are parsed."""

import os
from pathlib import Path
from typing import Any

import jax
import pandas
import platformdirs
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dpjax.app import runner
from dpjax.app.config import Config, read_config
from dpjax.app.folder import read_manifest
from dpjax.app.plan import make_parts, make_runs
from dpjax.app.report import Report, format_cell, write_report
from dpjax.app.results import Results, load_results
from dpjax.app.terminal import printable
from dpjax.core import machine
from dpjax.results.run import Run

_SHOWN = {
    "concentration": "concentration",
    "num_groups": "groups",
    "num_clusters_mean": "mean K",
    "num_clusters_sd": "sd K",
    "prior_num_clusters": "prior K",
    "exact_num_clusters": "exact K",
    "ess_bulk": "ESS",
    "r_hat": "R-hat",
    "log_evidence": "log evidence",
    "ari_to_truth": "ARI",
}


def keep_compilations() -> None:
    """Keep compiled programs between runs, unless JAX has been told where to keep them."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("dpjax")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)


def join_cluster(
    coordinator: str | None, num_processes: int | None, process_id: int | None
) -> None:
    """Connect to the other processes. What is None comes from the scheduler, such as Slurm."""
    local = coordinator and coordinator.startswith(("localhost:", "127."))
    jax.distributed.initialize(
        coordinator,
        num_processes,
        process_id,
        coordinator_bind_address=coordinator if local else None,
        heartbeat_timeout_seconds=30,
    )


def run_config(
    config: Config, out: Path, *, overwrite: bool = False, dry_run: bool = False
) -> None:
    """Run a config and print what it found, or only print its plan."""
    if dry_run:
        parts = make_parts(config)
        _print_plan(runner.manifest_of(config, parts), make_runs(parts))
    elif report := _run(config, out, overwrite, progress=True)[1]:
        _print_report(report, out)


def _run(
    config: Config, out: Path, overwrite: bool, progress: bool
) -> tuple[Results, Report | None]:
    """Check the whole plan, and run what is left of it. Only process 0 makes the report."""
    parts = make_parts(config)
    runs, manifest = make_runs(parts), runner.manifest_of(config, parts)
    with runner.claimed(out, manifest, overwrite):
        done = all((out / f"{part.name}.nc").exists() for part in parts)
        fresh = runner.execute(config, parts, runs, out, manifest, progress)
        results, rank = Results(out, read_manifest(out), fresh), jax.process_index()
        if jax.process_count() > 1:
            jax.distributed.shutdown()
        if rank:
            return results, None
        identifiers = parts[0].data.identifiers if parts[0].data else {}
        report = write_report(results, identifiers, replace=not results.is_reported)
    report.notes += ["This run was already finished; --overwrite runs it again."] * done
    return results, report


def run_experiment(
    config: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    progress: bool = False,
    **replacements: Any,
) -> Results:
    """`dpjax sweep` from Python. `replacements` take the place of the config's keys."""
    return _run(read_config(Path(config), **replacements), Path(out), overwrite, progress)[0]


def rebuild_report(folder: Path) -> None:
    """Write summary.csv and report.html anew."""
    _print_report(write_report(load_results(folder), None, replace=True), folder)


def _print_plan(manifest: dict[str, Any], runs: list[Any]) -> None:
    rows = []
    for record, run in zip(manifest["parts"], runs, strict=True):
        row = dict(record["axes"])
        if isinstance(run, Run):
            row |= {"method": run.problem.method, "values": len(run.grid), "chains": run.num_chains}
            row |= {"sweeps": run.schedule.num_sweeps, "batches": len(run.batches)}
        else:
            row |= {"values": len(run.settings.concentration), "urns": run.settings.num_urns}
        rows.append(
            row
            | dict(
                zip(("draws MB", "working MB"), (size / 1e6 for size in run.memory()), strict=True)
            )
        )
    _print_table(pandas.DataFrame(rows))
    _say(
        f"{len(runs)} part{'s' * (len(runs) > 1)} on {machine.device_name()}. Peak memory is about "
        f"{max(sum(run.memory()) for run in runs) / 1e9:.2f} GB of "
        f"{machine.memory_bytes() / 1e9:.0f} GB. Nothing was run."
    )


def _print_report(report: Report, out: Path) -> None:
    table = report.table
    if len(table):
        axes = list(table.columns[: table.columns.get_loc("concentration")])
        _print_table(
            table[axes + [name for name in _SHOWN if name in table]].rename(columns=_SHOWN)
        )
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
