"""The likelihood of a mixture with its labels summed out, and what `run_nuts` reads of it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from dpjax.core import checks
from dpjax.models.components import Observed
from dpjax.process.laws import truncation_for

SUMMED = "dpjax_summed"
UNITS = "units_jacobian"  #: the site that turns a density in working units into the data's


class Summed(NamedTuple):
    """What a model says of its mixture. Only the logits are known for a user's own."""

    logits: Array  #: (row, component)
    log_jacobian: Any = 0.0
    observed: Observed | None = None
    components: Any = None  #: their distribution
    log_weights: Array | None = None  #: (component,); with strata, those that they share


def sum_out_labels(name: str, log_weights: Array, log_likelihood: Array) -> None:
    """Add a mixture's likelihood to the model, with the discrete labels summed out.

    The term is Σ_i log Σ_k exp(log_weights[k] + log_likelihood[i, k]). `run_nuts` then draws each
    row's label from the same numbers, so the posterior of the partition is not lost.

    Args:
        name: the site of the term.
        log_weights: (component,) from `stick_breaking_prior`, or (row, component) from
            `hierarchical_prior`.
        log_likelihood: (row, component). A row is whatever has one label, such as all the visits
            of a subject.

    >>> def model():
    ...     sum_out_labels("y", jnp.log(jnp.array([0.5, 0.5])), jnp.log(jnp.array([[0.2, 0.6]])))
    >>> round(float(jnp.exp(numpyro.infer.util.log_density(model, (), {}, {})[0])), 3)
    0.4

    Ishwaran & James (2001), Gibbs sampling methods for stick-breaking priors, JASA 96.
    """
    shapes = np.shape(log_weights), np.shape(log_likelihood)
    if shapes[0][-1:] != shapes[1][-1:]:
        raise ValueError(
            "log_weights and log_likelihood must both have the components on their last axis; "
            f"their shapes are {shapes[0]} and {shapes[1]}"
        )
    logits = log_weights + log_likelihood
    add_sum(name, jax.nn.logsumexp(logits, -1).sum(), Summed(logits))


def add_sum(name: str, total: Array, summed: Summed) -> None:
    """Add the `total` log likelihood, and at a site of its own the Jacobian of the units."""
    infer = {"is_auxiliary": True, SUMMED: summed}
    numpyro.sample(name, dist.Unit(total), obs=jnp.empty(0), infer=infer)
    if checks.is_traced(summed.log_jacobian) or summed.log_jacobian:
        numpyro.factor(f"{name}_{UNITS}", jnp.asarray(summed.log_jacobian, float))


def default_truncation(truncation: int | None, concentration: Any, n: int, discount: float) -> int:
    """`truncation`, or the one that the error bound gives at a high value of the concentration."""
    if truncation is not None:
        return truncation
    if checks.is_traced((concentration, discount)):
        raise ValueError("a concentration or a discount that is traced needs a truncation")
    if hasattr(concentration, "log_prob"):
        with jax.ensure_compile_time_eval():
            concentration = np.quantile(concentration.sample(jax.random.key(0), (200,)), 0.8)
    return truncation_for(concentration, n, discount=discount)
