import exact
import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from conftest import reference_model
from scipy.special import logsumexp, softmax

import dpjax
from dpjax.results.diagnostics import mcse


@pytest.fixture(scope="module")
def galaxies():
    data, family = reference_model("galaxies")
    return dpjax.sweep_mixture(
        jax.random.key(0), data, np.geomspace(0.02, 12, 9), family=family, num_chains=32
    )


@pytest.mark.parametrize("sigma", [0.0, 0.3])
def test_evidence_and_means_match_enumeration(key, sigma):
    data, family, marginal = exact.case("gaussian1", 8)
    sweep = dpjax.sweep_mixture(
        key, data, [10.0, 0.1, 1.0], family=family, discount=sigma, num_samples=4_000
    )
    grid = np.array([10.0, 0.1, 1.0, 0.3, 4.0])
    logs = exact.log_joint(marginal, 8, grid, sigma)
    evidence, (value, error) = logsumexp(logs, 0), sweep.evidence(grid)
    assert error.max() < 0.0125
    np.testing.assert_array_less(np.abs(value - evidence + evidence[:3].max()), 4 * error + 1e-9)
    if sigma:
        value, error = sweep.evidence(grid, absolute=True)
        np.testing.assert_array_less(np.abs(value - evidence), np.minimum(4.5 * error, 0.05))
        np.testing.assert_array_equal(sweep.log_evidence(grid, absolute=True), value)
    labels, every = sweep.samples["labels"], exact.partitions(8)
    for quantity, values in (
        ("num_clusters", every.max(1) + 1),
        (labels[..., 0] == labels[..., 1], every[:, 1] == 0),
    ):
        value, error = sweep.posterior_mean(quantity, grid)
        np.testing.assert_array_less(np.abs(value - values @ softmax(logs, 0)), 4 * error)
        assert error.max() < 0.02


def test_the_posterior_of_the_concentration_matches_a_fit_that_learns_it(galaxies, key):
    data, family = reference_model("galaxies")
    draws = dpjax.fit_mixture(key, data, family=family, concentration=dist.Gamma(2, 4)).samples[
        "concentration"
    ]
    posterior = galaxies.concentration_posterior(dist.Gamma(2, 4))
    assert (
        abs(posterior.mean.value - draws.mean())
        < 4 * np.hypot(posterior.mean.mcse, mcse(draws))
        < 0.05
    )
    np.testing.assert_allclose(
        [posterior.lower, posterior.upper], np.quantile(draws, [0.025, 0.975]), rtol=0.06
    )


def test_a_chain_depends_only_on_its_seed_cell_and_index(galaxies, key):
    data, family = reference_model("galaxies")
    alone = dpjax.fit_mixture(
        key,
        data,
        family=family,
        concentration=galaxies.concentrations[4],
        num_chains=5,
        num_samples=300,
    )
    np.testing.assert_array_equal(
        alone.samples["num_clusters"], galaxies.samples["num_clusters"][4, :5, :300]
    )


def test_a_gap_names_the_value_to_add(key):
    data, family = reference_model("galaxies")
    with pytest.warns(dpjax.ConvergenceWarning, match="add 3.46"):
        dpjax.sweep_mixture(key, data, [1, 12], family=family).log_evidence()
    apart = dpjax.sweep_mixture(key, data, [0.01, 100], family=family)
    with pytest.raises(ValueError, match=r"add 1\."):
        apart.log_evidence()
    assert "log_evidence" not in apart.summary()


@pytest.mark.slow
def test_values_that_cannot_be_pooled_each_have_their_own_evidence(key):
    data, family, marginal = exact.case("gaussian1", 7)
    sweep = dpjax.sweep_mixture(key, data, [1e-4, 1e4], family=family)
    assert not sweep.can_pool
    expected = logsumexp(exact.log_joint(marginal, 7, sweep.concentrations), 0)
    np.testing.assert_allclose(sweep.log_evidence(absolute=True), expected, atol=0.05)


def test_saving_and_loading(galaxies, tmp_path):
    galaxies.save(tmp_path / "sweep.nc")
    loaded = dpjax.load(tmp_path / "sweep.nc")
    np.testing.assert_equal(loaded.samples, galaxies.samples)
    np.testing.assert_array_equal(loaded.log_evidence([0.5]), galaxies.log_evidence([0.5]))
    assert galaxies.to_datatree()["posterior"]["num_clusters"].dims == (
        "concentration",
        "chain",
        "draw",
    )


@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
@pytest.mark.slow
def test_a_growth_sweep_holds_each_value_s_own_fit(key, tmp_path):
    columns = dpjax.simulate_growth(key, 12)[:3]
    options = {"knots": "fixed", "num_chains": 2, "num_warmup": 32, "num_samples": 96}
    dpjax.sweep_growth(key, *columns, [0.5, 1.0], **options).save(tmp_path / "sweep.nc")
    alone = dpjax.fit_growth(key, *columns, concentration=1.0, **options)
    np.testing.assert_equal(dpjax.load(tmp_path / "sweep.nc")[1].samples, alone.samples)
    with pytest.raises(ValueError, match=r"no absolute evidence; compare such fits by loo"):
        dpjax.load(tmp_path / "sweep.nc").log_evidence(absolute=True)


def test_a_repeated_value_is_an_error(key):
    with pytest.raises(ValueError, match="twice"):
        dpjax.sweep_mixture(key, [1.0, 2.0], [1, 1])
