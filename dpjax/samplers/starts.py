"""First partitions that lie far apart, so that agreement between chains means something."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.axes import Labels, PerLane, SlotVectors
from dpjax.core.device import tuned_jit
from dpjax.samplers.labels import close_gaps, cluster_statistics, renumbered
from dpjax.samplers.moves.reassign import labels_by
from dpjax.samplers.state import PADDING, Model


def scattered_labels(
    rngs: Sequence[np.random.Generator], x: np.ndarray, most: int, exactly: bool = False
) -> np.ndarray:
    """(n, chains) labels: 1 to `most` clusters of the columns of `x`, spread by k-means++."""
    coins = np.stack([rng.random(most + 1) for rng in rngs])
    counts = np.where(exactly, most, ((most + 1) ** coins[:, -1]).astype(int))
    shape = len(rngs), x.shape[1]
    labels, nearest = np.zeros(shape, np.int32), np.full(shape, np.inf)
    for label in range(counts.max()):
        going = np.flatnonzero(counts > label)
        sums = np.cumsum(nearest[going] if label else np.ones(shape), 1)
        centres = (sums[:, :-1] <= sums[:, -1:] * coins[going, label, None]).sum(1)
        distance = sum(np.square(column - column[centres, None]) for column in x)
        # Once every point is a centre none is nearer, so the labels keep no gaps.
        labels[going] = np.where(distance < nearest[going], label, labels[going])
        nearest[going] = np.minimum(distance, nearest[going])
    return labels.T


@functools.partial(jax.jit, static_argnums=(2, 3))
def labels_by_nearest(key: Array, x: Array, most: int, lanes: int) -> tuple[Labels, PerLane]:
    """Labels and their count, where `x` may be traced: the nearest of 1 to `most` random rows."""
    count_key, centre_key = jax.random.split(key)
    counts = ((most + 1) ** jax.random.uniform(count_key, (lanes,))).astype(jnp.int32)
    centres = jax.random.randint(centre_key, (most, lanes), 0, x.shape[1])

    def add_centre(k: Array, found: tuple[Labels, Array]) -> tuple[Labels, Array]:
        distance = jnp.square(x[..., None] - x[:, None, centres[k]]).sum(0)
        nearer = (k < counts) & (distance < found[1])
        return jnp.where(nearer, k, found[0]), jnp.where(nearer, distance, found[1])

    shape = x.shape[1], lanes
    start = jnp.zeros(shape, jnp.int32), jnp.full(shape, jnp.inf, x.dtype)
    labels = lax.fori_loop(jnp.int32(0), jnp.int32(most), add_centre, start)[0]
    return close_gaps(labels, jnp.zeros((most, lanes)).at[labels, jnp.arange(lanes)].set(1))


@tuned_jit
def likeliest_partition(model: Model, natural: SlotVectors) -> tuple[Labels, PerLane, SlotVectors]:
    """Each row in the slot with the largest η · T(x): the labels, their count and statistics.

    For an accelerator, where the rows then need not come back to the host.
    """
    labels = labels_by(lambda logits, *_: (logits.argmax(0), logits), model, natural, len(natural))
    labels = jnp.where(jnp.arange(len(labels))[:, None] < model.n, labels, PADDING)
    labels, count, _ = renumbered(labels, len(natural))
    return labels, count, cluster_statistics(model, labels, len(natural))
