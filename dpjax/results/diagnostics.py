"""Rank-normalised split R-hat and bulk ESS (Vehtari et al. 2021)."""

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.special import ndtri

RHAT_LIMIT = 1.05
_FEWEST_DRAWS = 8


class ConvergenceWarning(UserWarning):
    """Warns that a result should not be relied on as it stands.

    A fit gives it when its chains disagree or miss a target, and a sweep when its values are too
    far apart to pool. The message says which results still hold, and what to do. A script that must
    not go on with such a result can make it an error:

    >>> import dpjax, warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", dpjax.ConvergenceWarning)
    ...     warnings.warn("The chains disagree.", dpjax.ConvergenceWarning)  # as a fit would
    Traceback (most recent call last):
    dpjax.results.diagnostics.ConvergenceWarning: The chains disagree.
    """


def rhat_and_ess(draws: np.ndarray) -> tuple[float, float]:
    """R-hat and bulk ESS of (chain, draw) values; NaN where they are too few or never vary."""
    if draws.shape[1] < _FEWEST_DRAWS or draws.min() == draws.max():
        return np.nan, np.nan
    values, index = _distinct(_split(draws))
    counts = np.bincount(index.ravel())
    middle = np.searchsorted(counts.cumsum(), [(index.size - 1) // 2, index.size // 2], "right")
    folds = np.unique(np.abs(values - values[middle].mean()), return_inverse=True)[1]
    scores = _normal_scores(counts)[index]
    folded = _normal_scores(np.bincount(folds, counts))[folds][index]
    return float(np.fmax(_rhat(scores), _rhat(folded))), _ess(scores)


def mcse(draws: np.ndarray) -> float:
    """The Monte Carlo standard error of the mean of (chain, draw) values; NaN as for R-hat."""
    if draws.shape[1] < _FEWEST_DRAWS or draws.min() == draws.max():
        return np.nan
    return float(draws.std(dtype=np.float64)) / _ess(_split(draws).astype(np.float64)) ** 0.5


def shortfall(rhat: float) -> float:
    """How many times longer chains must be for this R-hat to pass, if they mix at all."""
    return (rhat**2 - 1) / (RHAT_LIMIT**2 - 1)


def _split(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _distinct(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted values, and each draw's index among them. Integers in a short range need no sort."""
    if draws.dtype.kind == "i" and np.ptp(draws) < draws.size:
        return np.arange(draws.min(), draws.max() + 1), (draws - draws.min()).astype(np.intp)
    return np.unique(draws, return_inverse=True)


def _normal_scores(counts: np.ndarray) -> np.ndarray:
    """The normal score of the mean rank of each sorted value, from how often it was drawn."""
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return ndtri((ranks - 3 / 8) / (counts.sum() + 1 / 4))


def _variances(draws: np.ndarray) -> tuple[float, float]:
    """The variance within chains, and the pooled estimate that overstates it."""
    length, within = draws.shape[1], draws.var(1, ddof=1).mean()
    return within, within * (length - 1) / length + draws.mean(1).var(ddof=1)


def _rhat(draws: np.ndarray) -> float:
    within, pooled = _variances(draws)
    return np.sqrt(pooled / within) if within > 1e-20 else np.inf if pooled > 1e-20 else np.nan


def _ess(draws: np.ndarray) -> float:
    """Geyer's initial monotone sequence over the chains' pooled autocorrelation."""
    length, (within, pooled) = draws.shape[1], _variances(draws)
    if not pooled > 0:
        return float(draws.size)
    size, centred = next_fast_len(2 * length, real=True), draws - draws.mean(1, keepdims=True)
    spectra = rfft((centred / pooled**0.5).astype(np.float32), size)
    power = pooled * (spectra.real**2 + spectra.imag**2).mean(0, dtype=np.float64)
    rho = 1 - (within - irfft(power, size)[:length] / length) / pooled
    rho[0] = 1
    pairs = np.minimum.accumulate(np.maximum(rho[: length // 2 * 2].reshape(-1, 2).sum(1), 0))
    return float(draws.size / max(2 * pairs.sum() - 1, 1 / np.log10(draws.size)))
