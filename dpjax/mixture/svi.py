"""`method="svi"`: NumPyro's SVI with an Optax optimiser, and draws from its guide."""

import dataclasses
import functools
from typing import Any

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

from dpjax.core import device
from dpjax.core.wording import option
from dpjax.engine.length import Length
from dpjax.engine.problem import Generators, Starts
from dpjax.mixture import truncated
from dpjax.mixture.gradient import GradientState, Target, TruncatedKernel, TruncatedProblem
from dpjax.mixture.problem import Mixture
from dpjax.process.prior import Seating
from dpjax.samplers import search
from dpjax.samplers.kernel import Kernel
from dpjax.samplers.state import Model

_CENTRE_POINTS = 50  #: SVI's coordinates are scaled like the posterior of this many points


@dataclasses.dataclass(frozen=True)
class GuideDraws(TruncatedKernel):
    """Independent draws from a fitted normal guide."""

    def move(self, key: Array, target: Target, inner: Any) -> tuple[Any, Array, dict[str, Array]]:
        return inner, inner[0] + inner[1] * jax.random.normal(key, inner[0].shape), {}


class SviProblem(TruncatedProblem):
    """Stochastic variational inference with a normal guide, from the variational search's start."""

    method = "svi"
    most_lanes = 1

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

    def kernel(self, capacity: int, num_warmup: int = 0) -> Kernel:
        return GuideDraws(capacity)

    def model(self) -> Model:
        return self._model(np.float64)

    def start(
        self, model: Model, kernel: Any, learned: Starts, rngs: Generators
    ) -> tuple[Kernel, GradientState]:
        (alpha,), (rng,) = learned["concentration"], rngs
        stats = search.start(self.bound, rng, alpha)[0].stats
        while kernel.capacity < stats.shape[1] + 2:
            kernel = kernel.grown()
        spare = ((0, 0), (0, kernel.capacity - stats.shape[1]))
        sizes = np.pad(stats[:1] * self.n / stats[0].sum(), spare)[0]
        centres = np.pad(stats * np.minimum(_CENTRE_POINTS / stats[0], 1), spare)
        rule = Seating(alpha, self.process.sigma)
        before, after = rule.sticks(0 * sizes)[1], rule.sticks(sizes)[1]
        scores = np.log(before * np.log1p((sizes + 0.5) / after))[:-1]
        guide = _optimise(self.options, model, rng.integers(2**31), alpha, centres, scores)
        if not np.isfinite(guide).all():
            remedy = option(
                "method", "variational", python="an optimizer with a lower learning rate"
            )
            raise FloatingPointError(f"SVI diverged; use {remedy}")
        return kernel, self._state(
            learned["concentration"], centres[..., None], np.asarray(guide)[..., None]
        )

    def blank_state(self, model: Model, kernel: Kernel, learned: Starts, rngs: Generators) -> Any:
        return self._state(learned["concentration"], 0, 0)


@functools.partial(device.tuned_jit, static_argnums=0)
def _optimise(
    options: Any, model: Model, seed: Array, concentration: Array, centres: Array, scores: Array
) -> Array:
    """The mean and scale of the guide. A step with a gradient that is not finite is skipped."""
    optimizer, num_steps, batch_size = options
    if optimizer is None:
        rate = optax.cosine_decay_schedule(0.03, num_steps, 0.01)
        optimizer = optax.adam(rate, b2=0.99)
    target, n = Target(model, concentration, centres), model.x.shape[1]
    with truncated.handler_lock, handlers.block():
        keys = jax.random.split(jax.random.key(seed), 64)
        first = jax.tree.map(lambda v: v.mean(0), jax.vmap(target.prior_draw)(keys))
    if (prior := target.prior) is not None:
        first["concentration"] = biject_to(prior.support).inv(concentration)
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
