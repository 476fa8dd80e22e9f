"""A concentration that is a fixed number, or is learned under a NumPyro prior."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core import checks, device
from dpjax.core.axes import PerLane
from dpjax.core.metropolis import Proposal, metropolis
from dpjax.core.random import Stream
from dpjax.core.wording import option

_STEPS = 4


def is_prior(value: Any) -> bool:
    """Whether the concentration is to be learned."""
    return hasattr(value, "log_prob")


def checked(name: str, value: Any) -> Any:
    """A positive number or a prior; or None, for a prior that a file could not hold."""
    if not is_prior(value):
        return None if value is None else checks.positive_number(name, value)
    if checks.is_traced(value):
        return value
    with jax.ensure_compile_time_eval():
        if value.batch_shape or value.event_shape or value.is_discrete or value.support(-1e-6):
            raise ValueError(
                f"the prior of {option(name)} must be one continuous distribution on positive "
                f"numbers, such as Gamma(2, 4); got {type(value).__name__}"
            )
        value.validate_args()
    return value


def prepared(value: Any) -> Any:
    """What a kernel needs of it: the prior in float64, or None. The value is in the state."""
    prior = value if is_prior(value) else None
    return prior if checks.is_traced(prior) else device.cast(prior, np.float64)


def typical(value: Any) -> Any:
    """The number, or a value that the prior allows: near 1 if its mean is no help."""
    if value is None:
        raise ValueError("this process has no concentration, since its prior was not saved")
    if not is_prior(value):
        return value
    candidates = np.append(1.0, np.geomspace(1e-6, 1e6, 1_201))
    with jax.ensure_compile_time_eval():
        xp = checks.namespace(value)
        with contextlib.suppress(NotImplementedError):
            candidates = xp.append(xp.minimum(xp.asarray(value.mean), 1e3), candidates)
        allowed = xp.asarray(value.support(candidates)) & (candidates > 0)
        return xp.asarray(candidates)[allowed.argmax()]


def first(value: Any, usual: Any, normal: Callable[[], Any]) -> Any:
    """Where a chain starts it: near its `typical` value, `usual`, if it is learned."""
    if not is_prior(value):
        return usual
    xp = checks.namespace(step := normal())
    alpha = usual * xp.exp(step / 2)
    return xp.where(value.support(alpha), alpha, usual)


def moved(
    stream: Stream,
    prior: Any,
    start: PerLane,
    width: PerLane,
    log_likelihood: Callable[[PerLane], PerLane],
) -> tuple[PerLane, PerLane]:
    """After Metropolis steps of up to `width` on its logarithm; also the share accepted."""
    dtype = start.dtype

    def propose(rng: Stream, trip: Array, current: tuple[Array, Array]) -> Proposal:
        # Trip 0 only evaluates the start. The last is short, in case the prior is the tighter.
        scale = jnp.where(trip == 0, 0, jnp.where(trip == _STEPS, 0.1, 1)).astype(dtype) * width
        alpha = current[0] * jnp.exp(scale * (2 * rng.uniform(start.shape) - 1))
        inside = prior.support(alpha)
        density = log_likelihood(alpha) + jnp.log(alpha)
        density += prior.log_prob(jnp.where(inside, alpha, current[0])).astype(dtype)
        log_ratio = jnp.where(inside, density - current[1], -jnp.inf)
        return Proposal((alpha, density), log_ratio, rng.uniform(start.shape))

    unknown = start, jnp.full_like(start, -jnp.inf)
    (alpha, _), count = metropolis(stream.split(dtype), propose, unknown, _STEPS + 1)
    return alpha, (count - 1) / _STEPS
