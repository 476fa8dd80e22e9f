"""Pooling the draws of a sweep, by multistate reweighting on K (Ferrenberg & Swendsen 1989).

The concentration enters the posterior only through w(α, K), a known factor of the partition's
prior. So p(K | α, data) ∝ g(K) w(α, K) with one unknown g, which all the draws inform, and
p(data | α) ∝ Σ g(K) w(α, K). Errors are from a jackknife over chains.

With strata the factor is that of the tables, so K and their number take the place of K.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, logsumexp, softmax

from dpjax.core.estimate import Estimate, blocks_of, jackknife, leave_out
from dpjax.process.laws import log_concentration_weights

LEAST_OVERLAP = 0.03
_STEP = 0.03


class Gap(NamedTuple):
    """Neighbouring concentrations whose draws of K share too little."""

    lower: float
    upper: float
    overlap: float

    def __str__(self) -> str:
        return (
            f"Concentrations {self.lower:g} and {self.upper:g} overlap too little to pool well "
            f"({self.overlap:.1%} of their draws of K); add {(self.lower * self.upper) ** 0.5:.3g}."
        )


class Pool:
    """Counts of K by concentration and by block of chains, and the g that they imply."""

    def __init__(
        self, concentrations: np.ndarray, num_clusters: np.ndarray, n: Any, discount: float
    ) -> None:
        """`n` is the number of rows, or that of tables in each draw."""
        self.concentrations, self.discount = concentrations, discount
        block = blocks_of(*num_clusters.shape[1:])
        self.num_blocks = int(block.max()) + 1
        # The factor changes so slowly with n that draws within 3% can share their mean.
        steps = np.rint(np.log(n) / _STEP).astype(int)
        steps, width = steps - steps.min(), np.ptp(steps) + 1
        keys = num_clusters * width + steps
        seen = np.bincount(keys.ravel()) > 0
        index, self.support = (np.cumsum(seen) - 1)[keys], np.flatnonzero(seen) // width
        totals = np.bincount(index.ravel(), np.broadcast_to(n, index.shape).ravel())
        self.n = totals / np.bincount(index.ravel())
        self._cell = block * len(self.support) + index
        self.counts = self._sums(None)

    def gaps(self) -> list[Gap]:
        """The neighbours that overlap too little."""
        order = np.argsort(self.concentrations)
        firsts = np.unique(self.support, return_index=True)[1]
        shares = np.add.reduceat(self.counts.sum(1)[order], firsts, 1) / self.counts[0].sum()
        values = self.concentrations[order]
        overlaps = np.minimum(shares[1:], shares[:-1]).sum(1)
        return [
            Gap(*gap)
            for gap in zip(values[:-1], values[1:], overlaps, strict=True)
            if gap[2] < LEAST_OVERLAP
        ]

    def log_terms(self, grid: np.ndarray) -> np.ndarray:
        """log g(K) w(α, K), (1 + blocks, grid, K): from all draws, then less each block."""
        return self._log_g[:, None] + self._log_weights(grid)

    def log_evidence(self, grid: np.ndarray) -> np.ndarray:
        """(1 + blocks, grid), relative to the best of the swept values."""
        swept = logsumexp(self.log_terms(self.concentrations), -1)
        return logsumexp(self.log_terms(grid), -1) - swept[:, swept[0].argmax(), None]

    def means(self, values: np.ndarray, grid: np.ndarray) -> np.ndarray:
        """(1 + blocks, grid) posterior means of (concentration, chain, draw) `values`."""
        sums, counts = (leave_out(table.sum(0)) for table in (self._sums(values), self.counts))
        given_k = sums / np.maximum(counts, 1)
        return (softmax(self.log_terms(grid), -1) * given_k[:, None]).sum(-1)

    def effective_draws(self, grid: np.ndarray) -> np.ndarray:
        """How many equally weighted draws the reweighted ones are worth, at each value."""
        return 1 / (softmax(self.log_terms(grid)[0], -1) ** 2 / self.counts.sum((0, 1))).sum(-1)

    def estimate(self, replicates: np.ndarray) -> Estimate:
        """The value and the jackknife error, from (1 + blocks, ...) replicates.

        Where K never varied the draws say nothing about the error, which is then NaN.
        """
        return jackknife(replicates if len(self.support) > 1 else replicates[:1])

    @functools.cached_property
    def _log_g(self) -> np.ndarray:
        swept, counts = (
            self._log_weights(self.concentrations),
            leave_out(self.counts.swapaxes(0, 1)),
        )
        whole, free = _solve(
            counts[0], swept, _chained_guess(counts[0], swept, self.concentrations)
        )
        return np.stack([whole, *(_solve(own, swept, free)[0] for own in counts[1:])])

    def _sums(self, values: np.ndarray | None) -> np.ndarray:
        size = self.num_blocks * len(self.support)
        rows = [
            np.bincount(c.ravel(), None if values is None else values[j].ravel(), size)
            for j, c in enumerate(self._cell)
        ]
        return np.reshape(rows, (len(rows), self.num_blocks, -1)).astype(float)

    def _log_weights(self, grid: np.ndarray) -> np.ndarray:
        every = log_concentration_weights(grid, 1, self.support[-1], self.discount)
        alpha = np.asarray(grid)[..., None]
        return every[..., self.support - 1] + np.log(alpha) + betaln(alpha, self.n)


def _chained_guess(
    counts: np.ndarray, log_weights: np.ndarray, concentrations: np.ndarray
) -> np.ndarray:
    """log Z at each concentration, from the values of K that it shares with its neighbour."""
    order, free = np.argsort(concentrations), np.zeros(len(counts))
    log_g = np.log(counts + 0.5) - log_weights
    for a, b in itertools.pairwise(order):
        free[b] = free[a] + np.average(
            log_g[a] - log_g[b], weights=np.minimum(counts[a], counts[b]) + 1e-9
        )
    return free


def _solve(
    counts: np.ndarray, log_weights: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The maximum-likelihood log g and log Z, by Newton's method on a convex function of log Z."""
    drawn, seen = counts.sum(1), counts.sum(0)

    def logits(free: np.ndarray) -> np.ndarray:
        return log_weights + (np.log(drawn) - free)[:, None]

    def objective(free: np.ndarray) -> float:
        return float(seen @ logsumexp(logits(free), 0) + drawn @ free)

    for _ in range(100):
        shares = softmax(logits(free), 0)
        hessian = np.diag(shares @ seen) - (shares * seen) @ shares.T
        step = np.linalg.lstsq(hessian, shares @ seen - drawn, rcond=1e-12)[0]
        while np.abs(step).max() > 1e-4 and objective(free + step) > objective(free):
            step /= 2
        free = free + step
        if np.abs(step).max() < 1e-7:
            break
    with np.errstate(divide="ignore"):
        return np.log(seen) - logsumexp(logits(free), 0), free
