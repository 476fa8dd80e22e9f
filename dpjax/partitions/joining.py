"""Joining the clusters of each draw into groups.

A skewed or heavy-tailed group takes several Gaussian clusters. Two groups stay apart if they are
better separated than two pieces of one group could be, in some direction or in radius.
"""

import numpy as np

from dpjax.core import blas, stopping
from dpjax.core.moments import Moments
from dpjax.partitions.clusters import Clusters, Pairs
from dpjax.partitions.draws import compact
from dpjax.partitions.groups import is_stray

_MOST_COLUMNS = 64
_MOST_CLUSTERS = 512  #: the work is cubic in them
_FEWEST_FOR_RADII = 3
_ENTRIES = 2**21  #: that are worked on at once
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
    """Each row's group, for (n,) or (draw, n) labels.

    With `num_groups`, joining goes on until that many are left.
    """
    found = np.stack([compact(draw) for draw in np.atleast_2d(labels)])
    for draws in _batches(points, found):
        clusters = Clusters(points, found[draws])
        for i, (draw, names) in enumerate(zip(draws, _groups(clusters, num_groups), strict=True)):
            own = names[found[draw]]
            if (own < 0).any():
                own[own < 0] = names[
                    clusters.nearest(i, points[own < 0], np.flatnonzero(names >= 0))
                ]
            found[draw] = compact(own)
    return found.reshape(labels.shape)


@blas.one_thread()
def behind(points: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """For each cluster of each of the (draw, n) labels in turn, whether it lies behind another.

    None does unless most of the first draws have a background, which lies behind several.
    """
    rows = slice(None, None, draws.size // _SEARCHED_LABELS + 1)

    def covered(draws: np.ndarray) -> list[np.ndarray]:
        counts = [np.zeros(int(draw.max()) + 1, int) for draw in draws]
        labels = np.stack([compact(draw[rows]) for draw in draws])
        for some in _batches(points, labels):
            each = Clusters(points[rows], labels[some]).covers().sum(2)
            for draw, own in zip(some, each, strict=True):
                seen = np.unique(draws[draw, rows])
                counts[draw][seen] = own[: len(seen)]
        return counts

    if np.median([own.max() for own in covered(draws[:_FIRST_DRAWS])]) < 2:
        return np.zeros((draws.max(1).astype(int) + 1).sum(), bool)
    return np.concatenate(covered(draws)) > 0


def _batches(points: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """The draws that can be judged. Where most rows are alone there is no spread to judge by."""
    n, d, last = labels.shape[1], points.shape[1], labels.max(1)
    draws = np.flatnonzero((last > 0) & (last < min(n / 2, _MOST_CLUSTERS)) & (d > 0))
    if not len(draws):
        return []
    count = int(last[draws].max()) + 1
    step = _ENTRIES // (n * (d + 4) + count * (4 * d * d + count * (d + 4))) + 1
    return np.split(draws, range(step, len(draws), step))


def _groups(clusters: Clusters, num_groups: int | None) -> np.ndarray:
    """(draw, cluster): the cluster that each one's group is named after, or −1."""
    # A broad cluster behind several groups belongs to none of them, and would chain them together.
    covers, alone = clusters.covers(), np.arange(clusters.width)
    broad = covers.sum(2) > 1
    groups = _joined(clusters, np.where(broad | (clusters.sizes == 0), -1, alone), num_groups)
    counts, names = covers & ~broad[:, None], groups[:, None]
    within_one = np.where(counts, names, -1).max(2) <= np.where(counts, names, alone[-1]).min(2)
    within_one &= broad
    if not (again := within_one.any(1, keepdims=True)).any():
        return groups
    start = np.where(again, np.where(within_one, alone, groups), -1)
    return np.where(again, _joined(clusters, start, num_groups), groups)


def _joined(clusters: Clusters, groups: np.ndarray, num_groups: int | None) -> np.ndarray:
    """In each draw, join the least separated pair of `groups`, again and again."""
    groups, pooled, width = groups.copy(), Moments(*map(np.copy, clusters.moments)), clusters.width
    sizes, is_name = pooled.sizes.reshape(groups.shape), groups == np.arange(width)
    # Each pair's separation: over its bar, so that 1 parts them; and plain.
    apart, plain = scores = np.full((2, *groups.shape, width), np.inf)

    def absorb(pairs: Pairs) -> None:
        a, b = clusters.places_of(pairs)
        for own, both in zip(pooled, pooled.joined(a, b), strict=True):
            own[a] = both

    def measure(pairs: Pairs) -> None:
        for start in range(
            0, len(pairs.draw), step := _ENTRIES // (clusters.d**2 + width + 64) + 1
        ):
            some = pairs.some(slice(start, start + step))
            apart[some], plain[some] = clusters.apart(pooled, groups, some)

    for k in np.flatnonzero(((groups >= 0) & ~is_name).any(0)):
        draws = np.flatnonzero((groups[:, k] >= 0) & ~is_name[:, k])
        absorb(Pairs(draws, groups[draws, k], np.full(len(draws), k)))
    measure(Pairs(*np.triu(is_name[..., None] & is_name[:, None], 1).nonzero()))
    going = np.arange(len(groups))
    while len(going := going[is_name[going].sum(1) > 1]):
        stopping.check()
        # Luck can excuse a small cluster from any partner, so the plainly nearest goes first.
        close = np.where(apart[going] < 1, plain[going], np.inf).reshape(len(going), -1)
        least = apart[going].reshape(len(going), -1).argmin(1)
        best = np.where(close.min(1) < np.inf, close.argmin(1), least)
        pairs = Pairs(going, *np.divmod(best, width))

        is_close, is_held = apart[pairs] < 1, np.zeros(len(going), bool)
        a, b = (sizes[going, names] for names in pairs[1:])
        if (tried := is_close & (np.minimum(a, b) >= _FEWEST_FOR_RADII)).any():
            radial = clusters.apart_in_radius(pooled, groups, pairs.some(tried))
            is_held[tried] = radial >= 1
            apart[pairs.some(is_held)] = radial[radial >= 1]
        ends = ~is_close
        if num_groups is not None:
            count = (is_name[going] & ~is_stray(sizes[going], clusters.n)).sum(1)
            ends = (count <= num_groups) & (ends | ~is_stray(np.minimum(a, b), clusters.n))
        draws, kept, gone = pairs = pairs.some(~is_held & ~ends)
        going = going[is_held | ~ends]

        absorb(pairs)
        groups[draws] = np.where(groups[draws] == gone[:, None], kept[:, None], groups[draws])
        is_name[draws, gone] = False
        scores[:, draws, gone] = scores[:, draws, :, gone] = np.inf
        index, others = (is_name[draws] & (np.arange(width) != kept[:, None])).nonzero()
        measure(
            Pairs(draws[index], np.minimum(others, kept[index]), np.maximum(others, kept[index]))
        )
    return groups
