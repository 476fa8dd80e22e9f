"""The least time that some arithmetic and memory traffic could take on this machine."""

import functools

import numpy as np

from experiments.benchmark.tools import worked


@functools.cache
def _rates() -> tuple[float, float, float]:
    """Float32 multiply-adds in BLAS, exponentials in cache, and bytes of new memory, a second."""
    square, small = np.ones((1_024, 1_024), np.float32), np.ones(2**13, np.float32)
    large = np.ones(2**27, np.uint8)
    return (
        1_024**3 / worked(lambda: square @ square, 5)[0],
        small.size / worked(lambda: np.exp(small, out=np.empty_like(small)), 200)[0],
        large.size / worked(large.copy, 3)[0],
    )


def floor(*, products: float = 0, logs: float = 0, moved: float = 0) -> float:
    """Seconds for so many multiply-adds, logarithms or exponentials, and bytes."""
    return sum(work / rate for work, rate in zip((products, logs, moved), _rates(), strict=True))


def scoring(rows: float, clusters: float, width: float, logs: float = 1) -> float:
    """Seconds to score each row in each cluster, by `width` statistics, and to normalise."""
    return floor(products=rows * clusters * width, logs=rows * clusters * logs)
