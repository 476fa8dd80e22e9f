"""An exact conditional sampler that is parallel over points, for large data. See `atoms`."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.device import is_wide, round_up
from dpjax.core.fusion import one_kernel
from dpjax.core.random import Stream
from dpjax.samplers import assign
from dpjax.samplers.atoms import OFF, draw_components
from dpjax.samplers.kernel import Info, Kernel
from dpjax.samplers.split_merge import Move, split_merge
from dpjax.samplers.state import Model, State, record, refresh_concentration


@dataclasses.dataclass(frozen=True)
class Slice(Kernel):
    """Draw weights and parameters, then all labels at once; now and then, split or merge.

    The state carries the clusters' statistics in the family's precision. The passes over the
    points use the precision of `model.x`, which may be lower. The capacity is a multiple of 8.
    """

    gibbs: bool = True
    split_merge: bool = True
    period: ClassVar[int] = 8

    def adopt(self, state: State) -> State:
        missing = self.capacity - len(state.stats)
        if not missing:
            return state
        return state._replace(stats=np.pad(state.stats, ((0, missing), (0, 0), (0, 0))))

    def step(self, stream: Stream, model: Model, state: State) -> tuple[State, Info]:
        def prepare(state: State) -> tuple[State, Info, Array, Array]:
            draw = record(model, state, state.stats, None)
            state = refresh_concentration(stream, model, state)
            natural, atoms = draw_components(stream, model, state, state.stats)
            return state, Info(draw, atoms.overflow), natural, atoms.top

        state, info, natural, top = one_kernel(prepare)(state)
        if not self.gibbs:
            return state, info
        heavy = jnp.take_along_axis(natural[:, 0] > OFF, state.labels, 0, mode="promise_in_bounds")
        labels = jnp.where(heavy, assign.draw_labels(stream, model, natural, top), state.labels)
        stats = assign.move_statistics(model, state.stats, state.labels, labels)
        return one_kernel(_tidy)(state, labels, stats), info

    def jump(self, stream: Stream, model: Model, state: State) -> tuple[State, Array]:
        overflow = state.num_clusters >= self.capacity
        if not self.split_merge:
            return state, overflow
        n, width = len(state.labels), state.stats.shape[1]
        block = n // 32 if is_wide() else min(assign.block_size(n, 2 * width), round_up(n / 64))
        move = split_merge(stream, model, state, block=min(max(block, 2), n))

        def apply(state: State, move: Move) -> State:
            stats, index = state.stats, jnp.arange(self.capacity)[:, None]
            for slot, replacement in zip(move.slots, move.stats, strict=True):
                stats = jnp.where((move.accepted & (index == slot))[:, None], replacement, stats)
            return _tidy(state, jnp.minimum(move.labels, self.capacity - 1), stats)

        return one_kernel(apply)(state, move), overflow


def _tidy(state: State, labels: Array, stats: Array) -> State:
    labels, count, origin = assign.renumber(labels, stats[:, 0])
    stats = jnp.take_along_axis(stats, origin[:, None], 0, mode="fill", fill_value=0)
    return State(labels, count, state.concentration, stats)
