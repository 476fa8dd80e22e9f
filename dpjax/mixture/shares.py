"""Each stratum's own weights, given posterior draws of the labels and the tables."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from dpjax.core.band import Band

_FEWEST_DRAWS = 4_000  #: of the proportions, where there is room
_MOST_ENTRIES = 2**22


class Shares(NamedTuple):
    """What turns the shared weights of several draws' clusters into a stratum's own.

    The last stratum is a new one, without rows.
    """

    counts: Any  #: sparse (strata + 1, clusters): the rows of each in each
    sizes: np.ndarray  #: (strata + 1,)
    alpha: np.ndarray  #: (draws,): the strata's concentration
    rest: np.ndarray  #: (draws,): the mean shared weight of what is unoccupied

    @classmethod
    def of(cls, codes: np.ndarray, clusters: np.ndarray, alpha: np.ndarray, rest: Any) -> Self:
        """`clusters` is (draws, n), and numbers the clusters of all draws in turn."""
        from scipy import sparse

        sizes = np.append(np.bincount(codes), 0)
        cells = np.broadcast_to(codes, clusters.shape).ravel(), clusters.ravel()
        counts = sparse.csr_array((np.ones(clusters.size), cells), (len(sizes), clusters.max() + 1))
        return cls(counts, sizes, alpha, rest)

    def mean_weights(self, strata: np.ndarray, shared: np.ndarray, draw: np.ndarray) -> np.ndarray:
        """(strata, clusters + 1): `Clusters.weights` for each of these, from the `shared` ones."""
        each = 1 / (self.sizes[strata, None] + self.alpha) / len(self.alpha)
        own = self.counts[strata].toarray() + (self.alpha * len(self.alpha))[draw] * shared[:-1]
        return np.column_stack([own * each[:, draw], each @ (self.alpha * self.rest)])

    def drawn_weights(
        self, stratum: int, shared: np.ndarray, draw: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A stratum's weights, given draws of the shared ones: of the clusters, then of others."""
        shapes = self.alpha[draw] * shared
        shapes[: self.counts.shape[1]] += self.counts[[stratum]].toarray()[0]
        logs, peaks = log_gammas(shapes, rng), np.full(len(self.alpha), -np.inf)
        np.maximum.at(peaks, draw, logs)
        masses = np.exp(logs - peaks[draw])
        return masses / np.bincount(draw, masses)[draw]


def log_gammas(shapes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Logs of gamma variates, which at small shapes would themselves be zero."""
    steps = rng.standard_exponential(shapes.shape) / np.maximum(shapes, 1e-300)
    return np.log(rng.gamma(shapes + 1)) - steps


def proportions(
    codes: np.ndarray, groups: np.ndarray, count: int, opens: np.ndarray, learned: Any, level: float
) -> Band:
    """(strata, groups) shares, from (draws, n) `groups` and tables and (γ, α) in each draw.

    A sum of Dirichlet weights is one too, so a group's clusters can be taken together.
    """
    rng, (gamma, alpha) = np.random.default_rng(0), learned
    num_strata, order = codes.max() + 1, np.argsort(codes, kind="stable")
    tables = np.stack([np.bincount(z, own, count) for z, own in zip(groups, opens, strict=True)])
    repeats = min(
        -(-_FEWEST_DRAWS // len(groups)), 16 * _MOST_ENTRIES // (tables.size * num_strata)
    )
    shapes = np.tile(np.column_stack([tables, gamma]), (max(repeats, 1), 1, 1))
    fresh = alpha[:, None] * softmax(log_gammas(shapes, rng), -1)[..., :-1]
    step, edges = max(_MOST_ENTRIES // fresh.size, 1), np.append(0, np.bincount(codes).cumsum())
    parts = []
    for first in range(0, num_strata, step):
        last = min(first + step, num_strata)
        rows, size = order[edges[first] : edges[last]], (last - first) * count
        cells = (codes[rows] - first) * count
        counts = np.stack([np.bincount(cells + z[rows], minlength=size) for z in groups])
        shapes = counts.reshape(len(groups), -1, count) + fresh[:, :, None]
        shapes = shapes.reshape(-1, last - first, count)
        mean = (shapes / shapes.sum(-1, keepdims=True)).mean(0)
        parts.append(Band.of(softmax(log_gammas(shapes, rng), -1), level)._replace(mean=mean))
    return Band(*map(np.concatenate, zip(*parts, strict=True)))


def without_each_row(
    codes: np.ndarray, labels: np.ndarray, opens: np.ndarray, learned: Any, capacity: int, rng: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For leave-one-out, from (n, draws) labels: the counts, new tables, and whom they go with.

    The counts are (strata × slots, draws) and the tables (slots, draws). A stratum's rows in a
    cluster are exchangeable, so leaving any one out takes a table away if the last had opened one.
    """
    (n, lanes), (gamma, alpha) = labels.shape, learned
    lane, cells = np.arange(lanes), codes[:, None] * capacity + labels

    def summed(index: np.ndarray, values: Any, size: int) -> np.ndarray:
        weights = np.broadcast_to(values, index.shape).ravel()
        return np.bincount((index * lanes + lane).ravel(), weights, size * lanes).reshape(-1, lanes)

    shapes = np.vstack([summed(labels, opens, capacity), gamma])
    shared, order = softmax(log_gammas(shapes, rng), 0), np.argsort(cells, 0, kind="stable")
    ranked, index = cells[order, lane], np.arange(n)[:, None]
    earlier = index - np.maximum.accumulate(index * (np.diff(ranked, axis=0, prepend=-1) > 0))
    fresh = alpha * shared[ranked % capacity, lane]
    opened = (rng.random(ranked.shape) * (fresh + earlier) < fresh) | (earlier == 0)
    size, is_last = (codes.max() + 1) * capacity, np.diff(ranked, axis=0, append=-1) != 0
    last_opened = summed(ranked, opened & is_last, size)[cells, lane]
    return summed(cells, 1.0, size), summed(ranked % capacity, opened, capacity), last_opened
