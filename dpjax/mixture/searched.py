"""The set-up of the methods that begin with the variational search."""

import functools
import math
from typing import Any

import numpy as np

from dpjax.core import device, machine
from dpjax.core.placement import Cost
from dpjax.engine.length import Length
from dpjax.engine.problem import Generators, Starts
from dpjax.families import host
from dpjax.mixture.lengths import slice_length
from dpjax.mixture.problem import Mixture, MixtureProblem
from dpjax.process.prior import OFF, PartitionPrior
from dpjax.samplers import search
from dpjax.samplers.given import MeanField, MeanFieldState
from dpjax.samplers.kernel import Kernel
from dpjax.samplers.precision import logits_fit_float32
from dpjax.samplers.slice import Slice, capacity_for
from dpjax.samplers.starts import likeliest_partition
from dpjax.samplers.state import Model, State
from dpjax.samplers.variational import Bound


class SearchedProblem(MixtureProblem):
    """Methods that begin with the variational search."""

    @functools.cached_property
    def bound(self) -> Bound:
        return Bound(self.family, self.x, max(self.process.sigma, 0))

    def model(self) -> Model:
        return self._model(np.float32 if logits_fit_float32(self.family, self.x) else np.float64)


class SliceProblem(SearchedProblem):
    """The conditional sampler, parallel over points."""

    method = "slice"
    samples_cells = True

    def __init__(self, mixture: Mixture) -> None:
        super().__init__(mixture)
        work = self.n * max(mixture.width, 40) + 40 * mixture.width**1.5
        chains = 4 if work < 1e8 else 2
        self.default_length = slice_length(chains, self._slowdown * work)
        if mixture.strata is None:
            work *= self._slowdown
            self.cost = Cost(work * 7e-10, work * 4e-12, 150 * self._slowdown)

    @property
    def padded(self) -> int:
        return device.padded_length(self.n)

    def capacity(self, process: PartitionPrior) -> int:
        return capacity_for(process, self.n, 64 if self.mixture.width < 40 else 32)

    def kernel(self, capacity: int, num_warmup: int = 0) -> Kernel:
        return Slice(capacity)

    def start(
        self, model: Model, kernel: Kernel, learned: Starts, rngs: Generators
    ) -> tuple[Kernel, State]:
        # The search is under a Dirichlet process, which only has to suggest a start.
        naturals = self._searched(rngs, learned.get("concentration", np.ones(len(rngs))))
        first = self._first_on_card if device.is_wide() else self._first_on_host
        return first(model, kernel, learned, naturals)

    @device.in_float64
    def _searched(self, rngs: Generators, alphas: np.ndarray) -> list[np.ndarray]:
        """Each chain's E[η]. A search takes small steps on a part of the rows, so a core each."""

        def one(chain: int) -> np.ndarray:
            q = search.start(bound, rngs[chain], alphas[chain])[0]
            return bound.natural(q.stats, alphas[chain])

        bound = self.bound
        return machine.parallel_map(one, range(len(rngs)))

    def kernel_around(self, num_clusters: int, guessed: Kernel) -> Kernel:
        """For a GPU, which pays for every slot: fewer than the prior `guessed`, if they will do."""
        spare = self.process.spare_atoms(num_clusters) + 4
        wanted = min(
            num_clusters + spare + 5 * spare**0.5, max(guessed.capacity, num_clusters + 16)
        )
        return self.kernel(8 * math.ceil(wanted / 8))

    def _first_on_card(
        self, model: Model, kernel: Kernel, learned: Starts, naturals: list[np.ndarray]
    ) -> tuple[Kernel, State]:
        kernel = self.kernel_around(max(natural.shape[1] for natural in naturals), kernel)
        natural = np.stack([_in_slots(own, kernel.capacity) for own in naturals], -1)
        labels, count, stats = likeliest_partition(model._replace(cells=None), natural)
        return kernel, self._with_cells(labels, count, learned, stats)

    def _first_on_host(
        self, model: Model, kernel: Kernel, learned: Starts, naturals: list[np.ndarray]
    ) -> tuple[Kernel, State]:
        labels = np.stack([host.likeliest(self.family, own, self.x) for own in naturals])
        labels = np.stack(
            [np.unique(own, return_inverse=True)[1] for own in labels], dtype=np.int32
        )
        counts = labels.max(1) + 1
        capacity = max(kernel.capacity, device.round_up(counts.max() + 16))
        stats = np.zeros((capacity, self.mixture.width, len(naturals)))
        for lane, count in enumerate(counts):
            own = host.cluster_statistics(self.family, self.x, labels[lane, None])
            stats[:count, :, lane] = own.T
        return self.kernel(capacity), self._state_of(labels.T, learned, stats)

    def blank_state(self, model: Model, kernel: Kernel, learned: Starts, rngs: Generators) -> State:
        return self._state_of(np.zeros((self.n, 1), np.int32), learned, 0)


class VariationalProblem(SearchedProblem):
    """Coordinate ascent. Each "chain" is a separate search, followed by draws from its q."""

    method = "variational"
    most_lanes = 1

    def __init__(self, mixture: Mixture, batch_size: int | None = None) -> None:
        super().__init__(mixture)
        self.batch_size = batch_size
        samples = int(np.clip(5e6 // self.n, 32, 1_000))
        self.default_length = Length(num_chains=1, num_warmup=0, num_samples=samples)
        work = self.n * max(mixture.width, 40) * (1 + 100 / samples)  # the search makes passes too
        self.cost = Cost(work * 1e-9, work * 8e-12, 50)

    def capacity(self, process: PartitionPrior) -> int:
        return 16

    def kernel(self, capacity: int, num_warmup: int = 0) -> Kernel:
        return MeanField(capacity)

    def start(
        self, model: Model, kernel: Kernel, learned: Starts, rngs: Generators
    ) -> tuple[Kernel, MeanFieldState]:
        (alpha,), (rng,) = learned["concentration"], rngs
        q = search.optimum(self.bound, rng, alpha, self.batch_size)
        slots = device.round_up(q.stats.shape[1], kernel.capacity)
        natural: Any = _in_slots(self.bound.natural(q.stats, alpha), slots)[..., None]
        state = self.blank_state(model, kernel, learned, rngs)
        return self.kernel(slots), state._replace(natural=natural, bound=np.array([q.bound]))

    def blank_state(self, model: Model, kernel: Kernel, learned: Starts, rngs: Generators) -> Any:
        labels: Any = np.zeros((self.n, 1), np.int32)
        return MeanFieldState(labels, learned, labels, labels)


def _in_slots(natural: np.ndarray, capacity: int) -> np.ndarray:
    """(S, components) as (capacity, S), where the spare slots take no points."""
    slots = np.pad(natural.T, ((0, capacity - natural.shape[1]), (0, 0)))
    slots[natural.shape[1] :, 0] = OFF
    return slots
