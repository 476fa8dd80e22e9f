"""The hierarchical Dirichlet process as a prior on weights, in a form that suits NUTS."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, lax
from numpyro.distributions import Distribution, constraints

from dpjax.core import checks
from dpjax.core.special import log_rising
from dpjax.mixture.strata import MOST_STRATA, Stratification
from dpjax.mixture.truncated import stick_breaking_prior
from dpjax.process import concentration as concentrations
from dpjax.process.distributions import log_ratio_density

STRATA = "dpjax_strata"
_LEAST_LOG_SHAPE = -40.0  #: so that the inverse of a shape stays within float32
_TILT = 2.0
_NEWTON_STEPS = 8


def stratified(strata: Any, num_strata: int | None, num_rows: int) -> Stratification:
    """From a name for each row; or, given `num_strata`, from positions that may be traced."""
    if num_strata is None:
        if checks.is_traced(strata):
            raise ValueError("traced strata must be numbered from 0, and need num_strata")
        return Stratification.of(strata, num_rows)
    if np.shape(strata) != (num_rows,):
        raise ValueError(f"strata must have the shape ({num_rows},), got {np.shape(strata)}")
    count = checks.count("num_strata", num_strata, 1, MOST_STRATA)
    return Stratification(positions("strata", strata, count), tuple(range(count)))


def positions(name: str, values: Any, count: int) -> Any:
    """`values` as whole numbers below `count`. JAX would clip or drop any others in silence."""
    if checks.is_traced(values):
        return values
    if len(wrong := np.flatnonzero(~np.isin(values := np.asarray(values), np.arange(count)))):
        raise ValueError(
            f"{name} must hold whole numbers from 0 to {count - 1}, but has "
            f"{values.tolist()[wrong[0]]!r} at row {wrong[0]}"
        )
    return values.astype(int)


class DirichletScores(Distribution):
    """Unconstrained scores whose `log_weights` are Dirichlet, and of unit scale at any shapes.

    The weights are variables G ~ Gamma(a) over their sum. A score z stands for
    log G = u − exp(−u), with u = log a + z / √(1 + a). That follows the quantiles of G: z is nearly
    Gumbel where a is tiny, and normal where a is large. The sum is independent of the weights, so
    its law is free. It gets the shape Σ a + 2, since near zero it would make a funnel.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {"log_shapes": constraints.real_vector}  # type: ignore[misc]
    support = constraints.real_vector

    def __init__(self, log_shapes: Array, *, validate_args: Any = None) -> None:
        self.log_shapes = jnp.maximum(log_shapes, _LEAST_LOG_SHAPE)
        super().__init__(log_shapes.shape[:-1], log_shapes.shape[-1:], validate_args=validate_args)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        (first, second), a = jax.random.split(key), jnp.exp(self.log_shapes)
        shape = self.shape(sample_shape)
        logs = jax.nn.log_softmax(jax.random.loggamma(first, a, shape))
        logs += jax.random.loggamma(second, a.sum(-1) + _TILT, shape[:-1])[..., None]
        u = jnp.where(logs < -1, -jnp.log(jnp.maximum(-logs, 1)), logs)
        for _ in range(_NEWTON_STEPS):
            u -= (u - jnp.exp(-u) - logs) / (1 + jnp.exp(-u))
        return (u - self.log_shapes) * jnp.sqrt(1 + a)

    def log_prob(self, value: Any) -> Array:
        a, u = jnp.exp(self.log_shapes), self._inner(value)
        each = log_ratio_density(a, value * lax.rsqrt(1 + a) - jnp.exp(-u))
        each += jax.nn.softplus(-u) - jnp.log1p(a) / 2
        tilt = _TILT * jax.nn.logsumexp(u - jnp.exp(-u), -1) - log_rising(a.sum(-1), _TILT)
        return each.sum(-1) + tilt

    def log_weights(self, scores: Any) -> Array:
        """The log weights of these scores."""
        u = self._inner(scores)
        return jax.nn.log_softmax(u - jnp.exp(-u))

    def _inner(self, scores: Any) -> Array:
        return self.log_shapes + scores * lax.rsqrt(1 + jnp.exp(self.log_shapes))


def hierarchical_prior(
    name: str,
    concentration: Any,
    truncation: int,
    strata: Any,
    *,
    stratum_concentration: Any = 1.0,
    discount: Any = 0.0,
    num_strata: int | None = None,
) -> Array:
    """Sample a hierarchical Dirichlet process, and return each row's log weights.

    Strata share the components, in proportions of their own::

        β ~ stick-breaking(concentration)      π_j ~ Dirichlet(stratum_concentration × β)

    It takes the place of `stick_breaking_prior`. Most of the Dirichlet's shapes are tiny, and NUTS
    diverges on π itself. So the site `{name}_strata` holds scores of unit scale that map to it.

    Args:
        name: the site of the sticks of β.
        concentration: of β: a number, or a prior, which is sampled at site "concentration". The
            larger it is, the more clusters there are.
        truncation: the number of components.
        strata: a name, as text or a number, for each row whose label is summed out.
        stratum_concentration: a number, or a prior, which is sampled at the site of this name. The
            larger it is, the more alike the strata are.
        discount: the Pitman–Yor discount of β.
        num_strata: says that `strata` are the numbers 0, ..., `num_strata` − 1. They may then be
            traced, and a stratum may have no rows.

    Returns:
        log π of each row's stratum, of shape (row, truncation), for `sum_out_labels`.

    >>> def model():
    ...     return hierarchical_prior("sticks", 1.0, 10, ["north", "south", "north"])
    >>> jax.eval_shape(lambda: numpyro.handlers.seed(model, 0)()).shape
    (3, 10)

    Teh, Jordan, Beal & Blei (2006), Hierarchical Dirichlet processes, JASA 101.
    """
    rows = stratified(strata, num_strata, np.size(strata))
    shared = stick_breaking_prior(name, concentration, truncation, discount=discount)
    return stratum_weights(name, shared, rows, stratum_concentration)[rows.codes]


def stratum_weights(name: str, shared: Array, strata: Stratification, concentration: Any) -> Array:
    """Sample the strata's (stratum, component) log weights, around the `shared` ones."""
    alpha = concentration = concentrations.checked("stratum_concentration", concentration)
    if concentrations.is_prior(concentration):
        alpha = numpyro.sample("stratum_concentration", concentration)
    law = DirichletScores(jnp.tile(shared + jnp.log(alpha), (len(strata.names), 1)))
    notes = {STRATA: (strata, concentration)}
    return law.log_weights(numpyro.sample(f"{name}_strata", law, infer=notes))
