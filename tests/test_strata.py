"""The hierarchical Dirichlet process, against enumeration, and as users meet it."""

import dataclasses
import warnings

import exact
import jax
import numpy as np
import numpyro.distributions as dist
import pandas
import pytest
from hypothesis import given, strategies as st
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

import dpjax
from dpjax.engine.length import Length
from dpjax.engine.run import Run
from dpjax.mixture import predictive
from dpjax.mixture.api import mixture_problem
from dpjax.mixture.strata import Stratification

TWO, THREE = np.array([0, 1, 1, 0, 1, 0, 1]), np.array([0, 1, 0, 0, 2, 1, 1])
LENGTHS = {"collapsed": Length(64, 50, 2_000), "slice": Length(2, 100, 60_000)}
LEARNED = (dist.Gamma(2, 1.5), dist.Gamma(2, 1)), (stats.gamma(2, scale=1 / 1.5), stats.gamma(2))
FIXED = ((1.5, 0.7),) * 2
slow = pytest.mark.slow


def sample(data, family, method, strata, concentrations, **changes):
    gamma, alpha = concentrations
    problem = mixture_problem(
        data, family, dpjax.PitmanYor(gamma), method, strata=strata, stratum_concentration=alpha
    )
    kernel = problem.kernel
    problem.kernel = lambda *args: dataclasses.replace(kernel(*args), **changes)
    return Run(problem, (1,), LENGTHS[method]).execute()[0]


def check(case, method, strata, concentrations=FIXED, **changes):
    data, family, marginal = case
    fit = sample(data, family, method, strata, concentrations[0], **changes)
    logs, gamma, alpha = exact.franchise_log_joint(marginal, strata, *concentrations[1])
    chances, precision = softmax(logs), 0.012 if method == "collapsed" else 0.025
    expected = chances.sum((1, 2)) @ exact.features(exact.partitions(len(strata)))
    exact.assert_means(exact.features(fit.samples["labels"]), expected, precision)
    for name, mean in (
        ("concentration", chances.sum((0, 2)) @ gamma),
        ("stratum_concentration", chances.sum((0, 1)) @ alpha),
    ):
        exact.assert_means(fit.samples[name], mean, 4 * precision, slack=0.005)
    return fit


def test_the_enumeration_is_a_law_and_tends_to_the_plain_process():
    assert logsumexp(exact.franchise_log_prior(THREE, 1.5, 0.7)) == pytest.approx(0, abs=1e-9)
    plain = [exact.log_prior(z, 1.5) for z in exact.partitions(7)]
    np.testing.assert_allclose(exact.franchise_log_prior(THREE, 1.5, 1e6), plain, atol=1e-3)


@pytest.mark.parametrize("method", ["collapsed", "slice"])
def test_both_samplers_match_enumeration(method):
    for strata in (TWO, THREE):
        check(exact.case("gaussian1"), method, strata)


@pytest.mark.parametrize("method", ["collapsed", pytest.param("slice", marks=slow)])
def test_both_concentrations_are_learned(method):
    check(exact.case("gaussian1"), method, THREE, LEARNED)


@slow
@pytest.mark.parametrize(
    ("method", "moves"),
    [
        ("collapsed", {"gibbs": False}),
        ("collapsed", {"gibbs": False, "is_thorough": True}),
        ("collapsed", {"num_split_merge": 0}),
        ("slice", {"gibbs": False}),
        ("slice", {"split_merge": False}),
    ],
)
def test_each_move_alone(method, moves):
    for strata, concentrations in ((THREE, FIXED), (TWO, ((0.4, 6.0),) * 2)):
        check(exact.case("gaussian1"), method, strata, concentrations, **moves)


@slow
@pytest.mark.parametrize("method", ["collapsed", "slice"])
@pytest.mark.parametrize("name", ["poisson", "categorical", "regression"])
def test_other_families(name, method):
    check(exact.case(name), method, THREE)


