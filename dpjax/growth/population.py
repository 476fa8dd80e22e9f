"""The updates of what all subjects share, of the intercepts, and of which visits are outliers."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from dpjax.core.curves import curve
from dpjax.core.fusion import stored
from dpjax.core.linalg import Factor, add_up, lead, packed_outer, sum_last, sum_rows
from dpjax.core.metropolis import Proposal, metropolis
from dpjax.core.random import Stream
from dpjax.growth.layout import by_column, by_subject
from dpjax.growth.state import GrowthModel, GrowthState, fixed_part, knot_times
from dpjax.samplers.kernel import MoveInfo

_SPREAD_STEPS = 3
_HARDLY_ANY = 1e-12  #: the visits of a subject that has only outliers


class _Regression(NamedTuple):
    """Residuals on (1, covariates, and any slopes), between subjects and within them."""

    counts: Array
    means: Array
    design_means: Array
    scatter: Any = None  #: packed
    cross: Any = None


def update_population(
    stream: Stream, model: GrowthModel, state: GrowthState
) -> tuple[GrowthState, MoveInfo]:
    """Given slopes and knots. μ, the effects, γ and τ are drawn with the intercepts integrated out.

    The acceptance is that of τ.
    """
    n, later = len(state.labels), model.later
    knots = by_column(knot_times(model, state.knots), later)
    slopes = by_column(state.slopes, later)
    level = slopes[-1] * model.present if state.by_level else 0.0
    residual = stored(model.value - curve(model.time, level, slopes[: len(knots) + 1], knots))
    sums, size = _regression(model, state, residual), len(state.effects)

    coefficients = _draw_coefficients(stream, model, state, sums)
    terms = lead(coefficients, sums.design_means) * sums.design_means
    offsets, effects = stored(sums.means - add_up(terms)), coefficients[:size]
    errors = state.noise_variance / sums.counts  # the variance of each subject's mean
    spread, acceptance = state.intercept_variance, jnp.ones(())
    if not state.by_level:
        spread, acceptance = _update_spread(stream, spread, offsets, errors, model.intercept_scale)
    variance = 1 / (1 / spread + 1 / errors)
    deviations = variance * offsets / errors + jnp.sqrt(variance) * stream.normal((n, 1))[:, 0]
    if state.coupling is not None:
        state = state._replace(coupling=coefficients[size:])
        deviations += add_up(terms[size:])
    intercepts = stored(effects[0] + deviations)

    residual -= fixed_part(model, effects) + by_column(intercepts, later) * model.present
    squares = sum_last(add_up(list(_kept(state, residual) ** 2)))
    noise = _draw_noise(stream, model, state.noise_variance, squares, sum_last(sums.counts))
    if model.outliers is not None:
        chance = model.outliers.chance(model.value, residual, noise)
        usual = stream.uniform((*chance.shape, 1))[..., 0] > chance
        state = state._replace(kept=jnp.where(usual, model.present, 0))
    state = state._replace(
        intercepts=intercepts, effects=effects, intercept_variance=spread, noise_variance=noise
    )
    return state, MoveInfo(acceptance, jnp.array(False))


def _kept(state: GrowthState, grid: Array) -> Array:
    return grid if state.kept is None else grid * state.kept


def _regression(model: GrowthModel, state: GrowthState, residual: Array) -> _Regression:
    """The sums over the visits that are kept."""

    def totals(grids: Array) -> Array:
        return by_subject(add_up(list(grids.swapaxes(0, 1))), model.later)

    counts, design, residual = model.counts, model.design_means, _kept(state, residual)
    if state.kept is not None:
        counts = stored(jnp.maximum(totals(state.kept[None])[0], _HARDLY_ANY))
    means, within = stored(totals(residual[None])[0] / counts), []
    if model.covariates is not None:
        scatter = model.design_scatter
        cross = sum_last(add_up(list((model.covariates * residual).swapaxes(0, 1))))
        cross = jnp.pad(cross, (1, 0))
        if state.kept is not None:  # the covariates are centred on the means of all visits
            x = stored(jnp.pad(model.covariates * state.kept, ((1, 0), (0, 0), (0, 0))))
            moved = stored(totals(x) / counts)
            scatter = sum_last(sum_rows(packed_outer, x.swapaxes(0, 1)))
            scatter -= sum_last(packed_outer(moved) * counts)
            cross, design = cross - sum_last(moved * (counts * means)), design + moved
        within = [scatter, cross]
    if state.coupling is not None:
        centred = state.slopes - lead(model.family.mean, state.slopes)
        design = stored(jnp.concatenate([design, centred]))
    return _Regression(counts, means, design, *within)


def _draw_coefficients(
    stream: Stream, model: GrowthModel, state: GrowthState, sums: _Regression
) -> Array:
    """μ, the effects and γ, by generalised least squares."""
    weight = 1 / (state.intercept_variance + state.noise_variance / sums.counts)
    precision = model.prior_precision + sum_last(packed_outer(sums.design_means) * weight)
    shift = model.prior_shift + sum_last(sums.design_means * (weight * sums.means))
    if sums.scatter is not None:
        scatter = jnp.pad(sums.scatter, (0, len(precision) - len(sums.scatter)))
        precision += scatter / state.noise_variance
        shift += jnp.pad(sums.cross, (0, len(shift) - len(sums.cross))) / state.noise_variance
    return Factor(precision).solve(shift, stream.normal((len(shift), 1))[:, 0])


def _draw_noise(
    stream: Stream, model: GrowthModel, variance: Array, squares: Array, count: Array
) -> Array:
    """A half-Cauchy σ is inverse-gamma in σ², given an exponential auxiliary rate."""
    rate = -jnp.log(stream.uniform((1,))[0]) / (1 / variance + model.noise_scale**-2)
    gamma = jnp.exp(stream.log_gamma((count[None] + 1) / 2)[0])
    return (rate + squares / 2) / gamma


def _update_spread(
    stream: Stream, variance: Array, offsets: Array, errors: Array, scale: Array
) -> tuple[Array, Array]:
    """Metropolis steps on log τ², for offsets ~ N(0, τ² + errors): steps from wide to narrow."""
    narrow = min(4 / len(offsets) ** 0.5, 2.0)

    def propose(rng: Stream, trip: Array, old: Array) -> Proposal:
        u = rng.uniform((2, 1))[:, 0]
        move = (2 * u[0] - 1) * jnp.where(trip == 0, 3.0, narrow).astype(old.dtype)
        new = old * jnp.exp(move)
        before, after = old + errors, new + errors
        likelihood = sum_last(offsets**2 * (1 / before - 1 / after) - jnp.log(after / before)) / 2
        prior = move / 2 + jnp.log((scale**2 + old) / (scale**2 + new))
        return Proposal(new, likelihood + prior, u[1])

    variance, count = metropolis(stream.split(), propose, variance, _SPREAD_STEPS)
    return variance, count / _SPREAD_STEPS
