"""A progress bar over batches of chains."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any


@contextlib.contextmanager
def progress_bar(runs: Sequence[Any], shown: bool) -> Iterator[Callable[[Any], None]]:
    """Yield a function that brings a bar for these `Run`s, on standard error, up to date."""
    if not shown:
        yield lambda batch: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), refresh_per_second=4) as bar:
        task = bar.add_task("Sampling")

        updated = 0.0

        def advance(batch: Any) -> None:
            nonlocal updated
            if batch is not None and time.monotonic() < updated + 0.2:  # there may be thousands
                return
            total = sum(len(run.batches) * run.schedule.num_sweeps for run in runs)
            done = sum(
                min(b.num_done, run.schedule.num_sweeps) for run in runs for b in run.batches
            )
            bar.update(task, completed=done, total=total)
            updated = time.monotonic()

        yield advance
        advance(None)
