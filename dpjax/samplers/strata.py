"""What the mixture moves need with strata; `process.strata` has the model.

The state holds each row's cluster's shared weight β. A sweep begins by counting the rows of each
stratum in each cluster and drawing the tables, and nothing in it is drawn for every such pair. So
its cost does not grow with the number of strata. The passes take rows in turn, which suits a CPU.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.axes import Labels, PerLane, PerSlot
from dpjax.core.device import if_any, pick, put, row, running_sum, window
from dpjax.core.fusion import one_kernel, stored
from dpjax.core.linalg import add_up
from dpjax.core.random import Stream
from dpjax.core.special import log, log_gamma
from dpjax.process.atoms import LEVEL
from dpjax.process.prior import OFF, Atoms
from dpjax.process.strata import LIGHTEST, HierarchicalDirichlet, heavy_weights
from dpjax.samplers import slots
from dpjax.samplers.labels import add_by_label
from dpjax.samplers.state import Model, Seats, State

_AT_ONCE = 64  #: moves whose random numbers are drawn together


def seated(stream: Stream, model: Model, state: State) -> State:
    """The state with its counts, and a draw of the tables."""
    if model.strata is None:
        return state
    assert state.stats is not None
    codes, (n, lanes), capacity = model.strata.codes, state.labels.shape, len(state.stats)
    coins, alpha = stream.split(jnp.float32), state.learned["stratum_concentration"]

    def count(model: Model, state: State) -> Seats:
        assert model.strata is not None
        labels, weights, alphas = state.labels.ravel(), state.weights.ravel(), _alpha(state)
        uniforms = coins.uniform((n, lanes)).ravel()

        def seat(t: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            (counts, tables, opens, totals), (i, lane) = carry, _place(t, lanes)
            slot, fresh = row(labels, t) * lanes + lane, row(alphas, lane) * row(weights, t)
            cell = row(codes, i) * capacity * lanes + slot
            counts = _added(counts, cell, 1)
            earlier = (row(counts, cell) - 1).astype(jnp.float32)
            is_first = row(uniforms, t) * (fresh + earlier) <= fresh
            tables = _added(tables, slot, is_first)
            return counts, tables, put(opens, t, is_first), put(totals, t, fresh + earlier)

        start = (
            jnp.zeros(len(model.strata.sizes) * capacity * lanes, jnp.int32),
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
    return state._replace(weights=_taken(state.seats.weights.ravel(), places), seats=None)


def offers(
    model: Model, state: State, seats: Seats, i: Array, old: PerLane, is_alone: PerLane
) -> tuple[Callable[[Array, PerLane], PerLane], PerLane]:
    """For row i, out of its cluster: its weight for joining a slot, and the unoccupied β."""
    assert model.strata is not None
    first, alpha = row(model.strata.codes, i) * len(seats.tables), _alpha(state)

    def joining(k: Array, _: PerLane) -> PerLane:
        others = (row(seats.counts, first + k) - (k == old)).astype(jnp.float32)
        return (others + alpha * row(seats.weights, k)).astype(model.dtype)

    return joining, stored(seats.rest + jnp.where(is_alone, pick(seats.weights, old), 0))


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


def pooled_atoms(stream: Stream, model: Model, state: State) -> tuple[Atoms, State]:
    """Weights by which rows of any stratum propose a heavy atom; the state gains the new atoms.

    They are Gamma(n_k + J α β_k), as if the J strata were one, and `thinned` corrects for that.
    Which atoms are heavy depends on β and the concentrations, and not on the labels.
    """
    assert model.strata is not None and state.seats is not None and state.stats is not None
    stream, seats, count = stream.split(jnp.float32), state.seats, model.strata.count
    pooled, gamma = count * _alpha(state), state.learned["concentration"]
    level = LEVEL / (gamma + count + pooled * jnp.log1p(model.n / pooled))  # about one table's β
    weights, overflow = heavy_weights(stream, state.learned, seats.weights, seats.rest, level)
    shapes = jnp.where(weights > level, state.stats[:, 0] + pooled * weights, 1)
    logs = jnp.where(weights > level, stream.split(model.dtype).log_gamma(shapes), OFF)
    return Atoms(logs, overflow), state._replace(seats=seats._replace(weights=weights))


def thinned(stream: Stream, model: Model, state: State, new: Labels, is_pooled: bool) -> Labels:
    """Accept, one after another, moves that were proposed by Gamma(n_k + c_k) weights.

    Given those weights a row's law has the further factor (n_jk + α β_k) / (n_k + c_k), in counts
    without the row, whose ratio is the chance of acceptance. c_k is J α β_k if `is_pooled`, else 0.
    """
    assert model.strata is not None and state.seats is not None and state.stats is not None
    codes, seats, (n, lanes) = model.strata.codes, state.seats, new.shape
    fresh = (_alpha(state) * seats.weights).ravel()
    extra = model.strata.count.astype(jnp.float32) * is_pooled
    words, zero = stream.split().words, jnp.int32(0)

    def accept_in_turn(counts: Array, sizes: Array, old: Array, new: Array) -> Array:
        def note(t: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            return put(carry[0], carry[1], t), carry[1] + (row(old, t) != row(new, t))

        end = jnp.int32(model.rows_to_visit * lanes)
        changed = jnp.zeros(n * lanes + _AT_ONCE, jnp.int32)
        changed, count = lax.fori_loop(zero, end, note, (changed, zero))

        def decide(t: Array, uniform: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            (counts, sizes, labels), (i, lane) = carry, _place(t, lanes)
            source, target = (row(z, t) * lanes + lane for z in (old, new))
            first = row(codes, i) * len(fresh)

            def share(slot: Array, own: int) -> Array:
                here = (row(counts, first + slot) - own).astype(jnp.float32) + row(fresh, slot)
                everywhere = (row(sizes, slot) - own).astype(jnp.float32) + extra * row(fresh, slot)
                return here / everywhere

            step = stored((uniform * share(source, 1) < share(target, 0)).astype(jnp.int32))
            counts = _added(_added(counts, first + source, -step), first + target, step)
            sizes = _added(_added(sizes, source, -step), target, step)
            return counts, sizes, put(labels, t, jnp.where(step > 0, row(new, t), row(old, t)))

        def decide_some(trip: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            some = window(changed, trip * _AT_ONCE, _AT_ONCE)
            i, lane = _place(some, lanes)
            uniforms = Stream([_taken(word, lane) for word in words]).uniform_at(i)
            left = jnp.minimum(count - trip * _AT_ONCE, _AT_ONCE)
            step = lambda j, c: decide(row(some, j), row(uniforms, j), c)  # noqa: E731
            return lax.fori_loop(zero, left, step, carry)

        trips = lax.div(count + _AT_ONCE - 1, jnp.int32(_AT_ONCE))
        return lax.fori_loop(zero, trips, decide_some, (counts, sizes, old))[2]

    tables = seats.counts, jnp.round(state.stats[:, 0]).astype(jnp.int32), state.labels, new
    return one_kernel(accept_in_turn)(*(table.ravel() for table in tables)).reshape(n, lanes)


def kept_moves(stream: Stream, model: Model, state: State, new: Labels) -> State:
    """Between sweeps: `thinned` for moves among the clusters by Gamma(n_k) weights."""
    assert state.stats is not None and state.weights is not None
    sizes, top = state.stats[:, 0], state.num_clusters.max()
    sums = jnp.zeros((len(sizes), 1, sizes.shape[1]), jnp.float64)
    sums = one_kernel(add_by_label)(sums, state.labels, state.weights[None], top)
    weights = (sums[:, 0] / jnp.maximum(sizes, 1)).astype(jnp.float32)
    seats = seated(stream, model, state).seats
    assert seats is not None
    state = state._replace(seats=seats._replace(weights=weights))
    return unseated(state._replace(labels=thinned(stream, model, state, new, False)))


def parted_weights(
    stream: Stream,
    model: Model,
    state: State,
    halves: Labels,
    sizes: Array,
    now: Array,
    is_fresh: PerLane,
) -> tuple[Array, PerLane]:
    """Two halves' β, and the log prior odds of two clusters to one, over the density of that β.

    `halves` is 0 or 1 for their rows, and else −1. `sizes` and `now`, their present β, are (2,
    lanes). Where `is_fresh` the sum of β is divided anew, by about the tables that each would have.
    """
    assert model.strata is not None
    strata, total = model.strata, now[0] + now[1]
    fresh, side = _alpha(state) * total, jnp.arange(2, dtype=jnp.int32)[:, None]

    def summed(term: Callable[[Array, Array, Array], Array], start: Array) -> Array:
        """Of term(half, earlier rows of its stratum in each half, whether it is in one)."""

        def add(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            first, is_in = 2 * row(strata.codes, i), row(halves, i) == side
            counts = put(carry[0], first, window(carry[0], first, 2) + is_in)
            earlier = (window(counts, first, 2) - is_in).astype(jnp.float32)
            return counts, carry[1] + term(is_in, earlier, is_in[0] | is_in[1]).astype(start.dtype)

        counts = jnp.zeros((2 * len(strata.sizes), len(total)), jnp.int32)
        return lax.fori_loop(0, model.rows_to_visit, add, (counts, start))[1]

    guess = stored(fresh * (sizes / (sizes[0] + sizes[1])).astype(jnp.float32) + LIGHTEST)
    tables = summed(lambda is_in, earlier, _: is_in * guess / (guess + earlier), now * 0.0)
    shapes = ((tables + 1) / 2).astype(model.dtype)  # wider than the law that it stands in for
    drawn = jnp.exp(stream.split(jnp.float32).log_gamma(shapes))
    weights = jnp.where(is_fresh, total * drawn / (drawn[0] + drawn[1]), now)
    own = stored(jnp.maximum(_alpha(state) * weights, LIGHTEST))

    def log_ratio(is_in: Array, earlier: Array, is_member: Array) -> Array:
        apart = jnp.where(is_in[1], own[1] + earlier[1], own[0] + earlier[0])
        return jnp.where(is_member, jnp.log(apart / (own[0] + own[1] + earlier[0] + earlier[1])), 0)

    log_odds = summed(log_ratio, jnp.zeros(total.shape, model.dtype))
    terms = log_gamma(shapes) - shapes * log((weights / total).astype(model.dtype))
    log_odds += terms[0] + terms[1] - log_gamma(shapes[0] + shapes[1])
    return weights, log_odds + log(state.learned["concentration"].astype(model.dtype))


def log_opening(state: State, rest: PerLane, dtype: Any) -> PerLane:
    """The log weight of opening a cluster, when `rest` of β is unoccupied."""
    return (jnp.log(_alpha(state)) + jnp.log(rest)).astype(dtype)


def _place(t: Array, lanes: int) -> tuple[Array, Array]:
    """The row and the lane of an entry in flattened labels."""
    return lax.div(t, jnp.int32(lanes)), lax.rem(t, jnp.int32(lanes))


def _taken(vector: Array, index: Array) -> Array:
    return vector.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _added(table: Array, index: Array, amount: Any) -> Array:
    return put(table, index, window(table, index, 1) + amount)


def _alpha(state: State) -> PerLane:
    return state.learned["stratum_concentration"].astype(jnp.float32)
