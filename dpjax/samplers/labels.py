"""Sums by label, and labels without gaps. A negative label belongs to no cluster."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.axes import Labels, PerLane, PerSlot, SlotVectors
from dpjax.core.device import contract, is_wide, pick, put, round_up, row, running_sum, window
from dpjax.core.fusion import one_kernel, stored
from dpjax.samplers.state import PADDING, Model

_STRETCH = 512  #: rows in one partial sum, on an accelerator
_MOVED_AT_ONCE = 8_192


def block_size(n: int, width: int) -> int:
    """How many points to take at once, where each needs `width` numbers."""
    if is_wide():  # equal blocks, since the last would overlap the one before
        count = -(-n // round_up(2**26 / max(width, 32), 128))
        return n if count == 1 else -(-n // (count * _STRETCH)) * _STRETCH
    return min(n, round_up(2**16 / max(width, 32) / 2, 128))


def weighted_sums(weights: Array, terms: Array) -> Array:
    """(K, S, lanes) sums over rows, of (K, rows, lanes) weights × (S, rows, lanes or 1) terms."""
    n, is_shared = terms.shape[1], terms.shape[2] == 1
    if is_wide() and n >= 8 * _STRETCH:  # one long sum would leave most of the device idle
        spare = (0, 0), (0, -n % _STRETCH), (0, 0)
        weights, terms = (
            jnp.pad(a, spare).reshape(len(a), -1, _STRETCH, a.shape[2]) for a in (weights, terms)
        )
        own, terms = ("", terms[..., 0]) if is_shared else ("c", terms)
        return contract(f"kbnc,sbn{own}->bksc", weights, terms).sum(0)
    few = 6 if weights.shape[2] > 1 else 16  # lanes that share the terms fill a product sooner
    if is_wide() and (len(terms) <= few if is_shared else weights.shape[2] >= 32):
        return (weights[:, None] * terms).sum(2)  # as matrix products they would be tiny
    if is_shared:  # these need no transposed copy
        return contract("sn,knc->skc", terms[..., 0], weights).swapaxes(0, 1)
    return contract("snc,knc->skc", terms, weights).swapaxes(0, 1)


def add_by_label(total: SlotVectors, labels: Labels, terms: Array, top: Any = None) -> SlotVectors:
    """Add `terms` (S, rows, lanes or 1) to the slots that their labels name.

    Given `top`, a bound on the labels, a CPU takes all lanes at once. Otherwise they take turns.
    """
    if is_wide():
        member = labels == jnp.arange(len(total), dtype=labels.dtype)[:, None, None]
        return total + weighted_sums(member.astype(total.dtype), terms)

    def add_to_all_lanes(i: Array, total: Array) -> Array:
        slot, term = row(labels, i), row(terms, i, 1)

        def add(k: Array, total: Array) -> Array:
            return put(total, k, window(total, k, 1) + jnp.where(slot == k, term, 0))

        return lax.fori_loop(jnp.int32(0), jnp.int32(top), add, total)

    def add_to_one_lane(total: Array, labels: Array, terms: Array) -> Array:
        def add(i: Array, total: Array) -> Array:
            k, term = row(labels, i), window(terms, i, 1)
            return put(total, k, window(total, k, 1) + jnp.where(k < 0, 0, term))

        return lax.fori_loop(0, len(labels), add, total)

    if top is not None:
        return lax.fori_loop(0, len(labels), add_to_all_lanes, total)
    terms, fused = jnp.broadcast_to(terms, (len(terms), *labels.shape)), one_kernel(add_to_one_lane)
    lanes = range(labels.shape[1])
    return jnp.stack([fused(total[..., c], labels[:, c], terms[..., c].T) for c in lanes], -1)


def cluster_statistics(model: Model, labels: Labels, capacity: int, top: Any = None) -> SlotVectors:
    """Each slot's statistics, in the family's precision. For `top`, see `add_by_label`."""
    (n, lanes), statistics = labels.shape, model.family.statistics
    width = jax.eval_shape(statistics, model.x[:, 0]).shape[0]
    size = block_size(n, max(width, capacity * lanes) if is_wide() else width)
    size = size if top is None or is_wide() else 1

    def add_block(trip: Array, total: Array) -> Array:
        start = jnp.minimum(trip * size, n - size)  # the last block overlaps the one before
        own, x = window(labels, start, size), window(model.x, start, size, 1)
        if n % size:
            own = jnp.where((start + jnp.arange(size) < trip * size)[:, None], PADDING, own)
        return add_by_label(total, own, statistics(x.astype(model.dtype)), top)

    zeros = jnp.zeros((capacity, width, lanes), model.dtype)
    return lax.fori_loop(0, -(-model.rows_to_visit // size), add_block, zeros)


def cluster_sizes(labels: Labels, capacity: int) -> PerSlot:
    """Each slot's number of points."""
    n, lanes = labels.shape
    if is_wide():  # whole numbers add up the same in any order
        zeros = jnp.zeros((capacity, lanes), jnp.int32)
        return zeros.at[labels, jnp.arange(lanes)].add((labels >= 0).astype(jnp.int32))
    zeros = jnp.zeros((capacity, 1, lanes), jnp.int32)
    return add_by_label(zeros, labels, jnp.ones((1, n, 1), jnp.int32))[:, 0]


