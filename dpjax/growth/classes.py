"""The classes of many posterior draws, and the groups of a point estimate among them."""

import functools

import numpy as np

from dpjax.columns.whitener import root_and_mean
from dpjax.families import host
from dpjax.families.gaussian import Gaussian
from dpjax.results.groups import pool_by_group


class ClassDraws:
    """The classes of (draws, subjects) `labels`, one draw's after another's, in working units.

    `traits` are what they classify, (draws, subjects, d): the slopes, and then any level.
    """

    def __init__(self, family: Gaussian, labels: np.ndarray, traits: np.ndarray) -> None:
        self.family, self.labels, self.traits = family, labels, traits
        self.draw = draw_of(labels)

    @functools.cached_property
    def stats(self) -> np.ndarray:
        """(S, classes) statistics of the members' traits."""
        return self._statistics(self.labels)

    def without(self, subject: int) -> tuple[np.ndarray, np.ndarray]:
        """`stats` and `draw` of the classes that are left without one subject."""
        stats, own = self.stats.copy(), in_turn(self.labels)[:, subject]
        alone = np.arange(len(own))[None]
        stats[:, own] -= host.cluster_statistics(self.family, self.traits[:, subject].T, alone)
        return stats[:, stats[0] > 0.5], self.draw[stats[0] > 0.5]

    def group_means(self, estimate: np.ndarray, matches: np.ndarray) -> list[np.ndarray]:
        """(draws, d) mean traits of each group of `estimate`; class c stands for `matches[c]`."""
        count, fixed = estimate.max() + 1, np.broadcast_to(estimate, self.labels.shape)
        pooled = pool_by_group(
            self.stats,
            self.draw,
            matches,
            count,
            lambda: self._statistics(fixed).reshape(-1, len(fixed), count),
        )
        means = root_and_mean(host.draw(self.family, pooled.stats, np.random.default_rng(0))[0])[1]
        return [means[pooled.group == group] for group in range(count)]

    def _statistics(self, labels: np.ndarray) -> np.ndarray:
        points = self.traits.reshape(-1, self.traits.shape[-1]).T
        return host.cluster_statistics(self.family, points, in_turn(labels).reshape(1, -1))


def draw_of(labels: np.ndarray) -> np.ndarray:
    """The draw that each class is in, with the classes numbered by `in_turn`."""
    return np.repeat(np.arange(len(labels)), labels.max(1).astype(np.int64) + 1)


def in_turn(labels: np.ndarray) -> np.ndarray:
    """Labels that go on counting from one draw to the next."""
    counts = labels.max(1).astype(np.int64) + 1
    return labels + (np.cumsum(counts) - counts)[:, None]
