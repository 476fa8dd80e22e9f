"""Small symmetric systems, many at once, with the matrix on the first axis and the batch after it.

A symmetric matrix is packed as its lower triangle, row by row. A vector is a sequence of arrays.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.device import is_wide, put, row, window
from dpjax.core.fusion import LIBRARY_SIZE, copied, stacked, stored
from dpjax.core.special import log

LARGEST_UNROLLED = 6
LARGEST_FUSED = 13  #: unrolled where an accelerator then needs one launch for the whole of it
_ROWS_AT_ONCE = 8


def packed_index(i: int, j: int) -> int:
    """Where entry (i, j) lies in a packed matrix."""
    i, j = max(i, j), min(i, j)
    return i * (i + 1) // 2 + j


def packed_size(length: int) -> int:
    """The order of the matrix whose packed form has `length` entries."""
    return (math.isqrt(8 * length + 1) - 1) // 2


def pack(matrix: Any) -> Any:
    """The packed form of a (p, p, ...) array."""
    left, right = np.tril_indices(len(matrix))
    return matrix.reshape(-1, *matrix.shape[2:])[left * len(matrix) + right]


def unpack(packed: Any) -> Any:
    """The (p, p, ...) array of a packed matrix."""
    return packed[_places(packed_size(len(packed)))]


def _places(size: int) -> np.ndarray:
    return np.array([[packed_index(i, j) for j in range(size)] for i in range(size)], np.uint32)


def packed_outer(z: Array) -> Array:
    """The packed form of z zᵀ."""
    left, right = np.tril_indices(len(z))
    return _take(z, left) * _take(z, right)


def lead(values: Any, like: Array) -> Array:
    """`values` of shape (m,) or (m, lanes), shaped to broadcast along the first axis of `like`."""
    values = jnp.atleast_1d(jnp.asarray(values, like.dtype))
    return jnp.expand_dims(values, tuple(range(1, 1 + like.ndim - values.ndim)))


def add_up(terms: Any) -> Array:
    """The sum along the first axis: of a few terms by additions, which fuse with what is near."""
    if isinstance(terms, Array) and len(terms) > _ROWS_AT_ONCE:
        return terms.sum(0) if terms.size < LIBRARY_SIZE else sum_rows(lambda t: t, terms)
    return functools.reduce(jnp.add, list(terms))


def sum_rows(term: Callable[..., Array], *arrays: Array) -> Array:
    """Σ_i term(a[i], b[i], ...). A CPU does not store the terms."""
    if is_wide() and len(arrays[0]) > 4:  # a few additions fuse with what is near
        return jax.vmap(term)(*arrays).sum(0)
    trips = len(arrays[0]) // _ROWS_AT_ONCE - 1
    first = len(arrays[0]) - _ROWS_AT_ONCE * trips * (trips > 0)

    def some(start: Any, count: int) -> Array:
        return add_up(term(*(row(array, start + i) for array in arrays)) for i in range(count))

    def add(trip: Array, total: Array) -> Array:
        return total + some(first + trip * _ROWS_AT_ONCE, _ROWS_AT_ONCE)

    return lax.fori_loop(0, trips, add, some(0, first)) if trips > 0 else some(0, first)


def sum_last(terms: Array) -> Array:
    """The sum along the last axis. A long one goes in windows, which one kernel can hold."""
    n, width = terms.shape[-1], LIBRARY_SIZE // 2 // math.prod(terms.shape[:-1])
    if is_wide() or terms.size < LIBRARY_SIZE or not width:
        return terms.sum(-1)

    def add(trip: Array, total: Array) -> Array:
        return total + window(terms, n % width + trip * width, width, terms.ndim - 1)

    first = jnp.where(np.arange(width) < n % width, terms[..., :width], 0)
    return lax.fori_loop(0, n // width, add, first).sum(-1)


def log_product(factors: Sequence[Array]) -> Array:
    """The log of a product of positive factors, with one logarithm for every three."""
    groups = (factors[start : start + 3] for start in range(0, len(factors), 3))
    return add_up(log(functools.reduce(jnp.multiply, group)) for group in groups)


def quadratic_weights(packed: Array) -> Array:
    """The weights w for which w · packed_outer(z) is zᵀ A z."""
    left, right = np.tril_indices(packed_size(len(packed)))
    return lead(np.where(left == right, 1, 2), packed) * packed


def kept_definite(packed: Array) -> Array:
    """A float64 sum of outer products, with its diagonal raised by just over its rounding error.

    Otherwise one row 10⁸ deviations out in two columns leaves a pivot of zero or less.
    """
    if packed.dtype != jnp.float64:
        return packed
    left, right = np.tril_indices(packed_size(len(packed)))
    return packed * lead(1 + 1e-14 * (left == right), packed)


def sweep_out(packed: Array, count: int) -> tuple[Array, Array]:
    """Goodnight's sweep operator on the first `count` variables: the result, and their pivots.

    It turns [[A, B], [Bᵀ, C]] into [[−A⁻¹, A⁻¹ B], [Bᵀ A⁻¹, C − Bᵀ A⁻¹ B]].
    """
    size = packed_size(len(packed))
    if is_wide() and count == size > LARGEST_UNROLLED:
        factor = Factor(packed)
        identity = jnp.expand_dims(jnp.eye(size, dtype=packed.dtype), range(2, packed.ndim + 1))
        root = factor.forward(jnp.broadcast_to(identity, (size, size, *packed.shape[1:])))
        inverse = (root[:, None] * (root / factor.pivots[:, None])[:, :, None]).sum(0)
        return -pack(inverse), factor.pivots
    left, right = (side.astype(np.uint32) for side in np.tril_indices(size))
    batch = tuple(range(1, packed.ndim))

    def step(state: tuple[Array, Array], j: Any) -> tuple[tuple[Array, Array], None]:
        packed, pivots = state
        column = copied(_take(packed, row(_places(size), j)), j)
        pivot = copied(row(packed, j * (j + 3) // 2), j)
        column = stored(jnp.where(jnp.expand_dims(np.arange(size) == j, batch), -1, column))
        kept = jnp.where(jnp.expand_dims((left == j) | (right == j), batch), 0, packed)
        pivots = put(pivots, j, pivot)
        scaled = stored(column * (1 / row(pivots, j)))
        return (kept - _take(column, left) * _take(scaled, right), pivots), None

    start = (packed, jnp.zeros_like(packed[:count]))
    return lax.scan(step, start, jnp.arange(count, dtype=jnp.int32), unroll=is_wide())[0]


def log_pivots(packed: Array) -> Array:
    """The logarithms of the pivots of A, whose sum is log det A."""
    size = packed_size(len(packed))
    if size <= LARGEST_UNROLLED or is_wide():
        return log(stacked(Factor(packed).pivots))
    return log(sweep_out(packed, size)[1])


def _take(array: Array, index: Any) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


class Factor:
    """A = L diag(pivots) Lᵀ with unit lower-triangular L, from the packed entries of A.

    Small systems are unrolled into elementwise arithmetic. Larger ones loop over columns on a CPU,
    where a batched LAPACK call would wait for ever once other chains hold all of XLA's threads.
    """

    def __init__(self, packed: Any, largest_unrolled: int = LARGEST_UNROLLED) -> None:
        self.size = size = packed_size(len(packed))
        self.unrolled = size <= largest_unrolled
        self.lower: Any
        self.pivots: Any
        if self.unrolled:
            self.lower, self.pivots = _eliminate_unrolled(packed, size)
        else:
            self.lower, self.pivots = _eliminate(unpack(stacked(packed)))

    def forward(self, vector: Any) -> Array:
        """L⁻¹ vector."""
        return stacked(self._substitute(vector, transpose=False))

    def backward(self, vector: Any) -> Array:
        """L⁻ᵀ vector. Axes between the first and the batch hold several vectors."""
        return stacked(self._substitute(vector, transpose=True))

    def quadratic(self, vector: Any) -> Array:
        """vectorᵀ A⁻¹ vector."""
        forward = self._substitute(vector, transpose=False)
        return add_up(forward[j] ** 2 / self.pivots[j] for j in range(self.size))

    def solve(self, vector: Any, noise: Any = None) -> Array:
        """A⁻¹ vector; with standard normal `noise`, a draw from N(A⁻¹ vector, A⁻¹)."""
        forward, pivots = self._substitute(vector, transpose=False), self.pivots
        scaled = [forward[j] / pivots[j] for j in range(self.size)]
        if noise is not None:
            scaled = [s + noise[j] * lax.rsqrt(pivots[j]) for j, s in enumerate(scaled)]
        return self.backward(scaled)

    def _substitute(self, vector: Any, transpose: bool) -> Any:
        if self.unrolled:
            out = [vector[j] for j in range(self.size)]
            order = range(self.size)[:: -1 if transpose else 1]
            for j, i in itertools.combinations(order, 2):
                out[i] = out[i] - self.lower[max(i, j)][min(i, j)] * out[j]
            return out
        vector = stacked(vector)
        if vector.ndim == self.pivots.ndim:
            vector = jnp.broadcast_to(vector, jnp.broadcast_shapes(vector.shape, self.pivots.shape))
        if is_wide():
            lower = jnp.moveaxis(self.lower, (0, 1), (-2, -1))
            several = jnp.moveaxis(
                vector.reshape(self.size, -1, *lower.shape[:-2]), (0, 1), (-2, -1)
            )
            solved = lax.linalg.triangular_solve(
                lower,
                several,
                left_side=True,
                lower=True,
                transpose_a=transpose,
                unit_diagonal=True,
            )
            return jnp.moveaxis(solved, (-2, -1), (0, 1)).reshape(vector.shape)
        padding = tuple(range(1, vector.ndim - self.pivots.ndim + 1))

        def step(trip: Array, out: Array) -> Array:
            j = self.size - 1 - trip if transpose else trip
            line = row(self.lower, j, 0 if transpose else 1)
            return out - jnp.expand_dims(line, padding) * stored(copied(row(out, j), j))

        return lax.fori_loop(0, self.size, step, vector)


def _eliminate_unrolled(packed: Any, size: int) -> tuple[list[list[Array]], list[Array]]:
    a = [[packed[packed_index(i, j)] for j in range(i + 1)] for i in range(size)]
    lower: list[list[Array]] = [[] for _ in range(size)]
    for j in range(size):
        inverse = 1 / a[j][j]
        for i in range(j + 1, size):
            lower[i].append(a[i][j] * inverse)
            for k in range(j + 1, i + 1):
                a[i][k] = a[i][k] - lower[i][j] * a[k][j]
    return lower, [a[j][j] for j in range(size)]


def _eliminate(matrix: Array) -> tuple[Array, Array]:
    """The strictly lower part of L, and the pivots."""
    size = len(matrix)
    if is_wide():
        root = jnp.linalg.cholesky(jnp.moveaxis(matrix, (0, 1), (-2, -1)))
        diagonal = root[..., np.arange(size), np.arange(size)]
        lower = jnp.tril(root / diagonal[..., None, :], -1)
        return jnp.moveaxis(lower, (-2, -1), (0, 1)), jnp.moveaxis(diagonal**2, -1, 0)
    index = lead(np.arange(size), matrix[0])

    def step(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rest, lower, pivots = state
        column = stored(copied(row(rest, j), j))
        pivot = row(column, j)
        scaled = jnp.where(index > j, column / pivot, 0)
        return rest - scaled[:, None] * column, put(lower, j, scaled, 1), put(pivots, j, pivot)

    return lax.fori_loop(0, size, step, (matrix, jnp.zeros_like(matrix), matrix[0]))[1:]
