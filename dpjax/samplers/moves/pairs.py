"""Which two rows seed a split or a merge. The choice may depend on the data, but not on labels."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.device import is_wide, pick
from dpjax.core.fusion import stored
from dpjax.core.linalg import add_up
from dpjax.core.random import Stream
from dpjax.samplers.state import Model

_CANDIDATES = 8
_COMPARED_ROWS = 256


def any_two(stream: Stream, model: Model) -> Array:
    """(2, lanes): two different rows, with all pairs equally likely."""
    first = stream.below(model.n)
    return jnp.stack([first, _other_than(first, stream, model)])


def likely_two(stream: Stream, model: Model) -> Array:
    """(2, lanes): half the time any two; else one of the last, and the nearest of a few others.

    `remote_last` puts there the rows that small clusters are made of. It is mostly those that come
    and go, and any two rows would seldom include one of theirs with its neighbour.
    """
    stream = stream.split(jnp.float32)
    depth, effort = stream.uniform((2, *stream.words[0].shape))
    from_end = (jnp.where(effort < 0.5, depth, depth**4) * model.n).astype(jnp.int32)
    second = stored(jnp.maximum(model.n - 1 - from_end, 0).astype(jnp.int32))
    target = pick(model.x, second, axis=1)

    def consider(trip: Array, nearest: tuple[Array, Array]) -> tuple[Array, Array]:
        row = _other_than(second, stream.fold(trip), model)
        distance = add_up(jnp.square(pick(model.x, row, axis=1) - target))
        takes = (trip == 0) | ((distance < nearest[1]) & (trip < (2 * effort - 1) * _CANDIDATES))
        return jnp.where(takes, row, nearest[0]), jnp.where(takes, distance, nearest[1])

    start = second, target[0]
    return jnp.stack([lax.fori_loop(0, _CANDIDATES, consider, start, unroll=is_wide())[0], second])


def remote_last(x: np.ndarray) -> np.ndarray:
    """An order of (d, n) shuffled rows that ends with the eighth whose neighbours are farthest."""
    from scipy.spatial.distance import cdist  # slow to import

    n, centred = x.shape[1], x.T - x.mean(1)
    axes, lengths, _ = np.linalg.svd(centred, full_matrices=False)
    whitened = axes[:, lengths >= 1e-6 * lengths[0]]
    neighbour = min(max(7 * min(_COMPARED_ROWS, n) // n, 2), n - 1)
    distances = cdist(whitened, whitened[:_COMPARED_ROWS])
    ranked = np.argsort(np.partition(distances, neighbour, 1)[:, neighbour], kind="stable")
    return np.append(np.sort(ranked[: n - n // 8]), ranked[n - n // 8 :])


def _other_than(row: Array, stream: Stream, model: Model) -> Array:
    other = row + 1 + stream.below(jnp.maximum(model.n - 1, 1))
    return jnp.where(other < model.n, other, other - model.n)
