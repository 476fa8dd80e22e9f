"""A rerun keeps the draws if only names changed, and never leaves an old name in an output."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT

import dpjax
from dpjax.app.configs.config import parse_config
from dpjax.app.reports import report
from dpjax.app.runs import renaming, runner
from dpjax.app.runs.plan import make_parts
from dpjax.engine import driver
from dpjax.engine.batch import Batch
from dpjax.results import files
from dpjax.sweep.checkpoints import Checkpoints, Segments

LENGTH = "--num-chains 2 --num-samples 20"
MIXTURE = f"mixture mixture.csv --out mixture {LENGTH}".split()
GROWTH = (
    f"growth growth.csv --subject child --time age --value height --out growth {LENGTH}".split()
)


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    """Runs of dpjax 0.1.0, with their inputs. Nothing may be sampled again."""
    shutil.copytree(ROOT / "tests/stored/version-1/runs", tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(driver, "run", lambda *_: pytest.fail("it sampled again"))
    monkeypatch.setattr("dpjax.app.reports.sections.draw_figures", lambda *_: [])


def edit(name, change):
    change(pd.read_csv(name, dtype=str)).to_csv(name, index=False)


def written(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("[!.]*")}


@pytest.mark.parametrize("command", [MIXTURE, GROWTH], ids=["mixture", "growth"])
def test_released_runs_are_recognised(tmp_path, run, command):
    out = tmp_path / command[0]
    draws, clusters = (out / "fit.nc").read_bytes(), pd.read_csv(out / "clusters.csv")
    assert len(dpjax.load_results(out).table) == 1
    assert "--num-samples 80" in run("report", out)
    assert "already finished" in run(*command)
    assert (out / "fit.nc").read_bytes() == draws
    pd.testing.assert_frame_equal(pd.read_csv(out / "clusters.csv"), clusters)
    before = written(out)
    assert "already finished" in run(*command)
    assert written(out) == before


@pytest.mark.parametrize("name", ["collapsed", "slice", "growth"])
def test_released_checkpoints_are_refused_and_still_open(tmp_path, run, name):
    out = tmp_path / f"{name}-begun"
    before = {path: path.read_bytes() for path in out.rglob("*.*")}
    command = GROWTH if name == "growth" else [*MIXTURE, "--method", name]
    with pytest.raises(SystemExit, match=r"cannot continue.*0\.1\.0 on a CPU can finish it"):
        run(*command, "--out", out, "--num-chains", 1, "--num-warmup", 200, "--num-samples", 100)
    assert {path: path.read_bytes() for path in before} == before
    manifest = json.loads((out / "run.json").read_text()) | {"config_folder": str(tmp_path)}
    (out / "run.json").write_text(json.dumps(manifest))
    with np.load(out / "checkpoints/fit/00000-000000.npz") as file:
        saved = file["draws/num_clusters"]
    np.testing.assert_equal(dpjax.load_results(out)[0].samples["num_clusters"], saved)


def test_released_checkpoints_are_read_by_their_own_schedule_and_order(tmp_path):
    """Four columns now have another order of rows, and this warm-up is nobody's default."""
    data = np.random.default_rng(0).normal(size=(40, 4))
    pd.DataFrame(data, columns=list("abcd")).to_csv(tmp_path / "wide.csv", index=False)
    out = shutil.copytree(tmp_path / "collapsed-begun", tmp_path / "wide-begun")
    config = {"data": "wide.csv", "concentration": 1.0, "num_chains": 1}
    (part,) = make_parts(parse_config(config, tmp_path))
    manifest = json.loads((out / "run.json").read_text())
    manifest |= {"config": config, "config_folder": str(tmp_path), "parts": [part.record()]}
    (out / "run.json").write_text(json.dumps(manifest))
    labels = (np.arange(40) % np.arange(1, 9)[:, None])[None].astype(np.int16)
    draws = {"draw": np.arange(30), "large_draw": np.arange(0, 30, 4)}
    draws |= {"labels": labels[..., np.random.default_rng(0).permutation(40)]}
    draws |= {"num_clusters": np.arange(30)[None] // 4 + 1, "concentration": np.ones((1, 30))}
    saved = {f"draws/{name}": values for name, values in draws.items()}
    Segments(out / "checkpoints/fit", "00000").write({"progress": np.array([107, 64, 0]), **saved})
    fit = dpjax.load_results(out)[0]
    assert (fit.stride, fit.provenance["num_warmup"]) == (4, 77)
    np.testing.assert_array_equal(fit.samples["labels"], labels)


def test_released_checkpoints_give_their_effects_as_one_vector(tmp_path):
    draws = {f"draws/effect_{j}": np.full((1, 3), j) for j in range(11)}
    Segments(tmp_path, "0").write({"progress": np.array([3, 32, 0]), **draws})
    Checkpoints(batch := Batch(None, None, None, 1, 5, None), tmp_path, "0").load()
    np.testing.assert_equal(batch.chunks, [{"effects": np.tile(np.arange(11), (1, 3, 1))}])


def test_a_setting_that_a_run_lacks_had_its_default(tmp_path, run):
    manifest = json.loads((path := tmp_path / "mixture/run.json").read_text())
    for key in ("discount", "method", "standardize"):
        del manifest["parts"][0]["settings"][key]
    path.write_text(json.dumps(manifest))
    with pytest.raises(SystemExit, match="--discount changed"):
        run(*MIXTURE, "--discount", 0.5)
    assert "already finished" in run(*MIXTURE)


@pytest.mark.parametrize("first_rerun", [False, True])
def test_corrected_ids_reach_the_clusters(run, first_rerun):
    if first_rerun:
        run(*MIXTURE)
    edit("mixture.csv", lambda frame: frame.replace({"s03": "right"}))
    assert "draws were kept" in run(*MIXTURE)
    assert pd.read_csv("mixture/clusters.csv")["name"][3] == "right"
    edit("mixture.csv", lambda frame: frame.rename(columns={"name": "who"}))
    run(*MIXTURE)
    assert "who" in pd.read_csv("mixture/clusters.csv")


def test_tables_that_are_replaced_are_kept(tmp_path, run):
    for number in (1, 2):
        edit("mixture/clusters.csv", lambda frame: frame.assign(remark=f"mine {number}"))
        edit("mixture.csv", lambda frame: frame.assign(name=frame["name"] + "x"))
        assert f"replaced-{number}" in run(*MIXTURE)
    for number in (1, 2):
        assert (
            f"mine {number}" in (tmp_path / f"mixture/replaced-{number}/clusters.csv").read_text()
        )


def test_new_names_and_titles_reach_every_file(tmp_path, run, monkeypatch):
    samples = dpjax.load("mixture/fit.nc").samples
    edit("mixture.csv", lambda frame: frame.rename(columns={"length": "span"}))
    shutil.move("mixture.csv", "moved.csv")
    command = ["mixture", "moved.csv", *MIXTURE[2:], "--columns", "span", "width"]
    for module, name in ((files, "write_tree"), (runner, "execute"), (report, "write_csv")):
        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="cut short"):
            patch.setattr(module, name, lambda *_, **__: exec("raise OSError('cut short')"))
            run(*command)
    run(*command)
    fit = dpjax.load("mixture/fit.nc")
    assert fit.columns == ("span", "width")
    np.testing.assert_equal(fit.samples, samples)
    assert "mean[span]" in set(pd.read_csv("mixture/groups.csv")["parameter"])
    assert "<h1>moved.csv</h1>" in (tmp_path / "mixture/report.html").read_text()
    assert "mixture.csv" not in files.read_tree("mixture/fit.nc").attrs["run"]


