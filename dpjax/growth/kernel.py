"""An exact sampler for the growth model, parallel over subjects.

A sweep draws the classes' weights and parameters; then each subject's knots and class, with its
intercept and slopes integrated out, and those afresh; then a shift of each class; then μ, the fixed
effects and τ, with the intercepts integrated out, and those afresh; then σ.
Classes are split and merged given the slopes.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.curves import curve, gaps
from dpjax.core.device import each_lane, round_up
from dpjax.core.fusion import one_kernel, stored
from dpjax.core.linalg import Factor, add_up, lead, log_product, packed_outer
from dpjax.core.random import Stream
from dpjax.families.gaussian import Gaussian
from dpjax.growth import subjects
from dpjax.growth.shift import shift_classes
from dpjax.samplers import assign, slots
from dpjax.samplers.atoms import OFF, draw_components
from dpjax.samplers.kernel import Info, Kernel
from dpjax.samplers.split_merge import split_merge
from dpjax.samplers.state import Model, State, partition_draw, refresh_concentration

_KNOT_STEPS = 2
_SPREAD_STEPS = 3


class GrowthModel(NamedTuple):
    """Data and prior in working units. Visits are (width, columns) grids, zero if absent."""

    time: Any
    value: Any
    present: Any
    owners: Any
    counts: Any  #: (n,)
    covariates: Any  #: (q, width, columns), less their subject's mean; None if q = 0
    design_means: Any  #: (1 + q, n): 1, and each subject's mean covariates
    design_scatter: Any  #: packed: the covariates' scatter within subjects
    prior_precision: Any  #: packed, of (μ, effects)
    prior_shift: Any  #: the prior precision times the prior mean
    intercept_scale: Any
    noise_scale: Any
    family: Gaussian
    discount: Any
    concentration_prior: Any


class GrowthState(NamedTuple):
    """A batch of chains, with lanes last."""

    labels: Any
    num_clusters: Any
    concentration: Any
    intercepts: Any  #: (n,)
    slopes: Any  #: (J + 1, n)
    knots: Any  #: (J, n), or (J, 1) where they are fixed
    effects: Any  #: (1 + q,): μ, then the covariates' effects
    intercept_variance: Any
    noise_variance: Any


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
        draw = {name: value[..., 0] for name, value in partition_draw(partition).items()}
        draw |= {name: getattr(state, name) for name in state._fields[3:]}
        draw |= {"slopes": state.slopes.T, "knots": state.knots.T, "effects": state.effects[1:]}
        draw |= {"intercept_mean": state.effects[0]}
        draw |= {f"effect_{j}": effect for j, effect in enumerate(draw.pop("effects"))}
        if not self.random_knots:
            del draw["knots"]

        stats = assign.sum_statistics(mixture, partition.labels, self.capacity)
        partition = refresh_concentration(stream, mixture, partition)
        natural, atoms = draw_components(stream, mixture, partition, stats)
        state = self._update_subjects(
            stream, model, state, natural[..., 0].astype(dtype), atoms.top
        )
        state = _update_population(stream, model, state)
        labels, count = _close_gaps(state.labels, self.capacity)
        alpha = partition.concentration[0]
        return state._replace(labels=labels, num_clusters=count, concentration=alpha), Info(
            draw, atoms.overflow[0]
        )

    def _update_subjects(
        self, stream: Stream, model: GrowthModel, state: GrowthState, natural: Array, top: Array
    ) -> GrowthState:
        n, dtype = len(state.labels), natural.dtype
        heavy, mean = natural[:, 0] > OFF / 2, state.effects[0]
        value = model.value - _fixed_part(model, state.effects) - mean * model.present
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
        block = min(round_up(n / 16, 32), assign.block_size(n, 64))
        labels = split_merge(
            Stream(words[:, None]), *_as_mixture(model, state), block=max(block, min(n, 2))
        ).labels
        tidy = one_kernel(
            lambda labels: _close_gaps(jnp.minimum(labels, self.capacity - 1), self.capacity)
        )
        labels, count = tidy(labels[:, 0])
        return state._replace(
            labels=labels, num_clusters=count
        ), state.num_clusters >= self.capacity


def _each_lane(function: Any, stream: Stream, model: GrowthModel, state: GrowthState) -> Any:
    """Apply `function(words, model, state)` of one chain to every lane."""
    return each_lane(lambda w, s: function(w, model, s), jnp.stack(stream.split().words), state)


def _as_mixture(model: GrowthModel, state: GrowthState) -> tuple[Model, State]:
    """Given the slopes, the classes are a Gaussian mixture of them."""
    mixture = Model(
        state.slopes[..., None], model.family, model.discount, model.concentration_prior
    )
    return mixture, State(
        state.labels[:, None], state.num_clusters[None], state.concentration[None]
    )


def _close_gaps(labels: Array, capacity: int) -> tuple[Array, Array]:
    labels, count, _ = assign.renumber(
        labels[:, None], assign.count_labels(labels[:, None], capacity)
    )
    return labels[:, 0], count[0]


def _fixed_part(model: GrowthModel, effects: Array) -> Any:
    """The covariates' effect at each visit."""
    if model.covariates is None:
        return 0.0
    between = subjects.by_column(
        add_up(lead(effects[1:], model.design_means) * model.design_means[1:]), model.owners
    )
    return add_up(lead(effects[1:], model.covariates) * model.covariates) + between * model.present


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
        return tuple(
            jnp.where(accept, new, old)
            for new, old in zip((proposal, form, density), carry, strict=True)
        )  # type: ignore[return-value]

    start = (knots, jnp.zeros_like(prior_form), jnp.zeros_like(knots[0]))
    return lax.fori_loop(0, _KNOT_STEPS + 1, step, start)[:2]  # trip 0 only evaluates the start


