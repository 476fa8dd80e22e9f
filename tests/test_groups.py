"""The default partition, joining clusters, and what is built on the groups."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy import stats

import dpjax
from dpjax.partitions import groups, joining, separation, uncertainty
from dpjax.results import comparison
from dpjax.results.groups import well_matched
from experiments.data import blobs

unconverged = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")


def count(labels):
    return int(labels.max()) + 1


@pytest.mark.parametrize(("gap", "expected"), [(2.3, 1), (3.0, 2)])
def test_two_gaussians_part_where_the_halves_of_one_would(gap, expected):
    """That is at a gap of 2 × 1.324 deviations, in whichever direction and units."""
    rng, labels = np.random.default_rng(0), np.arange(8_000) % 2
    points = rng.normal(size=(8_000, 3)) + gap * labels[:, None] * [1, 0, 0]
    points = joining.in_few_columns(points @ rng.normal(size=(3, 3)) * [1e-6, 1, 1e6] + 1e7)
    assert count(joining.joined(points, labels)) == expected


def test_a_tail_is_joined_but_a_small_group_and_an_outlier_are_not():
    rng, sizes = np.random.default_rng(0), [3_000, 200, 100, 1]
    labels = np.repeat(range(4), sizes)
    points = rng.normal(np.repeat([0, 3.6, -7, 500], sizes), np.repeat([1, 1.5, 1, 1], sizes))
    found = joining.joined(points[:, None], labels)
    assert found[np.cumsum(sizes) - 1].tolist() == [0, 0, 1, 2]


def test_three_far_galaxies_are_not_taken_for_a_tail(key):
    fit = dpjax.fit_mixture(key, dpjax.datasets.load("galaxies"))
    expected = np.array([1, 0, 2])[np.digitize(fit.data[:, 0], [12_000, 30_000])]
    np.testing.assert_array_equal(fit.partition(), expected)


def test_a_broad_cluster_is_shared_out_among_the_groups_before_it():
    rng, labels = np.random.default_rng(0), np.arange(4_000) % 4
    points = rng.normal(np.array([-5, 0, 5, 0])[labels], np.array([0.5, 0.5, 0.5, 5])[labels])
    found = joining.joined(points[:, None], labels)
    assert dpjax.adjusted_rand_index(found, np.digitize(points, [-2.5, 2.5])) > 0.97
    behind = joining.behind(points[:, None], labels[None])
    assert uncertainty.matches([labels], found, behind).tolist() == [0, 1, 2, -1]


def test_a_background_that_holds_a_whole_group_still_stands_for_none():
    """In the second draw it has the third group, and would draw the others' outskirts to that."""
    rng, first = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [300, 300, 400, 600])
    points = rng.normal(np.array([-3, 0, 3, 1])[first], np.array([0.3, 0.3, 0.3, 4])[first])[
        :, None
    ]
    draws, found = np.stack([first, np.minimum(first, 2)]), np.digitize(points[:, 0], [-1.5, 1.5])
    matches = uncertainty.matches(draws, found, joining.behind(points, draws))
    assert matches.tolist() == [0, 1, 2, -1, 0, 1, -1]


@pytest.mark.parametrize("share", [0.5, 0.2, 0.01])
def test_the_bar_starts_from_a_cut_gaussian(share):
    pieces = [
        stats.truncnorm(*ends) for ends in np.sort([[-9, 9], [stats.norm.ppf(share)] * 2], 0).T
    ]
    expected = abs(pieces[0].mean() - pieces[1].mean()) / (pieces[0].std() + pieces[1].std())
    assert separation.of_a_cut(np.array([share])) == pytest.approx(expected)


def test_classes_that_differ_in_spread_stay_apart_but_the_shells_of_one_do_not():
    rng, labels = np.random.default_rng(0), np.arange(2_000) % 2
    noise = rng.normal(size=(2_000, 20))
    np.testing.assert_array_equal(joining.joined(noise * (1 + labels[:, None]), labels), labels)
    heavy = noise / np.sqrt(rng.chisquare(4, (2_000, 1)))
    shells = np.square(heavy).sum(1) * rng.lognormal(0, 0.3, 2_000)
    assert count(joining.joined(heavy, np.digitize(shells, np.quantile(shells, [0.5, 0.9])))) == 1


