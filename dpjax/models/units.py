"""Default priors that move with the units of the data, which may be traced."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.columns.scales import centre_and_spread
from dpjax.core import checks, device
from dpjax.families.base import Family
from dpjax.families.diagonal import DiagonalGaussian
from dpjax.families.gaussian import Gaussian
from dpjax.families.poisson import Poisson
from dpjax.families.product import Product

_KAPPA = 0.1
_WITHIN = 0.25  #: the prior mean of a cluster's variance, as a share of its column's
_EXACT = (
    "here values are taken as exact, so the family must have no bounds, levels, censored ends or "
    "resolution; dpjax.fit_mixture takes those"
)


def numbers(data: Any, name: str = "data") -> tuple[Any, tuple[str, ...] | None]:
    """(n, d) finite numbers, in float64 unless they are traced, and the columns' names."""
    if checks.is_traced(data):
        return jnp.asarray(data, float).reshape(
            checks.as_table(np.zeros(data.shape))[0].shape
        ), None
    cells, columns = checks.as_table(data, name)
    return checks.numeric(cells, columns, name), columns


def standardized(x: Any) -> tuple[Any, Any, Any]:
    """`x`, (n,) or (n, d), less its median and over its robust deviation; and those two."""
    centre, spread = (v.reshape(x.shape[1:]) for v in centre_and_spread(x.reshape(len(x), -1)))
    return (x - centre) / spread, centre, spread


def completed(family: Family, x: Any) -> tuple[Family, Any]:
    """`family` with its gaps filled from (n, d) `x`, and Σ log of the deviations that it took.

    The rules are plain arithmetic, so that they give one model whether or not `x` is traced.
    """
    if not isinstance(family, Family):
        raise TypeError(f"family must be an instance such as dpjax.Gaussian(), got {family!r:.60}")
    xp, (n, d), log_spread = checks.namespace(x, family), x.shape, 0.0
    if isinstance(family, Product):
        family = family._placed(None, d)
        parts, logs = zip(*(completed(part, x[:, own]) for part, own in family.each()), strict=True)
        return family.having(parts=parts), sum(logs)
    if isinstance(family, (Gaussian, DiagonalGaussian)):
        if family.bounds or family.levels or family.censored or _is_rounded(family):
            raise ValueError(_EXACT)
        centre, spread = centre_and_spread(x)
        scale = _WITHIN * spread**2
        defaults = {"mean": centre, "kappa": _KAPPA, "scale": scale}
        if isinstance(family, Gaussian):
            defaults["scale"] = xp.diag(scale)
        log_spread = xp.log(spread).sum() if family.scale is None else 0.0
        family = family.having(**{name: defaults[name] for name in family.unset()})
    elif isinstance(family, Poisson):
        shape = checks.per_column("shape", checks.positive("shape", family.shape), d)
        rate = shape * n / (x.sum(0) + 1) if family.rate is None else family.rate
        family = family.having(rate=rate)
    if not (unset := family.unset()):
        return family.for_table(np.zeros((1, d)), None), log_spread
    if checks.is_traced(x):
        raise ValueError(
            f"{type(family).__name__} cannot take its {', '.join(unset)} from values that are "
            "traced or depend on other sites; give them to it"
        )
    return family.for_table(x, None), log_spread


def working(family: Family, data: Any) -> tuple[Family, Array, Any]:
    """The complete family and (d, n) rows in working units, and the log Jacobian of those.

    Where the rows set the prior's scale s, their density falls as s^−n. Times s², that is a flat
    prior on their centre and on s, which stays integrable if they are latent and may all be equal.
    """
    x = numbers(data, "x")[0]
    family, log_spread = completed(family, x)
    is_traced = checks.is_traced(x)
    units = family.standardize(family.encode_traced(x) if is_traced else family.encode(x, None))
    if units.latent is not None:
        raise ValueError(_EXACT)
    powers = np.array([family.log_jacobian(np.exp(column)) for column in np.eye(x.shape[1])])
    log_jacobian = len(x) * (powers * checks.namespace(units.scale).log(units.scale)).sum()
    rows = jnp.asarray(units.x, float).T
    return device.cast(units.family, rows.dtype), rows, log_jacobian + 2 * log_spread


def _is_rounded(family: Any) -> bool:
    return not checks.is_traced(family.resolution) and bool(np.any(family.resolution))
