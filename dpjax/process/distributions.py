"""NumPyro distributions for stick-breaking weights and the Chinese restaurant partition."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import promote_shapes, validate_sample

from dpjax.core import checks
from dpjax.core.random import Noise
from dpjax.core.special import log_gamma, log_rising
from dpjax.process.forest import urn_labels
from dpjax.process.laws import log_partition_factor


class _Process(Distribution):
    """A distribution with a concentration and a discount, over vectors of one length."""

    arg_constraints: ClassVar[dict[str, Any]] = {  # type: ignore[misc]
        "concentration": constraints.positive,
        "discount": constraints.unit_interval,
    }

    def _set(self, concentration: Any, discount: Any, length: int, validate_args: Any) -> None:
        # NumPyro's own validation is off by default in some versions.
        if not checks.is_traced(concentration):
            checks.positive("concentration", concentration)
        if not checks.is_traced(discount):
            for value in checks.finite("discount", discount).ravel():
                checks.discount(value)
        concentration, discount = (
            jnp.asarray(v, float) if isinstance(v, (int, float, list)) else v
            for v in (concentration, discount)
        )
        self.concentration, self.discount = promote_shapes(concentration, discount)
        batch = lax.broadcast_shapes(jnp.shape(concentration), jnp.shape(discount))
        super().__init__(batch, (length,), validate_args=validate_args)

    def _stick_shapes(self, count: int) -> tuple[Array, Array, Array]:
        """The first `count` sticks are Beta(a, b): a, b and log B(a, b)."""
        sigma = self.discount[..., None]
        a = 1 - sigma
        b = self.concentration[..., None] + sigma * jnp.arange(1, count + 1, dtype=sigma.dtype)
        return a, b, log_gamma(a) - log_rising(b, a)


class StickScores(_Process):
    """The sticks of a truncated process, in the form to give NUTS or SVI.

    Stick k, V ~ Beta(1 − discount, b) with b = concentration + k × discount, has the score
    log(−b log(1 − V)). Scores are unconstrained and near unit scale at any concentration; for a
    Dirichlet process their law does not depend on it. There are `truncation` − 1 of them, and
    `log_weights` turns them into `truncation` log weights, which never underflow.

    Args:
        concentration: positive; an array gives a batch.
        truncation: the number of weights, at least 2.
        discount: in [0, 1); it broadcasts against `concentration`.

    >>> sticks = StickScores(1.0, 3)
    >>> halves = jnp.log(jnp.log(jnp.array([2.0, 2.0])))  # V = ½, twice
    >>> jnp.exp(sticks.log_weights(halves)).round(3).tolist()
    [0.5, 0.25, 0.25]

    Ishwaran & James (2001), Gibbs sampling methods for stick-breaking priors, JASA 96.
    """

    support = constraints.real_vector

    def __init__(
        self, concentration: Any, truncation: int, *, discount: Any = 0.0, validate_args: Any = None
    ) -> None:
        self._set(
            concentration, discount, checks.count("truncation", truncation, 2) - 1, validate_args
        )

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        a, b, _ = self._stick_shapes(self.event_shape[0])
        first, second = jax.random.split(key)
        shape = self.shape(sample_shape)
        logit = jax.random.loggamma(first, a, shape) - jax.random.loggamma(second, b, shape)
        return _score(logit, b)

    def given_sizes(self, noise: Noise, sizes: Array) -> Array:
        """Scores from their posterior, given how many rows each of the components holds."""
        a, b, _ = self._stick_shapes(len(sizes))
        later = jnp.cumsum(sizes[::-1])[::-1] - sizes
        own, rest = noise.log_gamma(jnp.stack([a + sizes, b + later]))
        return _score(own - rest, b)[:-1]

    @validate_sample
    def log_prob(self, value: Any) -> Array:
        a, b, log_beta = self._stick_shapes(self.event_shape[0])
        log_depth = value - jnp.log(b)
        return ((a - 1) * _log_stick(log_depth) - jnp.exp(value) + log_depth - log_beta).sum(-1)

    def log_weights(self, scores: Any) -> Array:
        """The log weights of these scores. The last holds all the remaining mass."""
        log_depth = scores - jnp.log(self._stick_shapes(self.event_shape[0])[1])
        padding = [(0, 0)] * (log_depth.ndim - 1)
        used = jnp.pad(jnp.cumsum(jnp.exp(log_depth), -1), [*padding, (1, 0)])
        return jnp.pad(_log_stick(log_depth), [*padding, (0, 1)]) - used


class StickBreaking(_Process):
    """The first `truncation` weights of a Dirichlet or Pitman–Yor process; they sum to 1.

    ::

        V_k ~ Beta(1 − discount, concentration + k × discount)      weight_k = V_k Π_{j<k} (1 − V_j)

    The last takes all that is left. A weight too small for its type is the smallest positive
    number. Use this to simulate, or for observed weights; as a latent variable, use `StickScores`.

    Args:
        concentration: positive; an array gives a batch.
        truncation: the number of weights, at least 2.
        discount: in [0, 1); it broadcasts against `concentration`.

    >>> StickBreaking(1.0, 4).mean.tolist()
    [0.5, 0.25, 0.125, 0.125]

    Sethuraman (1994), A constructive definition of Dirichlet priors, Statistica Sinica 4.
    """

    support = constraints.simplex

    def __init__(
        self, concentration: Any, truncation: int, *, discount: Any = 0.0, validate_args: Any = None
    ) -> None:
        self._set(concentration, discount, checks.count("truncation", truncation, 2), validate_args)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        scores = StickScores(self.concentration, self.event_shape[0], discount=self.discount)
        weights = jax.nn.softmax(scores.log_weights(scores.sample(key, sample_shape)))
        return jnp.maximum(weights, jnp.finfo(weights.dtype).tiny)

    @validate_sample
    def log_prob(self, value: Any) -> Array:
        a, b, log_beta = self._stick_shapes(self.event_shape[0] - 1)
        logs, tails = jnp.log(value), jnp.cumsum(value[..., ::-1], -1)[..., ::-1]
        sticks = ((a - 1) * logs[..., :-1] - log_beta).sum(-1) - jnp.log(tails[..., 1:-1]).sum(-1)
        return sticks + (b[..., -1] - 1) * logs[..., -1]

    @property
    def mean(self) -> Array:
        """The expected weights."""
        a, b, _ = self._stick_shapes(self.event_shape[0] - 1)
        padding = [(0, 0)] * (b.ndim - 1)
        left = jnp.pad(jnp.cumprod(b / (a + b), -1), [*padding, (1, 0)], constant_values=1)
        return left * jnp.pad(a / (a + b), [*padding, (0, 1)], constant_values=1)


class _FirstAppearance(constraints.Constraint):
    """Integer vectors in which each new label is one more than the largest before it."""

    is_discrete = True
    event_dim = 1

    def __call__(self, x: Any) -> Any:
        highest = lax.cummax(jnp.asarray(x), jnp.ndim(x) - 1)
        steps = jnp.diff(highest, prepend=-1)
        return ((x >= 0) & (x % 1 == 0) & (steps <= 1)).all(-1)

    def feasible_like(self, prototype: Any) -> Any:
        return jnp.zeros_like(prototype)

    def tree_flatten(self) -> Any:
        return (), ((), {})


class ChineseRestaurant(_Process):
    """The partition of `num_draws` items, as labels 0, 1, ... in order of first appearance.

    An item joins a cluster of m earlier ones with weight m − discount, and opens one beside K
    others with weight concentration + discount × K.

    Args:
        concentration: positive; an array gives a batch.
        num_draws: the number of items.
        discount: in [0, 1); it broadcasts against `concentration`.

    >>> law = ChineseRestaurant(1.0, 3)
    >>> round(float(jnp.exp(law.log_prob(jnp.array([0, 0, 1])))), 3)  # 1 × 1/2 × 1/3
    0.167

    Pitman (1995), Exchangeable and partially exchangeable random partitions, Probability Theory
    and Related Fields 102.
    """

    support = _FirstAppearance()

    def __init__(
        self, concentration: Any, num_draws: int, *, discount: Any = 0.0, validate_args: Any = None
    ) -> None:
        self._set(concentration, discount, checks.count("num_draws", num_draws), validate_args)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        shape = sample_shape + self.batch_shape
        words = jax.random.bits(key, (math.prod(shape), 2), jnp.uint32)
        alpha, sigma = (
            jnp.broadcast_to(v, shape).ravel() for v in (self.concentration, self.discount)
        )
        return urn_labels(words, alpha, sigma, None, self.event_shape[0])[0].reshape(
            self.shape(sample_shape)
        )

    @validate_sample
    def log_prob(self, value: Any) -> Array:
        n, sigma = self.event_shape[0], self.discount[..., None]
        sizes = jnp.vectorize(lambda v: jnp.bincount(v, length=n), signature="(n)->(n)")(
            jnp.asarray(value, int)
        )
        within = log_rising(1 - sigma, jnp.maximum(sizes - 1, 0).astype(sigma.dtype)).sum(-1)
        shared = log_partition_factor(self.concentration, self.discount, (sizes > 0).sum(-1), n)
        return within + shared - math.lgamma(n)


class LogGamma(Distribution):
    """The logarithm of a unit-rate gamma variable, whose shape is `concentration`.

    Its log density is concentration × x − exp(x) − log Γ(concentration). It stays finite at shapes
    so small that the gamma variable itself would be zero.

    >>> round(float(LogGamma(1.0).log_prob(0.0)), 3)
    -1.0
    """

    arg_constraints: ClassVar[dict[str, Any]] = {"concentration": constraints.positive}  # type: ignore[misc]
    support = constraints.real

    def __init__(self, concentration: Any, *, validate_args: Any = None) -> None:
        self.concentration = concentration
        super().__init__(jnp.shape(concentration), validate_args=validate_args)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return jax.random.loggamma(key, self.concentration, self.shape(sample_shape))

    def log_prob(self, value: Any) -> Array:
        return self.concentration * value - jnp.exp(value) - gammaln(self.concentration)


def log_ratio_density(shape: Array, log_ratio: Any) -> Array:
    """The log density of log(X / E[X]) for a gamma variable X. Large shapes do not cancel in it.

    With r = `log_ratio` it is shape × (log shape + r − exp(r)) − log Γ(shape), by Stirling's series
    where `shape` is 10 or more.

    >>> round(float(log_ratio_density(jnp.float32(2e6 * math.pi), 0.0)), 3)  # log 1,000
    6.908
    """
    small, large = jnp.where(shape < 10, shape, 1), jnp.where(shape < 10, 10, shape)
    stirling = jnp.log(large / (2 * math.pi)) / 2 - (1 - 1 / (30 * large**2)) / (12 * large)
    height = jnp.where(shape < 10, small * (jnp.log(small) - 1) - gammaln(small), stirling)
    return height - shape * (jnp.expm1(log_ratio) - log_ratio)


def _score(logit: Array, b: Array) -> Array:
    """log(−b log(1 − V)), from the logit of V."""
    return jnp.log(b) + jnp.where(logit < -20, logit, jnp.log(jax.nn.softplus(logit)))


def _log_stick(log_depth: Array) -> Array:
    """log V, where −log(1 − V) = exp(log_depth)."""
    small = log_depth < -15
    return jnp.where(
        small, log_depth, jnp.log(-jnp.expm1(-jnp.exp(jnp.where(small, 0, log_depth))))
    )
