"""Losses between partitions. Each depends on a contingency table only through Σ φ(count)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dpjax.core import checks
from dpjax.partitions.draws import LabelDraws, compact


class Loss(NamedTuple):
    """`value(own, shared, other, n)` takes Σ φ over one margin, the cells and the other margin."""

    phi: Callable[[Any], Any]
    value: Callable[[Any, Any, Any, int], Any]


def _pairs(count: Any) -> Any:
    return count * (count - 1.0) / 2


def _x_log_x(count: Any) -> Any:
    return count * np.log(np.maximum(count, 1.0))


def _variation(own: Any, shared: Any, other: Any, n: int) -> Any:
    return (own + other - 2 * shared) / (n * math.log(2))


def _binder(own: Any, shared: Any, other: Any, n: int) -> Any:
    return (own + other - 2 * shared) / max(_pairs(n), 1)


def _one_minus_rand(own: Any, shared: Any, other: Any, n: int) -> Any:
    by_chance = own + other - 2 * own * other / max(_pairs(n), 1)
    return (own + other - 2 * shared) / np.maximum(by_chance, 1e-9)


LOSSES = {
    "vi": Loss(_x_log_x, _variation),
    "binder": Loss(_pairs, _binder),
    "pear": Loss(_pairs, _one_minus_rand),
}


def named(loss: str) -> Loss:
    """The loss with this name."""
    return LOSSES[checks.choice("loss", loss, tuple(LOSSES))]


def sums_by_draw(draws: LabelDraws, labels: np.ndarray, loss: Loss) -> tuple[Any, Any, Any]:
    """Σ φ over the clusters of unit `labels`, and in each draw over the cells and its clusters."""
    table = draws.table(labels).tocoo()
    return (
        loss.phi(np.bincount(labels, draws.weights)).sum(),
        np.bincount(draws.draw_of[table.row], loss.phi(table.data)),
        np.bincount(draws.draw_of, loss.phi(draws.sizes)),
    )


def expected_loss(labels: Any, partition: Any, *, loss: str = "vi") -> float:
    """How far a partition is from the posterior draws, on average. Lower is better.

    Args:
        labels: (draw, n) integers from any sampler. Their names need not agree between draws.
        partition: (n,) labels.
        loss: "vi" is the variation of information in bits (Meilă 2007). "binder" is the share of
            the pairs of rows that are wrongly together or apart (Binder 1978). "pear" is 1 less
            the posterior expected adjusted Rand index, as Fritsch and Ickstadt (2009) define it.

    Returns:
        The posterior expected loss.

    >>> expected_loss([[0, 0, 1, 1], [0, 0, 0, 1]], [0, 0, 1, 1], loss="binder")
    0.25
    """
    draws, units = LabelDraws.beside(labels, partition)
    own, shared, other = sums_by_draw(draws, units, named(loss))
    return float(named(loss).value(own, shared.mean(), other.mean(), draws.n))


def adjusted_rand_index(first: Any, second: Any) -> float:
    """How well two partitions of the same rows agree (Hubert & Arabie 1985).

        ARI = (pairs together in both − their number by chance) / (the most possible − that number)

    Args:
        first, second: (n,) labels. The clusters' names do not matter.

    Returns:
        1 if the partitions are equal, and about 0 if they agree only by chance. It can be negative.

    >>> adjusted_rand_index([0, 0, 1, 1], [7, 7, 3, 3])
    1.0
    """
    return 1 - expected_loss(compact(np.asarray(first))[None], second, loss="pear")
