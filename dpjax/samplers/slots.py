"""Operations on cluster slots. Arrays have slots first and lanes (chains) last.

Only the first `top` slots are in use. A CPU loops over just those, so spare capacity costs it
nothing; an accelerator works on all of them at once.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.device import contract, is_wide, memory_bytes, num_workers, put, row, window


def vector_lanes(num_chains: int, lane_bytes: int) -> int:
    """How many chains make one batch of a kernel that is vectorised across them.

    A CPU always takes 32: LLVM leaves shorter loops scalar, so that fewer would be no faster.
    """
    if not is_wide():
        return 32
    each = -(-num_chains // num_workers())
    return min(each, max(memory_bytes() // 4 // lane_bytes, 1), 16_384)


def map_slots(function: Callable[..., Array], top: Any, out: Array, *arrays: Any) -> Array:
    """`function(k, *rows)` for each slot k, written over `out`."""
    if is_wide():
        return jax.vmap(function)(jnp.arange(len(out), dtype=jnp.int32), *arrays).astype(out.dtype)

    def step(k: Array, out: Array) -> Array:
        return put(out, k, function(k, *jax.tree.map(lambda a: row(a, k), arrays)))

    return lax.fori_loop(jnp.int32(0), jnp.int32(top), step, out)


def add_to_slot(stats: Array, slot: Array, change: Array, top: Any) -> Array:
    """Add `change` (S, lanes) to each lane's `slot` of `stats` (slots, S, lanes)."""
    if is_wide():
        return stats + jnp.where(_is_slot(slot, len(stats))[:, None], change, 0)

    def step(k: Array, stats: Array) -> Array:
        return put(stats, k, window(stats, k, 1) + jnp.where(slot == k, change, 0))

    return lax.fori_loop(jnp.int32(0), jnp.int32(top), step, stats)


def occupancy(stats: Array, top: Any) -> tuple[Array, Array]:
    """Each lane's number of clusters, and its first empty slot (the capacity if there is none)."""
    capacity = len(stats)
    if is_wide():
        used = stats[:, 0] > 0.5
        index = jnp.arange(capacity, dtype=jnp.int32)[:, None]
        return used.sum(0, dtype=jnp.int32), jnp.where(used, capacity, index).min(0)

    def step(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        used = row(stats, k)[0] > 0.5
        return state[0] + used, state[1] + (used & (state[1] == k))

    zero = jnp.zeros(stats.shape[2:], jnp.int32)
    return lax.fori_loop(jnp.int32(0), jnp.int32(top), step, (zero, zero))


def choose_slot(
    logits: Array,
    uniform: Array,
    top: Any,
    weight: Callable[..., Any] | None = None,
    *arrays: Array,
) -> tuple[Array, Array]:
    """Draw slots with probability ∝ weight(k, *rows) × exp(logits); also return a spent buffer.

    Sums run from the last slot down. Young, small clusters lie there, where both the sum and the
    uniform are finely spaced, so that probabilities down to 2**-32 keep their size in float32.
    """
    if is_wide():
        mass = jnp.exp(logits - logits.max(0))
        if weight is not None:
            mass *= map_slots(weight, top, logits, *arrays)
        tails = lax.cumsum(mass, 0, reverse=True)
        index = lax.broadcasted_iota(jnp.int32, logits.shape, 0)
        return jnp.where((mass > 0) & (tails >= uniform * tails[0]), index, 0).max(0), logits

    first, top = jnp.int32(0), jnp.int32(top)
    lowest = jnp.full(logits.shape[1:], -jnp.inf, logits.dtype)
    peak = lax.fori_loop(first, top, lambda k, m: _larger(m, row(logits, k)), lowest)

    def accumulate(trip: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        tails, total = state
        k = top - 1 - trip
        mass = jnp.exp(row(tails, k) - peak)
        total += mass if weight is None else mass * weight(k, *(row(a, k) for a in arrays))
        return put(tails, k, total), total

    tails, total = lax.fori_loop(first, top, accumulate, (logits, jnp.zeros_like(peak)))
    target = uniform * total
    slot = jnp.zeros(peak.shape, jnp.int32)
    return lax.fori_loop(first + 1, top, lambda k, s: s + (row(tails, k) >= target), slot), tails


def sum_by_slot(
    labels: Array, capacity: int, top: Any, features: Callable[[Array], Array], x: Array
) -> Array:
    """Sum `features` of the points x (d, n, 1 or lanes) by label, to (capacity, S, lanes)."""
    n, lanes = labels.shape
    if is_wide():
        member = _is_slot(labels, capacity).astype(x.dtype)
        if x.shape[-1] == 1:
            return contract("knc,sn->ksc", member, features(x[..., 0]))
        return contract("knc,snc->ksc", member, features(x))

    def step(i: Array, stats: Array) -> Array:
        return add_to_slot(stats, row(labels, i), features(row(x, i, 1)), top)

    shape = jax.eval_shape(features, x[:, 0])
    return lax.fori_loop(0, n, step, jnp.zeros((capacity, shape.shape[0], lanes), shape.dtype))


def close_gaps(labels: Array, stats: Array, top: Any) -> tuple[Array, Array]:
    """Renumber each lane's clusters 0, 1, ..., in their present order; also return their count."""
    if is_wide():
        rank = jnp.cumsum(stats[:, 0] > 0.5, 0, dtype=jnp.int32)
        return jnp.take_along_axis(rank, labels, 0) - 1, rank[-1]

    def step(trip: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        k = jnp.int32(top) - 1 - trip
        empty = row(stats, k)[0] < 0.5
        return state[0] - (empty & (state[0] > k)), state[1] + ~empty

    zero = jnp.zeros(labels.shape[1:], jnp.int32)
    return lax.fori_loop(jnp.int32(0), jnp.int32(top), step, (labels, zero))


def sum_slots(function: Callable[..., Array], top: Any, *arrays: Any) -> Array:
    """The sum over slots of `function(*rows)`, which must be zero for an empty slot.

    With no `top` it is vectorised across slots, which suits a single lane.
    """
    if is_wide() or top is None:
        return jax.vmap(function)(*arrays).sum(0)

    def term(k: Any) -> Array:
        return function(*jax.tree.map(lambda a: row(a, k), arrays))

    shape = jax.eval_shape(term, 0)
    zero = jnp.zeros(shape.shape, shape.dtype)
    return lax.fori_loop(0, top, lambda k, total: total + term(k), zero)


def running_sum(values: Array) -> Array:
    """The cumulative sum over slots, rounded the same way at any capacity."""
    if is_wide():
        return jnp.cumsum(values, 0)
    return lax.scan(lambda total, v: (total + v,) * 2, jnp.zeros_like(values[0]), values)[1]


def _is_slot(labels: Array, capacity: int) -> Array:
    return labels == jnp.arange(capacity, dtype=labels.dtype).reshape((-1,) + (1,) * labels.ndim)


def _larger(a: Array, b: Array) -> Array:
    return jnp.where(b > a, b, a)  # one instruction; jnp.maximum also propagates NaN
