"""Dirichlet-process mixtures as plain NumPyro functions, with the labels summed out.

The ready models' priors suit data of about unit scale. Each takes `concentration` (a number or a
prior), `truncation` and `discount`, as `run_nuts` expects.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from dpjax.families.gaussian import Gaussian
from dpjax.mixture.truncated import sample_parameters, stick_breaking_prior
from dpjax.process.laws import truncation_for

LOGITS = "dpjax_logits"


def sum_out_labels(name: str, log_weights: Array, log_likelihood: Array) -> None:
    """Add Σ_i log Σ_k weight_k × likelihood[i, k] to the model; `run_nuts` recovers the labels."""
    logits = log_weights + log_likelihood
    total = dist.Unit(jax.nn.logsumexp(logits, -1).sum())
    numpyro.sample(name, total, obs=jnp.empty(0), infer={"is_auxiliary": True, LOGITS: logits})


def default_truncation(truncation: int | None, concentration: Any, n: int, discount: float) -> int:
    """`truncation`, or the one that the error bound gives at a high value of the concentration."""
    if truncation is not None:
        return truncation
    if hasattr(concentration, "log_prob"):
        with jax.ensure_compile_time_eval():
            concentration = np.quantile(concentration.sample(jax.random.key(0), (200,)), 0.8)
    return truncation_for(concentration, n, discount=discount)


def dp_mixture(
    data: Any,
    component: Callable[[int], Any],
    *,
    concentration: Any = 1.0,
    truncation: int | None = None,
    discount: float = 0.0,
) -> None:
    """A mixture of any distribution, with any base.

    `component(count)` samples the parameters of `count` components from the base, and returns
    their distribution, with batch shape (count,).
    """
    count = default_truncation(truncation, concentration, len(data), discount)
    log_weights = stick_breaking_prior("sticks", concentration, count, discount=discount)
    components = component(count)
    if components.batch_shape != (count,):
        raise ValueError(
            f"component({count}) must have batch shape ({count},), got {components.batch_shape}"
        )
    sum_out_labels("data", log_weights, components.log_prob(jnp.asarray(data)[:, None]))


def sample_gaussians(name: str, family: Gaussian, count: int) -> tuple[Array, Array]:
    """Means (count, d) and Cholesky factors (count, d, d) from a normal-inverse-Wishart base."""
    d = len(family.mean)
    no_data = jnp.zeros(((d + 1) * (d + 2) // 2, count))
    whitener = jnp.moveaxis(sample_parameters(name, family, no_data)["whitener"], -1, 0)
    identity = jnp.broadcast_to(jnp.eye(d), (count, d, d))
    root = jax.scipy.linalg.solve_triangular(whitener[..., 1:], identity, lower=True)
    return numpyro.deterministic(f"{name}_mean", -(root * whitener[:, None, :, 0]).sum(-1)), root


def gaussian_mixture(data: Any, *, family: Gaussian | None = None, **process: Any) -> None:
    """Gaussian components in any dimension, with a normal-inverse-Wishart base."""
    data = jnp.reshape(jnp.asarray(data), (len(data), -1))
    d = data.shape[1]
    family = family or Gaussian(kappa=0.1, scale=0.25 * np.eye(d))
    base = family.complete(np.zeros((1, d)))

    def component(count: int) -> Any:
        mean, root = sample_gaussians("component", base, count)
        return dist.MultivariateNormal(mean, scale_tril=root)

    dp_mixture(data, component, **process)


def student_t_mixture(data: Any, *, df: float = 4.0, **process: Any) -> None:
    """Student t components on the line, which absorb outliers."""

    def component(count: int) -> Any:
        with numpyro.plate("components", count):
            loc = numpyro.sample("loc", dist.Normal(0, 2))
            return dist.StudentT(df, loc, numpyro.sample("scale", dist.LogNormal(-1, 0.7)))

    dp_mixture(data, component, **process)


def gamma_mixture(data: Any, **process: Any) -> None:
    """Gamma components, for positive data."""

    def component(count: int) -> Any:
        with numpyro.plate("components", count):
            mean = numpyro.sample("mean", dist.LogNormal(0, 1.5))
            shape = numpyro.sample("shape", dist.LogNormal(2, 1))
        return dist.Gamma(shape, shape / mean)

    dp_mixture(data, component, **process)


def beta_mixture(data: Any, **process: Any) -> None:
    """Beta components, for data strictly between 0 and 1."""

    def component(count: int) -> Any:
        with numpyro.plate("components", count):
            mean = numpyro.sample("mean", dist.Beta(1.5, 1.5))
            return dist.BetaProportion(mean, numpyro.sample("precision", dist.LogNormal(3, 1)))

    dp_mixture(data, component, **process)


def random_effects_regression(
    y: Any,
    x: Any,
    group: Any,
    num_groups: int,
    *,
    concentration: Any = 1.0,
    truncation: int | None = None,
    discount: float = 0.0,
) -> None:
    """y = x · coefficients + effect[group] + noise, with the effects drawn from a DP."""
    count = default_truncation(truncation, concentration, num_groups, discount)
    log_weights = stick_breaking_prior("sticks", concentration, count, discount=discount)
    effects = numpyro.sample("effects", dist.Normal(0, 3).expand([count]).to_event())
    coefficients = numpyro.sample("coefficients", dist.Normal(0, 3).expand([x.shape[1]]).to_event())
    noise = numpyro.sample("noise", dist.HalfNormal(2))
    by_row = dist.Normal(effects, noise).log_prob((y - (x * coefficients).sum(1))[:, None])
    sum_out_labels("y", log_weights, jax.ops.segment_sum(by_row, group, num_groups))
