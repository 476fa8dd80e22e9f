"""The heavy atoms of the random distribution, given a partition.

Scaled by an independent Gamma(α + n) total, the weights of a Pitman–Yor process given a partition
are independent Gamma(n_k − σ) variables for the clusters, and a Poisson process of intensity
λ s^(−1−σ) e^(−s) for the rest. Here λ is α if σ = 0, and σ Gamma(α / σ + K) / Γ(1 − σ) otherwise.

Slicing all weights at one level leaves a finite set of atoms, which the weights alone determine.
Redrawing, among those atoms, the labels of the points that are on them is therefore a Gibbs step.
The other points wait for a later sweep. Nothing is truncated, and unlike a slice for each point,
whose lowest level falls as 1 / n, this needs about 2.7 α spare slots at any n.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from dpjax.core.device import put, round_up
from dpjax.core.random import Stream
from dpjax.core.special import log_gamma
from dpjax.process.laws import expected_num_clusters
from dpjax.samplers import slots
from dpjax.samplers.kernel import checked_capacity
from dpjax.samplers.state import Model, State

LEVEL = 0.1  #: in units of points: a cluster of one is above it nine times in ten
OFF = -1e30  #: the log weight of a slot that takes no points


class Atoms(NamedTuple):
    """Log weights (capacity, lanes), the number of slots in use, and which lanes lacked room."""

    log_weights: Array
    top: Array
    overflow: Array


def spare_slots(concentration: float, discount: float, num_clusters: float) -> float:
    """About how many slots the unoccupied atoms take."""
    below_one = (LEVEL**-discount - 1) / discount if discount else -math.log(LEVEL)
    rate = (concentration + discount * num_clusters) / math.gamma(1 - discount)
    return rate * (below_one + math.exp(-1))


def capacity_for(concentration: float, discount: float, n: int, least: int) -> int:
    """Slots for the clusters that the prior expects and for the unoccupied atoms."""
    clusters = float(expected_num_clusters(concentration, n, discount=discount))
    wanted = clusters + spare_slots(concentration, discount, clusters)
    return checked_capacity(round_up(wanted + 5 * wanted**0.5, least))


def draw_atoms(stream: Stream, sizes: Array, state: State, discount: Any) -> Atoms:
    """The atoms above the level: clusters keep their slots, and new atoms follow them."""
    dtype = sizes.dtype
    stream = stream.split(dtype)
    index = jnp.arange(len(sizes), dtype=jnp.int32)[:, None]
    occupied = index < state.num_clusters
    alpha, count = state.concentration.astype(dtype), state.num_clusters.astype(dtype)
    sigma = jnp.maximum(discount, 1e-12)
    shapes = jnp.concatenate(
        [(alpha / sigma + count)[None], jnp.where(occupied, sizes - discount, 1)]
    )
    log_gammas = stream.log_gamma(shapes)
    rate = jnp.where(discount > 0, sigma * jnp.exp(log_gammas[0] - log_gamma(1 - sigma)), alpha)

    # Thin a process of intensity s^(−1−σ) on (LEVEL, 1) and e^(−s) beyond, taken from the top down.
    gaps = jnp.where(occupied, 0, -jnp.log(stream.uniform(sizes.shape)))
    mass = slots.running_sum(gaps) / rate
    beyond_one = mass < math.exp(-1)
    log_size = jnp.where(
        beyond_one,
        jnp.log(-jnp.log(jnp.clip(mass, 1e-30, math.exp(-1)))),
        -jnp.log1p(sigma * jnp.maximum(mass - math.exp(-1), 0)) / sigma,
    )
    log_keep = jnp.where(beyond_one, -(1 + discount) * log_size, -jnp.exp(log_size))
    candidate = ~occupied & (log_size > math.log(LEVEL))
    new = candidate & (jnp.log(stream.uniform(sizes.shape)) < log_keep)
    heavy = occupied & (log_gammas[1:] > math.log(LEVEL))
    log_weights = jnp.where(heavy, log_gammas[1:], jnp.where(new, log_size, OFF))
    top = jnp.where(occupied | new, index + 1, 0).max()
    return Atoms(log_weights, top, occupied[-1] | candidate[-1])


def draw_components(
    stream: Stream, model: Model, state: State, stats: Array
) -> tuple[Array, Atoms]:
    """Each slot's η, (capacity, S, lanes), with its log weight in the constant; and the atoms.

    A light cluster keeps its parameters, but its constant is `OFF`.
    """
    atoms = draw_atoms(stream, stats[:, 0], state, model.discount)
    natural = model.family.natural(
        model.family.draw(stream.split(stats.dtype), stats.swapaxes(0, 1))
    )
    # A draw from a diffuse prior can overflow; such an atom has no chance of any point.
    finite = (jnp.abs(natural) < -OFF).all(0)
    constant = jnp.where(finite & (atoms.log_weights > OFF), natural[0] + atoms.log_weights, OFF)
    return put(jnp.where(finite, natural, 0), 0, constant).swapaxes(0, 1), atoms
