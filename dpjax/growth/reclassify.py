"""The rounds of a sweep: the classes, and then each subject's knots, class and slopes.

Knots and class are drawn together, with the curve integrated out. A subject can often be explained
by one class with early knots or by another with late ones, and by nothing in between. Changing one
at a time, it would keep to either for thousands of sweeps, and hold the classes where they are.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.curves import gaps
from dpjax.core.fusion import stored
from dpjax.core.linalg import add_up, lead, log_product
from dpjax.core.random import Stream
from dpjax.growth.components import Components, by_label, draw_components
from dpjax.growth.shift import shift_classes
from dpjax.growth.state import GrowthModel, GrowthState, fixed_part, knot_times
from dpjax.growth.subjects import Series, draw_coefficients, log_evidence
from dpjax.process.prior import OFF
from dpjax.samplers import slots
from dpjax.samplers.kernel import MoveInfo
from dpjax.samplers.labels import renumbered

_ROUNDS = 3


class _Progress(NamedTuple):
    """What one round hands to the next."""

    state: GrowthState
    data: Array  #: the subjects' forms at their knots
    room: Array  #: (slots, choices of knots × n), to write logits over
    info: MoveInfo


def reclassify(
    stream: Stream, model: GrowthModel, state: GrowthState, capacity: int, random_knots: bool
) -> tuple[GrowthState, MoveInfo]:
    """All rounds, which leave the intercepts stale. The acceptance is that of the knots."""
    n, series, rounds = len(state.labels), _series(model, state), stream.split()

    def data_form(knots: Array) -> Array:
        return series.form(knot_times(model, knots), state)

    def one_round(trip: Array, progress: _Progress) -> _Progress:
        (state, data, room, info), stream = progress, rounds.fold(trip)
        classes, knots = draw_components(stream, model, state, capacity), state.knots
        choices = [(knots, data)]
        if random_knots:
            choices.append((other := _other_knots(stream, knots), data_form(other)))
        labels, moved, room = _choose(stream, state.labels, choices, classes, room)
        if random_knots:
            knots, data = (stored(jnp.where(moved, b, a)) for a, b in zip(*choices, strict=True))
        noise = stored(stream.normal((len(state.slopes), n, 1))[..., 0])
        slopes = stored(draw_coefficients(data + by_label(classes.forms, labels), noise))
        slopes = shift_classes(stream, model.family, labels, slopes, data, classes.forms)
        labels, count, _ = renumbered(labels[:, None], capacity)
        state = state._replace(labels=labels[:, 0], num_clusters=count[0], slopes=slopes)
        share = moved.sum().astype(jnp.float32) / (n * _ROUNDS)
        info = MoveInfo(info.acceptance + share, info.overflow | classes.overflow)
        return _Progress(state._replace(knots=knots), data, room, info)

    room = jnp.zeros((capacity, (1 + random_knots) * n), model.time.dtype)
    idle = MoveInfo(jnp.float32(0), jnp.array(False))
    end = lax.fori_loop(0, _ROUNDS, one_round, _Progress(state, data_form(state.knots), room, idle))
    return end.state, end.info


def _series(model: GrowthModel, state: GrowthState) -> Series:
    """The visits that are not outliers, less the effects and the intercepts' mean."""
    mean = state.effects[0]
    if state.coupling is not None:
        mean -= add_up(state.coupling * model.family.mean.astype(mean.dtype))
    value = model.value - fixed_part(model, state.effects) - mean
    kept = model.present if state.kept is None else state.kept
    return Series.of(model.time, value, kept, model.later)


def _other_knots(stream: Stream, knots: Array) -> Array:
    """A symmetric step that wraps round each knot's interval, and is more often short than long."""
    count, interval = len(knots), lead(np.arange(len(knots)), knots)
    u = 2 * stream.uniform((*knots.shape, 1))[..., 0] - 1
    place = knots * count - interval + u * jnp.abs(u) / 2
    return stored((interval + place - jnp.floor(place)) / count)


def _choose(
    stream: Stream,
    labels: Array,
    choices: list[tuple[Array, Array]],
    classes: Components,
    room: Array,
) -> tuple[Array, Array, Array]:
    """A Gibbs step among the heavy atoms and the `choices` of (knots, form), for their subjects.

    Returns the labels, whether the second choice was taken, and the spent `room`.
    """
    (forms, log_weights, top, _), count, n = classes, len(choices), len(labels)
    knots, data = (stored(jnp.concatenate(own, 1)) for own in zip(*choices, strict=True))
    priors = stored(log_product(gaps(knots))) if count > 1 else 0

    def log_chance(k: Array, form: Array, log_weight: Array) -> Array:
        return log_evidence(data, form) + log_weight + priors

    logits = slots.map_slots(log_chance, top, room, forms.T, log_weights).reshape(-1, n)
    chosen, spent = slots.choose_slot(logits, stream.uniform((n, 1))[:, 0], count * top)
    chosen = stored(jnp.where(log_weights[labels] > OFF / 2, chosen, count * labels))
    return stored(chosen // count), stored(chosen % count) > 0, spent.reshape(room.shape)
