"""The NumPyro distributions, models and kernels."""

import itertools

import exact
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, HMCGibbs
from scipy import stats
from scipy.special import betaln, logsumexp, softmax

import dpjax
from dpjax import models
from dpjax.mixture.truncated import new_places
from dpjax.process.prior import Seating

slow = pytest.mark.slow
DISTRIBUTIONS = [models.StickScores, models.StickBreaking, models.ChineseRestaurant]


@pytest.mark.parametrize("cls", DISTRIBUTIONS)
def test_shapes_support_and_stability(key, cls):
    def evaluate(alpha):
        law = cls(alpha, 20, discount=jnp.array([[0.0], [0.4]]))
        value = law.sample(key, (50,))
        return law.log_prob(jax.lax.stop_gradient(value)), law.support(value)

    alpha = jnp.array([1e-3, 1.0, 1e3])
    log_prob, inside = jax.jit(evaluate)(alpha)
    assert log_prob.shape == (50, 2, 3)
    assert np.isfinite(log_prob).all()
    assert inside.all()
    with pytest.raises(ValueError, match="positive and finite"):
        cls(-1.0, 5)


@pytest.mark.parametrize(("alpha", "sigma"), [(1e-3, 0.0), (2.0, 0.3), (1e3, 0.0)])
def test_scores_are_beta_sticks(key, alpha, sigma):
    law = models.StickScores(alpha, 2, discount=sigma)
    grid = np.linspace(-30, 5, 7_001)
    density = np.exp(law.log_prob(grid[:, None]))
    assert density.sum() * 0.005 == pytest.approx(1, abs=1e-3)
    scores = law.sample(key, (5_000,))
    assert (
        stats.kstest(
            np.ravel(scores), lambda s: np.interp(s, grid, density.cumsum() * 0.005)
        ).pvalue
        > 1e-3
    )
    weights = np.exp(law.log_weights(scores))
    np.testing.assert_allclose(weights.sum(1), 1, rtol=1e-6)
    exact.assert_means(weights[None, :, 0], (1 - sigma) / (1 + alpha), 0.01)
    assert np.isfinite(
        jax.grad(lambda s: law.log_weights(s).sum() + law.log_prob(s))(jnp.array([-40.0]))
    )


def test_the_density_of_weights(key):
    law, weights = models.StickBreaking(2.0, 4, discount=0.3), np.array([0.4, 0.1, 0.3, 0.2])
    left = 1 - np.cumsum(weights) + weights
    expected = stats.beta(0.7, 2 + 0.3 * np.arange(1, 4)).logpdf((weights / left)[:3]) - np.log(
        left[:3]
    )
    assert law.log_prob(weights) == pytest.approx(expected.sum(), abs=1e-4)
    exact.assert_means(np.asarray(law.sample(key, (1, 4_800))), law.mean, 0.01)


def test_the_restaurant(key):
    law, every = models.ChineseRestaurant(1.5, 5, discount=0.3), exact.partitions(5)
    logs = np.array([exact.log_prior(z, 1.5, 0.3) for z in every])
    np.testing.assert_allclose(law.log_prob(every), logs, atol=1e-4)
    exact.assert_means(
        exact.features(np.asarray(law.sample(key, (1, 9_600)))),
        np.exp(logs) @ exact.features(every),
        0.01,
    )
    assert not law.support(np.array([0, 2, 1, 0, 0]))


@pytest.mark.parametrize(
    ("method", "how", "chains"),
    [("collapsed", "sequential", 2), ("collapsed", "vectorized", 8), ("slice", "vectorized", 2)],
)
def test_kernels_under_mcmc(key, method, how, chains):
    data, family, marginal = exact.case("gaussian1")
    kernel = models.MixtureKernel(
        data, family=family, concentration=dist.Gamma(2, 1.5), method=method
    )
    mcmc = MCMC(
        kernel,
        num_warmup=100,
        num_samples=12_000,
        num_chains=chains,
        chain_method=how,
        progress_bar=False,
    )
    mcmc.run(key)
    samples = jax.device_get(mcmc.get_samples(group_by_chain=True))
    expected, alpha = exact.posterior(marginal, 7, stats.gamma(2, scale=1 / 1.5))
    exact.assert_means(exact.features(samples["labels"]), expected, 0.02)
    exact.assert_means(samples["concentration"], alpha, 0.05)


@pytest.mark.slow
def test_the_gibbs_half_of_hmc_gibbs(key):
    y, x = np.array([-1.2, -0.9, 0.1, 1.4, 2.0]), np.array([1.0, -1.0, 0.5, 0.0, 2.0])
    prior = {"mean": np.zeros(1), "kappa": 0.5, "df": 3.0, "scale": np.eye(1)}

    def model():
        slope = numpyro.sample("slope", dist.Normal())
        models.collapsed_mixture("labels", y - slope * x, dpjax.Gaussian(**prior))

    kernel = HMCGibbs(NUTS(model), models.mixture_gibbs(model), ["labels"])
    mcmc = MCMC(kernel, num_warmup=300, num_samples=28_800, progress_bar=False)
    mcmc.run(key)
    grid = np.linspace(-3, 4, 141)
    logs = np.array(
        [
            exact.log_joint(
                lambda r: exact.gaussian_marginal((y - b * x)[r, None], **prior), 5, 1.0
            )
            - b * b / 2
            for b in grid
        ]
    )
    weights, samples = np.exp(logs - logsumexp(logs)), jax.device_get(mcmc.get_samples(True))
    exact.assert_means(
        exact.features(samples["labels"]),
        weights.sum(0) @ exact.features(exact.partitions(5)),
        0.02,
    )
    mean = weights.sum(1) @ grid
    exact.assert_means(samples["slope"], mean, 0.02)
    exact.assert_means(np.abs(samples["slope"] - mean), weights.sum(1) @ np.abs(grid - mean), 0.01)


