"""The start of a sweep: counts, tables, and then the concentrations and the shared weights."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core import checks
from dpjax.core.axes import PerLane
from dpjax.core.device import pick, put, row, running_sum, window
from dpjax.core.fusion import one_kernel, stored
from dpjax.core.linalg import add_up
from dpjax.core.random import Stream
from dpjax.process.strata import LIGHTEST, HierarchicalDirichlet
from dpjax.samplers import slots
from dpjax.samplers.state import Model, Seats, State


def seated(stream: Stream, model: Model, state: State) -> State:
    """The state with its counts, and a draw of the tables."""
    if model.strata is None:
        return state
    assert state.stats is not None
    codes, (n, lanes), capacity = model.strata.codes, state.labels.shape, len(state.stats)
    cells = len(model.strata.sizes) * capacity * lanes
    checks.count("strata × cluster slots × chains", cells, 1, 2**31 - 1)
    coins, alpha = stream.split(jnp.float32), state.learned["stratum_concentration"]

    def count(model: Model, state: State) -> Seats:
        assert model.strata is not None
        labels, weights, alphas = state.labels.ravel(), state.weights.ravel(), alpha_of(state)
        uniforms = coins.uniform((n, lanes)).ravel()

        def seat(t: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            (counts, tables, opens, totals), (i, lane) = carry, place_of(t, lanes)
            slot, fresh = row(labels, t) * lanes + lane, row(alphas, lane) * row(weights, t)
            cell = row(codes, i) * capacity * lanes + slot
            counts = added(counts, cell, 1)
            earlier = (row(counts, cell) - 1).astype(jnp.float32)
            is_first = row(uniforms, t) * (fresh + earlier) <= fresh
            tables = added(tables, slot, is_first)
            return counts, tables, put(opens, t, is_first), put(totals, t, fresh + earlier)

        start = (
            jnp.zeros(cells, jnp.int16 if n < 2**15 else jnp.int32),  # clearing it takes a while
            jnp.zeros(capacity * lanes, jnp.int32),
            jnp.zeros(n * lanes, bool),
            jnp.ones(n * lanes, jnp.float32),
        )
        end = lax.fori_loop(jnp.int32(0), jnp.int32(model.rows_to_visit * lanes), seat, start)
        counts, tables, opens, totals = (array.reshape(-1, lanes) for array in end)
        logs = stored(jnp.log(totals + LIGHTEST)).reshape(-1, 8, lanes)
        zero = jnp.zeros(logs.shape[1:], model.dtype)
        sums = lax.scan(lambda total, some: (total + some, None), zero, logs)[0]
        log_prior = add_up(sums) - model.strata.log_totals(alpha).astype(model.dtype)
        return Seats(counts, opens, tables, running_sum(tables)[-1], log_prior)

    return state._replace(seats=one_kernel(count)(model, state))


def reweighted(stream: Stream, model: Model, state: State) -> tuple[State, Any]:
    """Move both concentrations and draw β, given the tables; also the share of steps accepted."""
    seats, process = state.seats, model.process
    assert isinstance(process, HierarchicalDirichlet) and model.strata and seats
    learned, acceptance = process.update_both(
        stream, state.learned, state.num_clusters, seats.num_tables, model.strata, model.n
    )
    draws, gamma = stream.split(jnp.float32), learned["concentration"].astype(jnp.float32)

    def mass(k: Array, tables: PerLane) -> PerLane:
        shape = jnp.where(k == state.num_clusters, gamma, jnp.maximum(tables, 1))
        return jnp.where(k > state.num_clusters, 0, jnp.exp(draws.fold(k).log_gamma(shape)))

    # The mass of all that is unoccupied comes after the clusters'.
    tables = jnp.pad(seats.tables.astype(jnp.float32), ((0, 1), (0, 0)))
    masses = slots.map_slots(mass, state.num_clusters.max() + 1, jnp.zeros_like(tables), tables)
    masses = jnp.maximum(masses / running_sum(masses)[-1], LIGHTEST)
    weights, rest = jnp.where(seats.tables > 0, masses[:-1], 0), pick(masses, state.num_clusters)
    seats = seats._replace(weights=weights, rest=rest)
    return state._replace(learned=learned, seats=seats), acceptance


def unseated(state: State) -> State:
    """The state between sweeps. Its labels must still name the slots of its seats."""
    if state.seats is None:
        return state
    lanes = state.labels.shape[1]
    places = jnp.maximum(state.labels, 0) * lanes + jnp.arange(lanes, dtype=jnp.int32)
    return state._replace(weights=taken(state.seats.weights.ravel(), places), seats=None)


def alpha_of(state: State) -> PerLane:
    """The strata's concentration, in the precision of the shared weights."""
    return state.learned["stratum_concentration"].astype(jnp.float32)


def place_of(t: Array, lanes: int) -> tuple[Array, Array]:
    """The row and the lane of an entry in flattened labels."""
    return lax.div(t, jnp.int32(lanes)), lax.rem(t, jnp.int32(lanes))


def taken(vector: Array, index: Array) -> Array:
    """`vector[index]`, for indices that are known to be in range."""
    return vector.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def added(table: Array, index: Array, amount: Any) -> Array:
    """`table`, with one entry changed in place."""
    return put(table, index, window(table, index, 1) + amount)
