"""Clusters of successes in trials."""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.columns.counts import TrialColumns
from dpjax.columns.discrete import MISSING
from dpjax.core.fusion import concatenated
from dpjax.core.linalg import add_up, lead
from dpjax.core.random import Noise
from dpjax.core.special import log_gamma, log_rising
from dpjax.families.base import Family, Parameters, with_one


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Binomial(TrialColumns, Family):
    """Clusters of successes in trials. Every column of every cluster has its own probability p.

        p ~ Beta(successes, failures)      x ~ Binomial(trials, p)

    Args:
        trials: a number, or one for each column. Where the trials differ between rows, leave this
            out and give the columns in pairs: successes, and then their trials.
        successes, failures: the prior, each a number or one for each column of successes. By
            default p is uniform.

    >>> import dpjax, jax
    >>> pairs = [[2, 40], [1, 55], [3, 62], [2, 48], [35, 50], [29, 44], [41, 60]]
    >>> dpjax.fit_mixture(jax.random.key(0), pairs, family=dpjax.Binomial()).partition().tolist()
    [0, 0, 0, 0, 1, 1, 1]
    """

    trials: Any = None
    successes: Any = 1.0
    failures: Any = 1.0

    takes_lanes: ClassVar[bool] = True

    def statistics(self, x: Array) -> Array:
        return with_one(concatenated(list(self._outcomes(x))))

    def log_base(self, x: Array) -> Array:
        won, lost = self._outcomes(x)
        return add_up(log_rising(lost + 1, won) - log_gamma(won + 1))

    def log_marginal(self, stats: Array) -> Array:
        a, b = lead(self.successes, stats), lead(self.failures, stats)
        won, lost = stats[1 : 1 + len(a)], stats[1 + len(a) :]
        return add_up(log_rising(a, won) + log_rising(b, lost) - log_rising(a + b, won + lost))

    def draw(self, noise: Noise, stats: Array) -> Parameters:
        prior = jnp.concatenate([lead(self.successes, stats), lead(self.failures, stats)])
        won, lost = jnp.split(noise.log_gamma(prior + stats[1:]), 2)
        total = jnp.logaddexp(won, lost)
        return {"log_success": won - total, "log_failure": lost - total}

    def natural(self, parameters: Parameters) -> Array:
        won, lost = parameters["log_success"], parameters["log_failure"]
        return jnp.concatenate([jnp.zeros_like(won[:1]), won, lost])

    def simulate(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        if self.trials is None:
            raise ValueError(
                "with trials in the data, a Binomial has no model of them to draw from"
            )
        return rng.binomial(self.trials.astype(int)[:, None], np.exp(parameters["log_success"]))

    def _outcomes(self, x: Array) -> tuple[Array, Array]:
        """Successes and failures. A missing cell has neither."""
        won, trials = self.split(x)
        return jnp.maximum(won, 0), jnp.where(won == MISSING, 0, trials.astype(x.dtype) - won)
