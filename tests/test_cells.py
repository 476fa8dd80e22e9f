"""Default fits of tables with mixed, missing, rounded and bounded cells."""

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import dpjax

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
SHORT = {"num_chains": 32, "num_warmup": 60, "num_samples": 60}
N = 120


def mixed_table():
    """Two groups; the table, and the same with gaps."""
    rng, truth = np.random.default_rng(0), np.arange(N) % 2
    length = rng.normal(8 * truth, 1)
    full = pd.DataFrame(
        {
            "length": length,
            "share": stats.logistic.cdf(length - 8 * truth + rng.normal(3 * truth - 1, 0.3)),
            "colour": np.where(truth == (rng.random(N) < 0.95), "red", "blue"),
            "visits": rng.poisson(1 + 9 * truth),
            "site": 3.0,
        }
    )
    return full, full.mask(rng.random(full.shape) < 0.08), truth


STATED = {"column_types": {"visits": "count"}, "bounds": {"share": (0, 1)}}


@pytest.fixture(scope="module")
def mixed():
    return dpjax.fit_mixture(jax.random.key(0), mixed_table()[1], **STATED, **SHORT)


def test_groups_summary_and_prediction(mixed):
    _, table, truth = mixed_table()
    assert dpjax.adjusted_rand_index(mixed.partition(), truth) > 0.95
    assert (mixed.predict(table) == mixed.partition()).all()
    notes = " ".join(mixed.summary().notes)
    for words in ("Categorical columns: colour", "being constant: site", "Count columns: visits"):
        assert words in notes
    assert f"Missing cells: {table.isna().sum().sum()}," in notes
    names = set(mixed.groups()["parameter"])
    assert {"mean[logit share]", "probabilities[colour = red]", "rate[visits]"} <= names
    assert mixed.relevance()["site"] == 0


def test_imputation(mixed):
    full, table, _ = mixed_table()
    mean, lower, upper = (pd.DataFrame(part, columns=full.columns) for part in mixed.impute())
    assert (mean.to_numpy() == table.to_numpy())[table.notna()].all()
    gone = table.isna()
    assert (mean.colour == full.colour)[gone.colour].mean() > 0.8
    assert (mean.length - full.length)[gone.length].abs().median() < 0.5
    numbers = ["length", "share", "visits", "site"]
    covered = (lower[numbers] <= full[numbers]) & (full[numbers] <= upper[numbers])
    assert covered.to_numpy()[gone[numbers]].mean() > 0.85
    assert 0 < lower.share.min() < upper.share.max() < 1


def test_a_row_with_gaps_has_the_marginal_density(mixed, key):
    grid = stats.logistic.cdf(np.linspace(-25, 25, 501))
    rows = pd.DataFrame(dict.fromkeys(mixed.columns, np.nan) | {"share": grid})
    logs = mixed.log_density(rows)
    np.testing.assert_allclose(logs, mixed.marginal(1).log_density(grid), atol=1e-5)
    assert np.trapezoid(np.exp(logs), grid) == pytest.approx(1, abs=0.01)
    assert mixed.log_density(rows[:1].assign(share=np.nan)) == pytest.approx(0, abs=1e-6)
    assert mixed.log_density(rows[:1].assign(share=1.2)) == -np.inf
    mean, lower, upper = mixed.density(rows[230:280:10])
    assert ((lower < mean) & (mean < upper) & (upper < 2.5 * mean)).all()
    draws = mixed.sample_predictive(key, 4_000)
    assert set(draws[:, 2]) == {"red", "blue"}
    assert set(draws[:, 4]) == {3}
    below = np.trapezoid(np.exp(logs[:251]), grid[:251])
    assert (draws[:, 1] < 0.5).mean() == pytest.approx(below, abs=0.03)


def test_files_and_plots(mixed, tmp_path):
    mixed.save(tmp_path / "fit.nc")
    loaded, table = dpjax.load(tmp_path / "fit.nc"), mixed_table()[1]
    np.testing.assert_allclose(loaded.log_density(table), mixed.log_density(table))
    np.testing.assert_array_equal(loaded.impute().upper, mixed.impute().upper)
    assert len(dpjax.plots.clusters(mixed, Figure().subplots(), columns=(0, 1)).lines) == 2
    dpjax.plots.clusters(mixed, Figure().subplots(), columns=("length", "colour"))
    ax = dpjax.plots.density(mixed, Figure().subplots(), column="colour")
    assert ax.lines[0].get_ydata().sum() == pytest.approx(1)


def test_the_estimator(mixed):
    _, table, truth = mixed_table()
    estimator = dpjax.sklearn.DirichletProcessMixture(random_state=0, **STATED, **SHORT).fit(table)
    assert dpjax.adjusted_rand_index(estimator.predict(table), truth) > 0.95


def test_the_command(mixed, run, tmp_path):
    mixed_table()[1].to_csv(tmp_path / "t.csv", index=False)
    options = [
        word for name, value in SHORT.items() for word in (f"--{name.replace('_', '-')}", value)
    ]
    options += ["--column-types", "Visits=count", "--bounds", "share=0:1", "--out", "out"]
    with pytest.raises(SystemExit, match="'colour', which is not used"):
        run("mixture", "t.csv", "--column-types", "colour=categorical")
    with pytest.raises(SystemExit, match="such as share=0:1"):
        run("mixture", "t.csv", "--bounds", "share")
    assert "Missing cells" in run("mixture", "t.csv", *options, "--columns", *mixed.columns)
    found = dpjax.load(tmp_path / "out/fit.nc")
    assert found.family.kinds(5) == mixed.family.kinds(5)
    assert dpjax.adjusted_rand_index(found.partition(), mixed.partition()) > 0.95


