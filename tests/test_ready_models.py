"""The ready NumPyro models: their units, their strata, and the fit that `run_nuts` returns."""

import functools

import exact
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas
import pytest
from matplotlib.figure import Figure
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, HMCGibbs
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import dpjax
from dpjax import models
from dpjax.mixture.strata import Stratification
from dpjax.models.components import Form, Observed
from dpjax.models.strata import DirichletScores

slow = pytest.mark.slow
STRATA = np.array([0, 1, 0, 0, 2, 1, 1])
ROWS = np.random.default_rng(0).normal(size=(12, 2))[[*range(12), 3, 3]]  # one is tied


def evaluated(model, *args, traced=False, **options):
    """The log likelihood and the sites, at some values of the latent ones."""

    def value(site):
        if site["type"] == "sample" and not site["is_observed"]:
            normals = np.random.default_rng(len(site["name"])).normal(0, 0.7, site["fn"].shape())
            return jnp.asarray(normals if normals.ndim else abs(normals))

    def run(*args):
        trace = handlers.trace(handlers.substitute(model, None, value)).get_trace(*args, **options)
        terms = [s["fn"].log_prob(s["value"]) for s in trace.values() if s.get("is_observed")]
        return sum(terms), {name: site["value"] for name, site in trace.items()}

    return jax.device_get(jax.jit(run)(*args) if traced else jax.jit(lambda: run(*args))())


def components_of(name, x, sites):
    """The (row, component) log likelihood, from SciPy and the sites in the data's units."""
    sites, x = jax.tree.map(np.float64, sites), x[:, None]
    if name == "student_t_mixture":
        return stats.t(4, sites["loc"], sites["scale"]).logpdf(x)
    if name == "gamma_mixture":
        return stats.gamma(sites["shape"], scale=sites["mean"] / sites["shape"]).logpdf(x)
    mean, precision = sites["mean"], sites["precision"]
    return stats.beta(mean * precision, (1 - mean) * precision).logpdf(x)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("student_t_mixture", 7e4 + 300 * ROWS[:, 0]),
        ("gamma_mixture", 500 * np.exp(3 * ROWS[:, 0])),
        ("gamma_mixture", 500 + ROWS[:, 0]),  # shapes of millions, where float32 could cancel
        ("beta_mixture", expit(-3 + ROWS[:, 0] / 200)),
    ],
)
def test_the_likelihood_is_that_of_the_sites(name, data):
    total, sites = evaluated(getattr(models, name), data, truncation=6)
    log_weights = models.StickScores(1.0, 6).log_weights(sites["sticks"])
    expected = logsumexp(log_weights + components_of(name, data, sites), 1).sum()
    assert total == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("name", "data", "site", "shift"),
    [
        ("gaussian_mixture", ROWS, "component_mean", 3e3),
        ("student_t_mixture", ROWS[:, 0], "loc", 3e3),
        ("gamma_mixture", np.exp(ROWS[:, 0]), "mean", 0),
    ],
)
def test_defaults_ignore_units_also_when_traced(name, data, site, shift):
    model, scale = functools.partial(getattr(models, name), truncation=6), 500.0
    total, sites = evaluated(model, data)
    moved_total, moved = evaluated(model, shift + scale * data, traced=True)
    assert moved_total + data.size * np.log(scale) == pytest.approx(total, abs=1e-2)
    np.testing.assert_allclose((moved[site] - shift) / scale, sites[site], rtol=1e-3, atol=1e-3)


def test_random_effects_ignore_units():
    y, x, group = ROWS[:, 0], np.column_stack([ROWS[:, 1], np.ones(14)]), np.arange(14) % 5
    model = functools.partial(models.random_effects_regression, num_groups=5, truncation=6)
    total, _ = evaluated(model, y, x, group)
    y, x = 40 + 500 * y, 2 + x / 8
    moved, sites = evaluated(model, y, x, group, traced=True)
    assert moved + 14 * np.log(500) == pytest.approx(total, abs=1e-2)
    by_row = stats.norm(sites["effects"], sites["noise"]).logpdf(
        (y - x @ sites["coefficients"])[:, None]
    )
    log_weights = models.StickScores(1.0, 6).log_weights(sites["sticks"])
    expected = logsumexp(log_weights + np.eye(5)[group].T @ by_row, 1).sum()
    assert moved == pytest.approx(expected, abs=1e-2)
    assert sites["coefficients"][1] == 0


