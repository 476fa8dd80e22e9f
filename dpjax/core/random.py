"""Random numbers for many chains at once, addressed by position instead of drawn in sequence.

A number is the Philox-2x32-10 hash (Salmon et al. 2011) of the chain, the sweep, the place in the
program and the position in the array. So it does not depend on which chains share a batch or on
how many cluster slots there are, and a stretch that is redone with more slots repeats itself
exactly. It is plain elementwise arithmetic, which fuses into the loop that uses it.
"""

import functools
import hashlib
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core import forks
from dpjax.core.device import is_wide
from dpjax.core.fusion import launched, stored
from dpjax.core.special import log

_MULTIPLIER = np.uint32(0xD256D193)
_GOLDEN = 0x9E3779B9
_GAMMA_TRIES = 10  # on an accelerator; each succeeds with probability above 0.95


@jax.jit
def philox(key: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """Two random 32-bit words from a 32-bit key and a two-word counter."""
    key, left, right = jnp.broadcast_arrays(key, left, right)
    for step in range(10):
        round_key = lax.add(key, np.uint32(step * _GOLDEN % 2**32))
        high = lax.bitwise_xor(lax.mulhi(_MULTIPLIER, left), lax.bitwise_xor(right, round_key))
        left, right = high, lax.mul(_MULTIPLIER, left)
    return left, right


def threefry(key: Array, position: Array, rounds: int = 13) -> tuple[Array, Array]:
    """Two random words from a two-word key and a position, at half the cost of `philox`.

    13 rounds are the fewest for which the authors know of no flaw, so it serves only the urns,
    whose keys are unrelated and whose time goes mostly on random numbers.
    """
    schedule = (key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    left, right = position + key[0], key[1]
    for step in range(rounds):
        turn = (13, 15, 26, 6, 17, 29, 16, 24)[step % 8]
        left += right
        right = ((right << np.uint32(turn)) | (right >> np.uint32(32 - turn))) ^ left
        if step % 4 == 3:
            count = step // 4 + 1
            left += schedule[count % 3]
            right += schedule[(count + 1) % 3] + np.uint32(count)
    return left, right


class Noise(Protocol):
    """What a family may use to draw its parameters."""

    def normal(self, shape: tuple[int, ...]) -> Array:
        """Standard normal variates."""

    def log_gamma(self, concentration: Array) -> Array:
        """Logarithms of unit-rate gamma variates, which stay finite at tiny shapes."""


class Stream:
    """One random stream for each lane. Every draw has the lanes on its last axis.

    Each call uses a new place in the program, counted while tracing. A loop body is traced once,
    so inside one use ``fold(i)``, or draw from a ``split()`` stream with ``uniform_at``.
    """

    def __init__(self, words: Any, dtype: Any = jnp.float32) -> None:
        self.words = (words[0], words[1])
        self.dtype = dtype
        self._calls = 0

    def split(self, dtype: Any = None) -> "Stream":
        """An independent stream."""
        self._calls += 1
        key = self.words[0] * np.uint32(0x2C9277B5) + np.uint32(self._calls * _GOLDEN % 2**32)
        return Stream((key, self.words[1]), dtype or self.dtype)

    def fold(self, index: Any) -> "Stream":
        """An independent stream for trip `index` of a loop."""
        key, counter = self.split().words
        return Stream((key + jnp.asarray(index).astype(jnp.uint32), counter), self.dtype)

    def at_sweep(self, sweep: Any) -> "Stream":
        """The stream of one sweep of a chain."""
        key, counter = self.words
        return Stream((key, counter + jnp.asarray(sweep).astype(jnp.uint32)), self.dtype)

    def bits_at(self, position: Any) -> tuple[Array, Array]:
        """The 64 bits at `position`, which broadcasts against the lanes."""
        return philox(*self.words, jnp.asarray(position).astype(jnp.uint32))

    def uniform_at(self, position: Any) -> Array:
        """The uniform at `position`, in (0, 1), with steps of 2**-32 near zero."""
        unit = (self.bits_at(position)[0].astype(self.dtype) + 0.5) * 2.0**-32
        return stored(jnp.minimum(unit, 1 - float(jnp.finfo(self.dtype).epsneg)))

    def uniform(self, shape: tuple[int, ...]) -> Array:
        """Uniform variates. Lengthening the axis before the lanes leaves earlier entries alone."""
        position, stride = jnp.zeros((), jnp.uint32), 1
        for axis, size in enumerate(shape[:-1]):
            position += lax.broadcasted_iota(jnp.uint32, shape, axis) * np.uint32(stride)
            stride *= size
        return jnp.broadcast_to(self.split().uniform_at(position), shape)

    def below(self, bound: Any) -> Array:
        """One integer in [0, `bound`) for each lane."""
        whole, _ = scale_bits(*self.split().bits_at(0), jnp.asarray(bound).astype(jnp.uint32))
        return stored(whole.astype(jnp.int32))

    def normal(self, shape: tuple[int, ...]) -> Array:
        """Standard normal variates, with the resolution of float32.

        JAX cannot lower a float64 `erf_inv` into a user's program that has x64 off.
        """
        edge = 1 - 2.0**-24
        signed = jnp.clip(2 * self.uniform(shape) - 1, -edge, edge).astype(jnp.float32)
        return (2**0.5 * lax.erf_inv(signed)).astype(self.dtype)

    def log_gamma(self, concentration: Array) -> Array:
        """Logarithms of unit-rate gamma variates (Marsaglia & Tsang 2000)."""
        shape, tries = concentration.shape, self.split(jnp.float32)
        d = concentration.astype(self.dtype) + 2 / 3  # draw at shape + 1, then step down
        rough = d.astype(jnp.float32)  # enough for log(variate / d), which shrinks as d grows

        def attempt(count: Any) -> Array:
            """log(variate / d), or NaN where it is rejected."""
            stream = tries.fold(count)
            x = stream.normal(shape)
            step = x * lax.rsqrt(9 * rough)
            log_v = 3 * jnp.log1p(step)
            excess = step * (3 + step * (3 + step))  # v - 1
            accept = jnp.log(stream.uniform(shape)) < x * x / 2 + rough * (log_v - excess)
            return jnp.where(accept, log_v, jnp.nan)

        def first(earlier: Array, later: Array) -> Array:
            return jnp.where(jnp.isnan(earlier), later, earlier)

        if is_wide():
            log_v = functools.reduce(first, launched(jax.vmap(attempt)(np.arange(_GAMMA_TRIES))))
        else:
            log_v = lax.while_loop(
                lambda s: (s[0] < 64) & jnp.isnan(s[1]).any(),
                lambda s: (s[0] + 1, first(s[1], attempt(s[0]))),
                (0, jnp.full_like(rough, jnp.nan)),
            )[1]
        step_down = jnp.log(tries.uniform(shape)) / concentration.astype(self.dtype)
        return log(d) + jnp.where(jnp.isnan(log_v), 0, log_v) + step_down


def scale_bits(high: Array, low: Array, bound: Any) -> tuple[Array, Array]:
    """Multiply a 64-bit uniform by `bound`: the whole part, and the fraction as a float32."""
    bound = jnp.broadcast_to(bound, high.shape)
    partial = high * bound
    fraction = partial + lax.mulhi(low, bound)
    whole = lax.mulhi(high, bound) + (fraction < partial)
    fine = (low * bound).astype(jnp.float32) * 2.0**-64
    return whole, fraction.astype(jnp.float32) * 2.0**-32 + fine


def stream_of(key: Array, lanes: int = 1) -> Stream:
    """A stream from a JAX key, which may be traced."""
    return Stream(jax.random.bits(key, (lanes, 2), jnp.uint32).T)


def key_words(key: Array) -> tuple[int, ...]:
    """The integers in a concrete JAX key."""
    forks.refuse()
    try:
        words = np.asarray(jax.random.key_data(key))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"the first argument must be a JAX key such as jax.random.key(0), not {key!r:.60}"
        ) from error
    if words.ndim != 1:
        raise ValueError(f"expected one key, got an array of keys of shape {words.shape[:-1]}")
    return tuple(int(word) for word in words)


def generator(seed: tuple[int, ...], *names: Any) -> np.random.Generator:
    """A host generator that depends only on `seed` and on the `names` (numbers or text)."""
    digest = hashlib.blake2b(repr((seed, names)).encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest, "little"))


def lane_words(generators: list[np.random.Generator]) -> np.ndarray:
    """The (2, lanes) words of a `Stream`, one lane from each generator."""
    return np.stack([rng.integers(2**32, size=2, dtype=np.uint32) for rng in generators], -1)
