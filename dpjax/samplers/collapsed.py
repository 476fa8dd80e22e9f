"""The collapsed sampler, for small data: parameters are integrated out, and chains vectorised."""

import dataclasses

from dpjax.core.device import is_wide
from dpjax.core.random import Stream
from dpjax.samplers import slots, strata
from dpjax.samplers.kernel import Info, Kernel, repeat
from dpjax.samplers.labels import cluster_statistics
from dpjax.samplers.latent import then_cells
from dpjax.samplers.moves.gibbs import gibbs
from dpjax.samplers.moves.pairs import likely_two
from dpjax.samplers.moves.parameters import update_process
from dpjax.samplers.moves.split_merge import Blocks, split_merge
from dpjax.samplers.state import Model, State, record


@dataclasses.dataclass(frozen=True)
class Collapsed(Kernel):
    """A Gibbs sweep over the rows, some split–merge proposals, and the prior's own update."""

    gibbs: bool = True
    num_split_merge: int = 3
    #: Aim the proposals, and give each two tries. It pays where single rows move little.
    is_thorough: bool = False

    @then_cells
    def step(self, stream: Stream, model: Model, state: State) -> tuple[State, Info]:
        # Statistics are summed afresh in every sweep, so that rounding does not build up.
        top, moves = slots.in_use(state.num_clusters, self.capacity), {}
        summed = state._replace(stats=cluster_statistics(model, state.labels, self.capacity, top))
        state = summed = strata.seated(stream, model, summed)
        if model.strata is not None:  # the tables hold only until a row moves
            state, moves["process"] = update_process(stream, model, state)
        if self.gibbs:
            state, moves["gibbs"] = gibbs(stream, model, state)
        state = strata.unseated(state._replace(stats=None))
        blocks = Blocks(len(state.labels), in_turn=not is_wide())
        options = (2, likely_two) if self.is_thorough else ()
        proposals = repeat(split_merge, self.num_split_merge, blocks, self.capacity, *options)
        state, moves["split_merge"] = proposals(stream, model, state)
        if model.strata is None:
            state, moves["process"] = update_process(stream, model, state)
        return state, Info(record(model, summed, top), moves)
