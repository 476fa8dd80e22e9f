"""`method="nuts"` and `method="svi"`: NumPyro's algorithms as kernels for dpjax's driver."""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions import Normal, biject_to
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.hmc import hmc
from numpyro.infer.util import log_density

from dpjax.core import checks, device
from dpjax.core.random import Stream
from dpjax.mixture import truncated
from dpjax.mixture.problem import Mixture, SearchedProblem
from dpjax.process.laws import MOST_COMPONENTS, truncation_for
from dpjax.results.run import Length
from dpjax.samplers import search
from dpjax.samplers.atoms import OFF
from dpjax.samplers.given import recover_labels
from dpjax.samplers.kernel import Info, Kernel
from dpjax.samplers.state import Model, State, partition_draw

_CENTRE_POINTS = 50  #: SVI's coordinates are scaled like the posterior of this many points


class GradientState(NamedTuple):
    """A batch of chains, with lanes last."""

    labels: Any
    concentration: Any
    centres: Any  #: (S, components): see `truncated.components`
    inner: Any  #: NUTS's state, or the mean and scale of SVI's normal guide
    tally: Any  #: steps so far, and draws in which the last component held a point


class _Target:
    """The model of one chain, as a function of one unconstrained vector."""

    def __init__(self, model: Model, concentration: Array, centres: Array) -> None:
        self.model, self.concentration, self.centres = model, concentration, centres
        with truncated.handler_lock, handlers.block():
            shapes = jax.eval_shape(self._prior_draw, jax.random.key(0))
        zeros = {name: jnp.zeros(shape.shape) for name, shape in shapes.items()}
        self.origin, self.unravel = ravel_pytree(zeros)

    def components(self, position: Array) -> tuple[Array, Array, Array]:
        """The log prior density, η with log weights, and the concentration."""
        values = self.unravel(position.astype(self.origin.dtype))
        jacobian, alpha = 0.0, self.concentration
        if (prior := self.model.concentration_prior) is not None:
            transform = biject_to(prior.support)
            alpha = transform(values["concentration"])
            jacobian = transform.log_abs_det_jacobian(values["concentration"], alpha)
            values["concentration"] = alpha
        with truncated.handler_lock, handlers.block():
            density, trace = log_density(
                self._prior, (), {}, device.cast(values, self.centres.dtype)
            )
        return density + jacobian, trace["natural"]["value"], alpha

    def log_joint(self, position: Array, x: Array, weight: Any = 1.0) -> Array:
        density, natural, _ = self.components(position)
        return density + weight * truncated.log_likelihood(natural, self.model.family.statistics(x))

    def _prior(self) -> None:
        model, dtype = self.model, self.centres.dtype
        alpha = model.concentration_prior or self.concentration.astype(dtype)
        numpyro.deterministic(
            "natural", truncated.components(model.family, alpha, model.discount, self.centres)
        )

    def _prior_draw(self, key: Array) -> dict[str, Array]:
        trace = handlers.trace(handlers.seed(self._prior, key)).get_trace()
        return {
            k: s["value"]
            for k, s in trace.items()
            if s["type"] == "sample" and not s["is_observed"]
        }


@dataclasses.dataclass(frozen=True)
class _TruncatedKernel(Kernel):
    """Moves in parameter space, each followed by labels. The capacity is the truncation."""

    num_warmup: int = 0
    restarts: ClassVar[bool] = True

    def move(self, key: Array, target: _Target, inner: Any) -> tuple[Any, Array, dict[str, Array]]:
        """For one chain: the new inner state, its position, and what else to record."""
        raise NotImplementedError

    def step(
        self, stream: Stream, model: Model, state: GradientState
    ) -> tuple[GradientState, Info]:
        def one(words: Array, concentration: Array, centres: Array, inner: Any) -> Any:
            target = _Target(model, concentration, centres)
            inner, position, extra = self.move(
                jax.random.wrap_key_data(words, impl="philox4x32"), target, inner
            )
            _, natural, alpha = target.components(position)
            return inner, natural, extra | {"concentration": alpha}

        words = jnp.stack(stream.split().words)
        inner, natural, extra = device.each_lane(
            one, words, state.concentration, state.centres, state.inner
        )
        natural = jnp.pad(natural, ((0, -self.capacity % 8), (0, 0), (0, 0)))
        labels, count, sizes = recover_labels(
            stream, model, natural.at[self.capacity :, 0].set(OFF)
        )
        steps = state.tally[0] + 1
        hits = state.tally[1] + ((steps > self.num_warmup) & (sizes[self.capacity - 1] > 0))
        # Visits come in runs, so the count gets some slack.
        too_small = hits > 20 + truncated.LAST_OCCUPIED_LIMIT * (steps - self.num_warmup).clip(0)
        draw = partition_draw(State(labels, count, None)) | extra
        draw["truncation"] = jnp.full_like(count, self.capacity)
        return state._replace(labels=labels, inner=inner, tally=jnp.stack([steps, hits])), Info(
            draw, too_small
        )

    def grown(self) -> Self:
        return dataclasses.replace(self, capacity=truncated.larger_truncation(self.capacity))