def moved_statistics(model: Model, stats: SlotVectors, old: Labels, new: Labels) -> SlotVectors:
    """The statistics of labels `new`, from those of `old`. Usually few rows have moved."""
    family, (n, lanes) = model.family, new.shape
    if is_wide():
        if n < 4 * _MOVED_AT_ONCE:
            return cluster_statistics(model, new, len(stats))
        return _with_moves_in_blocks(model, stats, old, new)

    def move_lane(stats: Array, old: Array, new: Array, x: Array) -> Array:
        def note(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            return put(carry[0], carry[1], i), carry[1] + (row(old, i) != row(new, i))

        zero, end = jnp.int32(0), jnp.int32(model.rows_to_visit)
        changed, count = lax.fori_loop(zero, end, note, (jnp.zeros(n, jnp.int32), zero))

        def move(j: Array, stats: Array) -> Array:
            i = row(changed, j)
            features = family.statistics(row(x, i, 1).astype(stats.dtype))
            stats = put(stats, row(old, i), window(stats, row(old, i), 1) - features)
            return put(stats, row(new, i), window(stats, row(new, i), 1) + features)

        return lax.fori_loop(zero, count, move, stats)

    move_all, x = one_kernel(move_lane), [model.x[..., c % model.x.shape[2]] for c in range(lanes)]
    return jnp.stack(
        [move_all(stats[..., c], old[:, c], new[:, c], x[c]) for c in range(lanes)], -1
    )


def _with_moves_in_blocks(model: Model, stats: SlotVectors, old: Labels, new: Labels) -> Array:
    (n, lanes), slot = new.shape, jnp.arange(len(stats), dtype=new.dtype)[:, None, None]
    rank = jnp.cumsum(old != new, 0, dtype=jnp.int32)
    place, index = jnp.where(old != new, rank - 1, -1), jnp.arange(n, dtype=jnp.int32)[:, None]
    moved = jnp.full((n + _MOVED_AT_ONCE, lanes), -1, jnp.int32)
    moved = moved.at[place, jnp.arange(lanes)].set(index, mode="drop", wrap_negative_indices=False)

    def add_block(trip: Array, stats: Array) -> Array:
        rows = window(moved, trip * _MOVED_AT_ONCE, _MOVED_AT_ONCE)
        left, joined = (jnp.where(rows < 0, PADDING, pick(z, rows.clip(0))) for z in (old, new))
        x = pick(model.x, rows.clip(0), axis=1).astype(stats.dtype)
        change = (slot == joined).astype(stats.dtype) - (slot == left)
        return stats + weighted_sums(change, model.family.statistics(x))

    return lax.fori_loop(0, -(-rank[-1].max() // _MOVED_AT_ONCE), add_block, stats)


def close_gaps(labels: Labels, sizes: PerSlot, top: Any = None) -> tuple[Labels, PerLane]:
    """Renumber each lane's clusters 0, 1, ..., in their present order; also return their count.

    For `top`, see `add_by_label`.
    """
    if top is None or is_wide():
        rank = running_sum((sizes > 0.5).astype(jnp.int32))
        new = jnp.take_along_axis(rank - 1, jnp.maximum(labels, 0), 0, mode="promise_in_bounds")
        return jnp.minimum(new, labels), rank[-1]

    def step(trip: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        k = jnp.int32(top) - 1 - trip
        empty = row(sizes, k) < 0.5
        return state[0] - (empty & (state[0] > k)), state[1] + ~empty

    zero = jnp.zeros(labels.shape[1:], jnp.int32)
    return lax.fori_loop(jnp.int32(0), jnp.int32(top), step, (labels, zero))


def renumbered(labels: Labels, capacity: int) -> tuple[Labels, PerLane, PerSlot]:
    """`labels` without gaps, their count, and each slot's size before the gaps were closed."""
    sizes = cluster_sizes(labels, capacity)
    if is_wide() and capacity <= 32:  # the slots in use are the bits of one word
        own = jnp.where(labels < 0, 0, np.uint32(1) << labels.astype(jnp.uint32))
        used = jnp.bitwise_or.reduce(own, axis=0)
        below, count = (lax.population_count(a).astype(jnp.int32) for a in (used & (own - 1), used))
        return jnp.minimum(below, labels), count, sizes
    return *close_gaps(labels, sizes), sizes


def occupied_first(stats: SlotVectors) -> SlotVectors:
    """The statistics in the slots that `close_gaps` gives their clusters."""
    rank = running_sum((stats[:, 0] > 0.5).astype(jnp.int32))
    origin, wanted = jnp.zeros_like(rank), jnp.arange(len(rank))[:, None]
    for step in 2 ** np.arange(len(rank).bit_length())[::-1]:  # binary search among the ranks
        probe = origin + np.int32(step)
        below = jnp.take_along_axis(rank, probe - 1, 0, mode="clip") <= wanted
        origin = stored(jnp.where(below & (probe <= len(rank)), probe, origin))
    moved = jnp.take_along_axis(stats, origin[:, None], 0, mode="clip")
    return jnp.where((wanted < rank[-1])[:, None], moved, 0)
