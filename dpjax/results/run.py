"""One model at one or more concentrations: its chains, cut into batches, and their fits."""

import abc
import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dpjax.core import checks, device, machine
from dpjax.core.random import generator, lane_words
from dpjax.results import diagnostics, files
from dpjax.results.fit import APPROXIMATE_METHODS, Fit
from dpjax.samplers import driver
from dpjax.samplers.kernel import Kernel

_LARGE_BYTES = 2**27  #: kept of the variables with an entry for each row, in one fit
_LARGE_BYTES_IN_SWEEP = 2**25
_SCALAR_BYTES = 80  #: for one draw of all scalars, in its chunk and then in the fit


@dataclasses.dataclass(frozen=True)
class Length:
    """How much to sample. What is None is chosen from the problem."""

    num_chains: int | None = None
    num_warmup: int | None = None
    num_samples: int | None = None
    target_ess: float | None = None  #: double the draws until every scalar has this bulk ESS ...
    target_rhat: float | None = None  #: ... and at most this R-hat ...
    max_samples: int | None = None  #: ... or each chain has this many

    def completed(self, default: "Length") -> "Length":
        """Checked, with the gaps filled. A given `num_samples` turns the default targets off."""
        if self.num_samples is not None:
            default = dataclasses.replace(default, target_ess=None, target_rhat=None)
        given = {name: value for name, value in vars(self).items() if value is not None}
        merged = vars(default) | given
        for name, least in (("num_chains", 1), ("num_warmup", 0), ("num_samples", 1)):
            merged[name] = checks.count(name, merged[name], least, 10**8)
        for name in ("target_ess", "target_rhat"):
            merged[name] = merged[name] and checks.positive_number(name, merged[name])
        if merged["target_rhat"] and merged["target_rhat"] <= 1:
            raise ValueError(f"target_rhat must be above 1, got {merged['target_rhat']}")
        if merged["target_ess"] and not merged["target_rhat"]:
            merged["target_rhat"] = diagnostics.RHAT_LIMIT
        most = merged["max_samples"] or 16 * merged["num_samples"]
        merged["max_samples"] = checks.count("max_samples", most, merged["num_samples"], 10**9)
        return Length(**merged)


class Problem(abc.ABC):
    """A model and its data, ready for a sampler."""

    method: str
    discount: float
    default_length: Length
    draw_bytes: int  #: of the variables with an entry for each row, in one draw
    most_large_draws: float = np.inf  #: how many of those are worth keeping, over all chains
    lane_bytes: int  #: that one chain needs while it runs

    @abc.abstractmethod
    def num_lanes(self, num_chains: int) -> int:
        """How many of `num_chains` chains run as one batch."""

    @abc.abstractmethod
    def capacity(self, concentration: float) -> int:
        """The number of cluster slots to start with."""

    @abc.abstractmethod
    def model(self, concentration_prior: Any) -> Any:
        """What the kernel's steps take as their model."""

    @abc.abstractmethod
    def start(
        self,
        model: Any,
        kernel: Kernel,
        concentrations: np.ndarray,
        rngs: list[np.random.Generator],
    ) -> tuple[Kernel, Any]:
        """`kernel`, with more slots if need be, and a first state with a lane for each rng."""

    @abc.abstractmethod
    def kernel(self, capacity: int, num_warmup: int = 0) -> Kernel:
        """The kernel with this many slots."""

    @abc.abstractmethod
    def fit(self, draws: driver.Draws, **common: Any) -> Fit:
        """The fit object for these draws."""