@dataclasses.dataclass(frozen=True)
class Nuts(_TruncatedKernel):
    """NumPyro's NUTS, which adapts its step size and mass during warm-up."""

    def begin(self, target: _Target, position: Array) -> tuple[Any, Any]:
        """NUTS's first state, and its step."""
        initial, sample = hmc(lambda z: -target.log_joint(z, target.model.x[..., 0]))
        state = initial(
            position, self.num_warmup, 0.1, target_accept_prob=0.9, trajectory_length=None
        )
        return _without_keys(state), sample

    def move(self, key: Array, target: _Target, inner: Any) -> tuple[Any, Array, dict[str, Array]]:
        inner = inner._replace(rng_key=key, adapt_state=inner.adapt_state._replace(rng_key=key))
        inner = _without_keys(self.begin(target, inner.z)[1](inner))
        return inner, inner.z, {"diverging": inner.diverging.astype(jnp.int8)}


def _without_keys(state: Any) -> Any:
    """Keys come from the chain's stream at each step, so the state is plain arrays."""
    return state._replace(rng_key=None, adapt_state=state.adapt_state._replace(rng_key=None))


@dataclasses.dataclass(frozen=True)
class GuideDraws(_TruncatedKernel):
    """Independent draws from a fitted normal guide."""

    def move(self, key: Array, target: _Target, inner: Any) -> tuple[Any, Array, dict[str, Array]]:
        return inner, inner[0] + inner[1] * jax.random.normal(key, inner[0].shape), {}


