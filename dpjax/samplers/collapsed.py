"""Collapsed Gibbs sampling (Neal 2000, algorithm 3) with split–merge moves, for small data."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.device import if_any, is_wide, put, row
from dpjax.core.fusion import stored
from dpjax.core.random import Stream
from dpjax.samplers import slots
from dpjax.samplers.kernel import Info, Kernel
from dpjax.samplers.split_merge import split_merge
from dpjax.samplers.state import Model, State, record, refresh_concentration


@dataclasses.dataclass(frozen=True)
class Collapsed(Kernel):
    """A Gibbs sweep over the points, some split–merge proposals, and the concentration's update."""

    gibbs: bool = True
    num_split_merge: int = 3

    def step(self, stream: Stream, model: Model, state: State) -> tuple[State, Info]:
        top = jnp.minimum(state.num_clusters.max() + 1, self.capacity)
        # Statistics are summed afresh in every sweep, so that rounding does not build up.
        stats = slots.sum_by_slot(
            state.labels, self.capacity, top, model.family.statistics, model.x
        )
        draw = record(model, state, stats, top)
        overflow = jnp.zeros(state.num_clusters.shape, bool)
        if self.gibbs:
            state, overflow = gibbs_sweep(stream, model, state, stats, top)
        state = split_merge_sweep(stream, model, state, self.num_split_merge)
        overflow |= state.num_clusters > self.capacity
        return refresh_concentration(stream, model, state), Info(draw, overflow)


def gibbs_sweep(
    stream: Stream, model: Model, state: State, stats: Array, top: Array
) -> tuple[State, Array]:
    """Reassign each point in turn, given all the others.

    Each cluster's summary is kept beside its statistics, and redone when a point joins or leaves.
    """
    family, sigma, (n, lanes) = model.family, model.discount, state.labels.shape
    capacity, dtype = len(stats), stats.dtype
    coins, alpha = stream.split(dtype), state.concentration.astype(dtype)
    summarize = jax.jit(family.summarize, inline=True)

    def visit(i: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        labels, (stats, summaries), buffer, top, overflow = carry
        x, old = row(model.x, i, 1), row(state.labels, i)
        features, predictive = stored(family.statistics(x)), family.predictive(x)
        rest = slots.read_slot(stats, old, top) - features
        left = summarize(rest)
        staying = stored(predictive(left))
        count, empty = slots.occupancy(stats, old, top)
        opening = alpha + sigma * count.astype(dtype)

        def logit(k: Array, summary: Any) -> Array:
            return jnp.where(k == old, staying, predictive(summary))

        def weight(k: Array, stats: Array) -> Array:
            size = stats[0] - (k == old)
            return jnp.where(size > 0.5, size - sigma, jnp.where(k == empty, opening, 0))

        logits = slots.map_slots(logit, top, buffer, summaries)
        new, buffer = slots.choose_slot(logits, coins.uniform_at(i), top, weight, stats)

        def move(tables: tuple[Array, Any]) -> tuple[Array, Any]:
            joined = slots.read_slot(tables[0], new, top) + features
            source, target = (jnp.where(new == old, -1, slot) for slot in (old, new))
            entries = (source, (rest, left)), (target, (joined, summarize(joined)))
            return slots.write_slots(tables, top, *entries)

        tables = if_any(new != old, move, (stats, summaries))
        top = jnp.clip(new.max() + 2, top, capacity)
        return put(labels, i, new), tables, buffer, top, overflow | (empty == capacity)

    tables = stats, slots.map_all_slots(summarize, top, stats)
    start = (state.labels, tables, jnp.zeros((capacity, lanes), dtype), top, jnp.zeros(lanes, bool))
    labels, (stats, _), _, top, overflow = lax.fori_loop(0, n, visit, start)
    labels, count = slots.close_gaps(labels, stats, top)
    return state._replace(labels=labels, num_clusters=count), overflow


def split_merge_sweep(stream: Stream, model: Model, state: State, count: int) -> State:
    """`count` split–merge proposals. They need no slots, so they cannot overflow."""
    stream = stream.split()

    def propose(trip: Array, state: State) -> State:
        move = split_merge(stream.fold(trip), model, state, len(state.labels), not is_wide())
        split = move.accepted & (move.slots[1] == state.num_clusters)
        merged = move.accepted & ~split
        labels = move.labels - (merged & (move.labels > move.slots[1]))
        return state._replace(labels=labels, num_clusters=state.num_clusters + split - merged)

    return lax.fori_loop(0, count, propose, state) if count else state
