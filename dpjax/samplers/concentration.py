"""The update of a learned concentration, which depends on the partition only through K."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.random import Stream
from dpjax.process.laws import log_partition_factor

_STEPS = 4


def update_concentration(
    stream: Stream, concentration: Array, prior: Any, discount: Any, num_clusters: Array, n: int
) -> Array:
    """Metropolis steps on log α, for any prior and any discount. No prior leaves α fixed."""
    if prior is None:
        return concentration
    dtype = concentration.dtype
    stream = stream.split(dtype)
    width = 3 * lax.rsqrt(num_clusters.astype(dtype))  # log α has a variance of about 1 / K

    def step(trip: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        alpha, current = state
        rng = stream.fold(trip)
        # Trip 0 only evaluates the start. The others shrink, in case the prior is the tighter one.
        scale = jnp.where(trip == 0, 0, width * jnp.where(trip == _STEPS, 0.1, 1).astype(dtype))
        proposal = alpha * jnp.exp(scale * (2 * rng.uniform(alpha.shape) - 1))
        inside = prior.support(proposal)
        log_prior = prior.log_prob(jnp.where(inside, proposal, alpha)).astype(dtype)
        density = log_partition_factor(proposal, discount, num_clusters, n) + jnp.log(proposal)
        density += log_prior
        accept = inside & (jnp.log(rng.uniform(alpha.shape)) < density - current)
        return jnp.where(accept, proposal, alpha), jnp.where(accept, density, current)

    start = (concentration, jnp.full_like(concentration, -jnp.inf))
    return lax.fori_loop(0, _STEPS + 1, step, start)[0]
