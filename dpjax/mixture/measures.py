"""What a model's density of a table is a density of. Only like can be compared with like."""

import hashlib

import numpy as np

from dpjax.families.base import Family
from dpjax.families.product import Product
from dpjax.families.regression import LinearRegression

_UNMODELLED = ("constant", "derived")


def rounding_steps(family: Family, codes: np.ndarray) -> np.ndarray:
    """The width of each cell that is only rounded, in the data's units; 0 for any other."""
    steps = np.zeros(codes.shape[1])
    for part, own in _parts(family, len(steps)):
        if (resolution := getattr(part, "resolution", None)) is not None:
            steps[own] = resolution
    return np.asarray(steps * ~_is_open(family, codes))


def measure(family: Family, codes: np.ndarray) -> str:
    """A name for the cells that count, and for those that count by probability, not by density.

    In a column of whole numbers the two agree.
    """
    values = family.decode(codes)
    kinds = np.array(family.kinds(codes.shape[1]))
    counted = ~np.isnan(codes) & ~np.isin(kinds, _UNMODELLED)
    by_chance = _is_open(family, codes) | (kinds == "categorical")
    for part, own in _parts(family, len(kinds)):
        if isinstance(part, LinearRegression):
            other = np.delete(own[:-1], part.normal_covariates())
            by_chance[:, other] = True
            counted[:, other] &= part.covariates != "fixed"
    digest = hashlib.sha256(counted.tobytes())
    for j in np.flatnonzero(counted.any(0)):
        seen = counted[:, j]
        if isinstance(values[seen, j][0], str):
            continue
        numbers = values[seen, j].astype(float)
        digest.update(numbers.tobytes() + (by_chance[seen, j] & (numbers % 1).any()).tobytes())
    return digest.hexdigest()


def _is_open(family: Family, codes: np.ndarray) -> np.ndarray:
    """Which cells are missing, censored or ordinal."""
    cells = family.intervals(codes, False)
    return np.zeros(codes.shape, bool) if cells is None else cells.is_latent


def _parts(family: Family, num_columns: int) -> list[tuple[Family, list[int]]]:
    whole = [(family, list(range(num_columns)))]
    return list(family.each()) if isinstance(family, Product) else whole
