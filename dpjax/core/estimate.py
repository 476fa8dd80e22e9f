"""A number that was estimated from draws, and its error by a jackknife over chains."""

from typing import Any, NamedTuple

import numpy as np

_MOST_BLOCKS = 32
_FEWEST_BLOCKS = 8


class Estimate(NamedTuple):
    """A number or an array that was estimated from posterior draws, with its error.

    Attributes:
        value: the estimate.
        mcse: its Monte Carlo standard error: how much it would vary with another key. It shrinks as
            the chains get longer, so it is not the posterior's own uncertainty.

    >>> value, mcse = Estimate(-790.5, 0.25)  # as `fit.log_evidence()` gives it
    >>> value - 2 * mcse, value + 2 * mcse
    (-791.0, -790.0)
    """

    value: Any
    mcse: Any


def blocks_of(num_chains: int, num_draws: int) -> np.ndarray:
    """The block of each (chain, draw): whole chains, or stretches of them where they are few."""
    stretches = min(-(-_FEWEST_BLOCKS // num_chains), num_draws)
    stretch = np.arange(num_draws) * stretches // num_draws
    return np.asarray((np.arange(num_chains)[:, None] * stretches + stretch) % _MOST_BLOCKS)


def leave_out(blocks: np.ndarray) -> np.ndarray:
    """The total over the first axis, and then the total without each entry."""
    total = blocks.sum(0, keepdims=True)
    return np.concatenate([total, total - blocks])


def jackknife(replicates: np.ndarray) -> Estimate:
    """From a value, followed by what it is without each block. One block gives no error."""
    value, others = replicates[0], replicates[1:]
    if len(others) < 2:
        return Estimate(value, np.nan * value)
    return Estimate(value, np.sqrt((len(others) - 1) * others.var(0)))
