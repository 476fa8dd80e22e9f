"""One row's choice of a cluster, for the collapsed sampler."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.axes import PerLane, PerSlot
from dpjax.core.device import if_any, pick, put, row, window
from dpjax.core.fusion import stored
from dpjax.core.random import Stream
from dpjax.process.strata import LIGHTEST
from dpjax.samplers import slots
from dpjax.samplers.state import Model, Seats, State
from dpjax.samplers.strata.seats import alpha_of


def offers(
    model: Model, state: State, seats: Seats, i: Array, old: PerLane, is_alone: PerLane
) -> tuple[Callable[[Array, PerLane], PerLane], PerLane]:
    """For row i, out of its cluster: its weight for joining a slot, and the unoccupied β."""
    assert model.strata is not None
    first, alpha = row(model.strata.codes, i) * len(seats.tables), alpha_of(state)

    def joining(k: Array, _: PerLane) -> PerLane:
        others = (row(seats.counts, first + k) - (k == old)).astype(jnp.float32)
        return (others + alpha * row(seats.weights, k)).astype(model.dtype)

    return joining, stored(seats.rest + jnp.where(is_alone, pick(seats.weights, old), 0))


def log_opening(state: State, rest: PerLane, dtype: Any) -> PerLane:
    """The log weight of opening a cluster, when `rest` of β is unoccupied."""
    return (jnp.log(alpha_of(state)) + jnp.log(rest)).astype(dtype)


def after_move(
    stream: Stream,
    model: Model,
    state: State,
    seats: Seats,
    i: Array,
    move: tuple[PerLane, PerLane, PerLane],
    rest: PerLane,
    top: Array,
) -> Seats:
    """The seats once row i has made a `move` (old, new, is_born). A new cluster breaks a stick."""
    assert model.strata is not None
    (old, new, is_born), first = move, row(model.strata.codes, i) * len(seats.tables)

    def recount(k: Array, counts: Array) -> Array:
        return put(counts, first + k, window(counts, first + k, 1) + (k == new) - (k == old))

    def break_stick(own: tuple[PerSlot, PerLane]) -> tuple[PerSlot, PerLane]:
        gamma = state.learned["concentration"].astype(jnp.float32)
        gap = jnp.where(is_born, -jnp.log(stream.uniform_at(i)) / gamma, 0)
        piece, left = (jnp.maximum(own[1] * p, LIGHTEST) for p in (-jnp.expm1(-gap), jnp.exp(-gap)))
        return slots.write_slots(own[0], top, (jnp.where(is_born, new, -1), piece)), left

    counts = if_any(
        new != old, lambda c: lax.fori_loop(jnp.int32(0), top, recount, c), seats.counts
    )
    weights, rest = if_any(is_born, break_stick, (seats.weights, rest))
    return seats._replace(counts=counts, weights=weights, rest=rest)
