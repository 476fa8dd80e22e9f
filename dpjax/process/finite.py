"""The mixture of finite mixtures, with its number of components summed out."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, logsumexp
from scipy.special import softmax

from dpjax.core import checks, device, records
from dpjax.core.axes import Learned, PerLane, PerSlot
from dpjax.core.random import Stream
from dpjax.core.special import log_rising
from dpjax.process.laws import MOST_COMPONENTS
from dpjax.process.prior import OFF, Atoms, PartitionPrior, Seating

_COUNTS = np.arange(1, MOST_COMPONENTS + 1, dtype=np.int32)
#: The log prior of an impossible M, per component. A chain that starts there merges its way out.
_IMPOSSIBLE = -1e4
_NEGLIGIBLE = 2.0**-32  #: the spacing of the uniform numbers


@dataclasses.dataclass(frozen=True, eq=False)
class FiniteMixture(PartitionPrior):
    """A finite mixture with a prior on its number of components (Miller & Harrison 2018).

    There are M = 1 + `extra_components` components, with Dirichlet(`weight`, ..., `weight`)
    weights. Unlike under a Dirichlet process, the number of clusters stops growing with the number
    of rows. A fit has the draws of M, empty components included, as "num_components".

    Args:
        extra_components: a NumPyro distribution on 0, 1, 2, ...; by default ``dist.Poisson(2)``.
            M is at most 2,048.
        weight: a positive number. The larger it is, the more equal the weights are.

    >>> import numpyro.distributions as dist
    >>> round(FiniteMixture(dist.Poisson(4.0)).likely_clusters(1_000))
    5
    """

    extra_components: Any = None
    weight: Any = 1.0

    def __post_init__(self) -> None:
        from numpyro.distributions import Poisson

        law = Poisson(2.0) if self.extra_components is None else self.extra_components
        if not hasattr(law, "log_prob") or not law.is_discrete or law.shape():
            raise ValueError(
                "extra_components must be one NumPyro distribution on 0, 1, 2, ..., such as "
                f"Poisson(2); got {law!r:.60}"
            )
        vars(self).update(
            extra_components=law, weight=checks.positive_number("weight", self.weight)
        )
        if not checks.is_traced(law) and not abs(np.exp(self._log_prior).sum() - 1) < 1e-5:
            raise ValueError(
                f"extra_components must have valid arguments, and keep to 0, ..., "
                f"{MOST_COMPONENTS - 1:,}, which is the limit"
            )

    @property
    def sigma(self) -> Any:
        return -self.weight

    def log_opening(self, learned: Learned, num_clusters: PerLane) -> PerLane:
        return self._at("log_opening", num_clusters)

    def log_factor(self, learned: Learned, num_clusters: PerLane, n: Any) -> PerLane:
        return self._at("log_factor", num_clusters)

    def atoms(
        self, stream: Stream, learned: Learned, sizes: PerSlot, num_clusters: PerLane
    ) -> Atoms:
        """Draw M given K by inversion, and then the Dirichlet weights of all M components."""
        stream, dtype = stream.split(sizes.dtype), sizes.dtype
        count = jnp.arange(1, len(sizes) + 1, dtype=jnp.int32)[:, None]
        terms = self.table["log_term"][np.minimum(np.arange(len(sizes)), MOST_COMPONENTS - 1)]
        ways = _log_ways(count.astype(dtype), num_clusters.astype(dtype), self.weight)
        chances = jnp.exp(terms + ways - self.log_factor(learned, num_clusters, None))
        chances = jnp.where(count <= MOST_COMPONENTS, chances, 1)
        sums = device.running_sum(chances)
        # Where the chances have died out, what they lack of 1 is the table's rounding, not a tail.
        is_whole = (chances[-1] < _NEGLIGIBLE) & (sums[-1] > 1 - self.table["rounding"][0])
        uniform = stream.uniform(sizes.shape[1:]) * jnp.where(is_whole, sums[-1], 1)
        components = 1 + (sums < uniform).sum(0)
        log_weights = stream.log_gamma(self.joining(jnp.where(count <= num_clusters, sizes, 0)))
        return Atoms(jnp.where(count <= components, log_weights, OFF), components > len(sizes))

    def prepared(self, n: int, most_clusters: int, dtype: Any) -> Self:
        length = min(most_clusters, MOST_COMPONENTS) + 2
        table = _evaluated(functools.partial(_table, length), self._log_prior, self.weight, n)
        table["rounding"] = np.full((1, 1), 1e4 * np.finfo(dtype).eps)
        weight, table = device.cast((self.weight + 0.0, table), dtype)
        return self.having(extra_components=None, weight=weight, table=table)

    def likely_clusters(self, n: int) -> float:
        return min(float(np.exp(self._log_prior) @ _COUNTS), n)

    def spare_atoms(self, num_clusters: float) -> float:
        return max(self.likely_clusters(MOST_COMPONENTS) - num_clusters, 1)

    def derived(
        self, rng: np.random.Generator, num_clusters: np.ndarray, n: int
    ) -> dict[str, np.ndarray]:
        uniform, drawn = rng.random(num_clusters.shape), np.empty_like(num_clusters)
        counts = np.unique(num_clusters)
        for count, sums in zip(counts, self._distribution_functions(counts, n), strict=True):
            own = num_clusters == count
            drawn[own] = 1 + np.searchsorted(sums, uniform[own], "right")
        return {"num_components": drawn}

    def deriving(self, n: int, most_clusters: int) -> Callable[[Array, PerLane], Learned]:
        sums = self._distribution_functions(np.arange(min(most_clusters, MOST_COMPONENTS) + 1), n)
        sums = sums[:, : (sums < 1 - _NEGLIGIBLE).any(0).sum()]

        def derive(key: Array, num_clusters: PerLane) -> Learned:
            uniform = jax.random.uniform(key, (*num_clusters.shape, 1))
            below = jnp.asarray(sums, float)[num_clusters] <= uniform
            return {"num_components": 1 + below.sum(-1, dtype=num_clusters.dtype)}

        return derive

    def storable(self) -> Self:
        """A law that a file cannot name is stored as its table of probabilities."""
        from numpyro.distributions import Categorical

        if records.plain_distribution(self.extra_components) is not None:
            return self
        chances = np.trim_zeros(softmax(self._log_prior), "b")
        return self.having(extra_components=Categorical(chances))

    def seating(self, draws: Callable[[str], np.ndarray]) -> Seating:
        return Seating(self.weight * draws("num_components"), self.sigma)

    @functools.cached_property
    def _log_prior(self) -> Any:
        """log p(M), for M = 1, 2, ..."""
        return _evaluated(_log_probabilities, self.extra_components)

    def _distribution_functions(self, num_clusters: np.ndarray, n: int) -> np.ndarray:
        """P(M ≤ m | K), with a row for each K and a column for each m but the last."""
        terms = _evaluated(_log_terms, self._log_prior, self.weight, n)
        ways = [_evaluated(_log_ways, 1.0 * _COUNTS, 1.0 * k, self.weight) for k in num_clusters]
        return softmax(terms + np.stack(ways), 1).cumsum(1)[:, :-1]

    def _at(self, name: str, num_clusters: PerLane) -> PerLane:
        column = jnp.asarray(self.table[name])
        return device.pick(column, jnp.minimum(num_clusters, len(column) - 1))


def _evaluated(function: Callable[..., Any], *arguments: Any) -> Any:
    """In float64 and on the host, unless an argument is traced."""
    if checks.is_traced(arguments):
        return function(*arguments)
    with jax.core.eval_context():
        return jax.device_get(device.in_float64(function)(*device.cast(arguments, np.float64)))


@device.tuned_jit
def _log_probabilities(law: Any) -> Array:
    inside = law.support(jnp.asarray(_COUNTS - 1))
    logs = law.log_prob(jnp.where(inside, _COUNTS - 1, jnp.argmax(inside)))
    return jnp.maximum(jnp.where(inside, logs, -jnp.inf), _IMPOSSIBLE * _COUNTS)


@device.tuned_jit
def _log_terms(log_prior: Array, weight: Array, n: Array) -> Array:
    """log p(M) + log Γ(γM) − log Γ(γM + n) + log Γ(n)."""
    return log_prior + gammaln(weight * _COUNTS) - log_rising(1.0 * n, weight * _COUNTS)


@device.tuned_jit
def _log_ways(components: Array, clusters: Array, weight: Array) -> Array:
    """log γᴷ M (M − 1) ⋯ (M − K + 1), for K clusters among M components."""
    ways = log_rising(jnp.maximum(components - clusters, 0) + 1, clusters + 0 * components)
    return jnp.where(components >= clusters, ways + clusters * jnp.log(weight), OFF)


@functools.partial(device.tuned_jit, static_argnums=0)
def _table(length: int, log_prior: Array, weight: Array, n: Array) -> dict[str, Array]:
    """For K = 0, 1, ...: V(n, K) is the sum over M of the terms times the ways."""
    terms, clusters = _log_terms(log_prior, weight, n), jnp.arange(length)
    factorials, spare = gammaln(jnp.arange(len(terms) + 1) + 1.0), _COUNTS - clusters[:, None]
    ways = jnp.where(spare >= 0, factorials[1:] - factorials[spare.clip(0)], OFF)
    factors = logsumexp(terms + ways, 1) + clusters * jnp.log(weight)
    table = {"log_term": terms, "log_factor": factors[:-1], "log_opening": jnp.diff(factors)}
    return {name: values[:, None] for name, values in table.items()}
