"""The result of `fit_growth`."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from dpjax.core import checks
from dpjax.core.band import Band
from dpjax.core.estimate import Estimate
from dpjax.growth import members, newcomers
from dpjax.growth.forecast import Candidates
from dpjax.growth.loo import left_out
from dpjax.growth.overview import overview
from dpjax.growth.posterior import GrowthPosterior
from dpjax.results import comparison
from dpjax.results.overview import Overview

if TYPE_CHECKING:
    from pandas import DataFrame

_OUTLIERS_NAMED = 5
_DISTINCT = 0.8  #: the mean certainty below which the summary says that the groups overlap
_MARGIN = 0.05  #: of the time range, by which a group's curve may run past its visits


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GrowthFit(GrowthPosterior):
    """The result of `fit_growth`. Everything is in the data's own units.

    Start with `summary`, `partition` and `groups`. `slopes`, `knots` and `curve` describe the
    subjects, `compare` sets an outcome against the groups, and `predict_proba` and `forecast` serve
    new subjects.

    Attributes:
        subjects: the sorted ids, in whose order every result lists the subjects.
        prior: the `GrowthPrior`, with its defaults filled in.
        samples: the posterior draws, each of shape (chain, draw, ...). There are "num_clusters",
            "concentration" or "num_components", and "noise_variance" (σ²). Where the model has them
            there are "intercept_mean" (μ), "intercept_variance" (τ²), "coupling" (γ) and the
            covariates' "effects". Each subject has "labels", "intercepts", "slopes" and any random
            "knots", in every `stride`-th draw.

    >>> import dpjax, jax
    >>> key, prior = jax.random.key(1), dpjax.GrowthPrior(coupling_sd=0)
    >>> cohort = dpjax.simulate_growth(key, 150, mean_slopes=[[2, 2, 2], [-2, -2, -2]])
    >>> fit = dpjax.fit_growth(key, *cohort[:3], prior=prior, num_samples=1_000)
    >>> fit.slopes().mean.shape, sorted(fit.group_velocities().mean[:, 1].round().tolist())
    ((150, 3), [-2.0, 2.0])
    """

    def class_probabilities(self, *, loss: str | None = None) -> np.ndarray:
        """(subjects, groups): the posterior probability that a subject's class is each group."""
        draws, count = self.matched_draws(loss=loss), self.partition(loss=loss).max() + 1
        cells = (draws + count * np.arange(len(self.subjects))).ravel()
        return np.bincount(cells, minlength=count * draws.shape[1]).reshape(-1, count) / len(draws)

    def compare(
        self, values: Any, *, level: float = 0.95, loss: str | None = None, corrected: bool = True
    ) -> comparison.Comparison:
        """As for a mixture. `values` are in the order of `subjects`, or keyed by id.

        A dict is keyed by id, and so is a Series whose index has a name or holds every id. A
        variable that goes with the length of follow-up is corrected within quarters of that.
        """
        values = self.cohort.in_order(values)
        return super().compare(values, level=level, loss=loss, corrected=corrected)

    def slopes(self, *, level: float = 0.95) -> Band:
        """Each subject's velocity in each segment, (subjects, segments)."""
        return Band.of(self._slope_draws, level)

    def knots(self, *, level: float = 0.95) -> Band:
        """Each subject's change points, (subjects, knots)."""
        return Band.of(self.knot_draws, level)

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
        i, cohort, times = self.position(subject), self.cohort, _times(times)
        plain = cohort.means(cohort.plain_covariates)[i]
        if covariates is not None:
            plain = cohort.coding.given(covariates, len(times))
        curves = self._curves(slice(None), i, times[:, None]) + self._fixed_part(plain, times)
        return Band.of(curves.T, level)

    def outliers(self, *, least: float = 0.5) -> "DataFrame":
        """The visits that are discounted: outliers with at least this probability."""
        import pandas

        cohort, chances = self.cohort, self.outlier_probabilities
        columns = self.subjects[cohort.index], cohort.time, cohort.value, chances
        table = pandas.DataFrame(dict(enumerate(columns)))[chances >= least]
        return table.set_axis([*cohort.names, "probability"], axis=1).reset_index(drop=True)

    def group_velocities(self, *, level: float = 0.95, loss: str | None = None) -> Band:
        """Each group's mean velocity in each segment, (groups, segments)."""
        estimate, matches = self.partition(loss=loss), self._matches(loss)
        means = self._once(lambda: self._classes.group_means(estimate, matches), "means", loss)
        count, unit = len(self.prior.slopes.mean), self._units.velocity
        return _stack([Band.of(own[:, :count] * unit, level) for own in means])

    def group_times(self, *, loss: str | None = None) -> np.ndarray:
        """(groups, 2): from when a fifth of its members had begun, until a fifth were left."""
        return members.observed_times(self.cohort, self.partition(loss=loss))

    def group_curves(
        self, times: Any, *, level: float = 0.95, loss: str | None = None, extrapolate: bool = False
    ) -> Band:
        """The mean of each group's members' curves at mean covariates, (groups, times).

        It is NaN well outside `group_times`, unless you ask to `extrapolate`.
        """
        times, estimate = _times(times), self.partition(loss=loss)
        effects = self._fixed_part(self.cohort.plain_covariates.mean(0), times)

        def curves(draw: int, subjects: np.ndarray) -> np.ndarray:
            return self._curves(draw, subjects, times[:, None]) + effects[:, [draw]]

        draws = self.matched_draws(loss=loss)[: self._num_draws]
        groups = range(estimate.max() + 1)
        band = _stack([members.mean_curve(curves, draws, estimate, g, level) for g in groups])
        margin = np.inf if extrapolate else _MARGIN * self._units.span
        first, last = self.group_times(loss=loss).T[..., None]
        seen = (times >= first - margin) & (times <= last + margin)
        return Band(*(np.where(seen, part, np.nan) for part in band))

    def groups(self, *, level: float = 0.95, loss: str | None = None) -> "DataFrame":
        """Each group's size, and its mean velocities with credible intervals.

        A segment runs from `start` to `end`, which for random knots are the members' means.
        `observed` is how many members have a visit after its start.
        """
        import pandas

        band, estimate = self.group_velocities(level=level, loss=loss), self.partition(loss=loss)
        knots, (start, end), rows = self.knot_draws.mean(0), self.time_range, []
        latest = self.cohort.ends[1]
        for g, k in np.ndindex(band.mean.shape):
            own = estimate == g
            times = start, *knots[own].mean(0), end
            found = *(part[g, k] for part in band), *times[k : k + 2]
            rows.append((g, own.sum(), k, *found, (latest[own] > times[k]).sum()))
        names = ["group", "size", "segment", "velocity", "lower", "upper", "start", "end"]
        return pandas.DataFrame(rows, columns=[*names, "observed"])

    def predict_proba(
        self,
        time: Any,
        value: Any,
        *,
        subject: Any = None,
        covariates: Any = None,
        loss: str | None = None,
    ) -> np.ndarray:
        """For a new subject's visits, the probability of each group, given that it is in one.

        With a `subject` for each visit there is a row for each id, in sorted order.
        """
        candidates, count = self._in_a_class, self.partition(loss=loss).max() + 1
        groups, found = self._matches(loss)[candidates.classes] + 1, []
        for own in newcomers.read(self.cohort.coding, subject, time, value, covariates):
            weights = candidates.weights(self._history(*own.measured))
            chances = np.bincount(groups, weights, count + 1)[1:]
            found.append(chances / chances.sum())
        return found[0] if subject is None else np.stack(found)

    def forecast(
        self,
        time: Any,
        value: Any,
        times: Any,
        *,
        subject: Any = None,
        covariates: Any = None,
        future_covariates: Any = None,
        level: float = 0.95,
        noise: bool = True,
    ) -> Band:
        """For a new subject's visits, its measurements at `times`; or without `noise`, its curve.

        With a `subject` for each visit there is a row for each id, in sorted order, and `times` may
        have such rows too. `future_covariates` default to those of a subject's latest visit; they
        have one row, or one for each time, or with `subject` one for each id.
        """
        coding, units, bands = self.cohort.coding, self._units, []
        people = newcomers.read(coding, subject, time, value, covariates)
        times = _times(times) if subject is None else newcomers.own_times(times, len(people))
        times = np.atleast_2d(times)
        if future_covariates is None:
            futures = [own.latest(coding, covariates) for own in people]
        elif subject is None:
            futures = [coding.given(future_covariates, times.shape[1])]
        else:
            futures = list(coding.given(future_covariates, len(people)))
        for own, when, plain in zip(people, times, futures, strict=True):
            curves, draw = self._anywhere.curves(self._history(*own.measured), units.time(when))
            curves += self._fixed_part(plain, when)[:, draw] / units.scale
            found = self._shared.measured(curves, draw) if noise else curves
            band = Band.of(found.T, level)._replace(mean=curves.mean(1))
            bands.append(Band(*(units.centre + units.scale * part for part in band)))
        return bands[0] if subject is None else _stack(bands)

    def loo(self, *, pointwise: bool = False) -> Estimate:
        """Σ log p(a subject's values | all other subjects), in the data's units; higher is better.

        With `pointwise` it has a term for each subject, from which to judge a difference.
        """
        terms = self._once(lambda: left_out(self), "loo", None)
        if pointwise:
            return Estimate(terms.value.copy(), terms.mcse.copy())
        return Estimate(float(terms.value.sum()), float(np.linalg.norm(terms.mcse)))

    @functools.cached_property
    def _in_a_class(self) -> Candidates:
        return Candidates(self._shared, self._choices(with_new=False))

    @functools.cached_property
    def _anywhere(self) -> Candidates:
        return Candidates(self._shared, self._choices(with_new=True))

    def _subject(self) -> str:
        kind = "random" if self.fixed_knots is None else "fixed"
        count = self.samples["slopes"].shape[-1] - 1
        size = f"{len(self.subjects):,} subjects with {len(self.cohort.time):,} visits"
        return f"{size}; {count} {kind} knot{'s' * (count != 1)}"

    def _overview(self) -> Overview:
        return overview(self)

    def _remarks(self) -> list[str]:
        cohort, remarks = self.cohort, []
        if cohort.num_missing:
            remarks.append(f"Rows left out for a missing measurement: {cohort.num_missing:,}.")
        if cohort.num_unmeasured:
            remarks.append(
                f"Subjects left out for having no measurement: {cohort.num_unmeasured:,}."
            )
        if (sure := self.certainty().mean()) < _DISTINCT:
            remarks.append(
                f"The groups overlap: a subject is in its own with mean probability {sure:.2f}."
            )
        if self.prior.is_coupled and len(held := np.flatnonzero(self.prior.coupling_sd == 0)):
            remarks.append(f"The prior holds {', '.join(f'coupling[{k}]' for k in held)} at 0.")
        if len(table := self.outliers()):
            named = [
                f"{value:g} ({cohort.named(subject)}, {cohort.names[1]} {time:.4g})"
                for subject, time, value, _ in table.itertuples(index=False)
            ]
            worst = np.argsort(-table.iloc[:, 3].to_numpy(), kind="stable")[:_OUTLIERS_NAMED]
            more = len(named) - len(worst)
            remarks.append(
                f"Visits discounted as outliers: {len(named):,}. They are "
                f"{'; '.join(named[i] for i in worst)}{f'; and {more:,} more' * (more > 0)}."
            )
        return remarks


def _times(times: Any) -> np.ndarray:
    found = np.atleast_1d(checks.finite("times", times))
    if found.ndim != 1:
        raise ValueError(f"times must be a list of numbers, got shape {found.shape}")
    return found


def _stack(bands: list[Band]) -> Band:
    return Band(*map(np.stack, zip(*bands, strict=True)))
