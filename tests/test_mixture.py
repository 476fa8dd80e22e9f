"""The fit object, defaults, hard inputs and bad inputs."""

import warnings

import exact
import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from conftest import reference_model
from inputs import hard_inputs, two_groups
from scipy import stats
from scipy.special import logsumexp

import dpjax
from dpjax.results.diagnostics import rhat_and_ess

SHORT = {"num_chains": 32, "num_warmup": 100, "num_samples": 150}
unconverged = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")


@pytest.fixture(scope="module")
def geyser():
    return dpjax.fit_mixture(jax.random.key(0), dpjax.datasets.load("faithful"))


@pytest.mark.parametrize("name", ["gaussian3", "diagonal", "poisson", "categorical"])
def test_predictive_density_matches_enumeration(key, name):
    data, family, marginal = exact.case(name, 8)
    fit = dpjax.fit_mixture(key, data[:7], family=family, concentration=0.8, discount=0.2)
    with_new, without = (logsumexp(exact.log_joint(marginal, n, 0.8, 0.2)) for n in (8, 7))
    assert fit.log_density(data[7:]) == pytest.approx(with_new - without, abs=0.04)


def test_density_integrates_to_one_and_matches_its_draws(geyser, key):
    steps = np.sinh(np.linspace(-7, 7, 401))  # fine in the middle, and far into the tails
    x, y = 3 + steps, 70 + 10 * steps
    grid = np.stack(np.meshgrid(x, y), -1).reshape(-1, 2)
    marginal = np.trapezoid(np.exp(geyser.log_density(grid)).reshape(401, 401), y, axis=0)
    assert np.trapezoid(marginal, x) == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(marginal, np.exp(geyser.marginal(0).log_density(x)), atol=2e-3)
    share = (geyser.sample_predictive(key, 20_000)[:, 0] < 3).mean()
    assert share == pytest.approx(np.trapezoid(marginal[:201], x[:201]), abs=0.015)


@pytest.mark.parametrize("name", ["poisson", "categorical", "diagonal", "regression"])
def test_other_families_are_normalised_and_simulate(key, name):
    data, family, _ = exact.case(name)
    fit = dpjax.fit_mixture(key, data, family=family)
    draws = fit.sample_predictive(key, 20_000).astype(float)
    if name in ("poisson", "categorical"):
        grid = np.array(list(np.ndindex((45, 45) if name == "poisson" else (3, 2, 4))))
        mass = np.exp(fit.log_density(grid))
        assert mass.sum() == pytest.approx(1, abs=1e-4)
        exact.assert_means(draws[None], mass @ grid, 0.05)
    else:  # the mean of q / p under p is 1 only if p is the normalised law of the draws
        log_q = stats.norm(data.mean(0), 0.6).logpdf(draws).sum(1)
        exact.assert_means(np.exp(log_q - fit.log_density(draws))[None], 1, 0.03)


@unconverged
@pytest.mark.parametrize("name", ["poisson", "categorical", "diagonal", "regression"])
def test_a_groups_parameters_have_their_exact_posterior(key, name):
    """With almost no concentration there is one cluster. The quantiles are of 1,000 draws."""
    data, family, _ = exact.case(name)
    table = dpjax.fit_mixture(key, data, family=family, concentration=1e-9).groups(level=0.8)
    size, *quantiles = table[["lower", "median", "upper"]].to_numpy()
    np.testing.assert_array_equal(size, 7)
    levels = np.array([0.1, 0.5, 0.9])
    for law, own in zip(exact.parameter_laws(name), quantiles, strict=True):
        error = np.sqrt(levels * (1 - levels) / 1_000)
        np.testing.assert_array_less(np.abs(law.cdf(own) - levels), 4.5 * error)


def test_the_band_is_that_of_the_random_density(key):
    """With almost no concentration there is one Gaussian, whose posterior is known."""
    data = np.random.default_rng(0).normal(size=82)
    family = dpjax.Gaussian(mean=[0], kappa=1, df=3, scale=[[1]])
    band = dpjax.fit_mixture(key, data, family=family, concentration=1e-6).density([0.5])
    rng = np.random.default_rng(1)
    variance = (1 + data @ data - data.sum() ** 2 / 83) / rng.chisquare(85, 100_000)
    values = stats.norm(rng.normal(data.sum() / 83, np.sqrt(variance / 83)), np.sqrt(variance)).pdf(
        0.5
    )
    np.testing.assert_allclose(
        np.ravel(band), [values.mean(), *np.quantile(values, [0.025, 0.975])], rtol=0.03
    )


