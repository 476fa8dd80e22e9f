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
    """The posterior expected loss of `partition`, from (draw, n) `labels`.

    "vi" is the variation of information in bits, "binder" the share of pairs put wrongly together
    or apart, and "pear" is 1 − PEAR, as Fritsch and Ickstadt (2009) define it.
    """
    draws, units = LabelDraws.beside(labels, partition)
    own, shared, other = sums_by_draw(draws, units, named(loss))
    return float(named(loss).value(own, shared.mean(), other.mean(), draws.n))


def adjusted_rand_index(first: Any, second: Any) -> float:
    """The adjusted Rand index of two partitions: 1 if they are equal, and about 0 by chance."""
    return 1 - expected_loss(compact(np.asarray(first))[None], second, loss="pear")
