"""Absolute evidence and leave-one-out, against enumeration and against their own errors."""

import dataclasses
import warnings

import exact
import exact_cells
import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from conftest import reference_model
from scipy import stats
from scipy.special import logsumexp

import dpjax
from dpjax.mixture.measures import measure
from dpjax.mixture.scoring import Scorer
from dpjax.process.factors import log_factors

slow = pytest.mark.slow
PROCESSES = {
    "discounted": (dpjax.PitmanYor(0.8, 0.3), (0.8, 0.3)),
    "learned": (dpjax.PitmanYor(dist.Gamma(2, 1.5), 0.2), (stats.gamma(2, scale=1 / 1.5), 0.2)),
    "finite": (dpjax.FiniteMixture(dist.Poisson(2.5), 0.7), ("finite", stats.poisson(2.5), 0.7)),
}


def check(fit, marginal, process="discounted", offsets=0.0):
    """Within 0.05, and within errors that are small enough to show it."""
    n, law = len(fit.data), PROCESSES[process][1]
    terms = exact.left_out(marginal, n, law) + offsets
    whole = exact.log_evidence(marginal, n, law) + np.sum(offsets)
    for (value, error), expected in ((fit.log_evidence(), whole), (fit.loo(), terms.sum())):
        assert 0 < error < 0.025
        assert abs(value - expected) < min(0.05, 4.5 * error + 0.005)
    value, error = fit.loo(pointwise=True)
    np.testing.assert_array_less(np.abs(value - terms), 4.5 * error + 0.005)


def fitted(data, family, process="discounted", **options):
    return dpjax.fit_mixture(
        jax.random.key(0), data, family=family, process=PROCESSES[process][0], **options
    )


@pytest.fixture(scope="module")
def tiny():
    return fitted(*exact.case("gaussian1", 6)[:2])


@pytest.mark.parametrize(
    "process", ["discounted", *(pytest.param(p, marks=slow) for p in ("learned", "finite"))]
)
def test_every_process_matches_enumeration_after_loading(process, tmp_path):
    data, family, marginal = exact.case("gaussian1", 6)
    fitted(data, family, process).save(tmp_path / "fit.nc")
    check(dpjax.load(tmp_path / "fit.nc"), marginal, process)


@slow
@pytest.mark.parametrize(
    "name",
    ["gaussian3", "diagonal", "poisson", "categorical", "bernoulli", "regression", "line fixed"],
)
def test_every_family_matches_enumeration(name):
    data, family, marginal = exact.case(name, 6)
    check(fitted(data, family), marginal)


@slow
def test_a_low_rank_family_counts_the_rest_of_each_row():
    rng, prior = np.random.default_rng(0), {"mean": [0], "kappa": 0.4, "df": 3, "scale": np.eye(1)}
    data, basis, noise = rng.normal(3, 2, (6, 2)), np.array([[0.6], [0.8]]), np.array([2, 0.5])
    family = dpjax.LowRankGaussian(
        centre=3.0, noise=noise, basis=basis, scores=dpjax.Gaussian(**prior)
    )
    z = (data - 3) / noise
    offsets = stats.norm.logpdf(z @ [0.8, -0.6]) - np.log(noise).sum()
    fit = fitted(data, family)
    check(fit, lambda rows: exact.gaussian_marginal(z[rows] @ basis, **prior), offsets=offsets)


@slow
@pytest.mark.parametrize(
    "name",
    ["rounded", "gaussian", "diagonal", "wide gaps", "regression", "product", "discrete"],
)
def test_latent_cells_match_numerical_integration(name):
    """In "rounded" a cell of width 2 counts per unit, and a logarithm has its Jacobian."""
    case = exact_cells.case(name)
    offsets = -np.log(2 * case.data[:5, 1]) if name == "rounded" else 0.0
    check(fitted(case.data[:5], case.family), exact_cells.marginal(name), offsets=offsets)


