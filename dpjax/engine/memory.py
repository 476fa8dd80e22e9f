"""The memory that a run needs, and the refusal of one that cannot fit."""

from collections.abc import Sequence
from typing import NamedTuple

from dpjax.core import machine, placement
from dpjax.core.placement import Placement
from dpjax.core.wording import option
from dpjax.engine.batch import Schedule
from dpjax.engine.problem import Problem

_SCALAR_BYTES = 80  #: for one draw of all scalars, in its chunk and then in the fit
_USABLE = 0.8  #: of the memory


class Footprint(NamedTuple):
    """About how many bytes a run takes in its place."""

    where: Placement
    draws: int  #: all of them, on the host
    batch: int  #: one that is running, on its device
    num_batches: int

    @classmethod
    def of(
        cls, problem: Problem, schedule: Schedule, chains: int, lanes: int, where: Placement
    ) -> "Footprint":
        """That of so many chains, in batches of so many lanes."""
        large = 2 * -(-schedule.num_samples // schedule.stride) * problem.draw_bytes
        draws = chains * (large + schedule.num_samples * _SCALAR_BYTES)
        with where.entered():
            return cls(where, draws, problem.batch_bytes(lanes), -(-chains // lanes))

    @property
    def most_at_once(self) -> int:
        """How many batches run side by side: as many as there are threads for, if they fit."""
        where = self.where
        room = _USABLE * where.memory - (0 if where.is_wide else self.draws)
        return min(max(int(room // self.batch), 1) * len(where.devices), where.num_threads)

    @property
    def working(self) -> int:
        """The bytes of the batches that run at once, on each device."""
        running = min(self.most_at_once, self.num_batches)
        return -(-running // len(self.where.devices)) * self.batch


def refuse_excess(footprints: Sequence[Footprint], method: str) -> None:
    """Refuse runs in one place that cannot fit there, even with one batch at a time."""
    here = placement.gpu() if footprints[0].where.is_wide else placement.cpu()
    draws, batch = sum(own.draws for own in footprints), max(own.batch for own in footprints)
    fewer = f"lower {option('num_chains')} or {option('num_samples')}"
    lighter = f", or {option('method', 'slice')}" * (method in ("collapsed", "nuts"))
    for need, have, remedy in (
        (draws, machine.host_memory_bytes(), f"keep fewer draws: {fewer}"),
        (batch, here.memory, f"use fewer rows or columns{lighter}"),
    ):
        if need > _USABLE * have:
            raise ValueError(
                f"this needs about {need / 1e9:,.1f} GB of memory, and {have / 1e9:,.1f} GB "
                f"may be used here; {remedy}"
            )
