"""Sums over the clusters of many draws, at many points, without a draws × points × K array."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.columns.intervals import Intervals
from dpjax.core.device import is_wide, round_up
from dpjax.core.machine import parallel_map
from dpjax.families import host
from dpjax.families.base import Family
from dpjax.mixture import integrated
from dpjax.mixture.shares import Shares
from dpjax.process.prior import Seating

_CLUSTERS_AT_ONCE = 256
_STICKS = 24


class Clusters(NamedTuple):
    """The clusters of several draws, one after another, and last an empty one for new clusters."""

    stats: np.ndarray  #: (S, m)
    weights: np.ndarray  #: (m,): the chance that a new row joins each; they sum to 1
    draw: np.ndarray  #: (m − 1,): which draw each belongs to
    #: With strata: each one's tables, and the strata's own weights. `weights` are the shared ones.
    tables: np.ndarray | None = None
    shares: Shares | None = None


class Points(NamedTuple):
    """Where to evaluate."""

    x: np.ndarray  #: (d, b), standardised
    cells: Intervals | None = None  #: their latent cells
    strata: np.ndarray | None = None  #: (b,) codes; without them the shared weights apply

    def at(self, rows: Any) -> "Points":
        """Some of them."""
        strata = None if self.strata is None else self.strata[rows]
        x = np.ascontiguousarray(self.x[:, rows], np.float64)
        return Points(x, self.cells and self.cells.at(rows), strata)


def gather(
    family: Family,
    x: np.ndarray | Iterable[np.ndarray],
    labels: np.ndarray,
    rule: Seating,
    strata: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None,
) -> Clusters:
    """The clusters of (draws, n) labels on data x of shape (d, n), or on one x for each draw.

    `strata` has the rows' codes, and each draw's table openers and stratum concentration.
    """
    each = [(x, labels)] if isinstance(x, np.ndarray) else zip(x, labels[:, None], strict=True)
    stats = np.hstack([host.cluster_statistics(family, *own) for own in each])
    counts, sizes, n = labels.max(1).astype(int) + 1, stats[0], labels.shape[1]
    draw, tables, shares = np.repeat(np.arange(len(labels)), counts), None, None
    if strata is not None:  # the rule then seats the tables
        (codes, opens, alpha), every = strata, labels + (counts.cumsum() - counts)[:, None]
        sizes = tables = np.bincount(every[opens])
        n = opens.sum(1)
        shares = Shares.of(codes, every, alpha, rule.opening(counts) / rule.total(n))
    total = rule.total(n) * len(labels)
    opening = max((rule.opening(counts) / total).sum(), 1e-300)
    weights = np.append(rule.joining(sizes) / total[draw], opening)
    return Clusters(np.pad(stats, ((0, 0), (0, 1))), weights, draw, tables, shares)


def weights_in(clusters: Clusters, strata: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """(distinct strata, m) weights, and each point's row of them."""
    if clusters.shares is None or strata is None:
        return clusters.weights[None], np.zeros(1, int)
    distinct, index = np.unique(strata, return_inverse=True)
    return clusters.shares.mean_weights(distinct, clusters.weights, clusters.draw), index


def joined(
    clusters: Clusters, strata: np.ndarray | None, count: int, rng: np.random.Generator
) -> np.ndarray:
    """The clusters of `count` independent new rows."""
    chosen, codes = np.empty(count, int), np.zeros(count, int) if strata is None else strata
    order = np.argsort(codes, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        weights = weights_in(clusters, codes[rows[:1]])[0][0]
        chosen[rows] = rng.choice(len(weights), len(rows), p=weights / weights.sum())
    return chosen


def _tabulated(terms_at: Callable[[Any, Array], Any]) -> Callable[..., np.ndarray]:
    """A program that evaluates `terms_at(family, x)` for (S, m) clusters at (d, b) points."""

    def table(family: Family, stats: Array, x: Array) -> Array:
        terms, summaries = terms_at(family, x), family.summarize(stats)

        def one(summary: Any) -> Array:
            return jnp.stack(jax.tree.leaves(terms(jax.tree.map(lambda a: a[..., None], summary))))

        each = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), summaries)
        return (jax.vmap(one)(each) if is_wide() else lax.map(one, each)).swapaxes(0, 1)

    return host.compiled(table)


_predictive = _tabulated(lambda family, x: family.predictive(x))
_response = _tabulated(lambda family, x: family.response(x))


def _tables(
    program: Callable[..., np.ndarray],
    family: Family,
    clusters: Clusters,
    points: Points,
    used: Any,
) -> Iterator[tuple[slice, np.ndarray]]:
    """For one piece of the points: (which `used` clusters, their terms with log weights added)."""
    (x, cells, _), (weights, own) = points, weights_in(clusters, points.strata)
    log_weights = np.log(np.maximum(weights[:, used], 1e-300)).T
    for index, stats in enumerate(host.pieces(clusters.stats[:, used], _CLUSTERS_AT_ONCE)):
        which = slice(index * _CLUSTERS_AT_ONCE, (index + 1) * _CLUSTERS_AT_ONCE)
        table = np.array(program(family, stats, x)[:, : len(log_weights[which])])
        table[0] += log_weights[which][:, own]
        if cells is not None and cells.is_latent.any():
            table[0] += integrated.of_predictive(family, stats, x.T, cells, index)[: table.shape[1]]
        yield which, table