@pytest.mark.parametrize(("width", "expected"), [(1, 1), (1.8, 2)])
def test_a_difference_in_width_across_the_gap_counts(width, expected):
    rng, labels = np.random.default_rng(0), np.arange(2_000) % 2
    points = rng.normal(size=(2_000, 4)) * np.array([[1] * 4, [1] + [width] * 3])[labels]
    assert count(joining.joined(points + 2.4 * labels[:, None] * np.eye(4)[0], labels)) == expected


def test_lumps_in_a_skewed_tail_are_joined():
    """The tail is cut at its widest gap, as a draw would cut it."""
    found = []
    for seed in range(40):
        points = np.sort(np.random.default_rng(seed).lognormal(size=300))
        cuts = [120, 220, 270, 286 + np.diff(points[285:297]).argmax()]
        found.append(count(joining.joined(points[:, None], np.digitize(np.arange(300), cuts))))
    assert found.count(1) >= 36


def test_few_rows_cut_in_many_columns_are_mostly_joined():
    tables = np.random.default_rng(0).normal(size=(40, 60, 12))
    found = [count(joining.joined(points, (points[:, 0] > 0).astype(int))) for points in tables]
    assert found.count(1) >= 28


def test_the_tiles_of_long_groups_are_joined():
    """Each of ten takes five clusters, which are better separated than a Gaussian's halves."""
    rng, truth, along = np.random.default_rng(0), np.arange(3_000) % 10, np.arange(3_000) / 600
    points = rng.normal(size=(3_000, 16)) + 3 * along[:, None] * np.eye(16)[0]
    shapes, means = np.eye(16) + rng.normal(0, 0.15, (10, 16, 16)), rng.normal(0, 12, (10, 16))
    points = np.einsum("nij,nj->ni", shapes[truth], points) + means[truth]
    np.testing.assert_array_equal(joining.joined(points, 5 * truth + along.astype(int)), truth)


def test_many_small_groups_of_one_shape_do_not_chain():
    rng, labels = np.random.default_rng(0), np.arange(240) % 30
    points = rng.normal(0, 2.5, (30, 9))[labels] + rng.normal(size=(240, 9))
    assert dpjax.adjusted_rand_index(joining.joined(points, labels), labels) > 0.95


@given(st.integers(0, 10**6), st.integers(2, 30), st.integers(1, 6))
def test_settled_groups_are_few_firm_and_most_probable(seed, n, most):
    rng = np.random.default_rng(seed)
    centre = rng.integers(most, size=n)
    draws = np.where(rng.random((41, n)) < 0.3, rng.integers(most + 2, size=(41, n)), centre)
    found = groups.settled(draws, np.arange(n))
    assert count(found) <= np.median([len(set(draw)) for draw in draws])
    assert (np.diff(np.bincount(found)) <= 0).all()
    assert dpjax.certainty(draws, found).min() >= 1 / count(found) - 0.1


def test_a_row_of_which_little_is_known_is_no_group():
    rng, truth = np.random.default_rng(0), np.repeat([0, 1, 2], 10)
    draws = np.column_stack([np.tile(truth, (300, 1)), rng.choice(3, 300, p=[0.3, 0.3, 0.4])])
    start = dpjax.estimate_partition(draws, loss="binder")
    assert count(start) == 4
    found = groups.settled(draws, start)
    assert count(found) == 3
    assert found[-1] == found[-2]


def test_a_group_needs_enough_draws_for_an_interval():
    draw = np.repeat(np.arange(100), 3)
    matches = np.tile([0, 1, -1], 100)
    matches[1:60:3], matches[2] = 2, 3
    np.testing.assert_array_equal(well_matched(matches, draw), np.isin(matches, [0, 1, 2]))


@pytest.fixture(scope="module")
def skewed():
    """A skewed group, a plain one near it, a far one, and two stray rows; and a column of noise."""
    rng, truth = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [130, 70, 48, 2])
    signal = np.choose(
        truth, [rng.lognormal(0, 0.7, 250), *rng.normal([[-5], [-30], [900]], 1, (3, 250))]
    )
    table = pd.DataFrame({"signal": signal, "noise": rng.normal(size=250)})
    return dpjax.fit_mixture(jax.random.key(0), table, num_chains=32, num_samples=400), truth


@unconverged
def test_groups_strays_and_prediction_agree(skewed):
    fit, truth = skewed
    np.testing.assert_array_equal(fit.partition(), truth)
    np.testing.assert_array_equal(fit.predict(fit.data), truth)
    assert count(fit.partition(loss="binder")) > 4
    assert fit.summary().headline.startswith("3 groups and 2 stray rows")
    np.testing.assert_array_equal(fit.certainty(), (fit.matched_draws() == truth).mean(0))
    assert fit.relevance()["signal"] > 0.85
    assert fit.relevance()["noise"] < 0.05


