"""The commands, their folders and their reports."""

import errno
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from inputs import hard_inputs

import dpjax
from dpjax.app import commands
from dpjax.app.configs.config import Data, parse_config, read_config
from dpjax.app.runs import locks
from dpjax.app.tables import cohorts
from dpjax.results import files
from dpjax.sweep.checkpoints import Checkpoints
from experiments.data import blobs

CONFIG = """
concentration = [0.5, 2.0]
num_chains = 48
num_warmup = 100
num_samples = 1500
target_ess = 100000
max_samples = 3000
checkpoint_seconds = 0
"""


def launch(config, out, *more, patch=""):
    """Start a sweep. `patch` is Python that runs in its process first."""
    script = f"{patch}\nfrom dpjax.app.cli import main\nmain()"
    start = ["-c", script] if patch else ["-m", "dpjax"]
    return subprocess.Popen(
        list(map(str, [sys.executable, *start, "sweep", config, "--out", out, *more])),
        env=os.environ | {"JAX_LOCAL_DEVICE_IDS": "0"},  # or JAX would look for a scheduler
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE if patch else subprocess.DEVNULL,
        text=True,
    )


def launch_pair(config, out, patches=("", "")):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = ("--coordinator", address, "--num-processes", 2, "--process-id")
    return [launch(config, out, *options, rank, patch=patches[rank]) for rank in range(2)]


def endings(*processes):
    """The status of each process, and the last line of its standard error."""
    try:
        return [
            (p.communicate(timeout=200)[1].splitlines()[-1:], p.wait())[::-1] for p in processes
        ]
    finally:
        for process in processes:
            process.kill()


def stuck(module, name, after, then="pass"):
    """A patch: after that many calls a function does `then` and, as if compiling, never returns."""
    return f"""
import itertools, os, signal, threading, {module} as module
signal.signal(signal.SIGINT, signal.default_int_handler)
calls, function = itertools.count(), module.{name}
def patched(*arguments):
    if next(calls) < {after}:
        return function(*arguments)
    {then}
    threading.Event().wait()
module.{name} = patched
"""


def kill_after_progress(process, out, segments, delay=0.0):
    """SIGKILL once the process has written this many more checkpoints; say if it was alive."""
    seen, deadline = set(out.glob("checkpoints/*/*.npz")), time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        try:
            if len(set(out.glob("checkpoints/*/*.npz")) - seen) >= segments:
                break
        except FileNotFoundError:
            break
        time.sleep(0.005)
    time.sleep(delay)
    alive = process.poll() is None
    process.kill()
    process.wait()
    return alive


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    place = tmp_path_factory.mktemp("unbroken")
    (place / "config.toml").write_text(CONFIG)
    assert launch(place / "config.toml", place / "out").wait(200) == 0
    return place


def assert_same_draws(out, unbroken):
    np.testing.assert_equal(
        dpjax.load(out / "results.nc").samples, dpjax.load(unbroken / "out/results.nc").samples
    )
    assert (out / "summary.csv").read_text() == (unbroken / "out/summary.csv").read_text()


def test_a_run_leaves_its_results(unbroken):
    results = dpjax.load_results(unbroken / "out")
    assert results[0].samples["num_clusters"].shape == (2, 48, 3_000)  # extended for its target
    pd.testing.assert_frame_equal(results.table, results[0].summary())
    assert results.manifest["config"]["num_chains"] == 48
    assert len(results.manifest["parts"][0]["data_sha256"]) == 64
    assert results.to_datatree()["results/posterior"]["num_clusters"].shape == (2, 48, 3_000)
    assert not (unbroken / "out/checkpoints").exists()


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_kills_lose_nothing(unbroken, tmp_path, run, kills):
    rng, out, config = np.random.default_rng(kills), tmp_path / "out", unbroken / "config.toml"
    for kill in range(kills):
        early = kill % 4 == 3  # some kills fall in the start-up
        delay = rng.uniform(0, 1.5 if early else 0.02)
        assert kill_after_progress(
            launch(config, out), out, 0 if early else 8 if kills == 2 else 1, delay
        )
    assert "part done" in run("report", out)
    assert "mean K" in run("report", out)
    run("sweep", config, "--out", out)
    assert_same_draws(out, unbroken)
    assert "part done" not in (out / "report.html").read_text()


