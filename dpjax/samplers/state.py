"""What the mixture kernels share: the model, the chains' state, and what is recorded."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from dpjax.core.random import Stream
from dpjax.core.special import log_rising
from dpjax.families.base import Family
from dpjax.process.laws import log_partition_factor
from dpjax.samplers import slots
from dpjax.samplers.concentration import update_concentration


class Model(NamedTuple):
    """A mixture and its data. All of it is traced, so new values compile nothing."""

    x: Any  #: (d, n, 1), to broadcast along the lanes
    family: Family
    discount: Any
    concentration_prior: Any = None  #: a NumPyro distribution, or None where it is fixed


class State(NamedTuple):
    """A batch of chains. Labels are 0, ..., num_clusters − 1 in each lane."""

    labels: Any  #: (n, lanes)
    num_clusters: Any  #: (lanes,)
    concentration: Any  #: (lanes,)
    stats: Any = None  #: (capacity, S, lanes), kept by the slice sampler


def refresh_concentration(stream: Stream, model: Model, state: State) -> State:
    """`state` with its concentration updated, where that is learned."""
    prior, n = model.concentration_prior, len(state.labels)
    alpha = update_concentration(
        stream, state.concentration, prior, model.discount, state.num_clusters, n
    )
    return state._replace(concentration=alpha)


def partition_draw(state: State) -> dict[str, Array]:
    """What every method records of a state."""
    return {
        "labels": state.labels.astype(jnp.int16),
        "num_clusters": state.num_clusters,
        "concentration": state.concentration,
    }


def record(model: Model, state: State, stats: Array, top: Any) -> dict[str, Array]:
    """The draw of a state, given its clusters' statistics."""

    def cluster_term(stats: Array) -> Array:
        size = jnp.maximum(stats[0], 1)
        term = model.family.log_marginal(stats) + log_rising(1 - model.discount, size - 1)
        return jnp.where(stats[0] > 0.5, term, 0)

    shared = log_partition_factor(
        state.concentration, model.discount, state.num_clusters, len(state.labels)
    )
    return partition_draw(state) | {"log_joint": slots.sum_slots(cluster_term, top, stats) + shared}
