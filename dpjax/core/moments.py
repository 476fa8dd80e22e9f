"""Sizes, means and scatters of clusters, each summed about its own mean so that nothing cancels."""

from typing import NamedTuple

import numpy as np


class Moments(NamedTuple):
    """Each cluster's size, mean, and scatter about that mean."""

    sizes: np.ndarray
    means: np.ndarray
    scatters: np.ndarray

    @classmethod
    def by_share(cls, points: np.ndarray, shares: np.ndarray) -> "Moments":
        """Of (n, d) points, from the (K, n) shares of each that the clusters hold."""
        count, d = len(shares), points.shape[1]
        sizes, means, scatters = np.empty(count), np.empty((count, d)), np.empty((count, d, d))
        for k, share in enumerate(shares):
            weight = share[rows := share.nonzero()[0]]
            own, sizes[k] = points.take(rows, 0), weight.sum()
            means[k] = weight @ own / sizes[k]
            own -= means[k]
            scatters[k] = (own.T * weight) @ own
        return cls(sizes, means, scatters)

    @classmethod
    def by_label(cls, points: np.ndarray, labels: np.ndarray, count: int = 0) -> "Moments":
        """Of (n, d) points, from (n,) labels, or from (draw, n) ones that no two draws share.

        There are at least `count` clusters, and the empty ones are all zeros.
        """
        sizes, (n, d) = np.bincount(labels.ravel(), minlength=count), points.shape
        rows, ends = points.take(np.argsort(labels, None, kind="stable") % n, 0), sizes.cumsum()
        means, scatters, used = np.zeros((len(sizes), d)), np.zeros((len(sizes), d, d)), sizes > 0
        means[used] = np.add.reduceat(rows, (ends - sizes)[used]) / sizes[used, None]
        rows = rows - means.repeat(sizes, 0)
        for k in np.flatnonzero(sizes > 1).tolist():
            own = rows[ends[k] - sizes[k] : ends[k]]
            scatters[k] = own.T @ own
        return cls(sizes.astype(float), means, scatters)

    def joined(self, a: np.ndarray, b: np.ndarray) -> "Moments":
        """Those of each cluster in `a` together with its partner in `b`."""
        sizes, gaps = self.sizes[a] + self.sizes[b], self.means[b] - self.means[a]
        between = weighted_outer(gaps, self.sizes[a] * self.sizes[b] / sizes)
        means = self.means[a] + gaps * (self.sizes[b] / sizes)[:, None]
        return Moments(sizes, means, self.scatters[a] + self.scatters[b] + between)


def weighted_outer(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """weight × v vᵀ for each of the (K, d) vectors."""
    return np.asarray((vectors * weights[:, None])[:, :, None] * vectors[:, None])
