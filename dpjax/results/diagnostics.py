"""Rank-normalised split R-hat and bulk ESS (Vehtari et al. 2021), and what to say about them."""

from collections.abc import Mapping

import numpy as np
from numpy.fft import irfft, rfft
from scipy.special import ndtri

RHAT_LIMIT = 1.05
_FEWEST_DRAWS = 8


class ConvergenceWarning(UserWarning):
    """The chains disagree, or a sweep's values are too far apart to pool."""


def rhat_and_ess(draws: np.ndarray) -> tuple[float, float]:
    """R-hat and bulk ESS of (chain, draw) values; NaN where they are too few or never vary."""
    if draws.shape[1] < _FEWEST_DRAWS or draws.min() == draws.max():
        return np.nan, np.nan
    halves = _split(draws)
    scores, folded = _normal_scores(halves), _normal_scores(np.abs(halves - np.median(halves)))
    return float(np.fmax(_rhat(scores), _rhat(folded))), _ess(scores)


def mcse(draws: np.ndarray) -> float:
    """The Monte Carlo standard error of the mean of (chain, draw) values."""
    if draws.shape[1] < _FEWEST_DRAWS:
        return np.nan
    spread = float(draws.std(dtype=np.float64))
    return spread / _ess(_split(draws).astype(np.float64)) ** 0.5 if np.ptp(draws) else 0.0


def disagreement(rhats: Mapping[str, float], num_samples: int) -> str | None:
    """What is wrong and what to do, if any R-hat is too high."""
    high = [f"{rhat:.2f} for {name}" for name, rhat in rhats.items() if rhat > RHAT_LIMIT]
    if not high:
        return None
    return (
        f"The chains disagree: R-hat is {', '.join(high)}, and should be at most {RHAT_LIMIT}. "
        f"Run longer, with more warm-up and num_samples={4 * num_samples:_} or target_ess=400, "
        "before you rely on these figures."
    )


def _split(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    if draws.dtype.kind == "i":
        index = draws - draws.min()
        counts = np.bincount(index.ravel())
    else:
        _, index, counts = np.unique(draws, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return ndtri((ranks - 3 / 8) / (draws.size + 1 / 4))[index].reshape(draws.shape)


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
    size = 1 << (2 * length - 1).bit_length()
    power = np.square(np.abs(rfft(draws - draws.mean(1, keepdims=True), size))).mean(0)
    rho = 1 - (within - irfft(power, size)[:length] / length) / pooled
    rho[0] = 1
    pairs = np.minimum.accumulate(np.maximum(rho[: length // 2 * 2].reshape(-1, 2).sum(1), 0))
    return float(draws.size / max(2 * pairs.sum() - 1, 1 / np.log10(draws.size)))
