"""The interface between a Markov kernel and the driver."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

from jax import Array

from dpjax.core.random import Stream

MOST_CLUSTERS = 16_384  #: labels are stored as int16


class Info(NamedTuple):
    """What a step reports."""

    draw: dict[str, Array]  #: the state that the step started from, with lanes last
    overflow: Array  #: (lanes,): the step ran out of slots, and must be redone with more


@dataclasses.dataclass(frozen=True)
class Kernel(abc.ABC):
    """The static part of a sampler. Kernels that compare equal share one compilation."""

    capacity: int
    #: `jump` runs once before every `period` steps.
    period: ClassVar[int] = 1
    #: Whether the capacity is part of the model, so that more of it means starting again.
    restarts: ClassVar[bool] = False

    @abc.abstractmethod
    def step(self, stream: Stream, model: Any, state: Any) -> tuple[Any, Info]:
        """One sweep of every lane."""

    def jump(self, stream: Stream, model: Any, state: Any) -> tuple[Any, Any]:
        """A move too costly for every sweep. Returns the state and whether it overflowed."""
        return state, False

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