@pytest.mark.slow
def test_two_processes_survive_a_kill_and_match_one(unbroken, tmp_path):
    def pair():
        return launch_pair(unbroken / "config.toml", tmp_path)

    first, second = pair()
    assert kill_after_progress(second, tmp_path, 4)
    first.kill()  # as the scheduler does
    first.wait()
    assert not (tmp_path / "results.nc").exists()
    assert [process.wait(200) for process in pair()] == [0, 0]
    assert_same_draws(tmp_path, unbroken)


DRIVER = "dpjax.engine.driver", "_advance"
TERMINATE, INTERRUPT = (f"os.kill(os.getpid(), signal.{name})" for name in ("SIGTERM", "SIGINT"))
ADVICE = "; run the same command to continue"


@pytest.fixture
def without_checkpoints(tmp_path):
    (tmp_path / "c.toml").write_text(CONFIG.replace("seconds = 0", "seconds = 1e9"))
    return tmp_path / "c.toml"


def test_sigterm_writes_a_checkpoint(unbroken, without_checkpoints, tmp_path, run):
    out = tmp_path / "out"
    process = launch(without_checkpoints, out, "--overwrite", patch=stuck(*DRIVER, 7, TERMINATE))
    assert endings(process) == [(143, [f"stopped by SIGTERM{ADVICE}, without --overwrite"])]
    assert list(out.glob("checkpoints/*/*.npz"))
    run("sweep", without_checkpoints, "--out", out)
    assert_same_draws(out, unbroken)


@pytest.mark.slow
def test_ctrl_c_in_the_report(unbroken, tmp_path, run):
    patch = stuck("dpjax.app.reports.figures", "_png", 1, INTERRUPT)
    process = launch(unbroken / "config.toml", tmp_path, patch=patch)
    assert endings(process) == [(130, [f"stopped by Ctrl-C{ADVICE}"])]
    run("sweep", unbroken / "config.toml", "--out", tmp_path)
    assert_same_draws(tmp_path, unbroken)


#: On a loaded machine the other process may need longer to write its checkpoints.
PATIENT = "import dpjax.app.processes.peers as peers; peers._FAREWELL_SECONDS = 150\n"
TERMINATED = 143, [f"stopped by SIGTERM{ADVICE}"]
STOPPED_BY_THE_OTHER = 1, [f"stopped by another process of this run{ADVICE}"]


@pytest.mark.parametrize(
    ("rank", "then", "ending"),
    [
        pytest.param(0, TERMINATE, TERMINATED, marks=pytest.mark.slow),
        pytest.param(1, TERMINATE, TERMINATED, marks=pytest.mark.slow),
        pytest.param(
            1, "raise OSError('it broke')", (1, ["error: it broke"]), marks=pytest.mark.slow
        ),
    ],
    ids=["first", "second", "failure"],
)
def test_two_processes_stop_together(
    unbroken, without_checkpoints, tmp_path, run, rank, then, ending
):
    out, ready = tmp_path / "out", str(tmp_path / "ready")
    when_ready = f"while not os.path.exists({ready!r}): threading.Event().wait(0.05)\n    {then}"
    patches = [stuck(*DRIVER, 5, f"open({ready!r}, 'w').close()")] * 2
    patches[rank] = stuck(*DRIVER, 5, when_ready)
    found = endings(*launch_pair(without_checkpoints, out, [PATIENT + p for p in patches]))
    assert found[rank] == ending
    assert found[1 - rank] == STOPPED_BY_THE_OTHER
    batches = {int(path.name[:5]) for path in out.glob("checkpoints/*/*.npz")}
    assert {batch % 2 for batch in batches} == {0, 1}
    run("sweep", without_checkpoints, "--out", out)
    assert_same_draws(out, unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 1])
