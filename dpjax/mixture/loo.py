"""Leave-one-out cross-validation, from one fit.

With pᵢ = p(row i | the other rows and their labels), in which its own label and all parameters are
integrated out, p(row i | the other rows) = 1 / E[1 / pᵢ] over the posterior (Li et al. 2016). A row
can always open a cluster, so 1 / pᵢ is bounded.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from dpjax.core.estimate import Estimate, blocks_of, jackknife, leave_out
from dpjax.core.machine import parallel_map
from dpjax.mixture.conditionals import LANES, SCORE
from dpjax.mixture.scoring import Scorer, random_words, spread

_WORK = 4e9
_DRAWS = (2 * LANES, 8_192)
_MOST_EFFORT = 16


class Pointwise(NamedTuple):
    """log pᵢ, in some of the label draws."""

    log_likelihood: np.ndarray  #: (chain, draw, row)
    draws: np.ndarray  #: their positions among the stored label draws


def pointwise(scorer: Scorer) -> Pointwise:
    """In as many draws as the budget allows."""
    n, order = scorer.n, np.arange(scorer.n)
    affordable = _WORK / (n * scorer.work(SCORE))
    chain, draw = spread(scorer.num_chains, scorer.draws, int(np.clip(affordable, *_DRAWS)))
    rows, effort = scorer.rows(order), int(np.clip(affordable / len(chain), 1, _MOST_EFFORT))

    def score(first: int) -> np.ndarray:
        own = np.minimum(first + np.arange(LANES), len(chain) - 1)
        lanes = scorer.lanes(order, chain[own], draw[own])
        words = random_words(scorer.generator(first))
        return scorer.visit(SCORE, rows, lanes, range(n), words, effort)[1].log_density.T

    parts = scorer.with_room(lambda: parallel_map(score, range(0, len(chain), LANES)))
    logs = np.concatenate(parts)[: len(chain)] + scorer.offsets
    return Pointwise(logs.reshape(chain[-1] + 1, -1, n), draw[chain == 0])


def left_out(log_likelihood: np.ndarray) -> tuple[Estimate, Estimate]:
    """Each row's term, and their sum, with errors from a jackknife over chains."""
    block = blocks_of(*log_likelihood.shape[:2])
    names, counts = np.unique(block, return_counts=True)
    sums = np.stack([logsumexp(-log_likelihood[block == name], 0) for name in names])
    rest = [logsumexp(np.delete(sums, name, 0), 0) for name in names] if len(names) > 1 else []
    sizes = leave_out(counts)[: 1 + len(rest), None]
    terms = np.log(sizes) - np.stack([logsumexp(sums, 0), *rest])
    return jackknife(terms), Estimate(*map(float, jackknife(terms.sum(1))))
