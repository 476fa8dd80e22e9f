"""Every sampler and move against enumeration, and against the reference figures."""

import dataclasses

import exact
import numpy as np
import numpyro.distributions as dist
import pytest
from conftest import REFERENCE_K, reference_model
from scipy import stats

import dpjax
from dpjax.core import device
from dpjax.mixture.api import mixture_problem
from dpjax.results.diagnostics import mcse
from dpjax.results.problem import Length
from dpjax.results.run import Run

LENGTHS = {
    "collapsed": Length(64, 50, 2_000),
    "slice": Length(2, 100, 30_000),
    "nuts": Length(2, 500, 6_000),
}
FAMILIES = ["diagonal", "poisson", "categorical", "regression"]


def sample(data, family, method, alpha=1.0, sigma=0.0, length=None, **changes):
    """A fit whose kernel has these fields changed."""
    problem = mixture_problem(data, alpha, family, sigma, method)
    kernel = problem.kernel
    problem.kernel = lambda *args: dataclasses.replace(kernel(*args), **changes)
    return Run(problem, (1,), alpha, length or LENGTHS[method]).execute()[0]


def check(name, method, learned=False, sigma=0.0, precision=0.012, **options):
    data, family, marginal = exact.case(name)
    fit = sample(data, family, method, dist.Gamma(2, 1.5) if learned else 0.8, sigma, **options)
    expected, alpha = exact.posterior(
        marginal, 7, stats.gamma(2, scale=1 / 1.5) if learned else 0.8, sigma
    )
    labels = fit.samples["labels"]
    exact.assert_means(exact.features(labels), expected, precision)
    exact.assert_means(fit.samples["concentration"], alpha, 4 * precision)
    np.testing.assert_array_equal(labels.max(-1) + 1, fit.samples["num_clusters"])
    return fit


@pytest.mark.parametrize("name", ["gaussian1", "gaussian3"])
@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize(
    "moves", [{}, {"gibbs": False}, {"num_split_merge": 0}], ids=["both", "split", "gibbs"]
)
def test_collapsed_moves(name, learned, moves):
    for sigma in (0.0, 0.35):
        check(name, "collapsed", learned, sigma, **moves)


@pytest.mark.parametrize(("name", "learned"), [("gaussian1", True), ("gaussian3", False)])
@pytest.mark.parametrize(
    "moves", [{}, {"gibbs": False}, {"split_merge": False}], ids=["both", "split", "gibbs"]
)
def test_slice_moves(name, learned, moves):
    length = Length(2, 100, 100_000 if "gibbs" in moves else 30_000)
    for sigma in (0.0, 0.35):
        check(name, "slice", learned, sigma, 0.025, length=length, **moves)


@pytest.mark.parametrize("method", ["collapsed", "slice"])
@pytest.mark.parametrize("name", [*FAMILIES, "bernoulli", "regression_fixed", "gaussian7"])
def test_families(name, method):
    check(name, method, precision=0.025)


@pytest.mark.parametrize(
    "name",
    [
        "gaussian1",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ["gaussian3", *FAMILIES]),
    ],
)
def test_nuts(name):
    fit = check(name, "nuts", learned=True, precision=0.025)
    assert fit.samples["diverging"].mean() < 0.01


@pytest.mark.parametrize(
    "method", ["collapsed", "slice", pytest.param("nuts", marks=pytest.mark.slow)]
)
def test_the_accelerator_algorithms(method):
    with device.wide(True):
        length = {"slice": Length(4, 100, 8_000), "nuts": Length(4, 400, 2_500)}.get(method)
        check("gaussian3", method, True, 0.0 if method == "nuts" else 0.2, 0.03, length=length)


@pytest.mark.parametrize("method", ["collapsed", "slice"])
def test_log_joint_is_exact_up_to_a_constant(method):
    data, family, marginal = exact.case("gaussian3")
    samples = sample(data, family, method, 0.8, 0.3, Length(2, 0, 40)).samples
    expected = [
        exact.log_prior(z, 0.8, 0.3) + sum(marginal(z == k) for k in set(z))
        for z in samples["labels"][0]
    ]
    assert np.ptp(samples["log_joint"][0] - expected) < 1e-3 < np.ptp(expected)


@pytest.mark.parametrize("name", REFERENCE_K)
@pytest.mark.parametrize(
    "method", ["collapsed", "slice", pytest.param("nuts", marks=pytest.mark.slow)]
)
def test_reference_figures(name, method):
    fit = sample(*reference_model(name), method)
    counts, (mean, error, sd) = fit.samples["num_clusters"], REFERENCE_K[name]
    assert mcse(counts) < 0.12
    assert abs(counts.mean() - mean) < 4 * np.hypot(mcse(counts), error)
    assert abs(counts.std() - sd) < 4 * np.hypot(mcse(counts), error)
    assert np.mean(fit.samples.get("diverging", 0)) < 0.01


@pytest.mark.parametrize(("method", "small"), [("collapsed", 24), ("slice", 32)])
def test_running_out_of_slots_changes_no_draw(method, small):
    data, family = reference_model("galaxies")
    draws = []
    for capacity in (small, 64):
        problem = mixture_problem(data, 8.0, family, 0.0, method)
        problem.capacity = lambda _: capacity
        run = Run(problem, (1,), 8.0, Length(2, 0, 300))
        draws.append(run.execute()[0].samples["labels"])
        assert run.batches[0].kernel.capacity > small
    np.testing.assert_array_equal(*draws)


def test_a_short_truncation_is_raised(key):
    data, family, _ = exact.case("poisson")
    fit = dpjax.fit_mixture(
        key, data, family=family, method="nuts", truncation=2, num_chains=1, num_warmup=300
    )
    assert fit.samples["truncation"].min() >= 10
    assert fit.samples["num_clusters"].max() > 2
