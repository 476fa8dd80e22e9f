"""The half of a growth fit that holds its model, and reads its draws."""

import dataclasses
import functools
from typing import Any, ClassVar

import numpy as np

from dpjax.core.curves import curve
from dpjax.core.device import cast
from dpjax.growth import storage
from dpjax.growth.classes import ClassDraws
from dpjax.growth.cohort import Cohort
from dpjax.growth.forecast import Choices, History, Shared
from dpjax.growth.matching import matched_groups
from dpjax.growth.prior import HELD, GrowthPrior
from dpjax.growth.units import Units
from dpjax.results.fit import Fit
from dpjax.results.grouped import Grouping


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GrowthPosterior(Fit):
    """See `GrowthFit`."""

    cohort: Cohort
    prior: GrowthPrior  #: with its defaults filled in
    time_range: tuple[float, float]
    fixed_knots: np.ndarray | None
    knot_edges: np.ndarray | None  #: random knot k is between edges 2k and 2k + 2

    kind: ClassVar[str] = "growth"
    axes: ClassVar[dict[str, tuple[str, ...]]] = {
        "labels": ("subject",),
        "intercepts": ("subject",),
        "slopes": ("subject", "segment"),
        "knots": ("subject", "knot"),
        "effects": ("covariate",),
        "coupling": ("segment",),
    }

    @property
    def coordinates(self) -> dict[str, tuple[str, ...]]:
        count = self.samples["slopes"].shape[-1]
        segments = {"segment": tuple(map(str, range(count)))} if self.prior.is_coupled else {}
        return {"covariate": self.cohort.covariate_names} | segments

    @property
    def subjects(self) -> np.ndarray:
        """The ids, sorted."""
        return self.cohort.subjects

    @functools.cached_property
    def knot_draws(self) -> np.ndarray:
        """(draw, subjects, knots), at the draws of `label_draws`."""
        if self.fixed_knots is None:
            return self.spread("knots")
        return np.broadcast_to(self.fixed_knots, (*self.label_draws.shape, len(self.fixed_knots)))

    @functools.cached_property
    def _units(self) -> Units:
        return Units.of(self.cohort, self.time_range, self.prior.is_robust)

    @functools.cached_property
    def _intercept_draws(self) -> np.ndarray:
        return self.spread("intercepts")

    @functools.cached_property
    def _slope_draws(self) -> np.ndarray:
        return self.spread("slopes")

    @functools.cached_property
    def _effect_draws(self) -> np.ndarray:
        if "effects" in self.samples:
            return self.spread("effects")
        return np.zeros((len(self.label_draws), 0))

    def _curves(self, draw: Any, subject: Any, times: np.ndarray) -> np.ndarray:
        """Curves without effects, where `times` broadcasts against the (draw, subject) pairs."""
        start, own = self.time_range[0], (draw, subject)
        slopes, knots = (np.moveaxis(a[own], -1, 0) for a in (self._slope_draws, self.knot_draws))
        return np.asarray(curve(times - start, self._intercept_draws[own], slopes, knots - start))

    def _fixed_part(self, plain: np.ndarray, times: np.ndarray) -> np.ndarray:
        """(times, draw): the effect of covariates, as `Coding.plain` gives them."""
        return self.cohort.coding.design(plain, times) @ self._effect_draws.T

    @functools.cached_property
    def outlier_probabilities(self) -> np.ndarray:
        """For each visit of `cohort`, the posterior probability that it is an outlier."""
        cohort, units, count = self.cohort, self._units, min(self._num_draws, 200)
        total, outliers = np.zeros(len(cohort.time)), self.prior.outliers(self._units)
        if outliers is None:
            return total
        value = units.value(cohort.value)
        for draw, noise in enumerate(self._shared.noise[:count]):
            fitted = self._curves(draw, cohort.index, cohort.time)
            fitted = fitted + cohort.covariates @ self._effect_draws[draw]
            total += outliers.chance(value, value - units.value(fitted), noise)
        return total / count

    @property
    def default_loss(self) -> str:
        """The loss of the estimate that `partition()` starts from."""
        return "pear" if self.grouping is None else super().default_loss

    def _grouping(self, loss: str | None) -> Grouping:
        def compute() -> Grouping:
            return matched_groups(self.label_draws, self.partition(loss="pear"))

        is_default = loss is None and self.grouping is None
        return self._once(compute, "grouping", None) if is_default else super()._grouping(loss)

    @property
    def _follow_up(self) -> np.ndarray:
        first, last = self.cohort.ends
        return last - first

    @property
    def _positions(self) -> np.ndarray:
        return np.asarray(self._classes.traits.mean(0))

    @property
    def _num_draws(self) -> int:
        return min(len(self.label_draws), int(np.clip(4e5 / len(self.subjects), 40, 400)))

    @functools.cached_property
    def _shared(self) -> Shared:
        units, prior, count = self._units, self.prior, len(self.label_draws)
        family, coupling = prior.class_family(units), np.zeros((len(prior.slopes.mean), count))
        if prior.by_level:
            mean = units.value(prior.intercept_mean - self._effect_draws @ units.covariate_centre)
            spread = np.full(count, HELD**2)
        else:
            mean = units.value(self.spread("intercept_mean"))
            spread = self.spread("intercept_variance") / units.scale**2
        if prior.is_coupled:
            coupling = self.spread("coupling").T / units.span
            mean = mean - family.mean @ coupling
        knots, edges = (
            t if t is None else units.time(t) for t in (self.fixed_knots, self.knot_edges)
        )
        noise = self.spread("noise_variance") / units.scale**2
        family = cast(family, np.float64)
        return Shared(family, prior.outliers(units), knots, edges, mean, spread, noise, coupling)

    @functools.cached_property
    def _classes(self) -> ClassDraws:
        count, units = self._num_draws, self._units
        traits = self._slope_draws[:count] / units.velocity
        if self.prior.by_level:
            levels = units.value(self._intercept_draws[:count]) - self._shared.mean[:count, None]
            traits = np.dstack([traits, levels])
        return ClassDraws(self._shared.family, self.label_draws[:count], traits)

    def _choices(self, with_new: bool, without: int | None = None) -> Choices:
        """The classes that a new subject may join, optionally with an empty one in each draw.

        The subject at position `without` is first taken out of its own.
        """
        classes, count, rule = self._classes, self._num_draws, self._seating
        stats, draw = (classes.stats, classes.draw) if without is None else classes.without(without)
        weights = rule.joining(stats[0])
        if with_new:
            opening = rule.opening(np.bincount(draw, minlength=count))
            stats, draw = np.pad(stats, ((0, 0), (0, count))), np.append(draw, np.arange(count))
            weights = np.append(weights, opening.clip(1e-300))
        total = rule.total(len(self.subjects) - (without is not None))
        return Choices(stats, weights / total[draw], draw)

    def _history(self, time: np.ndarray, value: np.ndarray, plain: np.ndarray) -> History:
        units, effects = self._units, self._fixed_part(plain, time)
        return History(units.time(time), units.value(value), effects / units.scale)

    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        knots = {"fixed_knots": self.fixed_knots, "knot_edges": self.knot_edges}
        return storage.stored(self.cohort, self.prior, self.time_range, knots)

    @classmethod
    def _restored(cls, data: dict[str, np.ndarray], model: dict[str, Any]) -> dict[str, Any]:
        return storage.restored(data, model)