def test_a_failure_before_there_is_a_folder_stops_both(without_checkpoints, tmp_path, rank):
    patches = [PATIENT] * 2
    patches[rank] += stuck("dpjax.app.commands", "make_parts", 0, "raise OSError('no file')")
    found = endings(*launch_pair(without_checkpoints, tmp_path / "out", patches))
    assert (found[rank], found[1 - rank]) == ((1, ["error: no file"]), STOPPED_BY_THE_OTHER)


@pytest.mark.slow
def test_two_processes_may_finish_far_apart(tmp_path):
    """JAX's shutdown has a time limit, so no work may lie between one's call and the other's."""
    (tmp_path / "c.toml").write_text("kind = 'urn'\nnum_urns = 10\ndiscount = [0.0, 0.5]")
    watched = f"""
import pathlib, jax, dpjax.app.runs.runner as runner, dpjax.app.reports.sections as sections
out, shutdown, wait = pathlib.Path({str(tmp_path)!r}), jax.distributed.shutdown, runner.wait_until
sections.draw_figures = lambda *_: []
def checked():
    (out / "idle").touch()
    assert len(list(out.glob("results-*.nc"))) == 2 and not (out / "report.html").exists()
    shutdown()
    (out / f"left-{{jax.process_index()}}").touch()
jax.distributed.shutdown = checked
runner.wait_until = lambda is_met: wait(lambda: is_met() or (out / "idle").touch())
"""
    late = """
write = runner.write_result
runner.write_result = lambda *arguments: wait((out / "idle").exists) or write(*arguments)
"""
    pair = launch_pair(tmp_path / "c.toml", tmp_path, (watched + late, watched))
    assert [status for status, _ in endings(*pair)] == [0, 0]
    assert len(list(tmp_path.glob("left-*"))) == 2
    assert len(pd.read_csv(tmp_path / "summary.csv")) == 14


def test_a_full_disk_damages_nothing(unbroken, tmp_path, run, monkeypatch):
    writes, write = [], Path.write_bytes

    def filling(path, content):
        writes.append(path)
        if len(writes) > 6:
            write(path, content[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", filling)
        with pytest.raises(SystemExit, match="disk is full"):
            run("sweep", unbroken / "config.toml", "--out", "out")
    assert not list(tmp_path.rglob(f"*{files.PARTIAL}"))
    run("sweep", unbroken / "config.toml", "--out", "out")
    assert_same_draws(tmp_path / "out", unbroken)


def test_earlier_results_are_safe(unbroken, tmp_path, run):
    out = shutil.copytree(unbroken / "out", tmp_path / "out")
    (out / "mine.txt").write_text("keep")
    before = {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in out.glob("[!.]*")}
    assert "already finished" in run("sweep", unbroken / "config.toml", "--out", out)
    (tmp_path / "other.toml").write_text("kind = 'urn'\nnum_urns = 10")
    (tmp_path / "seed.toml").write_text(CONFIG + "seed = 1")
    with pytest.raises(SystemExit, match="different config: seed changed"):
        run("sweep", "seed.toml", "--out", out)
    with locks.locked(out), pytest.raises(SystemExit, match="another dpjax process"):
        run("sweep", "other.toml", "--out", out, "--overwrite")
    assert before == {
        path: (path.stat().st_mtime_ns, path.read_bytes()) for path in out.glob("[!.]*")
    }
    run("sweep", "other.toml", "--out", out, "--overwrite")
    assert "exact_num_clusters" in pd.read_csv(out / "summary.csv")
    assert (out / "mine.txt").exists()


def test_an_edited_summary_is_not_read_back(unbroken, tmp_path):
    out = shutil.copytree(unbroken / "out", tmp_path / "out")
    table = pd.read_csv(out / "summary.csv")
    table.to_csv(out / "summary.csv", sep=";", decimal=",")
    pd.testing.assert_frame_equal(dpjax.load_results(out).table, table)


def test_results_never_replace_the_data(tmp_path, run):
    (tmp_path / "groups.csv").write_text("x\n1\n2\n")
    with pytest.raises(SystemExit, match="would replace the data file"):
        run("mixture", "groups.csv", "--out", ".", "--overwrite")
    assert (tmp_path / "groups.csv").read_text() == "x\n1\n2\n"


def test_clustering_a_table_with_hostile_text(tmp_path, run):
    truth = np.arange(272) % 2
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(272, 2)) + 9 * truth[:, None])
    frame.columns = ["<script>document.title='x'</script>", r"$\bad{$ [/red]"]
    frame["=name"] = "=1+1"
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert "2 groups" in run("mixture", "t.csv", "--columns", "1", "2", "--out", "out")
    clusters = pd.read_csv(tmp_path / "out/clusters.csv")
    assert dpjax.adjusted_rand_index(clusters["cluster"], truth) == 1
    assert set(clusters["'=name"]) == {"'=1+1"}
    assert dpjax.load(tmp_path / "out/fit.nc").columns == tuple(frame.columns[:2])
    assert "<script>" not in (tmp_path / "out/report.html").read_text()
    frame[:-1].to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(SystemExit, match="data file has changed"):
        run("mixture", "t.csv", "--columns", "1", "2", "--out", "out")