def test_numbers_that_are_categories_stay_numbers_in_the_data(mixed, key, tmp_path):
    table = mixed_table()[1]
    table["colour"] = table.colour.map({"blue": 0.5, "red": 7})
    fit = dpjax.fit_mixture(key, table, **STATED, **SHORT)
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(dpjax.load(tmp_path / "fit.nc").data, table)
    np.testing.assert_allclose(fit.log_density(fit.data), mixed.log_density(mixed_table()[1]))
    unseen, gone = (fit.log_density(table[:5].assign(colour=value)) for value in (3, np.nan))
    np.testing.assert_array_equal(unseen, gone)
    with pytest.raises(ValueError, match="not among the categories"):
        mixed.log_density(table)


@pytest.mark.slow
def test_labels_mix_although_a_telling_cell_is_missing(key):
    """The row fits either group, and its latent value would hold it in one."""
    rng, truth = np.random.default_rng(0), np.arange(N) % 2
    data = np.column_stack([rng.normal(1_000 * truth), rng.normal(size=N)])
    data[0] = np.nan, 0
    labels = dpjax.fit_mixture(key, data, method="slice", num_chains=1).samples["labels"][0]
    with_second = labels[:, 0] == labels[:, 1]
    assert np.mean(np.diff(with_second)) > 0.25
    assert with_second.mean() == pytest.approx(0.5, abs=0.12)


@pytest.mark.slow
def test_rounding_and_censoring_do_not_bias_the_parameters(key):
    values = np.round(np.random.default_rng(0).normal(0.3, 1, 4_000)).clip(0)
    fit = dpjax.fit_mixture(key, values, num_chains=1, num_samples=1_000)
    assert fit.summary().num_groups == 1
    assert (fit.family.resolution, fit.family.censored) == (1, ((0, None),))
    one = dpjax.fit_mixture(key, values, concentration=1e-6, num_chains=1, num_samples=1_000)
    np.testing.assert_allclose(one.groups()["median"][1:], [0.3, 1], atol=0.08)


@pytest.mark.slow
@pytest.mark.parametrize("levels", [2, 3, None])
def test_an_unrelated_discrete_column_makes_no_groups(key, levels):
    rng, truth = np.random.default_rng(1), np.arange(300) % 2
    other = rng.integers(levels, size=300) if levels else rng.poisson(0.7, 300)
    fit = dpjax.fit_mixture(key, np.column_stack([rng.normal(7 * truth), other]), **SHORT)
    assert dpjax.adjusted_rand_index(fit.partition(), truth) > 0.95


@pytest.mark.slow
def test_a_regression_over_tied_doses(key):
    rng, dose = np.random.default_rng(0), np.repeat(np.arange(7.0), 40)
    options = SHORT | {"family": dpjax.LinearRegression()}
    line = dpjax.fit_mixture(key, np.column_stack([dose, rng.normal(2 + 3 * dose)]), **options)
    assert line.summary().num_groups == 1
    np.testing.assert_allclose(line.predict_response([0.5, 4.2]), [3.5, 14.6], atol=0.3)
    curve = np.column_stack([dose, rng.normal(5 * np.sin(dose), 0.3)])
    fit = dpjax.fit_mixture(key, curve, **options)
    np.testing.assert_allclose(fit.predict_response(range(7)), 5 * np.sin(range(7)), atol=0.4)
    assert set(fit.sample_predictive(key, 500)[:, 0].round(9)) == set(dose)


@pytest.mark.slow
def test_sweeps_many_tables_and_numpyro(key, tmp_path):
    from numpyro.infer import MCMC

    full, table, truth = mixed_table()
    sweep = dpjax.sweep_mixture(key, table, [0.5, 1], **STATED, **SHORT)
    sweep.save(tmp_path / "sweep.nc")
    np.testing.assert_array_equal(dpjax.load(tmp_path / "sweep.nc")[1].impute(), sweep[1].impute())
    fits = dpjax.fit_mixtures(key, [table, full, full[:100]], **STATED, **SHORT)
    assert dict(fits.samples)["labels"].shape == (3, 32, 60, N)
    mcmc = MCMC(
        dpjax.models.MixtureKernel(table), num_warmup=50, num_samples=50, progress_bar=False
    )
    mcmc.run(key)
    estimate = dpjax.estimate_partition(np.asarray(mcmc.get_samples()["labels"]))
    assert dpjax.adjusted_rand_index(estimate, truth) > 0.8


@pytest.mark.slow
def test_an_approximate_method_says_what_it_does_with_rounding(key):
    full, _, truth = mixed_table()
    table = full.assign(length=full.length.round()).drop(columns="share")
    fit = dpjax.fit_mixture(key, table, method="variational")
    assert dpjax.adjusted_rand_index(fit.partition(), truth) > 0.95
    assert "given one value from their interval" in " ".join(fit.summary().notes)


@pytest.mark.slow
def test_a_group_a_million_deviations_away_keeps_its_width(key):
    data = np.random.default_rng(0).normal(size=300) + 1e6 * (np.arange(300) < 60)
    groups = dpjax.fit_mixture(key, data, **SHORT).groups().set_index(["group", "parameter"])
    assert groups["median"][1, "covariance[0, 0]"] == pytest.approx(data[:60].var(), rel=0.12)


@pytest.mark.slow
def test_classes_that_overlap_are_not_joined_into_one(key):
    rng, truth = np.random.default_rng(0), np.arange(400) % 2
    answers = rng.random((400, 4)) < 0.3 + 0.4 * truth[:, None]
    fit = dpjax.fit_mixture(key, np.column_stack([rng.normal(1.5 * truth), answers]), **SHORT)
    assert dpjax.adjusted_rand_index(fit.partition(), truth) > 0.25
