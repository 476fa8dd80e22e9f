import exact
import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn import metrics

import dpjax
from dpjax.partitions import estimate
from dpjax.partitions.draws import LabelDraws
from dpjax.partitions.losses import named


def noisy_draws(seed, n=7, count=30):
    rng = np.random.default_rng(seed)
    labels = np.tile(rng.integers(3, size=n), (count, 1))
    return np.where(
        rng.random(labels.shape) < rng.uniform(0.2, 0.9), rng.integers(-2, 4, labels.shape), labels
    )


def direct_losses(draws, candidates, loss):
    """From n × n matrices and the definitions."""
    same, theirs = (z[:, :, None] == z[:, None] for z in (candidates, draws))
    if loss == "vi":
        both = np.einsum("cij,dij->cdi", same.astype(float), theirs.astype(float))
        return np.log2(same.sum(2)[:, None] * theirs.sum(2) / both**2).mean((1, 2))
    i, j = np.triu_indices(draws.shape[1], 1)
    own, p = same[:, i, j], theirs.mean(0)[i, j]
    if loss == "binder":
        return np.abs(own - p).mean(1)
    chance = own.sum(1) * p.mean()
    return 1 - (own @ p - chance) / ((own.sum(1) + p.sum()) / 2 - chance)


@pytest.mark.parametrize("loss", ["vi", "binder", "pear"])
@given(st.integers(0, 10**6))
def test_the_search_finds_the_optimum(loss, seed):
    draws = noisy_draws(seed)
    partition = dpjax.estimate_partition(draws, loss=loss)
    found = direct_losses(draws, partition[None], loss)[0]
    assert dpjax.expected_loss(draws, partition, loss=loss) == pytest.approx(found)
    assert found == pytest.approx(direct_losses(draws, exact.partitions(7), loss).min())
    assert (np.diff(np.bincount(partition)) <= 0).all()


@given(st.integers(0, 10**6))
def test_summaries_ignore_the_names_of_labels(seed):
    draws = noisy_draws(seed, 20)
    renamed = 100 - 3 * ((draws + np.arange(30)[:, None]) % 6)
    np.testing.assert_allclose(
        dpjax.coclustering(renamed), (draws[:, :, None] == draws[:, None]).mean(0), atol=1e-6
    )
    np.testing.assert_allclose(dpjax.certainty(renamed, draws[0]), dpjax.certainty(draws, draws[0]))
    assert dpjax.adjusted_rand_index(draws[0], renamed[1]) == pytest.approx(
        metrics.adjusted_rand_score(*draws[:2])
    )


@pytest.mark.parametrize("loss", ["binder", "pear"])
def test_closing_small_clusters_loses_little(loss, monkeypatch):
    """Forty pairs of rows wander among three groups."""
    rng = np.random.default_rng(0)
    wandering = np.repeat(rng.integers(3, size=(200, 40)), 2, 1)
    wandering = np.where(rng.random(wandering.shape) < 0.1, 0, wandering)
    draws = np.hstack([np.tile(np.arange(90) % 3, (200, 1)), wandering])
    best = dpjax.expected_loss(draws, dpjax.estimate_partition(draws, loss=loss), loss=loss)
    monkeypatch.setattr(estimate, "_OPEN_WORK", 0)
    found = dpjax.estimate_partition(draws, loss=loss)
    assert dpjax.expected_loss(draws, found, loss=loss) < 1.02 * best
    assert dpjax.adjusted_rand_index(found[:90], np.arange(90) % 3) == 1


@given(st.integers(0, 10**6), st.sampled_from(["vi", "binder"]))
def test_closed_clusters_change_no_move(seed, loss):
    draws = LabelDraws(noisy_draws(seed, 12)[:, np.arange(15) % 12])
    search, labels = estimate._Search(draws, named(loss)), np.array([0] * 5 + [1, 1, 2, 2, 3, 4, 5])
    current = search._scored(labels, draws.table(labels))
    (joined, left), some = (search._shared_changes(current, np.arange(k)) for k in (6, 1))
    np.testing.assert_allclose(some[0], joined[:, :1], atol=1e-5)
    np.testing.assert_allclose(some[1], left, atol=1e-5)


def test_certainty_and_the_ball():
    usual, other = [0, 0, 0, 1, 1, 1], [4, 4, 2, 2, 2, 2]
    draws = np.array([usual] * 7 + [other] * 2 + [range(6)])
    np.testing.assert_allclose(dpjax.certainty(draws, usual), [1, 1, 0.8, 1, 1, 1])
    ball = dpjax.credible_ball(draws, usual, level=0.85)
    assert ball.radius == pytest.approx(
        direct_losses(np.array([other]), np.array([usual]), "vi")[0]
    )
    assert ball.farthest.tolist() == [1, 1, 0, 0, 0, 0]
    whole = dpjax.credible_ball(draws, usual, level=0.99)
    assert (whole.coarsest.tolist(), whole.finest.max()) == (ball.farthest.tolist(), 5)


def test_the_vellore_draws(vellore):
    draws = np.loadtxt(vellore / "est_grp_label.csv.gz", delimiter=",").T
    authors = np.loadtxt(vellore / "cluster.csv", skiprows=1)
    assert 1 - dpjax.expected_loss(draws, authors, loss="pear") == pytest.approx(0.2193, abs=1e-4)
    assert (
        1 - dpjax.expected_loss(draws, dpjax.estimate_partition(draws, loss="pear"), loss="pear")
        >= 0.2193
    )
    assert dpjax.expected_loss(draws, dpjax.estimate_partition(draws)) <= 2.3212


@pytest.mark.parametrize(
    ("labels", "message"), [([0, 1], "shape"), ([[0.5, 1]], "whole"), ([[np.nan, 1]], "missing")]
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        dpjax.estimate_partition(labels)
