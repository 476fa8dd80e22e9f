"""The hierarchical Dirichlet process (Teh, Jordan, Beal & Blei 2006), as a prior on partitions.

Clusters have shared weights β ~ GEM(γ), and stratum j has its own, π_j ~ DP(α, β). With π
integrated out, a partition with n_jk rows of stratum j in cluster k, and its clusters' β, have the
density

    γ^K β_rest^(γ − 1) Π_k β_k^(−1) × Π_jk (α β_k)^(n_jk) / Π_j α^(n_j),

where a^(n) is the rising factorial. So a row joins cluster k with the weight n_jk + α β_k. The
second term is that of *opening a table*. Given which rows did, the tables are an ordinary sample
from a Dirichlet process with concentration γ, and β is Dirichlet.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import gammaln

from dpjax.core.axes import Learned, PerLane, PerSlot
from dpjax.core.device import round_up, row, running_sum
from dpjax.core.random import Stream
from dpjax.core.special import log_rising
from dpjax.process import concentration as concentrations
from dpjax.process.atoms import LEVEL
from dpjax.process.pitman_yor import PitmanYor

LIGHTEST = 1e-30  #: the least weight that a cluster is given, which float32 still holds


class Strata(NamedTuple):
    """Which rows are in which stratum. Arrays are padded, so that nearby sizes share a program."""

    codes: Any  #: (rows,): 0, 1, ...
    sizes: Any  #: (strata,)
    spectrum: Any  #: (2, distinct sizes): each size, and how many strata have it

    @classmethod
    def of(cls, codes: np.ndarray, length: int) -> Self:
        """For these rows, padded to `length`."""
        sizes = np.bincount(codes)
        spectrum = np.stack(np.unique(sizes, return_counts=True))
        spare = round_up(spectrum.shape[1], 32) - spectrum.shape[1]
        return cls(
            np.pad(codes, (0, length - len(codes))).astype(np.int32),
            np.pad(sizes, (0, round_up(len(sizes), 4) - len(sizes))).astype(np.int32),
            np.pad(spectrum, ((0, 0), (0, spare))).astype(np.int32),
        )

    @property
    def count(self) -> Any:
        """How many strata there are."""
        return self.spectrum[1].sum()

    def log_totals(self, alpha: PerLane) -> PerLane:
        """Σ_j log α^(n_j)."""

        def add(trip: Array, total: PerLane) -> PerLane:
            size, repeats = row(self.spectrum, trip, 1).astype(alpha.dtype)
            return total + repeats * log_rising(alpha, size)

        return lax.fori_loop(0, (self.spectrum[1] > 0).sum(), add, jnp.zeros_like(alpha))


@dataclasses.dataclass(frozen=True, eq=False)
class HierarchicalDirichlet(PitmanYor):
    """`concentration` is γ and `stratum_concentration` is α. What it inherits is about tables."""

    stratum_concentration: Any = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        alpha = concentrations.checked("stratum_concentration", self.stratum_concentration)
        vars(self).update(stratum_concentration=alpha)

    def prepared(self, n: int, most_clusters: int, dtype: Any) -> Self:
        prior = concentrations.prepared(self.stratum_concentration)
        return super().prepared(n, most_clusters, dtype).having(stratum_concentration=prior)

    def first(self, normal: Callable[[], Any]) -> dict[str, Any]:
        alpha = concentrations.first(self.stratum_concentration, self._typical_in_strata, normal)
        return super().first(normal) | {"stratum_concentration": alpha}

    def spare_atoms(self, num_clusters: float) -> float:
        return float(1 + self.typical * math.log1p(self.typical / LEVEL))

    def update_both(
        self,
        stream: Stream,
        learned: Learned,
        num_clusters: PerLane,
        num_tables: PerLane,
        strata: Strata,
        n: Any,
    ) -> tuple[Learned, Any]:
        """Move the concentrations, with β integrated out; also the share of steps accepted."""
        top, acceptance = self.update(stream, learned, num_clusters, num_tables)
        alpha = learned["stratum_concentration"]
        if concentrations.is_prior(self.stratum_concentration):
            tables = num_tables.astype(alpha.dtype)
            width = 3 * lax.rsqrt(1 + jnp.minimum(tables - strata.count, n - tables))
            alpha, acceptance = concentrations.moved(
                stream,
                self.stratum_concentration,
                alpha,
                width,
                lambda a: tables * jnp.log(a) - strata.log_totals(a),
            )
        return learned | top | {"stratum_concentration": alpha}, acceptance

    @functools.cached_property
    def _typical_in_strata(self) -> Any:
        return concentrations.typical(self.stratum_concentration)


def heavy_weights(
    stream: Stream, learned: Learned, weights: PerSlot, rest: PerLane, level: PerLane
) -> tuple[PerSlot, PerLane]:
    """`weights`, with sticks broken off `rest` in its zeros until less than `level` is left.

    All atoms above the level are then among them, unless the slots ran out, which is returned too.
    """
    gaps = -jnp.log(stream.uniform(weights.shape)) / learned["concentration"].astype(weights.dtype)
    gaps = jnp.where(weights > 0, 0, gaps)
    passed = running_sum(gaps)
    before = rest * jnp.exp(-jnp.concatenate([jnp.zeros_like(gaps[:1]), passed[:-1]]))
    overflow = (weights[-1] > 0) | (rest * jnp.exp(-passed[-1]) > level)
    return jnp.where(weights > 0, weights, -before * jnp.expm1(-gaps)), overflow


def expected_shared_clusters(gamma: np.ndarray, alpha: float, sizes: np.ndarray) -> np.ndarray:
    """E[K] under the prior, for each γ: γ ∫ t^(γ − 1) (1 − E[t^tables]) / (1 − t) dt."""
    logs, step = np.linspace(-25, 12, 1_000, retstep=True)  # of y = −log t
    y, (size, repeats) = np.exp(logs), np.unique(sizes, return_counts=True)
    a = alpha * np.exp(-y)[:, None]
    each = gammaln(a + size) - gammaln(a + 1) - gammaln(alpha + size) + gammaln(alpha + 1)
    ratio = np.expm1(np.minimum(each @ repeats - y * len(sizes), 0)) / np.expm1(-y)
    gamma = np.asarray(gamma, float)[..., None]
    return np.asarray(1 + (gamma * np.exp(-gamma * y) * y * (ratio - 1)).sum(-1) * step)
