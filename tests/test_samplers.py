"""Every sampler and move against enumeration, and against the reference figures."""

import dataclasses

import exact
import numpy as np
import numpyro.distributions as dist
import pytest
from conftest import REFERENCE_K, reference_model
from scipy import stats
from scipy.special import softmax

import dpjax
from dpjax.core import device
from dpjax.engine.length import Length
from dpjax.engine.run import Run
from dpjax.mixture.api import mixture_problem
from dpjax.results.diagnostics import mcse
from dpjax.samplers import labels as label_tools
from dpjax.samplers.moves.pairs import remote_last

LENGTHS = {
    "collapsed": Length(64, 50, 2_000),
    "slice": Length(2, 100, 30_000),
    "nuts": Length(2, 500, 6_000),
}
FAMILIES = ["diagonal", "poisson", "categorical", "regression"]


def sample(data, family, method, alpha=1.0, sigma=0.0, length=None, process=None, **changes):
    """A fit whose kernel has these fields changed."""
    problem = mixture_problem(data, family, process or dpjax.PitmanYor(alpha, sigma), method)
    kernel = problem.kernel
    problem.kernel = lambda *args: dataclasses.replace(kernel(*args), **changes)
    return Run(problem, (1,), length or LENGTHS[method]).execute()[0]


def check(name, method, learned=False, sigma=0.0, precision=0.012, **options):
    data, family, marginal = exact.case(name)
    fit = sample(data, family, method, dist.Gamma(2, 1.5) if learned else 0.8, sigma, **options)
    expected, alpha = exact.posterior(
        marginal, 7, stats.gamma(2, scale=1 / 1.5) if learned else 0.8, sigma
    )
    labels = fit.samples["labels"]
    exact.assert_means(exact.features(labels), expected, precision)
    exact.assert_means(fit.samples["concentration"], alpha, 4 * precision)
    np.testing.assert_array_equal(labels.max(-1) + 1, fit.samples["num_clusters"])
    return fit


@pytest.mark.parametrize("name", ["gaussian1", "gaussian3"])
@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize(
    "moves", [{}, {"gibbs": False}, {"num_split_merge": 0}], ids=["both", "split", "gibbs"]
)
def test_collapsed_moves(name, learned, moves):
    for sigma in (0.0, 0.35):
        check(name, "collapsed", learned, sigma, **moves)


@pytest.mark.parametrize(
    "process", [dpjax.PitmanYor(0.8, 0.35), pytest.param(None, marks=pytest.mark.slow)]
)
def test_aimed_proposals_with_two_tries(process):
    data, family, marginal = exact.case("gaussian4" if process else "gaussian1")
    fit = sample(
        data, family, "collapsed", process=process or FINITE, gibbs=False, is_thorough=True
    )
    if process:
        expected = exact.posterior(marginal, 7, 0.8, 0.35)[0]
    else:
        expected = exact.finite_posterior(marginal, 7, stats.poisson(2.5), 0.7)[0]
    exact.assert_means(exact.features(fit.samples["labels"]), expected, 0.012)


def test_remote_rows_go_last():
    x = np.random.default_rng(0).normal(size=(3, 400)) * [[1], [1e3], [0]]
    x[0, [5, 70]] = 9, -6
    order = remote_last(x)
    assert sorted(order) == list(range(400))
    assert list(order[-2:]) == [70, 5]
    assert list(remote_last(np.ones((4, 1)))) == [0]


@pytest.mark.parametrize(("name", "learned"), [("gaussian1", True), ("gaussian3", False)])
@pytest.mark.parametrize(
    "moves", [{}, {"gibbs": False}, {"split_merge": False}], ids=["both", "split", "gibbs"]
)
def test_slice_moves(name, learned, moves):
    length = Length(2, 100, 100_000 if "gibbs" in moves else 30_000)
    for sigma in (0.0, 0.35):
        check(name, "slice", learned, sigma, 0.025, length=length, **moves)


@pytest.mark.parametrize("method", ["collapsed", "slice"])
@pytest.mark.parametrize(
    "name",
    [*FAMILIES, "bernoulli", "regression_fixed", pytest.param("gaussian7", marks=pytest.mark.slow)],
)
def test_families(name, method):
    check(name, method, precision=0.025)


@pytest.mark.parametrize(
    "name",
    [
        "gaussian1",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ["gaussian3", *FAMILIES]),
    ],
)
def test_nuts(name):
    fit = check(name, "nuts", learned=True, precision=0.025)
    assert fit.samples["diverging"].mean() < 0.01


@pytest.mark.parametrize(
    "method", ["collapsed", "slice", pytest.param("nuts", marks=pytest.mark.slow)]
)
def test_the_accelerator_algorithms(method):
    with device.wide(True):
        lengths = {"slice": Length(4, 100, 8_000), "nuts": Length(4, 400, 2_500)}
        length = lengths.get(method, Length(32, 50, 1_000))
        check("gaussian3", method, True, 0.0 if method == "nuts" else 0.2, 0.03, length=length)


@pytest.mark.parametrize("method", ["collapsed", "slice"])
def test_log_joint_is_exact_up_to_a_constant(method):
    data, family, marginal = exact.case("gaussian3")
    samples = sample(data, family, method, 0.8, 0.3, Length(2, 0, 40)).samples
    expected = [
        exact.log_prior(z, 0.8, 0.3) + sum(marginal(z == k) for k in set(z))
        for z in samples["labels"][0]
    ]
    assert np.ptp(samples["log_joint"][0] - expected) < 1e-3 < np.ptp(expected)


