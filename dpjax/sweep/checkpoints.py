"""A batch's progress on disk, as numbered segments: each has the state and the new draws."""

import dataclasses
import io
import time
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dpjax.results import files
from dpjax.samplers.driver import Batch
from dpjax.samplers.kernel import Kernel


class Checkpoints:
    """Keeps one batch in step with the files `prefix-000000.npz`, ... in `folder`."""

    def __init__(self, batch: Batch, folder: Path, prefix: str) -> None:
        self.batch, self.folder, self.prefix = batch, folder, prefix
        self._start, self._next = batch.start, 0
        self._saved_chunks: list[Any] = []
        self._saved_at: float | None = None

    def load(self) -> None:
        """Take in any segments that are new on disk."""
        batch = self.batch
        while (path := self._path()).exists():
            try:
                with np.load(path, allow_pickle=False) as file:
                    arrays = dict(file)
            except (zipfile.BadZipFile, EOFError, ValueError) as error:
                raise ValueError(
                    f"the checkpoint {path} is damaged; "
                    f"delete the folder {self.folder} to redo its part"
                ) from error
            batch.num_done, capacity, kept = map(int, arrays["progress"])
            draws = {
                name[6:]: values for name, values in arrays.items() if name.startswith("draws/")
            }
            batch.chunks = batch.chunks[:kept] + [draws] * bool(draws)
            leaves = [values for name, values in arrays.items() if name.startswith("state/")]
            batch.kernel, batch.start = None, self._resumed(capacity, leaves)
            self._next, self._saved_chunks = self._next + 1, list(batch.chunks)

    def save(self, at_most_every: float) -> None:
        """Write a segment, unless the last is younger than `at_most_every` seconds."""
        batch, now = self.batch, time.monotonic()
        self._saved_at = now if self._saved_at is None else self._saved_at
        if now - self._saved_at < at_most_every:
            return
        assert batch.kernel is not None
        # A kernel that restarted has dropped its chunks.
        continues = self._saved_chunks and batch.chunks and batch.chunks[0] is self._saved_chunks[0]
        kept = len(self._saved_chunks) if continues else 0
        arrays: dict[str, Any] = {
            "progress": np.array([batch.num_done, batch.kernel.capacity, kept])
        }
        arrays |= {f"state/{i}": leaf for i, leaf in enumerate(jax.tree.leaves(batch.state))}
        if new := batch.chunks[kept:]:
            joined = {
                k: np.concatenate([c[k] for c in new], min(v.ndim - 1, 1))
                for k, v in new[0].items()
            }
            batch.chunks[kept:] = [joined]
            arrays |= {f"draws/{name}": values for name, values in joined.items()}
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        self.folder.mkdir(parents=True, exist_ok=True)
        files.write_bytes(self._path(), buffer.getvalue())
        self._next = self._next + 1
        self._saved_chunks = list(batch.chunks)
        self._saved_at = time.monotonic()

    def _path(self) -> Path:
        return self.folder / f"{self.prefix}-{self._next:06}.npz"

    def _resumed(self, capacity: int, leaves: list[np.ndarray]) -> Any:
        """A start that returns the saved state. A fresh one gives its structure."""

        def start(larger: Kernel | None) -> tuple[Kernel, Any]:
            kernel, state = self._start(larger)
            if larger is not None:
                return kernel, state
            saved = jax.tree.unflatten(jax.tree.structure(state), leaves)
            return dataclasses.replace(kernel, capacity=capacity), saved

        return start
