"""dpjax's samplers under `numpyro.infer.MCMC`."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro.infer.mcmc import MCMCKernel

from dpjax import kernels
from dpjax.core import checks, device
from dpjax.families.base import Family
from dpjax.mixture.api import automatic_method, checked_mixture
from dpjax.process.pitman_yor import chosen
from dpjax.process.prior import PartitionPrior
from dpjax.samplers.kernel import MOST_CLUSTERS
from dpjax.samplers.slice import capacity_for


class KernelState(NamedTuple):
    """`z` holds "labels", "num_clusters" and "concentration" or "num_components"."""

    z: dict[str, Array]
    sweep: Array
    rng_key: Array
    latent: Array | None = None  #: see `kernels.MixtureState`


class MixtureKernel(MCMCKernel):
    """An exact sampler of a Dirichlet-process mixture, as a kernel for NumPyro's `MCMC`.

    It needs no truncation. Its sites are "labels", "num_clusters", and "concentration" or
    "num_components". `MCMC` cannot redo a stretch with more cluster slots, so the collapsed sampler
    gets one for every row, and the slice sampler raises an error if they run out. With
    ``chain_method="vectorized"`` the collapsed sampler is fastest at multiples of 64 chains.

    Args:
        data, family, column_types, bounds, concentration, discount, process: as for `fit_mixture`.
        method: "collapsed" or "slice"; "auto" picks one.
        capacity: the slice sampler's cluster slots.

    >>> kernel = MixtureKernel([-5.1, -4.9, 5.0, 5.2])
    >>> state = kernel.init(jax.random.key(0), 0, None, (), {})  # as MCMC(kernel, ...).run does
    >>> sorted(state.z), state.z["labels"].shape
    (['concentration', 'labels', 'num_clusters'], (4,))

    Neal (2000), Markov chain sampling methods for Dirichlet process mixture models, JCGS 9.
    """

    sample_field = "z"

    def __init__(
        self,
        data: Any,
        *,
        family: Family | None = None,
        column_types: Any = None,
        bounds: Any = None,
        concentration: Any = None,
        discount: float = 0.0,
        process: PartitionPrior | None = None,
        method: str = "auto",
        capacity: int | None = None,
    ) -> None:
        checks.choice("method", method, ("auto", "collapsed", "slice"))
        process = chosen(process, concentration, discount)
        mixture = checked_mixture(data, family, process, column_types, bounds)
        arguments, n = (mixture.family, mixture.process), len(mixture.data)
        if (automatic_method(mixture) if method == "auto" else method) == "collapsed":
            self._sampler = kernels.collapsed(*arguments, max_clusters=min(n, MOST_CLUSTERS))
        else:
            least = capacity_for(mixture.process, n, 64)
            slots = device.round_up(capacity or 2 * least, least)
            self._sampler = kernels.slice(*arguments, max_clusters=slots)
        self._data = mixture.family.decode(mixture.data)
        self._template = self._sampler.init(jax.random.key(0), self._data, num_chains=1)
        self._derive = mixture.process.deriving(n, min(n, self._sampler.kernel.capacity))
        self._sample_fn: Any = None

    def init(
        self, rng_key: Any, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> KernelState:
        def one(key: Array) -> KernelState:
            key, start_key, site_key = jax.random.split(key, 3)
            chain = self._sampler.init(start_key, self._data, num_chains=1)
            z, latent = jax.tree.map(lambda a: a[0], (self._sites(site_key, chain), chain.latent))
            return KernelState(z, jnp.int32(0), key, latent)

        self._sample_fn = self.sample
        return jax.vmap(one)(rng_key) if jax.random.key_data(rng_key).ndim > 1 else one(rng_key)

    def sample(self, state: KernelState, model_args: Any, model_kwargs: Any) -> KernelState:
        # Vectorised chains arrive on a leading axis, and take one step together.
        batched = state.sweep.ndim > 0
        z, sweep, keys, latent = state if batched else jax.tree.map(lambda a: a[None], state)
        learned = {name: z[name] for name in self._template.learned}
        chains = dataclasses.replace(
            self._template,
            labels=z["labels"],
            num_clusters=z["num_clusters"],
            learned=learned,
            sweep=sweep[0],
            latent=latent,
        )
        step_key, site_key = (jax.random.fold_in(keys[0], 2 * sweep[0] + i) for i in range(2))
        chains, info = self._sampler.step(step_key, chains)
        if self._sampler.kernel.capacity < z["labels"].shape[1] or self._sampler.kernel.period > 1:
            full = info.overflow.any()
            lax.cond(full, lambda: jax.debug.callback(self._out_of_slots), lambda: None)
        own = self._sites(site_key, chains), chains.latent
        z, latent = jax.tree.map(lambda a: a if batched else a[0], own)
        return KernelState(z, state.sweep + 1, state.rng_key, latent)

    def _sites(self, key: Array, state: kernels.MixtureState) -> dict[str, Array]:
        sites = {"labels": state.labels, "num_clusters": state.num_clusters, **state.learned}
        return sites | self._derive(key, state.num_clusters)

    def _out_of_slots(self) -> None:
        raise RuntimeError(
            f"all {self._sampler.kernel.capacity} cluster slots are in use; pass a larger capacity"
        )