def collapsed_density(x, family, labels, traced=False):
    def total(x):
        model = functools.partial(models.collapsed_mixture, "z", x, family)
        return log_density(model, (), {}, {"z": labels})[0]

    return float(jax.jit(total)(x) if traced else jax.jit(lambda: total(x))())


@pytest.mark.parametrize(
    "name",
    ["gaussian3", *(pytest.param(n, marks=slow) for n in ("poisson", "categorical", "regression"))],
)
def test_a_full_family_is_exactly_its_model(name):
    (data, family, marginal), z = exact.case(name), STRATA
    expected = exact.log_prior(z, 1.0) + sum(marginal(z == k) for k in set(z))
    found = collapsed_density(data, family, z, traced=name != "categorical")
    assert found == pytest.approx(expected, abs=1e-3)


PRODUCT = dpjax.Product(parts=[dpjax.Gaussian(df=5), dpjax.DiagonalGaussian()], columns=[[1], [0]])


@pytest.mark.parametrize("family", [dpjax.Gaussian(), pytest.param(PRODUCT, marks=slow)])
def test_a_collapsed_mixture_ignores_units(family):
    z, scale = np.arange(14) % 3, np.array([500, 0.02])
    moved = collapsed_density(scale * (9 + ROWS), family, z, traced=True)
    expected = collapsed_density(ROWS, family, z) - (14 - 2) * np.log(scale).sum()
    assert moved == pytest.approx(expected, abs=1e-2)


def test_scores_have_the_density_of_a_dirichlet():
    shapes = np.array([(1e-6, 2.0), (0.05, 0.02), (3e3, 1e3)])

    @jax.jit
    def evaluate(grid):
        law = DirichletScores(jnp.log(shapes))
        return jnp.exp(law.log_prob(grid)), jnp.exp(law.log_weights(grid)[..., 0])

    line, step = np.linspace(-7, 21, 281, retstep=True)
    density, weight = map(
        np.float64, evaluate(np.dstack(np.meshgrid(line, line)).reshape(-1, 1, 2))
    )
    for power in range(3):
        expected = stats.beta(*shapes.T).moment(power)
        np.testing.assert_allclose((density * weight**power).sum(0) * step**2, expected, 2e-3)


@slow
def test_the_hierarchical_prior_of_partitions(key):
    def labels(key):
        with handlers.seed(rng_seed=key):
            names = np.array(["b", "a", "c"])[STRATA]
            logs = models.hierarchical_prior("sticks", 1.5, 20, names, stratum_concentration=0.7)
            return jax.random.categorical(numpyro.prng_key(), logs)

    drawn = np.asarray(jax.jit(jax.vmap(labels))(jax.random.split(key, 4_800)))
    chances = np.exp(exact.franchise_log_prior(STRATA, 1.5, 0.7))
    expected = chances @ exact.features(exact.partitions(7))
    exact.assert_means(exact.features(drawn[None]), expected, 0.01)


@pytest.mark.parametrize(
    ("model", "args", "options", "words"),
    [
        (models.gamma_mixture, ([1.0, 0.0],), {}, "0 at row 1 .* above 0"),
        (models.beta_mixture, ([0.5, 1.0],), {}, "strictly between 0 and 1"),
        (models.student_t_mixture, ([1.0, np.nan],), {}, "'nan' at row 1"),
        (models.student_t_mixture, (ROWS,), {}, "one column"),
        (models.gaussian_mixture, (ROWS,), {"strata": [0, 1]}, "each of the 14 rows"),
        (models.gaussian_mixture, (ROWS,), {"stratum_concentration": 2}, "need strata"),
        (models.gaussian_mixture, ([1, 2],), {"strata": [0, 2], "num_strata": 2}, "from 0 to 1"),
        (models.gaussian_mixture, (ROWS,), {"family": dpjax.Gaussian(resolution=1)}, "as exact"),
        (models.random_effects_regression, ([1, 2], [1, 2], [1, 2], 2), {}, "2 at row 1"),
        (models.dp_mixture, (ROWS, lambda k: dist.Normal().expand([k])), {}, "event shape"),
        (lambda truncation: None, (), {}, "sum_out_labels once"),
    ],
)
def test_bad_input(key, model, args, options, words):
    with pytest.raises(ValueError, match=words):
        models.run_nuts(key, model, *args, **options)


