"""A Gibbs step on all labels at once, given weights and parameters drawn for the purpose."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.axes import Labels, PerLane, SlotVectors
from dpjax.core.device import is_wide, matmul, put, window
from dpjax.core.fusion import launched, one_kernel
from dpjax.core.random import Stream
from dpjax.process.prior import OFF, Atoms
from dpjax.samplers import slots, strata
from dpjax.samplers.kernel import MoveInfo
from dpjax.samplers.labels import block_size, close_gaps, moved_statistics, occupied_first
from dpjax.samplers.state import PADDING, Model, State

_TILE = 8  #: slots in one matrix product on a CPU


def reassign(stream: Stream, model: Model, state: State) -> tuple[State, MoveInfo]:
    """Rows on a heavy atom choose among the heavy atoms. The acceptance is the share that moved."""
    stats = state.stats
    assert stats is not None

    def components(state: State) -> tuple[SlotVectors, Array, PerLane, Any]:
        if model.strata is not None:
            atoms, state = strata.pooled_atoms(stream, model, state)
        else:
            atoms = model.process.atoms(stream, state.learned, stats[:, 0], state.num_clusters)
        natural = _natural(stream, model, state, atoms)
        return natural, atoms.top, atoms.overflow, state.seats and state.seats.weights

    natural, top, overflow, weights = one_kernel(components)(state)
    old = state.labels
    heavy = jnp.take_along_axis(natural[:, 0] > OFF, old.clip(0), 0, mode="promise_in_bounds")
    new = jnp.where(heavy & (old != PADDING), draw_labels(stream, model, natural, top), old)
    if state.seats is not None:
        state = state._replace(seats=state.seats._replace(weights=weights))
        new = strata.thinned(stream, model, state, new, is_pooled=True)
        state = strata.unseated(state._replace(labels=new))

    def tidy(labels: Labels, stats: SlotVectors) -> State:
        labels, count = close_gaps(labels, stats[:, 0])
        return state._replace(labels=labels, num_clusters=count, stats=occupied_first(stats))

    moved = (new != old).sum(0) / model.n
    return one_kernel(tidy)(new, moved_statistics(model, stats, old, new)), MoveInfo(
        moved, overflow
    )


def _natural(stream: Stream, model: Model, state: State, atoms: Atoms) -> SlotVectors:
    """Each slot's η with its log weight in the constant.

    A light cluster keeps its parameters, but its constant is `OFF`.
    """
    family, stats = model.family, state.stats
    assert stats is not None
    natural = family.natural(family.draw(stream.split(stats.dtype), stats.swapaxes(0, 1)))
    natural, finite = within_range(natural)
    constant = jnp.where(finite & (atoms.log_weights > OFF), natural[0] + atoms.log_weights, OFF)
    return put(natural, 0, constant).swapaxes(0, 1)


def within_range(parameters: Array) -> tuple[Array, Array]:
    """The atoms' parameters (first axis), with zeros where any overflowed; and which did not.

    A draw from a diffuse prior can overflow. Such an atom has no chance of any row.
    """
    finite = (jnp.abs(parameters) < -OFF).all(0)
    return jnp.where(finite, parameters, 0), finite


def draw_labels(stream: Stream, model: Model, natural: SlotVectors, top: Any) -> Labels:
    """Labels with probability ∝ exp(natural[k] · T(x))."""
    if model.x.shape[2] > 1:  # each lane has its own rows, or its own values in latent cells

        def one(words: Array, x: Array, natural: Array) -> Array:
            own = model._replace(x=x[..., None])
            return draw_labels(Stream(words[:, None]), own, natural[..., None], top)[:, 0]

        lanes = jnp.stack(stream.split().words), model.x, natural
        if is_wide():
            return jax.vmap(one, -1, -1)(*lanes)
        return jnp.stack([one(*(a[..., c] for a in lanes)) for c in range(model.x.shape[2])], -1)
    coins = stream.split(model.x.dtype)

    def choose(logits: Array, rows: Array, top: Array) -> tuple[Array, Array]:
        return slots.choose_slot(logits, coins.uniform_at(rows).T.ravel(), top)

    return labels_by(choose, model, natural, top)


def labels_by(choose: Callable[..., Any], model: Model, natural: SlotVectors, top: Any) -> Labels:
    """The labels of ``choose(logits, rows, top)``, in blocks of rows that stay in cache.

    The logits are (slots, lanes × rows). `choose` also returns a buffer of that shape.
    """
    x = model.x[..., 0]
    (capacity, width, lanes), n = natural.shape, x.shape[1]
    natural = natural.astype(x.dtype).swapaxes(1, 2).reshape(capacity * lanes, width)
    size = block_size(n, max(width, capacity * lanes) if is_wide() else width)
    tile = _TILE * lanes

    def chosen(logits: Array, start: Array, top: Array) -> tuple[Array, Array]:
        labels, spent = choose(logits, start + jnp.arange(size)[:, None], top)
        return labels.reshape(lanes, size).T, spent

    def block(trip: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        labels, logits = carry
        start = jnp.minimum(trip * size, n - size)
        features = model.family.statistics(window(x, start, size, 1))

        def fill(t: Array, logits: Array) -> Array:
            part = matmul(window(natural, t * tile, tile), features)
            return put(logits, t * _TILE, part.reshape(_TILE, -1))

        if is_wide():
            logits = launched(matmul(natural, features).reshape(capacity, -1))
            return put(labels, start, launched(chosen(logits, start, top)[0])), None
        logits = lax.fori_loop(0, (top + _TILE - 1) // _TILE, fill, logits)
        own, logits = one_kernel(chosen)(logits, start, top)
        return put(labels, start, own), logits

    buffer = None if is_wide() else jnp.zeros((capacity, lanes * size), x.dtype)
    start = jnp.full((n, lanes), PADDING, jnp.int32), buffer
    return lax.fori_loop(0, -(-model.rows_to_visit // size), block, start)[0]
