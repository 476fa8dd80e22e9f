"""A line of progress over batches of chains, on standard error."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO

_DELAY_SECONDS = 2.0  #: a call that ends sooner shows nothing, unless progress was asked for
_TICK_SECONDS = 0.25
_LOG_SECONDS = 30.0  #: between lines, where they cannot be drawn over
_WIDTH = 24


@contextlib.contextmanager
def progress_bar(runs: Sequence[Any], shown: bool | None) -> Iterator[Callable[[Any], None]]:
    """Yield a function that brings the line for these `Run`s up to date.

    Where `shown` is None it is drawn in a terminal or a notebook, once the call has proved long.
    A thread draws it, so that the time also runs on during a compilation.
    """
    stream = sys.stderr
    is_live = _is_watched(stream)
    if stream is None or not (is_live if shown is None else shown):
        yield lambda batch: None
        return
    began, ended = time.monotonic(), threading.Event()
    share, updated, is_drawn = 0.0, 0.0, bool(shown)

    def advance(batch: Any) -> None:
        nonlocal share, updated
        if time.monotonic() >= updated + _TICK_SECONDS / 2:  # there may be thousands of batches
            share, updated = _share_done(runs), time.monotonic()

    def draw(is_last: bool = False) -> None:
        minutes, seconds = divmod(int(time.monotonic() - began), 60)
        bar = "#" * int(share * _WIDTH)
        line = f"Sampling [{bar:.<{_WIDTH}}] {int(100 * share):3}% {minutes}:{seconds:02}"
        with contextlib.suppress(OSError, ValueError):  # a closed stream must not cost the draws
            stream.write("\r" * is_live + line + "\n" * (is_last or not is_live))
            stream.flush()

    def keep_drawing() -> None:
        nonlocal is_drawn
        wait = 0.0 if shown else _DELAY_SECONDS
        while not ended.wait(wait):
            is_drawn, wait = True, _TICK_SECONDS if is_live else _LOG_SECONDS
            draw()

    thread = threading.Thread(target=keep_drawing, daemon=True)
    thread.start()
    try:
        yield advance
        share = 1.0
    finally:
        ended.set()
        thread.join()
        if is_drawn:
            draw(is_last=True)


def _share_done(runs: Sequence[Any]) -> float:
    """It falls again when a run is lengthened for its targets."""
    total = sum(len(run.batches) * run.schedule.num_sweeps for run in runs)
    done = sum(min(b.num_done, run.schedule.num_sweeps) for run in runs for b in run.batches)
    return float(done / total)


def _is_watched(stream: TextIO | None) -> bool:
    """Whether it is a terminal, or a cell of a notebook."""
    if type(stream).__module__.startswith("ipykernel"):
        return True
    try:
        return stream is not None and stream.isatty()
    except (AttributeError, ValueError):
        return False
