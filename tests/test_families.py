"""The families' fast forms and expectations, against the textbook's formulas."""

import exact
import jax
import numpy as np
import pytest

from dpjax.core import device
from dpjax.core.random import Stream
from dpjax.families import host

NAMES = ["gaussian1", "gaussian4", "gaussian19", "diagonal", "poisson", "categorical"]


@pytest.mark.parametrize("name", [*NAMES, "regression", "regression_fixed"])
def test_predictive_densities_and_expectations(name, form):
    data, family, marginal = exact.case(name)
    family = family.for_table(data, None)
    units = family.standardize(family.encode(data, None))
    own, x = device.cast(units.family, np.float64), units.x.T
    subsets = [[0], [1, 2], [0, 2, 3, 4, 5]]
    with jax.enable_x64(True):
        stats = np.stack([np.sum(own.statistics(x[:, rows]), 1) for rows in subsets], 1)
        ours = jax.jit(lambda s: own.predictive(x[:, 6:])(own.summarize(s)))(stats)
        np.testing.assert_allclose(jax.jit(own.log_predictive)(stats, x[:, 6:]), ours, atol=1e-6)
        natural = np.asarray(jax.jit(own.expected_natural)(stats))
        features = np.asarray(own.statistics(x))
    ours = np.asarray(ours) + host.log_base(own, x[:, 6:]) + family.log_jacobian(units.scale)
    expected = [marginal([*rows, 6]) - marginal(rows) for rows in subsets]
    np.testing.assert_allclose(ours, expected, atol=1e-6)
    ours = natural.T @ features + host.log_base(own, x)
    expected = [exact.expected_log_likelihood(name, rows) for rows in subsets]
    np.testing.assert_allclose(ours + family.log_jacobian(units.scale), expected, atol=1e-6)


@pytest.mark.parametrize(
    "name", ["gaussian3", "gaussian9", "regression", "diagonal", "poisson", "categorical"]
)
def test_parameter_draws_have_the_expected_mean(name, form):
    data, family, _ = exact.case(name)
    family = family.for_table(data, None)
    units = family.standardize(family.encode(data, None))
    own = device.cast(units.family, np.float64)
    stats = host.cluster_statistics(own, units.x.T, np.zeros((1, 7), int))
    with jax.enable_x64(True):
        words = np.random.default_rng(0).integers(2**32, size=(2, 9_600), dtype=np.uint32)
        draw = jax.jit(lambda w, s: own.natural(own.draw(Stream(w, s.dtype), s)))
        natural = np.asarray(draw(words, np.repeat(stats, 9_600, 1)))
        features = np.asarray(own.statistics(units.x.T)).T
    expected = host.expected_natural(own, stats)
    if name == "categorical":  # the counts add up to the size, so only η · T(x) is unique
        natural, expected = features @ natural, features @ expected
    spread = natural.std(1, keepdims=True)
    exact.assert_means((natural / spread).T[None], expected / spread, 0.02)
