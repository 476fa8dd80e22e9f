"""The public kernels, under JAX's transformations."""

import exact
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC
from scipy import stats

import dpjax
from dpjax.core import device

SIZES = {"collapsed": (32, 1_500), "slice": (2, 24_000)}


def draws(key, kernel, data, chains, length):
    """The states' labels and parameters, and the steps' reports, as (chain, draw, ...)."""

    def sweep(state, key):
        state, info = kernel.step(key, state)
        return state, (state.labels, state.learned, info)

    start = kernel.init(jax.random.fold_in(key, 1), data, num_chains=chains)
    found = jax.lax.scan(sweep, start, jax.random.split(key, length + 50))[1]
    return jax.tree.map(lambda a: a[50:].swapaxes(0, 1), found)


@pytest.mark.parametrize("method", SIZES)
def test_vmap_over_keys_data_concentration_and_prior(key, method):
    data, family, _ = exact.case("gaussian1")
    tables, alphas, kappas = np.stack([data, 1.5 * data[::-1] - 4]), [0.5, 3.0], [0.4, 2.0]

    def one(key, data, alpha, kappa):
        own = dpjax.Gaussian(mean=family.mean, kappa=kappa, df=family.df, scale=family.scale)
        kernel = getattr(dpjax.kernels, method)(own, dpjax.PitmanYor(alpha, 0.1), max_clusters=48)
        return draws(key, kernel, data, *SIZES[method])

    arguments = jax.random.split(key), tables, jnp.array(alphas), jnp.array(kappas)
    labels, _, info = jax.device_get(jax.jit(jax.vmap(one))(*arguments))
    assert not info.overflow.any()
    for own, x, alpha, kappa in zip(labels, tables, alphas, kappas, strict=True):
        prior = family.mean, kappa, family.df, family.scale
        expected, _ = exact.posterior(
            lambda r: exact.gaussian_marginal(x[r], *prior), 7, alpha, 0.1
        )
        exact.assert_means(exact.features(own), expected, 0.02)
    assert all(0.01 < info.acceptance[name].mean() < 0.9 for name in ("split_merge", "gibbs"))


@pytest.mark.parametrize(("method", "name"), [("collapsed", "bernoulli"), ("slice", "poisson")])
def test_a_traced_finite_mixture(key, method, name):
    data, family, marginal = exact.case(name)

    def one(data, rate, weight):
        process = dpjax.FiniteMixture(dist.Poisson(rate), weight)
        return draws(key, getattr(dpjax.kernels, method)(family, process), data, *SIZES[method])

    labels = np.asarray(jax.jit(one)(data, 2.5, 0.7)[0])
    expected, _ = exact.finite_posterior(marginal, 7, stats.poisson(2.5), 0.7)
    exact.assert_means(exact.features(labels), expected, 0.02)


@pytest.mark.slow
def test_a_kernel_is_an_argument_and_learns_its_concentration(key):
    data, family, marginal = exact.case("regression")
    kernel = dpjax.kernels.collapsed(family, dpjax.PitmanYor(dist.Gamma(2, 1.5)))
    run = jax.jit(draws, static_argnums=(3, 4))
    labels, learned, info = jax.device_get(run(key, kernel, data, 32, 1_500))
    expected, alpha = exact.posterior(marginal, 7, stats.gamma(2, scale=1 / 1.5))
    exact.assert_means(exact.features(labels), expected, 0.02)
    exact.assert_means(learned["concentration"], alpha, 0.05)
    assert 0.2 < info.acceptance["process"].mean() < 0.9


@pytest.mark.parametrize("method", SIZES)
def test_a_chain_that_lacks_slots_says_so_and_stays(key, method):
    data, family, _ = exact.case("gaussian1", 40)
    kernel = getattr(dpjax.kernels, method)(family, dpjax.PitmanYor(500.0), max_clusters=8)
    start = kernel.init(key, data, num_chains=2)
    state, info = kernel.step(key, start)
    assert info.overflow.all()
    np.testing.assert_array_equal(state.labels, start.labels)


def test_what_cannot_be_traced_names_the_remedy(key):
    with pytest.raises(TypeError, match=r"dpjax\.kernels"):
        jax.jit(lambda data: dpjax.fit_mixture(key, data))(jnp.arange(5.0))
    with pytest.raises(TypeError, match=r"dpjax\.kernels"):
        jax.vmap(lambda key: dpjax.fit_mixture(key, [1, 2]))(jax.random.split(key))
    with pytest.raises(ValueError, match="give the family its mean, scale"):
        dpjax.kernels.collapsed(dpjax.Gaussian(kappa=1))


@pytest.mark.parametrize("method", [pytest.param("collapsed", marks=pytest.mark.slow), "slice"])
def test_mcmc_goes_on_after_its_warmup_from_starts_that_differ(key, method):
    kernel = dpjax.models.MixtureKernel(dpjax.datasets.load("galaxies"), method=method)
    starts = kernel.init(jax.random.split(key, 8), 0, None, (), {}).z["labels"]
    assert len({tuple(np.sort(np.bincount(labels))) for labels in starts}) >= 6
    mcmc = MCMC(kernel, num_warmup=20, num_samples=30, progress_bar=False)
    mcmc.warmup(key)
    found = []
    for seed in (1, 2, 1):
        mcmc.run(jax.random.key(seed))
        found.append(np.asarray(mcmc.get_samples()["labels"]))
    assert (found[0] == found[2]).all()
    assert (found[0] != found[1]).any()
    mcmc.post_warmup_state = mcmc.last_state
    mcmc.run(mcmc.post_warmup_state.rng_key)
    assert mcmc.last_state.sweep == 80
    assert (mcmc.get_samples()["labels"] != found[2]).any()


def test_mcmc_gives_the_number_of_components(key):
    data, family, marginal = exact.case("gaussian1")
    process = dpjax.FiniteMixture(dist.Poisson(2.5), 0.7)
    kernel = dpjax.models.MixtureKernel(data, family=family, process=process)
    mcmc = MCMC(kernel, num_warmup=50, num_samples=24_000, progress_bar=False)
    mcmc.run(key)
    samples = jax.device_get(mcmc.get_samples(group_by_chain=True))
    counts, law = (
        samples["num_components"],
        exact.finite_posterior(marginal, 7, stats.poisson(2.5), 0.7)[1],
    )
    exact.assert_means(counts[..., None] == np.arange(1, 11), law[:10], 0.02)
    assert (counts >= samples["num_clusters"]).all()


@pytest.mark.parametrize("method", SIZES)
def test_the_accelerators_form_lowers_under_vmap(key, method):
    data, family, _ = exact.case("gaussian1")
    kernel = getattr(dpjax.kernels, method)(family, dpjax.FiniteMixture())
    with device.wide(True):
        step = jax.jit(jax.vmap(lambda x: kernel.step(key, kernel.init(key, x, num_chains=2))))
        text = jax.export.export(step, platforms=["cuda"])(np.stack([data, data])).mlir_module()
    assert "callback" not in text