@slow
@pytest.mark.parametrize("method", ["collapsed", "slice"])
def test_missing_cells(method):
    """Without the Gibbs step, so that the move on incomplete rows does much of the work."""
    data, family, _ = exact.case("diagonal")
    data[[0, 1, 2, 3, 5, 6, 0, 2, 6], [0, 1, 0, 2, 1, 0, 1, 2, 2]] = np.nan

    def marginal(rows):
        seen = [column[~np.isnan(column), None] for column in data[rows].T]
        return sum(exact.diagonal_marginal(x, 0.3, 0.5, 2.5, 1.2) for x in seen if len(x))

    changes = {"num_split_merge": 1} if method == "collapsed" else {}
    fit = check((data, family, marginal), method, THREE, ((1.5, 0.3),) * 2, gibbs=False, **changes)
    assert "cells" in fit.samples


@pytest.fixture(scope="module")
def tiny():
    data, family, marginal = exact.case("gaussian1")
    return sample(data, family, "collapsed", THREE, FIXED[0]), data, family, marginal


def log_evidence(marginal, strata, gamma=1.5):
    return logsumexp(exact.franchise_log_joint(marginal, np.asarray(strata), gamma, 0.7)[0])


def test_densities_in_known_and_new_strata(tiny, key):
    fit, data, family, marginal = tiny
    prior = {name: getattr(family, name) for name in ("mean", "kappa", "df", "scale")}
    more, names = np.vstack([data, [[13.0]]]), [0, 1, 2, None]
    exactly = [
        log_evidence(lambda rows: exact.gaussian_marginal(more[rows], **prior), [*THREE, code])
        for code in range(4)
    ] - log_evidence(marginal, THREE)
    assert np.ptp(exactly) > 0.2
    np.testing.assert_allclose(fit.log_density([[13.0]] * 4, strata=names), exactly, atol=0.03)
    assert fit.log_density([13.0]) == pytest.approx(exactly[3], abs=0.03)

    points = fit._new_points([[13.0]] * 4, names)
    rng = np.random.default_rng(0)
    draws = predictive.density_draws(fit._units.family, fit._clusters, fit._seating, points[0], rng)
    exact.assert_means((draws * np.exp(points[1]))[None], np.exp(exactly), 0.005)
    drawn = fit.sample_predictive(key, 80_000, strata=names * 20_000).reshape(-1, 4)
    np.testing.assert_allclose((abs(drawn - 13) < 0.5).mean(0), np.exp(exactly), atol=0.008)


def test_leave_one_out(tiny):
    fit, _, _, marginal = tiny
    rest = [
        log_evidence(lambda rows: marginal([j + (j >= i) for j in rows]), np.delete(THREE, i))
        for i in range(7)
    ]
    found = fit.loo(pointwise=True).value
    np.testing.assert_allclose(found, log_evidence(marginal, THREE) - rest, atol=0.02)
    with pytest.raises(ValueError, match="no absolute evidence with strata"):
        fit.log_evidence()


def test_a_sweep_pools_its_draws(tiny, key, tmp_path):
    _, data, family, marginal = tiny
    options = {"family": family, "strata": THREE, "stratum_concentration": 0.7, "num_samples": 500}
    dpjax.sweep_mixture(key, data, [0.3, 1.5, 8], **options).save(tmp_path / "sweep.nc")
    sweep, grid = dpjax.load(tmp_path / "sweep.nc"), [0.3, 0.7, 4, 8]
    exactly, found = [log_evidence(marginal, THREE, a) for a in grid], sweep.log_evidence(grid)
    np.testing.assert_allclose(found - found[0], exactly - exactly[0], atol=0.02)
    counts = exact.partitions(7).max(1) + 1
    prior = [np.exp(exact.franchise_log_prior(THREE, a, 0.7)) @ counts for a in (0.3, 1.5, 8)]
    np.testing.assert_allclose(sweep.summary()["prior_num_clusters"], prior, rtol=1e-6)


