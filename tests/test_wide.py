"""The accelerator's forms against exact answers: on a GPU where there is one, else on the CPU."""

import exact
import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import softmax
from test_samplers import FAMILIES, FINITE, check, sample

import dpjax
from dpjax.core import device
from dpjax.engine import driver
from dpjax.engine.length import Length
from dpjax.engine.run import Run
from dpjax.families import host
from dpjax.growth.api import growth_problem
from dpjax.mixture.api import mixture_problem
from dpjax.samplers import labels as label_tools, slots
from dpjax.samplers.moves import split_merge
from dpjax.samplers.state import Model
from experiments.benchmark import waits
from experiments.benchmark.programs import Job
from experiments.benchmark.tools import isolated

slow = pytest.mark.slow
#: Many short chains, which cost a GPU no more than one.
LENGTHS = {"collapsed": Length(128, 50, 400), "slice": Length(32, 200, 2_000)}


@pytest.fixture(autouse=True)
def wide():
    with device.wide(True):
        yield


@slow
@pytest.mark.parametrize(
    ("method", "moves"),
    [
        ("collapsed", {"gibbs": False}),
        ("collapsed", {"gibbs": False, "is_thorough": True}),
        ("collapsed", {"num_split_merge": 0}),
        ("collapsed", {"num_split_merge": 0, "capacity": 72}),
        ("slice", {"split_merge": False}),
        ("slice", {"capacity": 72}),
    ],
)
def test_each_move(method, moves):
    check("gaussian1", method, True, 0.35, 0.025, length=LENGTHS[method], **moves)


@slow
@pytest.mark.parametrize("method", LENGTHS)
@pytest.mark.parametrize("name", [*FAMILIES, "gaussian7"])
def test_families(name, method):
    check(name, method, precision=0.03, length=LENGTHS[method])


@slow
@pytest.mark.parametrize("method", LENGTHS)
def test_finite_mixtures(method):
    data, family, marginal = exact.case("gaussian1")
    samples = sample(data, family, method, process=FINITE, length=LENGTHS[method]).samples
    expected = exact.finite_posterior(marginal, 7, stats.poisson(2.5), 0.7)[0]
    exact.assert_means(exact.features(samples["labels"]), expected, 0.025)


@slow
def test_data_sets_share_the_slice_samplers_lanes(key, computations):
    data, family, marginal = exact.case("gaussian1")
    options = {"method": "slice", "num_chains": 16, "num_warmup": 200, "num_samples": 3_000}
    fits = dpjax.fit_mixtures(key, [data[:5], data], family=family, **options)
    assert len(computations) == 1
    for fit, n in zip(fits, (5, 7), strict=True):
        expected = exact.posterior(marginal, n, 1.0, 0.0)[0]
        exact.assert_means(exact.features(fit.samples["labels"]), expected, 0.025)


@pytest.mark.parametrize("capacity", [5, 70])
def test_slots_are_chosen_by_their_weights(capacity):
    logits, count = np.random.default_rng(0).normal(size=capacity).astype(np.float32), 20_000
    logits[[0, 3]] = -1e30
    grid = (np.arange(count, dtype=np.float32) + 0.5) / count
    chosen = jax.jit(lambda a, u: slots.choose_slot(a, u, None)[0])(
        np.tile(logits, (count, 1)).T, grid
    )
    shares = np.bincount(chosen, minlength=capacity) / count
    np.testing.assert_allclose(shares, softmax(logits), atol=2 / count)
    assert shares[0] == shares[3] == 0


@pytest.mark.parametrize("own_rows", [False, pytest.param(True, marks=slow)])
def test_statistics_follow_the_rows_that_moved(own_rows):
    """One lane moves several blocks of rows, one a few, and one none. The last rows are padding."""
    rng, n = np.random.default_rng(0), 70_001
    family = dpjax.Gaussian(mean=np.zeros(1), kappa=1.0, df=3.0, scale=np.eye(1))
    x, old = rng.normal(size=(1, n, 3 if own_rows else 1)), rng.integers(4, size=(n, 3))
    new = np.where(rng.random((n, 3)) < [0.9, 0.001, 0], rng.integers(5, size=(n, 3)), old)
    old[-9:] = new[-9:] = -1

    def moved(x, old, new):
        model = Model(x, family, dpjax.PitmanYor().prepared(n, n, np.float64))
        before = label_tools.cluster_statistics(model, old, 5)
        return label_tools.moved_statistics(model, before, old, new)

    with jax.enable_x64(True):
        found = np.asarray(jax.jit(moved)(x, old.astype(np.int32), new.astype(np.int32)))
    for lane in range(3):
        own = host.cluster_statistics(family, x[:, :-9, lane * own_rows], new[None, :-9, lane]).T
        np.testing.assert_allclose(found[: len(own), :, lane], own, atol=1e-8)


