"""An exact sampler for the growth model, parallel over subjects.

A sweep has a few rounds, since the classes are what mixes slowly. A round draws the classes'
weights and parameters; then each subject's knots and class, with its intercept and slopes
integrated out, and the slopes afresh; then a shift of each class. After the rounds come μ, the
fixed effects, γ and τ, with the intercepts integrated out, and those afresh; then σ and the
outliers. Classes are split and merged given the slopes.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.device import each_lane, is_wide, round_up
from dpjax.core.fusion import one_kernel
from dpjax.core.random import Stream
from dpjax.growth.population import update_population
from dpjax.growth.reclassify import reclassify
from dpjax.growth.state import GrowthModel, GrowthModels, GrowthState, as_mixture, knot_times
from dpjax.samplers.kernel import Info, Kernel, MoveInfo
from dpjax.samplers.labels import block_size
from dpjax.samplers.moves.parameters import update_process
from dpjax.samplers.moves.split_merge import Blocks, split_merge
from dpjax.samplers.state import State, partition_draw


@dataclasses.dataclass(frozen=True)
class GrowthKernel(Kernel):
    """See the module's description."""

    random_knots: bool = True
    period: ClassVar[int] = 16
    per_row: ClassVar[tuple[str, ...]] = ("labels", "intercepts", "slopes", "knots")

    def step(
        self, stream: Stream, model: GrowthModel, state: GrowthState
    ) -> tuple[GrowthState, Info]:
        return _each_lane(one_kernel(self._sweep), stream, model, state)

    def jump(
        self, stream: Stream, model: GrowthModel, state: GrowthState
    ) -> tuple[GrowthState, MoveInfo]:
        return _each_lane(self._split_or_merge, stream, model, state)

    def _sweep(
        self, words: Array, model: GrowthModel, state: GrowthState
    ) -> tuple[GrowthState, Info]:
        stream, moves = Stream(words[:, None], model.time.dtype), {}
        mixture, partition = as_mixture(model, state)
        draw = self._record(model, partition, state)
        partition, update = update_process(stream, mixture, partition)
        state = _with_partition(state, partition)
        state, moves["subjects"] = reclassify(
            stream, model, state, self.capacity, self.random_knots
        )
        state, moves["population"] = update_population(stream, model, state)
        return state, Info(draw, moves | {"process": _only_lane(update)})

    def _record(self, model: GrowthModel, partition: State, state: GrowthState) -> dict[str, Array]:
        draw = _only_lane(partition_draw(partition))
        draw |= {"effects": state.effects[1:]} if len(state.effects) > 1 else {}
        draw |= {"knots": knot_times(model, state.knots).T} if self.random_knots else {}
        draw |= {} if state.coupling is None else {"coupling": state.coupling}
        return draw | {
            "intercepts": state.intercepts + (state.slopes[-1] if state.by_level else 0),
            "slopes": state.slopes[: len(state.knots) + 1].T,
            "intercept_mean": state.effects[0],
            "intercept_variance": state.intercept_variance,
            "noise_variance": state.noise_variance,
        }

    def _split_or_merge(
        self, words: Array, model: GrowthModel, state: GrowthState
    ) -> tuple[GrowthState, MoveInfo]:
        n, stream = len(state.labels), Stream(words[:, None])
        blocks = Blocks(min(round_up(n / 16, 32), block_size(n, 64)), in_turn=not is_wide())
        partition, info = split_merge(stream, *as_mixture(model, state), blocks, self.capacity)
        return _with_partition(state, partition), _only_lane(info)


def _each_lane(
    function: Callable[..., Any],
    stream: Stream,
    model: GrowthModel | GrowthModels,
    state: GrowthState,
) -> Any:
    """Apply `function(words, model, state)` of one chain to every lane."""
    words, process = jnp.stack(stream.split().words), model.process
    if isinstance(model, GrowthModel):
        return each_lane(lambda w, s: function(w, model, s), words, state)
    return each_lane(
        lambda w, own, s: function(w, own._replace(process=process), s), words, model.own, state
    )


def _with_partition(state: GrowthState, partition: State) -> GrowthState:
    labels, count, learned, *_ = _only_lane(partition)
    return state._replace(labels=labels, num_clusters=count, learned=learned)


def _only_lane(tree: Any) -> Any:
    return jax.tree.map(lambda array: array[..., 0] if array.ndim else array, tree)