@unconverged
def test_coarser_and_finer_groups_survive_a_file(skewed, tmp_path):
    fit, truth = skewed
    fit.regroup(num_groups=2).save(tmp_path / "fit.nc")
    coarse = dpjax.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(coarse.partition(), np.maximum(truth - 1, 0))
    assert set(coarse.groups()["group"]) == {0, 1, 2}
    assert fit.regroup(num_groups=4).summary().num_groups == 4
    np.testing.assert_array_equal(fit.regroup(loss="vi").partition(), fit.partition(loss="vi"))
    np.testing.assert_array_equal(
        fit.partition(loss="vi"), dpjax.estimate_partition(fit.label_draws, loss="vi")
    )
    with pytest.raises(ValueError, match="not both"):
        fit.regroup(loss="vi", num_groups=2)


def test_with_sure_groups_a_comparison_is_the_usual_one():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    values = rng.normal(labels / 2)
    values[:2] = np.nan
    found = comparison.compare(labels[None], 2, values, 0.9)
    test = stats.ttest_ind(values[labels == 1], values[labels == 0], nan_policy="omit")
    np.testing.assert_allclose(
        found.contrasts.loc[0, ["lower", "upper"]], test.confidence_interval(0.9), atol=0.02
    )
    np.testing.assert_allclose(found.means["mean"], np.nanmean(values.reshape(-1, 2), 0))


@unconverged
def test_a_comparison_widens_with_doubt_and_takes_text(skewed):
    fit, truth = skewed
    sure = fit.compare(truth == 1).means
    labels = fit.samples["labels"].copy()
    labels[::4, :, :30] = labels[::4, :, 140:141]
    labels = np.apply_along_axis(lambda own: np.unique(own, return_inverse=True)[1], -1, labels)
    doubtful = dataclasses.replace(fit, samples=fit.samples | {"labels": labels})
    unsure = doubtful.compare(truth == 1, corrected=False)
    assert unsure.means["lower"][1] < 0.75 < 0.9 < sure["lower"][1] < sure["upper"][1]
    shares = fit.compare(np.where(truth == 2, "far", "near")).means.set_index(["category", "group"])
    assert shares.loc[("far", 2), "mean"] == pytest.approx(1, abs=0.01)
    with pytest.raises(ValueError, match=r"shape \(250,\)"):
        fit.compare([1, 2])


@unconverged
def test_the_command_reports_the_groups_that_are_asked_for(skewed, run, tmp_path):
    fit, truth = skewed
    pd.DataFrame(fit.data, columns=fit.columns).to_csv("table.csv", index=False)
    short = "mixture", "table.csv", "--num-chains", 32, "--num-samples", 100
    printed = run(*short, "--num-groups", 2, "--out", "two")
    assert "2 groups, of 200 and 48, apart from 2 stray rows" in printed
    np.testing.assert_array_equal(
        pd.read_csv("two/clusters.csv")["cluster"], np.maximum(truth - 1, 0)
    )
    run(*short, "--loss", "binder", "--out", "binder")
    expected = dpjax.load("binder/fit.nc").partition(loss="binder")
    np.testing.assert_array_equal(pd.read_csv("binder/clusters.csv")["cluster"], expected)


def test_far_groups_are_no_reason_to_join_a_pair():
    data, _, best = blobs(7, 20_000, 8, 200)
    assert dpjax.adjusted_rand_index(joining.joined(data, best), best) > 0.99


@pytest.mark.parametrize("num_groups", [None, 2])
def test_draws_are_joined_together_as_they_are_alone(num_groups):
    rng = np.random.default_rng(0)
    points = rng.standard_t(3, (200, 2)) + 6 * (np.arange(200) % 3)[:, None]
    centres = [points[rng.choice(200, count)] for count in (1, 2, 5, 9, 20, 180)]
    draws = np.stack([np.square(points[:, None] - own).sum(2).argmin(1) for own in centres])
    draws[3, rng.choice(200, 40)] = 9  # a background
    together = joining.joined(points, draws, num_groups)
    np.testing.assert_array_equal(together, [joining.joined(points, z, num_groups) for z in draws])
    assert together[4].max() + 1 < 20
