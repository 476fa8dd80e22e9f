"""`method="nuts"`: NumPyro's NUTS as a kernel for dpjax's driver."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro.infer.hmc import hmc

from dpjax.core import device
from dpjax.core.axes import PerSlot
from dpjax.core.random import Stream
from dpjax.engine.length import Length
from dpjax.engine.problem import Generators, Starts
from dpjax.mixture import truncated
from dpjax.mixture.gradient import GradientState, Target, TruncatedKernel, TruncatedProblem
from dpjax.process.distributions import StickScores
from dpjax.process.prior import Seating
from dpjax.samplers.kernel import Kernel
from dpjax.samplers.state import Model


@dataclasses.dataclass(frozen=True)
class Nuts(TruncatedKernel):
    """NumPyro's NUTS, which adapts its step size and mass during warm-up, and a Gibbs step.

    What a trajectory changes most slowly is the order in which the clusters take the sticks, and K
    depends on it. So the order is drawn anew after each. A component keeps its own coordinates,
    and with them the mass that was adapted to it.
    """

    def begin(self, target: Target, position: Array) -> tuple[Any, Any]:
        """NUTS's first state, and its step."""
        initial, sample = hmc(functools.partial(_potential, target))
        state = initial(
            position,
            self.num_warmup,
            0.1,
            target_accept_prob=truncated.TARGET_ACCEPT_PROB,
            trajectory_length=None,
        )
        return _without_keys(state), sample

    def move(self, key: Array, target: Target, inner: Any) -> tuple[Any, Array, dict[str, Array]]:
        inner = inner._replace(rng_key=key, adapt_state=inner.adapt_state._replace(rng_key=key))
        inner = _without_keys(self.begin(target, inner.z)[1](inner))
        return inner, inner.z, {"diverging": inner.diverging.astype(jnp.int8)}

    def given_sizes(
        self, stream: Stream, model: Model, state: GradientState, sizes: PerSlot
    ) -> GradientState:
        def one(words: Array, inner: Any, sizes: Array, *chain: Array) -> tuple[Any, Array]:
            z, places = _redrawn(words, Target(model, *chain), inner.z, sizes)
            target = Target(model, chain[0], chain[1], places)
            energy, gradient = jax.value_and_grad(_potential, 1)(target, z)
            return inner._replace(z=z, potential_energy=energy, z_grad=gradient), places

        words = jnp.stack(stream.split().words)
        inner, places = device.each_lane(
            one, words, state.inner, sizes, state.concentration, state.centres, state.places
        )
        return state._replace(inner=inner, places=places)


def _potential(target: Target, position: Array) -> Array:
    return -target.log_joint(position, target.model.x[..., 0])


def _redrawn(words: Array, target: Target, position: Array, sizes: Array) -> tuple[Array, Array]:
    """The position and the places, with the order and the sticks drawn given the sizes."""
    assert target.places is not None
    rule = Seating(target.components(position)[2], target.model.process.sigma)
    lanes = jnp.stack(Stream(words).bits_at(jnp.arange(len(sizes))))  # one for each stick
    stream, values = Stream(lanes, position.dtype), target.unravel(position)
    places = truncated.new_places(stream.uniform(sizes.shape), rule, sizes, target.places)
    by_stick = jnp.zeros_like(sizes).at[places].set(sizes, unique_indices=True)
    sticks = StickScores(rule.concentration, len(sizes), discount=rule.discount)
    values["sticks"] = sticks.given_sizes(stream, by_stick)
    return ravel_pytree(values)[0], places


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
        inner = _begin_nuts(kernel, model, seeds, concentrations, centres)
        places = np.indices(centres.shape[1:], np.int32)[0]
        return kernel, self._state(concentrations, centres, inner)._replace(places=places)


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
