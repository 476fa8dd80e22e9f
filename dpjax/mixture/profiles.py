"""A mixture's columns as each group's members have them."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from dpjax.partitions.groups import count_groups
from dpjax.results.display import format_cell, rounded

if TYPE_CHECKING:
    from dpjax.mixture.fit import MixtureFit

_MOST_COLUMNS = 40
_NOT_MEASURED = ("constant", "trials")
_LEAST_GAP = 0.35  #: between the shares of a group and of the other rows that have a trait
_PLAINER = 0.02  #: the lead that "high" and "low" get over "near"


@dataclasses.dataclass(frozen=True)
class Profile:
    """One column. Its values are numbers, positions among `levels`, or a binomial's rates."""

    position: int
    name: str
    levels: list[str]  #: of a categorical or ordinal column
    values: np.ndarray  #: by row, with NaN where missing
    partition: np.ndarray

    @classmethod
    def of(cls, fit: "MixtureFit", j: int) -> "Profile":
        name, kinds = column_name(fit, j), fit.family.kinds(fit.data.shape[1])
        values = np.where(np.isnan(fit.data[:, j]), np.nan, fit._codes[:, j])
        if kinds[j : j + 2] == ["binomial", "trials"]:
            name, trials = f"{name} / {column_name(fit, j + 1)}", fit.data[:, j + 1]
            values = values / np.where(trials > 0, trials, np.nan)
        return cls(j, name, level_names(fit, j), values, fit.partition())

    @functools.cached_property
    def whole(self) -> np.ndarray:
        """All values that are there, sorted."""
        return _sorted(self.values)

    @functools.cached_property
    def groups(self) -> list[np.ndarray]:
        """Likewise for each group, stray rows aside."""
        sizes = np.bincount(self.partition)
        parts = np.split(self.values[np.argsort(self.partition, kind="stable")], sizes.cumsum())
        return list(map(_sorted, parts[: count_groups(sizes)]))

    @functools.cached_property
    def spread(self) -> float:
        """What its numbers are rounded by: a group's usual middle half, or the last digit kept."""
        ranges = [np.ptp(quantiles(own, (0.25, 0.75))) for own in self.groups if len(own)]
        some = self.whole[:: len(self.whole) // 1_000 + 1]
        recorded = (10.0 ** (1 - k) for k in range(7) if (some.round(k) == some).all())
        return max(float(np.median(ranges or [0]) or np.ptp(some)), next(recorded, 0))

    def trait(self, group: int) -> tuple[float, str] | None:
        """What most members have and most others lack: the gap in those shares, and the words."""
        own = self.groups[group]
        if not (others := len(self.whole) - len(own)) or not len(own):
            return None

        def gap(low: float, high: float) -> float:
            inside, anywhere = (_count(values, low, high) for values in (own, self.whole))
            return inside / len(own) - (anywhere - inside) / others

        if self.levels:
            found = [(gap(k, k), f"{self.name} = {level}") for k, level in enumerate(self.levels)]
        else:
            low, middle, high = quantiles(own, (0.1, 0.5, 0.9))
            found = [
                (gap(low, np.inf), f"high {self.name}"),
                (gap(-np.inf, high), f"low {self.name}"),
                (gap(low, high) - _PLAINER, f"{self.name} near {rounded(middle, self.spread)}"),
            ]
        by_chance = 1.5 * (1 / len(own) + 1 / others) ** 0.5  # three standard errors
        return max(found) if max(found)[0] > max(_LEAST_GAP, by_chance) else None


def by_relevance(fit: "MixtureFit") -> dict[int, float]:
    """The relevance of each column that measures something, highest first, by its position."""

    def compute() -> dict[int, float]:
        kinds, scores = fit.family.kinds(fit.data.shape[1]), fit.relevance().to_numpy()
        order = np.argsort(-scores, kind="stable").tolist()
        return {j: float(scores[j]) for j in order if kinds[j] not in _NOT_MEASURED}

    return fit._once(compute, "relevance", None)


def leading(fit: "MixtureFit", most: int = _MOST_COLUMNS) -> list[Profile]:
    """The profiles of the most relevant columns, in that order."""
    return [Profile.of(fit, j) for j in list(by_relevance(fit))[:most]]


def column_name(fit: "MixtureFit", j: int) -> str:
    """The user's name for a column, if there is one."""
    return fit.columns[j] if fit.columns else f"column {j}"


def level_names(fit: "MixtureFit", j: int) -> list[str]:
    """What a column's codes stand for; nothing for a column of numbers."""
    levels = fit.family.levels_of(j) or ()
    return [f"{own:.15g}" if isinstance(own, float) else format_cell(own) for own in levels]


def quantiles(values: np.ndarray, shares: Any) -> np.ndarray:
    """Of sorted values, each being one of them; NaN if there are none."""
    if not len(values):
        return np.full(len(shares), np.nan)
    return values[np.ceil(np.multiply(shares, len(values))).astype(int).clip(1) - 1]


def shares(codes: np.ndarray, num_levels: int) -> np.ndarray:
    """Of each level among the codes; NaN if there are none."""
    return np.bincount(codes.astype(int), minlength=num_levels) / (len(codes) or np.nan)


def _sorted(values: np.ndarray) -> np.ndarray:
    return np.sort(values[~np.isnan(values)])


def _count(values: np.ndarray, low: float, high: float) -> int:
    return int(values.searchsorted(high, "right") - values.searchsorted(low))