def test_growth_tables_of_any_shape(tmp_path):
    """A wide table with dates and text is read as the long one with ages."""
    text = "id,sex,born,d0,d1,h0,h1,status\n"
    text += "a,f,2020-01-01,20200101,2020-04-10,1,2,2\nb,m,2021-01-01,20210111,,3,,0\n"
    (tmp_path / "t.csv").write_text(text)

    def read(**data):
        data = {"path": "t.csv", "subject": "id", "value": "h0,h1"} | data
        return cohorts.visits(Data(**data), tmp_path, (0,))

    found = read(time="d0,d1", birth="born", velocity_covariates=["sex"], compare=["status=2,sex"])
    np.testing.assert_allclose(found.values["age in years"] * 365.25, [0, 100, 10, np.nan])
    assert list(found.values["sex"]) == ["f", "f", "m", "m"]
    assert found.identifiers["status=2"].to_dict() == {"a": 1, "b": 0}
    assert found.digest != read(time="d0,d1", birth="born", covariates=["sex"]).digest
    assert list(read(time="0,6").values["time"]) == [0, 6, 0, 6]
    for data, message in [
        ({"time": "d0", "value": "h0"}, "dates, such as 20200101, not ages"),
        ({"time": "0,6,12"}, "lists 2 and time 3"),
        ({"time": "d0,d1", "birth": "sex"}, "birth has 'f' at row 2"),
        ({"time": "0,6", "compare": ["sex=x"]}, "no subject has 'x'"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(**data)


def test_classifying_growth(tmp_path, run, key):
    cohort = dpjax.simulate_growth(key, 40, mean_slopes=[[-3, -3, -3], [2, 2, 2]])
    ids = [f"=<b>${i:02}$" for i in cohort.subject]
    kind = np.array(["<i>", "=b"])[cohort.labels[cohort.subject]]
    cohort.value[3] = -99
    pd.DataFrame({"Child": ids, "Age": cohort.time, "z": cohort.value, "kind": kind}).to_csv(
        tmp_path / "t.csv", sep=";", decimal=",", index=False
    )
    run(
        "growth",
        "t.csv",
        "--subject",
        "child",
        "--time",
        "2",
        "--value",
        "z",
        "--compare",
        "kind",
        "--num-samples",
        500,
        "--out",
        "out",
    )
    clusters = pd.read_csv(tmp_path / "out/clusters.csv")
    assert clusters["subject"][0] == "'=<b>$00$"
    assert dpjax.adjusted_rand_index(clusters["cluster"], cohort.labels) == 1
    assert list(pd.read_csv(tmp_path / "out/outliers.csv").query("probability > 0.99")["z"]) == [
        -99
    ]
    assert sorted(pd.read_csv(tmp_path / "out/compare.csv")["mean"].round()) == [0, 0, 1, 1]
    run("report", "out")  # which has only the files to go by
    report = (tmp_path / "out/report.html").read_text("utf-8")
    assert all(text in report for text in ("&lt;i&gt;", "z per unit of Age", "Group 1: its"))
    assert "<i>" not in report


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "urn", "discount": [0.0, 0.3], "num_urns": 2_000},
        {"discount": [0.0, 0.3], "num_samples": 100},
        pytest.param(
            {"method": ["nuts", "svi"], "num_chains": 1, "num_samples": 100}, marks=pytest.mark.slow
        ),
        pytest.param(
            {"kind": "growth", "num_knots": [1, 2], "num_samples": 100}, marks=pytest.mark.slow
        ),
    ],
)
def test_grids(tmp_path, settings):
    config = parse_config(settings | {"concentration": [1.0, 2.0], "replicates": 2}, tmp_path)
    commands.run_config(config, tmp_path)
    table = dpjax.load_results(tmp_path).table
    assert len(table) == 8
    assert table["num_clusters_mean"].nunique() > 5
    if settings.get("kind") == "urn":
        assert (
            abs(table["num_clusters_mean"] - table["exact_num_clusters"])
            < 4 * table["num_clusters_mcse"]
        ).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("num_chian = 3", "'num_chian'; did you mean 'num_chains'"),
        ("[data]\npth = 'x'", "'data.pth'; did you mean 'path'"),
        ("[family]\nkapa = 1", "'family.kapa'; did you mean 'kappa'"),
        ("num_chains = 'many'", "'num_chains'"),
        ("concentration = [1, -1]", "'concentration'"),
        ("concentration = {start = 1, stop = 2, nm = 3}", "'concentration.nm'"),
        ("kind = 'urn'\nbase = {name = 'os.system'}", "NumPyro distribution"),
        ("process = 'FiniteMixture'\ndiscount = 0.1", "'process' or 'discount', but not both"),
        ("process = 'Urn'", "one of PitmanYor, FiniteMixture"),
        ("[process]\nname = 'FiniteMixture'\nwieght = 1", "'process.wieght'; did you mean"),
        ("[process]\nname = 'PitmanYor'\nweight = 1", "'process.weight'"),
        ("[process]\nname = 'FiniteMixture'\nextra_components = 2", "extra_components must"),
        ("kind = 'urn'\nprocess = 'PitmanYor'", "unknown config key 'process'"),
        ("concentration = {name = 'Gamma', rate = {name = 'Normal'}}", "must be a number"),
        ("data = 'nowhere.csv'", "no file"),
        ("num_chains = 100000\nnum_samples = 10000000", "GB of memory.*fewer"),
        ("stratum_concentration = 2", "'stratum_concentration' needs config key 'strata'"),
        ("strata = 1\nstratum_concentration = [1, 0]", "a positive number or a prior"),
        ("[data]\nstrata = 'site'", "'strata' goes at the top"),
        ("= 3", "not valid TOML"),
    ],
)
def test_bad_configs(tmp_path, run, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(SystemExit, match=message):
        run("sweep", "c.toml")
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.stem
)
def test_shipped_configs_are_valid(path):
    assert read_config(path).points