def _weighted_means(
    program: Callable[..., np.ndarray],
    family: Family,
    clusters: Clusters,
    points: Points,
    accumulate: Callable[[slice, np.ndarray, np.ndarray], np.ndarray],
    used: Any = slice(None),
) -> tuple[np.ndarray, np.ndarray]:
    """log Σ mass, and Σ accumulate(which, mass, terms) / Σ mass, for each point."""
    x, cells, strata = points

    def piece(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        peak, total, sums = np.full(len(rows), -np.inf), 0.0, np.zeros((1, 1))
        for which, table in _tables(program, family, clusters, points.at(rows), used):
            higher = np.maximum(peak, table[0].max(0))
            mass, fade = np.exp(table[0] - higher), np.exp(peak - higher)
            total, sums = total * fade + mass.sum(0), sums * fade + accumulate(which, mass, table)
            peak = higher
        return peak + np.log(total), sums / total

    size = min(round_up(2**15 / len(x), 32), 256)
    order = np.arange(x.shape[1]) if strata is None else np.argsort(strata, kind="stable")
    if cells is not None:  # rows with the same latent cells share their factorisations
        order = order[np.lexsort(np.packbits(cells.is_latent[order], 1).T)]
    parts = parallel_map(piece, [rows.astype(int) for rows in host.pieces(order, size)])
    logs, means = (np.concatenate(part, -1)[..., : x.shape[1]] for part in zip(*parts, strict=True))
    back = np.argsort(order)
    return logs[back], means[:, back]


def log_density(family: Family, clusters: Clusters, points: Points) -> np.ndarray:
    """The posterior predictive log density at the points, over any latent cells."""
    logs, _ = _weighted_means(_predictive, family, clusters, points, lambda *_: np.zeros((1, 1)))
    return logs + host.log_base(family, points.x)


def group_probabilities(
    family: Family, clusters: Clusters, groups: np.ndarray, count: int, points: Points
) -> np.ndarray:
    """(b, count) probabilities of joining each group, given that a point joins one of them."""
    from scipy import sparse

    used = np.flatnonzero(groups >= 0)
    members = sparse.csc_array(
        (np.ones(len(used)), groups[used], np.arange(len(used) + 1)), (count, len(used))
    )
    _, shares = _weighted_means(
        _predictive, family, clusters, points, lambda k, mass, _: members[:, k] @ mass, used
    )
    return shares.T


def response_mean(family: Family, clusters: Clusters, points: Points) -> np.ndarray:
    """E[y | x] for a regression family; the points' last coordinate is ignored."""
    sums = _weighted_means(
        _response, family, clusters, points, lambda _, mass, t: (mass * t[1]).sum(0, keepdims=True)
    )
    return sums[1][0]


def density_draws(
    family: Family, clusters: Clusters, rule: Seating, points: Points, rng: np.random.Generator
) -> np.ndarray:
    """(draws, b) values of the random density itself, with its weights and parameters drawn.

    The first sticks of each draw's unoccupied mass get atoms; what is left has the prior's mean.
    """
    from scipy import sparse

    count = len(rule.concentration)
    shared, draw = _drawn_weights(clusters, rule, rng)
    stats = np.pad(clusters.stats[:, :-1], ((0, 0), (0, count * _STICKS)))
    natural, atoms = host.draw(family, stats, rng)[1], stats.shape[1]
    prior = Clusters(clusters.stats[:, -1:], np.ones(1), clusters.draw[:0])
    density = np.tile(np.exp(log_density(family, prior, points)), (count, 1))
    codes = np.zeros(density.shape[1], int) if points.strata is None else points.strata
    for code in np.unique(codes):
        members, own = np.flatnonzero(codes == code), shared
        if clusters.shares is not None:
            own = clusters.shares.drawn_weights(code, shared, draw, rng)
        weights = sparse.csc_array((own[:atoms], draw[:atoms], np.arange(atoms + 1)))
        x, cells, _ = points.at(members)
        density[:, members] *= own[atoms:, None]
        log_base = host.log_base(family, x)
        for rows, features in host.statistics_in_blocks(family, x):
            for start in range(0, atoms, 2_048):
                some = slice(start, start + 2_048)
                logs = natural[:, some].T @ features + log_base[rows]
                if cells is not None:
                    at, within = x.T[rows], cells.at(rows)
                    logs += integrated.of_likelihood(family, natural[:, some], at, within, start)
                density[:, members[rows]] += weights[:, some] @ np.exp(logs)
    return density


def _drawn_weights(
    clusters: Clusters, rule: Seating, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Those of the clusters, of the new atoms, and of what each draw has left; and their draws."""
    count = len(rule.concentration)
    sizes = clusters.stats[0, :-1] if clusters.tables is None else clusters.tables
    opening = rule.opening(np.bincount(clusters.draw)).clip(0)
    old, new = rng.gamma(rule.joining(sizes)), rng.gamma(opening)
    own, rest = Seating(opening[:, None], rule.discount).sticks(np.zeros(_STICKS))
    cuts = rng.beta(own, rest.clip(1e-300))  # a finite mixture's last stick takes all that is left
    left = new[:, None] * np.cumprod(1 - cuts, 1)
    fresh = cuts * np.column_stack([new, left[:, :-1]])
    each = np.arange(count)
    draw = np.concatenate([clusters.draw, np.repeat(each, _STICKS), each])
    masses = np.concatenate([old, fresh.ravel(), left[:, -1]])
    return masses / (np.bincount(clusters.draw, old) + new)[draw], draw
