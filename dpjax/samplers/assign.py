"""Passes over all points, given the clusters' parameters, in blocks that stay in cache."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.device import is_wide, matmul, put, round_up, row, window
from dpjax.core.fusion import one_kernel, stored
from dpjax.core.random import Stream
from dpjax.samplers import slots
from dpjax.samplers.state import Model

_TILE = 8  #: slots in one matrix product on a CPU


def block_size(n: int, width: int) -> int:
    """How many points to take at once, where each needs `width` numbers."""
    entries = 2**26 if is_wide() else 2**16
    return min(n, round_up(entries / max(width, 32) / 2, 128))


def draw_labels(stream: Stream, model: Model, natural: Array, top: Any) -> Array:
    """Labels (n, lanes) with probability ∝ exp(natural[k] · T(x)); natural is (slots, S, lanes)."""
    x = model.x[..., 0]
    (capacity, width, lanes), n = natural.shape, x.shape[1]
    natural = natural.astype(x.dtype).swapaxes(1, 2).reshape(capacity * lanes, width)
    size = block_size(n, max(width, capacity * lanes) if is_wide() else width)
    coins, tile = stream.split(x.dtype), _TILE * lanes

    def choose(logits: Array, start: Array, top: Array) -> tuple[Array, Array]:
        uniform = coins.uniform_at(start + jnp.arange(size)[:, None]).T
        labels, spent = slots.choose_slot(logits, uniform.ravel(), top)
        return labels.reshape(lanes, size).T, spent

    def block(trip: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        labels, logits = carry
        start = jnp.minimum(trip * size, n - size)
        features = model.family.statistics(window(x, start, size, 1))

        def fill(t: Array, logits: Array) -> Array:
            part = matmul(window(natural, t * tile, tile), features)
            return put(logits, t * _TILE, part.reshape(_TILE, -1))

        if is_wide():
            logits = matmul(natural, features).reshape(logits.shape)
        else:
            logits = lax.fori_loop(0, (top + _TILE - 1) // _TILE, fill, logits)
        chosen, logits = one_kernel(choose)(logits, start, top)
        return put(labels, start, chosen), logits

    start = (jnp.zeros((n, lanes), jnp.int32), jnp.zeros((capacity, lanes * size), x.dtype))
    return lax.fori_loop(0, -(-n // size), block, start)[0]


def sum_statistics(model: Model, labels: Array, capacity: int) -> Array:
    """Each slot's statistics, (capacity, S, lanes), in the family's precision."""
    family, (n, lanes), dtype = model.family, labels.shape, jnp.result_type(model.discount)
    width = jax.eval_shape(family.statistics, model.x[:, 0]).shape[0]
    size = block_size(n, max(width, capacity * lanes) if is_wide() else width)

    def add_block(trip: Array, total: Array) -> Array:
        start = jnp.minimum(trip * size, n - size)
        own, x = window(labels, start, size), window(model.x, start, size, 1).astype(dtype)
        if is_wide():
            own = jnp.where((start + jnp.arange(size) >= trip * size)[:, None], own, -1)
            sums = slots.sum_by_slot(own, capacity, capacity, family.statistics, x)
            return total + sums.transpose(2, 0, 1)
        features = family.statistics(x[..., 0]).T
        return add_rows(total, own, features, trip * size - start)

    total = lax.fori_loop(0, -(-n // size), add_block, jnp.zeros((lanes, capacity, width), dtype))
    return total.transpose(1, 2, 0)


def count_labels(labels: Array, capacity: int) -> Array:
    """Each slot's number of points, (capacity, lanes)."""
    n, lanes = labels.shape
    total = jnp.zeros((lanes, capacity, 1), jnp.int32)
    return add_rows(total, labels, jnp.ones((n, 1), jnp.int32), 0)[..., 0].T


def add_rows(total: Array, labels: Array, rows: Array, first: Any) -> Array:
    """Add `rows[first:]` to `total` (lanes, slots, S) by label."""
    if is_wide():
        rows = jnp.where(jnp.arange(len(rows))[:, None] >= first, rows, 0)
        return total.at[jnp.arange(len(total)), labels].add(rows[:, None])

    def add_lane(total: Array, labels: Array) -> Array:
        def add(i: Array, total: Array) -> Array:
            k = row(labels, i)
            return put(total, k, window(total, k, 1) + window(rows, i, 1))

        return lax.fori_loop(first, len(rows), add, total)

    return jnp.stack([one_kernel(add_lane)(total[c], labels[:, c]) for c in range(len(total))])


def move_statistics(model: Model, stats: Array, old: Array, new: Array) -> Array:
    """The statistics of labels `new`, from those of `old`."""
    family, (n, lanes) = model.family, new.shape
    if is_wide():
        return sum_statistics(model, new, len(stats))

    # On a CPU only the points that changed cluster are touched, which is usually few of them.
    def move_lane(stats: Array, old: Array, new: Array) -> Array:
        def note(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            return put(carry[0], carry[1], i), carry[1] + (row(old, i) != row(new, i))

        zero = jnp.int32(0)
        changed, count = lax.fori_loop(zero, jnp.int32(n), note, (jnp.zeros(n, jnp.int32), zero))

        def move(j: Array, stats: Array) -> Array:
            i = row(changed, j)
            features = family.statistics(row(model.x, i, 1)[:, 0].astype(stats.dtype))
            stats = put(stats, row(old, i), window(stats, row(old, i), 1) - features)
            return put(stats, row(new, i), window(stats, row(new, i), 1) + features)

        return lax.fori_loop(zero, count, move, stats)

    move_all = one_kernel(move_lane)
    return jnp.stack([move_all(stats[..., c], old[:, c], new[:, c]) for c in range(lanes)], -1)


def renumber(labels: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """Close the gaps of empty slots: the labels, their count and each new slot's old one."""
    used = sizes > 0.5
    rank = slots.running_sum(used.astype(jnp.int32))
    origin, wanted = jnp.zeros_like(rank), jnp.arange(len(rank))[:, None]
    for step in 2 ** np.arange(len(rank).bit_length())[::-1]:  # binary search among the ranks
        probe = origin + np.int32(step)
        below = jnp.take_along_axis(rank, probe - 1, 0, mode="clip") <= wanted
        origin = stored(jnp.where(below & (probe <= len(rank)), probe, origin))
    labels = jnp.take_along_axis(rank - 1, labels, 0, mode="promise_in_bounds")
    return labels, rank[-1], origin