def test_a_dry_run_writes_nothing(tmp_path, run):
    assert "Peak memory" in run("sweep", "--dry-run")
    assert not list(tmp_path.iterdir())


def test_the_report_in_a_browser(unbroken):
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": 420, "height": 800}
        )
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((unbroken / "out/report.html").as_uri())
        assert (
            page.eval_on_selector_all("img", "all => all.filter(i => i.naturalWidth > 0).length")
            == 7
        )
        assert "The data support concentrations" in page.inner_text("body")
        assert page.locator("table").last.locator("tbody tr").count() == 2
        assert page.locator("p").first.inner_text().startswith("From concentration 0.5 to 2")
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
        assert len(requests) == 1


@pytest.mark.slow
def test_two_devices_match_one(unbroken, tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
    assert launch(unbroken / "config.toml", tmp_path).wait(200) == 0
    assert_same_draws(tmp_path, unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"method": "slice"}, {"method": "nuts"}, {"kind": "growth"}])
def test_every_kernel_resumes_in_mid_chain(tmp_path, monkeypatch, settings):
    lengths = {"num_chains": 1, "num_warmup": 300, "num_samples": 700, "checkpoint_seconds": 0}
    config = parse_config(settings | lengths | {"concentration": 1.0}, tmp_path)
    commands.run_config(config, tmp_path / "whole")
    save = Checkpoints.save

    def save_and_stop(self, seconds):
        save(self, seconds)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", save_and_stop)
        for _ in range(3):
            with pytest.raises(KeyboardInterrupt):
                commands.run_config(config, tmp_path / "broken")
    commands.run_config(config, tmp_path / "broken")
    np.testing.assert_equal(
        *(dpjax.load(tmp_path / name / "fit.nc").samples for name in ("whole", "broken"))
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", hard_inputs())
def test_hard_inputs(tmp_path, run, name):
    data, truth = hard_inputs()[name]
    pd.DataFrame(data).add_prefix("x").to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    run("mixture", "t.csv", "--out", "out", "--num-samples", 150, "--decimal", ",")
    assert (
        dpjax.adjusted_rand_index(pd.read_csv(tmp_path / "out/clusters.csv")["cluster"], truth) == 1
    )


@pytest.mark.slow
def test_two_hundred_groups(tmp_path, run):
    data, truth, _ = blobs(8, 10_000, 8, 200)
    np.savetxt(tmp_path / "t.csv", data, delimiter=",")
    run("mixture", "t.csv", "--out", "out", "--num-samples", 200, "--num-warmup", 200)
    found = pd.read_csv(tmp_path / "out/clusters.csv")["cluster"]
    assert dpjax.adjusted_rand_index(found, truth) > 0.96


@pytest.mark.slow
def test_few_late_visits_and_two_covariates(tmp_path, run, key):
    cohort = dpjax.simulate_growth(key, 120, mean_slopes=[[-4, -4, -4], [3, 3, 3]])
    frame = pd.DataFrame(dict(zip(("id", "age", "z"), cohort, strict=False)))
    frame["sex"], frame["dose"] = frame.id % 2, np.random.default_rng(0).normal(size=len(frame))
    frame["z"] += 2 * frame.sex - frame.dose
    frame[(frame.age < 0.6) | (frame.id < 4)].to_csv(tmp_path / "t.csv", index=False)
    line = "growth t.csv --subject id --time age --value z --covariates sex dose --out out"
    run(*line.split(), "--num-samples", 1_000)
    found = pd.read_csv(tmp_path / "out/clusters.csv")["cluster"]
    assert dpjax.adjusted_rand_index(found, cohort.labels) > 0.9
    effects = pd.read_csv(tmp_path / "out/summary.csv").loc[0, ["effects[sex]", "effects[dose]"]]
    assert effects.tolist() == pytest.approx([2, -1], abs=0.4)


@pytest.mark.parametrize(("concentration", "groups"), [(1e-6, 1), (1e6, 82)])
def test_extreme_concentrations(tmp_path, run, concentration, groups):
    np.savetxt(tmp_path / "t.csv", np.random.default_rng(0).normal(size=82))
    run("mixture", "t.csv", "--out", "out", "--concentration", concentration, "--num-samples", 50)
    assert pd.read_csv(tmp_path / "out/clusters.csv")["cluster"].nunique() == groups
