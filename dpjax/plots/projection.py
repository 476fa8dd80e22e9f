"""A plane in which groups lie apart."""

import numpy as np
from scipy.linalg import eigh
from scipy.special import erf

from dpjax.core import blas

_MOST_COMPONENTS = 50
_RIDGE = 0.03  #: of a column's variance, added within the groups
_FAINT = 1e-6


@blas.one_thread()
def discriminants(points: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """(n, 2) coordinates of (n, d) points that separate the groups numbered below `count`.

    These are Fisher's discriminants, in units of the spread within groups. A pair of groups has
    less say the further apart it is already (Loog, Duin & Haeb-Umbach 2001), so that one far group
    does not take an axis for itself. A ridge that grows with d / n keeps them from fitting noise.
    Axes that the groups leave free go to the principal components.
    """
    used = labels < count
    spread = points[used].std(0)
    x = (points - points[used].mean(0))[:, spread > 0] / spread[spread > 0]
    ridge = _RIDGE + x.shape[1] / used.sum()
    if x.shape[1] > _MOST_COMPONENTS:
        some = x[used][:: used.sum() // 1_000 + 1]
        x = x @ np.linalg.svd(some, full_matrices=False)[2][:_MOST_COMPONENTS].T
    x = np.pad(x, ((0, 0), (0, max(2 - x.shape[1], 0))))
    own, labels = x[used], np.unique(labels[used], return_inverse=True)[1]
    sizes = np.bincount(labels)
    means = np.stack([np.bincount(labels, column) / sizes for column in own.T], 1)
    within = np.cov((own - means[labels]).T, bias=True) + ridge * np.eye(x.shape[1])
    first, second = np.triu_indices(min(len(means), 100), 1)
    gaps = means[first] - means[second]
    distances = np.sqrt((gaps * np.linalg.solve(within, gaps.T).T).sum(1)).clip(1e-9)
    weights = np.sqrt(sizes[first] * sizes[second]) / len(own) * erf(distances / 8**0.5)
    total = np.cov(own.T, bias=True)
    between = (gaps.T * weights / distances**2) @ gaps + _FAINT * total @ total / x.shape[1]
    return np.asarray(x @ eigh(between, within)[1][:, :-3:-1])
