"""Collapsed Gibbs sampling: algorithm 3 of Neal (2000)."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.axes import Labels, PerLane, PerSlot, SlotVectors
from dpjax.core.device import if_any, is_wide, put, row
from dpjax.core.fusion import launched, stored
from dpjax.core.random import Stream
from dpjax.process.prior import PartitionPrior
from dpjax.samplers import slots, strata
from dpjax.samplers.kernel import MoveInfo
from dpjax.samplers.labels import close_gaps
from dpjax.samplers.state import PADDING, Model, Seats, State

#: The new labels, with gaps; each slot's size; the slots in use; the overflow; any seats.
_End = tuple[Labels, PerSlot, Array | None, PerLane, Seats | None]
_Joining = Callable[[Array, PerLane], PerLane]  #: the weight of a slot, given its size
_FULL = -2  #: the label of a row that found no empty slot
_ROWS_IN_A_TRIP = 4  #: on an accelerator, where counting a loop's trips is a launch too


class _Clusters(NamedTuple):
    """Each slot's summary is kept beside its statistics, and redone when a row joins or leaves."""

    stats: SlotVectors
    summaries: Any


class _Sweep(NamedTuple):
    labels: Labels
    clusters: _Clusters
    scratch: PerSlot
    top: Array  #: the slots in use, with an empty one in every lane
    overflow: PerLane
    seats: Seats | None


def gibbs(stream: Stream, model: Model, state: State) -> tuple[State, MoveInfo]:
    """Reassign each row in turn, given all the others. The acceptance is the share that moved."""
    sweep = _with_all_slots if is_wide() else _with_kept_summaries
    new, sizes, top, overflow, seats = sweep(stream.split(model.dtype), model, state)
    labels, count = close_gaps(new, sizes, top)
    moved = (new != state.labels).sum(0) / model.n
    state = strata.unseated(state._replace(labels=new, seats=seats))
    return state._replace(labels=labels, num_clusters=count, stats=None), MoveInfo(moved, overflow)


def _with_kept_summaries(coins: Stream, model: Model, state: State) -> _End:
    """For a CPU, which pays for arithmetic: a row redoes only the clusters that it changes."""
    assert state.stats is not None
    family, process, (capacity, _, lanes) = model.family, model.process, state.stats.shape
    summarize, sticks = jax.jit(family.summarize, inline=True), coins.split(jnp.float32)

    def visit(i: Array, sweep: _Sweep) -> _Sweep:
        (stats, summaries), top = sweep.clusters, sweep.top
        x, old = row(model.x, i, 1), row(state.labels, i)
        features, predictive = stored(family.statistics(x)), family.predictive(x)

        # Take the row out of its cluster.
        rest = slots.read_slot(stats, old, top) - features
        left = _Clusters(rest, summarize(rest))
        staying = stored(predictive(left.summaries))
        count, empty = slots.occupancy(stats, old, top)
        if (seats := sweep.seats) is None:
            opening, joining = stored(process.log_opening(state.learned, count)), _by_size(process)
        else:
            joining, unoccupied = strata.offers(model, state, seats, i, old, rest[0] < 0.5)
            opening = stored(strata.log_opening(state, unoccupied, model.dtype))

        # Choose a cluster, or the first empty slot, by its weight × its predictive density.
        def log_density(k: Array, summary: Any, stats: Array) -> Array:
            density = jnp.where(k == old, staying, predictive(summary))
            return density + jnp.where(stats[0] - (k == old) > 0.5, 0, opening)

        weight = functools.partial(_weight, joining, old, empty)
        logits = slots.map_slots(log_density, top, sweep.scratch, summaries, stats)
        new, scratch = slots.choose_slot(logits, coins.uniform_at(i), top, weight, stats)
        new = jnp.where(old == PADDING, PADDING, new)

        # Put it there.
        def move(clusters: _Clusters) -> _Clusters:
            joined = slots.read_slot(clusters.stats, new, top) + features
            source, target = (jnp.where(new == old, -1, slot) for slot in (old, new))
            entries = (source, left), (target, _Clusters(joined, summarize(joined)))
            return slots.write_slots(clusters, top, *entries)

        if seats is not None:
            own = old, new, new == empty
            seats = strata.after_move(sticks, model, state, seats, i, own, unoccupied, top)
        return _Sweep(
            put(sweep.labels, i, new),
            if_any(new != old, move, sweep.clusters),
            scratch,
            jnp.clip(new.max() + 2, top, capacity),
            sweep.overflow | ((empty == capacity) & (old != PADDING)),
            seats,
        )

    top = slots.in_use(state.num_clusters, capacity)
    clusters = _Clusters(state.stats, slots.map_all_slots(summarize, top, state.stats))
    scratch = jnp.zeros((capacity, lanes), model.dtype)
    start = _Sweep(state.labels, clusters, scratch, top, jnp.zeros(lanes, bool), state.seats)
    end = lax.fori_loop(0, model.rows_to_visit, visit, start)
    return end.labels, end.clusters.stats[:, 0], end.top, end.overflow, end.seats


def _with_all_slots(coins: Stream, model: Model, state: State) -> _End:
    """For an accelerator, which pays for launches: a row scores every slot from its statistics."""
    assert state.stats is not None
    family, process, capacity = model.family, model.process, len(state.stats)
    slot = jnp.arange(capacity, dtype=jnp.int32)[:, None, None]

    def visit(stats: SlotVectors, item: tuple[Array, ...]) -> tuple[SlotVectors, PerLane]:
        x, features, old, uniform = item
        rest = (stats - (slot == old) * features).swapaxes(0, 1)
        density, sizes = launched((family.log_predictive(rest, x[:, None]), rest[0]))
        count, empty = slots.occupancy(sizes[:, None], PADDING, None)
        opening = process.log_opening(state.learned, count)
        logits = slots.apart(
            lambda _, d, size: d + jnp.where(size > 0.5, 0, opening), density, sizes
        )
        weight = functools.partial(_weight, _by_size(process), PADDING, empty)
        new = slots.choose_slot(logits, uniform, None, weight, sizes[:, None])[0]
        new = launched(jnp.where(old == PADDING, PADDING, jnp.where(empty == capacity, _FULL, new)))
        return stats + ((slot == new).astype(stats.dtype) - (slot == old)) * features, new

    uniforms = coins.uniform_at(jnp.arange(len(state.labels))[:, None])
    rows = model.x.swapaxes(0, 1), family.statistics(model.x).swapaxes(0, 1), state.labels, uniforms
    stats, labels = lax.scan(visit, state.stats, rows, unroll=_ROWS_IN_A_TRIP)
    return labels, stats[:, 0], None, (labels == _FULL).any(0), None


def _by_size(process: PartitionPrior) -> _Joining:
    return lambda _, size: process.joining(size)


def _weight(joining: _Joining, old: Any, empty: PerLane, k: Any, stats: Array) -> Array:
    """That of joining slot `k`, for a row that left slot `old`; 1 for the first empty slot."""
    size = stats[0] - (k == old)
    return jnp.where(size > 0.5, joining(k, size), k == empty)
