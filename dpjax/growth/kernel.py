"""An exact sampler for the growth model, parallel over subjects.

A sweep draws the classes' weights and parameters; then each subject's knots and class, with its
intercept and slopes integrated out, and those afresh; then a shift of each class; then μ, the fixed
effects and τ, with the intercepts integrated out, and those afresh; then σ.
Classes are split and merged given the slopes.
"""

import dataclasses
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.curves import gaps
from dpjax.core.device import each_lane, round_up
from dpjax.core.fusion import one_kernel, stored
from dpjax.core.linalg import lead, log_product
from dpjax.core.random import Stream
from dpjax.growth import subjects
from dpjax.growth.population import update_population
from dpjax.growth.shift import shift_classes
from dpjax.growth.state import GrowthModel, GrowthState, fixed_part
from dpjax.samplers import assign, slots
from dpjax.samplers.atoms import OFF, draw_components
from dpjax.samplers.kernel import Info, Kernel
from dpjax.samplers.split_merge import split_merge
from dpjax.samplers.state import Model, State, partition_draw, refresh_concentration

_KNOT_STEPS = 2


@dataclasses.dataclass(frozen=True)
class GrowthKernel(Kernel):
    """See the module's description."""

    random_knots: bool = True
    period: ClassVar[int] = 32

    def step(
        self, stream: Stream, model: GrowthModel, state: GrowthState
    ) -> tuple[GrowthState, Info]:
        fused = one_kernel(self._sweep)
        return _each_lane(fused, stream, model, state)

    def jump(
        self, stream: Stream, model: GrowthModel, state: GrowthState
    ) -> tuple[GrowthState, Array]:
        return _each_lane(self._split_or_merge, stream, model, state)

    def _sweep(
        self, words: Array, model: GrowthModel, state: GrowthState
    ) -> tuple[GrowthState, Info]:
        stream, dtype = Stream(words[:, None], model.time.dtype), model.time.dtype
        mixture, partition = _as_mixture(model, state)
        draw = self._record(partition, state)
        stats = assign.sum_statistics(mixture, partition.labels, self.capacity)
        partition = refresh_concentration(stream, mixture, partition)
        natural, atoms = draw_components(stream, mixture, partition, stats)
        state = self._update_subjects(
            stream, model, state, natural[..., 0].astype(dtype), atoms.top
        )
        state = update_population(stream, model, state)
        labels, count = _close_gaps(state.labels, self.capacity)
        alpha = partition.concentration[0]
        state = state._replace(labels=labels, num_clusters=count, concentration=alpha)
        return state, Info(draw, atoms.overflow[0])

    def _record(self, partition: State, state: GrowthState) -> dict[str, Array]:
        draw = {name: value[..., 0] for name, value in partition_draw(partition).items()}
        draw |= {f"effect_{j}": effect for j, effect in enumerate(state.effects[1:])}
        draw |= {"knots": state.knots.T} if self.random_knots else {}
        return draw | {
            "intercepts": state.intercepts,
            "slopes": state.slopes.T,
            "intercept_mean": state.effects[0],
            "intercept_variance": state.intercept_variance,
            "noise_variance": state.noise_variance,
        }

    def _update_subjects(
        self, stream: Stream, model: GrowthModel, state: GrowthState, natural: Array, top: Array
    ) -> GrowthState:
        n, dtype = len(state.labels), natural.dtype
        heavy, mean = natural[:, 0] > OFF / 2, state.effects[0]
        value = model.value - fixed_part(model, state.effects) - mean * model.present
        forms = subjects.prior_form(natural.T, state.intercept_variance)
        # The last entry holds a class's log weight. A subject's own class needs none.
        own = stored(forms[:, state.labels])
        own = jnp.concatenate([own[:-1], jnp.zeros_like(own[-1:])])

        def data_form(knots: Array) -> Array:
            knots = subjects.by_column(knots, model.owners) if self.random_knots else knots
            sums = subjects.data_form(model.time, value, model.present, knots)
            return subjects.by_subject(sums, model.owners) / state.noise_variance

        knots = state.knots
        if self.random_knots:
            knots, data = _update_knots(stream, knots, data_form, own)
        else:
            data = data_form(knots)

        def log_chance(k: Array, form: Array) -> Array:
            return subjects.log_evidence([data[j] + form[j] for j in range(len(data))])

        logits = slots.map_slots(log_chance, top, jnp.zeros((self.capacity, n), dtype), forms.T)
        chosen = slots.choose_slot(logits, stream.uniform((n, 1))[:, 0], top)[0]
        labels = stored(jnp.where(heavy[state.labels], chosen, state.labels))
        noise = stored(stream.normal((len(knots) + 2, n, 1))[..., 0])
        theta = stored(subjects.draw_coefficients(stored(data + forms[:, labels]), noise))
        slopes = shift_classes(stream, model.family, labels, theta[1:], data, forms)
        return state._replace(labels=labels, slopes=slopes, knots=knots)

    def _split_or_merge(
        self, words: Array, model: GrowthModel, state: GrowthState
    ) -> tuple[GrowthState, Array]:
        n = len(state.labels)
        block = max(min(round_up(n / 16, 32), assign.block_size(n, 64)), min(n, 2))
        move = split_merge(Stream(words[:, None]), *_as_mixture(model, state), block)
        labels, count = one_kernel(
            lambda labels: _close_gaps(jnp.minimum(labels[:, 0], self.capacity - 1), self.capacity)
        )(move.labels)
        overflow = state.num_clusters >= self.capacity
        return state._replace(labels=labels, num_clusters=count), overflow


def _each_lane(function: Any, stream: Stream, model: GrowthModel, state: GrowthState) -> Any:
    """Apply `function(words, model, state)` of one chain to every lane."""
    return each_lane(lambda w, s: function(w, model, s), jnp.stack(stream.split().words), state)


def _as_mixture(model: GrowthModel, state: GrowthState) -> tuple[Model, State]:
    """Given the slopes, the classes are a Gaussian mixture of them."""
    x = state.slopes[..., None]
    partition = State(state.labels[:, None], state.num_clusters[None], state.concentration[None])
    return Model(x, model.family, model.discount, model.concentration_prior), partition


def _close_gaps(labels: Array, capacity: int) -> tuple[Array, Array]:
    sizes = assign.count_labels(labels[:, None], capacity)
    labels, count, _ = assign.renumber(labels[:, None], sizes)
    return labels[:, 0], count[0]


def _update_knots(
    stream: Stream, knots: Array, data_form: Any, prior_form: Array
) -> tuple[Array, Array]:
    """Metropolis steps that wrap round each knot's interval, each knot at a random step size."""
    count, n = knots.shape
    stream, interval = stream.split(), lead(np.arange(count), knots)

    def step(trip: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        knots, _, current = carry
        rng = stream.fold(trip)
        u = 2 * rng.uniform((count, n, 1))[..., 0] - 1
        place = knots * count - interval + u * jnp.abs(u) / 2
        proposal = stored(
            jnp.where(trip == 0, knots, (interval + place - jnp.floor(place)) / count)
        )
        form = stored(data_form(proposal))
        density = subjects.log_evidence(form + prior_form) + log_product(gaps(proposal))
        accept = stored((trip == 0) | (jnp.log(rng.uniform((n, 1))[:, 0]) < density - current))
        return jax.tree.map(partial(jnp.where, accept), (proposal, form, density), carry)

    start = (knots, jnp.zeros_like(prior_form), jnp.zeros_like(knots[0]))
    return lax.fori_loop(0, _KNOT_STEPS + 1, step, start)[:2]  # trip 0 only evaluates the start
