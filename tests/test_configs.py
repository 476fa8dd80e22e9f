"""Priors on partitions in a config, and replicates that share a computation."""

import itertools

import exact
import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import dpjax
from dpjax.app import commands
from dpjax.app.configs.config import parse_config
from dpjax.app.runs.plan import make_parts, make_runs
from dpjax.core import device
from dpjax.core.random import Stream
from dpjax.engine import driver
from dpjax.sweep.checkpoints import Checkpoints

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
FINITE = {"name": "FiniteMixture", "extra_components": {"name": "Poisson", "rate": 2}, "weight": 1}
GALAXIES = {"mean": [20_000], "kappa": 0.1, "df": 3, "scale": [[5e6]], "resolution": 0}
GROWTH = {"kind": "growth", "data": {"simulate": 24}, "prior": "chin2019"}


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("dpjax.app.reports.sections.draw_figures", lambda *_: [])


def results(settings, out):
    commands.run_config(parse_config(settings, out), out)
    return dpjax.load_results(out)


@pytest.mark.parametrize(
    "model",
    [{"family": GALAXIES}, pytest.param(GROWTH, marks=pytest.mark.slow)],
    ids=["mixture", "growth"],
)
def test_a_finite_mixture_reaches_every_output(tmp_path, capsys, model):
    fit = results(model | {"process": FINITE, "num_chains": 2, "num_samples": 100}, tmp_path)[0]
    assert isinstance(fit.process, dpjax.FiniteMixture)
    assert fit.process.extra_components.rate == 2
    row = pd.read_csv(tmp_path / "summary.csv").iloc[0]
    assert row["num_components"] == pytest.approx(fit.samples["num_components"].mean())
    assert np.isnan(row["concentration"])
    printed = capsys.readouterr().out
    assert "mean components" in printed
    assert "concentration" not in next(line for line in printed.splitlines() if "mean K" in line)
    assert "most probable number of components" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "clusters.csv").exists()


def test_processes_are_an_axis(tmp_path, key, no_figures):
    processes = [FINITE, {"name": "PitmanYor", "concentration": [0.5, 2], "discount": 0.1}]
    length, data = {"num_chains": 2, "num_samples": 30}, dpjax.datasets.load("galaxies")
    found = results({"family": GALAXIES, "process": processes, **length}, tmp_path)
    np.testing.assert_equal(found.table["concentration"].values, [np.nan, 0.5, 2])
    assert found.table["log_evidence"].between(-820, -770).all()
    assert "The highest log evidence" in (tmp_path / "report.html").read_text()
    for fit, process in (
        (found[0], dpjax.FiniteMixture(dist.Poisson(2.0))),
        (found[1][1], dpjax.PitmanYor(2, 0.1)),
    ):
        alone = dpjax.fit_mixture(
            key, data, family=dpjax.Gaussian(**GALAXIES), process=process, **length
        )
        np.testing.assert_equal(fit.samples, alone.samples)


@pytest.mark.slow
def test_parts_are_compared_on_one_scale(tmp_path, capsys, no_figures):
    data, scales, grid = exact.case("gaussian1", 6)[0], (0.5, 8.0), (0.5, 2.0)
    pd.DataFrame({"x": data[:, 0]}).to_csv(tmp_path / "t.csv", index=False)
    prior = {"mean": [10], "kappa": 0.4, "df": 3}
    settings = {
        "data": {"path": "t.csv"},
        "family": [prior | {"scale": [[scale]]} for scale in scales],
        "concentration": list(grid),
        "num_samples": 250,
    }
    commands.run_config(parse_config(settings, tmp_path), tmp_path / "out")
    table = pd.read_csv(tmp_path / "out/summary.csv")
    marginals = [
        lambda rows, s=s: exact.gaussian_marginal(data[rows], scale=s * np.eye(1), **prior)
        for s in scales
    ]
    cells = list(itertools.product(marginals, grid))
    expected = np.array([exact.log_evidence(m, 6, (alpha, 0)) for m, alpha in cells])
    np.testing.assert_allclose(table["log_evidence"], expected, atol=0.05)
    best = expected.reshape(2, 2).argmax(1) + np.array([0, 2])
    terms = np.array([exact.left_out(cells[i][0], 6, (cells[i][1], 0)) for i in best])
    np.testing.assert_allclose(table["loo"][best], terms.sum(1), atol=0.05)
    gaps = terms - terms[terms.sum(1).argmax()]
    found = table.loc[best, ["loo_difference", "loo_difference_se"]].T
    np.testing.assert_allclose(found, [gaps.sum(1), 6**0.5 * gaps.std(1)], atol=0.07)
    verdict = f"for scale=[[{scales[expected.argmax() // 2]}]]. Next is"
    report = (tmp_path / "out/report.html").read_text()
    assert verdict in capsys.readouterr().out
    assert verdict in report
    assert report.count("<img") == 2
    assert "scale" not in table


