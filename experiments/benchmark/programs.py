"""The jobs by which the accelerator's programs are counted and timed."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

import dpjax
from dpjax.core import device
from dpjax.engine.length import Length
from dpjax.engine.run import Run
from dpjax.families import host
from dpjax.growth.api import growth_problem
from dpjax.mixture.api import mixture_problem
from dpjax.samplers.state import State
from experiments.data import blobs, standardized

URNS = {"num_draws": 10_000, "num_urns": 50_000}


@dataclasses.dataclass(frozen=True)
class Job:
    """A sampler on some data, with the chains that a GPU is given."""

    method: str
    rows: int
    columns: int
    chains: int
    own_rows: bool = False  #: each chain has a data set of its own
    missing: float = 0.0

    def __str__(self) -> str:
        data = "galaxies" if self.rows == 82 else f"{self.rows:,} × {self.columns}"
        data = f"{self.rows} subjects" if self.method == "growth" else data
        notes = ", own data" * self.own_rows + ", missing cells" * bool(self.missing)
        return f"{self.method}, {data}, {self.chains:,} chains{notes}"

    def problem(self) -> Any:
        if self.method == "growth":
            visits = dpjax.simulate_growth(jax.random.key(0), self.rows)[:3]
            return growth_problem(*visits, process=dpjax.PitmanYor(dist.Gamma(2, 4)))
        data, family = standardized(table(self.rows, self.columns)[0])
        data[np.random.default_rng(0).random(data.shape) < self.missing] = np.nan
        return mixture_problem(data, family, method=self.method)

    def arguments(self, problem: Any, lanes: int) -> tuple[Any, Any, Any, np.ndarray]:
        """The kernel, model, state and random words of a batch, for the algorithms in force."""
        words = np.random.default_rng(0).integers(2**32, size=(2, lanes), dtype=np.uint32)
        model, kernel = problem.model(), problem.kernel(problem.capacity(problem.process))
        if self.method == "slice" and device.is_wide():
            kernel = problem.kernel_around(table(self.rows, self.columns)[1].max() + 1, kernel)
        if self.method in ("collapsed", "slice"):
            one = self._true_state(problem, kernel.capacity)
        else:
            kernel, one = Run(problem, (1,), Length(1, 8, 8)).batches[0].start(None)
        if self.own_rows:
            model = model.side_by_side([model], np.zeros(lanes, int))
        return kernel, model, jax.tree.map(lambda a: np.repeat(a[..., :1], lanes, -1), one), words

    def _true_state(self, problem: Any, capacity: int) -> State:
        labels, stats = table(self.rows, self.columns)[1][problem.order].astype(np.int32), None
        if self.method == "slice":
            stats = host.cluster_statistics(problem.family, problem.x, labels[None]).T
            stats = np.pad(stats, ((0, capacity - len(stats)), (0, 0)))[..., None]
        return problem._state_of(labels[:, None], {"concentration": np.ones(1)}, stats)


@functools.cache
def table(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Data and their labels."""
    if rows == 82:
        speeds = dpjax.datasets.load("galaxies").to_numpy(float)
        return speeds, np.digitize(speeds[:, 0], [12e3, 17e3, 21e3, 25e3, 30e3])
    return blobs(13, rows, columns, 20 if rows > 10_000 else 3)[:2]


MILLION = Job("slice", 1_000_000, 16, 4)
JOBS = [
    Job("collapsed", 82, 1, 4_096),
    Job("slice", 82, 1, 4_096),
    Job("collapsed", 500, 8, 1_024),
    Job("collapsed", 100, 2, 40_000, own_rows=True),
    MILLION,
    Job("growth", 400, 0, 4),
    Job("growth", 400, 0, 512),
]
