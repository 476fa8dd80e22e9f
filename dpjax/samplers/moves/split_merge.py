"""Split–merge moves by sequential allocation (Dahl 2003), in blocks.

Two points are picked. If they share a cluster, each seeds one half of a split, and the
other members join a half with probability ∝ its size × its predictive density. If not, merging
their clusters is proposed, and the same pass scores the split that they are in now.

Points in one block are scored by the densities that the blocks before give. Blocks of one point
would be Dahl's proposal; blocks that grow geometrically come close to it in a few dozen steps. The
proposal's probability is known, so the Metropolis–Hastings ratio is exact.

With several tries the mean of their importance weights decides between one cluster and two, and one
of them is then drawn by its weight (Andrieu et al. 2018). Where the points are apart, the present
split is the first try. Drawing another reallocates the two clusters, which no split or merge does.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.axes import Labels, PerLane
from dpjax.core.device import is_wide, pick, put, row, window
from dpjax.core.fusion import one_kernel, stored
from dpjax.core.metropolis import accepts
from dpjax.core.random import Stream
from dpjax.core.special import log_gamma
from dpjax.samplers import strata
from dpjax.samplers.kernel import MoveInfo
from dpjax.samplers.labels import weighted_sums
from dpjax.samplers.moves.pairs import any_two
from dpjax.samplers.state import Model, State

_SIDES = np.array([False, True])[:, None, None]
_FEW_BLOCKS, _LONG_BLOCK = 4, 8_192  #: see `_stages`


class Blocks(NamedTuple):
    """How the allocation goes through the rows."""

    longest: int
    #: Visit a block's points one by one, for a kernel that is vectorised across lanes.
    in_turn: bool = False

    def fused(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function` as one kernel, unless the whole sweep is one already."""
        return function if self.in_turn else one_kernel(function)


class _Pair(NamedTuple):
    """The two chosen points of each lane, and their clusters: both (2, lanes)."""

    points: Array
    owners: Array

    @property
    def together(self) -> PerLane:
        return self.owners[0] == self.owners[1]

    def in_second(self, sides: Labels) -> Array:
        """For the rows that it involves, whether they are in the second half."""
        index = jnp.arange(len(sides), dtype=jnp.int32)[:, None]
        return (index != self.points[0]) & ((sides > 0) | (index == self.points[1]))

    def involves(self, labels: Labels) -> Array:
        return (labels == self.owners[0]) | (labels == self.owners[1])


class _Halves(NamedTuple):
    """An allocation of the pair's clusters to two halves."""

    stats: Array  #: (S, 2, lanes)
    log_q: PerLane  #: its log probability under the proposal
    sides: Labels
    #: With strata, (2, lanes) shared weights. `log_q` is then less the prior's log odds of a split.
    weights: Any = None


class _Tries(NamedTuple):
    """One of the allocations so far, drawn by their weights."""

    halves: _Halves
    log_total: PerLane  #: of the weights
    is_fresh: PerLane  #: it is not the state's own

    def having(self, halves: _Halves, log_weight: Array, is_fresh: Array, rng: Stream) -> "_Tries":
        """With one more."""
        log_total = jnp.logaddexp(self.log_total, log_weight)
        taken = accepts(log_weight - log_total, rng.uniform(log_total.shape))
        halves = jax.tree.map(functools.partial(jnp.where, taken), halves, self.halves)
        return _Tries(halves, log_total, jnp.where(taken, is_fresh, self.is_fresh))