@slow
@pytest.mark.parametrize("method", ["collapsed", "slice"])
def test_running_out_of_slots_changes_no_draw(method):
    data, family, _ = exact.case("gaussian1")

    def labels(capacity):
        problem = mixture_problem(data, family, dpjax.PitmanYor(6), method, strata=THREE)
        start = problem.start

        def cramped(model, kernel, *arguments):
            state = start(model, kernel, *arguments)[1]
            stats = None if state.stats is None else state.stats[:capacity]
            return problem.kernel(capacity), state._replace(stats=stats)

        problem.start = cramped
        return Run(problem, (1,), Length(2, 0, 300)).execute()[0].samples["labels"]

    np.testing.assert_array_equal(labels(64), labels(7 if method == "collapsed" else 8))


@pytest.fixture(scope="module")
def wards():
    """Two groups that no one could confuse, so that the proportions are nearly known."""
    sizes = {"b $x$": (30, 10), "a": (2, 18), "c": (0, 1)}
    names = np.repeat(list(sizes), [sum(own) for own in sizes.values()])
    second = np.concatenate([np.repeat([0, 1], own) for own in sizes.values()])
    table = pandas.DataFrame({"ward": names, "x": np.random.default_rng(0).normal(30 * second)})
    family = dpjax.Gaussian(mean=[15], kappa=0.002, df=30, scale=[[30]])
    options = {"family": family, "num_samples": 300, "concentration": 0.01}
    return table, dpjax.fit_mixture(jax.random.key(0), table, strata="ward", **options)


def test_proportions_match_quadrature(wards):
    fit, counts = wards[1], np.array([[2, 18], [30, 10], [0, 1]])
    assert fit.stratum_names == ("a", "b $x$", "c") and fit.columns == ("x",)
    beta = (np.arange(2_000) + 0.5) / 2_000
    shapes = counts[:, :, None] + [beta, 1 - beta]
    weights = softmax(
        (gammaln(shapes) - gammaln([beta, 1 - beta])).sum((0, 1)) - np.log(beta - beta**2)
    )
    mean, lower, upper = fit.proportions(level=0.9)
    np.testing.assert_allclose(mean[:, 0], shapes[:, 0] / shapes.sum(1) @ weights, atol=0.012)
    for end, chance in ((lower, 0.05), (upper, 0.95)):
        below = stats.beta(shapes[:, 0], shapes[:, 1]).cdf(end[:, :1]) @ weights
        np.testing.assert_allclose(below, chance, atol=0.015)
    np.testing.assert_allclose(mean.sum(1), 1)


def test_a_saved_fit_and_a_table_that_names_its_strata(wards, tmp_path):
    table, fit = wards
    fit.save(tmp_path / "fit.nc")
    loaded = dpjax.load(tmp_path / "fit.nc")
    assert list(loaded.strata) == list(table["ward"]) and "in 3 strata" in repr(loaded)
    np.testing.assert_array_equal(loaded.proportions(), fit.proportions())
    own = fit.log_density(table["x"], strata=table["ward"])
    np.testing.assert_allclose(loaded.log_density(table), own)
    assert own.mean() > fit.log_density(table["x"]).mean() + 0.1
    np.testing.assert_array_equal(loaded.predict(table), fit.partition())
    between = fit.predict_proba([15.0, 15.0], strata=["a", "b $x$"])[:, 0]
    assert between[0] < between[1]
    with pytest.raises(ValueError, match="no stratum 'A', only 'a', "):
        fit.log_density([0.0], strata="A")


def test_many_data_sets_have_their_own_strata(wards, key):
    table, fit = wards
    options = {"family": fit.family, "num_samples": 300, "concentration": 0.01}
    fits = dpjax.fit_mixtures(key, [table, table[:40]], strata="ward", **options)
    assert [own.stratum_names for own in fits] == [fit.stratum_names, ("b $x$",)]
    np.testing.assert_allclose(fits[0].proportions().mean, fit.proportions().mean, atol=0.02)
    assert not fits.samples["opens_table"][1, ..., 40:].any()


