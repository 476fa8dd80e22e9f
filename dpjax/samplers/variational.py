"""Mean-field variational inference for the stick-breaking mixture (Blei & Jordan 2006).

Coordinate ascent alone keeps spare components and stalls, so it is wrapped in a search that splits,
merges and deletes them, and keeps a change only if the bound rises. The slice sampler starts its
chains from the same search, each on its own part of the data.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import betaln, digamma

from dpjax.core.device import contract, in_float64, round_up, row, tuned_jit
from dpjax.families import host
from dpjax.families.base import Family
from dpjax.samplers.atoms import OFF

_SEARCH_ROWS = 12_000  #: where the search starts; it takes more if it finds many components
_ROWS_PER_COMPONENT = 150
_FULL_BATCH_ROWS = 250_000  #: beyond this, minibatches are the default
_MOST_COMPONENTS = 1_024
_PATIENCE = 3


class Approximation(NamedTuple):
    """q: the components' expected statistics (S, K), largest first, and the bound."""

    stats: np.ndarray
    bound: float


class Rows(NamedTuple):
    """`length` blocks of the shuffled data from block `first`, wrapping round."""

    first: int
    length: int


def _softmax_pass(
    family: Family, blocks: Array, n: Array, rows: Array, natural: Array, partner: Array
) -> tuple[Array, Array, Array]:
    """Expected statistics, Σ log-normalisers, and Σ r log((r + r') / r) with each partner r'."""
    size = blocks.shape[2]

    def add_block(trip: Array, totals: Any) -> Any:
        index = (rows[0] + trip) % len(blocks)
        features = family.statistics(row(blocks, index))
        logits = contract("sk,sb->kb", natural, features)
        peak = logits.max(0)
        mass = jnp.exp(logits - peak)
        total = mass.sum(0)
        real = index * size + jnp.arange(size) < n
        r = mass * (real / total)
        own = r.astype(jnp.float32) + 1e-30
        lost = (own * jnp.log((own + own[partner]) / own)).sum(1)
        return (
            totals[0] + contract("sb,kb->sk", features, r),
            totals[1] + jnp.where(real, peak + jnp.log(total), 0).sum(),
            totals[2] + lost,
        )

    start = (jnp.zeros_like(natural), 0.0, jnp.zeros(len(partner)))
    return lax.fori_loop(0, rows[1], add_block, start)


_softmax = tuned_jit(_softmax_pass)


