"""Split–merge moves by sequential allocation (Dahl 2003), in blocks.

Two points are picked at random. If they share a cluster, each seeds one half of a split, and the
other members join a half with probability ∝ its size × its predictive density. If not, merging
their clusters is proposed, and the same pass scores the split that they are in now.

Points in one block are scored by the densities that the blocks before give. Blocks of one point
would be Dahl's proposal; blocks that grow geometrically come close to it in a few dozen steps. The
proposal's probability is known, so the Metropolis–Hastings ratio is exact.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.device import contract, put, row, window
from dpjax.core.fusion import one_kernel, stored
from dpjax.core.random import Stream
from dpjax.core.special import log_gamma
from dpjax.samplers.state import Model, State


class Move(NamedTuple):
    """The outcome of one proposal. A merge leaves a gap in the labels."""

    labels: Array
    slots: Array  #: (2, lanes): the slots that were involved
    stats: Array  #: (2, S, lanes): their statistics, if the move was accepted
    accepted: Array


class _Pair(NamedTuple):
    """The two chosen points of each lane, and their clusters: both (2, lanes)."""

    points: Array
    owners: Array


class _Halves(NamedTuple):
    """The allocation so far."""

    stats: Array  #: (S, 2, lanes)
    log_q: Array  #: its log probability under the proposal
    sides: Array  #: (n, lanes)


def split_merge(
    stream: Stream, model: Model, state: State, block: int, in_turn: bool = False
) -> Move:
    """One proposal in each lane. A split uses slot `num_clusters`, which must exist.

    Blocks grow to `block` points. With `in_turn`, for a kernel that is vectorised across lanes,
    the points of a block are visited one by one.
    """
    family, x, labels = model.family, model.x, state.labels
    (n, lanes), dtype = labels.shape, jnp.result_type(model.discount)
    edges, coins = _block_edges(n, block), stream.split(jnp.float32)
    width = 1 if in_turn else int(np.diff(edges).max())

    def fused(function: Any) -> Any:
        return function if in_turn else one_kernel(function)  # that whole sweep is one already

    def choose_pair() -> tuple[_Pair, Array]:
        first = stream.below(n)
        points = jnp.stack([first, (first + 1 + stream.below(max(n - 1, 1))) % n])
        seeds = family.statistics(_pick(x, points, axis=1).astype(dtype))
        return _Pair(points, _pick(labels, points)), seeds

    pair, seeds = fused(choose_pair)()

    def allocate(summary: Any, low: Array, high: Array, carry: _Halves) -> _Halves:
        start = jnp.minimum(low, n - width)
        points = window(x, start, width, 1).astype(dtype)

        def decide(summary: Any, sizes: Array, sides: Array) -> tuple[Array, Array, Array]:
            index = (start + jnp.arange(width)).astype(jnp.int32)[:, None]
            old, fresh = window(labels, start, width), (index >= low) & (index < high)
            member = fresh & _involved(pair, old) & (index != pair.points[0])
            member &= index != pair.points[1]
            if in_turn:
                fit = family.predictive(points)(summary)[:, None]
            else:  # a block's axis goes between the halves and the lanes
                spaced = jax.tree.map(lambda a: a[..., None, :], summary)
                fit = family.predictive(points[:, None])(spaced)
            odds = (sizes[1] - model.discount) / (sizes[0] - model.discount)
            logit = (fit[1] - fit[0]).astype(jnp.float32) + jnp.log(odds.astype(jnp.float32))
            spare = jnp.exp(-jnp.abs(logit))
            drawn = coins.uniform_at(index) * (1 + spare) < jnp.where(logit > 0, 1, spare)
            side = jnp.where(pair.owners[0] == pair.owners[1], drawn, old == pair.owners[1])
            side = stored(side.astype(jnp.int32)) > 0
            log_chance = jnp.minimum(jnp.where(side, logit, -logit), 0) - jnp.log(1 + spare)
            joins = stored(jnp.stack([member & ~side, member & side]).astype(dtype))
            kept = side if in_turn else jnp.where(fresh, side, window(sides, start, width))
            return joins, jnp.where(member, log_chance, 0).astype(dtype).sum(0), kept

        joins, log_chance, kept = fused(decide)(summary, carry.stats[0], carry.sides)
        features = stored(family.statistics(points))
        if in_turn:
            added = features * joins[:, 0]
        else:
            added = contract("sb,hbc->shc", features[..., 0], joins)
        return _Halves(carry.stats + added, carry.log_q + log_chance, put(carry.sides, start, kept))

    def allocate_block(trip: Array, carry: _Halves) -> _Halves:
        low, high = row(edges, trip), row(edges, trip + 1)
        summary = fused(family.summarize)(carry.stats)
        if in_turn:
            return lax.fori_loop(low, high, lambda i, c: allocate(summary, i, i + 1, c), carry)
        return allocate(summary, low, high, carry)

    start = _Halves(seeds, jnp.zeros(lanes, dtype), jnp.zeros_like(labels))
    halves = lax.fori_loop(0, len(edges) - 1, allocate_block, start)
    threshold = jnp.log(stream.split(dtype).uniform((lanes,)))
    return fused(_accept)(model, state, pair, halves, threshold)


def _accept(model: Model, state: State, pair: _Pair, allocation: _Halves, threshold: Array) -> Move:
    halves, log_q, sides = allocation
    sigma, dtype, n = model.discount, halves.dtype, len(state.labels)
    splitting = pair.owners[0] == pair.owners[1]
    whole = halves[:, 0] + halves[:, 1]
    three = jnp.concatenate([halves, whole[:, None]], 1)
    terms = model.family.log_marginal(three) + log_gamma(three[0] - sigma)
    merged_count = state.num_clusters - ~splitting
    opening = jnp.log(state.concentration.astype(dtype) + sigma * merged_count.astype(dtype))
    log_ratio = opening - log_gamma(1 - sigma) + terms[0] + terms[1] - terms[2] - log_q
    accepted = stored((threshold < jnp.where(splitting, log_ratio, -log_ratio)) & (n > 1))

    # A merged cluster keeps the lower slot, so that old clusters stay at the front.
    kept = jnp.minimum(*pair.owners)
    other = jnp.where(splitting, state.num_clusters, jnp.maximum(*pair.owners))
    index = jnp.arange(n, dtype=jnp.int32)[:, None]
    leaves = splitting & (index != pair.points[0]) & ((sides > 0) | (index == pair.points[1]))
    changes = accepted & _involved(pair, state.labels)
    return Move(
        jnp.where(changes, jnp.where(leaves, other, kept), state.labels),
        jnp.stack([kept, other]),
        jnp.where(splitting, halves.swapaxes(0, 1), jnp.stack([whole, jnp.zeros_like(whole)])),
        accepted,
    )


def _involved(pair: _Pair, labels: Array) -> Array:
    return (labels == pair.owners[0]) | (labels == pair.owners[1])


def _pick(array: Array, index: Array, axis: int = 0) -> Array:
    """Each lane's own entries of `array`, whose lane axis may have length 1."""
    lane = jnp.minimum(jnp.arange(index.shape[-1]), array.shape[-1] - 1)
    return array.at[(slice(None),) * axis + (index, lane)].get(mode="promise_in_bounds")


@functools.cache
def _block_edges(n: int, block: int) -> Any:
    """Where blocks start: each is a quarter as long as all before it, up to `block`."""
    edges = [0]
    while edges[-1] < n:
        edges.append(min(edges[-1] + min(edges[-1] // 4 + 2, block), n))
    return np.array(edges, np.int32)
