"""A mixture and its data, set up for any method, and for the collapsed sampler."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from dpjax.columns.cells import with_values
from dpjax.core import checks, device
from dpjax.core.linalg import LARGEST_FUSED
from dpjax.core.placement import Cost
from dpjax.core.wording import option
from dpjax.engine.batch import Draws
from dpjax.engine.problem import Generators, Problem, Starts, signature
from dpjax.families import host
from dpjax.families.base import Family
from dpjax.mixture.fit import MixtureFit
from dpjax.mixture.lengths import collapsed_length
from dpjax.mixture.strata import Stratification
from dpjax.process.prior import PartitionPrior
from dpjax.process.strata import Strata
from dpjax.samplers.cells import Cells, laid_out
from dpjax.samplers.collapsed import Collapsed
from dpjax.samplers.kernel import CELLS, OPENS_TABLE, Kernel, checked_capacity
from dpjax.samplers.moves.pairs import remote_last
from dpjax.samplers.starts import scattered_labels
from dpjax.samplers.state import PADDING, Model, State

_FEWEST_COLUMNS_THOROUGH = 4
_MOST_CELL_DRAWS = 4_096  #: of labels and latent cells, over all chains


@dataclasses.dataclass(frozen=True)
class Mixture:
    """The model as the user gave it, with its defaults filled in."""

    data: np.ndarray
    columns: tuple[str, ...] | None
    family: Family
    process: PartitionPrior
    strata: Stratification | None = None

    @functools.cached_property
    def width(self) -> int:
        """The number of sufficient statistics."""
        family = self.family
        if checks.has_missing(self.data):  # gaps may be counted too
            family = family.standardize(self.data).family
        return host.num_statistics(family, self.data.shape[1])

    @property
    def collapsed_work(self) -> float:
        """About how many products a collapsed sweep costs, with its inverses or logarithms."""
        n, d = self.data.shape
        sizes = [
            len(block.columns)
            for block in self.family.blocks(d)
            if len(block.columns) > 1 or d == 1
        ]
        full = np.array([(k + 1) * (k + 2) // 2 for k in sizes])
        return float(n * (40 + full @ (1 + np.array(sizes) / 8) + 3 * (self.width - full.sum())))


def shuffled(n: int) -> np.ndarray:
    """A fixed order of the rows, since sorted ones slow sequential allocation."""
    return np.random.default_rng(0).permutation(n)


class MixtureProblem(Problem):
    """What the methods share. The kernel sees the rows in `order`."""

    samples_cells = False  #: whether latent cells are sampled, or else keep their first values

    def __init__(self, mixture: Mixture) -> None:
        self.mixture, self.process, self.n = mixture, mixture.process, len(mixture.data)
        units = mixture.family.standardize(mixture.data)
        self.order = shuffled(self.n)
        self.family = device.cast(units.family, np.float64)
        self.x = np.ascontiguousarray(units.x.T[:, self.order])
        self.draw_bytes = (3 if mixture.strata else 2) * self.n
        self.shift, self.scale = units.shift, units.scale
        self.latent = units.latent if self.samples_cells else None
        if self.latent is not None:
            self.draw_bytes += 8 * int(self.latent.is_latent.sum())
            self.most_large_draws = _MOST_CELL_DRAWS
        elif units.latent is not None and units.latent.is_missing.any():
            where = checks.cell_name(np.argwhere(units.latent.is_missing)[0], mixture.columns)
            raise ValueError(
                f"the cell at {where} is missing, and {option('method', self.method)} needs all "
                f"continuous cells; use {option('method', 'collapsed')} or "
                f"{option('method', 'slice')}"
            )

    @property
    def padded(self) -> int | None:
        """The length that the kernel sees, for those that take padding."""
        return None

    @property
    def lane_bytes(self) -> int:  # type: ignore[override]
        return 48 * self.n + 8 * self.x.size + 4_096 * self.mixture.width + self._strata_bytes

    @functools.cached_property
    def cells(self) -> Cells | None:
        """The latent cells, laid out for the device in force."""
        if self.latent is None:
            return None
        blocks = self.family.blocks(len(self.x))
        return laid_out(self.latent, self.order, blocks, self.mixture.width)

    def likeness(self, model: Model) -> Hashable | None:
        if self.latent is not None or self.padded is None or not self._has_lanes or model.strata:
            return None
        own_family = None if self.family.takes_lanes else model.family
        return signature(model, (model.process.having(table=None), own_family))

    def fit(self, draws: Draws, **common: Any) -> MixtureFit:
        unshuffle = np.argsort(self.order)
        for chain in (*draws["labels"], *draws.get(OPENS_TABLE, ())):
            chain[:] = chain.take(unshuffle, 1)
        if self.cells is not None:
            own = self.cells.columns
            draws[CELLS] = draws[CELLS] * self.scale[own] + self.shift[own]
        mixture = self.mixture
        return MixtureFit(
            samples=draws,
            data=with_values(mixture.data, mixture.family.numeric_levels(len(self.x))),
            columns=mixture.columns,
            family=mixture.family,
            stratification=mixture.strata,
            **common,
        )

    @property
    def _has_lanes(self) -> bool:
        return device.is_wide() or self.cpu_lanes > 1

    @property
    def _strata_bytes(self) -> int:
        strata = self.mixture.strata
        return 32 * self.n + 1_024 * len(strata.names) if strata else 0

    @property
    def _slowdown(self) -> int:
        """About how much longer a sweep takes for any latent cells."""
        return 1 if self.latent is None else 3

    def _model(self, data_type: Any, family_type: Any = np.float64) -> Model:
        if self.cells is not None:  # latent values can stray far from what was observed
            data_type = family_type = np.float64
        x: Any = self.x[..., None].astype(data_type, copy=False)
        length: Any = None
        if self.padded:
            x = x.take(np.arange(self.padded), 1, mode="clip")
            length = np.array([self.n], np.int32)
        process = self.process.prepared(self.n, x.shape[1], family_type)
        family, strata = device.cast(self.family, family_type), self.mixture.strata
        if strata and device.is_wide():
            raise ValueError(
                f"a fit with strata runs on the CPU; leave out {option('device', 'gpu')}"
            )
        laid = Strata.of(strata.codes[self.order], x.shape[1]) if strata else None
        return Model(x, family, process, length, self.cells, laid)

    def _model_in_one_type(self) -> Model:
        dtype = np.float32 if self.family.fits_float32(self.x.T) else np.float64
        return self._model(dtype, dtype)

    def _state_of(self, labels: np.ndarray, learned: Starts, stats: Any = None) -> State:
        """The first state of chains with these (n, lanes) labels."""
        state = self._with_cells(self._with_padding(labels), labels.max(0) + 1, learned, stats)
        if self.mixture.strata is None:
            return state
        sizes = [np.bincount(own)[z] for own, z in zip(labels.T, state.labels.T, strict=True)]
        weights: Any = (np.transpose(sizes) / (self.n + 1)).astype(np.float32, order="C")
        return state._replace(weights=weights)

    def _with_cells(self, labels: Any, num_clusters: Any, learned: Starts, stats: Any) -> State:
        latent: Any = None
        if self.cells is not None:
            latent = np.tile(self.cells.values(self.x)[:, None], labels.shape[1])
        return State(labels, num_clusters, learned, stats, latent)

    def _with_padding(self, labels: np.ndarray) -> Any:
        padded = np.full((self.padded or self.n, labels.shape[1]), PADDING, np.int32)
        padded[: self.n] = labels
        return padded


class CollapsedProblem(MixtureProblem):
    """Collapsed Gibbs, vectorised across chains."""

    method = "collapsed"
    samples_cells = True
    cpu_lanes = 32  #: LLVM leaves shorter loops scalar, so that fewer would be no faster

    def __init__(self, mixture: Mixture) -> None:
        super().__init__(mixture)
        self.is_thorough = len(self.x) >= _FEWEST_COLUMNS_THOROUGH
        if self.is_thorough:
            order = remote_last(self.x)
            self.order, self.x = self.order[order], self.x.take(order, 1)
        work = self._slowdown * mixture.collapsed_work * (1.7 if self.is_thorough else 1)
        self.default_length = collapsed_length(64, work)
        # A GPU would factor larger blocks by a library call, for every row and slot.
        widest = max((len(block.columns) for block in self.family.blocks(len(self.x))), default=0)
        if widest < LARGEST_FUSED and not mixture.strata:
            rows, proposing = self._slowdown * self.n, 1_600 if self.is_thorough else 200
            self.cost = Cost(
                work * 1e-9, rows * (mixture.width + 4) * 1.5e-10, 4 * rows + proposing
            )

    @property
    def padded(self) -> int:
        return device.padded_length(self.n, is_skipped=True)

    @property
    def lane_bytes(self) -> int:  # type: ignore[override]
        width, cells = self.mixture.width, 32 * self.x.size * (self.latent is not None)
        each = 256 + 24 * width if device.is_wide() else 48
        return each * self.n + 4_096 * width + cells + self._strata_bytes

    def capacity(self, process: PartitionPrior) -> int:
        wanted = process.likely_clusters(self.n)
        least = 32 if device.is_wide() else 64
        return checked_capacity(
            min(device.round_up(wanted + 5 * wanted**0.5 + 8, least), self.padded)
        )

    def kernel(self, capacity: int, num_warmup: int = 0) -> Kernel:
        return Collapsed(capacity, True, 6, True) if self.is_thorough else Collapsed(capacity)

    def model(self) -> Model:
        return self._model_in_one_type()

    def start(
        self, model: Model, kernel: Kernel, learned: Starts, rngs: Generators
    ) -> tuple[Kernel, State]:
        labels = scattered_labels(rngs, self.x, min(self.n, 24))
        return kernel, self._state_of(labels, learned)
