"""What a model gives a run: its kernel, its first state, and how long to sample by default."""

import abc
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from dpjax.core.device import is_wide
from dpjax.core.placement import Cost
from dpjax.engine.batch import Draws
from dpjax.engine.length import Length
from dpjax.process.prior import PartitionPrior
from dpjax.results.fit import Fit
from dpjax.samplers.kernel import Kernel

_BLOCK_BYTES = 2**30  #: on a GPU, for the blocks of rows that are worked on
_CHUNK_LANE_BYTES = 2**14  #: and for a chain's scalars in a chunk

Generators = list[np.random.Generator]
#: Where each chain starts the partition prior's parameters.
Starts = dict[str, Any]


class Problem(abc.ABC):
    """A model and its data, ready for a sampler."""

    method: str
    process: PartitionPrior
    n: int  #: the number of rows that are partitioned
    default_length: Length
    draw_bytes: int  #: of the variables with an entry for each row, in one draw
    most_large_draws: float = np.inf  #: how many of those are worth keeping, over all chains
    lane_bytes: int  #: that one chain needs while it runs
    cpu_lanes = 1  #: the chains of a batch on a CPU
    most_lanes = 16_384  #: and the most on a GPU
    cost: Cost | None = None  #: None for a method that a GPU does not speed up

    def batch_bytes(self, lanes: int) -> int:
        """The memory of a running batch. The suite `launches` checks it for a GPU."""
        return lanes * self.lane_bytes + is_wide() * (lanes * _CHUNK_LANE_BYTES + _BLOCK_BYTES)

    @abc.abstractmethod
    def capacity(self, process: PartitionPrior) -> int:
        """The number of cluster slots to start with."""

    @abc.abstractmethod
    def model(self) -> Any:
        """What the kernel's steps take as their model."""

    def likeness(self, model: Any) -> Hashable | None:
        """What other data must agree in, for `model.side_by_side`. None where it has none."""
        return None

    @abc.abstractmethod
    def start(
        self, model: Any, kernel: Kernel, learned: Starts, rngs: Generators
    ) -> tuple[Kernel, Any]:
        """`kernel`, with more slots if need be, and a first state with a lane for each rng."""

    def blank_state(self, model: Any, kernel: Kernel, learned: Starts, rngs: Generators) -> Any:
        """A state of the right structure, for a checkpoint to fill. Override a costly `start`."""
        return self.start(model, kernel, learned, rngs)[1]

    @abc.abstractmethod
    def kernel(self, capacity: int, num_warmup: int = 0) -> Kernel:
        """The kernel with this many slots."""

    @abc.abstractmethod
    def fit(self, draws: Draws, **common: Any) -> Fit:
        """The fit object for these draws."""


def signature(model: Any, shared: Any) -> Hashable:
    """Equal for models of one structure, shape and type, whose `shared` numbers are equal too."""
    numbers, structure = jax.tree.flatten(model)
    types = tuple((np.shape(a), np.result_type(a)) for a in numbers)
    return structure, types, b"".join(np.asarray(a).tobytes() for a in jax.tree.leaves(shared))
