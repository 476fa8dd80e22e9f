"""Every public path, cold and warm, with peak memory; and the accelerator's checks and figures."""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

import dpjax
from experiments.benchmark import mixtures
from experiments.benchmark.tools import Missing, isolated, peak_gigabytes, timed
from experiments.data import blobs

_ROWS = {"small": 300, "large": 50_000}
_METHODS = {
    "small": ("collapsed", "slice", "variational", "svi", "nuts"),
    "large": ("slice", "variational", "svi"),
}
_FAMILIES = ("Gaussian", "DiagonalGaussian", "Poisson", "Categorical", "LinearRegression")
Cases = dict[str, Callable[[], Any]]


def _fits(size: str, family: str, folder: Path) -> Cases:
    data = blobs(21, _ROWS[size], 3, 4)[0]
    if family in ("Poisson", "Categorical"):
        data = np.round((data - data.min(0)) / (1 if family == "Poisson" else 5))
    options = {
        "family": getattr(dpjax, family)(),
        "num_chains": 2,
        "num_warmup": 100,
        "num_samples": 200,
    }
    return {
        f"{family}, {m}": lambda m=m: dpjax.fit_mixture(
            jax.random.key(0), data, method=m, **options
        )
        for m in _METHODS[size]
    }


def _results(size: str, _: str, folder: Path) -> Cases:
    key, data = jax.random.key(0), blobs(21, _ROWS[size], 3, 4)[0]
    fit = dpjax.fit_mixture(key, data, num_samples=200)
    partition, labels = fit.partition(), fit.label_draws
    return {
        **{
            f"estimate_partition, {s}": lambda s=s: dpjax.estimate_partition(labels, loss=s)
            for s in ("vi", "binder", "pear")
        },
        "certainty": fit.certainty,
        "credible_ball": lambda: dpjax.credible_ball(labels, partition),
        "coclustering": lambda: dpjax.coclustering(labels[:, :2_000]),
        "log_density": lambda: fit.log_density(data),
        "predict_proba": lambda: fit.predict_proba(data),
        "density": lambda: fit.density(data[:300]),
        "sample_predictive": lambda: fit.sample_predictive(key, len(data)),
        "groups": fit.groups,
        "summary": fit.summary,
        "save": lambda: fit.save(folder / "fit.nc", overwrite=True),
        "load": lambda: dpjax.load(folder / "fit.nc"),
    }


def _process(size: str, _: str, folder: Path) -> Cases:
    key, n, base = jax.random.key(0), _ROWS[size], dist.Normal()
    cohort = dpjax.simulate_growth(key, n // 10)
    options = {"num_chains": 2, "num_warmup": 200, "num_samples": 200}
    fit = dpjax.fit_growth(key, *cohort[:3], **options)
    return {
        "polya_urn": lambda: dpjax.polya_urn(
            key, 5.0, base, num_draws=20 * n
        ).values.block_until_ready(),
        "simulate_urns": lambda: dpjax.simulate_urns(key, [1, 5], base, num_draws=n, num_urns=200),
        "cluster_sizes": lambda: dpjax.cluster_sizes(key, 5.0, num_draws=10**9, num_urns=n),
        "stick_breaking": lambda: dpjax.stick_breaking(key, 5.0, base, num_samples=n).cdf_band(
            [0.0]
        ),
        "num_clusters_pmf": lambda: dpjax.num_clusters_pmf(5.0, n),
        "fit_growth": lambda: dpjax.fit_growth(key, *cohort[:3], knots="fixed", **options),
        "growth summary": fit.summary,
        "group_curves": lambda: fit.group_curves([0.5]),
        "forecast": lambda: fit.forecast([0.1, 0.2], [0.5, 0.0], [0.9]),
    }


def _commands(size: str, _: str, folder: Path) -> Cases:
    np.savetxt(folder / "rows.csv", blobs(21, _ROWS[size], 3, 4)[0], delimiter=",")
    cohort = dpjax.simulate_growth(jax.random.key(0), _ROWS[size] // 10)
    np.savetxt(folder / "visits.csv", np.column_stack(cohort[:3]), "%g", ",")
    out = ["--out", "out", "--overwrite"]
    lines = {
        "dpjax --help": ["--help"],
        "dpjax sweep": ["sweep", *out],
        "dpjax mixture": ["mixture", "rows.csv", *out],
        "dpjax report": ["report", "out"],
        "dpjax growth": [
            "growth",
            "visits.csv",
            "--subject",
            "1",
            "--time",
            "2",
            "--value",
            "3",
            "--num-samples",
            "400",
            *out,
        ],
    }

    def run(*arguments: str) -> None:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")}
        subprocess.run(
            [sys.executable, *arguments],
            cwd=folder,
            env=environment,
            check=True,
            capture_output=True,
        )

    cases: Cases = {
        name: lambda line=line: run("-m", "dpjax", *line) for name, line in lines.items()
    }
    return cases | {"import of fit_mixture": lambda: run("-c", "import dpjax; dpjax.fit_mixture")}


def _measure(
    make: Callable[..., Cases], size: str, family: str
) -> list[tuple[float, float, float, str]]:
    with tempfile.TemporaryDirectory() as folder:
        cases = make(size, family, Path(folder))
        return [
            (timed(case)[0], timed(case)[0], peak_gigabytes(), f"{name} ({size})")
            for name, case in cases.items()
        ]


def survey() -> None:
    """On two cores. Peak memory is that of the group's process so far, without commands'."""
    groups = [(_fits, family) for family in _FAMILIES] + [
        (make, "") for make in (_results, _process, _commands)
    ]
    rows = []
    print("  cold s  warm s  peak GB")
    for size, (make, family) in itertools.product(_ROWS, groups):
        for row in isolated(_measure, make, size, family, cores=2):
            print("{:8.2f}{:8.2f}{:9.2f}  {}".format(*row), flush=True)
            rows.append(row)
    slowest = sorted(rows, key=lambda row: -row[1])[:10]
    print("slowest when warm: " + "; ".join(row[3] for row in slowest))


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
    files = [f"tests/test_{part}.py" for part in ("core", "urns", "samplers", "growth")]
    failed = subprocess.call([sys.executable, "-m", "pytest", "-q", *files])
    galaxies, cores = dpjax.datasets.load("galaxies").to_numpy(float), 64
    print(f"{name}: the tests {'FAILED' if failed else 'passed'}")
    print(f"urns: {isolated(_urn_rate, cores=cores) / 1e9:.2f} billion draws/s")
    rate = isolated(mixtures.ess_rate, galaxies, {"num_chains": 16_384}, cores=cores)[0]
    print(f"galaxies: {rate:,.0f} ESS of K/s")
    sweep = isolated(mixtures.sweep_seconds, blobs(13, 1_000_000, 16, 20)[0], 1_024, cores=cores)
    print(f"1,000,000 × 16: {1 / sweep:.0f} sweeps/s")