def test_the_plotted_density_is_that_of_the_rows_behind_it(wards):
    ax = dpjax.plots.density(wards[1], Figure().subplots(), level=None)
    x, density = ax.lines[0].get_data()
    assert density[x < 15].sum() / density.sum() == pytest.approx(32 / 61, abs=0.02)


@pytest.mark.parametrize("data", [[1.0], [2.0] * 9])
def test_rows_that_do_not_vary(key, wards, data):
    options = {"family": wards[1].family, "num_samples": 200}
    fit = dpjax.fit_mixture(key, data, strata=np.arange(len(data)) % 2, **options)
    np.testing.assert_allclose(fit.proportions().mean, 1)


def test_a_column_of_the_strata_is_not_modelled(wards):
    table = wards[0]
    for strata in ("ward", table["ward"], table["ward"].to_numpy(), list(table["ward"])):
        mixture = mixture_problem(table, wards[1].family, strata=strata).mixture
        assert (mixture.columns, mixture.strata.column) == (("x",), "ward")


@given(st.lists(st.integers(-3, 3) | st.text("ab1", min_size=1, max_size=2), min_size=1))
def test_names_come_back(names):
    found = Stratification.of(names, len(names))
    assert [found.names[code] for code in found.codes] == names
    codes = found.codes_for([*names, None], len(names) + 1)
    assert list(codes) == [*found.codes, len(set(names))]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strata": [0, 1]}, "one entry for each of the 3 rows"),
        ({"strata": ["a", None, "b"]}, "missing in row 1"),
        ({"strata": np.array([1, 2, np.nan])}, "missing in row 2"),
        ({"strata": "site"}, "names no column"),
        ({"stratum_concentration": 2}, "needs strata"),
        ({"strata": [0, 1, 1], "stratum_concentration": 0}, "stratum_concentration must be posit"),
        ({"strata": [0, 1, 1], "discount": 0.2}, "leave out discount"),
        ({"strata": [0, 1, 1], "process": dpjax.FiniteMixture()}, "any other process"),
        ({"strata": [0, 1, 1], "method": "nuts"}, "takes no strata"),
    ],
)
def test_bad_input(key, options, message):
    with pytest.raises(ValueError, match=message):
        dpjax.fit_mixture(key, [1.0, 2.5, 4.1], **options)


@slow
@pytest.mark.parametrize("method", ["collapsed", "slice"])
def test_a_group_that_is_rare_in_one_stratum_is_found_in_both(key, method):
    truth = np.repeat([0, 1, 2, 0, 1, 2], [600, 397, 3, 300, 300, 400])
    data = np.array([[0, 0], [7, 0], [3, 6]])[truth] + np.random.default_rng(1).normal(
        size=(2000, 2)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dpjax.ConvergenceWarning)
        options = {"method": method, "num_chains": 4, "num_samples": 400}
        fit = dpjax.fit_mixture(key, data, strata=np.arange(2000) // 1000, **options)
    found, (_, lower, upper) = fit.partition(), fit.proportions()
    rare = np.bincount(found[-400:]).argmax()
    assert dpjax.adjusted_rand_index(truth, found) > 0.98 and (found[997:1000] == rare).all()
    assert 0 < lower[0, rare] < 0.003 < upper[0, rare] < 0.015


@slow
@pytest.mark.parametrize(("gap", "groups"), [(2.0, 2), (0.0, 1)])
def test_strata_reveal_classes_that_overlap(key, gap, groups):
    rng, strata = np.random.default_rng(2), np.arange(900) % 3
    data = rng.normal(gap * (rng.random(900) < np.array([0.05, 0.5, 0.95])[strata]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dpjax.ConvergenceWarning)
        fit = dpjax.fit_mixture(key, data, strata=strata, method="slice", num_samples=4_000)
    assert fit.summary().num_groups == groups
    if groups > 1:
        _, lower, upper = fit.proportions()
        shares, high = np.array([0.05, 0.5, 0.95]), fit.predict([3.0])[0]
        assert ((lower[:, high] < shares) & (shares < upper[:, high])).all()
