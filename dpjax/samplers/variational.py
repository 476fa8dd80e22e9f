"""Mean-field variational inference for the stick-breaking mixture (Blei & Jordan 2006)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import betaln, digamma

from dpjax.core import stopping
from dpjax.core.device import contract, is_wide, padded_length, round_up, row, tuned_jit
from dpjax.families import host
from dpjax.families.base import Family
from dpjax.process.prior import OFF, Seating
from dpjax.samplers.labels import weighted_sums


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
    size, merging = blocks.shape[2], (partner != jnp.arange(len(partner))).any()

    def entropy_lost(r: Array) -> Array:
        own = r.astype(jnp.float32) + 1e-30
        return (own * jnp.log((own + own[partner]) / own)).sum(1)

    def add_block(trip: Array, totals: Any) -> Any:
        index = (rows[0] + trip) % -(-n // size)
        features = family.statistics(row(blocks, index))
        logits = contract("sk,sb->kb", natural, features)
        peak = logits.max(0)
        mass = jnp.exp(logits - peak)
        total = mass.sum(0)
        real = index * size + jnp.arange(size) < n
        r = mass * (real / total)
        if is_wide():  # a condition would go to the host
            added, lost = (
                weighted_sums(r[..., None], features[..., None])[..., 0].T,
                entropy_lost(r),
            )
        else:
            added = contract("sb,kb->sk", features, r)
            lost = lax.cond(merging, entropy_lost, lambda r: jnp.zeros(len(r), jnp.float32), r)
        return (
            totals[0] + added,
            totals[1] + jnp.where(real, peak + jnp.log(total), 0).sum(),
            totals[2] + lost,
        )

    start = (jnp.zeros_like(natural), 0.0, jnp.zeros(len(partner)))
    return lax.fori_loop(0, rows[1], add_block, start)


_softmax = tuned_jit(_softmax_pass)


class Bound:
    """The bound and its updates for one data set, whose rows are in random order."""

    def __init__(self, family: Family, x: np.ndarray, discount: float) -> None:
        """`x` has shape (d, n)."""
        self.family, self.x, self.discount, self.n = family, x, discount, x.shape[1]
        most = 2**13 if is_wide() else min(round_up(2**14 / len(x) ** 1.5, 128), 512)
        self.size = min(round_up(self.n, 128), most)
        blocks = list(host.pieces(x, self.size))
        self.everything = Rows(0, len(blocks))
        spare = -(-padded_length(self.n) // self.size) - len(blocks)
        with jax.enable_x64(True):
            rows = jax.device_put(np.stack(blocks + blocks[-1:] * spare))
            self.blocks = jax.device_put(rows, rows.sharding)  # every pass then comes to them

    def natural(self, stats: np.ndarray, concentration: float) -> np.ndarray:
        """E[η] with E[log weight] added to its constant term."""
        a, b = self._sticks(stats[0], concentration)
        log_rest = digamma(b) - digamma(a + b)
        natural = host.expected_natural(self.family, stats).copy()
        natural[0] += digamma(a) - digamma(a + b) + np.cumsum(log_rest) - log_rest
        return natural

    def labels(self, stats: np.ndarray, concentration: float, x: np.ndarray) -> np.ndarray:
        """The most probable component of each point."""
        return host.likeliest(self.family, self.natural(stats, concentration), x)

    def ascend(self, stats: np.ndarray, alpha: float, rows: Rows, steps: int) -> Approximation:
        """`steps` rounds of coordinate ascent."""
        for _ in range(steps):
            stats, entropy, _ = self.expect(stats, alpha, rows)
            stats = _largest_first(stats)
        return Approximation(stats, self.value(stats, entropy, alpha))

    def minibatches(self, stats: np.ndarray, alpha: float, count: int) -> np.ndarray:
        """Natural-gradient steps (Hoffman et al. 2013), for two passes over the data."""
        for step in range(-(-2 * self.everything.length // count)):
            batch = self.expect(stats, alpha, Rows(step * count % self.everything.length, count))[0]
            rate = (step + 2) ** -0.7
            stats = _largest_first((1 - rate) * stats + rate * batch * (self.n / batch[0].sum()))
        return stats

    def expect(
        self, stats: np.ndarray, alpha: float, rows: Rows, partner: np.ndarray | None = None
    ) -> tuple[np.ndarray, float, np.ndarray]:
        """Update the responsibilities: their statistics, their entropy, and the merge terms."""
        stopping.check()
        count = stats.shape[1]
        width = round_up(count, 32)
        natural, partners = np.zeros((len(stats), width)), np.arange(width)
        natural[:, :count], natural[0, count:] = self.natural(stats, alpha), OFF
        if partner is not None:
            partners[:count] = partner
        with jax.enable_x64(True):
            result = _softmax(self.family, self.blocks, self.n, np.array(rows), natural, partners)
        stats, normaliser, lost = map(np.array, jax.device_get(result))
        stats = stats[:, :count]
        return stats, float(normaliser - (stats * natural[:, :count]).sum()), lost[:count]

    def value(self, stats: np.ndarray, entropy: float, alpha: float) -> float:
        """The bound with q(θ) and q(weights) at their optimum, less Σ log h(x)."""
        marginals = host.log_marginal(self.family, stats).sum()
        return float(marginals + self.log_sticks(stats[0], alpha) + entropy)

    def _sticks(self, sizes: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        return Seating(alpha, self.discount).sticks(sizes)

    def log_sticks(self, sizes: np.ndarray, alpha: float) -> Any:
        """The weights' part of the bound, for component sizes along the last axis."""
        prior = betaln(*self._sticks(np.zeros(sizes.shape[-1]), alpha))
        return (betaln(*self._sticks(sizes, alpha)) - prior).sum(-1)

    def indices(self, rows: Rows) -> np.ndarray:
        """The positions of these rows in `x`."""
        blocks = (rows.first + np.arange(rows.length)) % self.everything.length
        index = (blocks[:, None] * self.size + np.arange(self.size)).ravel()
        return index[index < self.n]


def by_size(stats: np.ndarray) -> np.ndarray:
    """The components that hold anything, largest first, which is the order with the best bound."""
    return np.argsort(-stats[0], kind="stable")[: (stats[0] > 1e-8).sum()]


def _largest_first(stats: np.ndarray) -> np.ndarray:
    return stats[:, by_size(stats)]