def test_strata_that_differ_keep_clusters_that_overlap():
    labels = np.arange(200) % 2
    x, each = np.random.default_rng(0).normal(1.5 * labels), np.ones((1, 8, 1))
    samples = {"labels": each.astype(int) * labels, "components.loc": each * [0, 1.5]}
    fields = {"samples": samples, "site_axes": {"labels": ("row",), "components.loc": ("k",)}}
    fields |= {"stride": 1, "method": "nuts", "process": dpjax.PitmanYor(), "provenance": {}}
    fit = functools.partial(models.ModelFit, model="m", observed=Observed(x), form=Form("Normal"))
    for codes, count in ((np.arange(200) // 100, 1), (2 * labels, 2)):  # one may have no rows
        strata = Stratification(codes, (0, 1, 2))
        assert fit(stratification=strata, **fields).partition().max() + 1 == count


@slow
@pytest.mark.parametrize("learned", [False, True])
def test_strata_match_enumeration(key, learned, tmp_path):
    data, family, marginal = exact.case("gaussian1", 8)
    ours = (dist.Gamma(2, 1.5), dist.Gamma(2, 1)) if learned else (1.5, 0.7)
    theirs = (stats.gamma(2, scale=1 / 1.5), stats.gamma(2)) if learned else ours
    table = pandas.DataFrame({"site": np.array(["a", "b", "c"])[STRATA], "x": data[:7, 0]})
    options = {"concentration": ours[0], "stratum_concentration": ours[1], "strata": "site"}
    options |= {"family": family, "num_chains": 2, "num_warmup": 400, "num_samples": 4_000}
    fit = models.run_nuts(
        key, models.gaussian_mixture, table, truncation=None if learned else 3, **options
    )
    assert fit.truncation > 3
    assert fit.samples["diverging"].mean() < 0.01
    logs, gamma, alpha = exact.franchise_log_joint(marginal, STRATA, *theirs)
    chances = softmax(logs)
    expected = chances.sum((1, 2)) @ exact.features(exact.partitions(7))
    exact.assert_means(exact.features(fit.samples["labels"]), expected, 0.02)
    if learned:
        exact.assert_means(fit.samples["concentration"], chances.sum((0, 2)) @ gamma, 0.05)
        exact.assert_means(fit.samples["stratum_concentration"], chances.sum((0, 1)) @ alpha, 0.05)
        return

    fit.save(tmp_path / "fit.nc")
    loaded = dpjax.load(tmp_path / "fit.nc")
    new = pandas.DataFrame({"x": data[7, 0], "site": ["a", "b", "c", None]})
    every = [exact.franchise_log_joint(marginal, np.append(STRATA, j), *theirs) for j in range(4)]
    expected = np.array([logsumexp(own[0]) for own in every]) - logsumexp(logs)
    assert np.ptp(expected) > 0.3
    np.testing.assert_allclose(loaded.log_density(new), expected, atol=0.07)
    np.testing.assert_array_equal(loaded.proportions(), fit.proportions())
    assert loaded.stratum_names == ("a", "b", "c")
    assert loaded.process.stratum_concentration == 0.7


@slow
def test_a_fit_reports_the_groups_in_each_stratum(key):
    rng, sizes = np.random.default_rng(0), [54, 6, 10, 30]
    truth, site = np.repeat([0, 1, 0, 1], sizes), np.repeat(["east", "west"], [60, 40])
    x = np.array([[2e3, 1], [3e3, 3]])[truth] + rng.normal(0, [100, 0.2], (100, 2))
    table, lengths = pandas.DataFrame(x, columns=["a", "b"]), {"num_chains": 2, "num_warmup": 400}
    fit = models.run_nuts(
        key, models.gaussian_mixture, table, strata=site, num_samples=500, **lengths
    )
    np.testing.assert_array_equal(fit.partition(), truth)
    np.testing.assert_array_equal(fit.predict(table[["b", "a"]], strata=site), truth)
    mean, lower, upper = fit.proportions()
    np.testing.assert_allclose(mean, [[0.9, 0.1], [0.25, 0.75]], atol=0.02)
    ends = stats.beta([[54.5], [10.5]], [[6.5], [30.5]]).ppf([0.025, 0.975])
    np.testing.assert_allclose(np.column_stack([lower[:, 0], upper[:, 0]]), ends, atol=0.03)
    between = fit.predict_proba([[2_500, 2]] * 2, strata=["east", "west"])
    assert between[0, 0] > between[1, 0] + 0.2

    medians = fit.groups().set_index(["group", "parameter"])["median"]
    assert medians[1, "size"] == 36
    assert medians[1, "mean[a]"] == pytest.approx(x[truth == 1, 0].mean(), abs=15)
    assert medians[0, "covariance[b, b]"] == pytest.approx(x[truth == 0, 1].var(), rel=0.35)
    assert list(fit.summary().table.index) == ["log_likelihood", "num_clusters"]
    total = fit.log_density(table, strata=site).sum()
    assert total - 15 < fit.samples["log_likelihood"].mean() < total
    band = fit.density([2e3, 1], strata="east")
    assert 0.5 * band.mean < band.lower < band.mean < band.upper < 2 * band.mean


@slow
@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
def test_fits_in_other_units_are_the_same(key):
    data = np.random.default_rng(0).gamma(20, np.repeat([10, 60], 20))
    lengths = {"num_chains": 2, "num_warmup": 200, "num_samples": 200}
    fit, small = (models.run_nuts(key, models.gamma_mixture, data / u, **lengths) for u in (1, 500))
    np.testing.assert_array_equal(fit.partition(), np.repeat([0, 1], 20))
    np.testing.assert_array_equal(small.samples["labels"], fit.samples["labels"])
    grid = np.arange(-20, 2e4, 10)
    density = np.exp(fit.log_density(grid))
    assert 10 * density.sum() == pytest.approx(1, abs=2e-3)
    np.testing.assert_allclose(small.density(grid / 500).mean, 500 * density, rtol=1e-3)
    x, y = dpjax.plots.density(fit, Figure().subplots()).lines[0].get_data()
    np.testing.assert_allclose(y, np.exp(fit.log_density(x)))
    with pytest.raises(ValueError, match="no group can hold"):
        fit.predict([-1.0])


@slow
@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
def test_components_that_a_file_cannot_hold(key, tmp_path):
    def component(count):
        loc = numpyro.sample("loc", dist.Normal(0, 3).expand([count]))
        return dist.TruncatedNormal(loc, 0.5, low=0.0)

    lengths = {"num_chains": 2, "num_warmup": 100, "num_samples": 100}
    fit = models.run_nuts(key, models.dp_mixture, [0.2, 0.4, 4.0, 4.2], component, **lengths)
    density = fit.density(np.arange(-0.99, 12, 0.02)).mean
    assert 0.02 * density.sum() == pytest.approx(1, abs=5e-3)
    fit.save(tmp_path / "fit.nc")
    loaded = dpjax.load(tmp_path / "fit.nc")
    assert loaded.groups().query("parameter == 'loc'")["median"].max() == pytest.approx(
        4.1, abs=0.3
    )
    with pytest.raises(ValueError, match="could not hold them"):
        loaded.log_density([1.0])


@slow
def test_the_default_block_finds_a_slope_in_any_units(key):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    y = 7e3 + 500 * (1.5 * x + 4 * (np.arange(60) % 2) + rng.normal(0, 0.3, 60))

    def model():
        slope = numpyro.sample("slope", dist.Normal(0, 3))
        models.collapsed_mixture("labels", y - 500 * slope * x, dpjax.Gaussian())

    kernel = HMCGibbs(NUTS(model), models.mixture_gibbs(model), ["labels"])
    mcmc = MCMC(kernel, num_warmup=200, num_samples=400, progress_bar=False)
    mcmc.run(key)
    samples = mcmc.get_samples()
    assert samples["slope"].mean() == pytest.approx(1.5, abs=0.12)
    assert samples["slope"].std() < 0.08  # least squares has 0.29
    np.testing.assert_array_equal(dpjax.estimate_partition(samples["labels"]), np.arange(60) % 2)
