"""Urns against a Numba loop that writes the same outputs."""

from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

import dpjax
from experiments.benchmark.tools import Missing, isolated, timed


def _loop(
    rng: Any, alpha: float, values: np.ndarray, labels: np.ndarray, counts: np.ndarray
) -> None:
    for urn in range(len(values)):
        count = 0
        for i in range(values.shape[1]):
            pick = rng.random() * (alpha + i)
            if pick < alpha:
                values[urn, i], labels[urn, i] = rng.standard_normal(), count
                count += 1
            else:
                parent = min(int(pick - alpha), i - 1)
                values[urn, i], labels[urn, i] = values[urn, parent], labels[urn, parent]
        counts[urn] = count


def _rates(count: int, n: int) -> tuple[float, float, float, float]:
    """Million draws a second for Numba, for whole urns and for sizes; seconds of compilation."""
    try:
        import numba
    except ImportError as error:
        raise Missing("install the bench extra") from error
    loop, key = numba.njit(_loop), jax.random.key(0)

    def theirs() -> Any:
        out = (
            np.empty((count, n), np.float32),
            np.empty((count, n), np.int32),
            np.empty(count, np.int32),
        )
        return loop(np.random.default_rng(0), 25.0, *out) or out

    def ours() -> Any:
        return jax.block_until_ready(
            dpjax.simulate_urns(key, 25.0, dist.Normal(), num_draws=n, num_urns=count)
        )

    cold, peer, warm = timed(ours)[0], timed(theirs, 9)[0], timed(ours, 9)[0]
    sizes = timed(lambda: dpjax.cluster_sizes(key, 25.0, num_draws=n, num_urns=1_000), 3)[0]
    return count * n / 1e6 / peer, count * n / 1e6 / warm, n / 1e3 / sizes, cold - warm


def urns() -> None:
    """Concentration 25 and a normal base."""
    for count, n in ((1_000, 10_000), (100_000, 100), (20, 1_000_000)):
        theirs, ours, sizes, compiling = isolated(_rates, count, n)
        print(
            f"{count:,} × {n:,}: {ours:.0f} M draws/s against Numba's {theirs:.0f}: "
            f"{ours / theirs:.2f}×"
        )
        both = isolated(_rates, count, n, cores=2)[1]
        print(
            f"  compilation {compiling:.1f} s; two cores {both / ours:.2f}× one; sizes "
            f"alone {sizes / theirs:.0f}× Numba"
        )
