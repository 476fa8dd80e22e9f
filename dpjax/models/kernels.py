"""dpjax's samplers under `numpyro.infer.MCMC`, and as the Gibbs half of `HMCGibbs`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, lax
from numpyro import handlers
from numpyro.infer.mcmc import MCMCKernel

from dpjax.core import checks, device
from dpjax.core.fusion import one_kernel
from dpjax.core.random import Stream, stream_of
from dpjax.families.base import Family
from dpjax.mixture.api import mixture_problem
from dpjax.process.distributions import ChineseRestaurant
from dpjax.results.run import Length, Run
from dpjax.samplers import assign
from dpjax.samplers.collapsed import Collapsed
from dpjax.samplers.slice import Slice
from dpjax.samplers.state import Model, State

_BLOCK = "dpjax_block"


class KernelState(NamedTuple):
    """`z` holds "labels", "num_clusters" and "concentration"."""

    z: dict[str, Array]
    sweep: Array
    words: Array


class MixtureKernel(MCMCKernel):
    """An exact mixture sampler for `MCMC`. Arguments are those of `fit_mixture`.

    `MCMC` cannot redo a stretch with more cluster slots. So the collapsed sampler gets one for
    every row, and the slice sampler raises an error if `capacity` runs out. With
    ``chain_method="vectorized"`` the collapsed sampler is fastest at multiples of 64 chains.
    """

    sample_field = "z"

    def __init__(
        self,
        data: Any,
        *,
        family: Family | None = None,
        concentration: Any = 1.0,
        discount: float = 0.0,
        method: str = "auto",
        capacity: int | None = None,
    ) -> None:
        checks.choice("method", method, ("auto", "collapsed", "slice"))
        problem: Any = mixture_problem(data, concentration, family, discount, method)
        with jax.enable_x64(True):
            batch = Run(problem, (0,), concentration, Length(32, 0, 1)).batches[0]
            kernel, self._start = batch.start(None)
        self._model, self._order = batch.model, problem.order
        self._kernel: Any = Collapsed(problem.n)
        if problem.method == "slice":
            self._kernel = Slice(device.round_up(capacity or 2 * kernel.capacity, kernel.capacity))
        self._sample_fn: Any = None

    def init(
        self, rng_key: Any, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> KernelState:
        def one(key: Array) -> KernelState:
            words = jax.random.bits(key, (3,), jnp.uint32)
            lane = words[2] % len(self._start.concentration)
            z = self._sites(
                jax.tree.map(lambda a: jnp.asarray(a)[..., lane], self._start._replace(stats=None))
            )
            return KernelState(z, jnp.int32(0), words[:2])

        self._sample_fn = self.sample
        return jax.vmap(one)(rng_key) if jax.random.key_data(rng_key).ndim > 1 else one(rng_key)

    def sample(self, state: KernelState, model_args: Any, model_kwargs: Any) -> KernelState:
        # Vectorised chains arrive on a leading axis, and become the lanes.
        batched = state.sweep.ndim > 0
        lanes = jax.tree.map(lambda a: jnp.moveaxis(a, 0, -1) if batched else a[..., None], state)
        with jax.enable_x64(True):
            new = self._advance(lanes)
        z = jax.tree.map(
            lambda a: jnp.moveaxis(a, -1, 0) if batched else a[..., 0], self._sites(new)
        )
        return KernelState(z, state.sweep + 1, state.words)

    def _advance(self, lanes: KernelState) -> State:
        kernel, model, z = self._kernel, jax.tree.map(jnp.asarray, self._model), lanes.z
        state = State(
            z["labels"][self._order], z["num_clusters"], z["concentration"].astype(jnp.float64)
        )
        stream = Stream(lanes.words).at_sweep(lanes.sweep)
        if isinstance(kernel, Collapsed):
            state = one_kernel(lambda: kernel.step(stream, model, state)[0])()
        else:
            state = state._replace(
                stats=assign.sum_statistics(model, state.labels, kernel.capacity)
            )
            due = lanes.sweep[0] % kernel.period == 0
            jumps = stream.split()
            state, full = lax.cond(
                due,
                lambda: kernel.jump(jumps, model, state),
                lambda: (state, jnp.zeros_like(lanes.sweep, bool)),
            )
            state, info = kernel.step(stream, model, state)
            lax.cond(
                (full | info.overflow).any(),
                lambda: jax.debug.callback(self._out_of_slots),
                lambda: None,
            )
        return state._replace(
            concentration=state.concentration.astype(z["concentration"].dtype), stats=None
        )

    def _sites(self, state: State) -> dict[str, Array]:
        labels = state.labels[np.argsort(self._order)]
        return {
            "labels": labels,
            "num_clusters": state.num_clusters,
            "concentration": state.concentration,
        }

    def _out_of_slots(self) -> None:
        raise RuntimeError(
            f"all {self._kernel.capacity} cluster slots are in use; pass a larger capacity"
        )


def collapsed_mixture(
    name: str, x: Any, family: Family, *, concentration: Any = 1.0, discount: Any = 0.0
) -> Array:
    """Give `x`, (n,) or (n, d), a DP mixture density; return its labels, site `name`.

    The clusters' parameters are integrated out. `x` and `concentration` may depend on other sites,
    and `x` should be of about unit scale, which is what the family's defaults assume here. Sample
    the labels with `mixture_gibbs`.
    """
    x = jnp.reshape(jnp.asarray(x, float), (len(x), -1)).T
    if not any(map(checks.is_traced, jax.tree.leaves(family))):
        family = family.for_table(np.zeros((1, len(x))), None)
    family, sigma = device.cast((family, discount + 0.0), x.dtype)
    block = Model(x[..., None], family, sigma), jnp.asarray(concentration, x.dtype)
    partition = ChineseRestaurant(concentration, x.shape[1], discount=discount)
    labels = jnp.asarray(numpyro.sample(name, partition, infer={_BLOCK: block}))
    stats = jax.ops.segment_sum(family.statistics(x).T, labels, x.shape[1]).T
    numpyro.factor(f"{name}_marginal", family.log_marginal(stats).sum() + family.log_base(x).sum())
    return labels


def mixture_gibbs(
    model: Callable[..., Any], *args: Any, **kwargs: Any
) -> Callable[..., dict[str, Array]]:
    """The `gibbs_fn` for `HMCGibbs`: a collapsed sweep of each `collapsed_mixture` in the model."""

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
    kernel, start = Collapsed(n), labels.astype(jnp.int32)[:, None]
    state = State(start, start.max(0) + 1, concentration[None])
    new = one_kernel(lambda: kernel.step(stream, model, state)[0].labels)()[:, 0]
    first = jnp.full(n, n).at[new].min(jnp.arange(n))[new]
    return (jnp.cumsum(first == jnp.arange(n)) - 1)[first].astype(labels.dtype)
