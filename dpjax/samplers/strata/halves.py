"""The shared weights of the two halves in a split or a merge."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.axes import Labels, PerLane
from dpjax.core.device import put, row, window
from dpjax.core.fusion import stored
from dpjax.core.random import Stream
from dpjax.core.special import log, log_gamma
from dpjax.process.strata import LIGHTEST
from dpjax.samplers.state import Model, State
from dpjax.samplers.strata.seats import alpha_of


def parted_weights(
    stream: Stream,
    model: Model,
    state: State,
    halves: Labels,
    sizes: Array,
    now: Array,
    is_fresh: PerLane,
) -> tuple[Array, PerLane]:
    """Two halves' β, and the log prior odds of two clusters to one, over the density of that β.

    `halves` is 0 or 1 for their rows, and else −1. `sizes` and `now`, their present β, are (2,
    lanes). Where `is_fresh` the sum of β is divided anew, by about the tables that each would have.
    """
    assert model.strata is not None
    strata, total = model.strata, now[0] + now[1]
    fresh, side = alpha_of(state) * total, jnp.arange(2, dtype=jnp.int32)[:, None]

    def summed(term: Callable[[Array, Array, Array], Array], start: Array) -> Array:
        """Of term(half, earlier rows of its stratum in each half, whether it is in one)."""

        def add(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            first, is_in = 2 * row(strata.codes, i), row(halves, i) == side
            counts = put(carry[0], first, window(carry[0], first, 2) + is_in)
            earlier = (window(counts, first, 2) - is_in).astype(jnp.float32)
            return counts, carry[1] + term(is_in, earlier, is_in[0] | is_in[1]).astype(start.dtype)

        counts = jnp.zeros((2 * len(strata.sizes), len(total)), jnp.int32)
        return lax.fori_loop(0, model.rows_to_visit, add, (counts, start))[1]

    guess = stored(fresh * (sizes / (sizes[0] + sizes[1])).astype(jnp.float32) + LIGHTEST)
    tables = summed(lambda is_in, earlier, _: is_in * guess / (guess + earlier), now * 0.0)
    shapes = ((tables + 1) / 2).astype(model.dtype)  # wider than the law that it stands in for
    drawn = jnp.exp(stream.split(jnp.float32).log_gamma(shapes))
    weights = jnp.where(is_fresh, total * drawn / (drawn[0] + drawn[1]), now)
    own = stored(jnp.maximum(alpha_of(state) * weights, LIGHTEST))

    def log_ratio(is_in: Array, earlier: Array, is_member: Array) -> Array:
        apart = jnp.where(is_in[1], own[1] + earlier[1], own[0] + earlier[0])
        return jnp.where(is_member, jnp.log(apart / (own[0] + own[1] + earlier[0] + earlier[1])), 0)

    log_odds = summed(log_ratio, jnp.zeros(total.shape, model.dtype))
    terms = log_gamma(shapes) - shapes * log((weights / total).astype(model.dtype))
    log_odds += terms[0] + terms[1] - log_gamma(shapes[0] + shapes[1])
    return weights, log_odds + log(state.learned["concentration"].astype(model.dtype))
