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
    """For each point, the share of draws whose cluster for it matches its cluster in `partition`.

    A drawn cluster matches the cluster of `partition` with which it shares most points.
    """
    draws, units = LabelDraws.beside(labels, partition)
    return agreement(draws.labels, units, best_matches(draws.table(units)))[draws.unit]


def coclustering(labels: Any) -> np.ndarray:
    """The (n, n) matrix of the probabilities that two points share a cluster."""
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
    """The smallest ball around an estimate with a posterior mass (Wade & Ghahramani 2018)."""

    radius: float
    farthest: np.ndarray  #: the draw in the ball that is farthest from the estimate
    coarsest: np.ndarray  #: the farthest among those with the fewest clusters
    finest: np.ndarray  #: the farthest among those with the most clusters


def credible_ball(
    labels: Any, partition: Any, *, level: float = 0.95, loss: str = "vi"
) -> CredibleBall:
    """The credible ball around `partition`, with distance measured by `loss`."""
    checks.level(level)
    draws, units = LabelDraws.beside(labels, partition)
    distances = np.maximum(named(loss).value(*sums_by_draw(draws, units, named(loss)), draws.n), 0)
    radius = np.quantile(distances, level, method="inverted_cdf")
    inside, counts = distances <= radius, np.bincount(draws.draw_of)

    def farthest(among: np.ndarray) -> np.ndarray:
        return by_size(draws.labels[np.where(inside & among, distances, -1).argmax()][draws.unit])

    fewest, most = counts == counts[inside].min(), counts == counts[inside].max()
    return CredibleBall(float(radius), farthest(inside), farthest(fewest), farthest(most))