@pytest.mark.parametrize("sigma", [0.0, 0.25])
def test_new_orders_keep_the_law_of_a_truncation(key, sigma):
    sizes, every = np.array([3, 0, 1, 0, 0]), np.array(list(itertools.permutations(range(5))))
    by_stick = sizes[np.argsort(every)]
    later = sizes.sum() - by_stick.cumsum(1)
    chances = softmax(
        betaln(1 - sigma + by_stick, 0.8 + sigma * np.arange(1, 6) + later)[:, :-1].sum(1)
    )
    start = np.random.default_rng(0).choice(every, 48_000, p=chances)
    move = jax.vmap(lambda coins, old: new_places(coins, Seating(0.8, sigma), sizes, old))
    places = np.asarray(jax.jit(move)(jax.random.uniform(key, start.shape), start))
    assert (places != start).any(1).mean() > 0.1
    expected = chances @ np.eye(5)[every].reshape(-1, 25)
    exact.assert_means(np.eye(5)[places][None], expected, 0.004)


@slow
@pytest.mark.parametrize(("name", "sigma"), [("bernoulli", 0.0), ("poisson", 0.25)])
def test_the_nuts_method_matches_enumeration(key, name, sigma):
    data, family, marginal = exact.case(name)
    options = {"concentration": 0.8, "discount": sigma, "num_chains": 2, "num_samples": 6_000}
    fit = dpjax.fit_mixture(key, data, family=family, method="nuts", truncation=32, **options)
    expected = exact.posterior(marginal, 7, 0.8, sigma)[0]
    exact.assert_means(exact.features(fit.samples["labels"]), expected, 0.012)


@pytest.mark.parametrize("name", ["poisson", pytest.param("gaussian3", marks=slow)])
def test_run_nuts_raises_the_truncation_and_matches_enumeration(key, name, tmp_path):
    data, family, marginal = exact.case(name)

    def counts(data, **process):
        def component(count):
            return dist.Poisson(
                numpyro.sample("rate", dist.Gamma(1.5, 0.4).expand([count, 2]))
            ).to_event(1)

        models.dp_mixture(data, component, **process)

    options = {
        "truncation": 3,
        "num_chains": 2,
        "num_warmup": 400,
        "num_samples": 3_000,
        "concentration": 0.8,
    }
    if name == "poisson":
        run = models.run_nuts(key, counts, data, **options)
    else:
        run = models.run_nuts(key, models.gaussian_mixture, data, family=family, **options)
    assert run.truncation > 3
    exact.assert_means(
        exact.features(run.samples["labels"]), exact.posterior(marginal, 7, 0.8)[0], 0.03
    )
    run.save(tmp_path / "fit.nc")
    loaded = dpjax.load(tmp_path / "fit.nc")
    again = exact.log_evidence(lambda rows: marginal([row % 7 for row in rows]), 8, (0.8, 0.0))
    expected = again - exact.log_evidence(marginal, 7, (0.8, 0.0))  # of a row like the first
    assert loaded.log_density(data[0]) == pytest.approx([expected], abs=0.1)
    assert loaded.groups().equals(run.groups())


@slow
@pytest.mark.parametrize("name", ["student_t_mixture", "gamma_mixture", "beta_mixture"])
def test_ready_models_separate_two_groups(key, name):
    truth = np.arange(80) % 2
    data = (0.15 + 0.65 * truth + np.random.default_rng(0).normal(0, 0.03, 80)) * (
        1 if name == "beta_mixture" else 5
    )
    run = models.run_nuts(
        key, getattr(models, name), data, num_chains=1, num_warmup=300, num_samples=300
    )
    assert dpjax.adjusted_rand_index(dpjax.estimate_partition(run.samples["labels"]), truth) == 1


@slow
def test_random_effects(key):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(30), 4)
    x = rng.normal(size=(120, 1))
    y = 1.5 * x[:, 0] + 4 * (group % 2) + rng.normal(0, 0.5, 120)
    options = {
        "concentration": dist.Gamma(2, 4),
        "num_chains": 1,
        "num_warmup": 300,
        "num_samples": 300,
    }
    samples = models.run_nuts(
        key, models.random_effects_regression, y, x, group, 30, **options
    ).samples
    assert samples["coefficients"].mean() == pytest.approx(1.5, abs=0.15)
    assert (
        dpjax.adjusted_rand_index(dpjax.estimate_partition(samples["labels"]), np.arange(30) % 2)
        == 1
    )
