"""The update of each subject: its knots and class with its curve integrated out, then the curve."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.curves import gaps
from dpjax.core.fusion import stacked, stored
from dpjax.core.linalg import add_up, lead, log_product
from dpjax.core.metropolis import accepts
from dpjax.core.random import Stream
from dpjax.growth.components import Components
from dpjax.growth.shift import shift_classes
from dpjax.growth.state import GrowthModel, GrowthState, fixed_part, knot_times
from dpjax.growth.subjects import Series, Sums, draw_coefficients, log_evidence
from dpjax.process.prior import OFF
from dpjax.samplers import slots
from dpjax.samplers.kernel import MoveInfo


def update_subjects(
    stream: Stream, model: GrowthModel, state: GrowthState, classes: Components, random_knots: bool
) -> tuple[GrowthState, MoveInfo]:
    """Given `classes`. The acceptance is that of the knots."""
    n, series, forms = len(state.labels), _series(model, state), classes.forms
    knots, sums, acceptance = state.knots, series.sums(knot_times(model, state.knots)), jnp.ones(())
    if random_knots:
        knots, sums, acceptance = _update_knots(stream, model, state, series, sums, forms)
    data = stored(stacked(series.form(knot_times(model, knots), sums, state)))
    labels = _draw_labels(stream, state.labels, data, classes)
    noise = stored(stream.normal((len(state.slopes), n, 1))[..., 0])
    slopes = stored(draw_coefficients(stored(data + forms[:, labels]), noise))
    slopes = shift_classes(stream, model.family, labels, slopes, data, forms)
    state = state._replace(labels=labels, slopes=slopes, knots=knots)
    return state, MoveInfo(acceptance, classes.overflow)


def _series(model: GrowthModel, state: GrowthState) -> Series:
    """The visits that are not outliers, less the effects and the intercepts' mean."""
    mean = state.effects[0]
    if state.coupling is not None:
        mean -= add_up(state.coupling * model.family.mean.astype(mean.dtype))
    value = model.value - fixed_part(model, state.effects) - mean
    kept = model.present if state.kept is None else state.kept
    return Series.of(model.time, value, kept, model.later)


def _update_knots(
    stream: Stream,
    model: GrowthModel,
    state: GrowthState,
    series: Series,
    sums: Sums,
    forms: Array,
) -> tuple[Array, Sums, Array]:
    """A Metropolis step that wraps round each knot's interval, each knot at a random step size."""
    (count, n), own = state.knots.shape, stored(forms[:, state.labels])

    def log_density(knots: Array, sums: Sums) -> Array:
        data = series.form(knot_times(model, knots), sums, state)
        return log_evidence(data, own) + log_product(gaps(knots))

    u, interval = 2 * stream.uniform((count, n, 1))[..., 0] - 1, lead(np.arange(count), state.knots)
    place = state.knots * count - interval + u * jnp.abs(u) / 2
    knots = stored((interval + place - jnp.floor(place)) / count)
    old, new = (state.knots, sums), (knots, series.sums(knot_times(model, knots)))
    accepted = accepts(log_density(*new) - log_density(*old), stream.uniform((n, 1))[:, 0])
    knots, sums = jax.tree.map(lambda a, b: stored(jnp.where(accepted, a, b)), new, old)
    return knots, sums, accepted.sum() / n


def _draw_labels(stream: Stream, labels: Array, data: Array, classes: Components) -> Array:
    """A Gibbs step among the heavy classes and atoms, for the subjects of those."""

    def log_chance(k: Array, form: Array, log_weight: Array) -> Array:
        return log_evidence(data, form) + log_weight

    forms, log_weights, top, _ = classes
    logits = jnp.zeros((len(log_weights), len(labels)), data.dtype)
    logits = slots.map_slots(log_chance, top, logits, forms.T, log_weights)
    chosen = slots.choose_slot(logits, stream.uniform((len(labels), 1))[:, 0], top)[0]
    return stored(jnp.where(log_weights[labels] > OFF / 2, chosen, labels))
