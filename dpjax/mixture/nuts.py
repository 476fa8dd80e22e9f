"""`method="nuts"`: NumPyro's NUTS as a kernel for dpjax's driver."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc import hmc

from dpjax.core import device
from dpjax.engine.length import Length
from dpjax.engine.problem import Generators, Starts
from dpjax.mixture.gradient import GradientState, Target, TruncatedKernel, TruncatedProblem
from dpjax.mixture.truncated import TARGET_ACCEPT_PROB
from dpjax.samplers.kernel import Kernel
from dpjax.samplers.state import Model


@dataclasses.dataclass(frozen=True)
class Nuts(TruncatedKernel):
    """NumPyro's NUTS, which adapts its step size and mass during warm-up."""

    def begin(self, target: Target, position: Array) -> tuple[Any, Any]:
        """NUTS's first state, and its step."""
        initial, sample = hmc(lambda z: -target.log_joint(z, target.model.x[..., 0]))
        state = initial(
            position,
            self.num_warmup,
            0.1,
            target_accept_prob=TARGET_ACCEPT_PROB,
            trajectory_length=None,
        )
        return _without_keys(state), sample

    def move(self, key: Array, target: Target, inner: Any) -> tuple[Any, Array, dict[str, Array]]:
        inner = inner._replace(rng_key=key, adapt_state=inner.adapt_state._replace(rng_key=key))
        inner = _without_keys(self.begin(target, inner.z)[1](inner))
        return inner, inner.z, {"diverging": inner.diverging.astype(jnp.int8)}


def _without_keys(state: Any) -> Any:
    """Keys come from the chain's stream at each step, so the state is plain arrays."""
    return state._replace(rng_key=None, adapt_state=state.adapt_state._replace(rng_key=None))


class NutsProblem(TruncatedProblem):
    """NUTS on the truncated model."""

    method = "nuts"
    default_length = Length(num_chains=4, num_warmup=1_000, num_samples=2_000)
    most_lanes = 256

    @property
    def lane_bytes(self) -> int:  # type: ignore[override]
        return super().lane_bytes + 8 * self.n * (self.mixture.width + 128)

    def kernel(self, capacity: int, num_warmup: int = 0) -> Nuts:
        return Nuts(capacity, num_warmup)

    def model(self) -> Model:
        return self._model_in_one_type()

    def start(
        self, model: Model, kernel: Any, learned: Starts, rngs: Generators
    ) -> tuple[Kernel, GradientState]:
        centres = np.zeros((self.mixture.width, kernel.capacity, len(rngs)), model.x.dtype)
        concentrations = learned["concentration"]
        seeds = np.array([rng.integers(2**31) for rng in rngs])
        return kernel, self._state(
            concentrations, centres, _begin_nuts(kernel, model, seeds, concentrations, centres)
        )


@functools.partial(device.tuned_jit, static_argnums=0)
def _begin_nuts(
    kernel: Nuts, model: Model, seeds: Array, concentrations: Array, centres: Array
) -> Any:
    def one(seed: Array, concentration: Array, centres: Array) -> Any:
        target = Target(model, concentration, centres)
        position = jax.random.uniform(
            jax.random.key(seed), target.origin.shape, minval=-1, maxval=1
        )
        return kernel.begin(target, position)[0]

    return device.each_lane(one, seeds, concentrations, centres)