class Run:
    """All chains of one problem. `concentrations` is a list of numbers, or one NumPyro prior.

    A chain's random numbers depend only on `seed`, its concentration and its index.
    """

    def __init__(
        self, problem: Problem, seed: tuple[int, ...], concentrations: Any, length: Length
    ) -> None:
        self.problem, self.seed = problem, seed
        self.length = length.completed(problem.default_length)
        self.prior = _checked_prior(concentrations)
        grid = (
            [None]
            if self.prior is not None
            else checks.grid("concentration", concentrations).tolist()
        )
        if len(set(grid)) < len(grid):
            raise ValueError(f"a concentration is listed twice in {concentrations!r:.80}")
        self.grid: list[Any] = grid
        assert self.length.num_chains and self.length.num_samples
        self.num_chains = self.length.num_chains
        self.set_length(self.length.num_samples)
        self.check_memory()
        self.batches = self._batches()

    def memory(self) -> tuple[int, int]:
        """About how many bytes the run needs: on the host for draws, and on each device."""
        chains, schedule = len(self.grid) * self.num_chains, self.schedule
        large = 2 * -(-schedule.num_samples // schedule.stride) * self.problem.draw_bytes
        at_once = 1 if device.is_wide() else machine.num_workers()
        working = at_once * self.problem.num_lanes(chains) * self.problem.lane_bytes
        return chains * (large + schedule.num_samples * _SCALAR_BYTES), working

    def check_memory(self) -> None:
        """Refuse a run that cannot fit."""
        draws, working = self.memory()
        for need, have, remedy in (
            (draws, machine.host_memory_bytes(), "fewer chains, samples or cells"),
            (working, machine.memory_bytes(), 'fewer rows or columns, or method="slice"'),
        ):
            if need > 0.8 * have:
                raise ValueError(
                    f"this needs about {need / 1e9:,.1f} GB of memory and the machine has "
                    f"{have / 1e9:,.1f} GB; use {remedy}"
                )

    def execute(self, progress: bool = False) -> list[Fit]:
        """Sample until the targets are met, and return one fit for each concentration."""
        with progress_bar([self], progress) as advance:
            while True:
                driver.run([(batch, self.schedule) for batch in self.batches], advance)
                fits = self.fits()
                if not self.extend(fits):
                    return fits

    def fits(self) -> list[Fit]:
        """The fits of the draws so far: all of them at the end, and before it the first few."""
        warmup, least = self.schedule.num_warmup, min(self.schedule.num_samples, 20)
        ready = list(itertools.takewhile(lambda b: b.num_done - warmup >= least, self.batches))
        if not ready:
            return []
        length = min(self.schedule.num_samples, *(batch.num_done - warmup for batch in ready))
        schedule = dataclasses.replace(self.schedule, num_samples=length)
        chains = sum(batch.num_chains for batch in ready)
        draws, count = driver.collect(ready, schedule), min(self.num_chains, chains)
        provenance = {
            "key": list(self.seed),
            "num_warmup": schedule.num_warmup,
            "versions": files.versions(),
            "device": machine.device_name(),
        }
        common = {
            "stride": schedule.stride,
            "method": self.problem.method,
            "provenance": provenance,
        }
        return [
            self.problem.fit(
                {name: values[i * count : (i + 1) * count] for name, values in draws.items()},
                discount=self.problem.discount,
                **common,
            )
            for i in range(chains // count)
        ]

    def unmet(self, fit: Fit) -> bool:
        """Whether `fit` falls short of the targets."""
        most, least = self.length.target_rhat, self.length.target_ess or 0
        return bool(most) and any(r > (most or 0) or e < least for r, e in fit.convergence.values())

    def extend(self, fits: Sequence[Fit]) -> bool:
        """Double the schedule if a target is unmet and the budget allows."""
        assert self.length.max_samples
        done = self.schedule.num_samples
        if done >= self.length.max_samples or not any(map(self.unmet, fits)):
            return False
        self.set_length(min(2 * done, self.length.max_samples))
        return True

    def warn(self, fits: Sequence[Fit]) -> None:
        """Tell the caller of a public function about fits that should not be relied on."""
        for alpha, fit in zip(self.grid, fits, strict=True):
            for problem in fit.problems():
                where = f"At concentration {alpha:g}: " if len(fits) > 1 else ""
                warnings.warn(where + problem, diagnostics.ConvergenceWarning, stacklevel=3)

    def set_length(self, num_samples: int) -> None:
        """Plan `num_samples` draws, thinning the large variables to their budget."""
        size = self.problem.draw_bytes
        budget = min(_LARGE_BYTES, self.problem.most_large_draws * size)
        if len(self.grid) > 1:
            budget = min(max(_LARGE_BYTES_IN_SWEEP // len(self.grid), 256 * size), budget)
        stride = device.round_up(self.num_chains * num_samples * size / budget)
        warmup = 0 if self.problem.method in APPROXIMATE_METHODS else self.length.num_warmup
        self.schedule = driver.Schedule(warmup or 0, num_samples, stride)

    def _batches(self) -> list[driver.Batch]:
        model = self.problem.model(self.prior)
        chains = [(alpha, index) for alpha in self.grid for index in range(self.num_chains)]
        capacities = {
            a: self.problem.capacity(self._typical() if a is None else a) for a in self.grid
        }
        # A CPU pays only for the slots in use, so one capacity, and one compilation, serves all.
        if not device.is_wide() and not self.problem.kernel(8).restarts:
            capacities = dict.fromkeys(self.grid, max(capacities.values()))
        batches, first = [], 0
        while first < len(chains):
            capacity = capacities[chains[first][0]]
            if not first or capacity != capacities[chains[first - 1][0]]:
                ends = (
                    i for i in range(first, len(chains)) if capacities[chains[i][0]] != capacity
                )
                end = next(ends, len(chains))
                lanes = self.problem.num_lanes(end - first)
            own = chains[first : min(first + lanes, end)]
            batches.append(
                self._batch(model, capacity, own + own[-1:] * (lanes - len(own)), len(own))
            )
            first += len(own)
        return batches

    def _batch(self, model: Any, capacity: int, lanes: list[Any], num_chains: int) -> driver.Batch:
        def start(kernel: Kernel | None) -> tuple[Kernel, Any]:
            rngs = [generator(self.seed, "start", *lane) for lane in lanes]
            alphas = np.array(
                [
                    self._typical() * rng.lognormal(0, 0.5) if alpha is None else alpha
                    for (alpha, _), rng in zip(lanes, rngs, strict=True)
                ]
            )
            if self.prior is not None:
                alphas = np.where(np.asarray(self.prior.support(alphas)), alphas, self._typical())
            kernel = kernel or self.problem.kernel(capacity, self.schedule.num_warmup)
            return self.problem.start(model, kernel, alphas, rngs)

        words = lane_words([generator(self.seed, "sweeps", *lane) for lane in lanes])
        return driver.Batch(start, model, words, num_chains)

    def _typical(self) -> float:
        """A value that the concentration's prior allows, near 1 if its mean is of no help."""
        if not hasattr(self, "_typical_value"):
            candidates = [1.0, *np.geomspace(1e-6, 1e6, 1_201)]
            with contextlib.suppress(NotImplementedError):
                candidates.insert(0, min(float(self.prior.mean), 1e3))
            self._typical_value = next(a for a in candidates if a > 0 and self.prior.support(a))
        return float(self._typical_value)


def _checked_prior(concentration: Any) -> Any:
    if not hasattr(concentration, "log_prob"):
        return None
    scalar = not concentration.batch_shape and not concentration.event_shape
    if not scalar or concentration.is_discrete or concentration.support(-1e-6):
        raise ValueError(
            "the prior of concentration must be one continuous distribution on positive numbers, "
            f"such as Gamma(2, 4); got {type(concentration).__name__}"
        )
    concentration.validate_args()
    return device.cast(concentration, np.float64)


@contextlib.contextmanager
def progress_bar(runs: Sequence[Run], shown: bool) -> Iterator[Callable[[Any], None]]:
    """Yield a function that brings a progress bar on standard error up to date."""
    if not shown:
        yield lambda batch: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), refresh_per_second=4) as bar:
        task = bar.add_task("Sampling")

        def advance(_: Any) -> None:
            total = sum(len(run.batches) * run.schedule.num_sweeps for run in runs)
            done = sum(
                min(b.num_done, run.schedule.num_sweeps) for run in runs for b in run.batches
            )
            bar.update(task, completed=done, total=total)

        yield advance
        advance(None)
