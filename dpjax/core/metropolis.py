"""The Metropolis–Hastings step, for many chains or many independent variables at once."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.device import is_wide
from dpjax.core.fusion import stored
from dpjax.core.random import Stream


class Proposal(NamedTuple):
    """Proposed values, whose last axes are those of `log_ratio`."""

    value: Any
    log_ratio: Array  #: of the target's densities, times that of the reverse and forward proposals
    uniform: Array


def accepts(log_ratio: Array, uniform: Array) -> Array:
    """Where a proposal is accepted. A ratio that is NaN never is."""
    return stored(jnp.log(uniform) < log_ratio)


def metropolis[T](
    stream: Stream, propose: Callable[[Stream, Array, T], Proposal], start: T, steps: int
) -> tuple[T, Array]:
    """The values after `steps` of `propose(stream, step, current)`, and how many were accepted."""

    def step(trip: Array, carry: tuple[T, Array]) -> tuple[T, Array]:
        current, count = carry
        proposal = propose(stream.fold(trip), trip, current)
        accepted = accepts(proposal.log_ratio, proposal.uniform)
        chosen = jax.tree.map(functools.partial(jnp.where, accepted), proposal.value, current)
        return chosen, count + accepted

    count = jnp.zeros(jax.tree.leaves(start)[-1].shape, jnp.int32)
    return lax.fori_loop(0, steps, step, (start, count), unroll=is_wide())
