"""Label draws as a sparse incidence matrix, from which every summary is a product or two."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

_MOST_ENTRIES = 5e8
_BLOCK_ENTRIES = 2**16
_DENSE_ENTRIES = 2**22


def integer_labels(labels: Any, name: str) -> np.ndarray:
    """`labels` as an array of whole numbers."""
    array = np.asarray(labels)
    if array.dtype.kind == "f" and np.isfinite(array).all() and (array == np.round(array)).all():
        array = array.astype(np.int64)
    if array.dtype.kind not in "iub":
        raise ValueError(f"{name} must be whole numbers, with none missing; got {array.dtype}")
    return array


def compact(labels: np.ndarray) -> np.ndarray:
    """Labels renamed 0, 1, ... in order of value."""
    if labels.dtype.kind in "iu" and labels.min() >= 0 and labels.max() < 4 * len(labels):
        return (np.cumsum(np.bincount(labels.astype(np.intp)) > 0, dtype=np.int32) - 1)[labels]
    return np.unique(labels, return_inverse=True)[1].astype(np.int32)


def by_size(labels: np.ndarray) -> np.ndarray:
    """Labels renamed 0, 1, ... from the largest cluster down; ties go by first appearance."""
    _, first, inverse, sizes = np.unique(labels, True, True, True)
    return np.argsort(np.lexsort((first, -sizes)))[inverse]


def indicator(labels: np.ndarray, weights: np.ndarray, count: int) -> sparse.csr_array:
    """The (len(labels), count) matrix with each row's weight at its label."""
    starts = np.arange(len(labels) + 1, dtype=np.int32)  # 64-bit indices would spread to products
    return sparse.csr_array((weights, labels.astype(np.int32), starts), (len(labels), count))


def best_matches(table: sparse.csr_array) -> np.ndarray:
    """For each cluster in a `LabelDraws.table`, the column that holds most of it."""
    if np.prod(table.shape, dtype=float) > _DENSE_ENTRIES:
        return np.asarray(table.argmax(axis=1)).ravel()  # SciPy loops over the rows in Python
    return np.asarray(table.toarray().argmax(1))


def _numbered(*arrays: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """Blocks of draws, and a span: in a block, draw i has its labels from i × span on."""
    for labels in arrays:
        step = max(_BLOCK_ENTRIES // labels.shape[1], 1)
        for start in range(0, len(labels), step):
            block = labels[start : start + step]
            if block.min() < 0 or block.max() >= 4 * block.shape[1]:
                block = np.stack([compact(draw) for draw in block])
            span = int(block.max()) + 1
            yield block.astype(np.intp) + span * np.arange(len(block))[:, None], span


class LabelDraws:
    """Draws of a partition. Points that are together in every draw count as one weighted unit.

    `incidence[u, c]` is 1 if unit u is in c, where c runs over the clusters of all draws in turn.
    """

    def __init__(self, labels: Any, apart: np.ndarray | None = None) -> None:
        """Points with different values of `apart` are kept in different units."""
        labels = np.asarray(labels)
        if labels.ndim not in (2, 3) or not labels.size:
            raise ValueError(f"labels must have shape (draw, n), and not be empty: {labels.shape}")
        if labels.size > _MOST_ENTRIES:
            raise ValueError(f"labels has over {_MOST_ENTRIES:,.0f} entries, the limit; thin it")
        labels = np.ascontiguousarray(integer_labels(labels, "labels")).reshape(
            -1, labels.shape[-1]
        )
        self.num_draws, self.n = labels.shape
        #: The narrowest type that counts points exactly. A wider one would copy the incidence.
        self.exact = np.float32 if self.n < 2**24 else np.float64
        if apart is not None and apart.shape != (self.n,):
            raise ValueError(f"the partition must have shape ({self.n},), got {apart.shape}")
        rng, signature = np.random.default_rng(0), np.zeros(self.n, np.uint64)
        for cells, span in _numbered(labels, *([] if apart is None else [compact(apart)[None]])):
            words = rng.integers(2**64, size=len(cells) * span, dtype=np.uint64)
            signature ^= np.bitwise_xor.reduce(words[cells])
        _, self.first, self.unit, self.weights = np.unique(signature, True, True, True)
        parts = []
        for cells, span in _numbered(labels.take(self.first, 1)):
            used = np.bincount(cells.ravel(), minlength=len(cells) * span).reshape(-1, span) > 0
            parts.append((used.cumsum(1, dtype=np.int32) - 1).ravel()[cells])
        self.labels = np.concatenate(parts)
        counts = self.labels.max(1) + 1
        self.offsets = (np.cumsum(counts) - counts).astype(np.int32)
        self.draw_of = np.repeat(np.arange(self.num_draws), counts)
        columns = (self.labels.T + self.offsets).ravel()
        starts = np.arange(0, len(columns) + 1, self.num_draws, dtype=np.int32)
        shape = (len(self.first), counts.sum())
        self.incidence = sparse.csr_array(
            (np.ones(len(columns), np.float32), columns, starts), shape
        )
        self.sizes = np.concatenate([np.bincount(draw, self.weights) for draw in self.labels])

    @classmethod
    def beside(cls, labels: Any, partition: Any) -> tuple["LabelDraws", np.ndarray]:
        """The draws, and the label of each of their units in `partition`."""
        partition = np.asarray(partition)
        draws = cls(labels, partition)
        return draws, compact(partition)[draws.first]

    def table(self, labels: np.ndarray) -> sparse.csr_array:
        """How many points each cluster of each draw shares with each cluster of unit `labels`."""
        members = indicator(labels, self.weights.astype(self.exact), labels.max() + 1)
        return (members.T.tocsr() @ self.incidence).T.tocsr().astype(np.float64)
