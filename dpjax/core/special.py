"""Gamma functions of positive arguments, in forms that vectorise and do not cancel."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_HALF_LOG_TWO_PI = 0.9189385332046727


def _shifted(x: Array) -> tuple[Array, Array]:
    """y >= 6 and log(Γ(y) / Γ(x))."""
    small = x < 6
    s = jnp.where(small, x, 1)
    product = s * (s + 1) * (s + 2) * (s + 3) * (s + 4) * (s + 5)
    return jnp.where(small, x + 6, x), jnp.where(small, jnp.log(product), 0)


def _stirling_tail(y: Array) -> Array:
    r = 1 / y
    q = r * r
    return r * (1 / 12 - q * (1 / 360 - q * (1 / 1260 - q * (1 / 1680 - q / 1188))))


@jax.jit
def log_gamma(x: Any) -> Array:
    """log Γ(x) for x > 0, to 1e-11. The general routine's reflection formula does not vectorise."""
    y, shift = _shifted(x)
    return (y - 0.5) * jnp.log(y) - y + _HALF_LOG_TWO_PI + _stirling_tail(y) - shift


@jax.jit
def log_rising(a: Any, b: Any) -> Array:
    """log Γ(a + b) − log Γ(a), accurate also where a is far larger than b."""
    low, low_shift = _shifted(a)
    high, high_shift = _shifted(a + b)
    gap = jnp.where(a < 6, high - low, b)
    main = (low - 0.5) * jnp.log1p(gap / low) + gap * (jnp.log(high) - 1)
    return main + _stirling_tail(high) - _stirling_tail(low) - high_shift + low_shift


def half_step_ratio_squared(a: Array) -> Array:
    """(Γ(a + ½) / Γ(a))², to 1e-8 and without a logarithm."""
    y = a + 3.75
    q = 1 / (y * y)
    series = 1 + q * (1 / 64 - q * (19 / 8192 - q * 631 / 524288))
    down = (a * (a + 1)) / ((a + 0.5) * (a + 1.5)) * ((a + 2) * (a + 3)) / ((a + 2.5) * (a + 3.5))
    return y * (series * down) ** 2
