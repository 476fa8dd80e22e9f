"""Cohorts like those of the paper's simulation study."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from dpjax.core import checks
from dpjax.core.curves import curve
from dpjax.core.random import generator, key_words

PAPER_SLOPES = ((-3, -3, -3), (-7.5, -5, 0), (-3, -1, 3), (4, 1, -3))


class SimulatedCohort(NamedTuple):
    """Long-format columns, and the truth for each subject."""

    subject: np.ndarray
    time: np.ndarray
    value: np.ndarray
    labels: np.ndarray
    slopes: np.ndarray
    knots: np.ndarray


def simulate_growth(
    key: Array,
    num_subjects: int,
    *,
    knots: str = "random",
    mean_slopes: Any = PAPER_SLOPES,
    weights: Any = None,
) -> SimulatedCohort:
    """Simulate a cohort with the design of Chin, Lee, Ryan, Kohn and Sisson (arXiv 1909.07550).

    Each subject follows a broken stick, and has 10 to 20 visits on distinct days of a first year.
    Its slopes vary about its group's with variance 0.2, under one random correlation matrix.
    Intercepts have mean 0.75 and variance 0.5, and the noise has variance 0.15.

    Args:
        key: a JAX key.
        num_subjects: the size of the cohort.
        knots: "random" puts each subject's k-th knot anywhere in the k-th of equal parts of the
            year. "fixed" gives everyone segments of equal length.
        mean_slopes: (groups, segments), by default the paper's four groups with three segments.
        weights: the groups' relative sizes, by default equal.

    Returns:
        A named tuple. `subject`, `time` (in years) and `value` have a row for each visit, as
        `fit_growth` takes them. `labels`, `slopes` and `knots` are the truth for each subject.

    >>> import jax
    >>> cohort = simulate_growth(jax.random.key(0), 50)
    >>> cohort.slopes.shape, 500 <= len(cohort.time) <= 1_000
    ((50, 3), True)
    """
    from scipy.stats import invwishart

    rng = generator(key_words(key), "growth")
    n = checks.count("num_subjects", num_subjects, 1, 10**6)
    means = np.atleast_2d(checks.finite("mean_slopes", mean_slopes))
    groups, size = means.shape
    shares = checks.per_column(
        "weights", checks.positive("weights", 1 if weights is None else weights), groups
    )
    labels = rng.choice(groups, n, p=shares / shares.sum())
    tridiagonal = np.eye(size) - 0.5 * (np.eye(size, k=1) + np.eye(size, k=-1))
    covariance = np.atleast_2d(invwishart.rvs(100, tridiagonal, random_state=rng))
    covariance = 0.2 * covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    slopes = means[labels] + rng.multivariate_normal(np.zeros(size), covariance, n)
    own = np.tile(np.arange(1, size) / size, (n, 1))
    if checks.choice("knots", knots, ("random", "fixed")) == "random":
        own = (np.arange(size - 1) + rng.random(own.shape)) / max(size - 1, 1)
    days = [np.sort(rng.choice(365, count, replace=False)) + 1 for count in rng.integers(10, 21, n)]
    subject, time = np.repeat(np.arange(n), list(map(len, days))), np.concatenate(days) / 365
    value = curve(time, rng.normal(0.75, 0.5**0.5, n)[subject], slopes[subject].T, own[subject].T)
    return SimulatedCohort(subject, time, rng.normal(value, 0.15**0.5), labels, slopes, own)
