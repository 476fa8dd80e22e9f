"""Draws of the random distribution itself, by stick-breaking (Sethuraman 1994)."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array

from dpjax.core import checks
from dpjax.core.band import Band
from dpjax.core.random import generator, key_words
from dpjax.process.hierarchical import HierarchicalBase
from dpjax.process.observed import check_base, check_observed, first_equal

_MOST_ENTRIES = 2e8


@dataclasses.dataclass(frozen=True)
class RandomDistributions:
    """Discrete distributions Σ weights[s, k] δ(atoms[s, k]), one for each sample s.

    Weights sum to 1: the last atom, a fresh draw from the base, carries `remainder`, the mass of
    all the sticks left out. So each is within `remainder` of an exact draw in total variation.
    `stick_breaking` makes them.

    Attributes:
        atoms: (sample, atom, ...), with the base's event shape last.
        weights: (sample, atom).
        remainder: (sample,).

    >>> one = RandomDistributions(np.array([[3.0, 1.0]]), np.array([[0.25, 0.75]]), np.zeros(1))
    >>> one.mean().tolist(), one.cdf([0, 1, 3]).tolist(), one.quantile(0.8).tolist()
    ([1.5], [[0.0, 0.75, 1.0]], [3.0])

    Ferguson (1973), A Bayesian analysis of some nonparametric problems, Annals of Statistics 1.
    """

    atoms: np.ndarray
    weights: np.ndarray
    remainder: np.ndarray

    def mean(self) -> np.ndarray:
        """Each distribution's mean, Σ_k weights[s, k] × atoms[s, k], of shape (sample, ...)."""
        return np.einsum("sk,sk...->s...", self.weights, self.atoms)

    def cdf(self, x: Any) -> np.ndarray:
        """Each distribution's P(X ≤ x), of shape (sample, *x.shape)."""
        atoms, sums = self._sorted()
        sums = np.pad(sums, ((0, 0), (1, 0)))
        return np.stack(
            [s[np.searchsorted(a, x, "right")] for a, s in zip(atoms, sums, strict=True)]
        )

    def cdf_band(self, x: Any, *, level: float = 0.95) -> Band:
        """The mean CDF at `x`, with a pointwise band that holds `level` of the samples."""
        return Band.of(self.cdf(x), level)

    def quantile(self, probability: Any) -> np.ndarray:
        """Each distribution's least atom whose CDF reaches `probability`: (sample, *its shape)."""
        q = checks.finite("probability", probability)
        if ((q < 0) | (q > 1)).any():
            raise ValueError(f"probability must lie in [0, 1], got {probability!r:.60}")
        pairs = zip(*self._sorted(), strict=True)
        return np.stack([a[np.searchsorted(s[:-1], q, "left")] for a, s in pairs])

    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        if self.atoms.ndim != 2:
            raise ValueError("the CDF and quantiles need a univariate base")
        order = np.argsort(self.atoms, 1)
        sums = np.take_along_axis(self.weights, order, 1).cumsum(1)
        return np.take_along_axis(self.atoms, order, 1), np.minimum(sums, 1)


def stick_breaking(
    key: Array,
    concentration: float,
    base: Any,
    *,
    num_samples: int = 1_000,
    observed: Any = None,
    discount: float = 0.0,
    tolerance: float = 1e-4,
) -> RandomDistributions:
    """Draw G from its prior or, given `observed` draws from G, from its posterior.

    ::

        G = Σ_k V_k Π_{j<k} (1 − V_j) δ(atom_k)
        V_k ~ Beta(1 − discount, concentration + k × discount)      atom_k ~ base

    Given observations, their distinct values and the rest of G first share the mass by a Dirichlet.
    The number of sticks depends on the draws, so this runs on the host and not under `jit`.

    Args:
        key: a JAX key.
        concentration: a positive number. The larger it is, the nearer G is to its base.
        base: a NumPyro distribution, or a `HierarchicalBase`.
        num_samples: how many distributions to draw.
        observed: earlier draws from G, along the first axis.
        discount: the Pitman–Yor discount, in [0, 1).
        tolerance: sticks are broken until every sample leaves out at most this much of its mass.

    Returns:
        `RandomDistributions`, with the atoms and weights of each sample.

    >>> from numpyro.distributions import Normal
    >>> drawn = stick_breaking(jax.random.key(0), 1.0, Normal(), observed=[10.0] * 9)
    >>> round(float(drawn.mean().mean()))  # the base keeps a tenth of the mass
    9

    Sethuraman (1994), A constructive definition of Dirichlet priors, Statistica Sinica 4; the
    posterior with a discount is from Pitman (1996), Some developments of the Blackwell–MacQueen
    urn scheme.
    """
    rng, sigma = generator(key_words(key), "sticks"), checks.discount(discount)
    alpha = checks.positive_number("concentration", concentration)
    count = checks.count("num_samples", num_samples)
    tolerance = checks.positive_number("tolerance", tolerance)
    hierarchical = isinstance(base, HierarchicalBase)
    check_base(example := base.example() if hierarchical else base)
    observed = check_observed(observed, example, sigma)

    blocks, rest, first, distinct = [], np.ones(count), None, None
    if observed is not None:
        first = first_equal(observed)
        distinct, sizes = np.unique(first, return_counts=True)
        alpha += sigma * len(sizes)
        _check_size(count, len(sizes))
        shares = rng.dirichlet(np.append(sizes - sigma, alpha), count)
        blocks, rest = [shares[:, :-1]], shares[:, -1]
    used, needed = 0, _sticks_needed(alpha, sigma, tolerance / max(rest.mean(), tolerance))
    while rest.max() > tolerance:
        width = int(max(needed - used, used // 8, 8))
        _check_size(count, used + width)
        cuts = rng.beta(1 - sigma, alpha + sigma * (used + 1 + np.arange(width)), (count, width))
        left = rest[:, None] * np.cumprod(1 - cuts, 1)
        blocks.append(cuts * np.column_stack([rest, left[:, :-1]]))
        rest, used = left[:, -1], used + width

    base_key, atom_key = jax.random.split(key)
    if hierarchical:
        values = base.draw(base_key, count, observed, first)
        keys = jax.random.split(atom_key, count)
        atoms = np.asarray(
            jax.vmap(lambda k, v: base.given(v).sample(k, (used + 1,)))(keys, values)
        )
    else:
        atoms = np.asarray(base.sample(atom_key, (count, used + 1)))
    if observed is not None:
        kept = observed[distinct]
        atoms = np.concatenate([np.broadcast_to(kept, (count, *kept.shape)), atoms], 1)
    return RandomDistributions(atoms, np.column_stack([*blocks, rest]), rest)


def _sticks_needed(alpha: float, sigma: float, share: float) -> float:
    """About how many sticks leave `share` of the mass."""
    if not sigma:
        return -alpha * np.log(share)
    return (alpha + 1) / sigma * np.expm1(min(-sigma / (1 - sigma) * np.log(share), 50))


def _check_size(count: int, sticks: int) -> None:
    if count * sticks > _MOST_ENTRIES:
        raise ValueError(
            f"{count:,} samples of {sticks:,} sticks are above the limit of {_MOST_ENTRIES:,.0f} "
            "weights; raise tolerance or lower num_samples"
        )
