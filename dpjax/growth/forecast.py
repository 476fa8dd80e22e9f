"""The posterior of a new subject given a fit, by importance sampling over classes and knots."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from dpjax.core.curves import gaps
from dpjax.core.device import round_up
from dpjax.families import host
from dpjax.families.gaussian import Gaussian
from dpjax.growth import subjects

_PIECE = 2_048
_CANDIDATES = 2**16


class Choices(NamedTuple):
    """The classes of many draws, along the last axis, in working units."""

    stats: np.ndarray
    weights: np.ndarray
    draw: np.ndarray
    scalars: np.ndarray  #: μ, τ² and σ² in each class's draw


class Candidates(NamedTuple):
    """Weighted draws of a new subject."""

    weights: np.ndarray
    classes: np.ndarray
    knots: np.ndarray  #: (J, m)
    coefficients: np.ndarray  #: (J + 2, m)


@host.compiled
def _condition(
    family: Gaussian,
    time: Array,
    present: Array,
    value: Array,
    natural: Array,
    scalars: Array,
    knots: Array,
    noise: Array,
) -> tuple[Array, Array]:
    mean, spread, error = scalars
    value -= mean * present[:, None]
    data = subjects.data_form(time[:, None], value, present[:, None], knots) / error
    form = data + subjects.prior_form(natural, spread)
    theta = subjects.draw_coefficients(form, noise)
    return subjects.log_evidence(form), theta.at[0].add(mean)


def new_subject(
    family: Gaussian, classes: Choices, fixed_knots: Any, time: np.ndarray, values: np.ndarray
) -> Candidates:
    """`values` is (visits, classes): what is left of the measurements after each draw's effects."""
    rng, count, size = np.random.default_rng(0), len(classes.weights), len(family.mean) - 1
    index = np.tile(np.arange(count), max(_CANDIDATES // count, 1) if fixed_knots is None else 4)
    log_weights = np.log(classes.weights[index])
    if fixed_knots is None:
        knots = (np.arange(size)[:, None] + rng.random((size, len(index)))) / size
        log_weights += np.log(gaps(knots)).sum(0)
    else:
        knots = np.repeat(fixed_knots[:, None], len(index), 1)
    natural = host.draw(family, classes.stats, rng)[1]
    scalars, padding = classes.scalars, (0, round_up(len(time), 8) - len(time))
    visits = np.pad(time, padding), np.pad(np.ones(len(time)), padding)
    values, noise = np.pad(values, (padding, (0, 0))), rng.standard_normal((size + 2, len(index)))
    parts = []
    for piece in host.pieces(np.arange(len(index)), _PIECE):
        own = piece.astype(int)
        shared = (array[:, index[own]] for array in (values, natural, scalars))
        parts.append(_condition(family, *visits, *shared, knots[:, own], noise[:, own]))
    evidence, coefficients = (
        np.concatenate(p, -1)[..., : len(index)] for p in zip(*parts, strict=True)
    )
    log_weights += evidence - (np.log(scalars[1]) + len(time) * np.log(scalars[2]))[index] / 2
    weights = np.exp(log_weights - log_weights.max())
    return Candidates(weights / weights.sum(), index, knots, coefficients)
