"""dpjax's samplers under `numpyro.infer.MCMC`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.mcmc import MCMCKernel

from dpjax.core import checks, device
from dpjax.core.fusion import one_kernel
from dpjax.core.random import Stream
from dpjax.families.base import Family
from dpjax.mixture.api import mixture_problem
from dpjax.results.problem import Length
from dpjax.results.run import Run
from dpjax.samplers import assign
from dpjax.samplers.collapsed import Collapsed
from dpjax.samplers.slice import Slice
from dpjax.samplers.state import Model, State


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
            start = self._start._replace(stats=None)
            z = self._sites(jax.tree.map(lambda a: jnp.asarray(a)[..., lane], start))
            return KernelState(z, jnp.int32(0), words[:2])

        self._sample_fn = self.sample
        return jax.vmap(one)(rng_key) if jax.random.key_data(rng_key).ndim > 1 else one(rng_key)

    def sample(self, state: KernelState, model_args: Any, model_kwargs: Any) -> KernelState:
        # Vectorised chains arrive on a leading axis, and become the lanes.
        batched = state.sweep.ndim > 0
        lanes = jax.tree.map(lambda a: jnp.moveaxis(a, 0, -1) if batched else a[..., None], state)
        with jax.enable_x64(True):
            z = self._sites(self._advance(lanes))
        z = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0) if batched else a[..., 0], z)
        return KernelState(z, state.sweep + 1, state.words)

    def _advance(self, lanes: KernelState) -> State:
        kernel, model, z = self._kernel, jax.tree.map(jnp.asarray, self._model), lanes.z
        alpha, stream = z["concentration"], Stream(lanes.words).at_sweep(lanes.sweep)
        state = State(z["labels"][self._order], z["num_clusters"], alpha.astype(jnp.float64))
        if isinstance(kernel, Collapsed):
            state = one_kernel(lambda: kernel.step(stream, model, state)[0])()
        else:
            state = self._slice(stream, model, state, lanes.sweep[0] % kernel.period == 0)
        return state._replace(concentration=state.concentration.astype(alpha.dtype), stats=None)

    def _slice(self, stream: Stream, model: Model, state: State, jump: Array) -> State:
        kernel, jumps, roomy = (
            self._kernel,
            stream.split(),
            jnp.zeros_like(state.num_clusters, bool),
        )
        state = state._replace(stats=assign.sum_statistics(model, state.labels, kernel.capacity))
        state, full = lax.cond(
            jump, lambda: kernel.jump(jumps, model, state), lambda: (state, roomy)
        )
        state, info = kernel.step(stream, model, state)
        full = (full | info.overflow).any()
        lax.cond(full, lambda: jax.debug.callback(self._out_of_slots), lambda: None)
        return state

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
