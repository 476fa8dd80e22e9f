"""Small symmetric systems, many at once, with the matrix on the first axis and the batch after it.

A symmetric matrix is packed as its lower triangle, row by row. A vector is a sequence of arrays.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.device import is_wide, put, row
from dpjax.core.fusion import LIBRARY_SIZE


def packed_index(i: int, j: int) -> int:
    """Where entry (i, j) lies in a packed matrix."""
    i, j = max(i, j), min(i, j)
    return i * (i + 1) // 2 + j


def packed_size(length: int) -> int:
    """The order of the matrix whose packed form has `length` entries."""
    return (math.isqrt(8 * length + 1) - 1) // 2


def pack(matrix: Any) -> Any:
    """The packed form of a (p, p, ...) array."""
    return matrix[np.tril_indices(len(matrix))]


def unpack(packed: Any) -> Any:
    """The (p, p, ...) array of a packed matrix."""
    size = packed_size(len(packed))
    return packed[np.array([[packed_index(i, j) for j in range(size)] for i in range(size)])]


def packed_outer(z: Array) -> Array:
    """The packed form of z zᵀ."""
    return jnp.concatenate([z[i] * z[: i + 1] for i in range(len(z))])


def lead(values: Any, like: Array) -> Array:
    """`values` of shape (m,), shaped to broadcast along the first axis of `like`."""
    return jnp.reshape(jnp.asarray(values, like.dtype), (-1,) + (1,) * (like.ndim - 1))


def add_up(terms: Any) -> Array:
    """The sum along the first axis: of a few terms by additions, which fuse with what is near."""
    if isinstance(terms, Array) and len(terms) > 8:
        if is_wide() or terms.size < LIBRARY_SIZE:
            return terms.sum(0)
        return lax.fori_loop(1, len(terms), lambda i, total: total + row(terms, i), terms[0])
    return functools.reduce(jnp.add, list(terms))


def log_product(factors: Sequence[Array]) -> Array:
    """The log of a product of positive factors, with one logarithm for every three."""
    groups = (factors[start : start + 3] for start in range(0, len(factors), 3))
    return add_up(jnp.log(functools.reduce(jnp.multiply, group)) for group in groups)


class Factor:
    """A = L diag(pivots) Lᵀ with unit lower-triangular L, from the packed entries of A.

    Small systems are unrolled into elementwise arithmetic, and larger ones loop over columns.
    """

    def __init__(self, packed: Any, largest_unrolled: int = 6) -> None:
        self.size = size = packed_size(len(packed))
        self.unrolled = size <= largest_unrolled
        self.lower: Any
        if self.unrolled:
            self.lower, self.pivots = _eliminate_unrolled(packed, size)
        else:
            if not isinstance(packed, Array):
                packed = jnp.stack(jnp.broadcast_arrays(*packed))
            self.lower, pivots = _eliminate(unpack(packed))
            self.pivots = [pivots[j] for j in range(size)]

    def forward(self, vector: Sequence[Any]) -> list[Array]:
        """L⁻¹ vector."""
        if not self.unrolled:
            return self._substitute(vector, transpose=False)
        out = list(vector)
        for i in range(self.size):
            for j in range(i):
                out[i] = out[i] - self.lower[i][j] * out[j]
        return out

    def backward(self, vector: Sequence[Any]) -> list[Array]:
        """L⁻ᵀ vector."""
        if not self.unrolled:
            return self._substitute(vector, transpose=True)
        out = list(vector)
        for i in reversed(range(self.size)):
            for j in range(i + 1, self.size):
                out[i] = out[i] - self.lower[j][i] * out[j]
        return out

    def squares(self, vector: Sequence[Any]) -> list[Array]:
        """The terms whose sum is vectorᵀ A⁻¹ vector."""
        return [r * r / p for r, p in zip(self.forward(vector), self.pivots, strict=True)]

    def solve(self, vector: Sequence[Any], noise: Any = None) -> list[Array]:
        """A⁻¹ vector; with standard normal `noise`, a draw from N(A⁻¹ vector, A⁻¹)."""
        scaled = [r / p for r, p in zip(self.forward(vector), self.pivots, strict=True)]
        if noise is not None:
            scaled = [s + noise[j] * lax.rsqrt(self.pivots[j]) for j, s in enumerate(scaled)]
        return self.backward(scaled)

    def _substitute(self, vector: Sequence[Any], transpose: bool) -> list[Array]:
        out = jnp.stack(jnp.broadcast_arrays(*vector, self.pivots[0])[:-1])
        padding = tuple(range(1, out.ndim - self.pivots[0].ndim))

        def step(trip: Array, out: Array) -> Array:
            j = self.size - 1 - trip if transpose else trip
            line = row(self.lower, j, 0 if transpose else 1)
            return out - jnp.expand_dims(line, padding) * row(out, j)

        out = lax.fori_loop(0, self.size, step, out)
        return [out[j] for j in range(self.size)]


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
        diagonal = jnp.diagonal(root, axis1=-2, axis2=-1)
        lower = jnp.tril(root / diagonal[..., None, :], -1)
        return jnp.moveaxis(lower, (-2, -1), (0, 1)), jnp.moveaxis(diagonal**2, -1, 0)
    index = lead(np.arange(size), matrix[0])

    def step(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rest, lower, pivots = state
        column = row(rest, j)
        pivot = row(column, j)
        scaled = jnp.where(index > j, column / pivot, 0)
        return rest - scaled[:, None] * column, put(lower, j, scaled, 1), put(pivots, j, pivot)

    return lax.fori_loop(0, size, step, (matrix, jnp.zeros_like(matrix), matrix[0]))[1:]
