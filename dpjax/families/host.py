"""A family's functions on NumPy arrays of any length, in float64.

Work is cut into pieces of one fixed size, so that each function compiles once. The batch is last.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from dpjax.core import stopping
from dpjax.core.device import in_float64, round_up, tuned_jit
from dpjax.core.fusion import one_kernel
from dpjax.core.random import Stream
from dpjax.families.base import Family, Parameters


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function(family, *arrays)` as a program that returns NumPy arrays."""

    def program(family: Family, *arrays: Any) -> Any:
        return one_kernel(function)(family, *arrays)

    jitted = tuned_jit(program)
    return in_float64(lambda *arguments: jax.tree.map(np.asarray, jitted(*arguments)))


def pieces(array: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """`array` cut along its last axis, with the last piece filled up by repeating its end."""
    for start in range(0, array.shape[-1], size):
        stopping.check()
        piece = array[..., start : start + size]
        if piece.shape[-1] < size:
            piece = piece[..., np.minimum(np.arange(size), piece.shape[-1] - 1)]
        yield np.ascontiguousarray(piece, np.float64)


def _joined(results: list[Any], length: int) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts, -1)[..., :length], *results)


def _piece_size(width: int, most: int) -> int:
    return min(round_up(2**17 / width, 16), most)


def num_statistics(family: Family, num_columns: int) -> int:
    """S, the length of T(x)."""
    numbers, structure = jax.tree.flatten(family)
    return _num_statistics(structure, tuple(map(np.shape, numbers)), num_columns)


@functools.lru_cache(256)
@in_float64
def _num_statistics(structure: Any, shapes: tuple[Any, ...], num_columns: int) -> int:
    family = jax.tree.unflatten(structure, list(map(np.ones, shapes)))
    return int(jax.eval_shape(family.statistics, np.zeros((num_columns, 1))).shape[0])


_statistics = compiled(lambda family, x: family.statistics(x))
_log_base = compiled(lambda family, x: family.log_base(x))
_log_marginal = compiled(lambda family, stats: family.log_marginal(stats))
_expected_natural = compiled(lambda family, stats: family.expected_natural(stats))


def log_base(family: Family, x: np.ndarray) -> np.ndarray:
    """log h(x) for x of shape (d, m)."""
    if type(family).log_base is Family.log_base:
        return np.zeros(x.shape[1])
    return _joined([_log_base(family, part) for part in pieces(x, 1024)], x.shape[1])


def log_marginal(family: Family, stats: np.ndarray) -> np.ndarray:
    """The log marginal of each column of (S, m) statistics."""
    parts = pieces(stats, _piece_size(len(stats), 128))
    return _joined([_log_marginal(family, part) for part in parts], stats.shape[1])


def expected_natural(family: Family, stats: np.ndarray) -> np.ndarray:
    """E[η], (S, m)."""
    parts = pieces(stats, _piece_size(len(stats), 32))
    return _joined([_expected_natural(family, part) for part in parts], stats.shape[1])


@compiled
def _draw(family: Family, stats: Array, words: Array) -> tuple[Parameters, Array]:
    parameters = family.draw(Stream(words, stats.dtype), stats)
    return parameters, family.natural(parameters)


def draw(family: Family, stats: np.ndarray, rng: np.random.Generator) -> tuple[Parameters, Any]:
    """One draw of θ for each column of statistics, and its η."""
    size = _piece_size(len(stats), 256)
    results = [
        _draw(family, part, rng.integers(2**32, size=(2, size), dtype=np.uint32))
        for part in pieces(stats, size)
    ]
    return _joined(results, stats.shape[1])


def statistics_in_blocks(family: Family, x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """T(x), as (rows, (S, block) array) pairs, for x of shape (d, n)."""
    n, size = x.shape[1], max(_piece_size(len(x) ** 2, 2048), 256)
    for index, part in enumerate(pieces(x, size)):
        rows = slice(index * size, min((index + 1) * size, n))
        yield rows, _statistics(family, part)[:, : rows.stop - rows.start]


def likeliest(family: Family, natural: np.ndarray, x: np.ndarray) -> np.ndarray:
    """For each of the (d, n) points, the column of `natural` with the largest η · T(x)."""
    blocks = statistics_in_blocks(family, x)
    return np.concatenate([(features.T @ natural).argmax(1) for _, features in blocks])


def cluster_statistics(family: Family, x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(S, clusters) sums for (draws, n) labels: draw 0's clusters in order, then draw 1's, ..."""
    from scipy import sparse

    counts = labels.max(1).astype(np.int64) + 1
    offsets, total = np.cumsum(counts) - counts, None
    for rows, features in statistics_in_blocks(family, x):
        index = (labels[:, rows].T + offsets).ravel()
        starts = np.arange(0, len(index) + 1, len(labels))
        shape = (counts.sum(), features.shape[1])
        part = sparse.csc_array((np.ones(len(index)), index, starts), shape) @ features.T
        total = part if total is None else total + part
    return np.asarray(total).T
