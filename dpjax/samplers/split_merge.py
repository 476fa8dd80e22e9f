"""Split–merge moves by sequential allocation (Dahl 2003), in blocks.

Two points are picked at random. If they share a cluster, each seeds one half of a split, and the
other members join a half with probability ∝ its size × its predictive density. If not, merging
their clusters is proposed, and the same pass scores the split that they are in now.

Points in one block are allocated in parallel, given the blocks before. Blocks of one point give
Dahl's proposal; blocks that grow geometrically come close to it in a few dozen steps. Either way
the proposal's probability is known, so the Metropolis–Hastings ratio is exact.
"""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.device import contract, put, row, stored, window
from dpjax.core.random import Stream
from dpjax.core.special import log_gamma
from dpjax.samplers.state import Model, State


class Move(NamedTuple):
    """The outcome of one proposal. A merge leaves a gap in the labels."""

    labels: Array
    slots: Array  #: (2, lanes): the slots that were involved
    stats: Array  #: (2, S, lanes): their statistics, if the move was accepted
    accepted: Array


def split_merge(stream: Stream, model: Model, state: State, *, block: int = 1) -> Move:
    """One proposal in each lane. A split uses slot `num_clusters`, which must exist."""
    family, x, sigma, labels = model.family, model.x, model.discount, state.labels
    n, lanes = labels.shape
    dtype = jnp.result_type(sigma)
    first = stream.below(n)
    second = (first + 1 + stream.below(max(n - 1, 1))) % n
    anchors = jnp.stack([first, second])
    owners = _pick(labels, anchors)
    splitting = owners[0] == owners[1]
    coins = stream.split(dtype)
    edges = _block_edges(n, block)

    def allocate(trip: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        stats, log_q, sides = carry  # stats is (S, 2, lanes)
        low, high = (trip, trip + 1) if block == 1 else (row(edges, trip), row(edges, trip + 1))
        start = jnp.minimum(low, n - block)
        index = (start + jnp.arange(block)).astype(jnp.int32)[:, None]
        old, points = window(labels, start, block), window(x, start, block, 1).astype(dtype)
        fresh = (index >= low) & (index < high)
        member = fresh & ((old == owners[0]) | (old == owners[1]))
        member &= (index != first) & (index != second)

        fit = family.log_predictive(stats[:, :, None], points[:, None])
        odds = (stats[0, 1] - sigma) / (stats[0, 0] - sigma)
        logit = fit[1] - fit[0] + jnp.log(odds)
        spare = jnp.exp(-jnp.abs(logit))
        chance = jnp.where(logit > 0, 1, spare) / (1 + spare)
        side = jnp.where(splitting, coins.uniform_at(index) < chance, old == owners[1])
        side = stored(side.astype(jnp.int32)) > 0
        log_chance = jnp.minimum(jnp.where(side, logit, -logit), 0) - jnp.log(1 + spare)

        joins = jnp.stack([member & ~side, member & side]).astype(dtype)
        stats += _weighted_sum(family.statistics(points), joins)
        log_q += jnp.where(member, log_chance, 0).sum(0)
        kept = side if block == 1 else jnp.where(fresh, side, window(sides, start, block))
        return stats, log_q, put(sides, start, kept.astype(jnp.int32))

    seeds = family.statistics(_pick(x, anchors, axis=1).astype(dtype))
    start = (seeds, jnp.zeros(lanes, dtype), jnp.zeros_like(labels))
    halves, log_q, sides = lax.fori_loop(0, len(edges) - 1, allocate, start)

    whole = halves[:, 0] + halves[:, 1]
    three = jnp.concatenate([halves, whole[:, None]], 1)
    terms = family.log_marginal(three) + log_gamma(three[0] - sigma)
    merged_count = state.num_clusters - ~splitting
    opening = jnp.log(state.concentration.astype(dtype) + sigma * merged_count.astype(dtype))
    log_ratio = opening - log_gamma(1 - sigma) + terms[0] + terms[1] - terms[2] - log_q
    threshold = jnp.log(stream.split(dtype).uniform((lanes,)))
    accepted = (threshold < jnp.where(splitting, log_ratio, -log_ratio)) & (n > 1)

    # A merged cluster keeps the lower slot, so that old clusters stay at the front.
    kept = jnp.minimum(owners[0], owners[1])
    other = jnp.where(splitting, state.num_clusters, jnp.maximum(owners[0], owners[1]))
    index = jnp.arange(n, dtype=jnp.int32)[:, None]
    leaves = splitting & (index != first) & ((sides > 0) | (index == second))
    involved = accepted & ((labels == owners[0]) | (labels == owners[1]))
    merged = jnp.stack([whole, jnp.zeros_like(whole)])
    return Move(
        jnp.where(involved, jnp.where(leaves, other, kept), labels),
        jnp.stack([kept, other]),
        jnp.where(splitting, halves.swapaxes(0, 1), merged),
        accepted,
    )


def _pick(array: Array, index: Array, axis: int = 0) -> Array:
    """Each lane's own entries of `array`, whose lane axis may have length 1."""
    lane = jnp.minimum(jnp.arange(index.shape[-1]), array.shape[-1] - 1)
    return array.at[(slice(None),) * axis + (index, lane)].get(mode="promise_in_bounds")


def _weighted_sum(features: Array, weights: Array) -> Array:
    """Sum (S, block, 1 or lanes) features with (2, block, lanes) weights."""
    if features.shape[1] == 1:
        return features * weights[:, 0]
    if features.shape[2] == 1:
        return contract("sb,hbc->shc", features[..., 0], weights)
    return contract("sbc,hbc->shc", features, weights)


@functools.cache
def _block_edges(n: int, block: int) -> Any:
    """Where blocks start: each is a quarter as long as all before it, up to `block`."""
    if block == 1:
        return range(n + 1)
    edges = [0]
    while edges[-1] < n:
        edges.append(min(edges[-1] + min(edges[-1] // 4 + 2, block), n))
    return np.array(edges, np.int32)
