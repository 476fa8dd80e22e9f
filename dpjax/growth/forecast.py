"""The posterior of a new subject given a fit, by importance sampling.

A candidate is a class of one draw, with knots. A Kalman filter takes it through the visits, and at
each draws whether it is an outlier.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.columns.whitener import root_and_mean
from dpjax.core.curves import gaps, placed
from dpjax.core.device import in_float64, round_up, row, tuned_jit
from dpjax.core.linalg import add_up
from dpjax.families import host
from dpjax.families.gaussian import Gaussian
from dpjax.growth import subjects
from dpjax.growth.outliers import Outliers

_PIECE = 2_048
_RESAMPLED = 4_000


class Shared(NamedTuple):
    """What all subjects share, in working units. Draws are along the last axis."""

    family: Gaussian
    outliers: Outliers | None
    fixed_knots: np.ndarray | None
    edges: np.ndarray | None  #: as `placed` takes them
    mean: np.ndarray  #: μ, less γ times the base's mean
    spread: np.ndarray  #: τ²
    noise: np.ndarray  #: σ²
    coupling: np.ndarray  #: γ

    def measured(self, curves: np.ndarray, draw: np.ndarray) -> np.ndarray:
        """Measurements of (times, m) `curves` of these draws, with their share of outliers."""
        rng = np.random.default_rng(0)
        values = rng.normal(curves, np.sqrt(self.noise[draw]))
        if self.outliers is not None:
            wild = self.outliers.typical(round(self.outliers.rate * len(draw)))
            values[:, rng.choice(len(draw), len(wild), replace=False)] = wild
        return values


class Choices(NamedTuple):
    """The classes that a new subject may join in many draws, along the last axis."""

    stats: np.ndarray
    weights: np.ndarray
    draw: np.ndarray


class History(NamedTuple):
    """One subject's visits, in working units."""

    time: np.ndarray
    value: np.ndarray
    effects: np.ndarray  #: (visits, draws): of its covariates


@in_float64
@tuned_jit
def _filter(
    outliers: Outliers | None, count: Array, visits: Any, own: Any, mean: Array, cover: Array
) -> tuple[Array, Array, Array]:
    """The log weight that `count` visits give each candidate, and θ's mean and covariance."""
    knots, coupling, noise = own

    def step(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        (total, mean, cover), (time, value, effect, uniform) = state, (row(a, j) for a in visits)
        by_level = len(mean) > len(knots) + 2
        x = subjects.regressors(time, jnp.ones_like(noise), knots, coupling, by_level)
        shared = add_up(cover[i] * x[i] for i in range(len(x)))
        variance = jnp.maximum(add_up(shared[i] * x[i] for i in range(len(x))), 0) + noise
        residual = value - effect - add_up(mean[i] * x[i] for i in range(len(x)))
        gain = shared / variance
        if outliers is None:
            total -= (residual**2 / variance + jnp.log(2 * math.pi * variance)) / 2
        else:
            chance = outliers.chance(value, residual, variance)
            total += jnp.log(outliers.density(value) / chance)
            gain = jnp.where(uniform < chance, 0, gain)
        return total, mean + gain * residual, cover - gain[:, None] * shared

    return lax.fori_loop(0, count, step, (jnp.zeros_like(noise), mean, cover))


@dataclasses.dataclass
class Candidates:
    """About `size` of them, drawn once and then weighed for any number of subjects."""

    shared: Shared
    choices: Choices
    size: int = 2**16
    seed: Any = 0

    def __post_init__(self) -> None:
        shared, (stats, weights, draw) = self.shared, self.choices
        rng, count = np.random.default_rng(self.seed), len(shared.coupling) - 1
        copies = max(self.size // len(draw), 1) if shared.fixed_knots is None else 4
        self.classes = np.tile(np.arange(len(draw)), copies)
        self.draw = draw[self.classes]
        if shared.fixed_knots is None:
            knots = (np.arange(count)[:, None] + rng.random((count, len(self.draw)))) / count
            density = np.prod(gaps(knots), 0)
            self._knots = placed(knots, shared.edges)
        else:
            density = np.ones(len(self.draw))
            self._knots = np.repeat(shared.fixed_knots[:, None], len(self.draw), 1)
        #: A draw's weights add up to about the total of its classes'.
        self._log_prior = np.log(weights[self.classes] * density / density.mean() / copies)
        root, mean = root_and_mean(host.draw(shared.family, stats, rng)[0])
        self._mean = np.vstack([shared.mean[draw], mean.T])
        self._cover = np.pad((root @ root.mT).T, ((1, 0), (1, 0), (0, 0)))
        self._cover[0, 0] = shared.spread[draw]
        self._normals = rng.standard_normal((len(self._mean), len(self.draw)))
        self._seed = rng.integers(2**62)

    def log_weights(self, history: History) -> np.ndarray:
        """For each candidate, log p(it, the visits)."""
        return self._log_prior + self._filtered(history, np.arange(len(self.draw)), 1)[0]

    def weights(self, history: History) -> np.ndarray:
        """Each candidate's posterior probability."""
        logs = self.log_weights(history)
        weights = np.exp(logs - logs.max())
        return np.asarray(weights / weights.sum())

    def curves(self, history: History, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(times, m) draws of the subject's curve without effects, and the fit's draw of each."""
        shares = (np.arange(_RESAMPLED) + 0.5) / _RESAMPLED
        pick = np.searchsorted(self.weights(history).cumsum()[:-1], shares)
        _, mean, cover = self._filtered(history, pick, 3)
        theta, draw = mean + _deviations(cover, self._normals[:, pick]), self.draw[pick]
        knots, coupling = self._knots[:, pick], self.shared.coupling[:, draw]
        one = np.ones((len(times), 1))
        x = subjects.regressors(times[:, None], one, knots, coupling, len(theta) > len(knots) + 2)
        return np.sum([part * own for part, own in zip(x, theta, strict=True)], 0), draw

    def _filtered(self, history: History, which: np.ndarray, wanted: int) -> list[np.ndarray]:
        """The first `wanted` results of `_filter`, for `which` candidates."""
        shared, count, parts = self.shared, len(history.time), []
        padding = (0, round_up(count, 8) - count)
        time, value = np.pad(history.time, padding), np.pad(history.value, padding)
        effects = np.pad(history.effects, (padding, (0, 0)))
        rng = np.random.default_rng(self._seed)
        uniforms = rng.random((count, len(self.draw)), np.float32)
        for piece in host.pieces(which, _PIECE):
            own = piece.astype(int)
            draw, classes = self.draw[own], self.classes[own]
            visits = time, value, effects.take(draw, 1), np.pad(uniforms[:, own], (padding, (0, 0)))
            fixed = self._knots.take(own, 1), shared.coupling.take(draw, 1), shared.noise[draw]
            prior = self._mean.take(classes, 1), self._cover.take(classes, 2)
            found = _filter(shared.outliers, count, visits, fixed, *prior)
            parts.append([np.asarray(part) for part in found[:wanted]])
        return [np.concatenate(part, -1)[..., : len(which)] for part in zip(*parts, strict=True)]


def _deviations(cover: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Gaussian draws with (d, d, m) covariances, which rounding may have left singular."""
    found = np.zeros_like(normals)
    for j in reversed(range(len(cover))):
        column = cover[j] / np.sqrt(np.where(cover[j, j] > 0, cover[j, j], np.inf))
        found, cover = found + column * normals[j], cover - column[:, None] * column
    return found
