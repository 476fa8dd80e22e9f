"""What strata add to the cost of a sweep."""

import functools
import time

import numpy as np

from dpjax.engine import driver
from dpjax.engine.length import Length
from dpjax.engine.run import Run
from dpjax.mixture.api import mixture_problem
from experiments.benchmark.tools import isolated, timed
from experiments.data import blobs, standardized

#: The method, and the rows, columns and groups.
_CASES = (
    ("collapsed", 2_000, 2, 6),
    ("slice", 10_000, 2, 6),
    ("slice", 30_000, 4, 8),
    ("slice", 100_000, 8, 12),
)


def _advance(run: Run, sweeps: int) -> None:
    run.set_length(run.schedule.num_samples + sweeps)
    driver.run([(batch, run.schedule) for batch in run.batches])


def _costs(method: str, n: int, d: int, groups: int) -> None:
    data, truth = blobs(0, n, d, groups)[:2]
    (data, family), rng, runs = standardized(data), np.random.default_rng(0), []
    for count in (None, 2, 1_000):
        strata = None
        if count:  # each group has its own spread over the strata
            strata, spreads = np.empty(n, int), rng.dirichlet(np.ones(count), groups)
            for group, spread in enumerate(spreads):
                strata[truth == group] = rng.choice(count, (truth == group).sum(), p=spread)
        problem = mixture_problem(data, family, method=method, strata=strata)
        runs.append(Run(problem, (0,), Length(problem.cpu_lanes, 96, 8), device="cpu"))
        runs[-1].execute()
    sweeps = 8 * int(2e6 / n / d / runs[0].num_chains + 1)
    steps = [functools.partial(_advance, run, sweeps) for run in runs]
    rounds = [[timed(step, clock=time.process_time)[0] for step in steps] for _ in range(5)]
    plain, two, many = np.min(rounds, 0) / sweeps
    print(
        f"{method}, {n:,} × {d}: {plain * 1e6:,.0f} µs; {two / plain:.2f}× with 2 strata, and "
        f"{many / plain:.2f}× with 1,000",
        flush=True,
    )


def strata() -> None:
    """CPU time of a sweep on one table: plain, and with strata; the best of five rounds."""
    for case in _CASES:
        isolated(_costs, *case)