def test_groups_and_prediction_use_the_labels_of_the_partition(geyser):
    partition = geyser.partition()
    assert (geyser.predict(geyser.data) == partition).mean() > 0.96
    np.testing.assert_allclose(geyser.predict_proba(geyser.data[:5]).sum(1), 1)
    short = geyser.groups().set_index(["group", "parameter"]).loc[1, "mean[eruptions]"]
    assert short["lower"] < geyser.data[partition == 1, 0].mean() < short["upper"] < 2.2
    swapped = pd.DataFrame({"waiting": [80.0], "eruptions": [4.5]})
    assert geyser.log_density(swapped) == geyser.log_density([4.5, 80.0])
    assert str(geyser.summary()).startswith(f"{partition.max() + 1} groups")


@unconverged
def test_units_change_nothing(geyser, key):
    shift, scale = np.array([1e9, -3.0]), np.array([1.0, 1e-4])
    moved = dpjax.fit_mixture(key, geyser.data * scale + shift)
    assert dpjax.adjusted_rand_index(moved.partition(), geyser.partition()) > 0.97
    there = moved.log_density(geyser.data * scale + shift) + np.log(scale).sum()
    np.testing.assert_allclose(there, geyser.log_density(geyser.data), atol=0.06)


def test_x64_and_batching_change_no_draw(geyser, key):
    with jax.enable_x64(True):
        fewer = dpjax.fit_mixture(key, geyser.data, num_chains=40)
    np.testing.assert_array_equal(fewer.samples["labels"], geyser.samples["labels"][:40])


def test_a_second_call_compiles_nothing(geyser, key, caplog):
    geyser.log_density(geyser.data)
    jax.config.update("jax_log_compiles", True)
    try:
        fit = dpjax.fit_mixture(key, geyser.data[::-1] * 2, concentration=2.0, num_samples=900)
        fit.partition(), fit.log_density(fit.data[:7])
    finally:
        jax.config.update("jax_log_compiles", False)
    assert "Compiling" not in caplog.text


def test_saving_and_loading(geyser, tmp_path):
    path = tmp_path / "fit.nc"
    geyser.save(path)
    loaded = dpjax.load(path)
    np.testing.assert_equal(loaded.samples, geyser.samples)
    np.testing.assert_allclose(loaded.log_density(geyser.data), geyser.log_density(geyser.data))
    assert loaded.columns == ("eruptions", "waiting")
    with pytest.raises(FileExistsError):
        geyser.save(path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import arviz

        posterior = arviz.from_netcdf(path).posterior
        for name in ("num_clusters", "log_joint"):
            theirs = (
                float(arviz.rhat(posterior[name].values)),
                float(arviz.ess(posterior[name].values)),
            )
            assert rhat_and_ess(geyser.samples[name]) == pytest.approx(theirs, rel=0.01)


def test_foreign_files_are_refused(geyser, tmp_path):
    (tmp_path / "text").write_text("not netCDF")
    with pytest.raises(ValueError, match="not a dpjax result"):
        dpjax.load(tmp_path / "text")
    tree = geyser.to_datatree()
    tree.attrs["format_version"] = 99
    tree.to_netcdf(tmp_path / "later.nc", engine="h5netcdf")
    with pytest.raises(ValueError, match="upgrade"):
        dpjax.load(tmp_path / "later.nc")


def test_disagreement_is_put_in_words_and_a_target_mends_it(key):
    data, family = reference_model("faithful")
    with pytest.warns(dpjax.ConvergenceWarning, match="chains disagree.*Run longer"):
        dpjax.fit_mixture(key, data, family=family, num_warmup=0, num_samples=10)
    rhat, ess = dpjax.fit_mixture(
        key, data, family=family, num_samples=100, target_ess=3_000
    ).convergence["num_clusters"]
    assert rhat < 1.05
    assert ess >= 3_000
    with pytest.warns(dpjax.ConvergenceWarning, match="target ESS or R-hat is not met"):
        dpjax.fit_mixture(key, data, family=family, target_ess=1e6, max_samples=1_000)


@pytest.mark.slow
def test_a_huge_concentration_needs_no_cap(key):
    data, family = reference_model("galaxies")
    sweep = dpjax.sweep_mixture(key, data, [1e-6, 250, 1e6], family=family)
    counts = sweep.samples["num_clusters"].mean((1, 2))
    assert counts[0] < 3
    sliced = dpjax.fit_mixture(
        key, data, family=family, concentration=250, method="slice", num_chains=1, num_samples=1_440
    )
    exact.assert_means(sliced.samples["num_clusters"], counts[1], 0.2)
    assert counts[2] > 81.9


@unconverged
@pytest.mark.parametrize("name", hard_inputs())
def test_hard_inputs(key, name):
    data, truth = hard_inputs()[name]
    fit = dpjax.fit_mixture(key, data, **SHORT)
    assert dpjax.adjusted_rand_index(fit.partition(), truth) == 1
    assert np.isfinite(fit.log_density(fit.data[:3])).all()


@unconverged
@pytest.mark.parametrize("name", ["near 1e9", "collinear", "outlier", "fill values"])
@pytest.mark.parametrize("method", ["slice", "variational"])
def test_hard_inputs_by_the_methods_for_large_data(key, name, method):
    data, truth = hard_inputs()[name]
    fit = dpjax.fit_mixture(key, data, method=method, num_chains=1, num_samples=200)
    assert dpjax.adjusted_rand_index(fit.partition(), truth) == 1
    assert np.isfinite(fit.groups()["median"]).all()


@unconverged
@pytest.mark.slow
def test_density_regression_follows_a_curve(key):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, 300)
    data = np.column_stack([1e3 + x, 5 * np.sin(x) + rng.normal(0, 0.3, 300)])
    fit = dpjax.fit_mixture(key, data, family=dpjax.LinearRegression(), **SHORT)
    grid = np.linspace(0.5, 5.5, 9)
    np.testing.assert_allclose(fit.predict_response(1e3 + grid), 5 * np.sin(grid), atol=0.4)
    line = np.column_stack([x, 2 + 3 * x + rng.normal(0, 1, 300)])
    fit = dpjax.fit_mixture(key, line, family=dpjax.LinearRegression(covariates="fixed"), **SHORT)
    np.testing.assert_allclose(fit.groups()["median"][1:4], [2, 3, 1], atol=0.3)


