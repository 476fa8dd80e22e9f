"""Observed values that a posterior process starts from."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core import checks


def check_base(base: Any) -> None:
    """Refuse what is not a NumPyro distribution."""
    if not all(hasattr(base, name) for name in ("sample", "batch_shape", "event_shape")):
        raise TypeError(f"base must be a NumPyro distribution or a HierarchicalBase: {base!r:.60}")


def check_observed(observed: Any, base: Any, discount: Any) -> Any:
    """`observed` as an array of the base's draws, or None if there are none."""
    if observed is None:
        return None
    if not checks.is_traced(observed):
        observed = np.asarray(observed)
        if not observed.size:
            return None
        if observed.ndim:
            checks.numeric(observed.reshape(len(observed), -1), None, "observed")
    shape = tuple(base.batch_shape + base.event_shape)
    if not observed.ndim or observed.shape[1:] != shape:
        raise ValueError(
            f"observed must hold draws of the base, each of shape {shape}; got {observed.shape}"
        )
    if base.is_discrete and not any(map(checks.is_traced, (observed, discount))):
        if discount and len(np.unique(observed, axis=0)) < len(observed):
            raise ValueError(
                "with a discount and a discrete base, tied observed values do not tell which "
                "were copies, so the posterior is not one urn"
            )
        if observed.dtype.kind == "f" and (observed != np.round(observed)).any():
            raise ValueError("the base is discrete, but observed holds fractions")
    return observed


def first_equal(observed: Any) -> Array:
    """For each observed value, the index of the first one that equals it."""
    unique: Any = np.unique
    if checks.is_traced(observed):
        unique = lambda *a, **k: jnp.unique(*a, **k, size=len(observed))  # noqa: E731
    flat = observed.reshape(len(observed), -1)
    _, first, inverse = unique(flat, axis=0, return_index=True, return_inverse=True)
    return first[inverse.ravel()].astype("int32")