def split_merge(
    stream: Stream,
    model: Model,
    state: State,
    blocks: Blocks,
    capacity: int,
    tries: int = 1,
    choose_rows: Callable[[Stream, Model], Array] = any_two,
) -> tuple[State, MoveInfo]:
    """One proposal in each lane. `choose_rows` does not see the labels, so it needs no ratio."""
    coins = stream.split(jnp.float32)

    def choose_pair() -> tuple[_Pair, Array]:
        points = choose_rows(stream, model)
        seeds = model.family.statistics(pick(model.x, points, axis=1).astype(model.dtype))
        return _Pair(points, pick(state.labels, points)), seeds

    def log_weight(state: State, halves: _Halves) -> PerLane:
        return _log_odds_of_split(model, state, pair, halves.stats) - halves.log_q

    def allocated(coins: Stream, is_fresh: PerLane) -> _Halves:
        halves = _allocate(coins, model, state.labels, pair, seeds, blocks, is_fresh)
        if model.strata is None:
            return halves
        return blocks.fused(lambda h: _with_weights(coins, model, state, pair, h, is_fresh))(halves)

    def attempt(trip: Array, best: _Tries) -> _Tries:
        own, is_fresh = coins.fold(trip), pair.together | (trip > 0)
        halves = allocated(own.split(), is_fresh)
        return blocks.fused(lambda: best.having(halves, log_weight(state, halves), is_fresh, own))()

    def decide(state: State, best: _Tries) -> tuple[State, MoveInfo]:
        log_ratio = (
            best.log_total - math.log(tries) if tries > 1 else log_weight(state, best.halves)
        )
        uniform = stream.split(model.dtype).uniform(log_ratio.shape)
        accepted = accepts(jnp.where(pair.together, log_ratio, -log_ratio), uniform) & (model.n > 1)
        overflow = accepted & pair.together & (state.num_clusters >= capacity)
        redone = best.is_fresh & ~pair.together & ~accepted
        later = _apply(state, pair, best.halves, accepted & ~overflow, redone)
        return later, MoveInfo(accepted | redone, overflow)

    pair, seeds = blocks.fused(choose_pair)()
    nothing = jnp.full(pair.together.shape, -jnp.inf, model.dtype)
    weights = None if state.weights is None else jnp.zeros(pair.points.shape, jnp.float32)
    none = _Halves(seeds, nothing, jnp.zeros_like(state.labels), weights)
    best = _Tries(none, nothing, pair.together)
    if tries > 1:
        best = lax.fori_loop(0, tries, attempt, best)
    else:
        best = best._replace(halves=allocated(coins, pair.together))
    return blocks.fused(decide)(state, best)


def _allocate(
    coins: Stream,
    model: Model,
    labels: Labels,
    pair: _Pair,
    seeds: Array,
    blocks: Blocks,
    is_fresh: PerLane,
) -> _Halves:
    """Grow the halves from their seeds: at random where `is_fresh`, and else as they are."""
    n, lanes = labels.shape
    edges, end = _block_edges(n, max(blocks.longest, 2), is_wide()), model.rows_to_visit
    lengths = np.diff(edges)

    def add(summary: Any, low: Array, high: Array, width: int, halves: _Halves) -> _Halves:
        """Allocate the members among rows `low` to `high`, which lie in a window of `width`."""
        start = jnp.minimum(low, n - width)
        x = window(model.x, start, width, 1).astype(model.dtype)

        def choose(summary: Any, sizes: Array, sides: Labels) -> tuple[Array, PerLane, Array]:
            index = (start + jnp.arange(width)).astype(jnp.int32)[:, None]
            old, fresh = window(labels, start, width), (index >= low) & (index < high)
            member = fresh & pair.involves(old) & (index != pair.points[0])
            member &= index != pair.points[1]
            logit = _log_odds_of_second(model, summary, sizes, x, blocks.in_turn)
            side, log_chance = _choose_side(
                logit, coins.uniform_at(index), is_fresh, old == pair.owners[1]
            )
            joins = stored((member & (side == _SIDES)).astype(x.dtype))
            side = side if blocks.in_turn else jnp.where(fresh, side, window(sides, start, width))
            return joins, jnp.where(member, log_chance, 0).astype(x.dtype).sum(0), side

        joins, log_chance, sides = blocks.fused(choose)(summary, halves.stats[0], halves.sides)
        terms = stored(model.family.statistics(x))
        added = (
            terms * joins[:, 0] if blocks.in_turn else weighted_sums(joins, terms).swapaxes(0, 1)
        )
        sides = put(halves.sides, start, sides)
        return _Halves(halves.stats + added, halves.log_q + log_chance, sides)

    def add_block(width: int, trip: Array, halves: _Halves) -> _Halves:
        low, high = row(edges, trip), jnp.minimum(row(edges, trip + 1), end)
        summary = blocks.fused(model.family.summarize)(halves.stats)
        if blocks.in_turn:
            return lax.fori_loop(low, high, lambda i, h: add(summary, i, i + 1, 1, h), halves)
        return add(summary, low, high, width, halves)

    halves = _Halves(seeds, jnp.zeros(lanes, model.dtype), jnp.zeros_like(labels))
    for first, last in itertools.pairwise(_stages(lengths)):
        step = functools.partial(add_block, int(lengths[first:last].max()))
        stop = last if is_wide() or model.length is None else (edges < end).sum()
        halves = lax.fori_loop(first, stop, step, halves)
    return halves


