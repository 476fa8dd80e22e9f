"""A collapsed mixture inside any NumPyro model, and its labels' update for `HMCGibbs`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro import handlers

from dpjax.core.random import stream_of
from dpjax.families.base import Family
from dpjax.kernels import sweep
from dpjax.models import units
from dpjax.process.distributions import ChineseRestaurant
from dpjax.process.pitman_yor import PitmanYor
from dpjax.samplers.collapsed import Collapsed
from dpjax.samplers.state import Model, State

_BLOCK = "dpjax_block"


def collapsed_mixture(
    name: str, x: Any, family: Family, *, concentration: Any = 1.0, discount: Any = 0.0
) -> Array:
    """Give any quantity in a model the density of a Dirichlet-process mixture.

    The clusters' parameters are integrated out, so there is no truncation::

        p(x, labels) = ChineseRestaurant(labels) × Π_k family's marginal of the rows in cluster k

    Args:
        name: the site of the labels, which `mixture_gibbs` samples.
        x: (n,) or (n, d), in any units. It may depend on other sites.
        family: the kind of cluster. Given in full, it is exactly that model. What it leaves out is
            set from `x` as in `gaussian_mixture`, and follows `x` as other sites move it. The
            centre and the spread of `x` then have flat priors: an intercept in `x` is not
            identified, and nor is a scale that divides it.
        concentration: a positive number, which may depend on other sites, or a prior, which is
            sampled at site "concentration".
        discount: the Pitman–Yor discount.

    Returns:
        The (n,) labels, in order of first appearance.

    >>> import dpjax
    >>> def model():
    ...     return collapsed_mixture("labels", [310.0, 290.0, 950.0], dpjax.Gaussian())
    >>> jax.eval_shape(lambda: handlers.seed(model, 0)()).shape
    (3,)

    Neal (2000), Markov chain sampling methods for Dirichlet process mixture models, JCGS 9.
    """
    family, x, log_jacobian = units.working(family, x)
    n, dtype = x.shape[1], x.dtype
    if hasattr(concentration, "log_prob"):
        concentration = numpyro.sample("concentration", concentration)
    process = PitmanYor(discount=discount).prepared(n, n, dtype)
    block = Model(x[..., None], family, process), jnp.asarray(concentration, dtype)
    partition = ChineseRestaurant(concentration, n, discount=discount)
    labels = jnp.asarray(numpyro.sample(name, partition, infer={_BLOCK: block}))
    stats = jax.ops.segment_sum(family.statistics(x).T, labels, n).T
    marginal = family.log_marginal(stats).sum() + family.log_base(x).sum()
    numpyro.factor(f"{name}_marginal", marginal + log_jacobian)
    return labels


def mixture_gibbs(
    model: Callable[..., Any], *args: Any, **kwargs: Any
) -> Callable[..., dict[str, Array]]:
    """The Gibbs half of `HMCGibbs`, for a model that calls `collapsed_mixture`.

    Given the other sites, each mixture's labels take a collapsed sweep and split–merge moves.

    Args:
        model: the NumPyro model.
        args, kwargs: its arguments, which must be those that `MCMC.run` gets.

    Returns:
        The `gibbs_fn` of ``HMCGibbs(NUTS(model), gibbs_fn, gibbs_sites)``.

    >>> import dpjax
    >>> from numpyro.infer import NUTS, HMCGibbs
    >>> def model(y, x):
    ...     slope = numpyro.sample("slope", numpyro.distributions.Normal(0, 3))
    ...     collapsed_mixture("labels", y - slope * x, dpjax.Gaussian())
    >>> data = jnp.array([0.1, 1.4, 3.2, 9.0]), jnp.arange(4.0)
    >>> HMCGibbs(NUTS(model), mixture_gibbs(model, *data), ["labels"]).sample_field
    'z'

    Neal (2000), algorithm 3; the split–merge moves are from Dahl (2003), An improved merge-split
    sampler for conjugate Dirichlet process mixture models.
    """

    def gibbs_fn(
        rng_key: Array, gibbs_sites: dict[str, Array], hmc_sites: dict[str, Array]
    ) -> dict[str, Array]:
        sites = dict(gibbs_sites)
        for index, name in enumerate(gibbs_sites):
            run = handlers.substitute(handlers.seed(model, 0), hmc_sites | sites)
            site = handlers.block(handlers.trace(run).get_trace)(*args, **kwargs)[name]
            if _BLOCK not in site["infer"]:
                raise ValueError(f"the Gibbs site {name!r} does not come from collapsed_mixture")
            mixture, alpha = site["infer"][_BLOCK]
            sites[name] = _sweep(jax.random.fold_in(rng_key, index), mixture, alpha, sites[name])
        return sites

    return gibbs_fn


def _sweep(key: Array, model: Model, concentration: Array, labels: Array) -> Array:
    n, stream = len(labels), stream_of(key)
    start = labels.astype(jnp.int32)[:, None]
    state = State(start, start.max(0) + 1, {"concentration": concentration[None]})
    new = sweep(Collapsed(n), stream, model, state, 0, in_float64=False)[0].labels[:, 0]
    first = jnp.full(n, n).at[new].min(jnp.arange(n))[new]
    return (jnp.cumsum(first == jnp.arange(n)) - 1)[first].astype(labels.dtype)