class Variational:
    """The bound and its updates for one data set, whose rows are in random order."""

    @in_float64
    def __init__(self, family: Family, x: np.ndarray, discount: float) -> None:
        """`x` has shape (d, n)."""
        self.family, self.x, self.discount, self.n = family, x, discount, x.shape[1]
        self.size = min(round_up(self.n, 64), round_up(2**14 / len(x) ** 1.5, 128), 512)
        self.blocks = jax.device_put(np.stack(list(host.pieces(x, self.size))))
        self.everything = Rows(0, len(self.blocks))

    def start(self, rng: np.random.Generator, concentration: float) -> tuple[Approximation, Rows]:
        """A good approximation for a random part of the data, and that part."""
        first, total = int(rng.integers(len(self.blocks))), len(self.blocks)
        rows = Rows(first, min(-(-_SEARCH_ROWS // self.size), total))
        x = self.x[:, self._indices(rows)]
        stats = host.cluster_statistics(self.family, x, np.zeros((1, x.shape[1]), int))
        while True:
            q = self.search(rng, self.ascend(stats, concentration, rows, 1), concentration, rows)
            wanted = min(-(-_ROWS_PER_COMPONENT * q.stats.shape[1] // self.size), total)
            if wanted <= min(2 * rows.length, total - 1) or rows.length == total:
                return q, rows
            stats, rows = q.stats, Rows(first, wanted)

    def fit(
        self, rng: np.random.Generator, concentration: float, batch_size: int | None = None
    ) -> tuple[Approximation, list[float]]:
        """The converged approximation, and the bound after each change on the full data."""
        q, rows = self.start(rng, concentration)
        stats = q.stats * (self.n / q.stats[0].sum())
        if batch_size is None and self.n > _FULL_BATCH_ROWS:
            batch_size = _FULL_BATCH_ROWS // 8
        if batch_size is not None and batch_size < self.n:
            stats = self._minibatches(stats, concentration, -(-batch_size // self.size))
            q = self.ascend(stats, concentration, self.everything, 1)
            return q, [q.bound]
        q = self.ascend(stats, concentration, self.everything, 1)
        trace = [q.bound]
        if rows.length < len(self.blocks):  # the full data may show groups that a part does not
            q = self.search(rng, q, concentration, self.everything, patience=1)
            trace.append(q.bound)
        for _ in range(1_000):
            q = self.ascend(q.stats, concentration, self.everything, 1)
            trace.append(q.bound)
            if trace[-1] - trace[-2] < 1e-3 + 1e-6 * self.n:
                break
        return q, trace

    def natural(self, stats: np.ndarray, concentration: float) -> np.ndarray:
        """E[η] with E[log weight] added to its constant term."""
        a, b = self._sticks(stats[0], concentration)
        log_rest = digamma(b) - digamma(a + b)
        natural = host.expected_natural(self.family, stats).copy()
        natural[0] += digamma(a) - digamma(a + b) + np.cumsum(log_rest) - log_rest
        return natural

    def labels(self, stats: np.ndarray, concentration: float, x: np.ndarray) -> np.ndarray:
        """The most probable component of each point."""
        natural = self.natural(stats, concentration)
        blocks = host.statistics_in_blocks(self.family, x)
        return np.concatenate([(features.T @ natural).argmax(1) for _, features in blocks])

    def ascend(self, stats: np.ndarray, alpha: float, rows: Rows, steps: int) -> Approximation:
        """`steps` rounds of coordinate ascent."""
        for _ in range(steps):
            stats, entropy, _ = self._expect(stats, alpha, rows)
            stats = _largest_first(stats)
        return Approximation(stats, self._bound(stats, entropy, alpha))

    def search(
        self,
        rng: np.random.Generator,
        q: Approximation,
        alpha: float,
        rows: Rows,
        patience: int = _PATIENCE,
    ) -> Approximation:
        """Split every component, merge back what does not pay, delete; until that stops paying."""
        x, failures = self.x[:, self._indices(rows)], 0
        q = self._delete(self._merge(q, alpha, rows), alpha, rows)
        while failures < patience and q.stats.shape[1] <= _MOST_COMPONENTS // 2:
            halves = _halve(rng, x, self.labels(q.stats, alpha, x))
            trial = self.ascend(
                host.cluster_statistics(self.family, x, halves[None]), alpha, rows, 5
            )
            trial = self._delete(self._merge(trial, alpha, rows), alpha, rows)
            grew = trial.bound > q.bound + 1 and trial.stats.shape[1] != q.stats.shape[1]
            failures = 0 if grew else failures + 1
            q = max(q, trial, key=lambda candidate: candidate.bound)
        return q

    def _merge(self, q: Approximation, alpha: float, rows: Rows) -> Approximation:
        """Merge disjoint pairs, each of which raises the bound with its lost entropy counted."""
        refused = np.zeros((q.stats.shape[1],) * 2, bool)
        for _ in range(6):
            pairs = self._likely_pairs(q.stats, alpha, refused)
            if not len(pairs):
                break
            partner = np.arange(q.stats.shape[1])
            partner[pairs[:, 0]], partner[pairs[:, 1]] = pairs[:, 1], pairs[:, 0]
            stats, entropy, lost = self._expect(q.stats, alpha, rows, partner)
            cost = lost[pairs].sum(1)
            good = self._merge_gain(stats, alpha, pairs) > cost
            refused[tuple(pairs[~good].T)] = refused[tuple(pairs[~good].T[::-1])] = True
            stats[:, pairs[good, 0]] += stats[:, pairs[good, 1]]
            stats[:, pairs[good, 1]] = 0
            order = _order(stats)
            stats, refused = stats[:, order], refused[np.ix_(order, order)]
            q = Approximation(stats, self._bound(stats, entropy - cost[good].sum(), alpha))
        return self.ascend(q.stats, alpha, rows, 2)

    def _delete(self, q: Approximation, alpha: float, rows: Rows) -> Approximation:
        """Try doing without the components that share their points most, or hold fewest."""
        while (count := q.stats.shape[1]) > 1:
            pairs = self._likely_pairs(q.stats, alpha, np.zeros((count, count), bool))
            for k in dict.fromkeys([*pairs[:3, 1], count - 1]):
                trial = self.ascend(np.delete(q.stats, k, 1), alpha, rows, 1)
                if trial.bound > q.bound - 0.3 * q.stats[0, k] - 10:
                    trial = self.ascend(trial.stats, alpha, rows, 8)
                if trial.bound > q.bound:
                    q = trial
                    break
            else:
                break
        return q

    def _likely_pairs(self, stats: np.ndarray, alpha: float, refused: np.ndarray) -> np.ndarray:
        """Disjoint pairs whose merging could pay, best first."""
        pairs = np.argwhere(np.triu(~refused, 1))
        if not len(pairs):
            return pairs
        gain = np.concatenate(
            [
                self._merge_gain(stats, alpha, p)
                for p in np.array_split(pairs, len(pairs) // 4096 + 1)
            ]
        )
        taken: set[int] = set()
        chosen = []
        for a, b in pairs[np.argsort(-gain)[: (gain > 0).sum()]].tolist():
            if not taken & {a, b}:
                taken |= {a, b}
                chosen.append((a, b))
        return np.array(chosen, int).reshape(-1, 2)

    def _merge_gain(self, stats: np.ndarray, alpha: float, pairs: np.ndarray) -> np.ndarray:
        """The rise in the bound from each merge, before the entropy that it loses."""
        a, b = pairs.T
        both = np.concatenate([stats, stats[:, a] + stats[:, b]], 1)
        single, merged = np.split(host.log_marginal(self.family, both), [stats.shape[1]])
        sizes, index = np.tile(stats[0], (len(pairs), 1)), np.arange(len(pairs))
        sizes[index, a] += sizes[index, b]
        sizes[index, b] = 0
        weights = self._log_sticks(-np.sort(-sizes), alpha) - self._log_sticks(stats[0], alpha)
        return merged - single[a] - single[b] + weights

    def _minibatches(self, stats: np.ndarray, alpha: float, count: int) -> np.ndarray:
        """Natural-gradient steps (Hoffman et al. 2013), for two passes over the data."""
        for step in range(-(-2 * len(self.blocks) // count)):
            batch = self._expect(stats, alpha, Rows(step * count % len(self.blocks), count))[0]
            rate = (step + 2) ** -0.7
            stats = _largest_first((1 - rate) * stats + rate * batch * (self.n / batch[0].sum()))
        return stats

    @in_float64
    def _expect(
        self, stats: np.ndarray, alpha: float, rows: Rows, partner: np.ndarray | None = None
    ) -> tuple[np.ndarray, float, np.ndarray]:
        """Update the responsibilities: their statistics, their entropy, and the merge terms."""
        count = stats.shape[1]
        width = round_up(count, 32)
        natural, partners = np.zeros((len(stats), width)), np.arange(width)
        natural[:, :count], natural[0, count:] = self.natural(stats, alpha), OFF
        if partner is not None:
            partners[:count] = partner
        result = _softmax(self.family, self.blocks, self.n, np.array(rows), natural, partners)
        stats, normaliser, lost = map(np.array, result)
        stats = stats[:, :count]
        return stats, float(normaliser - (stats * natural[:, :count]).sum()), lost[:count]

    def _bound(self, stats: np.ndarray, entropy: float, alpha: float) -> float:
        """The bound with q(θ) and q(weights) at their optimum, less Σ log h(x)."""
        marginals = host.log_marginal(self.family, stats).sum()
        return float(marginals + self._log_sticks(stats[0], alpha) + entropy)

    def _sticks(self, sizes: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        later = np.cumsum(sizes[..., ::-1], -1)[..., ::-1] - sizes
        steps = self.discount * np.arange(1, sizes.shape[-1] + 1)
        return 1 - self.discount + sizes, alpha + steps + later

    def _log_sticks(self, sizes: np.ndarray, alpha: float) -> Any:
        prior = betaln(*self._sticks(np.zeros(sizes.shape[-1]), alpha))
        return (betaln(*self._sticks(sizes, alpha)) - prior).sum(-1)

    def _indices(self, rows: Rows) -> np.ndarray:
        blocks = (rows.first + np.arange(rows.length)) % len(self.blocks)
        index = (blocks[:, None] * self.size + np.arange(self.size)).ravel()
        return index[index < self.n]


def _order(stats: np.ndarray) -> np.ndarray:
    """The components that hold anything, largest first, which is the order with the best bound."""
    return np.argsort(-stats[0], kind="stable")[: (stats[0] > 1e-8).sum()]


def _largest_first(stats: np.ndarray) -> np.ndarray:
    return stats[:, _order(stats)]


def _halve(rng: np.random.Generator, x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Labels that cut each cluster in two, by 2-means from one typical and one remote point."""
    halves = 2 * labels
    order = np.argsort(labels, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        points = x[:, members].T - x[:, members].mean(1)
        points = points / np.maximum(points.std(0), 1e-12) ** rng.uniform()
        near = points[rng.integers(len(points))]
        remoteness = np.square(points - near).sum(1) ** rng.integers(1, 5)
        if not remoteness.sum() > 0:
            continue
        far = points[rng.choice(len(points), p=remoteness / remoteness.sum())]
        for _ in range(rng.integers(1, 6)):
            side = (points - (near + far) / 2) @ (far - near) > 0
            if side.all() or not side.any():
                break
            near, far = points[~side].mean(0), points[side].mean(0)
        halves[members] += side
    return np.unique(halves, return_inverse=True)[1]
