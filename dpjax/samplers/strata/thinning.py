"""Moves that all rows propose at once as if there were no strata, and then accept in turn."""

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.axes import Labels
from dpjax.core.device import put, row, window
from dpjax.core.fusion import one_kernel, stored
from dpjax.core.random import Stream
from dpjax.process.atoms import LEVEL
from dpjax.process.prior import OFF, Atoms
from dpjax.process.strata import heavy_weights
from dpjax.samplers.labels import add_by_label
from dpjax.samplers.state import Model, State
from dpjax.samplers.strata.seats import added, alpha_of, place_of, seated, taken, unseated

_AT_ONCE = 64  #: moves whose random numbers are drawn together


def pooled_atoms(stream: Stream, model: Model, state: State) -> tuple[Atoms, State]:
    """Weights by which rows of any stratum propose a heavy atom; the state gains the new atoms.

    They are Gamma(n_k + J α β_k), as if the J strata were one, and `thinned` corrects for that.
    Which atoms are heavy depends on β and the concentrations, and not on the labels.
    """
    assert model.strata is not None and state.seats is not None and state.stats is not None
    stream, seats, count = stream.split(jnp.float32), state.seats, model.strata.count
    pooled, gamma = count * alpha_of(state), state.learned["concentration"]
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
    fresh = (alpha_of(state) * seats.weights).ravel()
    extra = model.strata.count.astype(jnp.float32) * is_pooled
    words, zero = stream.split().words, jnp.int32(0)

    def accept_in_turn(counts: Array, sizes: Array, old: Array, new: Array) -> Array:
        def note(t: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            return put(carry[0], carry[1], t), carry[1] + (row(old, t) != row(new, t))

        end = jnp.int32(model.rows_to_visit * lanes)
        changed = jnp.zeros(n * lanes + _AT_ONCE, jnp.int32)
        changed, count = lax.fori_loop(zero, end, note, (changed, zero))

        def decide(t: Array, uniform: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            (counts, sizes, labels), (i, lane) = carry, place_of(t, lanes)
            source, target = (row(z, t) * lanes + lane for z in (old, new))
            first = row(codes, i) * len(fresh)

            def share(slot: Array, own: int) -> Array:
                here = (row(counts, first + slot) - own).astype(jnp.float32) + row(fresh, slot)
                everywhere = (row(sizes, slot) - own).astype(jnp.float32) + extra * row(fresh, slot)
                return here / everywhere

            step = stored((uniform * share(source, 1) < share(target, 0)).astype(jnp.int32))
            counts = added(added(counts, first + source, -step), first + target, step)
            sizes = added(added(sizes, source, -step), target, step)
            return counts, sizes, put(labels, t, jnp.where(step > 0, row(new, t), row(old, t)))

        def decide_some(trip: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            some = window(changed, trip * _AT_ONCE, _AT_ONCE)
            i, lane = place_of(some, lanes)
            uniforms = Stream([taken(word, lane) for word in words]).uniform_at(i)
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
