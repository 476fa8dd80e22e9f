"""Scales of a table that move with its units: default priors and working units come from them."""

from typing import Any, NamedTuple

import numpy as np

from dpjax.core import checks

_MOST_ROWS = 2_000  # Ward's linkage is quadratic in rows
_LARGEST_SPAN = 1e100  # squares and their sums must stay within float64
_FARTHEST = 1e50  # and so must their products, in working units


class Scales(NamedTuple):
    """For each column: its centre, its overall variance and its variance within a group."""

    centre: np.ndarray
    total: np.ndarray
    within: np.ndarray
    #: How much of a column's within-group variance is typically left, given the other columns.
    independence: float

    @property
    def kappa(self) -> float:
        """The ratio of within-group to overall variance, so that prior means cover the data."""
        return float(np.exp(np.log(self.within / self.total).mean()))


def default_prior(family: Any, filled: np.ndarray, correlated: bool) -> tuple[Any, float, Any]:
    """The mean, kappa and within-group variances: as given, or from a table without ties."""
    mean, kappa, within = family.mean, family.kappa, None
    if mean is None or kappa is None or family.scale is None:
        found = group_scales(filled)
        mean = found.centre if mean is None else mean
        # A new cluster costs about kappa^(d/2), so few columns need a lower kappa to keep stray
        # points from forming groups.
        kappa = found.kappa / 10 * 0.05 ** (1 / filled.shape[1]) if kappa is None else kappa
        within = 0.75 * found.within * (found.independence if correlated else 1)
    return mean, checks.positive_number("kappa", kappa), within


def working_units(
    values: np.ndarray, filled: np.ndarray, prior_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`filled`, centred and scaled in float64 by the observed `values`; the shift and the scale."""
    shift, spread = centre_and_spread(values)
    xp = checks.namespace(values, prior_variance)
    unit = xp.where((abs(values - shift) > 0).any(0), spread, xp.sqrt(prior_variance))
    x = (filled - shift) / unit
    if xp is np and max(x.max(), -x.min()) > _FARTHEST:
        where = checks.cell_name(np.argwhere(np.abs(x) > _FARTHEST)[0], None)
        raise ValueError(f"{where} is over {_FARTHEST:g} deviations from the rest, the limit")
    return x, shift, unit


def sums_fit_float32(largest_sum: float, smallest_scale: float, df: float) -> bool:
    """Whether float32 rounding of a sum of squares is negligible beside the prior's scale."""
    return largest_sum < 3e4 * smallest_scale and smallest_scale < 1e6 and df < 2e4


def centre_and_spread(data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and a standard deviation that ignores far outliers and NaN."""
    if checks.has_missing(data):
        seen = [column[~np.isnan(column), None] for column in data.T]
        found = np.hstack([centre_and_spread(c if len(c) else np.zeros((1, 1))) for c in seen])
        return found[0], found[1]
    xp = checks.namespace(data)
    if xp is np and np.abs(data).max() > _LARGEST_SPAN:
        raise ValueError(f"data holds values beyond {_LARGEST_SPAN:g}; rescale it")
    rows = data[thinned(len(data), 50_000)]
    low, centre, high = xp.quantile(rows, np.array([0.1, 0.5, 0.9]), axis=0)
    near = abs(rows - centre) <= xp.where(high > low, 10 * (high - low), np.inf)
    spread = xp.std(rows - centre, axis=0, where=near)
    spread = xp.where(spread > 0, spread, (data - centre).std(axis=0))
    return centre, xp.where(spread > 0, spread, 1.0)


def group_scales(data: np.ndarray) -> Scales:
    """Scales from a rough grouping: the cut of Ward's tree with the best penalised likelihood.

    Only the pooled variance is kept, so the prior knows how tight groups are but not where.
    """
    from scipy.cluster.hierarchy import fcluster, linkage

    centre, spread = centre_and_spread(data)
    x = (data[thinned(len(data), _MOST_ROWS)] - centre) / spread
    n, d = x.shape
    best, within, residuals = -np.inf, np.ones(d), x - x.mean(0)
    # A column with few distinct values could be fitted perfectly, so it gets a floor.
    floor = np.array([max(1e-2 * typical_gap(column) ** 2, 1e-8) for column in x.T])
    tree = linkage(np.round(x, 6), "ward") if n > 7 else None
    for cut in np.unique(np.geomspace(1, n // 4, 40).astype(int)) if n > 7 else ():
        labels = fcluster(tree, cut, "maxclust") - 1
        sizes = np.bincount(labels)
        means = np.stack([np.bincount(labels, column) for column in x.T], 1) / sizes[:, None]
        pooled = np.maximum(((x - means[labels]) ** 2).sum(0) / (n - len(sizes)), floor)
        fit = sizes @ np.log(sizes / n) - n / 2 * np.log(pooled).sum()
        score = fit - (d + 1) / 2 * np.log(1 + sizes).sum() - len(sizes) * (d + 1)
        if score > best:
            best, within, residuals = score, pooled, x - means[labels]
    varying = residuals[:, residuals.std(0) > 1e-6][:, :128]
    log_det = np.linalg.slogdet(np.corrcoef(varying.T))[1] if varying.shape[1] > 1 else 0.0
    independence = max(float(np.exp(log_det / max(varying.shape[1], 1))), 0.5)
    return Scales(centre, spread**2, np.minimum(within, 1.0) * spread**2, independence)


def typical_gap(column: np.ndarray) -> float:
    """The median step between the distinct values of a standardised column, and at most 2."""
    gaps = np.diff(np.unique(column))
    return min(float(np.median(gaps)), 2.0) if len(gaps) else 1.0


def thinned(n: int, most: int) -> np.ndarray | slice:
    """An index of all `n` rows, or of `most` of them, which are the same on every call."""
    return slice(None) if n <= most else np.random.default_rng(0).choice(n, most, replace=False)