def _update_population(stream: Stream, model: GrowthModel, state: GrowthState) -> GrowthState:
    n, noise, owners = len(state.labels), state.noise_variance, model.owners
    knots = subjects.by_column(state.knots, owners) if state.knots.shape[1] == n else state.knots
    residual = stored(
        model.value - curve(model.time, 0.0, subjects.by_column(state.slopes, owners), knots)
    )
    means = stored(subjects.by_subject(add_up(list(residual))[None], owners)[0] / model.counts)

    # μ and the effects, by generalised least squares.
    weight = 1 / (state.intercept_variance + noise / model.counts)
    precision = model.prior_precision + (packed_outer(model.design_means) * weight).sum(1)
    shift = model.prior_shift + (model.design_means * (weight * means)).sum(1)
    if model.covariates is not None:
        precision += model.design_scatter / noise
        shift += (
            jnp.pad(add_up(list((model.covariates * residual).swapaxes(0, 1))).sum(1), (1, 0))
            / noise
        )
    effects = Factor(precision).solve(shift, stream.normal((len(shift), 1))[:, 0])
    offsets = stored(means - add_up(lead(effects, model.design_means) * model.design_means))

    spread = _update_spread(
        stream, state.intercept_variance, offsets, noise / model.counts, model.intercept_scale
    )
    shrunk = 1 / (1 / spread + model.counts / noise)
    deviations = (
        shrunk * offsets * model.counts / noise + jnp.sqrt(shrunk) * stream.normal((n, 1))[:, 0]
    )
    intercepts = stored(effects[0] + deviations)

    # A half-Cauchy σ is inverse-gamma in σ², given an exponential auxiliary rate.
    errors = (
        residual
        - _fixed_part(model, effects)
        - subjects.by_column(intercepts, owners) * model.present
    )
    rate = -jnp.log(stream.uniform((1,))[0]) / (1 / noise + model.noise_scale**-2)
    gamma = jnp.exp(stream.log_gamma((model.counts.sum()[None] + 1) / 2)[0])
    noise = (rate + add_up(list(errors * errors)).sum() / 2) / gamma
    return state._replace(
        intercepts=intercepts, effects=effects, intercept_variance=spread, noise_variance=noise
    )


def _update_spread(
    stream: Stream, variance: Array, offsets: Array, errors: Array, scale: Array
) -> Array:
    """Metropolis steps on log τ², for offsets ~ N(0, τ² + errors): steps from wide to narrow."""
    stream, narrow = stream.split(), min(4 / len(offsets) ** 0.5, 2.0)

    def step(trip: Array, old: Array) -> Array:
        u = stream.fold(trip).uniform((2, 1))[:, 0]
        move = (2 * u[0] - 1) * jnp.where(trip == 0, 3.0, narrow).astype(old.dtype)
        new = old * jnp.exp(move)
        before, after = old + errors, new + errors
        likelihood = (offsets**2 * (1 / before - 1 / after) - jnp.log(after / before)).sum() / 2
        prior = move / 2 + jnp.log((scale**2 + old) / (scale**2 + new))
        return jnp.where(jnp.log(u[1]) < likelihood + prior, new, old)

    return lax.fori_loop(0, _SPREAD_STEPS, step, variance)
