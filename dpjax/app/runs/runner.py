"""Running a config into a folder, so that it can be killed at any moment and continued.

Processes share out the batches and talk through the folder. Process 0 gathers their checkpoints,
decides whether a part needs more draws, and writes its result.
"""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dpjax.app.configs.config import Config
from dpjax.app.processes import ending, peers
from dpjax.app.runs import folder as folders
from dpjax.app.runs.plan import Part
from dpjax.app.runs.resumable import Resumable, wait_until, write_result
from dpjax.engine import driver
from dpjax.engine.batch import Batch
from dpjax.engine.progress import progress_bar
from dpjax.engine.run import Run
from dpjax.results import files
from dpjax.sweep.checkpoints import Pieces

_WAVE_BATCHES = 256
_WAVE_BYTES = 1e9


def execute(
    config: Config,
    parts: list[Part],
    runs: list[Any],
    out: Path,
    manifest: dict[str, Any],
    progress: bool | None,
) -> dict[str, Any]:
    """Run the parts that have no result yet.

    Returns the results by name if there is only one part, to save reading it back.
    """
    rank, size, results = jax.process_index(), jax.process_count(), {}
    shared = {key: manifest[key] for key in ("config", "versions", "device")}
    records = {record["name"]: shared | record for record in manifest["parts"]}
    unfinished = {part.name for part in parts if not files.exists(out / f"{part.name}.nc")}
    chains = [
        (index, Resumable(part, run, out))
        for index, (part, run) in enumerate(zip(parts, runs, strict=True))
        if isinstance(run, Run)
    ]
    for part, run in zip(parts[rank::size], runs[rank::size], strict=True):
        if not isinstance(run, Run) and part.name in unfinished:
            pieces = Pieces(out / folders.CHECKPOINTS / part.name, config.checkpoint_seconds)
            with ending.saved_by(pieces.save):
                write_result(run.result(pieces), out / f"{part.name}.nc", records[part.name])
                pieces.discard()
    pending = [job.run for _, job in chains if job.part.name in unfinished]
    with progress_bar(pending, progress if rank == 0 and pending else False) as advance:
        for wave in _waves(chains, size):
            wave = [(index, job) for index, job in wave if not files.exists(job.result_path)]
            for job, result in _run_wave(wave, config.checkpoint_seconds, records, advance):
                results = {job.part.name: result} if len(parts) == 1 else {}
    # Every process waits here, where there is no time limit, so that they all leave together.
    for name in unfinished:
        wait_until(lambda: files.exists(out / f"{name}.nc"))
    peers.leave()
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
        if batches >= _WAVE_BATCHES * size or memory > _WAVE_BYTES * size:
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
            first = (rank - index * len(job.checkpoints)) % size
            for checkpoints in job.checkpoints[first::size]:
                checkpoints.load()
                own[id(checkpoints.batch)] = checkpoints, job.run.schedule

        def report(batch: Batch) -> None:
            checkpoints, schedule = own[id(batch)]
            checkpoints.save(seconds if batch.num_done < schedule.num_sweeps else 0)
            advance(batch)

        def save() -> None:
            for checkpoints, _ in own.values():
                checkpoints.save(0)

        batches = [(checkpoints.batch, schedule) for checkpoints, schedule in own.values()]
        with ending.saved_by(save):
            driver.run(batches, report, min(job.run.most_at_once for _, job in wave))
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
