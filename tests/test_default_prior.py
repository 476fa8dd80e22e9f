"""The prior that is set from the data, the search's cuts, and wide tables."""

import exact
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import stats
from scipy.special import gammaln

import dpjax
from dpjax.columns.empirical import Base
from dpjax.columns.pilot import learn_prior
from dpjax.columns.subspace import find_subspace
from dpjax.core.cuts import best_cut
from dpjax.core.moments import Moments

unconverged = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")


def grouped(seed, roots, n=600):
    rng, labels = np.random.default_rng(seed), np.arange(n) % len(roots)
    noise = np.einsum("nij,nj->ni", np.asarray(roots)[labels], rng.normal(size=(n, len(roots[0]))))
    return rng.normal(0, 12, (len(roots), len(roots[0])))[labels] + noise


def test_the_pilots_evidence_is_the_textbooks():
    data, family, marginal = exact.case("gaussian3")
    base = Base(family.mean, family.kappa, family.df, family.scale / family.df)
    labels = np.array([0, 1, 0, 0, 1, 2, 0])
    expected = [marginal(labels == k) + gammaln((labels == k).sum()) for k in range(3)]
    np.testing.assert_allclose(base.log_evidence(Moments.by_label(data, labels)), expected)


def test_the_data_choose_between_shared_own_and_diagonal_shapes():
    roots = np.random.default_rng(0).normal(size=(5, 4, 4)) / 2 + np.eye(4)
    shared, own = learn_prior(grouped(1, roots[[0] * 5])), learn_prior(grouped(1, roots))
    assert own.df < 15 < 150 < shared.df
    whitener = np.linalg.inv(roots[0])
    np.testing.assert_allclose(
        whitener @ shared.scale @ whitener.T / shared.df, np.eye(4), atol=0.2
    )
    plain = learn_prior(grouped(1, [np.eye(12)] * 3, 90))
    assert np.abs(plain.scale / plain.df - np.eye(12))[~np.eye(12, dtype=bool)].max() < 0.03


def test_missing_and_rounded_cells_leave_the_prior_much_as_it_was():
    data = grouped(2, [[[1, 0, 0], [0.8, 0.6, 0], [0, 0, 1]]] * 3)
    holed = np.where(np.random.default_rng(0).random(data.shape) < 0.1, np.nan, data)
    whole, *others = learn_prior(data), learn_prior(holed), learn_prior(np.round(data), 1.0)
    for other in others:
        np.testing.assert_allclose(other.scale / other.df, whole.scale / whole.df, atol=0.25)


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.floats(-6, 6), st.floats(-1e6, 1e6))
def test_units_and_orders_change_nothing(seed, power, shift):
    rng, data = np.random.default_rng(seed), grouped(seed, [np.eye(3)] * 3, 120)
    units, columns = np.array([10**power, -1, 1]), rng.permutation(3)
    moved = ((data + shift) * units)[rng.permutation(120)][:, columns]
    here, there = learn_prior(data), learn_prior(moved)
    back = np.argsort(columns)
    assert (there.df, there.kappa) == pytest.approx((here.df, here.kappa), rel=1e-3)
    scale = there.scale[np.ix_(back, back)] / np.outer(units, units)
    np.testing.assert_allclose(scale / there.df, here.scale / here.df, atol=1e-3)


@pytest.mark.parametrize("rotated", [False, True])
def test_a_cut_finds_the_one_direction_that_matters(rotated):
    rng, truth = np.random.default_rng(0), np.arange(2_000) % 3 == 0
    points = rng.normal(size=(2_000, 12)) + 8 * np.outer(truth, np.eye(12)[0])
    points = points @ rng.normal(size=(12, 12)) if rotated else points
    assert dpjax.adjusted_rand_index(best_cut(points), truth) > 0.99


@unconverged
@pytest.mark.slow
def test_many_tight_groups_are_found_under_a_prior_that_insists_on_them(key):
    truth = np.arange(3_000) % 25
    data = 9.0 * np.column_stack(np.divmod(truth, 5)) + np.random.default_rng(0).normal(
        size=(3_000, 2)
    )
    fit = dpjax.fit_mixture(key, data, num_chains=1, num_samples=40)
    assert fit.family.df > 100
    assert dpjax.adjusted_rand_index(fit.partition(), truth) > 0.999


def wide_table(n=240, d=90):
    rng, truth = np.random.default_rng(0), np.arange(n) % 3
    data = rng.normal(size=(n, 2)) @ rng.normal(size=(2, d)) + rng.normal(size=(n, d))
    return data + rng.normal(size=(3, d))[truth], truth


def test_the_subspace_holds_the_factors_and_a_column_that_stands_alone():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(300, 200))
    assert find_subspace(noise)[2].shape == (200, 0)
    noise[:100, 7] += 8
    assert np.square(find_subspace(noise)[2][7]).sum() == pytest.approx(1)
    _, deviations, basis = find_subspace(wide_table()[0])
    assert basis.shape == (90, 4)
    np.testing.assert_allclose(deviations, 1, atol=0.25)


@pytest.mark.parametrize("method", ["collapsed", pytest.param("slice", marks=pytest.mark.slow)])
def test_low_rank_clusters_match_enumeration(key, method):
    rng, (scores, inner, marginal) = np.random.default_rng(0), exact.case("gaussian1", 8)
    basis, rest = np.array([[0.6], [0.0], [0.8]]), np.array([[0.8, 0, -0.6], [0, 1, 0]])
    other, noise = rng.normal(size=(8, 2)), np.array([1.0, 5.0, 0.1])
    data = 3 + noise * (scores @ basis.T + other @ rest)
    family = dpjax.LowRankGaussian(centre=3, noise=noise, basis=basis, scores=inner)
    fit = dpjax.fit_mixture(key, data[:7], family=family, method=method)
    exact.assert_means(exact.features(fit.samples["labels"]), exact.posterior(marginal, 7)[0], 0.03)
    with_new, without = (np.logaddexp.reduce(exact.log_joint(marginal, n, 1.0)) for n in (8, 7))
    expected = with_new - without + stats.norm.logpdf(other[7]).sum() - np.log(noise).sum()
    assert fit.log_density(data[7:]) == pytest.approx(expected, abs=0.04)


@unconverged
@pytest.mark.slow
def test_a_wide_correlated_table_has_its_groups(key, tmp_path):
    data, truth = wide_table()
    dpjax.fit_mixture(key, data, num_chains=2, num_samples=60).save(tmp_path / "fit.nc")
    fit = dpjax.load(tmp_path / "fit.nc")
    assert isinstance(fit.family, dpjax.LowRankGaussian)
    assert dpjax.adjusted_rand_index(fit.partition(), truth) == 1
    means = fit.group_draws()[fit.partition()[0]]["mean"].mean(0)
    np.testing.assert_allclose(means, data[truth == 0].mean(0), atol=0.45)
    drawn = fit.sample_predictive(key, 4_000)  # a few are from new clusters, which may lie anywhere
    np.testing.assert_allclose(
        stats.iqr(drawn, 0, (10, 90)), stats.iqr(data, 0, (10, 90)), rtol=0.2
    )