@slow
@pytest.mark.parametrize(("method", "draws"), [("slice", 8_000), ("nuts", 3_000)])
def test_other_samplers_draws_serve(method, draws):
    data, family, marginal = exact.case("gaussian1", 6)
    options = {"method": method, "num_chains": 2, "num_samples": draws}
    process = {"concentration": 0.8, "discount": 0.0}
    fit = dpjax.fit_mixture(jax.random.key(0), data, family=family, **process, **options)
    assert fit.log_evidence().value == pytest.approx(
        exact.log_evidence(marginal, 6, (0.8, 0)), abs=0.05
    )
    assert fit.loo().value == pytest.approx(exact.left_out(marginal, 6, (0.8, 0)).sum(), abs=0.05)


@slow
def test_fine_rounding_compares_with_none():
    data = np.round(np.exp(np.random.default_rng(0).normal(2, 0.5, 30)), 1)
    prior = {"mean": [2], "kappa": 0.2, "df": 4, "scale": [[1]], "bounds": (0, None)}
    exactly, rounded = (fitted(data, dpjax.Gaussian(**prior, resolution=step)) for step in (0, 0.1))
    assert "cells" in rounded.samples
    for name in ("log_evidence", "loo"):
        first, second = getattr(exactly, name)(), getattr(rounded, name)()
        assert abs(first.value - second.value) < 4.5 * np.hypot(first.mcse, second.mcse) < 0.3


@slow
def test_chains_that_stay_in_their_modes_add_up():
    """Four clumps pair up by rows or by columns, and neither a chain nor a particle can change.

    The two are equally probable, but one is given a quarter of the chains.
    """
    corners = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]], float).repeat(12, 0)
    family = dpjax.DiagonalGaussian(mean=0, kappa=1e-4, df=2, scale=1e-4, resolution=0)
    process = dpjax.FiniteMixture(dist.Categorical(np.array([0.0, 1.0])))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"family": family, "process": process, "num_samples": 200}
        fit = dpjax.fit_mixture(jax.random.key(0), corners, **options)

    def with_ways(ways):
        labels = np.broadcast_to((corners.T > 0)[ways, None], (64, 200, 48)).astype(np.int16)
        heights = np.random.default_rng(0).normal(size=(64, 200))
        heights[[0, 1, *range(18, 24)]] += 0.3  # so that a quarter of the references have it too
        return dataclasses.replace(
            fit, samples=fit.samples | {"labels": labels, "log_joint": heights}
        )

    one, both = with_ways(np.zeros(64, int)), with_ways((np.arange(64) < 16) * 1)
    value, error = both.log_evidence()
    assert value - one.log_evidence().value == pytest.approx(np.log(2), abs=0.01)
    assert one.log_evidence().mcse < 0.01
    assert error > 1


@slow
def test_running_out_of_slots_changes_nothing(tiny):
    scorer, calls = Scorer(tiny, "test"), []
    scorer.capacity, chain = 3, np.zeros(32, int)
    few = np.flatnonzero(tiny.samples["num_clusters"][0] == 3)[:1].repeat(32)

    def compute():
        calls.append(scorer.capacity)
        order = np.arange(6)
        lanes = scorer.lanes(order, chain, few)
        words = np.zeros((2, 32), np.uint32)
        return scorer.visit(0, scorer.rows(order), lanes, range(6), words)[1].log_density

    found = scorer.with_room(compute)
    scorer.capacity = 32
    del scorer.log_factors
    np.testing.assert_allclose(found, compute())
    assert calls == [3, 6, 32]


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (dist.Gamma(0.001, 0.001), stats.gamma(0.001, scale=1_000)),
        (dist.Gamma(4e4, 2e4), stats.gamma(4e4, scale=1 / 2e4)),
        (dist.Uniform(0.5, 3), stats.uniform(0.5, 2.5)),
    ],
)
def test_the_concentration_is_integrated_over_any_prior(prior, law):
    alphas = law.ppf((np.arange(100_000) + 0.5) / 100_000).clip(1e-300)
    found = log_factors(dpjax.PitmanYor(prior), 3, 3, alphas[-3_000:] if law.std() > 9 else alphas)
    expected = [np.mean(alphas**k / (alphas + 1) / (alphas + 2)) for k in range(3)]
    np.testing.assert_allclose(np.exp(found), expected, rtol=0.01)


