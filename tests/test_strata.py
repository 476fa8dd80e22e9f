"""The hierarchical Dirichlet process, against enumeration, and as users meet it."""

import dataclasses

import exact
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import dpjax
from dpjax.engine.length import Length
from dpjax.engine.run import Run
from dpjax.mixture.api import mixture_problem

TWO, THREE = np.array([0, 1, 1, 0, 1, 0, 1]), np.array([0, 1, 0, 0, 2, 1, 1])
LENGTHS = {"collapsed": Length(64, 50, 2_000), "slice": Length(2, 100, 60_000)}
LEARNED = (dist.Gamma(2, 1.5), dist.Gamma(2, 1)), (stats.gamma(2, scale=1 / 1.5), stats.gamma(2))
FIXED = ((1.5, 0.7),) * 2
slow = pytest.mark.slow


def sample(data, family, method, strata, concentrations, **changes):
    gamma, alpha = concentrations
    problem = mixture_problem(
        data, family, dpjax.PitmanYor(gamma), method, strata=strata, stratum_concentration=alpha
    )
    kernel = problem.kernel
    problem.kernel = lambda *args: dataclasses.replace(kernel(*args), **changes)
    return Run(problem, (1,), LENGTHS[method]).execute()[0]


def check(case, method, strata, concentrations=FIXED, **changes):
    data, family, marginal = case
    fit = sample(data, family, method, strata, concentrations[0], **changes)
    logs, gamma, alpha = exact.franchise_log_joint(marginal, strata, *concentrations[1])
    chances, precision = softmax(logs), 0.012 if method == "collapsed" else 0.025
    expected = chances.sum((1, 2)) @ exact.features(exact.partitions(len(strata)))
    exact.assert_means(exact.features(fit.samples["labels"]), expected, precision)
    for name, mean in (
        ("concentration", chances.sum((0, 2)) @ gamma),
        ("stratum_concentration", chances.sum((0, 1)) @ alpha),
    ):
        exact.assert_means(fit.samples[name], mean, 4 * precision, slack=0.005)
    return fit


def test_the_enumeration_is_a_law_and_tends_to_the_plain_process():
    assert logsumexp(exact.franchise_log_prior(THREE, 1.5, 0.7)) == pytest.approx(0, abs=1e-9)
    plain = [exact.log_prior(z, 1.5) for z in exact.partitions(7)]
    np.testing.assert_allclose(exact.franchise_log_prior(THREE, 1.5, 1e6), plain, atol=1e-3)


@pytest.mark.parametrize("method", ["collapsed", "slice"])
def test_both_samplers_match_enumeration(method):
    for strata in (TWO, THREE):
        check(exact.case("gaussian1"), method, strata)


@pytest.mark.parametrize("method", ["collapsed", pytest.param("slice", marks=slow)])
def test_both_concentrations_are_learned(method):
    check(exact.case("gaussian1"), method, THREE, LEARNED)


@slow
@pytest.mark.parametrize(
    ("method", "moves"),
    [
        ("collapsed", {"gibbs": False}),
        ("collapsed", {"gibbs": False, "is_thorough": True}),
        ("collapsed", {"num_split_merge": 0}),
        ("slice", {"gibbs": False}),
        ("slice", {"split_merge": False}),
    ],
)
def test_each_move_alone(method, moves):
    for strata, concentrations in ((THREE, FIXED), (TWO, ((0.4, 6.0),) * 2)):
        check(exact.case("gaussian1"), method, strata, concentrations, **moves)
