"""The draws in checkpoints of earlier releases, whose defaults were not today's."""

from typing import Any

import numpy as np

from dpjax.app.runs.resumable import Resumable
from dpjax.engine.batch import Batch, Schedule
from dpjax.mixture.problem import MixtureProblem, shuffled


def earlier_fits(job: Resumable) -> list[Any]:
    """As `saved_fits`, with the schedule read off the checkpoints and the rows only shuffled."""
    run = job.run
    for checkpoints in job.checkpoints:
        checkpoints.load()
    found = [_schedule(batch) for batch in run.batches if batch.chunks]
    if not found:
        return []
    most = max(own.num_samples for own in found)
    if run.asked.num_samples and not run.length.target_rhat:  # a last period may have run on
        most = min(most, run.asked.num_samples)
    run.schedule = Schedule(found[0].num_warmup, most, max(own.stride for own in found))
    if isinstance(run.problem, MixtureProblem):
        run.problem.order = shuffled(run.problem.n)
    return run.fits()


def _schedule(batch: Batch) -> Schedule:
    """Strides only grow, by doubling, so the largest is a multiple of all."""
    count = int(batch.chunks[-1]["draw"][-1]) + 1
    kept = np.concatenate([chunk["large_draw"] for chunk in batch.chunks])
    widest = int(np.diff(np.append(kept, count)).max())
    return Schedule(batch.num_done - count, count, 1 << (widest - 1).bit_length())
