"""The update of whatever the partition prior learns."""

import jax.numpy as jnp

from dpjax.core.random import Stream
from dpjax.samplers import strata
from dpjax.samplers.kernel import MoveInfo
from dpjax.samplers.state import Model, State


def update_process(stream: Stream, model: Model, state: State) -> tuple[State, MoveInfo]:
    """Move the prior's parameters, given the partition. Fixed ones cost nothing."""
    if model.strata is not None:
        state, acceptance = strata.reweighted(stream, model, state)
    else:
        count = state.num_clusters
        learned, acceptance = model.process.update(stream, state.learned, count, model.n)
        state = state._replace(learned=learned)
    never = jnp.zeros(state.num_clusters.shape, bool)
    return state, MoveInfo(acceptance + never, never)
