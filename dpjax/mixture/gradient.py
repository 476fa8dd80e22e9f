"""What NUTS and SVI share: the truncated model as a function of one vector, and its labels."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer.util import log_density

from dpjax.core import checks, device
from dpjax.core.axes import PerSlot
from dpjax.core.random import Stream
from dpjax.mixture import truncated
from dpjax.mixture.problem import Mixture
from dpjax.mixture.searched import SearchedProblem
from dpjax.process.laws import MOST_COMPONENTS, truncation_for
from dpjax.process.pitman_yor import PitmanYor
from dpjax.process.prior import OFF, PartitionPrior
from dpjax.samplers.kernel import Info, Kernel, MoveInfo
from dpjax.samplers.moves.reassign import draw_labels
from dpjax.samplers.state import Model


class GradientState(NamedTuple):
    """A batch of chains, with lanes last."""

    labels: Any
    concentration: Any
    centres: Any  #: (S, components): see `truncated.components`
    inner: Any  #: NUTS's state, or the mean and scale of SVI's normal guide
    tally: Any  #: steps so far, and draws in which the last component held a point
    places: Any = None  #: (components,): the stick that each takes, if not its own


class Target:
    """The model of one chain, as a function of one unconstrained vector."""

    def __init__(
        self, model: Model, concentration: Array, centres: Array, places: Array | None = None
    ) -> None:
        self.model, self.concentration = model, concentration
        self.centres, self.places = centres, places
        assert isinstance(model.process, PitmanYor)
        self.prior = model.process.concentration  #: None where it is fixed
        with truncated.handler_lock, handlers.block():
            shapes = jax.eval_shape(self.prior_draw, jax.random.key(0))
        zeros = {name: jnp.zeros(shape.shape) for name, shape in shapes.items()}
        self.origin, self.unravel = ravel_pytree(zeros)

    def components(self, position: Array) -> tuple[Array, Array, Array]:
        """The log prior density, η with log weights, and the concentration."""
        values = self.unravel(position.astype(self.origin.dtype))
        jacobian, alpha = 0.0, self.concentration
        if (prior := self.prior) is not None:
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
        alpha = self.prior or self.concentration.astype(dtype)
        natural = truncated.components(
            model.family, alpha, model.process.sigma, self.centres, self.places
        )
        numpyro.deterministic("natural", natural)

    def prior_draw(self, key: Array) -> dict[str, Array]:
        """The latent sites, drawn from their prior."""
        trace = handlers.trace(handlers.seed(self._prior, key)).get_trace()
        return {
            k: s["value"]
            for k, s in trace.items()
            if s["type"] == "sample" and not s["is_observed"]
        }


@dataclasses.dataclass(frozen=True)
class TruncatedKernel(Kernel):
    """Moves in parameter space, each followed by labels. The capacity is the truncation."""

    num_warmup: int = 0
    restarts: ClassVar[bool] = True

    @abc.abstractmethod
    def move(self, key: Array, target: Target, inner: Any) -> tuple[Any, Array, dict[str, Array]]:
        """For one chain: the new inner state, its position, and what else to record."""

    def given_sizes(
        self, stream: Stream, model: Model, state: GradientState, sizes: PerSlot
    ) -> GradientState:
        """Any moves that hold the labels fixed, given how many rows each component holds."""
        return state

    def step(
        self, stream: Stream, model: Model, state: GradientState
    ) -> tuple[GradientState, Info]:
        def one(words: Array, inner: Any, *chain: Array) -> Any:
            target = Target(model, *chain)
            key = jax.random.wrap_key_data(words, impl="philox4x32")
            inner, position, extra = self.move(key, target, inner)
            _, natural, alpha = target.components(position)
            return inner, natural, extra | {"concentration": alpha}

        words = jnp.stack(stream.split().words)
        inner, natural, extra = device.each_lane(
            one, words, state.inner, state.concentration, state.centres, state.places
        )
        natural = jnp.pad(natural, ((0, -self.capacity % 8), (0, 0), (0, 0)))
        labels = draw_labels(stream, model, natural.at[self.capacity :, 0].set(OFF), len(natural))
        draw, sizes = truncated.partition_of(labels, self.capacity)
        places = np.arange(self.capacity)[:, None] if state.places is None else state.places
        is_last_occupied = ((places == self.capacity - 1) & (sizes > 0)).any(0)
        steps = state.tally[0] + 1
        hits = state.tally[1] + ((steps > self.num_warmup) & is_last_occupied)
        # Visits come in runs, so the count gets some slack.
        too_small = truncated.is_too_small(hits - 20, (steps - self.num_warmup).clip(0))
        draw |= extra | {"truncation": jnp.full_like(draw["num_clusters"], self.capacity)}
        state = state._replace(labels=labels, inner=inner, tally=jnp.stack([steps, hits]))
        state = self.given_sizes(stream, model, state, sizes)
        return state, Info(draw, {"parameters": MoveInfo(jnp.ones(hits.shape), too_small)})

    def grown(self) -> Self:
        return dataclasses.replace(self, capacity=truncated.larger_truncation(self.capacity))


class TruncatedProblem(SearchedProblem):
    """A method that works on a truncation, which starts at `truncation` or at the error bound."""

    def __init__(self, mixture: Mixture, truncation: int | None = None) -> None:
        super().__init__(mixture)
        self.truncation = truncation and checks.count("truncation", truncation, 2, MOST_COMPONENTS)

    def capacity(self, process: PartitionPrior) -> int:
        if self.truncation:
            return self.truncation
        assert isinstance(process, PitmanYor)
        return -(-truncation_for(process.typical, self.n, discount=process.discount) // 4) * 4

    def _state(self, concentrations: np.ndarray, centres: Any, inner: Any) -> GradientState:
        lanes = len(concentrations)
        labels, tally = np.zeros((self.n, lanes), np.int32), np.zeros((2, lanes), np.int32)
        return GradientState(labels, concentrations, centres, inner, tally)
