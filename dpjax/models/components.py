"""A mixture's components as named arrays, so that draws of them can be kept, used and saved."""

import inspect
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

PREFIX = "components."  #: of their arrays among a fit's samples
_SWITCHES = {"validate_args", "is_sparse"}


class Observed(NamedTuple):
    """The data of a mixture. Its components are distributions of (data − shift) / scale."""

    data: Any
    columns: tuple[str, ...] | None = None
    shift: Any = 0.0
    scale: Any = 1.0


class Form(NamedTuple):
    """How to make the components' distribution from arrays.

    One of NumPyro's is made from its name and its arguments, which a file can hold. Any other is
    made from its pytree structure, which a file cannot.
    """

    name: str | None
    event_dims: int = 0  #: how many more axes than the named distribution's belong to one row
    structure: Any = None

    def built(self, arrays: dict[str, Array]) -> Any:
        """The distribution with these arrays."""
        if self.name is None:
            return jax.tree.unflatten(self.structure, [arrays[str(i)] for i in range(len(arrays))])
        cls = getattr(dist, self.name, None)
        if not (isinstance(cls, type) and issubclass(cls, dist.Distribution)):
            raise ValueError(f"{self.name!r} is not a NumPyro distribution")
        law = cls(**arrays, validate_args=False)  # type: ignore[arg-type]
        return (
            dist.Independent(law, self.event_dims, validate_args=False) if self.event_dims else law
        )


def taken_apart(components: Any) -> tuple[Form, dict[str, Any]]:
    """The form of a distribution, and its arrays."""
    law, event_dims = _innermost(components)
    cls = type(law)
    names = [name for name in inspect.signature(cls).parameters if name not in _SWITCHES]
    if getattr(dist, cls.__name__, None) is not cls or not set(names) <= set(law.arg_constraints):
        leaves, structure = jax.tree.flatten(components)
        return Form(None, 0, structure), {str(i): leaf for i, leaf in enumerate(leaves)}
    if "scale_tril" in names:  # it stands for the other forms of the matrix
        names = [name for name in names if not name.endswith("_matrix")]
    return Form(cls.__name__, event_dims), {name: getattr(law, name) for name in names}


def _innermost(law: Any) -> tuple[Any, int]:
    """The distribution within any `to_event`, and the axes that those took."""
    event_dims = 0
    while type(law) is dist.Independent:
        law, event_dims = law.base_dist, event_dims + law.reinterpreted_batch_ndims
    return law, event_dims


@jax.jit(static_argnums=0)
def log_densities(form: Form, draws: dict[str, Array], x: Array) -> Array:
    """(draw, row, component) log densities, which are −∞ outside the support."""

    def one(arrays: dict[str, Array]) -> Array:
        law = form.built(arrays)
        return jnp.where(law.support(x[:, None]), law.log_prob(x[:, None]), -jnp.inf)

    return jax.vmap(one)(draws)


def moments(form: Form, draws: dict[str, Array]) -> tuple[np.ndarray, np.ndarray] | None:
    """The (draw, component, ...) means, and variances or covariances; None if there are none."""

    def one(arrays: dict[str, Array]) -> tuple[Array, Array]:
        law = form.built(arrays)
        mean, shape = law.mean, law.shape()
        if isinstance(law, dist.MultivariateNormal):
            return mean, jnp.broadcast_to(law.covariance_matrix, (*shape, shape[-1]))
        return jnp.broadcast_to(mean, shape), jnp.broadcast_to(law.variance, shape)

    try:
        mean, spread = map(np.asarray, jax.jit(jax.vmap(one))(draws))
    except NotImplementedError:
        return None
    return (mean, spread) if np.isfinite(mean).all() and np.isfinite(spread).all() else None


def on_the_line(form: Form, arrays: dict[str, Array], x: np.ndarray) -> np.ndarray | None:
    """Rows as points without bounds; None if they are discrete, or their bounds are unknown."""
    support = type(_innermost(form.built(arrays))[0]).support
    if isinstance(support, property) or not isinstance(support, dist.constraints.Constraint):
        return None
    try:
        line = np.asarray(dist.biject_to(support).inv(jnp.asarray(x))).reshape(len(x), -1)
    except NotImplementedError:
        return None
    return line if np.isfinite(line).all() else None
