"""What the mixture kernels share: the model, the chains' state, and what is recorded."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.axes import Labels, Learned, PerLane, Points, SlotVectors
from dpjax.core.device import is_wide
from dpjax.families.base import Family
from dpjax.process.prior import PartitionPrior
from dpjax.process.strata import Strata
from dpjax.samplers import slots
from dpjax.samplers.cells import Cells
from dpjax.samplers.kernel import OPENS_TABLE

PADDING = -1  #: the label of a row beyond the data's end


class Model(NamedTuple):
    """A mixture and its data. All of it is traced, so new values compile nothing."""

    x: Points
    family: Family
    process: PartitionPrior
    length: PerLane | None = None  #: the number of real rows, where `x` is padded
    cells: Cells | None = None  #: the latent cells of `x`, if it has any
    strata: Strata | None = None  #: with these, the process is a `HierarchicalDirichlet`

    def at(self, state: "State") -> "Model":
        """With the state's values in the latent cells."""
        if self.cells is None or state.latent is None:
            return self
        return self._replace(x=self.cells.filled(self.x, state.latent))

    @property
    def dtype(self) -> Any:
        """The precision of the family's arithmetic. That of `x` may be lower."""
        return jnp.result_type(self.process.sigma)

    @property
    def n(self) -> Any:
        """The number of rows in each lane."""
        return self.x.shape[1] if self.length is None else self.length

    @property
    def rows_to_visit(self) -> Any:
        """How far a loop over the rows goes. On an accelerator it must be known in advance."""
        return self.x.shape[1] if self.length is None or is_wide() else self.length.max()

    @staticmethod
    def side_by_side(models: Sequence["Model"], owner: np.ndarray) -> "Model":
        """One model whose lane i is `models[owner[i]]`. They differ only in data and family."""

        def joined(*arrays: Any) -> np.ndarray:
            return np.concatenate(arrays, -1).take(owner, -1)

        first = models[0]
        x, length, table = jax.tree.map(joined, *((m.x, m.length, m.process.table) for m in models))
        family = first.family
        if family.takes_lanes:
            families = (model.family for model in models)
            family = jax.tree.map(lambda *a: np.stack(a, -1).take(owner, -1), *families)
        return Model(x, family, first.process.having(table=table), length)


class Seats(NamedTuple):
    """What a sweep with strata works out at its start; see `samplers.strata`."""

    counts: Array  #: (strata × slots, lanes): of rows
    opens: Array  #: (rows, lanes): whether each row opened a table
    tables: Array  #: in each slot
    num_tables: PerLane
    log_prior: PerLane  #: of the labels, given the shared weights
    weights: Any = None  #: each slot's shared weight
    rest: Any = None  #: that of all unoccupied atoms


class State(NamedTuple):
    """All that a batch of chains has learned. Labels are 0, ..., num_clusters − 1 in each lane."""

    labels: Labels
    num_clusters: PerLane
    learned: Learned  #: the partition prior's parameters
    stats: SlotVectors | None = None  #: kept by the moves that need them
    latent: Array | None = None  #: (cells, lanes): the values of the model's latent cells
    weights: Any = None  #: (rows, lanes): with strata, each row's cluster's shared weight
    seats: Seats | None = None  #: with strata, and only within a sweep


def partition_draw(state: State) -> dict[str, Array]:
    """What every method records of a state."""
    labels = state.labels.astype(jnp.int16)
    return {"labels": labels, "num_clusters": state.num_clusters, **state.learned}


def record(model: Model, state: State, top: Any = None) -> dict[str, Array]:
    """The draw of a state that has its statistics, with log p(data, labels)."""

    def cluster_term(stats: Array) -> Array:
        cohesion = 0 if seats else model.process.log_cohesion(jnp.maximum(stats[0], 1))
        return jnp.where(stats[0] > 0.5, model.family.log_marginal(stats) + cohesion, 0)

    assert state.stats is not None
    draw, seats = partition_draw(state), state.seats
    if seats:
        draw |= {OPENS_TABLE: seats.opens, "num_tables": seats.num_tables}
        shared = seats.log_prior
    else:
        shared = model.process.log_factor(state.learned, state.num_clusters, model.n)
    return draw | {"log_joint": slots.sum_slots(cluster_term, top, state.stats) + shared}