def test_numbers_that_would_be_wrong_are_refused(tiny):
    rounded = tiny.family.having(resolution=np.ones(1))
    table = dataclasses.replace(tiny, data=np.tile(tiny.data, 2), family=exact.case("gaussian2")[1])
    table = dataclasses.replace(table, family=table.family.for_table(table.data, None))
    for fit, cause in (
        (dataclasses.replace(tiny, method="variational"), "approximate"),
        (dataclasses.replace(tiny, method="nuts", family=rounded), "one fixed value"),
        (table.marginal(0), "whole table"),
    ):
        for method in (fit.log_evidence, fit.loo):
            with pytest.raises(ValueError, match=cause):
                method()
    with pytest.raises(ValueError, match="effort"):
        tiny.log_evidence(effort=0)
    improper = dpjax.PitmanYor(dist.ImproperUniform(dist.constraints.positive, (), ()))
    with pytest.raises(ValueError, match="improper"):
        dataclasses.replace(tiny, process=improper).log_evidence()
    unsaved = dataclasses.replace(tiny, process=tiny.process.having(concentration=None))
    with pytest.raises(ValueError, match="prior of the concentration"):
        unsaved.log_evidence()
    assert unsaved.loo().value == pytest.approx(tiny.loo().value, abs=1e-5)


def test_scales_differ_where_the_densities_are_of_different_things():
    data = np.column_stack([np.arange(40) % 7, np.arange(40).clip(9) / 4.0])

    def of(family):
        family = family.for_table(data, None)
        return measure(family, family.encode(data, None))

    plain = of(dpjax.Gaussian(resolution=0))
    counts = dpjax.Product(
        parts=[dpjax.Poisson(), dpjax.Gaussian(resolution=0)], columns=[[0], [1]]
    )
    assert plain == of(dpjax.DiagonalGaussian(resolution=[1, 0.25])) == of(counts)
    censored = dpjax.Gaussian(resolution=0, censored=[None, (2.25, None)])
    others = (censored, dpjax.LinearRegression(covariates="fixed"), dpjax.Categorical())
    assert len({plain, *map(of, others)}) == 4


def test_arviz_reads_the_summary_and_the_pointwise_likelihoods(tiny):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import arviz

        table, found = arviz.summary(tiny.to_arviz()), arviz.loo(tiny.to_arviz(log_likelihood=True))
    assert float(table.loc["num_clusters", "mean"]) == pytest.approx(
        tiny.samples["num_clusters"].mean(), abs=0.06
    )
    total = found.elpd if hasattr(found, "elpd") else found.elpd_loo
    assert total == pytest.approx(tiny.loo().value, abs=0.02)


@slow
def test_galaxies_match_a_particle_filter_and_the_errors_the_spread_over_keys():
    data, family = reference_model("galaxies")
    fits = [dpjax.fit_mixture(jax.random.key(i), data, family=family) for i in range(16)]
    for name in ("loo", "log_evidence"):
        values, errors = np.transpose([getattr(fit, name)() for fit in fits])
        assert 0.5 < values.std(ddof=1) / np.sqrt(np.mean(errors**2)) < 1.6
    runs = [exact.filtered_evidence(data[:, 0], 0.1, 3, 0.25, 10_000, seed) for seed in range(8)]
    error = np.hypot(np.std(runs, ddof=1) / 8**0.5, values.std(ddof=1) / 4)
    assert abs(values.mean() - logsumexp(runs) + np.log(8)) < 4 * error < 0.3
