"""A base distribution whose parameters are themselves random."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, DiscreteHMCGibbs

from dpjax.core import checks


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class HierarchicalBase:
    """A base distribution whose parameters have a prior of their own (Antoniak 1974).

        φ ~ its prior      G | φ ~ DP(concentration, base(φ))

    Give it to `polya_urn` or `simulate_urns` as the base. Each urn has its own draw of φ. Given
    observed values, φ comes from its posterior, by NUTS. Only the distinct values inform it, since
    the others are copies, and the base must then be continuous.

    Args:
        model: a NumPyro model without arguments, which samples φ and returns the base.
        parameters: "posterior", or "prior" to draw φ from its prior whatever was observed. That is
            a common shortcut, and not the posterior.
        num_warmup: the warm-up of the one NUTS chain that serves all urns.
        thinning: the steps of that chain from one urn's φ to the next.

    >>> import dpjax, jax, numpyro, numpyro.distributions as dist
    >>> def model():
    ...     return dist.Normal(numpyro.sample("centre", dist.Normal(17, 0.5)), 3)
    >>> urn = dpjax.polya_urn(jax.random.key(0), 5.0, HierarchicalBase(model), num_draws=100)
    >>> bool(15 < urn.base_parameters["centre"] < 19)
    True
    """

    model: Callable[[], Any]
    _: dataclasses.KW_ONLY
    parameters: str = "posterior"
    num_warmup: int = 500
    thinning: int = 5

    def __post_init__(self) -> None:
        checks.choice("parameters", self.parameters, ("posterior", "prior"))
        checks.count("num_warmup", self.num_warmup)
        checks.count("thinning", self.thinning)

    def given(self, values: dict[str, Array]) -> Any:
        """The base at these values of its parameters."""
        return handlers.block(handlers.substitute(self.model, values))()

    def example(self) -> Any:
        """The base at some value of its parameters, for its shape and kind."""
        return self.given(self._from_prior(jax.random.key(0)))

    def draw(self, key: Array, count: int, observed: Any, first: Any) -> dict[str, Array]:
        """`count` draws of the parameters. `first` is `first_equal(observed)`."""
        if observed is None or self.parameters == "prior":
            return jax.vmap(self._from_prior)(jax.random.split(key, count))
        if self.example().is_discrete:
            raise ValueError(
                "the posterior of a hierarchical base needs a continuous base: with a discrete "
                "one, equal values need not be copies"
            )
        return self._from_posterior(key, count, observed, first == jnp.arange(len(first)))

    def _sites(self, key: Array) -> dict[str, Any]:
        trace = handlers.block(handlers.trace(handlers.seed(self.model, key)).get_trace)()
        return {k: s for k, s in trace.items() if s["type"] == "sample" and not s["is_observed"]}

    def _from_prior(self, key: Array) -> dict[str, Array]:
        return {name: site["value"] for name, site in self._sites(key).items()}

    @functools.partial(jax.jit, static_argnums=(0, 2))
    def _from_posterior(self, key: Array, count: int, observed: Array, distinct: Array) -> Any:
        def conditioned() -> None:
            terms = self.model().log_prob(observed).reshape(len(observed), -1).sum(1)
            numpyro.factor("distinct observed values", jnp.where(distinct, terms, 0).sum())

        sites = self._sites(key)
        if not sites:
            return {}
        kernel: Any = NUTS(conditioned)
        if any(site["fn"].is_discrete for site in sites.values()):
            kernel = DiscreteHMCGibbs(kernel)
        mcmc = MCMC(
            kernel,
            num_warmup=self.num_warmup,
            num_samples=count * self.thinning,
            thinning=self.thinning,
            progress_bar=False,
        )
        mcmc.run(key)
        return {name: mcmc.get_samples()[name] for name in sites}