class _TruncatedProblem(SearchedProblem):
    def __init__(self, mixture: Mixture, truncation: int | None) -> None:
        super().__init__(mixture)
        self.truncation = truncation and checks.count("truncation", truncation, 2, MOST_COMPONENTS)
        self.lane_bytes += 8 * self.n * (mixture.width + 128) * (self.method == "nuts")

    def capacity(self, concentration: float) -> int:
        return (
            self.truncation
            or -(-truncation_for(concentration, self.n, discount=self.discount) // 4) * 4
        )

    def _state(self, concentrations: np.ndarray, centres: Any, inner: Any) -> GradientState:
        lanes = len(concentrations)
        labels, tally = np.zeros((self.n, lanes), np.int32), np.zeros((2, lanes), np.int32)
        return GradientState(labels, concentrations, centres, inner, tally)


class NutsProblem(_TruncatedProblem):
    """NUTS on the truncated model."""

    method = "nuts"
    default_length = Length(num_chains=4, num_warmup=1_000, num_samples=2_000)

    def __init__(self, mixture: Mixture, truncation: int | None = None) -> None:
        super().__init__(mixture, truncation)

    def num_lanes(self, num_chains: int) -> int:
        return min(num_chains, 256) if device.is_wide() else 1

    def kernel(self, capacity: int, num_warmup: int = 0) -> Nuts:
        return Nuts(capacity, num_warmup)

    def model(self, concentration_prior: Any) -> Model:
        dtype = np.float32 if self.family.fits_float32(self.x.T) else np.float64
        return self._model(concentration_prior, dtype, dtype)

    def start(
        self, model: Model, kernel: Any, concentrations: np.ndarray, rngs: list[np.random.Generator]
    ) -> tuple[Kernel, GradientState]:
        centres = np.zeros((self.mixture.width, kernel.capacity, len(rngs)), model.x.dtype)
        seeds = np.array([rng.integers(2**31) for rng in rngs])
        return kernel, self._state(
            concentrations, centres, _begin_nuts(kernel, model, seeds, concentrations, centres)
        )


@functools.partial(jax.jit, static_argnums=0)
def _begin_nuts(
    kernel: Nuts, model: Model, seeds: Array, concentrations: Array, centres: Array
) -> Any:
    def one(seed: Array, concentration: Array, centres: Array) -> Any:
        target = _Target(model, concentration, centres)
        position = jax.random.uniform(
            jax.random.key(seed), target.origin.shape, minval=-1, maxval=1
        )
        return kernel.begin(target, position)[0]

    return device.each_lane(one, seeds, concentrations, centres)


class SviProblem(_TruncatedProblem):
    """Stochastic variational inference with a normal guide, from the variational search's start."""

    method = "svi"

    def __init__(
        self,
        mixture: Mixture,
        truncation: int | None = None,
        optimizer: Any = None,
        num_steps: int | None = None,
        batch_size: int | None = None,
    ) -> None:
        super().__init__(mixture, truncation)
        if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
            raise TypeError(
                f"optimizer must come from Optax, such as optax.adam(0.01): {optimizer!r:.60}"
            )
        self.options = (optimizer, num_steps or 3_000, min(batch_size or 1_024, self.n))
        self.default_length = Length(1, 0, int(np.clip(5e6 // self.n, 64, 1_000)))

    def num_lanes(self, num_chains: int) -> int:
        return 1

    def kernel(self, capacity: int, num_warmup: int = 0) -> Kernel:
        return GuideDraws(capacity)

    def model(self, concentration_prior: Any) -> Model:
        return self._model(concentration_prior, np.float64)

    def start(
        self, model: Model, kernel: Any, concentrations: np.ndarray, rngs: list[np.random.Generator]
    ) -> tuple[Kernel, GradientState]:
        (alpha,), (rng,) = concentrations, rngs
        stats = search.start(self.bound, rng, alpha)[0].stats
        while kernel.capacity < stats.shape[1] + 2:
            kernel = kernel.grown()
        spare = ((0, 0), (0, kernel.capacity - stats.shape[1]))
        sizes = np.pad(stats[:1] * self.n / stats[0].sum(), spare)[0]
        centres = np.pad(stats * np.minimum(_CENTRE_POINTS / stats[0], 1), spare)
        later, rest = (
            np.cumsum(sizes[::-1])[::-1][1:],
            alpha + self.discount * np.arange(1, len(sizes)),
        )
        scores = np.log(rest * np.log1p((sizes[:-1] + 0.5) / (later + rest)))
        guide = _optimise(self.options, model, rng.integers(2**31), alpha, centres, scores)
        if not np.isfinite(guide).all():
            raise FloatingPointError("SVI diverged; give the optimizer a lower learning rate")
        return kernel, self._state(concentrations, centres[..., None], np.asarray(guide)[..., None])


@functools.partial(jax.jit, static_argnums=0)
def _optimise(
    options: Any, model: Model, seed: Array, concentration: Array, centres: Array, scores: Array
) -> Array:
    """The mean and scale of the guide. A step with a gradient that is not finite is skipped."""
    optimizer, num_steps, batch_size = options
    if optimizer is None:
        rate = optax.cosine_decay_schedule(0.03, num_steps, 0.01)
        optimizer = optax.adam(rate, b2=0.99)
    target, n = _Target(model, concentration, centres), model.x.shape[1]
    with truncated.handler_lock, handlers.block():
        keys = jax.random.split(jax.random.key(seed), 64)
        first = jax.tree.map(lambda v: v.mean(0), jax.vmap(target._prior_draw)(keys))
    first = {
        name: v
        if name != "concentration"
        else biject_to(model.concentration_prior.support).inv(concentration)
        for name, v in first.items()
    }
    mean = ravel_pytree(device.cast(first | {"sticks": scores}, np.float64))[0]

    def joint(start: Array) -> None:
        position = numpyro.sample("position", Normal(mean, 1).to_event().mask(False))
        rows = (start + jnp.arange(batch_size)) % n  # the rows are in random order
        numpyro.factor("joint", target.log_joint(position, model.x[:, rows, 0], n / batch_size))

    def guide(start: Array) -> None:
        scale = jnp.exp(numpyro.param("log_scale", jnp.full_like(mean, -2.5)))
        numpyro.sample("position", Normal(numpyro.param("mean", mean), scale).to_event())

    svi = SVI(joint, guide, optimizer, Trace_ELBO())
    with truncated.handler_lock:
        state = svi.init(keys[0], 0)
        state = lax.fori_loop(
            0, num_steps, lambda t, s: svi.stable_update(s, t * batch_size)[0], state
        )
    fitted = svi.get_params(state)
    return jnp.stack([fitted["mean"], jnp.exp(fitted["log_scale"])])
