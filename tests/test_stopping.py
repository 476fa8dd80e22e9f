"""Stopping in every phase, judged by the work that is done after the request."""

import _thread
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import xarray
from conftest import ROOT

import dpjax
from dpjax.app.runs import urns
from dpjax.core import machine, stopping
from dpjax.engine import driver
from dpjax.partitions import estimate
from dpjax.samplers import variational

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")


def calls_until_stopped(monkeypatch, owner, name, work, request_at=3):
    """Ask `work` to stop in that call of `owner.name`; return how many calls it made in all."""
    calls, function, threads = [], getattr(owner, name), set(threading.enumerate())
    with monkeypatch.context() as patch, stopping.scope() as request:

        def counted(*arguments, **options):
            calls.append(None)
            if len(calls) == request_at:
                request.set()
            return function(*arguments, **options)

        patch.setattr(owner, name, counted)
        with pytest.raises(stopping.Stopped):
            work()
        for thread in set(threading.enumerate()) - threads:
            thread.join()
    return len(calls)


def test_ctrl_c_reaches_workers_and_does_not_wait_for_them(request):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's & ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    returned, outcomes = threading.Event(), []

    def work(_):
        outcomes.append(threading.current_thread())
        _thread.interrupt_main()
        outcomes.append(returned.wait(60))  # as in a compilation
        stopping.check()
        outcomes.append("went on")

    with pytest.raises(KeyboardInterrupt):
        machine.in_threads(work, range(3), num_threads=1)
    returned.set()
    outcomes[0].join()
    assert outcomes[1:] == [True]
    assert machine.parallel_map(abs, [-1, -2]) == [1, 2]


def test_the_variational_start_stops(monkeypatch, key):
    data = dpjax.datasets.load("galaxies")

    def work():
        dpjax.fit_mixture(key, data, method="slice", num_chains=1)

    assert calls_until_stopped(monkeypatch, variational, "_softmax", work) == 3


def test_the_partition_search_stops(monkeypatch):
    labels = np.random.default_rng(0).integers(4, size=(50, 60))

    def work():
        machine.in_threads(dpjax.estimate_partition, [labels])

    assert calls_until_stopped(monkeypatch, estimate._Search, "_move_points", work) <= 4


def test_slow_sweeps_run_in_short_chunks_with_the_same_draws(monkeypatch, key):
    def fit():
        return dpjax.fit_mixture(key, dpjax.datasets.load("galaxies"), num_chains=2, num_samples=40)

    whole, calls, advance = fit(), [], driver._advance
    monkeypatch.setattr(driver, "_CHUNK_SECONDS", 1e-9)
    monkeypatch.setattr(
        driver, "_advance", lambda *a: calls.append((*a[:2], a[-1][1])) or advance(*a)
    )
    np.testing.assert_equal(fit().samples, whole.samples)
    assert [count for *_, count in set(calls)] == [1]  # one program, and one sweep to a call
    assert calls_until_stopped(monkeypatch, driver, "_advance", fit) == 3


def test_urns_stop_and_continue(monkeypatch, tmp_path):
    config = tmp_path / "c.toml"
    config.write_text("kind = 'urn'\nconcentration = [1, 2]\nnum_draws = 10\nnum_urns = 12")
    monkeypatch.setattr(urns, "_DRAWS_AT_ONCE", 40)  # six pieces

    def work(name="broken"):
        return dpjax.run_experiment(config, tmp_path / name)

    assert calls_until_stopped(monkeypatch, urns, "simulate_urns", work, 4) == 4
    assert not len(dpjax.load_results(tmp_path / "broken"))
    monkeypatch.setattr("dpjax.app.reports.sections.draw_figures", lambda *_: [])
    whole, calls, simulate = work("whole")[0], [], urns.simulate_urns
    monkeypatch.setattr(urns, "simulate_urns", lambda *a, **k: calls.append(1) or simulate(*a, **k))
    xarray.testing.assert_equal(work()[0], whole)
    assert len(calls) == 2


FORKING = """
import multiprocessing, signal, warnings
import jax, dpjax

def fit(_):
    return dpjax.fit_mixture(key, [1.0, 2.0, 3.0])

def own_key(seed):
    return jax.random.split(key, 5 + seed)

def law(n):
    return dpjax.expected_num_clusters(1.0, n)

warnings.simplefilter("ignore")
settings = lambda: (dict(jax.config.values), [signal.getsignal(n) for n in (2, 15)])
before, key = settings(), jax.random.key(0)
dpjax.run_experiment, dpjax.cluster_sizes(key, 1.0, num_draws=5)
assert {k: v for k, v in settings()[0].items() if k in before[0]} == before[0]
assert settings()[1] == before[1]
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(law, [1]).get(60) == [1]
    for work in (fit, own_key):
        try:
            pool.map_async(work, [0]).get(60)
        except RuntimeError as error:
            print(error)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_worker_fails_and_names_the_remedy():
    printed = subprocess.check_output([sys.executable, "-c", FORKING], cwd=ROOT, text=True)
    assert printed.count('get_context("spawn")') == 2
