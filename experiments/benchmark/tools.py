"""Timing in fresh processes on chosen cores, and calling the R peers."""

import contextlib
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from dpjax.core import cache
from dpjax.results.diagnostics import rhat_and_ess


class Missing(Exception):
    """A peer or a data set is not here."""


class Elsewhere(str):
    """The status that another process printed as it ended."""


def isolated(function: Callable[..., Any], *args: Any, cores: int = 1) -> Any:
    """`function(*args)` in a new process that may use only this many cores."""
    with worker(cores) as pool:
        return pool.submit(function, *args).result()


@contextlib.contextmanager
def worker(cores: int = 1) -> Iterator[ProcessPoolExecutor]:
    """A process, started by its first task, with only this many cores and no kept programs."""
    every = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(every)[:cores])
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _begin, (folder,)) as pool,
        ):
            yield pool
    finally:
        os.sched_setaffinity(0, every)


def _begin(folder: str) -> None:
    warnings.simplefilter("ignore")
    os.environ[cache.VARIABLE] = folder


def timed(
    function: Callable[[], Any], repeats: int = 1, clock: Callable[[], float] = time.perf_counter
) -> tuple[float, Any]:
    """The least time of some calls, and the last result."""
    times = []
    for _ in range(repeats):
        result, start = None, clock()
        result = function()
        times.append(clock() - start)
    return min(times), result


def worked(function: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """`timed`, in CPU seconds, with those of child processes."""

    def clock() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    return timed(function, repeats, clock)


def python(*arguments: Any) -> str:
    """What a new Python process with these arguments prints."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def peak_gigabytes(status: str | None = None) -> float:
    """The largest resident size of this process, or of the one whose `status` is given."""
    status = status or Path("/proc/self/status").read_text()  # getrusage counts the parent's too
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def reset_peak() -> None:
    """Count this process's peak from now."""
    Path("/proc/self/clear_refs").write_text("5")


def ess(draws: Any) -> float:
    """The bulk ESS of (chain, draw) or (draw,) values."""
    return rhat_and_ess(np.atleast_2d(draws))[1]


def vellore(name: str) -> Path:
    """A file of the Vellore data."""
    if "DPJAX_VELLORE" not in os.environ:
        raise Missing("give --vellore, the folder of the Vellore data")
    return Path(os.environ["DPJAX_VELLORE"], name)


def r_peer(name: str, table: np.ndarray, *args: Any) -> tuple[float, np.ndarray]:
    """Run `peers/<name>.R` on a table: the seconds that it measured, and the table that it wrote.

    The variable `RSCRIPT_<NAME>` picks another R for one peer.
    """
    rscript = os.environ.get(f"RSCRIPT_{name.upper()}") or shutil.which("Rscript")
    if not rscript:
        raise Missing("Rscript is not on PATH")
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "in.csv"), Path(folder, "out.csv")
        np.savetxt(source, table, "%.17g", ",")
        command = [rscript, Path(__file__).parent / "peers" / f"{name}.R", source, out, *args]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode:
            raise Missing(f"the peer {name} failed: {done.stderr[-300:]}")
        return float(done.stdout.split()[-1]), np.loadtxt(out, delimiter=",")
