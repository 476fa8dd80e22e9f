"""The exact tests and the three headline figures, on whatever accelerator is present."""

import subprocess
import sys
from typing import Any

import jax
import numpyro.distributions as dist

import dpjax
from experiments.benchmark import mixtures
from experiments.benchmark.tools import Missing, isolated, timed
from experiments.data import blobs


def _backend() -> tuple[str, str]:
    return jax.default_backend(), jax.devices()[0].device_kind


def _urn_rate() -> float:
    def urns() -> Any:
        return jax.block_until_ready(
            dpjax.simulate_urns(
                jax.random.key(0), 25.0, dist.Normal(), num_draws=10_000, num_urns=50_000
            )
        )

    return 5e8 / timed(urns, 3)[0]


def accelerator() -> None:
    """The exact tests, and the three headline figures, on whatever accelerator is present."""
    backend, name = isolated(_backend)
    if backend == "cpu":
        raise Missing("JAX sees no accelerator")
    files = [f"tests/test_{part}.py" for part in ("core", "families", "urns", "samplers", "growth")]
    failed = subprocess.call([sys.executable, "-m", "pytest", "-q", *files])
    galaxies, cores = dpjax.datasets.load("galaxies").to_numpy(float), 64
    print(f"{name}: the tests {'FAILED' if failed else 'passed'}")
    print(f"urns: {isolated(_urn_rate, cores=cores) / 1e9:.2f} billion draws/s")
    rate = isolated(
        mixtures.ess_rate, galaxies, {"num_chains": 8_192, "num_samples": 4_000}, cores=cores
    )[0]
    print(f"galaxies: {rate:,.0f} ESS of K/s")
    sweep = isolated(mixtures.sweep_seconds, blobs(13, 1_000_000, 16, 20)[0], 1_024, cores=cores)
    print(f"1,000,000 × 16: {1 / sweep:.0f} sweeps/s")
