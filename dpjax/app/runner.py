"""Running a config into a folder, so that it can be killed at any moment and continued.

Processes share out the batches and talk through the folder. Process 0 gathers their checkpoints,
decides whether a part needs more draws, and writes its result.
"""

import contextlib
import json
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import dpjax
from dpjax.app import folder as folders
from dpjax.app.config import Config
from dpjax.app.plan import Part
from dpjax.app.urns import UrnRun
from dpjax.core import device, machine
from dpjax.results import files
from dpjax.results.run import Run, progress_bar
from dpjax.samplers import driver
from dpjax.sweep.checkpoints import Checkpoints
from dpjax.sweep.result import Sweep

_POLL_SECONDS = 0.1
_WAVE_BATCHES = 256
_WAVE_BYTES = 1e9


class Resumable:
    """A part's run, with its checkpoints."""

    def __init__(self, part: Part, run: Run, out: Path) -> None:
        self.part, self.run, self.result_path = part, run, out / f"{part.name}.nc"
        self.folder = out / folders.CHECKPOINTS / part.name
        self.checkpoints = [
            Checkpoints(batch, self.folder, f"{i:05}") for i, batch in enumerate(run.batches)
        ]

    def follow_length(self) -> None:
        """Take over the number of draws that process 0 last asked for."""
        with contextlib.suppress(FileNotFoundError):
            self.run.set_length(json.loads((self.folder / "length.json").read_text()))

    def result(self, fits: list[Any]) -> Any:
        """A fit, or a sweep of several."""
        return (
            fits[0]
            if len(self.run.grid) == 1
            else Sweep(np.array(self.run.grid[: len(fits)]), tuple(fits))
        )

    def conclude(self, record: dict[str, Any]) -> Any:
        """Wait for every batch; then write and return the result, or ask for more draws."""
        for checkpoints in self.checkpoints:
            while checkpoints.batch.num_done < self.run.schedule.num_sweeps:
                checkpoints.load()
                time.sleep(
                    _POLL_SECONDS * (checkpoints.batch.num_done < self.run.schedule.num_sweeps)
                )
        fits = self.run.fits()
        if self.run.extend(fits):
            files.write_bytes(
                self.folder / "length.json", str(self.run.schedule.num_samples).encode()
            )
            return None
        result = self.result(fits)
        _write(result.to_datatree(), self.result_path, record)
        return result

    def await_verdict(self) -> bool:
        """Whether process 0 finished the part, as against asking for more draws."""
        asked = self.run.schedule
        while not self.result_path.exists() and self.run.schedule == asked:
            time.sleep(_POLL_SECONDS)
            self.follow_length()
        return self.result_path.exists()


def manifest_of(config: Config, parts: list[Part]) -> dict[str, Any]:
    """What is recorded of a run."""
    where = machine.device_name() if device.is_wide() else "a CPU"
    return {
        "format_version": files.FORMAT_VERSION,
        "config": config.raw,
        "config_folder": str(config.folder),
        "versions": files.versions(),
        "device": machine.device_name(),
        "layout": f"dpjax {dpjax.__version__} on {where}",
        "parts": [part.record() for part in parts],
    }


@contextlib.contextmanager
def claimed(out: Path, manifest: dict[str, Any], overwrite: bool) -> Iterator[None]:
    """Lock and check the folder: process 0 first, and then the others."""
    with contextlib.ExitStack() as stack:
        succeeded = False
        try:
            if jax.process_index() == 0:
                stack.enter_context(folders.locked(out))
                folders.claim(out, manifest, overwrite)
            succeeded = True
        finally:
            if jax.process_count() > 1:
                from jax.experimental.multihost_utils import broadcast_one_to_all

                succeeded = bool(broadcast_one_to_all(np.int32(succeeded)))
        if jax.process_index() > 0:
            if not succeeded:
                raise RuntimeError(f"process 0 could not use {out}; see its message")
            if not (out / folders.MANIFEST).exists():
                raise RuntimeError(f"{out} must be on a file system that all processes share")
            stack.enter_context(folders.locked(out, jax.process_index()))
            folders.check_same_run(out, manifest)
        yield


