"""The conditional sampler, for large data: parallel over rows. See `process.atoms`."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from dpjax.core.device import is_wide, round_up
from dpjax.core.fusion import one_kernel
from dpjax.core.random import Stream
from dpjax.process.prior import PartitionPrior
from dpjax.samplers import strata
from dpjax.samplers.kernel import Info, Kernel, MoveInfo, checked_capacity
from dpjax.samplers.labels import block_size
from dpjax.samplers.latent import given_cells, then_cells
from dpjax.samplers.moves.parameters import update_process
from dpjax.samplers.moves.reassign import reassign
from dpjax.samplers.moves.split_merge import Blocks, split_merge
from dpjax.samplers.state import Model, State, record


@dataclasses.dataclass(frozen=True)
class Slice(Kernel):
    """Draw weights and parameters, then all labels at once; now and then, split or merge.

    The state carries the clusters' statistics in the family's precision. The passes over the
    points use the precision of `model.x`, which may be lower. The capacity is a multiple of 8.
    """

    gibbs: bool = True
    split_merge: bool = True
    period: ClassVar[int] = 8

    @then_cells
    def step(self, stream: Stream, model: Model, state: State) -> tuple[State, Info]:
        state, moves = strata.seated(stream, model, state), {}
        draw, (state, moves["process"]) = one_kernel(
            lambda state: (record(model, state), update_process(stream, model, state))
        )(state)
        if self.gibbs:
            state, moves["gibbs"] = reassign(stream, model, state)
        return strata.unseated(state), Info(draw, moves)

    @given_cells
    def jump(self, stream: Stream, model: Model, state: State) -> tuple[State, MoveInfo]:
        if not self.split_merge:
            return super().jump(stream, model, state)
        assert state.stats is not None
        n, width = len(state.labels), state.stats.shape[1]
        longest = min(block_size(n, 2 * width), max(n // 16, 64) if is_wide() else round_up(n / 64))
        return split_merge(stream, model, state, Blocks(longest), self.capacity)

    def adopt(self, state: State) -> State:
        assert state.stats is not None
        if not (missing := self.capacity - len(state.stats)):
            return state
        stats: Any = np.pad(state.stats, ((0, missing), (0, 0), (0, 0)))
        return state._replace(stats=stats)


def capacity_for(process: PartitionPrior, n: int, least: int) -> int:
    """Slots for the clusters that the prior expects and for the unoccupied atoms."""
    clusters = process.likely_clusters(n)
    wanted = clusters + process.spare_atoms(clusters)
    return checked_capacity(round_up(wanted + 5 * wanted**0.5, least))
