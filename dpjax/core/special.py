"""Logarithms and gamma functions, in forms that vectorise and do not cancel."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.device import is_wide

_HALF_LOG_TWO_PI = 0.9189385332046727
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD


def log(x: Any) -> Array:
    """log x. On a CPU, XLA's own calls the C library once for each float64."""
    return _log(x, x - 1) if _lacks_vector_log(x) else jnp.log(x)


def log1p(x: Any) -> Array:
    """log(1 + x), likewise."""
    return _log(1 + x, x) if _lacks_vector_log(x) else jnp.log1p(x)


def _lacks_vector_log(x: Any) -> bool:
    return jnp.result_type(x) == jnp.float64 and jnp.size(x) >= 32 and not is_wide()


@jax.custom_jvp
@jax.jit
def _log(x: Array, less_one: Array) -> Array:
    """With x = 2ᵉ (1 + f) and s = f / (2 + f), log x = e log 2 + 2 (s + s³ / 3 + ...)."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64)
    f = jnp.where(exponent == 0, less_one, mantissa - 1)
    s, series = f / (2 + f), jnp.float64(2 / 17)
    for power in range(15, 0, -2):
        series = series * (s * s) + 2 / power
    value = exponent.astype(jnp.int32) * math.log(2) + s * series
    return jnp.where((x > 0) & (x < jnp.inf), value, less_one * jnp.inf)


_log.defjvps(lambda dx, _, x, less_one: dx / x, None)


def _shifted(x: Array) -> tuple[Array, Array]:
    """y >= 6 and Γ(y) / Γ(x)."""
    small = x < 6
    s = jnp.where(small, x, 1)
    product = s * (s + 1) * (s + 2) * (s + 3) * (s + 4) * (s + 5)
    return jnp.where(small, x + 6, x), jnp.where(small, product, 1)


def _stirling_tail(y: Array) -> Array:
    r = 1 / y
    q = r * r
    return r * (1 / 12 - q * (1 / 360 - q * (1 / 1260 - q * (1 / 1680 - q / 1188))))


@jax.jit
def log_gamma(x: Any) -> Array:
    """log Γ(x) for x > 0, to 1e-11. The general routine's reflection formula does not vectorise."""
    y, shift = _shifted(x)
    return (y - 0.5) * log(y) - y + _HALF_LOG_TWO_PI + _stirling_tail(y) - log(shift)


@jax.jit
def log_rising(a: Any, b: Any) -> Array:
    """log Γ(a + b) − log Γ(a), accurate also where a is far larger than b."""
    low, low_shift = _shifted(a)
    high, high_shift = _shifted(a + b)
    gap = jnp.where(a < 6, high - low, b)
    main = (low - 0.5) * log1p(gap / low) + gap * (log(high) - 1)
    return main + _stirling_tail(high) - _stirling_tail(low) + log(low_shift / high_shift)


def half_step_ratio_squared(a: Array) -> Array:
    """(Γ(a + ½) / Γ(a))², to 1e-8 and without a logarithm."""
    y = a + 3.75
    q = 1 / (y * y)
    series = 1 + q * (1 / 64 - q * (19 / 8192 - q * 631 / 524288))
    down = (a * (a + 1)) / ((a + 0.5) * (a + 1.5)) * ((a + 2) * (a + 3)) / ((a + 2.5) * (a + 3.5))
    return y * (series * down) ** 2