def execute(
    config: Config,
    parts: list[Part],
    runs: list[Any],
    out: Path,
    manifest: dict[str, Any],
    progress: bool,
) -> dict[str, Any]:
    """Run the parts that have no result yet.

    Returns the results by name if there is only one part, to save reading it back.
    """
    rank, size, results = jax.process_index(), jax.process_count(), {}
    shared = {key: manifest[key] for key in ("config", "versions", "device")}
    records = {record["name"]: shared | record for record in manifest["parts"]}
    unfinished = {part.name for part in parts if not (out / f"{part.name}.nc").exists()}
    chains = [
        (index, Resumable(part, run, out))
        for index, (part, run) in enumerate(zip(parts, runs, strict=True))
        if isinstance(run, Run)
    ]
    for part, run in zip(parts[rank::size], runs[rank::size], strict=True):
        if isinstance(run, UrnRun) and part.name in unfinished:
            _write(run.result(), out / f"{part.name}.nc", records[part.name])
    pending = [job.run for _, job in chains if job.part.name in unfinished]
    with progress_bar(pending, progress and rank == 0 and bool(pending)) as advance:
        for wave in _waves(chains, size):
            wave = [(index, job) for index, job in wave if not job.result_path.exists()]
            for job, result in _run_wave(wave, config.checkpoint_seconds, records, advance):
                results = {job.part.name: result} if len(parts) == 1 else {}
    while rank == 0 and not all((out / f"{part.name}.nc").exists() for part in parts):
        time.sleep(_POLL_SECONDS)
    if rank == 0:
        for part in parts:
            shutil.rmtree(out / folders.CHECKPOINTS / part.name, ignore_errors=True)
        with contextlib.suppress(OSError):
            (out / folders.CHECKPOINTS).rmdir()
    return results


def _waves(jobs: list[tuple[int, Resumable]], size: int) -> list[list[tuple[int, Resumable]]]:
    """Groups of parts that fill the cores and fit in memory. Every process forms the same."""
    waves: list[list[tuple[int, Resumable]]] = []
    batches, memory = np.inf, 0
    for index, job in jobs:
        if batches >= _WAVE_BATCHES * size or memory > _WAVE_BYTES:
            waves.append([])
            batches, memory = 0, 0
        waves[-1].append((index, job))
        batches, memory = batches + len(job.checkpoints), memory + job.run.memory()[0]
    return waves


def _run_wave(
    wave: list[tuple[int, Resumable]], seconds: float, records: dict[str, Any], advance: Any
) -> Iterator[tuple[Resumable, Any]]:
    """Run several parts' batches side by side, until each part has its result."""
    rank, size = jax.process_index(), jax.process_count()
    while wave:
        own = {}
        for index, job in wave:
            job.follow_length()
            for checkpoints in job.checkpoints[
                (rank - index * len(job.checkpoints)) % size :: size
            ]:
                checkpoints.load()
                own[id(checkpoints.batch)] = checkpoints, job.run.schedule

        def report(batch: driver.Batch) -> None:
            checkpoints, schedule = own[id(batch)]
            checkpoints.save(seconds if batch.num_done < schedule.num_sweeps else 0)
            advance(batch)

        driver.run(
            [(checkpoints.batch, schedule) for checkpoints, schedule in own.values()], report
        )
        unfinished = []
        for index, job in wave:
            result = job.await_verdict() if rank else job.conclude(records[job.part.name])
            if not result:
                unfinished.append((index, job))
                continue
            for batch in job.run.batches:
                batch.chunks, batch.state = [], None
            if not rank:
                shutil.rmtree(job.folder, ignore_errors=True)
                yield job, result
        wave = unfinished


def _write(tree: Any, path: Path, record: dict[str, Any]) -> None:
    tree.attrs["run"] = json.dumps(record)
    files.write_tree(tree, path, overwrite=False)
