"""Whether chains agree on what is reported: the groups, and the predictive density."""

from typing import NamedTuple

import numpy as np

from dpjax.partitions.groups import is_stray
from dpjax.partitions.losses import adjusted_rand_index

LEAST_GROUPS = 0.9
LEAST_DENSITY = 0.9
_PAIRS = 1_024
_CHAINS, _DRAWS = 32, 32
_EXCESS = 0.05


class Agreement(NamedTuple):
    """What two halves of the chains have in common, from 0 to 1. Each should be 0.9 or more."""

    groups: float  #: the adjusted Rand index of their point estimates
    density: float  #: 1 − the total variation between their predictive densities; NaN if none

    @property
    def groups_hold(self) -> bool:
        return self.groups >= LEAST_GROUPS

    @property
    def holds(self) -> bool:
        """Whether both do."""
        return self.groups_hold and not self.density < LEAST_DENSITY

    def __str__(self) -> str:
        words = f"The groups {'hold' if self.groups_hold else 'are unsettled'}"
        numbers = f"ARI {self.groups:.2f}"
        if not np.isnan(self.density):
            settled = self.density >= LEAST_DENSITY
            words += f", {'and' if settled == self.groups_hold else 'but'} the predictive density "
            words += "holds" if settled else "is unsettled"
            numbers += f", and densities that overlap by {self.density:.0%}"
        return f"{words}: two halves of the chains give partitions with {numbers}."


def of_groups(first: np.ndarray, second: np.ndarray) -> float:
    """The adjusted Rand index of two partitions, stray rows aside unless they are many."""
    stray = np.any([is_stray(np.bincount(own), len(own))[own] for own in (first, second)], 0)
    kept = ~stray | (stray.mean() > 0.1)
    return adjusted_rand_index(first[kept], second[kept])


def of_densities(first: np.ndarray, second: np.ndarray) -> float:
    """∫ min(p, q), from log p and log q at rows that follow about (p + q) / 2."""
    return float(1 - np.tanh(np.abs(first - second) / 2).mean())


def chains_lie_apart(labels: np.ndarray) -> bool:
    """Whether (chain, draw, row) labels differ more between chains than within them.

    It takes a millisecond, and sees modes that have the same K and the same height.
    """
    (chains, draws, n), rng = labels.shape, np.random.default_rng(0)
    half = min(draws, _DRAWS) // 2
    if chains < 2 or half < 2:
        return False
    some = labels[:_CHAINS, np.linspace(0, draws - 1, 2 * half).astype(int)]
    first, second = rng.integers(n, size=(2, _PAIRS))
    together = some[..., first] == some[..., second]
    early, late = together[:, :half], together[:, half:]
    other = (np.arange(len(some))[:, None] + rng.integers(1, len(some), half)) % len(some)
    excess = (early != late[other, np.arange(half)]).mean(2) - (early != late).mean(2)
    by_chance = 2 * together.mean() * (1 - together.mean())
    return bool(excess.mean() > _EXCESS * by_chance + 3 * excess.std() / excess.size**0.5)
