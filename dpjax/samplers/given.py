"""Labels drawn given weights and parameters that another method supplies."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from dpjax.core.random import Stream
from dpjax.samplers import assign
from dpjax.samplers.kernel import Info, Kernel
from dpjax.samplers.state import Model, State, partition_draw, refresh_concentration


def recover_labels(stream: Stream, model: Model, natural: Array) -> tuple[Array, Array, Array]:
    """Labels without gaps, their count, and each component's size.

    `natural` is (components, S, lanes), with the log weights added to its constant term.
    """
    labels = assign.draw_labels(stream, model, natural, len(natural))
    sizes = assign.count_labels(labels, len(natural))
    return *assign.renumber(labels, sizes)[:2], sizes


@dataclasses.dataclass(frozen=True)
class MeanField(Kernel):
    """Independent draws from a variational q(labels). `state.stats` holds its η and its bound."""

    def step(self, stream: Stream, model: Model, state: State) -> tuple[State, Info]:
        natural, bound = state.stats
        labels, count, _ = recover_labels(stream, model, natural)
        state = refresh_concentration(
            stream, model, state._replace(labels=labels, num_clusters=count)
        )
        return state, Info(partition_draw(state) | {"bound": bound}, jnp.zeros(count.shape, bool))
