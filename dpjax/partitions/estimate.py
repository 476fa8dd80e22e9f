"""The partition with the least posterior expected loss, by local search from many starts."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dpjax.core import stopping
from dpjax.partitions.draws import LabelDraws, by_size, compact, indicator
from dpjax.partitions.losses import Loss, named

_DENSE_CELLS = 3e7
_BUDGET = 1e10  #: multiplications, after which no new start is tried
_OPEN_WORK = 5e7  #: multiplications in one round, beyond which small clusters take no points in
_MERGES_TRIED = 40


def estimate_partition(labels: Any, *, loss: str = "vi") -> np.ndarray:
    """The one partition that best sums up many posterior draws.

        estimate = the partition with the least mean loss against the draws

    A local search starts from draws, and from the best partition so far cut by a draw. It moves
    rows and merges clusters until nothing improves. It builds no n × n matrix, and gives the same
    answer every time.

    Args:
        labels: (draw, n) integers from any sampler. Their names need not agree between draws.
        loss: "vi", "binder" or "pear"; see `expected_loss`.

    Returns:
        (n,) labels. Cluster 0 is the largest.

    >>> estimate_partition([[0, 0, 1], [5, 5, 2], [0, 1, 2]]).tolist()
    [0, 0, 1]
    """
    search = _Search(LabelDraws(labels), named(loss))
    draws, rng = search.draws, np.random.default_rng(0)
    best = search.descend(np.zeros(len(draws.weights), np.int32))
    work = draws.incidence.nnz * max(len(draws.sizes) / draws.num_draws, 8)
    patience, idle = int(np.clip(3e6 / work, 4, 16)) if work < 1e8 else 1, 0
    for turn, index in enumerate(np.resize(rng.permutation(draws.num_draws), 4 * patience)):
        start = draws.labels[index].astype(np.int64)
        found = search.descend(start * len(start) + best.labels if turn % 2 else start)
        idle = 0 if found.loss < best.loss - 1e-12 else idle + 1
        best = best if idle else found
        if idle > patience or search.work > _BUDGET:
            break
    return by_size(best.labels[draws.unit])


def _is_dense(matrix: sparse.csr_array) -> bool:
    """Whether products are faster with this matrix held whole."""
    return bool(np.prod(matrix.shape) <= min(_DENSE_CELLS, 30 * matrix.nnz))


class _Candidate(NamedTuple):
    labels: np.ndarray
    table: sparse.csr_array
    sizes: np.ndarray
    own: float
    shared: float
    loss: float


class _Search:
    def __init__(self, draws: LabelDraws, loss: Loss) -> None:
        self.draws, self.phi, self.work = draws, loss.phi, 0
        self.incidence = (
            draws.incidence.toarray() if _is_dense(draws.incidence) else draws.incidence
        )
        typical = len(draws.sizes) / draws.num_draws
        self.most_open = int(max(2 * typical + 8, _OPEN_WORK / draws.incidence.nnz))
        other = loss.phi(draws.sizes).sum() / draws.num_draws
        self.value = lambda own, shared: loss.value(own, shared, other, draws.n)

    def descend(self, labels: np.ndarray) -> _Candidate:
        labels = compact(labels)
        current = self._scored(labels, self.draws.table(labels))
        while (better := self._move_points(current) or self._merge(current)) is not None:
            current = better
        return current

    def _scored(self, labels: np.ndarray, table: sparse.csr_array) -> _Candidate:
        stopping.check()
        sizes = np.bincount(labels, self.draws.weights)
        own, shared = self.phi(sizes).sum(), self.phi(table.data).sum() / self.draws.num_draws
        return _Candidate(labels, table, sizes, own, shared, float(self.value(own, shared)))

    def _moved(self, current: _Candidate, units: np.ndarray, targets: np.ndarray) -> Any:
        """`current` with these units moved, if that is better."""
        labels, weights = current.labels.copy(), self.draws.weights[units].astype(self.draws.exact)
        count = max(len(current.sizes), targets.max() + 1)
        change = indicator(targets, weights, count) - indicator(labels[units], weights, count)
        old = current.table
        table = sparse.csr_array((old.data, old.indices, old.indptr), (old.shape[0], count))
        table = table + (change.T.tocsr() @ self.draws.incidence[units]).T
        labels[units] = targets
        if len(used := np.unique(labels)) <= labels.max() or len(used) < count:
            labels, table = compact(labels), table[:, used]
        candidate = self._scored(labels, table)
        return candidate if candidate.loss < current.loss - 1e-12 else None

    def _open(self, sizes: np.ndarray) -> np.ndarray:
        """The clusters that may take points in: the largest, which is all unless they are many."""
        return np.sort(np.argsort(-sizes, kind="stable")[: self.most_open])

    def _shared_changes(self, current: _Candidate, open_: np.ndarray) -> tuple[Any, Any]:
        """What a point adds to Σ φ(cell) in each open cluster, and takes from it in its own."""
        phi, draws, labels = self.phi, self.draws, current.labels

        def steps(table: Any, shift: int) -> Any:
            rise = (phi(table.data + shift) - phi(table.data + shift - 1)) / draws.num_draws
            return type(table)((rise.astype(np.float32), table.indices, table.indptr), table.shape)

        table = current.table[:, open_] if len(open_) < len(current.sizes) else current.table
        cells = steps(table, 1), steps(table, 0)
        if _is_dense(table):
            joined, left = np.hsplit(self.incidence @ np.hstack([c.toarray() for c in cells]), 2)
        else:
            joined, left = ((draws.incidence @ c).toarray() for c in cells)
        place = np.searchsorted(open_, labels).clip(max=len(open_) - 1)
        left, closed = left[np.arange(len(labels)), place], open_[place] != labels
        # A unit that is a cluster by itself fills its cell in every draw.
        alone = closed & (current.sizes[labels] == draws.weights)
        left[alone] = phi(draws.weights[alone]) - phi(draws.weights[alone] - 1)
        if (rest := closed & ~alone).any():
            own = steps(current.table.tocsc()[:, labels[rest]], 0).T
            left[rest] = draws.incidence[rest].multiply(own).sum(1)
        return joined, left

    def _move_points(self, current: _Candidate) -> Any:
        """Move every unit that would gain alone; if together they lose, only the best of them."""
        phi, draws, labels, sizes = self.phi, self.draws, current.labels, current.sizes
        open_ = self._open(sizes)
        self.work += 2 * draws.incidence.nnz * len(open_)
        joined, left = self._shared_changes(current, open_)
        joined, choices = np.pad(joined, ((0, 0), (0, 1))), np.append(open_, len(sizes))  # or new
        grown = np.append(phi(sizes + 1)[open_] - phi(sizes)[open_], 0)
        own = current.own + grown - (phi(sizes) - phi(sizes - 1))[labels, None]
        losses = self.value(own, current.shared + (joined - left[:, None]).astype(np.float64))
        losses[labels[:, None] == choices] = np.inf
        losses[sizes[labels] == draws.weights, -1] = np.inf
        targets, gains = choices[losses.argmin(1)], current.loss - losses.min(1)
        movers = np.argsort(-gains, kind="stable")[: (gains > 1e-12).sum()]
        while len(movers):
            new = targets[movers] == len(sizes)
            better = self._moved(current, movers, targets[movers] + new * (np.cumsum(new) - 1))
            if better is not None:
                return better
            movers = movers[: len(movers) // 3]
        return None

    def _merge(self, current: _Candidate) -> Any:
        """Merge the disjoint pairs that gain most, among those that draws most often join."""
        phi, open_ = self.phi, self._open(current.sizes)
        sizes, columns = current.sizes[open_], current.table.tocsc()[:, open_]
        together = sparse.triu(columns.T @ columns, 1).tocoo()
        order = np.argsort(-together.data / (sizes[together.row] * sizes[together.col]))
        a, b = (side[order[: _MERGES_TRIED + len(sizes)]] for side in (together.row, together.col))
        if not len(a):
            return None
        both = columns[:, a] + columns[:, b]
        both.data, columns.data = phi(both.data), phi(columns.data)
        single = columns.sum(0)
        shared = current.shared + (both.sum(0) - single[a] - single[b]) / self.draws.num_draws
        own = current.own + phi(sizes[a] + sizes[b]) - phi(sizes[a]) - phi(sizes[b])
        gains = current.loss - self.value(own, shared)
        chosen: list[int] = []
        free = np.ones(len(sizes), bool)
        for pair in np.argsort(-gains)[: (gains > 1e-12).sum()]:
            if free[a[pair]] and free[b[pair]]:
                free[[a[pair], b[pair]]] = False
                chosen.append(pair)
        while chosen:
            target = np.arange(len(current.sizes))
            target[open_[b[chosen]]] = open_[a[chosen]]
            units = np.flatnonzero(target[current.labels] != current.labels)
            if (better := self._moved(current, units, target[current.labels[units]])) is not None:
                return better
            chosen = chosen[: len(chosen) // 2]
        return None
