"""One model at one or more concentrations: its chains, cut into batches, and their fits."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from dpjax.core import device
from dpjax.core.placement import Placement
from dpjax.core.random import generator, lane_words
from dpjax.engine import driver
from dpjax.engine.batch import Batch, Schedule, collect
from dpjax.engine.length import Length
from dpjax.engine.memory import Footprint
from dpjax.engine.placing import best_place, num_lanes, place
from dpjax.engine.problem import Problem, signature
from dpjax.engine.progress import progress_bar
from dpjax.process.prior import PartitionPrior
from dpjax.results import diagnostics, files
from dpjax.results.fit import APPROXIMATE_METHODS, Fit
from dpjax.samplers.kernel import Kernel

_Chain = tuple[PartitionPrior, int]

_LARGE_BYTES = 2**27  #: kept of the variables with an entry for each row, in one fit
_LARGE_BYTES_IN_SWEEP = 2**25


class Run:
    """All chains of one problem.

    A chain's random numbers depend only on `seed`, its concentration and its index.
    """

    def __init__(
        self,
        problem: Problem,
        seed: tuple[int, ...],
        length: Length,
        concentrations: Iterable[float] | None = None,
        shares_lanes: bool = False,
        same_model: bool = False,
        num_fellows: int = 1,
        device: str | None = "auto",
    ) -> None:
        """Given `concentrations`, there are chains at each, in place of the problem's own.

        With `shares_lanes`, the chains may run beside those of other runs that have it. With
        `same_model` too, only beside runs of an equal model: the program is then that of a run
        alone, and rounds as it does. The budget for labels is shared between `num_fellows` runs.
        With no `device`, it is left for `place` to put with others.
        """
        self.problem, self.seed, self.asked = problem, seed, length
        self.length, self.shares_lanes = length.completed(problem.default_length), shares_lanes
        self.processes, self.num_fellows = [problem.process], num_fellows
        self.same_model = same_model
        if concentrations is not None:
            self.processes = [
                problem.process.having(concentration=float(a)) for a in concentrations
            ]
        self.grid = [process.stream_name for process in self.processes]
        if len(set(self.grid)) < len(self.grid):
            raise ValueError(f"a concentration is listed twice in {self.grid!r:.80}")
        assert self.length.num_chains and self.length.num_samples
        self.num_chains = self.length.num_chains
        self.set_length(self.length.num_samples)
        self.num_sharing = self.total_chains  #: those that are spread over the devices together
        if device is not None:
            place([self], device)

    @property
    def total_chains(self) -> int:
        """Over all concentrations."""
        return len(self.grid) * self.num_chains

    @functools.cached_property
    def placement(self) -> Placement:
        """Where it runs: where `place` put it, or else where it would be quickest by itself."""
        return best_place([[self]], "auto")

    @property
    def footprint(self) -> Footprint:
        """Its memory, at its present length."""
        lanes = num_lanes(self.problem, self.num_sharing, self.placement)
        return Footprint.of(self.problem, self.schedule, self.total_chains, lanes, self.placement)

    def memory(self) -> tuple[int, int]:
        """About how many bytes the run needs: on the host for draws, and on each device."""
        own = self.footprint
        return own.draws, own.working

    @property
    def most_at_once(self) -> int:
        """How many of its batches run side by side."""
        return self.footprint.most_at_once

    def execute(self, progress: bool | None = False) -> list[Fit]:
        """Sample until the targets are met, and return one fit for each concentration."""
        return execute([self], progress)[0]

    def fits(self) -> list[Fit]:
        """The fits of the draws so far: all of them at the end, and before it the first few."""
        warmup, least = self.schedule.num_warmup, min(self.schedule.num_samples, 20)
        ready = list(itertools.takewhile(lambda b: b.num_done - warmup >= least, self.batches))
        if not ready:
            return []
        length = min(self.schedule.num_samples, *(batch.num_done - warmup for batch in ready))
        schedule = dataclasses.replace(self.schedule, num_samples=length)
        chains = sum(batch.num_chains for batch in ready)
        draws = collect(ready, schedule, self.problem.kernel(8).per_row)
        count, fits = min(self.num_chains, chains), []
        provenance = {
            "key": list(self.seed),
            "num_warmup": schedule.num_warmup,
            "versions": files.versions(),
            "device": str(self.placement),
        }
        common = {
            "stride": schedule.stride,
            "method": self.problem.method,
            "provenance": provenance,
        }
        for index, process in enumerate(self.processes[: chains // count]):
            own = {name: v[index * count : (index + 1) * count] for name, v in draws.items()}
            rng = generator(self.seed, "derived")
            own |= process.derived(rng, own["num_clusters"], self.problem.n)
            fits.append(self.problem.fit(own, process=process, **common))
        return fits

    def extend(self, fits: Sequence[Fit]) -> bool:
        """Lengthen the schedule if a target is unmet and the budget allows."""
        if longer := self.length.longer(self.schedule.num_samples, fits):
            self.set_length(longer)
        return bool(longer)

    def warn(self, fits: Sequence[Fit]) -> None:
        """Tell the caller of a public function about fits that should not be relied on."""
        for problem in self.asked.problems(fits):
            warnings.warn(problem, diagnostics.ConvergenceWarning, stacklevel=3)

    def set_length(self, num_samples: int) -> None:
        """Plan `num_samples` draws, thinning the large variables to their budget."""
        size, fits = self.problem.draw_bytes, len(self.grid) * self.num_fellows
        budget = min(_LARGE_BYTES, self.problem.most_large_draws * size)
        if fits > 1:
            budget = min(max(_LARGE_BYTES_IN_SWEEP // fits, 256 * size), budget)
        stride = device.round_up(self.num_chains * num_samples * size / budget)
        warmup = 0 if self.problem.method in APPROXIMATE_METHODS else self.length.num_warmup
        self.schedule = Schedule(warmup or 0, num_samples, stride)

    @functools.cached_property
    def batches(self) -> list[Batch]:
        """The chains, cut to the width of a computation."""
        with self.placement.entered():
            return list(self._cut(self.problem.model()))

    def _cut(self, model: Any) -> Iterator[Batch]:
        problem, where = self.problem, self.placement
        likeness = problem.likeness(model) if self.shares_lanes else None
        if likeness and self.same_model:
            likeness = likeness, signature(model, model)
        capacities = {process: problem.capacity(process) for process in self.processes}
        # A CPU pays only for the slots in use, so one capacity, and one compilation, serves all.
        if not where.is_wide and not problem.kernel(8).restarts:
            capacities = dict.fromkeys(self.processes, max(capacities.values()))
        for capacity, processes in itertools.groupby(self.processes, capacities.__getitem__):
            chains = list(itertools.product(processes, range(self.num_chains)))
            lanes = num_lanes(problem, self.num_sharing if likeness else len(chains), where)
            shared = likeness if len(chains) % lanes else None  # full batches have no room
            for first in range(0, len(chains), lanes):
                own = chains[first : first + lanes]
                words = lane_words(self._generators("sweeps", own))
                start = functools.partial(self._start, model, capacity, own)
                yield Batch(
                    start, model, words, lanes, problem.n, where, shared, not self.same_model
                )

    def _start(
        self,
        model: Any,
        capacity: int,
        chains: list[_Chain],
        kernel: Kernel | None,
        is_blank: bool = False,
    ) -> tuple[Kernel, Any]:
        rngs = self._generators("start", chains)
        firsts = [process.first(rng.normal) for (process, _), rng in zip(chains, rngs, strict=True)]
        learned = {name: np.array([first[name] for first in firsts], float) for name in firsts[0]}
        kernel = kernel or self.problem.kernel(capacity, self.schedule.num_warmup)
        if is_blank:
            return kernel, self.problem.blank_state(model, kernel, learned, rngs)
        return self.problem.start(model, kernel, learned, rngs)

    def _generators(self, use: str, chains: list[_Chain]) -> list[np.random.Generator]:
        return [generator(self.seed, use, process.stream_name, index) for process, index in chains]


def execute(runs: Sequence[Run], progress: bool | None = False) -> list[list[Fit]]:
    """Each run's fits. While any misses its targets they all go on, and so keep one length."""
    most_at_once = max((run.footprint for run in runs), key=lambda own: own.batch).most_at_once
    with progress_bar(runs, progress) as advance:
        while True:
            jobs = [(batch, run.schedule) for run in runs for batch in run.batches]
            driver.run(jobs, advance, most_at_once)
            fits = [run.fits() for run in runs]
            longer = next(
                (run for run, own in zip(runs, fits, strict=True) if run.extend(own)), None
            )
            if longer is None:
                return fits
            for run in runs:
                run.set_length(longer.schedule.num_samples)
