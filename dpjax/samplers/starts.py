"""First partitions that lie far apart, so that agreement between chains means something."""

from collections.abc import Sequence

import numpy as np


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