@unconverged
def test_text_categories_survive_a_file(key, tmp_path):
    frame = pd.DataFrame({"a": list("xxxxyyy"), "b": list("uuuvvvv"), "c": [1, 1, 2, 2, 3, 4, 4]})
    fit = dpjax.fit_mixture(key, frame, family=dpjax.Categorical(), **SHORT)
    fit.save(tmp_path / "fit.nc")
    assert dpjax.load(tmp_path / "fit.nc").log_density(frame) == pytest.approx(
        fit.log_density(frame)
    )
    assert set(fit.sample_predictive(key, 200)[:, 0]) == {"x", "y"}
    with pytest.raises(ValueError, match="'z' at row 0"):
        fit.log_density([["z", "u", 1]])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([[1, 2], [3, -np.inf]], {}, "row 1, column 1"),
        (pd.DataFrame({"a": [1, np.inf]}), {}, "row 1, column 'a'"),
        (pd.DataFrame({"a": [1, 2], "b": [1, "x"]}), {}, "'x' at row 1, column 'b'"),
        ([], {}, "empty"),
        ([*range(50), 1e60], {}, "row 50.*deviations from the rest"),
        (np.zeros((2, 2, 2)), {}, r"shape \(n,\) or \(n, d\)"),
        ([1, 2], {"concentration": 0}, "positive and finite"),
        ([1, 2], {"concentration": np.nan}, "positive and finite"),
        ([1, 2], {"concentration": dist.Normal()}, "positive numbers"),
        ([1, 2], {"discount": -0.1}, "discount"),
        ([1, 2], {"method": "gibbs"}, "method must be one of"),
        ([1, 2], {"num_chains": 0}, "num_chains"),
        ([1, 2], {"num_chains": 10**6, "num_samples": 10**7}, "GB of memory"),
        ([1, 2], {"family": dpjax.Gaussian(kappa=-1)}, "kappa"),
        ([1, 2], {"family": dpjax.Gaussian(mean=[0, 0])}, "mean must have shape"),
        ([[1, 2]], {"family": dpjax.Gaussian(df=0.5)}, "df must exceed"),
        ([[1, 2]], {"family": dpjax.Gaussian(scale=[[1, 2], [2, 1]])}, "positive definite"),
        ([1, 2.5], {"family": dpjax.Poisson()}, "counts, but row 1"),
        ([0, 2], {"family": dpjax.Bernoulli()}, "row 1"),
        (np.zeros((2, 200)), {"family": dpjax.Gaussian()}, "DiagonalGaussian"),
    ],
)
def test_bad_input(key, data, options, message):
    with pytest.raises(ValueError, match=message):
        dpjax.fit_mixture(key, data, **options)


def test_wrong_kinds_of_argument(key):
    with pytest.raises(TypeError, match="JAX key"):
        dpjax.fit_mixture(0, [1, 2])
    with pytest.raises(TypeError, match="num_sample'"):
        dpjax.fit_mixture(key, [1, 2], num_sample=3)


@unconverged
@pytest.mark.slow
def test_the_estimator_passes_scikit_learns_checks():
    from sklearn.utils.estimator_checks import check_estimator

    estimator = dpjax.sklearn.DirichletProcessMixture(
        method="collapsed", num_chains=2, num_warmup=10, num_samples=20
    )
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


@unconverged
def test_the_estimator_in_a_pipeline():
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    data, truth = two_groups(272, 2)
    pipeline = make_pipeline(
        StandardScaler(), dpjax.sklearn.DirichletProcessMixture(random_state=0, **SHORT)
    )
    assert dpjax.adjusted_rand_index(pipeline.fit(data).predict(data), truth) == 1
    assert pipeline.score(data) > pipeline.score(data + 3)
