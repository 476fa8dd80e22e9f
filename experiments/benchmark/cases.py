"""What the survey times. A group makes its inputs, and yields a `Case` for each path."""

import dataclasses
import functools
import io
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
import pandas
from matplotlib.figure import Figure
from numpyro.infer import MCMC

import dpjax
from dpjax.families.host import num_statistics
from experiments.benchmark import urns
from experiments.benchmark.floors import floor, scoring
from experiments.benchmark.tools import Elsewhere, worked
from experiments.data import blobs

ROWS = {"small": 300, "large": 50_000}
FAMILIES = ("Gaussian", "DiagonalGaussian", "Poisson", "Categorical", "LinearRegression")
_METHODS = {
    "small": ("collapsed", "slice", "variational", "svi", "nuts"),
    "large": ("slice", "variational", "svi"),
}
_SHORT = {"num_chains": 2, "num_warmup": 100, "num_samples": 200}
_SEED = 31


class Case(NamedTuple):
    """`yardstick(result)` is the seconds that the peer takes, or with no peer the floor."""

    name: str
    run: Callable[[], Any]
    yardstick: Callable[[Any], float]
    peer: str | None = None


Cases = Iterator[Case]


def _key() -> Any:
    return jax.random.key(0)


def _sampling_floor(fit: Any) -> float:
    """Every pass over the rows, in the clusters or components that the method keeps."""
    (n, d), counts = fit.data.shape, fit.samples["num_clusters"]
    passes = len(counts) * (fit.provenance["num_warmup"] + counts.shape[1])
    clusters = np.mean(fit.samples.get("truncation", counts + 1))
    more = {  # the passes of an optimiser, or of 63 gradients a draw; each has two products
        "variational": 2 * 50 * len(counts),
        "svi": 2 * 3_000 * len(counts) * min(1_024 / n, 1),
        "nuts": 2 * 63 * passes,
    }.get(fit.method, 0)
    logs = 2 if fit.method == "collapsed" else 1
    return scoring(n * (passes + more), clusters, num_statistics(fit.family, d), logs)


def _fit(name: str, data: np.ndarray, **options: Any) -> Case:
    return Case(name, lambda: dpjax.fit_mixture(_key(), data, **options), _sampling_floor)


def _scikit_learn(data: np.ndarray, covariance: str) -> float:
    from sklearn.mixture import BayesianGaussianMixture

    model = BayesianGaussianMixture(n_components=30, covariance_type=covariance, random_state=0)
    return worked(lambda: model.fit(data))[0]


def fits(size: str, folder: Path, family: str) -> Cases:
    """Each method on three columns with four correlated groups, which only `Gaussian` suits."""
    data = blobs(_SEED, ROWS[size], 3, 4)[0]
    if family in ("Poisson", "Categorical"):
        data = np.round((data - data.min(0)) / (1 if family == "Poisson" else 5))
    covariance = {"Gaussian": "full", "DiagonalGaussian": "diag"}.get(family)
    for method in _METHODS[size]:
        lengths = _SHORT if method in ("slice", "nuts") else {}
        options = {"family": getattr(dpjax, family)(), "method": method, **lengths}
        case = _fit(f"{family}, {method}", data, **options)
        if method == "variational" and covariance:
            case = Case(*case[:2], lambda _: _scikit_learn(data, covariance), "scikit-learn")
        yield case


