"""A sweep against its fits one by one."""

import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

import dpjax
from experiments.benchmark.tools import (
    ess,
    isolated,
    python,
    timed,
)
from experiments.data import standardized
from experiments.study import CONFIGS

_USUAL: Any = {"num_samples": 1_000}  #: as in a sweep, where a lone fit might stop sooner


def _sweep() -> None:
    data, family = standardized(dpjax.datasets.load("galaxies").to_numpy(float))
    key, grid = jax.random.key(0), np.geomspace(0.01, 100, 32)
    with tempfile.TemporaryDirectory() as folder:

        def alone(alpha: float) -> Any:
            fit = dpjax.fit_mixture(key, data, family=family, concentration=alpha, **_USUAL)
            return fit.save(Path(folder, "fit.nc"), overwrite=True) or fit

        def together() -> Any:
            result = dpjax.sweep_mixture(key, data, grid, family=family)
            return result.save(Path(folder, "sweep.nc"), overwrite=True) or result

        alone(1.0), alone(100.0)
        singles = [timed(lambda: alone(alpha))[0] for alpha in grid]
        seconds, result = timed(together)
        total = sum(map(ess, result.samples["num_clusters"]))
        one = ess(alone(1.0).samples["num_clusters"]) / timed(lambda: alone(1.0), 3)[0]
        print(f"one fit at concentration 1, saved: {one:,.0f} ESS/s")
        print(
            f"32 separate fits, saved: {sum(singles):.1f} s; {singles[0]:.2f} s at 0.01, "
            f"{singles[-1]:.2f} s at 100"
        )
        print(f"sweep_mixture, saved: {seconds:.1f} s, {total / seconds:,.0f} ESS/s")
        command = (
            "-m",
            "dpjax",
            "sweep",
            CONFIGS / "galaxies.toml",
            "--out",
            Path(folder, "out"),
            "--overwrite",
        )
        seconds = timed(lambda: python(*command), 2)[0]
        print(
            f"dpjax sweep, with start-up, checkpoints and report: {seconds:.1f} s, "
            f"{total / seconds:,.0f} ESS/s"
        )


def sweep() -> None:
    """32 concentrations from 0.01 to 100 × 64 chains on galaxies, on two cores."""
    isolated(_sweep, cores=2)