@pytest.mark.parametrize("name", REFERENCE_K)
@pytest.mark.parametrize(
    "method", ["collapsed", "slice", pytest.param("nuts", marks=pytest.mark.slow)]
)
def test_reference_figures(name, method):
    fit = sample(*reference_model(name), method)
    counts, (mean, error, sd) = fit.samples["num_clusters"], REFERENCE_K[name]
    assert mcse(counts) < 0.12
    assert abs(counts.mean() - mean) < 4 * np.hypot(mcse(counts), error)
    assert abs(counts.std() - sd) < 4 * np.hypot(mcse(counts), error)
    assert np.mean(fit.samples.get("diverging", 0)) < 0.01


@pytest.mark.parametrize(("method", "small"), [("collapsed", 24), ("slice", 32)])
def test_running_out_of_slots_changes_no_draw(method, small):
    data, family = reference_model("galaxies")
    draws = []
    for capacity in (small, 64):
        problem = mixture_problem(data, family, dpjax.PitmanYor(8.0), method)
        problem.capacity = lambda _: capacity
        run = Run(problem, (1,), Length(2, 0, 300))
        draws.append(run.execute()[0].samples["labels"])
        assert run.batches[0].kernel.capacity > small
    np.testing.assert_array_equal(*draws)


def test_thinned_labels_are_every_fourth_even_where_chunks_fill_up(monkeypatch):
    def labels():
        return sample(*reference_model("galaxies"), "collapsed", length=Length(2, 7, 99)).samples

    every = labels()["labels"]
    monkeypatch.setattr("dpjax.engine.run._LARGE_BYTES", every.nbytes // 3)
    monkeypatch.setattr("dpjax.engine.driver._room", lambda *_: 3)
    np.testing.assert_array_equal(labels()["labels"], every[:, ::4])


@pytest.mark.slow
def test_a_short_truncation_is_raised(key):
    data, family, _ = exact.case("poisson")
    fit = dpjax.fit_mixture(
        key, data, family=family, method="nuts", truncation=2, num_chains=1, num_warmup=300
    )
    assert fit.samples["truncation"].min() >= 10
    assert fit.samples["num_clusters"].max() > 2


FINITE = dpjax.FiniteMixture(dist.Poisson(2.5), 0.7)


@pytest.mark.parametrize(
    ("method", "moves"),
    [
        ("collapsed", {"gibbs": False}),
        ("collapsed", {"num_split_merge": 0}),
        ("slice", {}),
        ("slice", {"split_merge": False}),
    ],
)
def test_finite_mixtures(method, moves):
    data, family, marginal = exact.case("gaussian1")
    samples = sample(data, family, method, process=FINITE, **moves).samples
    expected, components = exact.finite_posterior(marginal, 7, stats.poisson(2.5), 0.7)
    exact.assert_means(exact.features(samples["labels"]), expected, 0.02)
    counts = samples["num_components"]
    exact.assert_means(counts[..., None] == np.arange(1, 11), components[:10], 0.02)
    assert (counts >= samples["num_clusters"]).all()
    assert "concentration" not in samples


@pytest.mark.parametrize("method", ["collapsed", "slice"])
def test_a_bounded_number_of_components_holds_even_for_a_far_row(method):
    data, family, _ = exact.case("gaussian1", 60)
    data[:20] += 50
    data[-1] = 1e4
    process = dpjax.FiniteMixture(dist.Bernoulli(0.5))
    samples = sample(data, family, method, length=Length(2, 400, 100), process=process).samples
    assert (samples["num_clusters"] == 2).all()
    assert (samples["num_components"] == 2).all()


@pytest.mark.parametrize(
    ("method", "form"),
    [
        ("slice", "loops"),
        ("collapsed", "wide"),
        pytest.param("collapsed", "loops", marks=pytest.mark.slow),
        pytest.param("slice", "wide", marks=pytest.mark.slow),
    ],
    indirect=["form"],
)
def test_rows_that_span_several_blocks(method, form, monkeypatch):
    """Zeros and ones are exchangeable, so the law of K needs only the partitions of two counts."""
    for module in ("samplers.labels", "samplers.moves.reassign"):
        monkeypatch.setattr(f"dpjax.{module}.block_size", lambda n, width: min(n, 7))
    data, family = np.arange(24) % 3 == 0, dpjax.Bernoulli(pseudocount=0.15)
    length = Length(32, 50, 600) if method == "collapsed" else Length(4, 100, 8_000)
    # A kernel of its own, so that the program is compiled with these blocks.
    counts = sample(data, family, method, 0.8, 0.1, length, capacity=40).samples["num_clusters"]
    expected = softmax(exact.log_binary_counts(16, 8, 0.15, 0.8, 0.1))
    exact.assert_means(counts[..., None] == np.arange(25), expected, 0.02)


@pytest.mark.parametrize("top", [None, 4])
def test_gaps_close_in_order_and_padding_stays(top, form):
    labels = np.array([[3, 0], [1, 0], [3, 2], [-1, -1]], np.int32)
    sizes = label_tools.cluster_sizes(labels, 8)
    np.testing.assert_array_equal(sizes[:4], [[0, 2], [1, 0], [0, 1], [2, 0]])
    closed, count = label_tools.close_gaps(labels, sizes, top)
    np.testing.assert_array_equal(closed, [[1, 0], [0, 0], [1, 1], [-1, -1]])
    np.testing.assert_array_equal(count, [2, 2])
