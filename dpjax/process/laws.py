"""Exact laws of the Chinese restaurant partition."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import betaln, gammaln

from dpjax.core import checks
from dpjax.core.special import log_gamma, log_rising
from dpjax.core.wording import option

MOST_COMPONENTS = 2_048
_DIRECT_TERMS = 20_000
_MOST_PMF_DRAWS = 2_000_000
_MOST_PMF_WORK = 1e10


def expected_num_clusters(concentration: Any, n: Any, *, discount: float = 0.0) -> Any:
    """The exact prior mean of K, the number of clusters among `n` draws.

    Without a discount, E[K] = Σ_{i<n} concentration / (concentration + i).

    Args:
        concentration: positive numbers.
        n: numbers of draws, which broadcast against the concentrations.
        discount: the Pitman–Yor discount, in [0, 1).

    Returns:
        A number, or an array of the broadcast shape.

    >>> round(float(expected_num_clusters(1.0, 82)), 3)
    4.99
    """
    sigma = checks.discount(discount)

    def mean(alpha: float, n: int) -> float:
        if not sigma:
            return _series(lambda i: alpha / (alpha + i), alpha, n)
        return alpha / sigma * np.expm1(_series(lambda i: np.log1p(sigma / (alpha + i)), alpha, n))

    return _over(mean, concentration, n)


def variance_num_clusters(concentration: Any, n: Any, *, discount: float = 0.0) -> Any:
    """The exact prior variance of K, the number of clusters among `n` draws.

    Without a discount, Var[K] = Σ_{i<n} concentration × i / (concentration + i)².

    Args:
        concentration: positive numbers.
        n: numbers of draws, which broadcast against the concentrations.
        discount: the Pitman–Yor discount, in [0, 1).

    Returns:
        A number, or an array of the broadcast shape.

    >>> round(float(variance_num_clusters(1.0, 82)), 3)
    3.357
    """
    sigma = checks.discount(discount)

    def variance(alpha: float, n: int) -> float:
        if not sigma:
            return _series(lambda i: alpha * i / (alpha + i) ** 2, alpha, n)
        # With c = α / σ, both K + c and (K + c)(K + c + 1) grow by a known factor at each draw.
        # The first draw is certain, so start after it.
        c, start = alpha / sigma + 1, alpha + 1
        growth = _series(lambda i: np.log1p(sigma / (start + i)), start, n - 1)
        lag = _series(lambda i: np.log1p(-((sigma / (start + i + sigma)) ** 2)), start, n - 1)
        return c * np.exp(2 * growth) * ((c + 1) * np.expm1(lag) - np.expm1(-growth))

    return _over(variance, concentration, n)


def num_clusters_pmf(concentration: float, n: int, *, discount: float = 0.0) -> np.ndarray:
    """The exact prior law of K, the number of clusters among `n` draws (Antoniak 1974).

    It follows the urn: after i draws, K rises by one with probability
    (concentration + discount × K) / (concentration + i).

    Args:
        concentration: one positive number.
        n: the number of draws, up to 2 million.
        discount: the Pitman–Yor discount, in [0, 1).

    Returns:
        An array of length n + 1, whose entry k is P(K = k).

    >>> num_clusters_pmf(1.0, 3).round(3).tolist()
    [0.0, 0.333, 0.5, 0.167]
    """
    alpha, sigma = checks.positive_number("concentration", concentration), checks.discount(discount)
    n = checks.count("n", n, 0, _MOST_PMF_DRAWS)
    if n * 40 * variance_num_clusters(alpha, n, discount=sigma) ** 0.5 > _MOST_PMF_WORK:
        raise ValueError(
            "K is spread too widely for its exact pmf to be computed in reasonable time; "
            "use expected_num_clusters and variance_num_clusters, or cluster_sizes"
        )
    pmf, steps = np.zeros(n + 2), sigma * np.arange(n + 1)
    pmf[0], low, high = 1.0, 0, 1
    for i in range(n):
        opens = pmf[low:high] * (alpha + steps[low:high]) / (alpha + i)
        pmf[low:high] *= (i - steps[low:high]) / (alpha + i)
        pmf[low + 1 : high + 1] += opens
        high += pmf[high] > 1e-300
        low += pmf[low] < 1e-300
    return pmf[:-1]


def partition_log_prob(labels: Any, concentration: Any, *, discount: float = 0.0) -> Any:
    """The log prior probability of a partition (Ewens 1972; Pitman 1995).

    With concentration α, discount σ, and K clusters of sizes n_k that add up to n, it is the log of

        Π_{k<K} (α + kσ) / Π_{i<n} (α + i) × Π_k (1 − σ)(2 − σ) ⋯ (n_k − 1 − σ)

    Args:
        labels: (n,), each row's cluster. The clusters' names do not matter.
        concentration: a positive number, or an array of them.
        discount: in [0, 1).

    Returns:
        One log probability for each concentration.

    >>> round(float(np.exp(partition_log_prob(["a", "a", "b"], 1.0))), 4)
    0.1667
    """
    labels, sigma = np.asarray(labels), checks.discount(discount)
    if labels.ndim != 1 or not labels.size:
        raise ValueError(f"labels must be a non-empty vector, got shape {labels.shape}")
    sizes = np.unique(labels, return_counts=True)[1]
    shared = log_concentration_weights(concentration, len(labels), len(sizes), sigma)[..., -1]
    return shared + (gammaln(sizes - sigma) - gammaln(1 - sigma)).sum()


def log_concentration_weights(concentration: Any, n: int, most: int, discount: float) -> np.ndarray:
    """The factor of P(partition) that holds α, for K = 1, ..., `most` on the last axis."""
    alpha = checks.positive("concentration", concentration)[..., None]
    openings = np.cumsum(np.log(alpha + discount * np.arange(most)), -1)
    return openings + betaln(alpha, n) - gammaln(n)


def log_partition_factor(concentration: Array, discount: Any, num_clusters: Array, n: Any) -> Array:
    """log Π_{0<k<K}(α + kσ) − log Π_{0<i<n}(α + i) + log Γ(n): all of p(partition) that holds α."""
    alpha = concentration
    k = num_clusters.astype(alpha.dtype)
    sigma = jnp.where(discount > 0, discount, 1).astype(alpha.dtype)
    discounted = (k - 1) * jnp.log(sigma) + log_rising(alpha / sigma + 1, k - 1)
    opening = jnp.where(discount > 0, discounted, (k - 1) * jnp.log(alpha))
    return opening + log_gamma(alpha + 1) - log_rising(jnp.asarray(n, alpha.dtype), alpha)


def truncation_for(
    concentration: float, n: int, *, discount: float = 0.0, tolerance: float = 1e-3
) -> int:
    """How many components a truncated stick-breaking model needs for `n` rows.

    It is the smallest T for which n × E[the mass of the T-th and later sticks] ≤ `tolerance`. That
    bounds the total variation between the laws of n draws under the truncated process and the whole
    one (Ishwaran & James 2001). The bound holds under the prior, so check after a fit that the last
    component stays empty.

    Args:
        concentration: one positive number.
        n: the number of rows.
        discount: the Pitman–Yor discount, in [0, 1).
        tolerance: the largest total variation to accept.

    Returns:
        T, which is at most 2,048; a need for more is an error.

    >>> truncation_for(1.0, 100)
    18
    """
    alpha, sigma = checks.positive_number("concentration", concentration), checks.discount(discount)
    rest = alpha + sigma * np.arange(1, MOST_COMPONENTS)
    left = checks.count("n", n) * np.cumprod(rest / (rest + 1 - sigma))
    if left[-1] > checks.positive_number("tolerance", tolerance):
        raise ValueError(
            f"a truncation would need more than {MOST_COMPONENTS:,} components, which is the "
            f"limit; {option('method', 'collapsed')} and {option('method', 'slice')} need none"
        )
    return int(np.argmax(left <= tolerance)) + 2


def concentration_for(expected_clusters: float, n: int, *, discount: float = 0.0) -> float:
    """The concentration at which the prior expects a given number of clusters.

    It inverts `expected_num_clusters`.

    Args:
        expected_clusters: the wanted E[K], which must lie between 1 and n.
        n: the number of draws.
        discount: the Pitman–Yor discount, in [0, 1). It raises the least E[K] that can be reached.

    Returns:
        A positive number.

    >>> round(concentration_for(10, 500), 2)
    1.65
    """
    from scipy.optimize import brentq

    wanted, n = checks.positive_number("expected_clusters", expected_clusters), checks.count("n", n)

    def excess(log_alpha: float) -> float:
        return float(expected_num_clusters(np.exp(log_alpha), n, discount=discount)) - wanted

    if not (excess(-60) < -1e-12 and wanted < n and excess(90) > 0):
        raise ValueError(
            f"expected_clusters must lie strictly between {excess(-60) + wanted:.6g} and n = {n}, "
            f"got {wanted:g}"
        )
    return float(np.exp(brentq(excess, -60, 90, xtol=1e-13)))


def _over(law: Callable[[float, int], float], concentration: Any, n: Any) -> Any:
    def one(alpha: float, n: Any) -> float:
        return law(alpha, n) if (n := checks.count("n", n, 0)) else 0.0

    return np.vectorize(one, otypes=[float])(checks.positive("concentration", concentration), n)[()]


def _series(term: Callable[[np.ndarray], np.ndarray], alpha: float, n: int) -> float:
    """Σ_{i<n} term(i), for a term that is smooth in log(α + i). The far part is an integral."""
    head = float(term(np.arange(min(n, _DIRECT_TERMS), dtype=float)).sum())
    if n <= _DIRECT_TERMS:
        return head
    start = _DIRECT_TERMS - 0.5
    span = np.log1p((n - _DIRECT_TERMS) / (alpha + start))
    nodes, weights = np.polynomial.legendre.leggauss(64)
    i = start + (alpha + start) * np.expm1(span * (nodes + 1) / 2)
    return head + float(span / 2 * weights @ (term(i) * (alpha + i)))
