"""Collapsed Gibbs sampling (Neal 2000, algorithm 3) with split–merge moves, for small data."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.device import put, row
from dpjax.core.random import Stream
from dpjax.samplers import slots
from dpjax.samplers.kernel import Info, Kernel
from dpjax.samplers.split_merge import split_merge
from dpjax.samplers.state import Model, State, record, refresh_concentration


@dataclasses.dataclass(frozen=True)
class Collapsed(Kernel):
    """A Gibbs sweep over the points, a split–merge proposal, and the concentration's update."""

    gibbs: bool = True
    num_split_merge: int = 1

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
    """Reassign each point in turn, given all the others."""
    family, sigma, (n, lanes) = model.family, model.discount, state.labels.shape
    capacity, dtype = len(stats), stats.dtype
    coins, alpha = stream.split(dtype), state.concentration.astype(dtype)

    def visit(i: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        labels, stats, buffer, top, overflow = carry
        x = row(model.x, i, 1)
        features = family.statistics(x)
        stats = slots.add_to_slot(stats, row(state.labels, i), -features, top)
        count, empty = slots.occupancy(stats, top)
        opening = alpha + sigma * count.astype(dtype)

        def weight(k: Array, stats: Array) -> Array:
            return jnp.where(stats[0] > 0.5, stats[0] - sigma, jnp.where(k == empty, opening, 0))

        logits = slots.map_slots(lambda _, s: family.log_predictive(s, x), top, buffer, stats)
        label, buffer = slots.choose_slot(logits, coins.uniform_at(i), top, weight, stats)
        stats = slots.add_to_slot(stats, label, features, top)
        top = jnp.clip(label.max() + 2, top, capacity)
        return put(labels, i, label), stats, buffer, top, overflow | (empty == capacity)

    start = (state.labels, stats, jnp.zeros((capacity, lanes), dtype), top, jnp.zeros(lanes, bool))
    labels, stats, _, top, overflow = lax.fori_loop(0, n, visit, start)
    labels, count = slots.close_gaps(labels, stats, top)
    return state._replace(labels=labels, num_clusters=count), overflow


def split_merge_sweep(stream: Stream, model: Model, state: State, count: int) -> State:
    """`count` split–merge proposals. They need no slots, so they cannot overflow."""
    stream = stream.split()

    def propose(trip: Array, state: State) -> State:
        move = split_merge(stream.fold(trip), model, state)
        split = move.accepted & (move.slots[1] == state.num_clusters)
        merged = move.accepted & ~split
        labels = move.labels - (merged & (move.labels > move.slots[1]))
        return state._replace(labels=labels, num_clusters=state.num_clusters + split - merged)

    return lax.fori_loop(0, count, propose, state) if count else state
