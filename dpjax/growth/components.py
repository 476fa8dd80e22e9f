"""The weights and parameters of the classes, as the quadratic forms that subjects are scored by."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.device import is_wide, put, window
from dpjax.core.fusion import stored
from dpjax.core.linalg import lead, packed_index, packed_size
from dpjax.core.random import Stream
from dpjax.growth.state import GrowthModel, GrowthState, as_mixture
from dpjax.process.prior import OFF
from dpjax.samplers.labels import cluster_statistics
from dpjax.samplers.moves.reassign import within_range

_SLOTS_AT_ONCE = 16  #: on a CPU, which draws only those in use


class Components(NamedTuple):
    """One chain's classes and unoccupied atoms, with slots last."""

    forms: Array  #: −2 log p(β) in (β, 1), packed
    log_weights: Array  #: `OFF` for a light class, which neither takes subjects nor gives any up
    top: Array  #: how many slots are in use
    overflow: Array


def draw_components(
    stream: Stream, model: GrowthModel, state: GrowthState, capacity: int
) -> Components:
    """Given the subjects' classes and slopes."""
    (mixture, partition), family, dtype = as_mixture(model, state), model.family, model.time.dtype
    stats = cluster_statistics(mixture, partition.labels, capacity).swapaxes(0, 1)
    atoms = model.process.atoms(stream, partition.learned, stats[0], partition.num_clusters)
    stream, top = stream.split(stats.dtype), jnp.maximum(atoms.top, state.num_clusters)

    def drawn(stream: Stream, stats: Array) -> Array:
        return _form(family.natural(family.draw(stream, stats))[..., 0]).astype(dtype)

    def some(trip: Array, forms: Array) -> Array:
        own = window(stats, trip * _SLOTS_AT_ONCE, _SLOTS_AT_ONCE, 1)
        return put(forms, trip * _SLOTS_AT_ONCE, drawn(stream.fold(trip), own), 1)

    if is_wide():
        forms = drawn(stream, stats)
    else:
        trips = (top + _SLOTS_AT_ONCE - 1) // _SLOTS_AT_ONCE
        forms = lax.fori_loop(jnp.int32(0), trips, some, jnp.zeros(stats.shape[:2], dtype))
    forms, finite = within_range(forms)
    log_weights = jnp.where(finite, atoms.log_weights[:, 0], OFF).astype(dtype)
    return Components(stored(forms), log_weights, top, atoms.overflow[0])


def by_label(table: Array, labels: Array) -> Array:
    """`table[:, labels]`. A CPU gathers whole rows faster."""
    rows = stored(table.T).at[labels].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return stored(stored(rows).T)


def _form(natural: Array) -> Array:
    """From η over (1, β). The constant moves from first to last."""
    size = packed_size(len(natural))
    left, right = np.tril_indices(size)
    pairs = zip((left + 1) % size, (right + 1) % size, strict=True)
    source = np.array([packed_index(int(i), int(j)) for i, j in pairs])
    return lead(np.where(left == right, -2, -1), natural) * natural[source]
