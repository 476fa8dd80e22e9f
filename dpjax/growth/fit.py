"""The result of `fit_growth`."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from dpjax.core import checks
from dpjax.core.band import Band
from dpjax.core.curves import curve, segments
from dpjax.core.device import cast
from dpjax.families import base, host
from dpjax.growth.cohort import Cohort
from dpjax.growth.forecast import Candidates, Classes, new_subject
from dpjax.growth.prior import GrowthPrior, Units
from dpjax.partitions import uncertainty
from dpjax.results.fit import Fit

if TYPE_CHECKING:
    from pandas import DataFrame

_COHORT_ARRAYS = {
    "subjects": ("subject",),
    "index": ("visit",),
    "time": ("visit",),
    "value": ("visit",),
    "covariates": ("visit", "covariate"),
}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GrowthFit(Fit):
    """A fitted growth model, in the user's units. Subjects are in the order of `subjects`.

    `samples` holds "num_clusters", "concentration", "noise_variance" (σ²), "intercept_mean" (μ),
    "intercept_variance" (τ²) and "effect_0", ... for the covariates; and for each subject
    "labels", "intercepts", "slopes" and, if they are random, "knots".
    """

    cohort: Cohort
    prior: GrowthPrior  #: with its defaults filled in
    time_range: tuple[float, float]
    fixed_knots: np.ndarray | None

    kind: ClassVar[str] = "growth"
    axes: ClassVar[dict[str, tuple[str, ...]]] = {
        "labels": ("subject",),
        "intercepts": ("subject",),
        "slopes": ("subject", "segment"),
        "knots": ("subject", "knot"),
    }

    @property
    def subjects(self) -> np.ndarray:
        """The ids, sorted."""
        return self.cohort.subjects

    @functools.cached_property
    def default_loss(self) -> str:
        """PEAR, as in the paper; but "vi" where two subjects more likely share a class than not.

        PEAR rewards only what beats chance. So it carves up a class that holds most subjects, and
        never chooses one group.
        """
        sizes = (np.bincount(labels) / len(labels) for labels in self.label_draws)
        return "vi" if np.mean([shares @ shares for shares in sizes]) > 0.5 else "pear"

    def class_probabilities(self, *, loss: str | None = None) -> np.ndarray:
        """(subjects, groups): the posterior probability that a subject's class is each group."""
        return uncertainty.membership(self.label_draws, self.partition(loss=loss))

    def slopes(self, *, level: float = 0.95) -> Band:
        """Each subject's velocity in each segment, (subjects, segments)."""
        return Band.of(self.spread("slopes"), level)

    def knots(self, *, level: float = 0.95) -> Band:
        """Each subject's change points, (subjects, knots)."""
        return Band.of(self.knot_draws, level)

    @functools.cached_property
    def knot_draws(self) -> np.ndarray:
        """(draw, subjects, knots), at the draws of `label_draws`."""
        if self.fixed_knots is None:
            return self.spread("knots")
        return np.broadcast_to(self.fixed_knots, (*self.label_draws.shape, len(self.fixed_knots)))

    def position(self, subject: Any) -> int:
        """Where an id is in `subjects`."""
        found = np.flatnonzero(
            self.subjects == (str(subject) if self.subjects.dtype.kind == "U" else subject)
        )
        if not len(found):
            raise ValueError(f"there is no subject {subject!r} in this fit")
        return int(found[0])

    def curve(
        self, subject: Any, times: Any, *, covariates: Any = None, level: float = 0.95
    ) -> Band:
        """One subject's fitted curve, without noise. Covariates default to the subject's means."""
        i, start = self.position(subject), self.time_range[0]
        if covariates is None:
            covariates = self.cohort.means(self.cohort.covariates)[i]
        times = np.atleast_1d(checks.finite("times", times))
        own = (
            self.spread("intercepts")[:, i],
            self.spread("slopes")[:, i].T,
            self.knot_draws[:, i].T - start,
        )
        return Band.of(
            (curve(times[:, None] - start, *own) + self._fixed_part(covariates, len(times))).T,
            level,
        )

    def group_velocities(self, *, level: float = 0.95, loss: str | None = None) -> Band:
        """Each group's mean velocity in each segment, (groups, segments)."""
        return _stack([Band.of(slopes.T, level) for _, _, slopes in self._group_draws(loss)])

    def group_curves(self, times: Any, *, level: float = 0.95, loss: str | None = None) -> Band:
        """Each group's mean curve, (groups, times): over its members' knots, at mean covariates."""
        times, start = np.atleast_1d(checks.finite("times", times)), self.time_range[0]
        level_at_start = (
            self.spread("intercept_mean") + self._fixed_part(self.cohort.covariates.mean(0), 1)[0]
        )
        bands = []
        for draws, members, slopes in self._group_draws(loss):
            curves = []
            for draw, own, mean in zip(draws, members, slopes.T, strict=True):
                knots = self.knot_draws[draw, np.flatnonzero(own)[:200]].T - start
                spent = [s.mean(-1) for s in segments(times[:, None] - start, knots)]
                curves.append(level_at_start[draw] + mean @ np.stack(spent))
            bands.append(Band.of(np.stack(curves), level))
        return _stack(bands)

    def groups(self, *, level: float = 0.95, loss: str | None = None) -> "DataFrame":
        """Each group's size, and its mean velocities with credible intervals."""
        import pandas

        band, sizes = (
            self.group_velocities(level=level, loss=loss),
            np.bincount(self.partition(loss=loss)),
        )
        rows = [
            (g, sizes[g], k, *(part[g, k] for part in band)) for g, k in np.ndindex(band.mean.shape)
        ]
        return pandas.DataFrame(
            rows, columns=["group", "size", "segment", "velocity", "lower", "upper"]
        )

    def predict_proba(
        self, time: Any, value: Any, *, covariates: Any = None, loss: str | None = None
    ) -> np.ndarray:
        """For a new subject's visits, the probability of each group, given that it is in one."""
        found, groups = (
            self._new_subject(time, value, covariates, False),
            self._matches(self._num_draws, loss),
        )
        return np.bincount(
            groups[found.classes], found.weights, self.partition(loss=loss).max() + 1
        )

    def forecast(
        self,
        time: Any,
        value: Any,
        times: Any,
        *,
        covariates: Any = None,
        future_covariates: Any = None,
        level: float = 0.95,
        noise: bool = True,
    ) -> Band:
        """For a new subject's visits, its measurements at `times`; or without `noise`, its curve.

        `future_covariates` default to those of the last visit given.
        """
        found, units, rng = (
            self._new_subject(time, value, covariates, True),
            self._units,
            np.random.default_rng(0),
        )
        times = np.atleast_1d(checks.finite("times", times))
        pick = np.searchsorted(found.weights.cumsum()[:-1], (np.arange(4_000) + 0.5) / 4_000)
        draw, theta = self._classes(True)[1][found.classes[pick]], found.coefficients[:, pick]
        curves = curve(units.time(times)[:, None], theta[0], theta[1:], found.knots[:, pick])
        if future_covariates is None:
            future_covariates = self._design(covariates, np.size(time))[-1]
        curves = (
            units.centre
            + units.scale * curves
            + self._fixed_part(future_covariates, len(times))[:, draw]
        )
        errors = (
            noise * np.sqrt(self.spread("noise_variance")[draw]) * rng.standard_normal(curves.shape)
        )
        return Band.of((curves + errors).T, level)._replace(mean=curves.mean(1))

    @functools.cached_property
    def _units(self) -> Units:
        return Units.of(self.cohort, self.time_range)

    @functools.cached_property
    def _family(self) -> Any:
        return cast(self._units.slope_family(self.prior.slopes), np.float64)

    @property
    def _num_draws(self) -> int:
        return min(len(self.label_draws), int(np.clip(4e5 / len(self.subjects), 40, 400)))

    @functools.cached_property
    def _statistics(self) -> np.ndarray:
        return self._slope_statistics(
            *(self.spread(name, self._num_draws) for name in ("slopes", "labels"))
        )

    def _slope_statistics(self, slopes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """(S, clusters) statistics of each draw's slopes, for (draws, subjects) labels."""
        slopes = slopes / self._units.velocity
        counts = labels.max(1).astype(np.int64) + 1
        pooled = (labels + (np.cumsum(counts) - counts)[:, None]).reshape(1, -1)
        return host.cluster_statistics(self._family, slopes.reshape(-1, slopes.shape[-1]).T, pooled)

    def _group_draws(self, loss: str | None) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each group: the draws that have it, and its members and mean slopes in them."""
        labels, estimate = self.label_draws[: self._num_draws], self.partition(loss=loss)
        groups, counts = self._matches(len(labels), loss), labels.max(1).astype(np.int64) + 1
        matched = groups[labels + (np.cumsum(counts) - counts)[:, None]]
        draw, size = np.repeat(np.arange(len(labels)), counts), len(self._family.mean)
        units = base.Standardized(
            self._family, np.zeros((0, size)), np.zeros(size), np.full(size, self._units.velocity)
        )
        out, rng = [], np.random.default_rng(0)
        for group in range(estimate.max() + 1):
            if (own := groups == group).any():
                draws, index = np.unique(draw[own], return_inverse=True)
                stats = np.stack([np.bincount(index, line) for line in self._statistics[:, own]])
                members = matched[draws] == group
            else:  # no cluster ever stands for it, so it falls back on its own members
                draws = np.arange(len(labels))
                members = np.broadcast_to(estimate == group, labels.shape)
                slopes = self.spread("slopes", len(labels))[:, estimate == group]
                stats = self._slope_statistics(slopes, np.zeros(slopes.shape[:2], int))
            drawn = host.draw(self._family, stats, rng)[0]
            out.append((draws, members, self._family.describe(drawn, units)["mean"]))
        return out

    def _classes(self, with_new: bool) -> tuple[Classes, np.ndarray]:
        """The classes of the draws, optionally with an empty one for each, and the draw of each."""
        labels, units = self.label_draws[: self._num_draws], self._units
        stats, counts = self._statistics, labels.max(1) + 1
        draw, alpha = (
            np.repeat(np.arange(len(labels)), counts),
            self.spread("concentration", len(labels)),
        )
        weights = stats[0] - self.discount
        if with_new:
            stats, draw = (
                np.pad(stats, ((0, 0), (0, len(labels)))),
                np.append(draw, np.arange(len(labels))),
            )
            weights = np.append(weights, alpha + self.discount * counts)
        variances = (
            self.spread(name)[draw] / units.scale**2
            for name in ("intercept_variance", "noise_variance")
        )
        mean = units.value(self.spread("intercept_mean")[draw])
        return Classes(stats, weights / (alpha[draw] + labels.shape[1]), mean, *variances), draw

    def _new_subject(self, time: Any, value: Any, covariates: Any, with_new: bool) -> Candidates:
        time = np.atleast_1d(checks.finite("time", time))
        value = np.atleast_1d(np.asarray(value, float))
        if time.shape != value.shape or time.ndim != 1:
            raise ValueError(
                f"time and value must have equal lengths, got {time.shape} and {value.shape}"
            )
        seen, units = ~np.isnan(value), self._units
        classes, draw = self._classes(with_new)
        fixed = self._fixed_part(covariates, len(time))[seen][:, draw]
        values = units.value(checks.finite("value", value[seen])[:, None] - fixed)
        knots = None if self.fixed_knots is None else units.time(self.fixed_knots)
        return new_subject(self._family, classes, knots, units.time(time[seen]), values)

    def _design(self, covariates: Any, rows: int) -> np.ndarray:
        names = self.cohort.covariate_names
        if covariates is None and names:
            raise ValueError(f"this fit has covariates, so give their values: {', '.join(names)}")
        if hasattr(covariates, "columns") and set(names) <= set(covariates.columns):
            covariates = covariates[list(names)]
        design = checks.finite("covariates", () if covariates is None else covariates)
        if design.size not in (len(names), rows * len(names)):
            raise ValueError(
                f"covariates must have shape ({len(names)},) or ({rows}, {len(names)})"
            )
        return np.broadcast_to(
            design.reshape(-1, len(names)) if names else design, (rows, len(names))
        )

    def _fixed_part(self, covariates: Any, rows: int) -> np.ndarray:
        """(rows, draw): the covariates' effect."""
        design = self._design(covariates, rows)
        effects = [self.spread(f"effect_{j}") for j in range(design.shape[1])]
        return design @ np.reshape(effects, (len(effects), len(self.label_draws)))

    def _subject(self) -> str:
        kind, count = (
            "random" if self.fixed_knots is None else "fixed",
            self.samples["slopes"].shape[-1] - 1,
        )
        size = f"{len(self.subjects):,} subjects with {len(self.cohort.time):,} visits"
        return f"{size}; {count} {kind} knot{'s' * (count != 1)}"

    def _remarks(self) -> list[str]:
        cohort = self.cohort
        remarks = [
            f"effect_{j} is the effect of {name}." for j, name in enumerate(cohort.covariate_names)
        ]
        if cohort.num_missing:
            remarks.append(f"Rows left out for a missing measurement: {cohort.num_missing:,}.")
        if cohort.num_unmeasured:
            remarks.append(
                f"Subjects left out for having no measurement: {cohort.num_unmeasured:,}."
            )
        return remarks

    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        data = {name: (axes, getattr(self.cohort, name)) for name, axes in _COHORT_ARRAYS.items()}
        if not self.cohort.covariate_names:
            del data["covariates"]
        prior = {name: np.asarray(value).tolist() for name, value in vars(self.prior).items()}
        model = {
            "cohort": {
                f.name: getattr(self.cohort, f.name)
                for f in dataclasses.fields(Cohort)
                if f.name not in _COHORT_ARRAYS
            },
            "prior": prior | {"slopes": base.to_json(self.prior.slopes)},
            "time_range": self.time_range,
            "fixed_knots": None if self.fixed_knots is None else self.fixed_knots.tolist(),
        }
        return data, model

    @classmethod
    def _restored(cls, data: dict[str, np.ndarray], model: dict[str, Any]) -> dict[str, Any]:
        fields = {"covariates": np.zeros((len(data["time"]), 0))} | data | model["cohort"]
        fields["covariate_names"] = tuple(fields["covariate_names"])
        if data["subjects"].dtype.kind not in "iuf":
            fields["subjects"] = np.array(data["subjects"].tolist(), str)
        prior, knots = model["prior"], model["fixed_knots"]
        prior |= {
            "slopes": base.from_json(prior["slopes"]),
            "effect_sd": np.array(prior["effect_sd"]),
        }
        return {
            "cohort": Cohort(**fields),
            "prior": GrowthPrior(**prior),
            "time_range": tuple(model["time_range"]),
            "fixed_knots": None if knots is None else np.array(knots),
        }


def _stack(bands: list[Band]) -> Band:
    return Band(*map(np.stack, zip(*bands, strict=True)))
