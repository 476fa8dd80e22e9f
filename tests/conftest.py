import os
import sys
import tempfile
from pathlib import Path

import jax
import matplotlib
import pytest
from hypothesis import settings

import dpjax
from dpjax.core import cache, device
from dpjax.engine import driver
from experiments.data import standardized

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def pytest_collection_modifyitems(items):
    """The examples and single cases that slow.txt names run with the slow tests."""
    lines = (ROOT / "tests/slow.txt").read_text(encoding="utf-8").splitlines()
    ends = tuple(line for line in lines if line and not line.startswith("#"))
    for item in items:
        if item.name.endswith(ends):
            item.add_marker(pytest.mark.slow)


def pytest_configure(config):
    """Workers and commands share compiled programs, and leave the user's own alone."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ[cache.VARIABLE] = folder.name


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs a command in this process; returns what it printed, or raises SystemExit."""
    from dpjax.app import cli  # the samplers' tests need none of the commands' packages

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dpjax", *map(str, arguments)])
        try:
            cli.main()
        except SystemExit as stop:
            if stop.code:
                raise
        return capsys.readouterr().out

    return run


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture(params=["loops", "wide"])
def form(request):
    """Runs a test with the CPU's algorithms and with the accelerator's."""
    if request.param == "loops" and jax.default_backend() != "cpu":
        pytest.skip("the loops are for a CPU")
    with device.wide(request.param == "wide"):
        yield request.param


@pytest.fixture
def computations(monkeypatch):
    """The batches of each computation that the driver runs. No labels are thinned for a sweep."""
    found, run_pack = [], driver._run_pack
    monkeypatch.setattr(driver, "_run_pack", lambda p, *a: (found.append(p), run_pack(p, *a)))
    monkeypatch.setattr("dpjax.engine.run._LARGE_BYTES_IN_SWEEP", 2**30)
    return found


@pytest.fixture(scope="session")
def vellore():
    if "DPJAX_VELLORE" not in os.environ:
        pytest.skip("set DPJAX_VELLORE to the folder of the Vellore data")
    return Path(os.environ["DPJAX_VELLORE"])


def reference_model(name):
    """Standardised data and the prior under which E[K] is known."""
    return standardized(dpjax.datasets.load(name).to_numpy(float))


REFERENCE_K = {"galaxies": (7.23, 0.01, 1.60), "faithful": (5.33, 0.02, 1.39)}
