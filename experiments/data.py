"""The data and the model of the benchmarks."""

import numpy as np
from scipy import stats

import dpjax


def blobs(
    seed: int, n: int, d: int, groups: int, rare: float = 0.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gaussian groups, their labels, and the labels that the true model's classifier gives.

    With `rare`, one group has that share of the points.
    """
    rng = np.random.default_rng(seed)
    means, mixing = rng.normal(0, 4, (groups, d)), rng.normal(0, d**-0.5, (groups, d, d))
    covariances, weights = mixing @ mixing.mT + 0.3 * np.eye(d), rng.dirichlet(np.full(groups, 5))
    if rare:
        weights = np.append(rare, weights[1:] * (1 - rare) / weights[1:].sum())
    labels, data = rng.choice(groups, n, p=weights), np.empty((n, d))
    for k in range(groups):
        data[labels == k] = rng.multivariate_normal(means[k], covariances[k], np.sum(labels == k))
    best, classified = np.full(n, -np.inf), np.zeros(n, int)
    for k in range(groups):
        score = np.log(weights[k]) + stats.multivariate_normal(means[k], covariances[k]).logpdf(
            data
        )
        best, classified = np.maximum(best, score), np.where(score > best, k, classified)
    return data, labels, classified


def standardized(data: np.ndarray) -> tuple[np.ndarray, dpjax.Gaussian]:
    """Standardised columns, and the prior that every peer is given."""
    d = data.shape[1]
    family = dpjax.Gaussian(mean=np.zeros(d), kappa=0.1, df=d + 2, scale=0.25 * np.eye(d))
    return (data - data.mean(0)) / data.std(0, ddof=1), family