def problem_named(name, key):
    if name == "growth":
        process = dpjax.PitmanYor(dist.Gamma(2, 4))
        return growth_problem(*dpjax.simulate_growth(key, 60)[:3], process=process)
    data, family, _ = exact.case("gaussian3", 70_000 if name == "slice" else 60)
    return mixture_problem(data, family, method=name)


@slow
@pytest.mark.parametrize("name", ["collapsed", "slice", "growth"])
def test_a_run_in_two_parts_repeats_one_run(name, key):
    whole = Run(problem_named(name, key), (1,), Length(4, 0, 96)).execute()[0]
    run = Run(problem_named(name, key), (1,), Length(4, 0, 32))
    driver.run([(batch, run.schedule) for batch in run.batches])
    for batch in run.batches:
        batch.state = jax.device_get(batch.state)
    jax.clear_caches()
    run.set_length(96)
    for name, values in run.execute()[0].samples.items():
        np.testing.assert_array_equal(values, whole.samples[name], name)


@slow
def test_running_out_of_slots_changes_no_draw():
    data, family, _ = exact.case("gaussian1", 60)
    draws = []
    for capacity in (24, 48):
        problem = mixture_problem(data, family, dpjax.PitmanYor(12.0), "collapsed")
        problem.capacity = lambda _: capacity
        run = Run(problem, (1,), Length(2, 0, 100))
        draws.append(run.execute()[0].samples["labels"])
        assert run.batches[0].kernel.capacity == 48
    np.testing.assert_array_equal(*draws)


@pytest.mark.parametrize("capacity", [32, 33])
def test_labels_are_renumbered_in_order(capacity):
    labels = np.random.default_rng(0).integers(-1, capacity, size=(20, 50), dtype=np.int32)
    labels[0], labels[1, :25], labels[2, ::2] = -1, 0, capacity - 1
    found, counts, _ = jax.jit(label_tools.renumbered, static_argnums=1)(labels, capacity)
    for own, new, count in zip(labels.T, np.transpose(found), counts, strict=True):
        distinct, rank = np.unique(own, return_inverse=True)
        np.testing.assert_array_equal(new, rank - 1)
        assert count == len(distinct) - 1


@slow
@pytest.mark.parametrize(("long", "num_stages"), [(999, 1), (9, 2)])
def test_splits_and_merges_in_many_blocks(long, num_stages, monkeypatch):
    """The other exact tests have few blocks, which need no loop. Here 24 rows span three."""
    edges = np.array([0, 2, 6, 20, 64], np.int32)
    monkeypatch.setattr(split_merge, "_block_edges", lambda *_: edges)
    monkeypatch.setattr(split_merge, "_FEW_BLOCKS", 0)
    monkeypatch.setattr(split_merge, "_LONG_BLOCK", long)
    assert len(split_merge._stages(np.diff(edges))) == num_stages + 1
    data, family = np.arange(24) % 3 == 0, dpjax.Bernoulli(pseudocount=0.15)
    # A kernel of its own, so that the program is compiled with these blocks.
    moves = {"gibbs": False, "capacity": 40 + num_stages}
    fit = sample(data, family, "collapsed", 0.8, 0.1, Length(128, 200, 1_000), **moves)
    expected = softmax(exact.log_binary_counts(16, 8, 0.15, 0.8, 0.1))
    exact.assert_means(fit.samples["num_clusters"][..., None] == np.arange(25), expected, 0.02)


@slow
def test_the_slice_samplers_start_fetches_nothing_from_the_card():
    with waits.noted() as seen:
        array = jax.numpy.zeros((), np.float32)
        np.asarray(array), float(array), jax.device_get(array), jax.block_until_ready(array)
    assert seen[array.device] == [4, 4, 4, 0]
    card, host = isolated(waits.start, Job("slice", 2_000, 2, 2))
    assert card == [0]  # for the labels of both chains
    assert sum(host) > 0


@slow
def test_slots_grow_at_the_same_sweep_in_any_chunks(monkeypatch):
    """Rounding depends on their number, and the chunks on the clock."""
    data, family, _ = exact.case("gaussian1", 60)
    last = []
    for periods in (1, 256):
        monkeypatch.setattr(driver, "_paced", lambda *_: periods)
        problem = mixture_problem(data, family, dpjax.PitmanYor(12.0), "collapsed")
        problem.capacity = lambda _: 32
        run, seen = Run(problem, (1,), Length(4, 0, 200)), {}
        jobs = [(run.batches[0], run.schedule)]
        driver.run(jobs, lambda batch: seen.update({batch.kernel.capacity: batch.num_done}))
        last.append(seen[32])
    assert 1 < last[0] == last[1] < 200
