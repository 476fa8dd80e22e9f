"""How long a mixture's chains run by default, given about how many products a sweep costs."""

import numpy as np

from dpjax.engine.length import Length


def collapsed_length(num_chains: int, work: float) -> Length:
    """For the collapsed sampler."""
    samples = int(np.clip(1.2e8 / work // 100 * 100, 200, 1_000))
    return Length(num_chains, min(samples // 2, 200), samples)


def slice_length(num_chains: int, work: float) -> Length:
    """For the slice sampler."""
    samples = int(np.clip(2e9 / work // 100 * 100, 100, 4_000))
    return Length(num_chains, max(samples // 4, 100), samples)
