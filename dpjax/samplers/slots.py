"""Operations on cluster slots. Arrays have slots first and lanes (chains) last.

Only the first `top` slots are in use. A CPU loops over just those, so spare capacity costs it
nothing; an accelerator works on all of them at once.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.device import is_wide, put, row, window
from dpjax.core.fusion import copied
from dpjax.core.linalg import lead

_MOST_APART = 64


def in_use(num_clusters: Array, capacity: int) -> Array:
    """The `top` that gives every lane an empty slot, if there is room."""
    return jnp.minimum(num_clusters.max() + 1, capacity)


def map_slots(function: Callable[..., Any], top: Any, out: Any, *arrays: Any) -> Any:
    """`function(k, *rows)` for each slot k, written over the array or arrays `out`."""
    if is_wide():
        index = jnp.arange(len(jax.tree.leaves(out)[0]), dtype=jnp.int32)
        return jax.tree.map(lambda o, v: v.astype(o.dtype), out, jax.vmap(function)(index, *arrays))

    def step(k: Array, out: Any) -> Any:
        values = function(k, *jax.tree.map(lambda a: copied(row(a, k), k), arrays))
        return jax.tree.map(lambda o, v: put(o, k, v), out, values)

    return lax.fori_loop(jnp.int32(0), jnp.int32(top), step, out)


def apart(function: Callable[..., Array], *arrays: Any) -> Any:
    """`function(k, *rows)` for each slot k, on an accelerator. A few slots give a list, whose
    arithmetic one thread does in its registers, so that a choice among them is one launch.
    """
    count = len(arrays[0])
    if count > _MOST_APART:
        return jax.vmap(function)(jnp.arange(count, dtype=jnp.int32), *arrays)
    return [function(np.int32(k), *(array[k] for array in arrays)) for k in range(count)]


def map_all_slots(function: Callable[[Array], Any], top: Any, stats: Array) -> Any:
    """`function` of every slot. Those from `top` on must be empty, like the one before them."""
    shapes = jax.eval_shape(function, stats[0])
    out = jax.tree.map(lambda a: jnp.zeros((len(stats), *a.shape), a.dtype), shapes)

    def extended(table: Array) -> Array:
        return jnp.where(lead(np.arange(len(table)), table) < top, table, row(table, top - 1))

    return jax.tree.map(extended, map_slots(lambda _, own: function(own), top, out, stats))


def read_slot(stats: Array, slot: Array, top: Any) -> Array:
    """Each lane's `slot` of `stats` (slots, S, lanes)."""

    def step(k: Array, found: Array) -> Array:
        return jnp.where(slot == k, row(stats, k), found)

    return lax.fori_loop(jnp.int32(0), jnp.int32(top), step, jnp.zeros_like(stats[0]))


def write_slots(tables: Any, top: Any, *entries: tuple[Array, Any]) -> Any:
    """For each (slot, rows) of `entries`, write the rows into each lane's slot of `tables`."""

    def written(k: Array, table: Array, *rows: Array) -> Array:
        for (slot, _), values in zip(entries, rows, strict=True):
            table = jnp.where(slot == k, values, table)
        return table

    def step(k: Array, tables: Any) -> Any:
        def one(table: Array, *rows: Array) -> Array:
            return put(table, k, written(k, window(table, k, 1), *rows))

        return jax.tree.map(one, tables, *(rows for _, rows in entries))

    return lax.fori_loop(jnp.int32(0), jnp.int32(top), step, tables)


def occupancy(stats: Array, without: Any, top: Any) -> tuple[Array, Array]:
    """Each lane's number of clusters, less a point in slot `without`, and its first empty slot.

    That is the capacity if there is none.
    """
    capacity = len(stats)
    if is_wide():
        used = apart(lambda k, own: (own[0] - (k == without) > 0.5).astype(jnp.int32), stats)
        empty = apart(lambda k, is_used: jnp.where(is_used, capacity, k), used)
        return _reduced(jnp.add, used), _reduced(jnp.minimum, empty)

    def step(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        used = row(stats, k)[0] - (k == without) > 0.5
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
        return _choose_at_once(apart(lambda _, own: own, logits), uniform, weight, arrays), logits

    first, top = jnp.int32(0), jnp.int32(top)
    lowest = jnp.full(logits.shape[1:], -jnp.inf, logits.dtype)
    peak = lax.fori_loop(first, top, lambda k, m: _larger(m, row(logits, k)), lowest)

    def accumulate(trip: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        tails, total = state
        k = top - 1 - trip
        mass = jnp.exp(row(tails, k) - peak)
        total += mass if weight is None else mass * weight(k, *(row(a, k) for a in arrays))
        return put(tails, k, copied(total, k)), total

    tails, total = lax.fori_loop(first, top, accumulate, (logits, jnp.zeros_like(peak)))
    target = uniform * total
    slot = jnp.zeros(peak.shape, jnp.int32)
    return lax.fori_loop(first + 1, top, lambda k, s: s + (row(tails, k) >= target), slot), tails


def sum_slots(function: Callable[[Array], Array], top: Any, stats: Array) -> Array:
    """The sum over slots of `function(its statistics)`, which must be zero for an empty slot.

    With no `top` the slots join the batch axes, which suits a single lane.
    """
    if is_wide() or top is None:
        return function(stats.swapaxes(0, 1)).sum(0)
    zero = jnp.zeros_like(stats[0, 0])
    return lax.fori_loop(0, top, lambda k, total: total + function(row(stats, k)), zero)


def _choose_at_once(logits: Any, uniform: Array, weight: Any, arrays: Any) -> Array:
    peak, weight = _reduced(jnp.maximum, logits), weight or (lambda k: 1)
    mass = apart(lambda k, own, *rows: jnp.exp(own - peak) * weight(k, *rows), logits, *arrays)
    if isinstance(mass, list):
        *tails, total = itertools.accumulate(reversed(mass))
        return sum((tail >= uniform * total for tail in tails), jnp.zeros(peak.shape, jnp.int32))
    sums = lax.cumsum(mass, 0, reverse=True)  # as a tree, so that it may step back
    index = lax.broadcasted_iota(jnp.int32, mass.shape, 0)
    return jnp.where((mass > 0) & (sums >= uniform * sums[0]), index, 0).max(0)


def _reduced(operation: Any, values: Any) -> Array:
    if isinstance(values, list):
        return functools.reduce(operation, values)
    return operation.reduce(values, 0).astype(values.dtype)


def _larger(a: Array, b: Array) -> Array:
    return jnp.where(b > a, b, a)  # one instruction; jnp.maximum also propagates NaN
