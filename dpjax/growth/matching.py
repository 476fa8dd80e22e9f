"""Groups in a cohort where many subjects say little about their class.

Such subjects fill every class in proportion, so most of a small class lies in the largest group of
any estimate, and a majority vote never finds it again. Here a class stands for the group in which
its members are most over-represented, as in the relabelling of Stephens (2000). A subject whose
chances are everyone's then has no say.
"""

import numpy as np
from scipy import sparse

from dpjax.growth.classes import draw_of, in_turn
from dpjax.partitions.groups import is_stray
from dpjax.results.grouped import Grouping

_ROUNDS = 200
_MOST_GROUPS = 40
_FLOOR = 1e-3  #: added to a chance before its logarithm


def matched_groups(labels: np.ndarray, start: np.ndarray) -> Grouping:
    """The groups that the partition `start` settles to, given (draw, n) `labels`.

    A group stays if most draws have it, and if it has a core: subjects, more than a stray few,
    whose chance of it is nearer to 1 than to its share of the cohort. Each subject is in its most
    probable group.
    """
    (draws, n), draw = labels.shape, draw_of(labels)
    pairs = in_turn(labels).ravel(), np.tile(np.arange(n), draws)
    members = sparse.csr_array((np.ones(labels.size, np.float32), pairs))
    chances = (start[:, None] == np.arange(min(start.max() + 1, _MOST_GROUPS))).astype(np.float32)
    matches = np.full(len(draw), -1)
    for turn in range(_ROUNDS):
        before, lift = matches, np.log((chances + _FLOOR) / (chances.mean(0) + _FLOOR))
        # Hard labels have no chances yet to take logarithms of.
        scores = members @ (lift if turn else chances / chances.mean(0) ** 0.5)
        matches = np.unique(scores.argmax(1), return_inverse=True)[1]
        chosen = np.eye(matches.max() + 1, dtype=np.float32)[matches]
        chances = members.T @ chosen / draws
        if (matches != before).mean() > 0.002:
            continue
        present = np.bincount(np.unique([matches, draw], axis=1)[0]) / draws
        cores = (chances > (1 + chances.mean(0)) / 2).sum(0)
        weak = (present < 0.5) | (cores == 0) | (is_stray(cores, n) & (cores < chances.sum(0) / 2))
        weak[chances.sum(0).argmax()] = False
        if not weak.any():
            break
        weakest = np.flatnonzero(weak)[np.lexsort((present[weak], cores[weak]))[0]]
        chances = np.delete(chances, weakest, 1)
    found = chances.argmax(1)
    return Grouping(found, np.where(np.isin(matches, found), matches, -1)).having(found)
