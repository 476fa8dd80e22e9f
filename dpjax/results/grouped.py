"""The half of a fit that turns draws of clusters into groups."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self, cast

import numpy as np

from dpjax.core import checks
from dpjax.partitions import groups, joining, uncertainty
from dpjax.partitions.draws import by_size
from dpjax.partitions.estimate import estimate_partition
from dpjax.partitions.losses import named
from dpjax.results import comparison

_JOINED_DRAWS = (8, 48)  #: the fewest and the most whose clusters are joined into groups
_JOINING_WORK = 2e8


class Grouping(NamedTuple):
    """A partition, and the group that each cluster of each draw in turn stands for, or −1."""

    labels: np.ndarray
    matches: np.ndarray

    def having(self, labels: np.ndarray) -> "Grouping":
        """With rows moved between the groups, which are then numbered by size again."""
        renamed, names = by_size(labels), np.full(self.labels.max() + 2, -1)
        names[labels] = renamed
        return Grouping(renamed, names[self.matches])


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Grouped(abc.ABC):
    """Point estimates of the partition, and how sure they are."""

    #: What `regroup` asked for: a loss, or a number of groups.
    grouping: str | int | None = None

    @property
    @abc.abstractmethod
    def label_draws(self) -> np.ndarray:
        """The (draw, n) labels that summaries use."""

    def partition(self, *, loss: str | None = None) -> np.ndarray:
        """Each row's group; group 0 is the largest, and any stray rows come last.

        By default a group is there in most draws, may take several clusters, and is its rows' most
        probable one. With `loss` ("vi", "binder" or "pear") it is the estimate of the clusters
        themselves under that loss.
        """
        return self._grouping(loss).labels.copy()

    @property
    def default_loss(self) -> str:
        """The loss of the estimate that `partition()` starts from."""
        if isinstance(self.grouping, str):
            return self.grouping
        if self._has_classes():
            return "pear"  # VI would merge classes that overlap
        return groups.suitable_loss(self._joined_draws)

    def regroup(self, *, loss: str | None = None, num_groups: int | None = None) -> Self:
        """The same draws, with other groups in every method: by a loss, or coarser or finer.

        For `num_groups` the least separated clusters are joined until so many are left, stray rows
        aside. There are fewer where the draws do not agree on so many. With neither, the default.
        """
        if loss is not None and num_groups is not None:
            raise ValueError("give loss or num_groups, but not both")
        if loss is not None:
            named(loss)
        if num_groups is not None:
            num_groups = checks.count("num_groups", num_groups)
            if self._positions is None:
                raise ValueError("this family's clusters cannot be joined; choose a loss instead")
        return dataclasses.replace(self, grouping=loss or num_groups)

    def matched_draws(self, *, loss: str | None = None) -> np.ndarray:
        """The (draw, n) label draws, with each cluster renamed as the group that it stands for.

        Rows of a broad cluster that lies behind several groups keep their group in `partition`.
        """
        return matched(self.label_draws, self._grouping(loss))

    def certainty(self, *, loss: str | None = None) -> np.ndarray:
        """The posterior probability that each row belongs to its group in `partition`."""

        def compute() -> np.ndarray:
            return uncertainty.agreement(self.label_draws, *self._grouping(loss))

        return self._once(compute, "certainty", loss).copy()

    def compare(
        self, values: Any, *, level: float = 0.95, loss: str | None = None, corrected: bool = True
    ) -> comparison.Comparison:
        """An outside variable, one value a row, by group: `.means` and `.contrasts`.

        The intervals allow both for who is in each group and for sampling. Missing values are left
        out, and for text each category's share is given. Uncertain membership would shrink
        differences, so the variable has a say in it. That assumes that it depends on the data only
        through the true groups; `corrected=False` keeps the members as they were drawn.
        """
        draws, count = self.matched_draws(loss=loss), int(self._grouping(loss).labels.max()) + 1
        return comparison.compare(draws, count, values, level, corrected, self._follow_up)

    def credible_ball(self, *, level: float = 0.95, loss: str = "vi") -> uncertainty.CredibleBall:
        """The partitions that bound the credible ball around the estimate under `loss`."""
        estimate = self.partition(loss=loss)
        return uncertainty.credible_ball(self.label_draws, estimate, level=level, loss=loss)

    def coclustering(self) -> np.ndarray:
        """The (n, n) probabilities that two rows share a cluster."""
        return uncertainty.coclustering(self.label_draws)

    @property
    @abc.abstractmethod
    def _num_draws(self) -> int:
        """How many of the label draws predictions and groups average over."""

    @property
    def _positions(self) -> np.ndarray | None:
        """(n, m) coordinates in which to judge how far apart clusters are, if there are any."""
        return None

    @property
    def _follow_up(self) -> np.ndarray | None:
        """How much was seen of each row, where that varies."""
        return None

    def _has_classes(self) -> bool:
        """Whether the clusters differ in ways that the shape of one group cannot explain."""
        return False

    def _strata_differ(self) -> bool:
        """Whether there are strata so unlike that one group for all would hide the finding."""
        return False

    def _most_probable(self, grouping: Grouping) -> Grouping:
        """`grouping`, with its uncertain rows where prediction would put them."""
        return grouping

    def _matches(self, loss: str | None) -> np.ndarray:
        """`Grouping.matches`, in the first `_num_draws` label draws."""
        return self._leading(self._grouping(loss).matches)

    def _leading(self, matches: np.ndarray) -> np.ndarray:
        return matches[: (self.label_draws[: self._num_draws].max(1).astype(int) + 1).sum()]

    def _grouping(self, loss: str | None) -> Grouping:
        def compute() -> Grouping:
            how, draws = self.grouping if loss is None else loss, self.label_draws
            if isinstance(how, str):
                labels = estimate_partition(draws, loss=how)
                return Grouping(labels, uncertainty.matches(draws, labels))
            joined = self._joined_draws
            labels = groups.settled(joined, estimate_partition(joined, loss=self.default_loss))
            behind = None
            if joined is not draws and labels.any():
                behind = joining.behind(self._points, draws)
            return self._most_probable(Grouping(labels, uncertainty.matches(draws, labels, behind)))

        return self._once(compute, "grouping", loss)

    @functools.cached_property
    def _points(self) -> np.ndarray:
        assert self._positions is not None
        return joining.in_few_columns(self._positions)

    @functools.cached_property
    def _joined_draws(self) -> np.ndarray:
        num_groups = self.grouping if isinstance(self.grouping, int) else None
        if self._positions is None:
            return self.label_draws
        points, draws = self._points, self.label_draws
        (n, d), clusters = points.shape, float(draws[0].max()) + 1
        count = np.clip(_JOINING_WORK / ((d + 8) ** 2 * (n + clusters**2 * d)), *_JOINED_DRAWS)
        joined = joining.joined(points, draws[: int(count)], num_groups)
        is_one = (
            np.median([np.bincount(draw).max() for draw in joined]) > uncertainty.NEARLY_ALL * n
        )
        keeps = is_one and not num_groups and (self._has_classes() or self._strata_differ())
        return draws if keeps else joined

    def _once[T](self, compute: Callable[[], T], name: str, loss: str | None) -> T:
        """`compute()`, kept from the first time that `name` was asked for under `loss`."""
        key = name, self.grouping if loss is None else loss
        if key not in self._kept:
            self._kept[key] = compute()
        return cast(T, self._kept[key])

    @functools.cached_property
    def _kept(self) -> dict[tuple[str, str | int | None], Any]:
        return {}


def matched(draws: np.ndarray, grouping: Grouping) -> np.ndarray:
    """(draw, n) labels with each cluster renamed as its group; with none, its rows keep theirs."""
    return uncertainty.renamed(draws, *grouping)
