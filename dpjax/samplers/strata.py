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
from dpjax.core.random import Stream
from dpjax.core.special import log, log_gamma
from dpjax.process.atoms import LEVEL
from dpjax.process.prior import OFF, Atoms
from dpjax.process.strata import LIGHTEST, HierarchicalDirichlet, heavy_weights
from dpjax.samplers import slots
from dpjax.samplers.labels import add_by_label
from dpjax.samplers.state import Model, Seats, State


def seated(stream: Stream, model: Model, state: State, top: Any = None) -> State:
    """The state with its counts and a draw of the tables. For `top`, see `add_by_label`."""
    if model.strata is None:
        return state
    coins = stream.split(jnp.float32)

    def count(model: Model, state: State) -> Seats:
        assert model.strata is not None and state.stats is not None
        (n, lanes), capacity = state.labels.shape, len(state.stats)
        counts, earlier = _counted(model, state.labels, capacity)
        fresh = _alpha(state) * state.weights
        opens = (coins.uniform((n, lanes)) * (fresh + earlier) < fresh) | (earlier == 0)
        terms = jnp.stack([opens.astype(fresh.dtype), jnp.log(fresh + earlier + LIGHTEST)])
        sums = jnp.zeros((capacity, 2, lanes), model.dtype)
        sums = add_by_label(sums, state.labels, stored(terms), top)
        tables, logs = running_sum(sums)[-1]
        totals = model.strata.log_totals(state.learned["stratum_concentration"])
        log_prior = logs - totals.astype(model.dtype)
        return Seats(counts, opens, sums[:, 0], tables.astype(jnp.int32), log_prior)

    return state._replace(seats=(count if top is not None else one_kernel(count))(model, state))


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
    return state._replace(weights=pick(state.seats.weights, state.labels.clip(0)), seats=None)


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
        changed, count = lax.fori_loop(zero, end, note, (jnp.zeros(n * lanes, jnp.int32), zero))

        def decide(trip: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            (counts, sizes, labels), t = carry, row(changed, trip)
            i, lane = _place(t, lanes)
            source, target = (row(z, t) * lanes + lane for z in (old, new))
            first = row(codes, i) * len(fresh)

            def share(slot: Array, own: int) -> Array:
                here = (row(counts, first + slot) - own).astype(jnp.float32) + row(fresh, slot)
                everywhere = (row(sizes, slot) - own).astype(jnp.float32) + extra * row(fresh, slot)
                return here / everywhere

            uniform = Stream([row(word, lane) for word in words]).uniform_at(i)
            step = stored((uniform * share(source, 1) < share(target, 0)).astype(jnp.int32))
            counts = _added(_added(counts, first + source, -step), first + target, step)
            sizes = _added(_added(sizes, source, -step), target, step)
            return counts, sizes, put(labels, t, jnp.where(step > 0, row(new, t), row(old, t)))

        return lax.fori_loop(zero, count, decide, (counts, sizes, old))[2]

    tables = seats.counts, jnp.round(state.stats[:, 0]).astype(jnp.int32), state.labels, new
    return one_kernel(accept_in_turn)(*(table.ravel() for table in tables)).reshape(n, lanes)


def kept_moves(stream: Stream, model: Model, state: State, new: Labels) -> State:
    """Between sweeps: `thinned` for moves among the clusters by Gamma(n_k) weights."""
    assert state.stats is not None and state.weights is not None
    sizes, top = state.stats[:, 0], state.num_clusters.max()
    sums = jnp.zeros((len(sizes), 1, sizes.shape[1]), jnp.float64)
    sums = one_kernel(add_by_label)(sums, state.labels, state.weights[None], top)
    weights = (sums[:, 0] / jnp.maximum(sizes, 1)).astype(jnp.float32)
    counts = one_kernel(lambda z: _counted(model, z, len(sizes))[0])(state.labels)
    state = state._replace(seats=Seats(counts, weights=weights))
    return unseated(state._replace(labels=thinned(stream, model, state, new, False)))


def parted_weights(
    stream: Stream, model: Model, state: State, halves: Array, now: Array, is_fresh: PerLane
) -> tuple[Array, PerLane]:
    """Two halves' β, and the log prior odds of two clusters to one, over the density of that β.

    `halves` is 0 or 1 for their rows, and else −1. `now` has their β, (2, lanes), whose sum is
    kept. Where `is_fresh` its division is drawn, by about the tables that each half would have.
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

    def count(i: Array, sizes: Array) -> Array:
        return sizes + (row(halves, i) == side)

    sizes = lax.fori_loop(0, model.rows_to_visit, count, jnp.zeros(now.shape, jnp.int32))
    guess = stored(fresh * sizes.astype(jnp.float32) / (sizes[0] + sizes[1]) + LIGHTEST)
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


def _counted(model: Model, labels: Labels, capacity: int) -> tuple[Array, Array]:
    """The (strata × slots, lanes) counts, and how many rows before each are in its count."""
    assert model.strata is not None
    codes, (n, lanes), flat = model.strata.codes, labels.shape, labels.ravel()

    def add(t: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        i, lane = _place(t, lanes)
        cell = (row(codes, i) * capacity + row(flat, t)) * lanes + lane
        counts = _added(carry[0], cell, 1)
        return counts, put(carry[1], t, row(counts, cell) - 1)

    start = (jnp.zeros(size * lanes, jnp.int32) for size in (len(model.strata.sizes) * capacity, n))
    end = jnp.int32(model.rows_to_visit * lanes)
    counts, earlier = lax.fori_loop(jnp.int32(0), end, add, tuple(start))
    return counts.reshape(-1, lanes), earlier.reshape(n, lanes).astype(jnp.float32)


def _place(t: Array, lanes: int) -> tuple[Array, Array]:
    """The row and the lane of an entry in flattened labels."""
    return lax.div(t, jnp.int32(lanes)), lax.rem(t, jnp.int32(lanes))


def _added(table: Array, index: Array, amount: Any) -> Array:
    return put(table, index, window(table, index, 1) + amount)


def _alpha(state: State) -> PerLane:
    return state.learned["stratum_concentration"].astype(jnp.float32)
