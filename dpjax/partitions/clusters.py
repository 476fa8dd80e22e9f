"""The positions and shapes of the clusters of many draws, and how far apart groups of them are.

All the draws are worked on together, since each has too few clusters to pay for NumPy's calls.
"""

import functools
from typing import NamedTuple

import numpy as np

from dpjax.core.moments import Moments
from dpjax.partitions import separation

_COVERED = 1.5  #: deviations from a broad cluster's mean, within which it lies behind a tight one
_SAMPLED_ROWS = 256  #: of each cluster, for radii


class Pairs(NamedTuple):
    """Pairs of groups. Each group is named after one of its draw's clusters."""

    draw: np.ndarray
    first: np.ndarray
    second: np.ndarray

    def some(self, which: np.ndarray | slice) -> "Pairs":
        """A selection."""
        return Pairs(*(part[which] for part in self))


class Clusters:
    """For (draw, n) labels without gaps. Cluster k of draw i has the place i × `width` + k."""

    def __init__(self, points: np.ndarray, labels: np.ndarray) -> None:
        self.points, self.width, (self.n, self.d) = points, int(labels.max()) + 1, points.shape
        self.places = labels + self.width * np.arange(len(labels))[:, None]
        self.moments = Moments.by_label(points, self.places, len(labels) * self.width)
        self.sizes, self.means, scatters = map(self._by_draw, self.moments)
        self.usual = _usual(self.sizes, scatters)
        self.covariances = self._covariances(self.moments, np.arange(self.sizes.size))
        self.whiteners = self._by_draw(np.linalg.inv(np.linalg.cholesky(self.covariances)))
        self.log_widths = -np.log(np.diagonal(self.whiteners, 0, 2, 3)).mean(2)

    def covers(self) -> np.ndarray:
        """(draw, i, j): whether i lies behind j, which is tighter and not tiny beside it."""
        gaps = (self.means[:, None] - self.means[:, :, None]) @ self.whiteners.mT
        is_near = np.linalg.norm(gaps, axis=-1) < _COVERED
        is_tighter = self.log_widths[:, None] < self.log_widths[..., None] - 0.3
        own = self.sizes[..., None]
        return np.asarray(is_near & is_tighter & (own > 0) & (self.sizes[:, None] > 5 + 0.03 * own))

    def nearest(self, draw: int, points: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Each point's most probable cluster of these."""
        means, whiteners = self.means[draw], self.whiteners[draw]
        squares = [np.square((points - means[k]) @ whiteners[k].T).sum(1) for k in among]
        heights = np.log(self.sizes[draw, among]) - self.d * self.log_widths[draw, among]
        return among[(heights[:, None] - np.array(squares) / 2).argmax(0)]

    def places_of(self, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """Those of the first and the second groups."""
        return self.width * pairs.draw + pairs.first, self.width * pairs.draw + pairs.second

    def apart(
        self, pooled: Moments, groups: np.ndarray, pairs: Pairs
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of each pair, over its bar and plain. `pooled` has the moments of the `groups`."""
        a, b = self.places_of(pairs)
        a, b = np.where(pooled.sizes[a] >= pooled.sizes[b], [a, b], [b, a])
        plain, direction, across = separation.Contrast.of(
            pooled.means[b] - pooled.means[a], *(self._covariances(pooled, k) for k in (a, b))
        )
        shown, skew = plain * separation.credit(across), np.zeros(len(a))
        bar, sizes = self._bar(pairs), (pooled.sizes[a], pooled.sizes[b])
        matters = shown < bar(*sizes, separation.MOST_SKEW)
        skew[matters] = self._skews(pooled, groups, a[matters], direction[matters])
        return shown / bar(*sizes, skew), plain

    def apart_in_radius(self, pooled: Moments, groups: np.ndarray, pairs: Pairs) -> np.ndarray:
        """The separation in the rows' distance from both groups' mean, over its bar.

        No two pairs may be of one draw, and the draws must be in order.
        """
        a, b = self.places_of(pairs)
        both, (rows, places, weights) = pooled.joined(a, b), self._samples
        covariances = self._blended(both.sizes, both.scatters, pairs.draw)
        whiteners = np.linalg.inv(np.linalg.cholesky(covariances))
        sides = np.full(groups.shape, -1)
        for side, names in enumerate(pairs[1:]):
            code = 2 * np.arange(len(a))[:, None] + side
            sides[pairs.draw] = np.where(
                groups[pairs.draw] == names[:, None], code, sides[pairs.draw]
            )
        side = sides.ravel()[places]
        rows, weights, side = (part[side >= 0] for part in (rows, weights, side))
        parts = np.split(self.points[rows], np.bincount(side // 2).cumsum()[:-1])
        white = [(x - mean) @ w.T for x, mean, w in zip(parts, both.means, whiteners, strict=True)]
        found = separation.in_radius(np.square(np.concatenate(white)).sum(1), weights, side)
        smaller, larger = np.sort([pooled.sizes[a], pooled.sizes[b]], 0)
        return np.asarray(found / self._bar(pairs)(larger, smaller))

    def _by_draw(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, self.width, *values.shape[1:])

    def _bar(self, pairs: Pairs) -> separation.Bar:
        return separation.Bar(self.n, self.d, self._varieties[pairs.draw])

    @functools.cached_property
    def _varieties(self) -> np.ndarray:
        whiteners = np.linalg.inv(np.linalg.cholesky(self.usual))
        return separation.variety(self.sizes, self._by_draw(self.moments.scatters), whiteners)

    @functools.cached_property
    def _samples(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some rows of each cluster in turn, their places, and how many rows each stands for."""
        order, sizes = np.argsort(self.places, None, kind="stable"), self.moments.sizes.astype(int)
        places = self.places.ravel()[order]
        rank, step = (
            np.arange(len(order)) - (sizes.cumsum() - sizes)[places],
            sizes // _SAMPLED_ROWS,
        )
        kept = rank % (step + 1)[places] == 0
        places = places[kept]
        return order[kept] % self.n, places, sizes[places] / np.bincount(places)[places]

    def _covariances(self, moments: Moments, places: np.ndarray) -> np.ndarray:
        return self._blended(moments.sizes[places], moments.scatters[places], places // self.width)

    def _blended(self, sizes: np.ndarray, scatters: np.ndarray, draw: np.ndarray) -> np.ndarray:
        """Covariances, drawn towards their draws' usual ones."""
        weight = separation.usual_rows(self.d)
        total = scatters + weight * self.usual[draw]
        total += 1e-12 * total * np.eye(self.d)
        return np.asarray(total / (sizes - 1 + weight)[:, None, None])

    def _skews(
        self, pooled: Moments, groups: np.ndarray, places: np.ndarray, directions: np.ndarray
    ) -> np.ndarray:
        """Of these groups, each along a direction in which its variance is 1."""
        draw, names = np.divmod(places, self.width)
        index, k = (groups[draw] == names[:, None]).nonzero()
        lines, k = directions[index], k + self.width * draw[index]
        shifts = ((self.moments.means[k] - pooled.means[places[index]]) * lines).sum(1)
        variances = (lines[:, None] @ self.covariances[k] @ lines[..., None]).ravel()
        cubes = self.moments.sizes[k] * shifts * (shifts**2 + 3 * variances)
        return np.asarray(np.bincount(index, cubes, len(places)) / pooled.sizes[places])


def _usual(sizes: np.ndarray, scatters: np.ndarray) -> np.ndarray:
    """Each draw's pooled covariance, with each column's variance in a typical row's cluster."""
    n, d = sizes[0].sum(), scatters.shape[-1]
    pooled = scatters.sum(1) / np.maximum(n - (sizes > 0).sum(1), 1)[:, None, None]
    variances = np.diagonal(scatters, 0, 2, 3) / np.maximum(sizes - 1, 1)[..., None]
    weights, spreads = np.broadcast_to(sizes[..., None], variances.shape), pooled.diagonal(0, 1, 2)
    order = variances.argsort(1)
    is_past = np.take_along_axis(weights, order, 1).cumsum(1) >= n / 2
    typical = np.where(is_past, np.take_along_axis(variances, order, 1), np.inf).min(1)
    typical = np.maximum(np.where(typical > 0, typical, spreads), 1e-20)
    root = np.sqrt(typical / np.maximum(spreads, 1e-20))
    scaled = pooled * root[..., None] * root[:, None]
    return np.asarray(scaled + 1e-9 * typical[..., None] * np.eye(d))
