"""Cluster sizes of an urn, without its sequence."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from dpjax.core import checks, stopping
from dpjax.core.random import generator, key_words
from dpjax.process.laws import expected_num_clusters

_MOST_CLUSTERS = 2e6
_MOST_ENTRIES = 5e8


class ClusterSizes(NamedTuple):
    """The result of `cluster_sizes`.

    Attributes:
        sizes: (..., clusters), in order of first appearance, with zeros after an urn's last one.
        num_clusters: (...), the number of clusters in each urn.

    >>> import jax
    >>> sizes, num_clusters = cluster_sizes(jax.random.key(0), 2.0, num_draws=50)
    >>> int(sizes.sum()), bool(len(sizes) == num_clusters)
    (50, True)
    """

    sizes: np.ndarray
    num_clusters: np.ndarray


def cluster_sizes(
    key: Array,
    concentration: Any,
    *,
    num_draws: int,
    num_urns: int | None = None,
    discount: float = 0.0,
) -> ClusterSizes:
    """Draw the sizes of an urn's clusters, without its sequence.

    Cluster k = 1, 2, ... takes the first of the draws that remain, and a binomial share of the rest
    with probability Beta(1 − discount, concentration + k × discount). The time is proportional to
    the number of clusters, so `num_draws` may be 10**9 or more. The result's width depends on the
    draws, so this cannot run under `jit`.

    Args:
        key: a JAX key.
        concentration: a positive number, or an array of them.
        num_draws: the number of draws in each urn.
        num_urns: how many urns to draw at each concentration.
        discount: the Pitman–Yor discount, in [0, 1).

    Returns:
        `ClusterSizes`, whose leading axes are those of `concentration`, and then any `num_urns`.

    >>> import jax
    >>> cluster_sizes(jax.random.key(0), 25.0, num_draws=10**9, num_urns=2).sizes.sum(1).tolist()
    [1000000000, 1000000000]
    """
    rng, sigma = generator(key_words(key), "sizes"), checks.discount(discount)
    alpha = checks.positive("concentration", concentration)
    n = checks.count("num_draws", num_draws, 0, 2**53)
    if num_urns is not None:
        alpha = np.repeat(
            alpha[..., None], checks.count("num_urns", num_urns, 1, _MOST_ENTRIES), -1
        )
    widest = expected_num_clusters(alpha.max(), n, discount=sigma)
    if widest > _MOST_CLUSTERS or widest * alpha.size > _MOST_ENTRIES:
        raise ValueError(
            f"{alpha.size:,} urns of about {widest:,.0f} clusters are above the limit of "
            f"{_MOST_CLUSTERS:,.0f} clusters an urn and {_MOST_ENTRIES:,.0f} in all"
        )
    flat = alpha.ravel()
    urns = np.arange(flat.size if n else 0)
    remaining = np.full(len(urns), n)
    rows: list[tuple[np.ndarray, np.ndarray]] = []
    while len(urns):
        stopping.check()
        rest = flat[urns] + sigma * (len(rows) + 1)
        if sigma:
            share = rng.beta(1 - sigma, rest)
        else:
            share = -np.expm1(-rng.standard_exponential(len(urns)) / rest)
        size = 1 + rng.binomial(remaining - 1, share)
        rows.append((urns, size))
        unfinished = size < remaining
        urns, remaining = urns[unfinished], (remaining - size)[unfinished]
    sizes = np.zeros((len(rows), flat.size), np.int64)
    for k, (urns, size) in enumerate(rows):
        sizes[k, urns] = size
    sizes = sizes.T.reshape(*alpha.shape, len(rows))
    return ClusterSizes(sizes, np.count_nonzero(sizes, axis=-1))
