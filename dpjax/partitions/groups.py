"""Groups that can be reported: each is there in most draws, and is its rows' most probable one."""

import numpy as np
from scipy import sparse

from dpjax.partitions.draws import LabelDraws, best_matches, by_size, compact, indicator

_ROUNDS = 20
_FEWEST_ROWS = 5


def is_stray(sizes: np.ndarray, n: int) -> np.ndarray:
    """Which groups are too small to be called groups: under 5 rows, and under a tenth of all."""
    return np.asarray(sizes < min(_FEWEST_ROWS, n / 10))


def count_groups(sizes: np.ndarray) -> int:
    """How many of a partition's groups are not stray."""
    return int((~is_stray(sizes, sizes.sum())).sum())


def suitable_loss(labels: np.ndarray) -> str:
    """PEAR; but VI where two rows more likely share a cluster than not, or hardly any do.

    VI merges whatever is uncertain. PEAR rewards only what beats chance, so it carves up a cluster
    that holds most rows, and never chooses one group. Nor can it leave every row alone.
    """
    shares = (np.bincount(draw) / len(draw) for draw in labels)
    together = np.mean([share @ share for share in shares])
    return "pear" if 1.5 / labels.shape[1] < together <= 0.5 else "vi"


def settled(labels: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The partition that `start` settles to, given (draw, n) `labels`. Group 0 is the largest.

    A cluster of a draw stands for the group that holds most of it. Groups that fewer than half the
    draws stand for are given up, as are the smallest beyond the median number of clusters, and each
    row goes to the group that its cluster most often stands for.
    """
    draws, units = LabelDraws.beside(labels, start)
    most = int(np.median(np.bincount(draws.draw_of)))
    for _ in range(_ROUNDS):
        table, count = draws.table(units), units.max() + 1
        matches = best_matches(table)
        present = np.bincount(np.unique(draws.draw_of * count + matches) % count, minlength=count)
        sizes = np.bincount(units, draws.weights)
        firm = 2 * present >= min(draws.num_draws, present.max())
        kept = np.sort(np.argsort(-sizes * firm, kind="stable")[: min(firm.sum(), most)])
        table = table[:, kept]
        ballots = (table.sum(1) > 0).astype(np.float32)
        votes = indicator(best_matches(table), ballots, len(kept))
        # Half a vote keeps a row where it is in a tie.
        stay = indicator(units, np.full(len(units), 0.5, np.float32), count)[:, kept]
        chosen = kept[_row_argmax(draws.incidence @ votes + stay)]
        if (chosen == units).all():
            break
        units = compact(chosen)
    return by_size(units[draws.unit])


def _row_argmax(matrix: sparse.csr_array) -> np.ndarray:
    blocks = range(0, matrix.shape[0], 2**16)
    return np.concatenate([matrix[i : i + 2**16].toarray().argmax(1) for i in blocks])
