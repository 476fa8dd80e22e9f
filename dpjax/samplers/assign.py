"""Passes over all points, given the clusters' parameters, in blocks that stay in cache."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.device import is_wide, matmul, one_kernel, put, round_up, row, window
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
        labels, spent = slots.choose_slot(logits.reshape(capacity, lanes, size), uniform, top)
        return labels.T, spent.reshape(logits.shape)

    def block(trip: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        labels, logits = carry
        start = jnp.minimum(trip * size, n - size)
        features = model.family.statistics(window(x, start, size, 1))

        def fill(t: Array, logits: Array) -> Array:
            return put(logits, t * tile, matmul(window(natural, t * tile, tile), features))

        if is_wide():
            logits = matmul(natural, features)
        else:
            logits = lax.fori_loop(0, (top + _TILE - 1) // _TILE, fill, logits)
        chosen, logits = one_kernel(choose)(logits, start, top)
        return put(labels, start, chosen), logits

    start = (jnp.zeros((n, lanes), jnp.int32), jnp.zeros((capacity * lanes, size), x.dtype))
    return lax.fori_loop(0, -(-n // size), block, start)[0]


def move_statistics(model: Model, stats: Array, old: Array, new: Array) -> Array:
    """The statistics of labels `new`, from those of `old`, in the precision of `stats`."""
    family, (n, lanes), capacity = model.family, new.shape, len(stats)
    if is_wide():
        size = block_size(n, max(stats.shape[1], capacity * lanes))

        def add_block(trip: Array, total: Array) -> Array:
            start = jnp.minimum(trip * size, n - size)
            fresh = (start + jnp.arange(size) >= trip * size)[:, None]
            labels = jnp.where(fresh, window(new, start, size), -1)
            x = window(model.x, start, size, 1).astype(stats.dtype)
            return total + slots.sum_by_slot(labels, capacity, capacity, family.statistics, x)

        return lax.fori_loop(0, -(-n // size), add_block, jnp.zeros_like(stats))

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

    move_all = one_kernel(move_lane, family.elementwise)
    return jnp.stack([move_all(stats[..., c], old[:, c], new[:, c]) for c in range(lanes)], -1)


def renumber(labels: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """Close the gaps that empty slots leave: the labels, their count and each new slot's old one."""
    used = sizes > 0.5
    rank = slots.running_sum(used.astype(jnp.int32))
    search = functools.partial(jnp.searchsorted, method="compare_all" if is_wide() else "scan")
    origin = jax.vmap(search, (1, None), 1)(rank, jnp.arange(1, len(rank) + 1, dtype=jnp.int32))
    labels = jnp.take_along_axis(rank - 1, labels, 0, mode="promise_in_bounds")
    return labels, rank[-1], origin
