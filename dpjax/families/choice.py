"""The default family of a table, from the kinds of its columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dpjax.columns.bounds import checked_ends
from dpjax.columns.kinds import Kind, kind_of, linear_relations
from dpjax.columns.product import position
from dpjax.columns.readings import Readings
from dpjax.columns.subspace import find_subspace
from dpjax.core import checks
from dpjax.core.wording import option
from dpjax.families.base import Family
from dpjax.families.categorical import Categorical
from dpjax.families.diagonal import DiagonalGaussian
from dpjax.families.gaussian import Gaussian
from dpjax.families.lowrank import LowRankGaussian
from dpjax.families.poisson import Poisson
from dpjax.families.product import Product

_MOST_FULL_COLUMNS = 64  #: beyond this the default family is of low rank, or diagonal


def continuous_family(values: np.ndarray) -> Family:
    """The kind of cluster for continuous cells with these centres, which are NaN if missing."""
    n, d = values.shape
    if d <= _MOST_FULL_COLUMNS // 2 or d <= min(_MOST_FULL_COLUMNS, n // 2):
        return Gaussian()
    if not np.isnan(values).any():
        centre, noise, basis = find_subspace(values)
        if basis.size:
            return LowRankGaussian(centre=centre, noise=noise, basis=basis)
    return DiagonalGaussian()


def default_family(
    cells: np.ndarray,
    columns: Sequence[str] | None,
    dtypes: Sequence[Any] | None = None,
    column_types: Any = None,
    bounds: Any = None,
) -> Family:
    """One family for each kind of column, and their `Product` if there are several."""
    d, names = cells.shape[1], checks.column_names(columns, cells.shape[1])
    stated = _by_position("column_types", column_types, columns, d)
    ends = {
        j: (checked_ends(f"the bounds of column {names[j]!r}", [pair], 1) or [None])[0]
        for j, pair in _by_position("bounds", bounds, columns, d).items()
    }
    if wrong := [j for j in ends if stated.setdefault(j, "continuous") != "continuous"]:
        raise ValueError(f"column {names[wrong[0]]!r} has bounds, so its type must be continuous")
    kinds = _identifiable(
        [kind_of(cells, j, names, dtypes and dtypes[j], stated.get(j)) for j in range(d)]
    )

    def those(*wanted: str) -> list[int]:
        return [j for j, kind in enumerate(kinds) if kind.name in wanted]

    derived = _derived(cells, names, kinds, [j for j in those("continuous") if j not in stated])
    parts: list[tuple[Family, list[int]]] = []
    if own := [j for j in those("continuous", "ordinal") if j not in derived]:
        levels = [kinds[j].levels if kinds[j].name == "ordinal" else None for j in own]
        read = {
            "levels": (any(levels) and levels) or None,
            "bounds": ends and list(map(ends.get, own)),
        }
        parts.append((_continuous(_some(cells, own), [names[j] for j in own], **read), own))
    if own := those("categorical", "coded"):
        categories = tuple(kinds[j].levels for j in own)
        parts.append((Categorical(categories=categories, unseen="missing"), own))
    if own := those("count"):
        parts.append((Poisson(), own))
    if len(parts) == 1 and not derived:
        return parts[0][0]
    families, sets = zip(*parts, strict=True)
    weights = np.array(list(derived.values())).T if derived else None
    return Product(parts=families, columns=sets, derived=tuple(derived), weights=weights)


def _by_position(name: str, given: Any, columns: Sequence[str] | None, d: int) -> dict[int, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(
            f"{option(name)} must be a dict whose keys are columns' names or positions, "
            f"got {given!r:.60}"
        )
    return {position(column, columns, d): value for column, value in (given or {}).items()}


def _some(cells: np.ndarray, columns: list[int]) -> np.ndarray:
    """These columns, with no copy of a table that may be large."""
    return cells if len(columns) == cells.shape[1] else cells[:, columns]


def _identifiable(kinds: list[Kind]) -> list[Kind]:
    """One column of categories cannot show groups, so numbers that stand alone are continuous."""
    varying = [kind.name for kind in kinds if kind.name != "constant"]
    alone = {(): "constant", ("coded",): "coded"}.get(tuple(varying))
    return [Kind("continuous") if kind.name == alone else kind for kind in kinds]


def _derived(
    cells: np.ndarray, names: list[Any], kinds: list[Kind], free: list[int]
) -> dict[int, np.ndarray]:
    """The intercept and weights of each column that is constant, or follows from `free` ones."""
    found = {}
    for j, kind in enumerate(kinds):
        if kind.name == "constant":
            found[j] = np.append(np.array(kind.levels, float), np.zeros(len(kinds)))
    values = checks.numeric(_some(cells, free), [names[j] for j in free], missing=True)
    for j, weights in linear_relations(values).items():
        found[free[j]] = np.zeros(len(kinds) + 1)
        found[free[j]][[0, *np.add(free, 1)]] = weights
    return dict(sorted(found.items()))


def _continuous(cells: np.ndarray, names: list[Any], levels: Any, bounds: Any) -> Family:
    reader = Gaussian(levels=levels, bounds=bounds or None).with_levels(cells.shape[1])
    data = reader.encode(cells, names)
    family = continuous_family(reader.read_from(data, detect=True).spans(data)[0])
    if not isinstance(family, Readings):  # it takes only exact values, on the whole line
        if not (levels or reader.bounds or checks.has_missing(data)):
            return family
        family = DiagonalGaussian()
    return family.having(levels=reader.levels, bounds=reader.bounds)