def shapes(size: str, folder: Path) -> Cases:
    """Default calls on data that are wide, or have many groups or many clusters."""
    n = ROWS[size]
    if size == "small":
        for rows, d, groups in ((2_000, 1, 3), (n, 5, 4), (n, 8, 4), (n, 20, 4), (n, 100, 4)):
            yield _fit(f"default, {rows:,} × {d}", blobs(_SEED, rows, d, groups)[0])
        yield _fit("concentration 10⁶", blobs(_SEED, n, 2, 4)[0], concentration=1e6)
        return
    for rows, d, groups in ((n, 30, 8), (n // 10, 300, 5), (10_000, 8, 200)):
        data = blobs(_SEED, rows, d, groups)[0]
        yield _fit(f"default, {rows:,} × {d}, {groups} groups", data)


def interfaces(size: str, folder: Path) -> Cases:
    """A sweep, the NumPyro kernel and the estimator."""
    data = blobs(_SEED, ROWS[size], 2, 4)[0]
    lengths = {} if size == "small" else _SHORT
    fit = dpjax.fit_mixture(_key(), data, **lengths)
    yield Case(
        "sweep_mixture",
        lambda: dpjax.sweep_mixture(_key(), data, [0.3, 1, 3], **lengths).summary(),
        lambda _: 3 * _sampling_floor(fit),
    )
    estimator = dpjax.sklearn.DirichletProcessMixture(random_state=0, **lengths)
    yield Case(
        "DirichletProcessMixture",
        lambda: estimator.fit(data),
        lambda _: _scikit_learn(data, "full"),
        "scikit-learn",
    )
    yield _under_mcmc("MixtureKernel", data, 6)


def _under_mcmc(name: str, data: Any, width: int) -> Case:
    kernel = dpjax.models.MixtureKernel(data)
    mcmc = MCMC(kernel, num_warmup=200, num_samples=300, progress_bar=False)
    return Case(
        name,
        lambda: mcmc.run(_key()) or np.asarray(mcmc.get_samples()["num_clusters"]),
        lambda counts: scoring(500 * len(data), counts.mean() + 1, width),
    )


def _mixed(n: int) -> pandas.DataFrame:
    """Two measurements, a count and a category, in four groups. A twentieth of cells is missing."""
    (x, groups), rng = blobs(_SEED, n, 2, 4)[:2], np.random.default_rng(_SEED)
    kinds = np.array(list("abcd"))[np.where(rng.random(n) < 0.7, groups, rng.integers(4, size=n))]
    counts = rng.poisson(1 + 3 * groups)
    table = pandas.DataFrame({"x": x[:, 0], "y": x[:, 1], "visits": counts, "kind": kinds})
    return table.mask(rng.random(table.shape) < 0.05)


def _derived(name: str, fit: Any, call: Callable[[Any], Any], sampling: float) -> Case:
    """Something that is computed from a fit, each time on a copy that remembers nothing."""
    return Case(name, lambda: call(dataclasses.replace(fit)), lambda _: sampling, "the fit")


def tables(size: str, folder: Path) -> Cases:
    """Mixed columns with missing cells, the comparison of models, and many data sets."""
    table, lengths = _mixed(ROWS[size]), {} if size == "small" else _SHORT
    yield (case := _fit("mixed table", table, **lengths))
    sampling, fit = worked(case.run)
    for name in ("impute", "relevance", "log_evidence", "loo"):
        yield _derived(name, fit, lambda own: getattr(own, name)(), sampling)
    yield _derived("log_density, mixed", fit, lambda own: own.log_density(table), sampling)
    yield _under_mcmc("MixtureKernel, mixed", table, num_statistics(fit.family, 4))
    datasets = [blobs(seed, 50 + seed % 50, 2, 3)[0] for seed in range(ROWS[size] // 50)]
    yield Case(
        f"fit_mixtures, {len(datasets):,} data sets",
        lambda: dpjax.fit_mixtures(_key(), datasets, **lengths),
        lambda found: sum(map(_sampling_floor, found)),
    )


def strata(size: str, folder: Path) -> Cases:
    """Four groups in ten strata, each of which lacks one of them."""
    (data, groups), lengths = blobs(_SEED, ROWS[size], 2, 4)[:2], {} if size == "small" else _SHORT
    sites = np.random.default_rng(_SEED).integers(10, size=len(data))
    sites = np.where(sites % 4 == groups, (sites + 1) % 10, sites)
    yield (case := _fit("strata", data, strata=sites, **lengths))
    sampling, fit = worked(case.run)
    yield _derived("proportions", fit, lambda own: own.proportions(), sampling)
    yield _derived("predict, strata", fit, lambda own: own.predict(data, strata=sites), sampling)
    yield _derived("loo, strata", fit, lambda own: own.loo(), sampling)


def results(size: str, folder: Path) -> Cases:
    """Summaries, prediction and files, for six groups that overlap."""
    data, path = blobs(_SEED, ROWS[size], 2, 6)[0], folder / "fit.nc"
    fit = dpjax.fit_mixture(_key(), data, num_samples=200)
    partition, labels, n = fit.partition(), fit.label_draws, len(data)
    clusters, stored = fit.samples["num_clusters"].mean(), fit.samples["labels"].nbytes
    averaged = clusters * min(max(2e6 / n, 32), 1_000)

    def one_pass(_: Any) -> float:
        return floor(moved=4 * labels.size)

    for loss in ("vi", "binder", "pear"):
        yield Case(
            f"estimate_partition, {loss}",
            lambda: dpjax.estimate_partition(labels, loss=loss),
            lambda found: 10 * floor(products=labels.size * (found.max() + 1), moved=labels.nbytes),
        )
    yield Case("certainty", lambda: dpjax.certainty(labels, partition), one_pass)
    yield Case("credible_ball", lambda: dpjax.credible_ball(labels, partition), one_pass)
    yield Case(
        "coclustering",
        lambda: dpjax.coclustering(labels[:, :5_000]),
        lambda together: floor(products=together.size * len(labels), moved=together.nbytes),
    )
    for name in ("log_density", "predict_proba"):
        yield Case(name, lambda: getattr(fit, name)(data), lambda _: scoring(n, averaged, 6, 2))
    yield Case("density", lambda: fit.density(data[:300]), lambda _: scoring(900, averaged, 6))
    yield Case(
        "sample_predictive", lambda: fit.sample_predictive(_key(), n), lambda _: floor(logs=20 * n)
    )
    yield Case("groups", fit.groups, one_pass)
    yield Case("save", lambda: fit.save(path, overwrite=True), lambda _: floor(moved=2 * stored))
    yield Case("load", lambda: dpjax.load(path), lambda _: floor(moved=stored))
    for name in ("density", "clusters", "coclustering"):
        yield _plot(name, fit)


def _plot(name: str, *arguments: Any) -> Case:
    def drawn(plot: Callable[[Any], Any]) -> None:
        figure = Figure()
        plot(figure.subplots())
        figure.savefig(io.BytesIO())

    return Case(
        f"plots.{name}",
        lambda: drawn(lambda ax: getattr(dpjax.plots, name)(*arguments, ax)),
        lambda _: worked(lambda: drawn(lambda ax: None))[0],
        "an empty figure",
    )


def process(size: str, folder: Path) -> Cases:
    """Urns, sticks and laws."""
    n, base = ROWS[size], dist.Normal()
    yield Case(
        "polya_urn",
        lambda: jax.block_until_ready(dpjax.polya_urn(_key(), 5.0, base, num_draws=200 * n)),
        lambda _: urns.numba_seconds(5.0, 1, 200 * n),
        "Numba",
    )
    yield Case(
        "simulate_urns",
        lambda: dpjax.simulate_urns(_key(), 5.0, base, num_draws=n, num_urns=2_000),
        lambda _: urns.numba_seconds(5.0, 2_000, n),
        "Numba",
    )
    yield Case(
        "cluster_sizes",
        lambda: dpjax.cluster_sizes(_key(), 5.0, num_draws=10**9, num_urns=n),
        lambda drawn: floor(logs=8 * drawn.num_clusters.sum(), moved=drawn.sizes.nbytes),
    )
    yield Case(
        "stick_breaking",
        lambda: (g := dpjax.stick_breaking(_key(), 5.0, base, num_samples=n), g.cdf_band([0.0]))[0],
        lambda g: floor(logs=4 * g.weights.size, moved=g.weights.nbytes + g.atoms.nbytes),
    )
    yield Case(
        "num_clusters_pmf",
        lambda: dpjax.num_clusters_pmf(5.0, n),
        lambda pmf: floor(products=2 * n * np.count_nonzero(pmf), logs=n),
    )


def growth(size: str, folder: Path) -> Cases:
    """Growth curves of 100 and of 5,000 subjects."""
    n, options = max(ROWS[size] // 10, 100), {"num_warmup": 500, "num_samples": 1_000}
    cohort = dpjax.simulate_growth(_key(), n)

    def sampling(fit: Any) -> float:
        """Three sums of 15 products over the visits, and a system of order 5 for each class."""
        sweeps, classes = 4 * 1_500, fit.samples["num_clusters"].mean() + 4
        return sweeps * (floor(products=45 * len(cohort.time)) + scoring(n, classes, 40, 3))

    for knots in ("fixed", "random"):
        yield Case(
            f"fit_growth, {knots} knots",
            lambda: dpjax.fit_growth(_key(), *cohort[:3], knots=knots, **options),
            sampling,
        )
    fit = dpjax.fit_growth(_key(), *cohort[:3], **options)
    labels, stored = fit.label_draws, fit.spread("slopes").nbytes
    yield Case(
        "estimate_partition, growth",
        lambda: dpjax.estimate_partition(labels, loss="pear"),
        lambda found: 10 * floor(products=labels.size * (found.max() + 1), moved=labels.nbytes),
    )
    for name, call in {
        "slopes": fit.slopes,
        "class_probabilities": fit.class_probabilities,
        "group_curves": lambda: fit.group_curves(np.linspace(0, 1, 60)),
        "forecast": lambda: fit.forecast([0.1, 0.2], [0.5, 0.0], [0.9]),
    }.items():
        yield Case(name, call, lambda _: floor(moved=stored))
    yield _plot("trajectories", fit)


_REPORT_PEAK = """
import atexit, os
atexit.register(lambda: os.write(2, open("/proc/self/status", "rb").read()))
"""
_COMMAND = "import runpy; runpy.run_module('dpjax', run_name='__main__')"
_START = "import jax; key = jax.random.key(0).block_until_ready()"


def _python(folder: Path, code: str, *arguments: str) -> Elsewhere:
    command = [sys.executable, "-c", _REPORT_PEAK + code, *arguments]
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return Elsewhere(done.stderr.decode())


def _running(folder: Path, code: str) -> Callable[[Any], float]:
    return lambda _: worked(lambda: _python(folder, code), 2)[0]


def commands(size: str, folder: Path) -> Cases:
    """Each command in a new process, against one that only imports what it cannot do without."""
    np.savetxt(folder / "rows.csv", blobs(_SEED, ROWS[size], 3, 4)[0], delimiter=",")
    _mixed(ROWS[size]).to_csv(folder / "mixed.csv", index=False)
    cohort = dpjax.simulate_growth(_key(), ROWS[size] // 10)
    np.savetxt(folder / "visits.csv", np.column_stack(cohort[:3]), "%g", ",")
    columns, out = "--subject 1 --time 2 --value 3 --num-samples 400", "--out out --overwrite"
    lines = [f"mixture rows.csv {out}", "report out", f"mixture mixed.csv {out}"]
    lines += [f"growth visits.csv {columns} {out}"]
    for line in lines + [f"sweep {out}", "--help"] * (size == "small"):
        needed = "typer" if line == "--help" else "jax, pandas, xarray, matplotlib.figure"
        yield Case(
            f"dpjax {line.split(' --')[0]}",
            functools.partial(_python, folder, _COMMAND, *line.split()),
            _running(folder, f"import {needed}"),
            "its imports",
        )


def startup(size: str, folder: Path) -> Cases:
    """A small fit in a new process: cold on a new machine, and warm with other rows."""
    if size != "small":
        return
    for columns, then in ((2, ""), (3, ".partition()")):
        rows = iter((150, 230))

        def fit() -> Elsewhere:
            np.save(folder / "rows.npy", blobs(_SEED, next(rows), columns, 3)[0])
            call = f"dpjax.fit_mixture(key, numpy.load('rows.npy')){then}"
            return _python(folder, f"{_START}; import dpjax, numpy; {call}")

        name = f"fit_mixture(){then}, {columns} columns"
        yield Case(name, fit, _running(folder, _START), "starting JAX")
    yield Case(
        "import of fit_mixture",
        lambda: _python(folder, "import dpjax; dpjax.fit_mixture"),
        _running(folder, "import jax"),
        "import jax",
    )
