"""Joining the clusters of one draw into groups.

A skewed or heavy-tailed group takes several Gaussian clusters. Two groups stay apart if they are
better separated than two pieces of one group could be, in some direction or in radius.
"""

import functools

import numpy as np

from dpjax.core import blas, stopping
from dpjax.core.moments import Moments
from dpjax.partitions import separation
from dpjax.partitions.draws import compact
from dpjax.partitions.groups import is_stray

_COVERED = 1.5  #: deviations from a broad cluster's mean, within which it lies behind a tight one
_SAMPLED_ROWS = 256  #: of each cluster, for radii
_MOST_COLUMNS = 64
_MOST_CLUSTERS = 512  #: the work is cubic in them
_PAIR_ENTRIES = 2**21
_SEARCHED_LABELS = 4_000_000  #: rows × draws, for backgrounds
_FIRST_DRAWS = 8


def in_few_columns(points: np.ndarray) -> np.ndarray:
    """The columns of (n, d) points that vary, scaled; or if many, their principal components."""
    low, centre, high = np.quantile(points[:: len(points) // 10_000 + 1], [0.1, 0.5, 0.9], axis=0)
    spread = np.where(high > low, high - low, np.ptp(points, axis=0))
    points = (points - centre)[:, spread > 0] / spread[spread > 0]
    if points.shape[1] <= _MOST_COLUMNS:
        return points
    axes = np.linalg.svd(points[:: len(points) // 1_000 + 1], full_matrices=False)[2]
    return np.asarray(points @ axes[: _MOST_COLUMNS // 2].T)


@blas.one_thread()
def joined(points: np.ndarray, labels: np.ndarray, num_groups: int | None = None) -> np.ndarray:
    """Each row's group. With `num_groups`, joining goes on until that many are left."""
    labels = compact(labels)
    if not _can_judge(points, labels):
        return labels
    clusters = _Clusters(points, labels)
    # A broad cluster behind several groups belongs to none of them, and would chain them together.
    covers = clusters.covers()
    broad = covers.sum(1) > 1
    groups = clusters.join(np.where(broad, -1, np.arange(len(broad))), num_groups)
    within_one = [k for k in np.flatnonzero(broad) if len(set(groups[covers[k] & ~broad])) < 2]
    if within_one:
        groups[within_one] = within_one
        groups = clusters.join(groups, num_groups)
    found = groups[labels]
    if (found < 0).any():
        found[found < 0] = groups[clusters.nearest(points[found < 0], np.flatnonzero(groups >= 0))]
    return compact(found)


@blas.one_thread()
def behind(points: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """For each cluster of each of the (draw, n) labels in turn, whether it lies behind another.

    None does unless most of the first draws have a background, which lies behind several.
    """
    rows = slice(None, None, draws.size // _SEARCHED_LABELS + 1)

    def covered(draw: np.ndarray) -> np.ndarray:
        counts, labels = np.zeros(int(draw.max()) + 1, int), compact(draw[rows])
        if _can_judge(points, labels):
            counts[np.unique(draw[rows])] = _Clusters(points[rows], labels).covers().sum(1)
        return counts

    if np.median([covered(draw).max() for draw in draws[:_FIRST_DRAWS]]) < 2:
        return np.zeros((draws.max(1).astype(int) + 1).sum(), bool)
    return np.concatenate([covered(draw) for draw in draws]) > 0


def _can_judge(points: np.ndarray, labels: np.ndarray) -> bool:
    """Where most rows are alone there is no spread to judge a gap by."""
    return bool(0 < labels.max() < min(len(labels) / 2, _MOST_CLUSTERS) and points.shape[1])


class _Clusters:
    def __init__(self, points: np.ndarray, labels: np.ndarray) -> None:
        self.points, self.labels, self.moments = points, labels, Moments.by_label(points, labels)
        (self.n, self.d), (sizes, _, scatters) = points.shape, self.moments
        # Each column's variance in a typical row's cluster, which small clusters are drawn towards.
        pooled = scatters.sum(0) / max(self.n - len(sizes), 1)
        variances = np.diagonal(scatters, 0, 1, 2) / np.maximum(sizes - 1, 1)[:, None]
        typical = np.quantile(variances, 0.5, 0, weights=sizes, method="inverted_cdf")
        typical = np.maximum(np.where(typical > 0, typical, pooled.diagonal()), 1e-20)
        root = np.sqrt(typical / np.maximum(pooled.diagonal(), 1e-20))
        self.usual = pooled * np.outer(root, root) + 1e-9 * np.diag(typical)
        self.covariances = self._covariances(self.moments)
        self.whiteners = np.linalg.inv(np.linalg.cholesky(self.covariances))
        self.log_widths = -np.log(np.diagonal(self.whiteners, 0, 1, 2)).mean(1)

    def covers(self) -> np.ndarray:
        """Whether cluster i lies behind cluster j, which is tighter and not tiny beside it."""
        sizes, means, _ = self.moments
        distances = np.linalg.norm((means - means[:, None]) @ self.whiteners.mT, axis=-1)
        tighter = self.log_widths < self.log_widths[:, None] - 0.3
        return np.asarray((distances < _COVERED) & tighter & (sizes > 5 + 0.03 * sizes[:, None]))

    def nearest(self, points: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Each point's most probable cluster of these."""
        sizes, means, _ = self.moments
        squares = [np.square((points - means[k]) @ self.whiteners[k].T).sum(1) for k in among]
        heights = (np.log(sizes) - self.d * self.log_widths)[among, None]
        return among[(heights - np.array(squares) / 2).argmax(0)]

    def join(self, groups: np.ndarray, num_groups: int | None) -> np.ndarray:
        """Join the least separated pair, again and again. A group is named after a cluster."""
        groups, pooled = groups.copy(), Moments(*map(np.copy, self.moments))
        # Each pair's separation: over its bar, so that 1 parts them; and plain.
        apart, plain = scores = np.full((2, len(groups), len(groups)), np.inf)

        def absorb(a: int, b: int) -> None:
            for own, both in zip(pooled, pooled.joined(np.array([a]), np.array([b])), strict=True):
                own[a] = both[0]

        def measure(a: np.ndarray, b: np.ndarray) -> None:
            for start in range(0, len(a), step := _PAIR_ENTRIES // (self.d**2 + 64) + 1):
                pair = a[start : start + step], b[start : start + step]
                apart[pair], plain[pair] = self._separation(pooled, groups, *pair)

        for k in np.flatnonzero((groups >= 0) & (groups != np.arange(len(groups)))):
            absorb(groups[k], int(k))
        names = np.unique(groups[groups >= 0])
        measure(*(names[side] for side in np.triu_indices(len(names), 1)))
        while len(names) > 1:
            stopping.check()
            # Luck can excuse a small cluster from any partner, so the plainly nearest goes first.
            order = np.where(apart < 1, plain, np.inf) if apart.min() < 1 else apart
            a, b = divmod(int(order.argmin()), len(apart))
            if apart[a, b] < 1 <= (radial := self._apart_in_radius(pooled, groups, a, b)):
                apart[a, b] = radial
                continue
            counted = ~is_stray(pooled.sizes, self.n)
            few_enough = num_groups is None or counted[names].sum() <= num_groups
            if few_enough and (apart[a, b] >= 1 or (num_groups and counted[[a, b]].all())):
                break
            absorb(a, b)
            groups[groups == b], names = a, names[names != b]
            scores[:, b] = scores[:, :, b] = np.inf
            others = names[names != a]
            measure(np.minimum(others, a), np.maximum(others, a))
        return groups

    @functools.cached_property
    def _bar(self) -> separation.Bar:
        return separation.Bar.among(self.moments, np.linalg.inv(np.linalg.cholesky(self.usual)))

    @functools.cached_property
    def _samples(self) -> list[np.ndarray]:
        """Some rows of each cluster."""
        members = (np.flatnonzero(self.labels == k) for k in range(len(self.covariances)))
        return [self.points[rows[:: len(rows) // _SAMPLED_ROWS + 1]] for rows in members]

    def _covariances(self, moments: Moments, which: slice | np.ndarray = slice(None)) -> np.ndarray:
        weight = separation.usual_rows(self.d)
        total = moments.scatters[which] + weight * self.usual
        total += 1e-12 * total * np.eye(self.d)
        return np.asarray(total / (moments.sizes[which] - 1 + weight)[:, None, None])

    def _separation(
        self, pooled: Moments, groups: np.ndarray, a: np.ndarray, b: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of each pair of groups: over its bar, and plain."""
        a, b = np.where(pooled.sizes[a] >= pooled.sizes[b], [a, b], [b, a])
        plain, direction, across = separation.Contrast.of(
            pooled.means[b] - pooled.means[a], *(self._covariances(pooled, k) for k in (a, b))
        )
        shown, skew = plain * separation.credit(across), np.zeros(len(a))
        sizes = pooled.sizes[a], pooled.sizes[b]
        matters = shown < self._bar(*sizes, separation.MOST_SKEW)
        skew[matters] = self._skews(pooled, groups, a[matters], direction[matters])
        return shown / self._bar(*sizes, skew), plain

    def _skews(
        self, pooled: Moments, groups: np.ndarray, names: np.ndarray, directions: np.ndarray
    ) -> np.ndarray:
        """Of these groups, each along a direction in which its variance is 1."""
        index, k = (groups == names[:, None]).nonzero()
        lines = directions[index]
        shifts = ((self.moments.means[k] - pooled.means[names[index]]) * lines).sum(1)
        variances = (lines[:, None] @ self.covariances[k] @ lines[..., None]).ravel()
        cubes = self.moments.sizes[k] * shifts * (shifts**2 + 3 * variances)
        return np.asarray(np.bincount(index, cubes, len(names)) / pooled.sizes[names])

    def _apart_in_radius(self, pooled: Moments, groups: np.ndarray, a: int, b: int) -> float:
        """The separation of two groups in their rows' distance from both's mean, over its bar."""
        smaller, larger = np.sort(pooled.sizes[[a, b]])
        if smaller < 3:
            return 0.0
        both = pooled.joined(np.array([a]), np.array([b]))
        whitener = np.linalg.inv(np.linalg.cholesky(self._covariances(both)[0]))
        squares, weights = [], []
        for name in (a, b):
            own = np.flatnonzero(groups == name)
            rows, counts = [self._samples[k] for k in own], [len(self._samples[k]) for k in own]
            squares.append(np.square((np.vstack(rows) - both.means) @ whitener.T).sum(1))
            weights.append(np.repeat(self.moments.sizes[own] / counts, counts))
        return float(separation.in_radius(squares, weights) / self._bar(larger, smaller))
