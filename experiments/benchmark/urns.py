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


def numba_seconds(alpha: float, count: int, n: int, repeats: int = 3) -> float:
    """The loop's best time, with its outputs' allocation."""
    try:
        import numba
    except ImportError as error:
        raise Missing("install the bench extra") from error
    loop = numba.njit(_loop)

    def run() -> Any:
        out = [np.empty((count, n), dtype) for dtype in (np.float32, np.int32)]
        loop(np.random.default_rng(0), alpha, *out, np.empty(count, np.int32))
        return out

    return timed(run, repeats)[0]


def _rates(count: int, n: int) -> tuple[float, float, float, float]:
    """Million draws a second for Numba, for whole urns and for sizes; seconds of compilation."""
    key = jax.random.key(0)

    def ours() -> Any:
        return dpjax.simulate_urns(key, 25.0, dist.Normal(), num_draws=n, num_urns=count)

    cold, peer, warm = timed(ours)[0], numba_seconds(25.0, count, n, 9), timed(ours, 9)[0]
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
