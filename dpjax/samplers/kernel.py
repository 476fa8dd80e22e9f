"""The interface between moves, a Markov kernel and the driver."""

import abc
import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.axes import PerLane
from dpjax.core.random import Stream

MOST_CLUSTERS = 16_384  #: labels are stored as int16
CELLS = "cells"  #: the recorded values of latent cells
OPENS_TABLE = "opens_table"  #: with strata, the record of which rows did


class MoveInfo(NamedTuple):
    """What a move reports."""

    acceptance: PerLane
    overflow: PerLane  #: the move ran out of slots, and must be redone with more


class Info(NamedTuple):
    """What a step reports."""

    draw: dict[str, Array]  #: the state that the step started from, with lanes last
    moves: dict[str, MoveInfo]

    @property
    def overflow(self) -> PerLane:
        """Whether any move ran out of slots."""
        return functools.reduce(operator.or_, (move.overflow for move in self.moves.values()))

    @property
    def acceptance(self) -> dict[str, PerLane]:
        """Each move's share of accepted proposals; for a Gibbs step, of rows that moved."""
        return {name: move.acceptance for name, move in self.moves.items()}


Move = Callable[..., tuple[Any, MoveInfo]]


def repeat(move: Move, count: int, *options: Any) -> Move:
    """`move(stream, model, state, *options)`, `count` times over, with its mean acceptance."""

    def repeated(stream: Stream, model: Any, state: Any) -> tuple[Any, MoveInfo]:
        stream = stream.split()

        def step(trip: Array, carry: tuple[Any, MoveInfo]) -> tuple[Any, MoveInfo]:
            (state, info), total = move(stream.fold(trip), model, carry[0], *options), carry[1]
            share = info.acceptance.astype(jnp.float32) / max(count, 1)
            return state, MoveInfo(total.acceptance + share, total.overflow | info.overflow)

        return lax.fori_loop(0, count, step, (state, idle(state)))

    return repeated


def idle(state: Any) -> MoveInfo:
    """The report of a move that was not tried."""
    lanes = state.labels.shape[-1]
    return MoveInfo(jnp.zeros(lanes, jnp.float32), jnp.zeros(lanes, bool))


@dataclasses.dataclass(frozen=True)
class Kernel(abc.ABC):
    """The static part of a sampler. Kernels that compare equal share one compilation."""

    capacity: int
    #: `jump` runs once before every `period` steps.
    period: ClassVar[int] = 1
    #: Whether the capacity is part of the model, so that more of it means starting again.
    restarts: ClassVar[bool] = False
    #: The recorded variables whose first axis is the rows, or `CELLS`. They are thinned.
    per_row: ClassVar[tuple[str, ...]] = ("labels", CELLS, OPENS_TABLE)

    @abc.abstractmethod
    def step(self, stream: Stream, model: Any, state: Any) -> tuple[Any, Info]:
        """One sweep of every lane."""

    def jump(self, stream: Stream, model: Any, state: Any) -> tuple[Any, MoveInfo]:
        """A move too costly for every sweep."""
        return state, idle(state)

    def adopt(self, state: Any) -> Any:
        """`state`, laid out for this kernel's capacity."""
        return state

    def grown(self) -> Self:
        """This kernel with twice the slots."""
        wanted = max(min(2 * self.capacity, MOST_CLUSTERS), self.capacity + 1)
        return dataclasses.replace(self, capacity=checked_capacity(wanted))


def checked_capacity(capacity: int) -> int:
    """`capacity`, if it is within the limit."""
    if capacity > MOST_CLUSTERS:
        raise ValueError(
            f"this needs more than {MOST_CLUSTERS:,} cluster slots, which is the limit; "
            "lower the concentration or the discount"
        )
    return capacity
