"""The Pitman–Yor process, and with no discount the Dirichlet process, as a prior on partitions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from jax import lax

from dpjax.core import checks, device
from dpjax.core.axes import Learned, PerLane, PerSlot
from dpjax.core.random import Stream
from dpjax.core.special import log
from dpjax.core.wording import option
from dpjax.process import atoms, concentration as concentrations
from dpjax.process.laws import expected_num_clusters, log_partition_factor
from dpjax.process.prior import Atoms, PartitionPrior, Seating


@dataclasses.dataclass(frozen=True, eq=False)
class PitmanYor(PartitionPrior):
    """The Pitman–Yor process (Pitman & Yor 1997); with no discount, the Dirichlet process.

    A row joins a cluster of m rows with weight m − discount, and opens one beside K others with
    weight concentration + discount × K.

    Args:
        concentration: a positive number, or a NumPyro prior such as ``dist.Gamma(2, 4)``. In a
            loaded fit it is None if the file could not hold the prior.
        discount: in [0, 1). The larger it is, the more small clusters there are.

    >>> PitmanYor(2, discount=0.25)
    PitmanYor(concentration=2.0, discount=0.25)
    """

    concentration: Any = 1.0
    discount: Any = 0.0

    def __post_init__(self) -> None:
        alpha = concentrations.checked("concentration", self.concentration)
        vars(self).update(concentration=alpha, discount=checks.discount(self.discount))

    @property
    def learns(self) -> bool:
        """Whether the concentration has a prior."""
        return concentrations.is_prior(self.concentration)

    @property
    def sigma(self) -> Any:
        return self.discount

    def log_opening(self, learned: Learned, num_clusters: PerLane) -> PerLane:
        dtype = self.discount.dtype
        rule = Seating(learned["concentration"].astype(dtype), self.discount)
        return log(rule.opening(num_clusters.astype(dtype)))

    def log_factor(self, learned: Learned, num_clusters: PerLane, n: Any) -> PerLane:
        return log_partition_factor(learned["concentration"], self.discount, num_clusters, n)

    def atoms(
        self, stream: Stream, learned: Learned, sizes: PerSlot, num_clusters: PerLane
    ) -> Atoms:
        rule = Seating(learned["concentration"].astype(sizes.dtype), self.discount)
        return atoms.heavy_atoms(stream, rule, sizes, num_clusters)

    def update(
        self, stream: Stream, learned: Learned, num_clusters: PerLane, n: Any
    ) -> tuple[Learned, Any]:
        """Metropolis steps on log α, which depends on the partition only through K."""
        if not self.learns:
            return learned, 1.0
        start = learned["concentration"]
        width = 3 * lax.rsqrt(num_clusters.astype(start.dtype))  # log α has a variance near 1 / K
        alpha, acceptance = concentrations.moved(
            stream,
            self.concentration,
            start,
            width,
            lambda alpha: self.log_factor({"concentration": alpha}, num_clusters, n),
        )
        return {"concentration": alpha}, acceptance

    def prepared(self, n: int, most_clusters: int, dtype: Any) -> Self:
        prior = concentrations.prepared(self.concentration)
        return self.having(concentration=prior, discount=device.cast(self.discount + 0.0, dtype))

    def first(self, normal: Callable[[], Any]) -> dict[str, Any]:
        return {"concentration": concentrations.first(self.concentration, self.typical, normal)}

    @property
    def stream_name(self) -> float | None:
        return None if self.learns else self.concentration

    @functools.cached_property
    def typical(self) -> Any:
        """The concentration, or a value that its prior allows: near 1 if the mean is no help."""
        return concentrations.typical(self.concentration)

    def likely_clusters(self, n: int) -> float:
        return float(expected_num_clusters(self.typical, n, discount=self.discount))

    def spare_atoms(self, num_clusters: float) -> float:
        return atoms.expected_number(Seating(self.typical, self.discount), num_clusters)

    def seating(self, draws: Callable[[str], np.ndarray]) -> Seating:
        return Seating(draws("concentration"), self.discount)


def chosen(
    process: PartitionPrior | None, concentration: Any, discount: Any, default: Any = 1.0
) -> PartitionPrior:
    """`process`, or the Pitman–Yor process that `concentration` and `discount` are short for."""
    if process is None:
        return PitmanYor(default if concentration is None else concentration, discount)
    if not isinstance(process, PartitionPrior):
        raise TypeError(
            f"process must be an instance such as dpjax.FiniteMixture(), got {process!r:.60}"
        )
    if concentration is not None or discount:
        raise ValueError(
            f"give process, or {option('concentration')} and {option('discount')}, but not both"
        )
    return process
