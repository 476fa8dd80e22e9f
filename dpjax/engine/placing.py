"""Where runs go, and how wide their batches are there."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dpjax.core import placement
from dpjax.core.placement import Placement
from dpjax.engine.memory import refuse_excess
from dpjax.engine.problem import Problem

if TYPE_CHECKING:
    from dpjax.engine.run import Run


def place(runs: Sequence["Run"], device: str | Placement) -> None:
    """Put runs that share their lanes in one place, and refuse them if they cannot fit there."""
    where = device if isinstance(device, Placement) else best_place([runs], device)
    chains = sum(run.total_chains for run in runs)
    for run in runs:
        run.placement, run.num_sharing = where, chains
    refuse_excess([run.footprint for run in runs], runs[0].problem.method)


def best_place(groups: Sequence[Sequence["Run"]], device: str) -> Placement:
    """Where `device` puts runs that have one program. Those of a group share their lanes."""
    runs = list(itertools.chain(*groups))
    jobs = [(run.problem.cost, run.total_chains, run.length.likely_sweeps) for run in runs]
    return placement.for_chains(device, jobs, runs[0].problem.cpu_lanes, len(groups))


def num_lanes(problem: Problem, chains: int, where: Placement) -> int:
    """The width of the batches. On GPUs they are the fewest that give each an equal share."""
    if not where.is_wide:
        return problem.cpu_lanes
    with where.entered():
        most = min(problem.most_lanes, max(where.memory // 4 // problem.lane_bytes, 1))
    return -(-chains // (-(-chains // (most * where.num_shares)) * where.num_shares))
