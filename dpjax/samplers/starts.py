"""First partitions that lie far apart, so that agreement between chains means something."""

import numpy as np


def scattered_labels(
    rng: np.random.Generator, x: np.ndarray, most: int, exactly: bool = False
) -> np.ndarray:
    """Between 1 and `most` clusters of the rows of `x`, around centres spread by k-means++."""
    count = most if exactly else int(np.exp(rng.uniform(0, np.log(most + 1))))
    labels = np.zeros(len(x), np.int32)
    nearest = np.square(x - x[rng.integers(len(x))]).sum(1)
    for label in range(1, count):
        sums = np.cumsum(nearest)
        if not sums[-1] > 0:
            break
        distance = np.square(x - x[np.searchsorted(sums, sums[-1] * rng.random(), "right")]).sum(1)
        labels[distance < nearest], nearest = label, np.minimum(distance, nearest)
    return labels
