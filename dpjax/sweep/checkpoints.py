"""Progress on disk, as numbered segments: each has what is new since the one before."""

import dataclasses
import io
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dpjax.engine.batch import Batch
from dpjax.results import files
from dpjax.results.migrations import joined_effects
from dpjax.samplers.kernel import Kernel

Arrays = dict[str, Any]


class Segments:
    """The files `prefix-000000.npz`, ... in `folder`."""

    def __init__(self, folder: Path, prefix: str) -> None:
        self.folder, self.prefix, self._next = folder, prefix, 0
        self._written_at: float | None = None

    def unread(self) -> Iterator[Arrays]:
        """The segments that are new on disk."""
        while (content := files.read_if_there(self._path())) is not None:
            try:
                with np.load(io.BytesIO(content), allow_pickle=False) as file:
                    arrays = dict(file)
            except (zipfile.BadZipFile, EOFError, ValueError) as error:
                raise ValueError(
                    f"the checkpoint {self._path()} is damaged; "
                    f"delete the folder {self.folder} to redo its part"
                ) from error
            self._next += 1
            yield arrays

    def is_due(self, seconds: float) -> bool:
        """Whether that long has passed since the last segment, or since this was first asked."""
        now = time.monotonic()
        self._written_at = now if self._written_at is None else self._written_at
        return now - self._written_at >= seconds

    def write(self, arrays: Arrays) -> None:
        """Add a segment."""
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        self.folder.mkdir(parents=True, exist_ok=True)
        files.write_bytes(self._path(), buffer.getvalue())
        self._next, self._written_at = self._next + 1, time.monotonic()

    def _path(self) -> Path:
        return self.folder / f"{self.prefix}-{self._next:06}.npz"


class Pieces:
    """Keeps the results of independent pieces of work, so that a rerun need not redo them."""

    def __init__(self, folder: Path, at_most_every: float) -> None:
        self._segments, self._seconds = Segments(folder, "pieces"), at_most_every
        self._lock = threading.Lock()
        self._loaded: dict[str, Arrays] = {}
        self._unsaved: Arrays = {}
        for arrays in self._segments.unread():
            for key, values in arrays.items():
                piece, name = key.split("/", 1)
                self._loaded.setdefault(piece, {})[name] = values

    def get(self, piece: str, compute: Callable[[], Arrays]) -> Arrays:
        """The piece of this name: from disk, or else `compute()`."""
        if piece in self._loaded:
            return self._loaded.pop(piece)
        self.save(self._seconds)
        arrays = compute()
        with self._lock:
            self._unsaved |= {f"{piece}/{name}": values for name, values in arrays.items()}
        return arrays

    def save(self, at_most_every: float = 0) -> None:
        """Write what is new, unless the last segment is younger than `at_most_every` seconds."""
        with self._lock:
            if self._segments.is_due(at_most_every) and self._unsaved:
                self._segments.write(self._unsaved)
                self._unsaved = {}

    def discard(self) -> None:
        """Forget what is unsaved, once the whole result is on disk."""
        with self._lock:
            self._unsaved = {}


class Checkpoints:
    """Keeps one batch in step with its segments, each of which has the state and the new draws."""

    def __init__(self, batch: Batch, folder: Path, prefix: str) -> None:
        self.batch, self._segments, self._start = batch, Segments(folder, prefix), batch.start
        self._saved_chunks: list[Any] = []
        self._saved_progress = (0, 0)

    def load(self) -> None:
        """Take in any segments that are new on disk."""
        batch = self.batch
        for arrays in self._segments.unread():
            batch.num_done, capacity, kept = map(int, arrays["progress"])
            draws = {
                name[6:]: values for name, values in arrays.items() if name.startswith("draws/")
            }
            batch.chunks = batch.chunks[:kept] + [joined_effects(draws)] * bool(draws)
            leaves = [values for name, values in arrays.items() if name.startswith("state/")]
            batch.kernel, batch.start = None, self._resumed(capacity, leaves)
            self._saved_chunks, self._saved_progress = (
                list(batch.chunks),
                (batch.num_done, capacity),
            )

    def save(self, at_most_every: float = 0) -> None:
        """Write what is new, unless the last segment is younger than `at_most_every` seconds."""
        batch = self.batch
        with batch.lock:
            if batch.kernel is None or not batch.num_done:
                return
            progress = batch.num_done, batch.kernel.capacity
            if progress != self._saved_progress and self._segments.is_due(at_most_every):
                self._segments.write(self._segment(progress))
                self._saved_chunks, self._saved_progress = list(batch.chunks), progress

    def _segment(self, progress: tuple[int, int]) -> Arrays:
        batch = self.batch
        # A kernel that restarted has dropped its chunks.
        continues = self._saved_chunks and batch.chunks and batch.chunks[0] is self._saved_chunks[0]
        kept = len(self._saved_chunks) if continues else 0
        arrays: Arrays = {"progress": np.array([*progress, kept])}
        arrays |= {f"state/{i}": leaf for i, leaf in enumerate(jax.tree.leaves(batch.state))}
        if new := batch.chunks[kept:]:
            joined = {
                k: np.concatenate([c[k] for c in new], min(v.ndim - 1, 1))
                for k, v in new[0].items()
            }
            batch.chunks[kept:] = [joined]
            arrays |= {f"draws/{name}": values for name, values in joined.items()}
        return arrays

    def _resumed(self, capacity: int, leaves: list[np.ndarray]) -> Any:
        """A start that returns the saved state. A blank one gives its structure."""

        def start(larger: Kernel | None) -> tuple[Kernel, Any]:
            if larger is not None:
                return self._start(larger)
            kernel, state = self._start(None, is_blank=True)
            saved = jax.tree.unflatten(jax.tree.structure(state), leaves)
            return dataclasses.replace(kernel, capacity=capacity), saved

        return start
