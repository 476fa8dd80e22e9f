"""Mixtures against bayesm and scikit-learn."""

from typing import Any

import jax
import numpy as np

import dpjax
from experiments.benchmark.tools import (
    ess,
    isolated,
    peak_gigabytes,
    python,
    r_peer,
    timed,
)
from experiments.data import blobs, standardized

ari = dpjax.adjusted_rand_index
_FIRST_CALL = """
import dpjax, jax
fit = dpjax.fit_mixture(jax.random.key(0), dpjax.datasets.load("faithful"))
fit.partition()
print(fit.convergence["num_clusters"][1])
"""


def ess_rate(data: np.ndarray, options: dict[str, Any]) -> tuple[float, float, float]:
    """ESS of K a second with warm-up counted, the seconds of compilation, and E[K]."""
    data, family = standardized(data)

    def fit(**more: Any) -> Any:
        return dpjax.fit_mixture(jax.random.key(0), data, family=family, **options | more)

    cold, warm = (timed(lambda: fit(num_warmup=0, num_samples=8))[0] for _ in range(2))
    seconds, result = timed(fit)
    return (
        ess(result.samples["num_clusters"]) / seconds,
        cold - warm,
        result.samples["num_clusters"].mean(),
    )


def _against_bayesm(
    name: str, data: np.ndarray, sweeps: int, options: dict[str, Any]
) -> tuple[float, float]:
    seconds, counts = isolated(r_peer, "bayesm", standardized(data)[0], sweeps)
    theirs = ess(counts[sweeps // 10 :].astype(int)) / (0.9 * seconds)  # its warm-up is not counted
    ours, compiling, mean = isolated(ess_rate, data, options)
    print(f"{name}: ESS/s {ours:,.1f} against bayesm's {theirs:,.2f}: {ours / theirs:.0f}×")
    print(
        f"  compilation {compiling:.1f} s; E[K] {mean:.2f} against "
        f"{counts[sweeps // 10 :].mean():.2f}"
    )
    return ours, theirs


def small() -> None:
    """Galaxies and faithful; two cores; and the first call in a fresh process."""
    for name in ("galaxies", "faithful"):
        data, options = dpjax.datasets.load(name).to_numpy(float), {"num_samples": 4_000}
        ours, theirs = _against_bayesm(name, data, 50_000, options)
        print(f"  two cores: {isolated(ess_rate, data, options, cores=2)[0] / ours:.2f}× one")
    for cores in (1, 2):
        seconds, printed = isolated(_timed_command, 3, "-c", _FIRST_CALL, cores=cores)
        print(
            f"a new process on faithful, programs kept, {cores} core(s): {seconds:.1f} s for ESS "
            f"{float(printed):,.0f}"
        )
    print(f"  bayesm needs {1_000 / theirs:.1f} s for ESS 1,000")


def _timed_command(repeats: int, *arguments: Any) -> tuple[float, str]:
    return timed(lambda: python(*arguments), repeats)


def medium() -> None:
    """10,000 × 2 with 6 groups."""
    data = blobs(11, 10_000, 2, 6)[0]
    _against_bayesm("medium", data, 1_500, {"num_warmup": 2_000, "num_samples": 30_000})


def sweep_seconds(data: np.ndarray, sweeps: int) -> float:
    def fit(count: int) -> float:
        return timed(
            lambda: dpjax.fit_mixture(
                jax.random.key(0), data, num_chains=1, num_warmup=count, num_samples=8
            )
        )[0]

    fit(0)
    return (fit(sweeps) - fit(0)) / sweeps


def _whole_fit(seed: int, n: int, d: int, groups: int, method: str) -> str:
    data, truth, best = blobs(seed, n, d, groups)
    seconds, found = timed(
        lambda: dpjax.fit_mixture(jax.random.key(0), data, method=method).partition()
    )
    accuracy = (
        f"{found.max() + 1} groups, ARI {ari(found, truth):.4f} (true model {ari(best, truth):.4f})"
    )
    return (
        f"{seconds:.1f} s with compilation and partition(); {accuracy}; peak "
        f"{peak_gigabytes():.1f} GB"
    )


def _scikit_learn(data: np.ndarray) -> tuple[float, np.ndarray]:
    from sklearn.mixture import BayesianGaussianMixture

    model = BayesianGaussianMixture(n_components=30, max_iter=100, tol=0, random_state=0)
    return timed(lambda: model.fit(data))[0], model.predict(data)


def large() -> None:
    """100,000 × 8 with 12 groups."""
    data, truth, _ = blobs(12, 100_000, 8, 12)
    seconds, labels = isolated(_scikit_learn, data)
    print(f"scikit-learn: 100 iterations in {seconds:.1f} s; ARI {ari(labels, truth):.2f}")
    sweep = isolated(sweep_seconds, data, 800)
    print(f"slice: {1 / sweep:.0f} sweeps/s: {seconds / 100 / sweep:.0f}×")
    for method in ("variational", "auto"):
        print(f"{method}: {isolated(_whole_fit, 12, 100_000, 8, 12, method)}")


def million() -> None:
    """1,000,000 × 16 with 20 groups."""
    data = blobs(13, 1_000_000, 16, 20)[0]
    few, many = isolated(sweep_seconds, data[:100_000], 400), isolated(sweep_seconds, data, 80)
    print(
        f"a sweep: {1e3 * few:.1f} ms at 100,000 rows, {1e3 * many:.0f} ms at 1,000,000: "
        f"{many / few:.1f}×"
    )
    print(
        f"default call on two cores: {isolated(_whole_fit, 13, 1_000_000, 16, 20, 'auto', cores=2)}"
    )
