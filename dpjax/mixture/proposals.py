"""For each row, a law of its latent cells that is near their posterior and has a known density.

A cell is mapped from its interval to the line. There it is a linear function of logistic noise,
with the moments of the fit's draws. So a narrow rounding cell gets a uniform law.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.columns.intervals import Intervals
from dpjax.core.linalg import add_up, sum_rows
from dpjax.core.special import log

_LOGISTIC_SD = math.pi / 3**0.5
_MOST_CORRELATED = 24  #: cells in a row; more are taken as independent


class Proposals(NamedTuple):
    """Rows come first. Each has as many places for cells as the fullest row needs."""

    places: Any  #: (n, d): the place of each column's cell, or −1
    used: Any  #: (n, places)
    low: Any
    high: Any
    centre: Any
    scale: Any
    root: Any  #: (n, places, places): of the correlations; or None
    log_volume: Any  #: (n,): of the map from the noise to the line

    @classmethod
    def fitted(cls, latent: Intervals, draws: np.ndarray) -> "Proposals":
        """From (draw, cell) values. What their noise could explain is left out."""
        is_latent, count = latent.is_latent, len(draws)
        used = np.arange(is_latent.sum(1).max()) < is_latent.sum(1, keepdims=True)
        low, high = np.zeros(used.shape), np.ones(used.shape)
        low[used], high[used] = latent.at(is_latent)
        line = np.zeros((count, *used.shape))
        line[:, used] = _to_line(draws, low[used], high[used])
        centre, sd = line.mean(0), line.std(0)
        sd = np.where(sd > 0, sd, _LOGISTIC_SD)
        root = _correlation_root((line - centre) / sd, used)
        narrow, log_scale = np.isfinite(high - low), np.log(sd / _LOGISTIC_SD)
        centre = np.where(narrow, _shrunk(centre, sd**2 / count), centre)
        log_scale = np.where(narrow, _shrunk(log_scale, 1 / count), log_scale + 0.1)
        log_diagonal = 0 if root is None else np.log(root.diagonal(0, 1, 2))
        log_volume = ((log_scale + log_diagonal) * used).sum(1)
        places = np.where(is_latent, is_latent.cumsum(1) - 1, -1).astype(np.int32)
        return cls(places, used, low, high, centre, np.exp(log_scale), root, log_volume)

    def placed(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(draw, cell) values as (n, places, draw), and their (n, draw) log densities."""
        values = np.full((*self.used.shape, len(draws)), 0.5)
        values[self.used] = draws.T
        low, high = self.low[..., None], self.high[..., None]
        noise = (_to_line(values, low, high) - self.centre[..., None]) / self.scale[..., None]
        noise = noise if self.root is None else np.linalg.solve(self.root, noise)
        logs = -np.abs(noise) - 2 * np.log1p(np.exp(-np.abs(noise)))
        logs -= np.log(_slope(values, low, high, np))
        return values, (logs * self.used[..., None]).sum(1) - self.log_volume[:, None]

    def draw(self, uniform: Array) -> tuple[Array, Array]:
        """Of one row's law, from (places, lanes) uniform numbers: values, and their log density."""
        low, high, noise = self.low[:, None], self.high[:, None], log(uniform / (1 - uniform))
        if self.root is not None:
            noise = sum_rows(lambda column, own: column[:, None] * own, self.root.T, noise)
        line = self.centre[:, None] + self.scale[:, None] * noise
        odds, has_low, has_high = jnp.exp(line.clip(-200, 200)), low > -np.inf, high < np.inf
        between = jnp.where(has_high, low + (high - low) * (odds / (1 + odds)), low + odds)
        values = jnp.where(has_low, between, jnp.where(has_high, high - 1 / odds, line))
        logs = log(uniform * (1 - uniform) / _slope(values, low, high, jnp))
        return values, add_up(jnp.where(self.used[:, None], logs, 0)) - self.log_volume


def _gaps(values: Any, low: Any, high: Any, xp: Any) -> tuple[Any, Any, Any]:
    """From a value to each end of its interval, and between the ends; 1 where that is infinite."""
    lengths = values - low, high - values, high - low
    below, above, width = (xp.where(own < np.inf, own, 1) for own in lengths)
    return xp.maximum(below, 1e-12 * width), xp.maximum(above, 1e-12 * width), width


def _to_line(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    below, above, _ = _gaps(values, low, high, np)
    return np.where(np.isinf(low) & np.isinf(high), values, np.log(below / above))


def _slope(values: Any, low: Any, high: Any, xp: Any) -> Any:
    """The derivative of a value by its point on the line."""
    below, above, width = _gaps(values, low, high, xp)
    return below * above / width


def _shrunk(estimate: np.ndarray, variance: Any) -> np.ndarray:
    return np.asarray(estimate * np.maximum(1 - 4 * variance / (estimate**2 + 1e-300), 0))


def _correlation_root(scores: np.ndarray, used: np.ndarray) -> np.ndarray | None:
    """From (draw, n, places) standard scores, with each row's correlations shrunk together."""
    count, _, size = scores.shape
    if not 1 < size <= _MOST_CORRELATED:
        return None
    scores, eye, cells = np.moveaxis(scores, 0, -1), np.eye(size), used.sum(1)
    apart = scores @ scores.mT / count * (1 - eye)
    noise = 2 * cells * (cells - 1) / count / (np.square(apart).sum((1, 2)) + 1e-300)
    return np.linalg.cholesky(eye + apart * np.clip(1 - noise, 0, 0.99)[:, None, None])
