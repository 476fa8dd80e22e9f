"""What a sampler needs to know about a kind of cluster."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core import checks
from dpjax.core.fusion import stored
from dpjax.core.linalg import lead
from dpjax.core.random import Noise

Parameters = dict[str, Any]


def static(default: Any) -> Any:
    """A field that is part of the compiled program (a size or a switch), not an array."""
    return dataclasses.field(default=default, metadata={"static": True})


def with_one(x: Array) -> Array:
    """z = (1, x)."""
    index = np.arange(-1, len(x))  # a gather stays in vectors, which a concatenation does not
    return stored(jnp.where(lead(index, x) < 0, 1, jnp.asarray(x)[index.clip(0)]))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Family(abc.ABC):
    """An exponential family with a conjugate prior: log p(x | θ) = η(θ) · T(x) + log h(x).

    A subclass is a frozen dataclass of hyperparameters, and becomes a pytree by itself. It defines
    `statistics`, `log_marginal`, `draw` and `natural`; the other methods have defaults. In the
    four, the first axis holds columns or statistics and any later axes are a batch.
    """

    known: ClassVar[dict[str, type["Family"]]] = {}

    def __init_subclass__(cls) -> None:
        Family.known[cls.__name__] = cls
        jax.tree_util.register_pytree_node(cls, _flatten, _unflatten)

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

    def for_table(self, cells: np.ndarray, columns: Sequence[str] | None) -> Self:
        """This family, checked against a table and with its defaults filled in."""
        return self.complete(self.encode(cells, columns))

    def encode(self, cells: np.ndarray, columns: Sequence[str] | None) -> np.ndarray:
        """The table as (n, d) float64, or an error naming a cell that the family cannot take."""
        return checks.numeric(cells, columns)

    def decode(self, data: np.ndarray) -> np.ndarray:
        """The inverse of `encode`."""
        return data

    def complete(self, data: np.ndarray) -> Self:
        """Check the hyperparameters, and fill those that are None from the (n, d) data."""
        return self

    def standardize(self, data: np.ndarray) -> "Standardized":
        """The same model in the well-scaled units that samplers work in."""
        return Standardized(self, data, np.zeros(data.shape[1]), np.ones(data.shape[1]))

    def log_jacobian(self, scale: np.ndarray) -> float:
        """What turns a log density of standardised rows into one in the data's units."""
        return -float(np.log(scale).sum())

    def fits_float32(self, x: np.ndarray) -> bool:
        """Whether running float32 sums of these standardised rows' statistics are accurate."""
        return False

    def marginal(self, column: int) -> "Family | None":
        """The family of one column by itself, if there is one. Plots of densities use it."""
        return None

    def describe(self, parameters: Parameters, units: "Standardized") -> Parameters:
        """Draws of θ (NumPy, with one batch axis last) as people read them, in the data's units."""
        return parameters

    def simulate(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        """One standardised row, (d, batch), for each draw of θ."""
        raise NotImplementedError(f"{type(self).__name__} does not define simulate()")


@dataclasses.dataclass(frozen=True)
class Standardized:
    """A family and its data in the units x = (data − shift) / scale."""

    family: Family
    x: np.ndarray
    shift: np.ndarray
    scale: np.ndarray

    def convert(self, data: np.ndarray) -> np.ndarray:
        """New rows in these units."""
        return (data - self.shift) / self.scale


def to_json(family: Family) -> dict[str, Any]:
    """A family's name and hyperparameters, as JSON values."""
    values = {f.name: getattr(family, f.name) for f in dataclasses.fields(family)}
    plain = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in values.items()}
    return {"name": type(family).__name__, "values": plain}


def from_json(stored: dict[str, Any]) -> Family:
    """The inverse of `to_json`. Nothing is imported: the class must be defined already."""
    if stored["name"] not in Family.known:
        raise ValueError(
            f"this result uses the family {stored['name']!r}; define it before loading"
        )
    cls = Family.known[stored["name"]]
    fixed = {f.name for f in dataclasses.fields(cls) if f.metadata.get("static")}

    def restore(value: Any, hashable: bool) -> Any:
        if not isinstance(value, list):
            return value
        return tuple(restore(v, True) for v in value) if hashable else np.array(value)

    return cls(**{name: restore(value, name in fixed) for name, value in stored["values"].items()})


def _flatten(family: Family) -> tuple[list[Any], Any]:
    fields = dataclasses.fields(family)
    names = tuple(f.name for f in fields if not f.metadata.get("static"))
    fixed = tuple((f.name, getattr(family, f.name)) for f in fields if f.name not in names)
    return [getattr(family, name) for name in names], (type(family), names, fixed)


def _unflatten(structure: Any, leaves: Any) -> Family:
    cls, names, fixed = structure
    family = object.__new__(cls)
    family.__dict__.update(zip(names, leaves, strict=True), **dict(fixed))
    return family