def _with_weights(
    stream: Stream, model: Model, state: State, pair: _Pair, halves: _Halves, is_fresh: PerLane
) -> _Halves:
    """With strata, the halves also divide the shared weight of the pair's clusters."""
    assert state.weights is not None
    now = pick(state.weights, pair.points) / (1 + pair.together.astype(jnp.float32))
    sides = jnp.where(pair.involves(state.labels), pair.in_second(halves.sides), jnp.int32(-1))
    own = stored(sides), halves.stats[0], now
    weights, log_odds = strata.parted_weights(stream, model, state, *own, is_fresh)
    return halves._replace(weights=weights, log_q=halves.log_q - log_odds)


def _log_odds_of_second(model: Model, summary: Any, sizes: Array, x: Array, in_turn: bool) -> Array:
    """Of each point joining the second half: by the halves' sizes and predictive densities."""
    if in_turn:
        fit = model.family.predictive(x)(summary)[:, None]
    else:  # a block's axis goes between the halves and the lanes
        fit = model.family.predictive(x[:, None])(jax.tree.map(lambda a: a[..., None, :], summary))
    odds = model.process.joining(sizes[1]) / model.process.joining(sizes[0])
    return (fit[1] - fit[0]).astype(jnp.float32) + jnp.log(odds.astype(jnp.float32))


def _choose_side(
    logit: Array, uniform: Array, is_fresh: PerLane, present: Array
) -> tuple[Array, Array]:
    """Whether each point is in the second half, and the log chance that a split puts it there."""
    spare = jnp.exp(-jnp.abs(logit))
    drawn = uniform * (1 + spare) < jnp.where(logit > 0, 1, spare)
    side = stored(jnp.where(is_fresh, drawn, present).astype(jnp.int32)) > 0
    return side, jnp.minimum(jnp.where(side, logit, -logit), 0) - jnp.log(1 + spare)


def _log_odds_of_split(model: Model, state: State, pair: _Pair, halves: Array) -> PerLane:
    """The log posterior of the two halves apart, less that of the two together."""
    process = model.process
    three = jnp.concatenate([halves, halves[:, :1] + halves[:, 1:]], 1)
    terms = model.family.log_marginal(three)
    if model.strata is not None:
        return terms[0] + terms[1] - terms[2]
    terms += log_gamma(process.joining(three[0]))
    opening = process.log_opening(state.learned, state.num_clusters - ~pair.together)
    return opening - log_gamma(process.joining(1)) + terms[0] + terms[1] - terms[2]


def _apply(state: State, pair: _Pair, halves: _Halves, accepted: PerLane, redone: PerLane) -> State:
    """A split fills the first empty slot. A merge keeps the lower slot, and closes the gap."""
    split, merged = accepted & pair.together, accepted & ~pair.together
    parted, changed = split | redone, accepted | redone
    kept = jnp.minimum(*pair.owners)
    other = jnp.where(pair.together, state.num_clusters, jnp.maximum(*pair.owners))
    leaves = parted & pair.in_second(halves.sides)
    changes = changed & pair.involves(state.labels)
    labels = jnp.where(changes, jnp.where(leaves, other, kept), state.labels)
    labels, stats = labels - (merged & (labels > other)), state.stats
    if stats is not None:
        slot = jnp.arange(len(stats))[:, None, None]
        first, second = halves.stats.swapaxes(0, 1)
        following = jnp.concatenate([stats[1:], jnp.zeros_like(stats[:1])])
        stats = jnp.where(merged & (slot >= other), following, stats)
        stats = jnp.where(parted & (slot == other), second, stats)
        stats = jnp.where(changed & (slot == kept), first + merged * second, stats)
    if state.weights is not None:
        first, second = halves.weights
        own = jnp.where(leaves, second, first + merged * second)
        state = state._replace(weights=jnp.where(changes, own, state.weights))
    count = state.num_clusters + split - merged
    return state._replace(labels=labels, num_clusters=count, stats=stats)


@functools.cache
def _block_edges(n: int, longest: int, are_few: bool) -> Any:
    """Where blocks start: each is as long as all before it, or a quarter, and at most `longest`."""
    edges, first = [0], 6 + n // 2**13
    while edges[-1] < n:
        edges.append(
            min(edges[-1] + min(edges[-1] + first if are_few else edges[-1] // 4 + 2, longest), n)
        )
    return np.array(edges, np.int32)


def _stages(lengths: np.ndarray) -> list[int]:
    """Where the loop over blocks is cut. A stage pays for its longest block in every trip.

    Each takes time to compile. On an accelerator a few blocks are worth a stage each, which then
    needs no loop, and many are worth two if the last are long.
    """
    count, longest = len(lengths), lengths.max()
    if is_wide() and count <= _FEW_BLOCKS:
        return list(range(count + 1))
    if is_wide() and longest >= _LONG_BLOCK:
        return sorted({0, int(np.argmax(lengths > longest / 6)), count})
    return [0, count]
