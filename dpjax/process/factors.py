"""The factor V(n, K) of a prior on partitions, with whatever the prior learns integrated out."""

from typing import Any

import numpy as np
from scipy.special import gammaln, logsumexp

from dpjax.core.device import cast, in_float64
from dpjax.process.laws import log_concentration_weights
from dpjax.process.pitman_yor import PitmanYor
from dpjax.process.prior import PartitionPrior

_NODES = 2_048
_REACH = 600.0  #: of the nodes, in log concentration


@in_float64
def log_factors(process: PartitionPrior, n: int, most: int, drawn: Any = None) -> np.ndarray:
    """log V(n, K) for K = 1, ..., `most`. `drawn` has the draws of a learned concentration."""
    if not isinstance(process, PitmanYor):
        counts: Any = np.arange(1, most + 1, dtype=np.int32)
        prepared = process.prepared(n, most, np.float64)
        return np.asarray(prepared.log_factor({}, counts, n)) - gammaln(n)
    if process.concentration is None:
        raise ValueError(
            "the evidence depends on the prior of the concentration, which this fit's file could "
            "not hold; take it from the fit before saving, or use loo()"
        )
    if not process.learns:
        return log_concentration_weights(process.concentration, n, most, process.discount)
    nodes, log_masses = _quadrature(cast(process.concentration, np.float64), np.ravel(drawn))
    each = log_concentration_weights(nodes, n, most, process.discount)
    return np.asarray(logsumexp(each + log_masses[:, None], 0))


def log_cohesions(sizes: np.ndarray, sigma: float) -> np.ndarray:
    """The log of each cluster's own factor of p(partition)."""
    return np.asarray(gammaln(sizes - sigma) - gammaln(1 - sigma))


def _quadrature(prior: Any, drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concentrations and their log prior masses. They lie closest where the draws are."""
    low = max(float(getattr(prior.support, "lower_bound", 0)), 0)
    high = float(getattr(prior.support, "upper_bound", np.inf))
    width = 1 if np.isinf(high) else high - low
    line = np.log(np.maximum(drawn - low, 1e-200))
    line -= 0 if np.isinf(high) else np.log(np.maximum(high - drawn, 1e-12))
    centre, spread = np.median(line), np.clip(line.std(), 1e-4, 1)
    ends = np.arcsinh((np.array([-_REACH, 30]) - centre) / spread)
    steps, step = np.linspace(ends[0], ends[1], _NODES, retstep=True)
    odds = np.exp(centre + spread * np.sinh(steps))
    share = 1 if np.isinf(high) else 1 / (1 + odds)
    nodes = low + width * odds * share
    inside = np.asarray(prior.support(nodes)) & (nodes > low)
    logs = np.log(width * odds * share**2 * spread * np.cosh(steps) * step)[inside]
    logs += np.asarray(prior.log_prob(nodes[inside]))
    if not (total := np.exp(logsumexp(logs))) < 1.01:
        raise ValueError("the prior of the concentration is improper, so there is no evidence")
    if low == 0 and logs[0] > -20:  # a vague prior has mass below what a float can hold
        logs[0] = np.log(np.exp(logs[0]) + max(1 - total, 0))
    return nodes[inside], logs
