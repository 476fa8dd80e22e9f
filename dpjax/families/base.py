"""What a sampler needs to know about a kind of cluster."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.columns.base import Columns, Parameters
from dpjax.core.fusion import stored
from dpjax.core.linalg import lead, unpack
from dpjax.core.random import Noise
from dpjax.core.records import static

__all__ = ["Block", "Family", "Parameters", "Student", "static", "symmetric", "with_one"]


def with_one(x: Array) -> Array:
    """z = (1, x)."""
    index = np.arange(-1, len(x))  # a gather stays in vectors, which a concatenation does not
    return stored(jnp.where(lead(index, x) < 0, 1, jnp.asarray(x)[index.clip(0)]))


class Block(NamedTuple):
    """Columns x in which the log likelihood is quadratic, so that their cells may be latent."""

    columns: np.ndarray
    places: np.ndarray  #: where zᵢ zⱼ lies among the statistics, for z = (1, x)

    @classmethod
    def packed(cls, num_columns: int) -> "Block":
        """All columns, where the statistics begin with z zᵀ."""
        size = (num_columns + 1) * (num_columns + 2) // 2
        return cls(np.arange(num_columns), unpack(np.arange(size)))


class Student(NamedTuple):
    """A predictive density ∝ (zᵀ form z)^−power in a block's latent cells; the batch is last."""

    form: np.ndarray
    power: np.ndarray


def symmetric(weights: np.ndarray) -> np.ndarray:
    """The A of zᵀ A z, from the weight of zᵢ zⱼ at both (i, j) and (j, i); the batch is last."""
    return weights * (1 + np.eye(len(weights))[..., None]) / 2


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Family(Columns, abc.ABC):
    """The base class of every kind of cluster: an exponential family with a conjugate prior.

        log p(x | θ) = η(θ) · T(x) + log h(x)

    A subclass is a frozen dataclass whose fields are its hyperparameters, and it becomes a pytree
    by itself. It defines `statistics`, `log_marginal`, `draw` and `natural`, and then works with
    every method of `fit_mixture`. In those four, the first axis holds columns or statistics, and
    any later axes are a batch. The methods that concern tables and units come from `Columns`, and
    have defaults. docs/families.md goes through a whole family.

    The marginal likelihood of the counts 3 and 5, under a Poisson with a Gamma(1, 1) rate, is
    8! / (3⁹ 3! 5!):

    >>> import dpjax, jax.numpy as jnp, numpy as np
    >>> counts = np.array([[3.0], [5.0]])
    >>> family = dpjax.Poisson(shape=1.0, rate=1.0).complete(counts)
    >>> x = jnp.asarray(counts.T)
    >>> total = family.log_marginal(family.statistics(x).sum(1)) + family.log_base(x).sum()
    >>> round(float(jnp.exp(total)) * 3**9)
    56
    """

    #: Whether the methods also work where each hyperparameter has one more axis, for the lanes.
    #: Data sets whose priors differ can then run side by side.
    takes_lanes: ClassVar[bool] = False

    @abc.abstractmethod
    def statistics(self, x: Array) -> Array:
        """T(x), of shape (S, ...), from x of shape (d, ...). Its first entry is 1."""

    @abc.abstractmethod
    def log_marginal(self, stats: Array) -> Array:
        """log ∫ exp(η(θ) · stats) p(θ) dθ, for summed statistics. It is 0 for an empty cluster."""

    @abc.abstractmethod
    def draw(self, noise: Noise, stats: Array) -> Parameters:
        """θ from its posterior, using only `noise.normal` and `noise.log_gamma`."""

    @abc.abstractmethod
    def natural(self, parameters: Parameters) -> Array:
        """η(θ), of shape (S, ...)."""

    def log_base(self, x: Array) -> Array:
        """log h(x)."""
        return jnp.zeros_like(x[0])

    def log_predictive(self, stats: Array, x: Array) -> Array:
        """log p(x | the cluster's points) − log h(x). Override it where there is a faster form."""
        if type(self).predictive is not Family.predictive:
            return self.predictive(x)(self.summarize(stats))
        return self.log_marginal(stats + self.statistics(x)) - self.log_marginal(stats)

    def summarize(self, stats: Array) -> Any:
        """What `predictive` needs of a cluster, as arrays. Samplers redo it only on a change."""
        return stats

    def predictive(self, x: Array) -> Callable[[Any], Array]:
        """`log_predictive` at `x`, as a function of a cluster's summary."""
        return lambda stats: self.log_predictive(stored(stats), x)

    def expected_natural(self, stats: Array) -> Array:
        """E[η | stats], which is the gradient of the log marginal."""
        return jax.grad(lambda s: self.log_marginal(s).sum())(stats)

    def blocks(self, num_columns: int) -> list[Block]:
        """The sets of columns that are jointly normal in a cluster. Any `intervals` lie in them."""
        return []

    def students(self, summary: Any) -> list[Student]:
        """For each block, the predictive density of clusters with this summary (in NumPy)."""
        return []