@pytest.mark.slow
def test_parts_that_cannot_be_compared_are_kept_apart(tmp_path, no_figures):
    axes = {"standardize": [True, False], "method": ["collapsed", "variational"]}
    table = results(axes | {"concentration": 1.0, "num_samples": 200}, tmp_path).table
    np.testing.assert_array_equal(table["loo"].isna(), table["method"] == "variational")
    assert table.groupby("standardize")["scale"].nunique().tolist() == [1, 1]
    assert table["scale"].nunique() == 2
    report = (tmp_path / "report.html").read_text()
    assert "Only parts on one scale" in report
    assert "are approximate" in report


@pytest.mark.slow
def test_growth_parts_are_compared_by_leaving_out(tmp_path, no_figures):
    settings = {"kind": "growth", "num_knots": [0, 1], "knots": "fixed", "concentration": 1.0}
    found = results(settings | {"num_chains": 2, "num_samples": 100}, tmp_path)
    np.testing.assert_allclose(
        found.table["loo"], [fit.loo().value for fit in (found[0], found[1])]
    )
    assert "The highest leave-one-out" in (tmp_path / "report.html").read_text()


def test_replicates_share_lanes_and_resume(tmp_path, key, computations, monkeypatch, no_figures):
    length = {"num_chains": 3, "num_warmup": 20, "num_samples": 600}
    settings = {"family": GALAXIES, "concentration": 1.0, "replicates": 5, **length}
    settings["checkpoint_seconds"] = 0
    whole = results(settings, tmp_path / "whole")
    assert list(map(len, computations)) == [5]
    assert whole.table["num_clusters_mean"].nunique() == 5
    alone = dpjax.fit_mixture(
        key, dpjax.datasets.load("galaxies"), family=dpjax.Gaussian(**GALAXIES), **length
    )
    np.testing.assert_equal(whole[0].samples, alone.samples)

    saves, save = itertools.count(), Checkpoints.save

    def save_until_killed(self, seconds):
        if next(saves) >= 12:  # two batches of the five are then a chunk ahead
            raise OSError("killed")
        save(self, seconds)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="killed"):
        patch.setattr(Checkpoints, "save", save_until_killed)
        results(settings, tmp_path / "broken")
    computations.clear()
    broken = results(settings, tmp_path / "broken")
    assert sorted(map(len, computations)) == [2, 3]
    for index in range(5):
        np.testing.assert_equal(broken[index].samples, whole[index].samples)


def growth_runs(count, folder):
    settings = {"concentration": 1.0, "num_chains": 2, "num_warmup": 0, "num_samples": 6}
    config = parse_config(GROWTH | settings | {"replicates": count}, folder)
    return make_runs(make_parts(config))


def test_simulated_cohorts_share_a_compilation(tmp_path):
    def program(batch):
        kernel, state = batch.start(None)
        types = jax.tree.map(lambda a: (np.shape(a), np.result_type(a)), (batch.model, state))
        return kernel, repr(types)

    assert len({program(run.batches[0]) for run in growth_runs(12, tmp_path)}) == 1


def test_cohorts_share_the_accelerators_lanes(tmp_path):
    with device.wide(True), jax.enable_x64(True):
        batches = [run.batches[0] for run in growth_runs(2, tmp_path)]
        assert batches[0].likeness == batches[1].likeness is not None
        model = batches[0].model.side_by_side([b.model for b in batches], np.array([1, 0]))
        np.testing.assert_array_equal(model.own.value[..., 0], batches[1].model.value)
        (kernel, state), stream = batches[0].start(None), Stream(batches[0].words)
        info = jax.eval_shape(lambda m, s: kernel.step(stream, m, s)[1], model, state)
    assert info.draw["labels"].shape == (24, 2)


@pytest.mark.slow
def test_cohorts_side_by_side_get_the_draws_that_they_get_alone(tmp_path, computations):
    with device.wide(True):
        together, apart = growth_runs(2, tmp_path), growth_runs(2, tmp_path)
        driver.run([(run.batches[0], run.schedule) for run in together])
        assert list(map(len, computations)) == [2]
        apart[1].shares_lanes = False
        ours, alone = together[1].fits()[0].samples, apart[1].execute()[0].samples
    for name, values in alone.items():
        np.testing.assert_allclose(ours[name], values, atol=0.01, err_msg=name)
