"""How far apart two groups of clusters are, and how far apart the pieces of one group can seem.

The separation of two groups is the gap between their means over the sum of their deviations, in the
direction that tells them apart best (Anderson & Bahadur 1962).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

_ACROSS = 0.6  #: the power of the ratio of widths that multiplies a separation
_WIDEST = 0.5  #: the largest log ratio that counts, as tails are wider than cores
_CROWD = 10  #: times a pair's rows, which lie near enough to have been picked
MOST_SKEW = 2.0  #: an exponential's


class Contrast(NamedTuple):
    """For each of some pairs of groups."""

    separation: np.ndarray
    direction: np.ndarray  #: (pair, d), towards the second, in deviations of the first
    across: np.ndarray  #: |log| of the ratio of their widths in the other directions

    @classmethod
    def of(cls, gaps: np.ndarray, first: np.ndarray, second: np.ndarray) -> "Contrast":
        """From the (pair, d) gaps between the means, and the (pair, d, d) covariances."""
        share = np.full((len(gaps), 1, 1), 0.5)
        for _ in range(2):
            lines = np.linalg.solve(share * first + (1 - share) * second, gaps[..., None])
            sds = np.sqrt([(lines.mT @ own @ lines).ravel() for own in (first, second)])
            sds = np.maximum(sds, 1e-150)
            share = (sds[1] / sds.sum(0))[:, None, None]
        volumes = (np.linalg.slogdet(first)[1] - np.linalg.slogdet(second)[1]) / 2
        across = np.abs(volumes - np.log(sds[0] / sds[1])) / gaps.shape[1]
        return cls(
            (lines[..., 0] * gaps).sum(1) / sds.sum(0), lines[..., 0] / sds[0, :, None], across
        )


def usual_rows(d: int) -> int:
    """How many rows of the usual covariance a group's own is blended with."""
    return d + 2


def of_a_cut(share: np.ndarray) -> np.ndarray:
    """The separation of the two pieces of a Gaussian that is cut there: 1.32 for its halves."""
    at = ndtri(share)
    below, above = np.exp(-(at**2) / 2) / math.sqrt(2 * math.pi) / np.array([share, 1 - share])
    sds = np.sqrt(1 - below * (below + at)) + np.sqrt(1 - above * (above - at))
    return np.asarray((below + above) / sds)


def variety(sizes: np.ndarray, scatters: np.ndarray, whiteners: np.ndarray) -> np.ndarray:
    """For each draw, the share of the differences between its clusters' shapes that is not chance.

    `sizes` is (draw, cluster). The `whiteners` make each draw's usual covariance the identity.
    """
    d, rows, whiteners = scatters.shape[-1], np.maximum(sizes - 1, 0), whiteners[:, None]
    shapes = whiteners @ scatters @ whiteners.mT / np.maximum(rows, 1)[..., None, None]
    spread = (rows * np.square(shapes - np.eye(d)).sum((2, 3))).sum(1)
    by_chance = np.maximum((sizes > 1).sum(1) - 1, 1) * d * (d + 1)
    return np.asarray(1 - by_chance / np.maximum(spread, by_chance))


class Bar(NamedTuple):
    """The separation that two pieces of one group can have, among n rows in d columns."""

    n: int
    d: int
    variety: np.ndarray  #: of each pair's draw; see `variety`

    def __call__(
        self, larger: np.ndarray, smaller: np.ndarray, skew: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """For pieces of these sizes: the separation of a cut, and the luck of the smaller piece.

        Luck is the error of its mean, times how freely its rows were picked: from the pair if all
        clusters have one shape, and from its neighbours too if each bends to its rows. In the
        direction in which the larger piece has this `skew`, its own rows reach further. The sum
        grows where the rows are few for fitting a direction to them.
        """
        n, d, both = self.n, self.d, larger + smaller
        directions = d - 1 + np.square(1 + np.clip(skew, 0, MOST_SKEW))
        freedom = np.log(both / smaller) + self.variety * np.log(np.minimum(n / both, _CROWD))
        luck = np.sqrt(directions / smaller) * freedom / 2
        return np.asarray((of_a_cut(smaller / both) + luck) / (1 - d / (both + 2 * usual_rows(d))))


def credit(across: np.ndarray) -> np.ndarray:
    """A factor on the separation. A cut leaves both pieces as wide as before, across it."""
    return np.asarray(np.exp(_ACROSS * np.minimum(across, _WIDEST)))


def in_radius(squares: np.ndarray, weights: np.ndarray, side: np.ndarray) -> np.ndarray:
    """The separation in log radius of groups 0 and 1, of 2 and 3, and so on.

    `squares` are the squared radii of weighted rows, and `side` their groups.
    """
    logs, totals = np.log(squares + 1e-9), np.bincount(side, weights)
    means = np.bincount(side, weights * logs) / totals
    freedom = totals - np.bincount(side, weights**2) / totals
    sds = np.sqrt(np.bincount(side, weights * (logs - means[side]) ** 2) / freedom)
    return np.asarray(np.abs(means[::2] - means[1::2]) / np.maximum(sds[::2] + sds[1::2], 1e-9))
