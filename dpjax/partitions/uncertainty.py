"""How sure the draws are of a partition."""

from typing import Any, NamedTuple

import numpy as np

from dpjax.core import checks
from dpjax.partitions.draws import LabelDraws, best_matches, by_size
from dpjax.partitions.losses import named, sums_by_draw

NEARLY_ALL = 0.9
_MOST_MATRIX_ROWS = 20_000


def matches(labels: Any, partition: Any, behind: np.ndarray | None = None) -> np.ndarray:
    """For each cluster of each draw in turn, the cluster of `partition` that holds most of it.

    Given which of them lie `behind` tighter ones, it is −1 for a background: one of those that is
    not nearly all in one group, or any that is spread over several and holds none nearly whole.
    """
    draws, units = LabelDraws.beside(labels, partition)
    table = draws.table(units)
    found = best_matches(table)
    if behind is not None:
        of_group = table.multiply(1 / np.bincount(units, draws.weights)).max(axis=1).toarray()
        share = table.max(axis=1).toarray().ravel() / draws.sizes
        broad = (behind & (share < NEARLY_ALL)) | ((share < 0.5) & (of_group.ravel() < NEARLY_ALL))
        found = np.where(broad & np.isin(found, found[~broad]), -1, found)
    return found


def renamed(labels: np.ndarray, partition: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """(draw, n) labels with each cluster renamed as its match; with none, its rows keep theirs."""
    counts, found = labels.max(1).astype(int) + 1, np.empty_like(labels)
    for out, draw, first in zip(found, labels, counts.cumsum() - counts, strict=True):
        out[:] = matches[first:][draw]
        np.copyto(out, partition, "unsafe", where=out < 0)
    return found


def agreement(labels: np.ndarray, partition: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """For each point, the share of the `renamed` draws that have it where `partition` does."""
    return np.asarray((renamed(labels, partition, matches) == partition).mean(0))


def certainty(labels: Any, partition: Any) -> np.ndarray:
    """For each row, the posterior probability that it belongs where `partition` puts it.

    Each cluster of each draw is matched to the cluster of `partition` with which it shares most
    rows. A row's certainty is the share of the draws in which its cluster is matched to its own.

    Args:
        labels: (draw, n) integers from any sampler. Their names need not agree between draws.
        partition: (n,) labels, such as those of `estimate_partition`.

    Returns:
        (n,) probabilities.

    >>> certainty([[0, 0, 0, 1, 1], [1, 1, 0, 0, 0]], [0, 0, 0, 1, 1]).tolist()
    [1.0, 1.0, 0.5, 1.0, 1.0]
    """
    draws, units = LabelDraws.beside(labels, partition)
    return agreement(draws.labels, units, best_matches(draws.table(units)))[draws.unit]


def coclustering(labels: Any) -> np.ndarray:
    """For each two rows, the posterior probability that they are in the same cluster.

    Args:
        labels: (draw, n) integers from any sampler. Their names need not agree between draws.

    Returns:
        An (n, n) matrix, also known as the posterior similarity matrix. n is at most 20,000.

    >>> coclustering([[0, 0, 1], [0, 1, 1]])[0].tolist()
    [1.0, 0.5, 0.0]
    """
    checks.count(
        "n for a co-clustering matrix", (np.shape(labels) or (1,))[-1], 0, _MOST_MATRIX_ROWS
    )
    draws = LabelDraws(labels)
    columns, together = draws.incidence.tocsc(), np.zeros((len(draws.weights),) * 2, np.float32)
    for start in range(0, columns.shape[1], 2_048):
        block = columns[:, start : start + 2_048].toarray()
        together += block @ block.T
    return (together / np.float32(draws.num_draws))[np.ix_(draws.unit, draws.unit)]


class CredibleBall(NamedTuple):
    """The result of `credible_ball`: its radius, and three of the draws that bound it.

    Attributes:
        radius: the distance from the estimate within which the stated share of the draws lie.
        farthest: the draw in the ball that is farthest from the estimate.
        coarsest: the farthest of those in the ball that have the fewest clusters.
        finest: the farthest of those in the ball that have the most clusters.

    >>> ball = credible_ball([[0, 0, 1, 1], [0, 0, 0, 0], [0, 0, 1, 2]], [0, 0, 1, 1])
    >>> ball.coarsest.tolist(), ball.finest.tolist()
    ([0, 0, 0, 0], [0, 0, 1, 2])
    """

    radius: float
    farthest: np.ndarray
    coarsest: np.ndarray
    finest: np.ndarray


def credible_ball(
    labels: Any, partition: Any, *, level: float = 0.95, loss: str = "vi"
) -> CredibleBall:
    """A credible region for a whole partition (Wade & Ghahramani 2018).

    It is the smallest ball around `partition` that holds a given share of the posterior draws.

    Args:
        labels: (draw, n) integers from any sampler. Their names need not agree between draws.
        partition: (n,) labels, the centre of the ball.
        level: the share of the draws that the ball must hold.
        loss: how distance is measured: "vi", "binder" or "pear"; see `expected_loss`.

    Returns:
        A `CredibleBall`.

    >>> round(credible_ball([[0, 0, 1, 1], [0, 0, 0, 0]], [0, 0, 1, 1]).radius, 2)  # in bits
    1.0
    """
    checks.level(level)
    draws, units = LabelDraws.beside(labels, partition)
    distances = np.maximum(named(loss).value(*sums_by_draw(draws, units, named(loss)), draws.n), 0)
    radius = np.quantile(distances, level, method="inverted_cdf")
    inside, counts = distances <= radius, np.bincount(draws.draw_of)

    def farthest(among: np.ndarray) -> np.ndarray:
        return by_size(draws.labels[np.where(inside & among, distances, -1).argmax()][draws.unit])

    fewest, most = counts == counts[inside].min(), counts == counts[inside].max()
    return CredibleBall(float(radius), farthest(inside), farthest(fewest), farthest(most))
