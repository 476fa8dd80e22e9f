"""Every public path, cold and warm, with its peak memory and its gap to a peer or a floor."""

import itertools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from experiments.benchmark import cases
from experiments.benchmark.tools import Elsewhere, isolated, peak_gigabytes, reset_peak, worked

_NOTICED = 0.5  #: seconds; a gap in a quicker path is not ranked


class Row(NamedTuple):
    cold: float
    warm: float
    peak: float
    gap: float
    name: str
    peer: str | None

    def __str__(self) -> str:
        figures = f"{self.cold:7.2f}{self.warm:8.2f}{self.peak:9.2f}{self.gap:8.2f}"
        return f"{figures}  {self.name}, against {self.peer or 'the floor'}"


def _measure(group: Callable[..., cases.Cases], size: str, *arguments: Any) -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for case in group(size, Path(folder), *arguments):
            reset_peak()
            cold = worked(case.run)[0]
            warm, result = worked(case.run)
            peak = peak_gigabytes(result if isinstance(result, Elsewhere) else None)
            gap = warm / case.yardstick(result)
            rows.append(Row(cold, warm, peak, gap, f"{case.name} ({size})", case.peer))
            print(rows[-1], flush=True)
    return rows


def survey() -> None:
    """On one core. `DPJAX_SURVEY` may list groups of `cases`, and sizes, to run only those."""
    groups: list[Any] = [(cases.fits, family) for family in cases.FAMILIES]
    others = (cases.shapes, cases.interfaces, cases.results, cases.process, cases.growth)
    groups += [(group,) for group in (*others, cases.tables, cases.strata, cases.commands)]
    groups += [(cases.startup,)]
    words, rows = set(os.environ.get("DPJAX_SURVEY", "").split()), []
    sizes, wanted = [size for size in cases.ROWS if size in words], words - set(cases.ROWS)
    print(" cold s  warm s  peak GB     gap")
    for size, (group, *arguments) in itertools.product(sizes or cases.ROWS, groups):
        if not wanted or group.__name__ in wanted:
            rows += isolated(_measure, group, size, *arguments)
    noticed = sorted((row for row in rows if row.warm > _NOTICED), key=lambda row: -row.gap)
    for title, has_peer in (("a peer", True), ("the floor", False)):
        print(f"\nThe widest gaps to {title}, among paths of over {_NOTICED} s:")
        print(*[row for row in noticed if bool(row.peer) == has_peer][:8], sep="\n")
