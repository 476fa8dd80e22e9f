"""The stick-breaking mixture of any family as a NumPyro model, with its labels summed out."""

import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from jax import Array, lax
from numpyro.distributions import Normal

from dpjax.core import checks
from dpjax.core.axes import Labels, PerSlot
from dpjax.core.device import matmul
from dpjax.families.base import Family, Parameters
from dpjax.process.distributions import LogGamma, StickScores
from dpjax.process.laws import MOST_COMPONENTS
from dpjax.process.prior import Seating
from dpjax.samplers.labels import renumbered
from dpjax.samplers.state import State, partition_draw

TARGET_ACCEPT_PROB = 0.9  #: of NUTS
PROCESS = "dpjax_process"  #: where the sticks' site notes its concentration and discount
_LAST_OCCUPIED_LIMIT = 0.01
#: NumPyro's handlers share one stack, so only one thread may run a model at a time.
handler_lock = threading.RLock()


def partition_of(labels: Labels, truncation: int) -> tuple[dict[str, Array], PerSlot]:
    """What is recorded of rows' components, and how many rows each component holds."""
    labels, count, sizes = renumbered(labels, truncation)
    return partition_draw(State(labels, count, {})), sizes


def is_too_small(last_occupied: Any, num_draws: Any) -> Any:
    """Whether the last component held a row in too many of the draws."""
    return last_occupied > _LAST_OCCUPIED_LIMIT * num_draws


def larger_truncation(truncation: int) -> int:
    """The next truncation to try."""
    larger = truncation + max(truncation // 2, 8)
    return checks.count("the truncation that is needed", larger, 2, MOST_COMPONENTS)


def new_places(coins: Array, rule: Seating, sizes: Array, places: Array) -> Array:
    """Which stick each component takes, drawn anew given the components' sizes.

    With the sticks integrated out, each in turn goes to a cluster that has none yet, or to an empty
    component, by the rule that seats a new row (Pitman 1996). A truncation changes the probability
    only of orders that give the last stick to a cluster, so those are neither left nor entered.
    """
    last = len(sizes) - 1

    def give(stick: Array, new: Array) -> Array:
        clusters, empty = (new < 0) & (sizes > 0), (new < 0) & (sizes == 0)
        each_empty = rule.opening(stick + clusters.sum()) / empty.sum().clip(1)
        mass = jnp.cumsum(clusters * rule.joining(sizes) + empty * each_empty)
        taker = jnp.argmax((mass >= coins[stick] * mass[-1]) & (new < 0))
        return jnp.where(jnp.arange(len(new)) == taker, stick.astype(new.dtype), new)

    new = lax.fori_loop(0, len(sizes), give, jnp.full_like(places, -1))
    return jnp.where(((sizes > 0) & ((new == last) | (places == last))).any(), places, new)


def stick_breaking_prior(
    name: str, concentration: Any, truncation: int, *, discount: Any = 0.0
) -> Array:
    """Sample the weights of a truncated Dirichlet or Pitman–Yor process in a NumPyro model.

    ::

        V_k ~ Beta(1 − discount, concentration + k × discount)      weight_k = V_k Π_{j<k} (1 − V_j)

    The last weight takes all that is left. The sticks are sampled as `StickScores`.

    Args:
        name: the site of the sticks.
        concentration: a positive number, or a prior, which is sampled at site "concentration".
        truncation: the number of components. `run_nuts` chooses and checks it.
        discount: in [0, 1); 0 is the Dirichlet process.

    Returns:
        The `truncation` log weights, for `sum_out_labels`.

    >>> def model():
    ...     return stick_breaking_prior("sticks", numpyro.distributions.Gamma(2, 4), 10)
    >>> jax.eval_shape(lambda: numpyro.handlers.seed(model, 0)()).shape
    (10,)

    Sethuraman (1994), A constructive definition of Dirichlet priors, Statistica Sinica 4.
    """
    notes = {PROCESS: (concentration, discount)}
    if hasattr(concentration, "log_prob"):
        concentration = numpyro.sample("concentration", concentration)
    sticks = StickScores(concentration, truncation, discount=discount)
    return sticks.log_weights(numpyro.sample(name, sticks, infer=notes))


class _SampledNoise:
    """Turns the noise of a family's draw into sample sites: a non-centred parametrisation."""

    def __init__(self, name: str, dtype: Any) -> None:
        self.name, self.dtype, self.count = name, dtype, 0

    def normal(self, shape: tuple[int, ...]) -> Array:
        return self._sample(Normal(jnp.zeros(shape, self.dtype), jnp.ones((), self.dtype)))

    def log_gamma(self, concentration: Array) -> Array:
        return self._sample(LogGamma(concentration))

    def _sample(self, distribution: Any) -> Array:
        self.count += 1
        return jnp.asarray(numpyro.sample(f"{self.name}_{self.count}", distribution.to_event()))


def sample_parameters(name: str, family: Family, stats: Array) -> Parameters:
    """Sample θ for each column of (S, components) `stats`; zeros give the prior."""
    return family.draw(_SampledNoise(name, stats.dtype), stats)


def components(
    family: Family, concentration: Any, discount: Any, centres: Array, places: Array | None
) -> Array:
    """Sample weights and parameters; return η, (components, S), with the log weights added.

    Parameters are expressed relative to the posterior of the statistics `centres`, and a factor
    undoes that, so `centres` changes the geometry and not the model. Component k takes stick
    `places[k]`, or stick k.
    """
    log_weights = stick_breaking_prior("sticks", concentration, centres.shape[1], discount=discount)
    if places is not None:
        log_weights = log_weights.at[places].get(unique_indices=True, mode="promise_in_bounds")
    natural = family.natural(sample_parameters("noise", family, centres))
    numpyro.factor("recentring", -(natural * centres).sum())
    return jnp.concatenate([natural[:1] + log_weights.astype(natural.dtype), natural[1:]]).T


@jax.custom_jvp
def log_likelihood(natural: Array, features: Array) -> Array:
    """Σ_i log Σ_k exp(η_k · T_i), for (components, S) and (S, n) arrays. T is constant."""
    return _with_gradient(natural, features)[0]


@log_likelihood.defjvp
def _log_likelihood_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    value, gradient = _with_gradient(*primals)
    return value, (gradient * tangents[0]).sum().astype(value.dtype)


def _with_gradient(natural: Array, features: Array) -> tuple[Array, Array]:
    """The gradient is the expected statistics."""
    logits = matmul(natural, features)
    peak = logits.max(0)
    mass = jnp.exp(logits - peak)
    total = mass.sum(0)
    return (peak + jnp.log(total)).sum(dtype=float), matmul(mass, (features / total).T)