def test_corrected_subjects_keep_their_draws(tmp_path, run):
    before = dpjax.load("growth/fit.nc")
    edit("growth.csv", lambda frame: frame.replace({"child": {"1": "99"}}))  # it now sorts last
    assert "draws were kept" in run(*GROWTH)
    after = dpjax.load("growth/fit.nc")
    assert list(pd.read_csv("growth/clusters.csv")["subject"]) == [*range(2, 9), 99]
    for name in ("labels", "slopes", "knots", "intercepts"):
        np.testing.assert_equal(after.samples[name], np.roll(before.samples[name], -1, 2))
    np.testing.assert_allclose(after.curve(99, [0.5]).mean, before.curve(1, [0.5]).mean)

    edit("growth.csv", lambda frame: frame.replace({"child": {"99": "1"}}))
    (tmp_path / "growth/fit.nc").unlink()
    (tmp_path / "growth/checkpoints/fit").mkdir(parents=True)
    with pytest.raises(SystemExit, match="finish it with the old ids"):
        run(*GROWTH)
    edit(
        "growth.csv", lambda frame: frame.replace({"child": {"1": "2"}})
    )  # two subjects become one
    with pytest.raises(SystemExit, match="data file has changed"):
        run(*GROWTH)


def test_renaming_leaves_the_effects_alone():
    fit = dpjax.load(ROOT / "tests/stored/version-1/covariates.nc")
    run = SimpleNamespace(problem=SimpleNamespace(cohort=fit.cohort))
    np.testing.assert_equal(renaming._renamed(fit, {}, run).samples, fit.samples)
