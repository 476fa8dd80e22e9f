"""Latent cells, given parameters that are drawn for the purpose and then forgotten.

A row with missing cells proposes another cluster, with those cells integrated out, and then draws
them afresh. Otherwise the values from its present cluster would hold it there. A cell that is
rounded, ordinal or censored takes a slice-sampling step within its interval (Damien & Walker 2001).
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.axes import Labels, PerSlot, Points, SlotVectors
from dpjax.core.device import is_wide, running_sum
from dpjax.core.fusion import one_kernel
from dpjax.core.linalg import Factor, add_up, sum_rows
from dpjax.core.metropolis import accepts
from dpjax.core.random import Stream
from dpjax.core.special import log
from dpjax.samplers import slots, strata
from dpjax.samplers.cells import Bounded, Gaps, Terms
from dpjax.samplers.kernel import MoveInfo
from dpjax.samplers.state import PADDING, Model, State


def redraw_cells(stream: Stream, model: Model, state: State) -> tuple[State, MoveInfo]:
    """The acceptance is the share of the rows that moved. The number of clusters stays."""
    assert state.stats is not None and model.cells is not None
    cells, stream = model.cells, stream.split(model.dtype)
    natural, x, labels = _natural(stream, model, state), model.x, state.labels
    if cells.gaps:
        proposed = _proposed_labels(stream, model, labels, state.stats[:, 0])
    for gaps in cells.gaps:
        step = functools.partial(_relabel, model, natural, proposed)
        x, labels = _in_batches(stream, step, (x, labels), gaps)
    if cells.gaps and model.strata is not None:  # a second stage of acceptance
        state, before = strata.kept_moves(stream, model, state, labels), state.labels
        x, labels = jnp.where(state.labels == labels, x, model.x), state.labels
        state = state._replace(labels=before)
    if cells.bounded is not None:
        within = functools.partial(_step_within, cells.terms, natural, labels)
        x = _in_batches(stream, within, x, cells.bounded)
    moved = (labels != state.labels).sum(0) / model.n
    state = state._replace(labels=labels, latent=cells.values(x), stats=None)
    return state, MoveInfo(moved, jnp.zeros(moved.shape, bool))


def _natural(stream: Stream, model: Model, state: State) -> Array:
    """A draw of η for each cluster, as (S, slots, lanes)."""
    assert state.stats is not None
    family, stream = model.family, stream.split()

    def draw(k: Any, stats: Array) -> Array:
        return family.natural(family.draw(stream.fold(k), stats))

    def in_turn(stats: SlotVectors, top: Array) -> Array:
        return slots.map_slots(draw, top, jnp.zeros_like(stats), stats).swapaxes(0, 1)

    if is_wide() or state.stats.shape[2] == 1:
        return one_kernel(draw)(0, state.stats.swapaxes(0, 1))
    return one_kernel(in_turn)(state.stats, state.num_clusters.max())


def _in_batches(stream: Stream, step: Any, carry: Any, batches: Any) -> Any:
    stream, trips = stream.split(), jnp.arange(len(batches.rows))
    return lax.scan(lambda c, b: (step(stream.fold(b[0]), c, b[1]), None), carry, (trips, batches))[
        0
    ]


def _proposed_labels(stream: Stream, model: Model, labels: Labels, sizes: PerSlot) -> Labels:
    """Labels drawn by the clusters' weights, where that leaves each cluster its first row.

    Rows are counted from a random one. Given those first rows and the weights, the prior makes the
    other labels independent, so that all rows can move at once.
    """
    lanes, index = np.arange(labels.shape[1]), jnp.arange(len(sizes))[:, None]
    rank = (jnp.arange(len(labels))[:, None] + stream.below(model.n)) % model.n
    own = jnp.where(labels == PADDING, len(sizes), labels)
    first = jnp.full(sizes.shape, len(labels), rank.dtype).at[own, lanes].min(rank, mode="drop")
    logs = stream.log_gamma(model.process.joining(jnp.maximum(sizes, 1)))
    sums = running_sum(jnp.where(sizes > 0.5, jnp.exp(logs), 0))
    target, count = stream.uniform(labels.shape) * sums[-1], ((sizes > 0.5) * index).max(0)
    new = lax.fori_loop(0, count.max(), lambda k, z: z + (sums[k] < target), 0 * labels)
    allowed = (first[new, lanes] < rank) & (first[labels.clip(0), lanes] < rank)
    return jnp.where(allowed, new, labels)


def _relabel(
    model: Model,
    natural: Array,
    proposed: Labels,
    stream: Stream,
    carry: tuple[Points, Labels],
    gaps: Gaps,
) -> tuple[Points, Labels]:
    """One Metropolis–Hastings step on the label and the missing cells of each of these rows."""
    assert model.cells is not None
    (x, labels), (rows, columns), terms = carry, gaps, model.cells.terms
    both, points, used = jnp.stack([labels[rows], proposed[rows]]), x[:, rows], columns >= 0
    lanes, noise = np.arange(both.shape[-1]), stream.normal((len(columns), *both.shape[1:]))
    slopes = _slopes(terms, natural, both[:, None], x, rows, columns).swapaxes(0, 1)
    slopes = jnp.where(used[:, None, :, None], slopes, 0)
    if terms.pairs is None:
        pivots = -2 * _weights(natural, terms.squares[columns], both[:, None]).swapaxes(0, 1)
        pivots = jnp.where(used[:, None, :, None], pivots, 1)
        whitened, undo = slopes, lambda steps: steps
    else:
        left, right = np.tril_indices(len(columns))
        places, same = terms.pairs[columns[left], columns[right]], (left == right)[:, None, None]
        entries = -_weights(natural, places[:, None].clip(0), both) * (1 + same[..., None])
        present = (used[left] & used[right] & (places >= 0))[:, None, :, None]
        factor = Factor(jnp.where(present, entries, same[..., None]), largest_unrolled=3)
        pivots, whitened, undo = (
            jnp.stack(list(factor.pivots)),
            factor.forward(slopes),
            factor.backward,
        )

    # The log likelihood at the present values, and what integrating over the missing ones adds.
    fit = sum_rows(lambda eta, t: eta[both, lanes] * t, natural, model.family.statistics(points))
    fit += add_up(whitened**2 / pivots - log(pivots)) / 2
    accepted = accepts(fit[1] - fit[0], stream.uniform(fit.shape[1:]))
    steps = undo(whitened / pivots + noise[:, None] * lax.rsqrt(pivots))
    step = jnp.where(accepted, steps[:, 1], steps[:, 0])
    chosen = jnp.where(accepted, both[1], both[0])
    labels = labels.at[jnp.where(used[0], rows, len(labels))].set(chosen, mode="drop")
    return _written(x, rows, columns, x[columns, rows] + step), labels


def _step_within(
    terms: Terms, natural: Array, labels: Labels, stream: Stream, x: Points, cells: Bounded
) -> Points:
    """Each cell goes anywhere in its interval where its normal density is above a random level."""
    rows, columns, low, high = cells
    own, old = labels[rows], x[columns, rows]
    precision = -2 * _weights(natural, terms.squares[columns], own)
    offset = _slopes(terms, natural, own, x, rows, columns) / precision
    reach = jnp.sqrt(offset**2 - 2 * log(stream.uniform(old.shape)) / precision)
    low = jnp.maximum(low[:, None], old + offset - reach)
    high = jnp.minimum(high[:, None], old + offset + reach)
    return _written(x, rows, columns, low + stream.uniform(old.shape) * (high - low))


def _slopes(
    terms: Terms, natural: Array, labels: Array, x: Points, rows: Array, columns: Array
) -> Array:
    """The derivative of the log likelihood by each cell, in the cluster that `labels` names."""

    def term(places: Array, partners: Array, factors: Array) -> Array:
        partner = partners[columns]
        z = jnp.where(partner[..., None] == 0, 1, x[(partner - 1).clip(0), rows])
        return _weights(natural, places[columns], labels) * (z * factors[columns][..., None])

    return sum_rows(term, terms.places.T, terms.partners.T, terms.factors.T)


def _weights(natural: Array, places: Array, labels: Array) -> Array:
    """η (S, slots, lanes) at these statistics, which all lanes share, and each lane's labels."""
    _, slots, lanes = natural.shape
    index = (places[..., None] * slots + labels) * lanes + np.arange(lanes, dtype=np.int32)
    return natural.ravel().at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _written(x: Points, rows: Array, columns: Array, values: Array) -> Points:
    index = jnp.where(columns < 0, len(x), columns), rows
    return x.at[index].set(values.astype(x.dtype), mode="drop")
