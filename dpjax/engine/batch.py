"""Chains that are started, saved and collected together, and the draws that are kept of them."""

import dataclasses
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dpjax.core import stopping
from dpjax.core.placement import Placement
from dpjax.samplers.kernel import Kernel

Draws = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Which sweeps are kept. Variables with an entry for each row are kept every `stride` draws."""

    num_warmup: int
    num_samples: int
    stride: int = 1

    @property
    def num_sweeps(self) -> int:
        return self.num_warmup + self.num_samples


@dataclasses.dataclass
class Batch:
    """Some chains of one run, and how far they have come."""

    #: Returns the kernel and the first state; given a kernel, the first state for that one. With
    #: ``is_blank=True`` only the state's structure is right.
    start: Callable[..., tuple[Kernel, Any]]
    model: Any
    words: np.ndarray  #: (2, chains)
    lanes: int  #: the width of the computation that it runs in
    num_rows: int
    placement: Placement
    #: Batches with an equal likeness share a computation. None runs alone.
    likeness: Hashable | None = None
    models_differ: bool = False  #: among those, so that each lane needs its own
    kernel: Kernel | None = None
    state: Any = None
    num_done: int = 0
    chunks: list[Draws] = dataclasses.field(default_factory=list)
    #: Held while the fields above change, so that another thread can save them as one.
    lock: threading.RLock = dataclasses.field(default_factory=threading.RLock)

    @property
    def num_chains(self) -> int:
        return self.words.shape[1]

    def update(self, **fields: Any) -> None:
        """Change the batch, unless the run was stopped: it may have had its last save."""
        with self.lock:
            stopping.check()
            vars(self).update(fields)


def collect(batches: Sequence[Batch], schedule: Schedule, per_row: Sequence[str]) -> Draws:
    """The draws of all chains, each of shape (chain, draw, ...)."""
    chains = sum(batch.num_chains for batch in batches)
    draws: Draws = {}
    for name, example in batches[0].chunks[0].items():
        if name in ("draw", "large_draw"):
            continue
        stride = schedule.stride if name in per_row else 1
        length = -(-schedule.num_samples // stride)
        out = draws[name] = np.empty((chains, length, *example.shape[2:]), example.dtype)
        first = 0
        for batch in batches:
            for chunk in batch.chunks:
                index = chunk["large_draw" if name in per_row else "draw"]
                keep = (index % stride == 0) & (index < schedule.num_samples)
                values = chunk[name] if keep.all() else chunk[name][:, keep]
                out[first : first + batch.num_chains, index[keep] // stride] = values
            first += batch.num_chains
    return draws
