"""Large data, and the variational methods."""

import dataclasses

import exact
import jax
import numpy as np
import optax
import pytest
from scipy.special import betaln

import dpjax
from dpjax.families import host
from dpjax.mixture.api import mixture_problem
from dpjax.samplers.search import Search
from experiments.data import blobs

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
ari = dpjax.adjusted_rand_index
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("seed", "groups", "rare"),
    [
        (101, 12, 0.005),
        *(
            pytest.param(s, g, r, marks=slow)
            for s in (102, 103)
            for g, r in [(12, 0), (40, 0), (12, 0.005)]
        ),
    ],
)
def test_every_chain_finds_the_groups_within_100_sweeps(key, seed, groups, rare):
    data, truth, best = blobs(seed, 100_000, 8, groups, rare)
    fit = dpjax.fit_mixture(key, data, num_warmup=92, num_samples=8)
    assert fit.method == "slice"
    assert fit.partition().max() + 1 == groups
    for labels in (fit.partition(), *fit.samples["labels"][:, -1]):
        assert ari(labels, truth) > ari(best, truth) - 0.01


@pytest.mark.slow
def test_the_slice_sampler_finds_the_groups_without_the_search(key):
    """One chain starts with all rows together, and one with the rows dealt out at random."""
    data, truth, best = blobs(105, 10_000, 4, 5)
    family = dpjax.Gaussian(mean=np.zeros(4), kappa=0.01, df=6, scale=6 * np.eye(4))
    kernel, counts = dpjax.kernels.slice(family), np.array([1, 12], np.int32)
    labels = np.random.default_rng(0).integers(counts[:, None], size=(2, 10_000), dtype=np.int32)
    state = dataclasses.replace(
        kernel.init(key, data, num_chains=2), labels=labels, num_clusters=counts
    )
    state, info = jax.lax.scan(lambda s, k: kernel.step(k, s), state, jax.random.split(key, 600))
    assert not info.overflow.any()
    for own in np.asarray(state.labels):
        assert ari(own, truth) > ari(best, truth) - 0.02


@pytest.mark.parametrize("seed", range(3))
def test_float32_is_used_only_where_it_resolves_the_groups(seed):
    data, truth, _ = blobs(seed, 200_000, 16, 20)
    for spacing, dtype in ((0, np.float32), (3_000, np.float64)):
        problem = mixture_problem(data + spacing * truth[:, None])
        assert problem.model().x.dtype == dtype


@pytest.mark.parametrize("batch_size", [None, 4_096])
def test_the_variational_fit_of_large_data(key, batch_size):
    data, truth, best = blobs(104, 100_000, 8, 12)
    fit = dpjax.fit_mixture(key, data, method="variational", batch_size=batch_size)
    assert fit.samples["num_clusters"].max() == 12
    assert ari(fit.partition(), truth) > ari(best, truth) - 0.01
    assert "approximate" in str(fit.summary())


@pytest.mark.parametrize(
    "name", ["gaussian3", "diagonal", "poisson", "categorical", "regression", "overlapping"]
)
def test_the_bound_never_falls_and_is_a_bound(name):
    data, family, marginal = exact.case("gaussian3" if name == "overlapping" else name)
    if name == "overlapping":
        data, family = blobs(1, 3_000, 2, 6)[0], None
    problem = mixture_problem(data, family, dpjax.PitmanYor(1.0, 0.1), "variational")
    bound, rng = problem.bound, np.random.default_rng(0)
    search, labels = Search(bound, 1.0, bound.everything), rng.permutation(len(data))[None] % 4
    q = search.ascend(host.cluster_statistics(bound.family, bound.x, labels), 1)
    bounds = [q.bound]
    for _ in range(30):
        bounds.append((q := search.ascend(q.stats, 1)).bound)
    bounds += [(q := search.improve(rng, q)).bound, search.converge(q).bound]
    assert np.diff(bounds).min() > -1e-7
    assert bounds[-1] > bounds[0]
    if name == "categorical":  # it has no constant left out
        evidence = np.logaddexp.reduce(exact.log_joint(marginal, 7, 1.0, 0.1))
        one_component = marginal(slice(None)) + betaln(7.9, 1.1) - betaln(0.9, 1.1)
        assert one_component - 1e-6 < bounds[-1] < evidence


@slow
@pytest.mark.parametrize("seeds", [1, 5])
def test_svi_predicts_as_well_as_gibbs(key, seeds):
    data = blobs(5, 12_000, 2, 6)[0]
    gibbs = dpjax.fit_mixture(key, data[:10_000], num_samples=400).log_density(data[10_000:]).mean()
    for seed in range(seeds):
        fit = dpjax.fit_mixture(jax.random.key(seed), data[:10_000], method="svi")
        assert fit.log_density(data[10_000:]).mean() > gibbs - 0.02


@slow
@pytest.mark.parametrize("name", ["diagonal", "poisson", "categorical", "regression"])
def test_svi_takes_every_family_and_any_optimizer(key, name):
    data, family, _ = exact.case(name)
    gibbs = dpjax.fit_mixture(key, data, family=family).log_density(data).mean()
    fit = dpjax.fit_mixture(
        key, data, family=family, method="svi", optimizer=optax.lion(3e-3), batch_size=5
    )
    assert fit.log_density(data).mean() == pytest.approx(gibbs, abs=0.5)


@slow
@pytest.mark.parametrize(("n", "d", "groups"), [(20_000, 8, 200), (3_000, 300, 5)])
def test_many_groups_and_many_columns(key, n, d, groups):
    data, truth, best = blobs(7, n, d, groups)
    assert ari(dpjax.fit_mixture(key, data).partition(), truth) > ari(best, truth) - 0.02


@slow
def test_heavy_ties_in_large_data(key):
    truth = np.arange(200_000) % 2
    data = np.column_stack([truth, 1e9 + 5.0 * truth])
    assert ari(dpjax.fit_mixture(key, data, num_samples=50).partition(), truth) == 1
