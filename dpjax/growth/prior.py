"""The growth model's prior, its knots, and the working units."""

import dataclasses
from typing import Any, Self

import numpy as np

from dpjax.core import checks
from dpjax.core.curves import segments
from dpjax.families.gaussian import Gaussian
from dpjax.growth.cohort import Cohort

MOST_KNOTS = 20
_SLOPE_SHARE, _NOISE_SHARE, _KAPPA, _SPARE_DF = 0.3, 12.0, 0.05, 6


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class GrowthPrior:
    """The prior in the data's own units. What is left out is set from the data, free of units.

    μ ~ N(intercept_mean, intercept_sd²); σ ~ half-Cauchy(noise_scale); τ ~ half-Cauchy(
    intercept_scale); each fixed effect ~ N(0, effect_sd²). `slopes` is the normal-inverse-Wishart
    base of the classes' slope means and covariances, in value per unit of time.
    """

    intercept_mean: Any = None
    intercept_sd: Any = None
    intercept_scale: Any = None
    noise_scale: Any = None
    effect_sd: Any = None
    slopes: Gaussian = dataclasses.field(default_factory=Gaussian)

    @classmethod
    def chin2019(cls, num_knots: int) -> Self:
        """The paper's prior, which is meant for z-scores over a first year measured in years."""
        size = num_knots + 1
        slopes = Gaussian(mean=np.zeros(size), kappa=0.001, df=size + 1, scale=np.eye(size))
        return cls(
            intercept_mean=0, intercept_sd=5, intercept_scale=5, noise_scale=5, slopes=slopes
        )


@dataclasses.dataclass(frozen=True)
class Units:
    """Working units: time from 0 to 1, and values and covariates centred and scaled."""

    start: float
    span: float
    centre: float
    scale: float
    covariate_centre: np.ndarray
    covariate_scale: np.ndarray

    @classmethod
    def of(cls, cohort: Cohort, time_range: tuple[float, float]) -> Self:
        start, end = time_range
        spread = cohort.covariates.std(0)
        if len(flat := np.flatnonzero(np.ptp(cohort.covariates, axis=0) == 0)):
            raise ValueError(f"covariate {cohort.covariate_names[flat[0]]!r} is constant; drop it")
        centre, scale = float(cohort.value.mean()), float(cohort.value.std())
        return cls(start, end - start, centre, scale, cohort.covariates.mean(0), spread)

    @property
    def velocity(self) -> float:
        """One working unit of slope, in the user's units."""
        return self.scale / self.span

    def time(self, time: Any) -> Any:
        return (time - self.start) / self.span

    def value(self, value: Any) -> Any:
        return (value - self.centre) / self.scale

    def covariates(self, covariates: np.ndarray) -> np.ndarray:
        return (covariates - self.covariate_centre) / self.covariate_scale

    def slope_family(self, slopes: Gaussian) -> Gaussian:
        mean, scale = slopes.mean / self.velocity, slopes.scale / self.velocity**2
        return dataclasses.replace(slopes, mean=mean, scale=scale, resolution=None)


def choose_range(cohort: Cohort, time_range: Any, paper: bool) -> tuple[float, float]:
    """The interval over which knots are spread; the first segment starts at its start."""
    first, last = float(cohort.time.min()), float(cohort.time.max())
    if time_range is None and paper:
        time_range = min(first, 0.0), 1.0 if 0.5 < last < 1.1 else last
    ends = checks.finite("time_range", (first, last) if time_range is None else time_range)
    if first == last:
        raise ValueError(f"every visit is at time {first:g}, so there is no curve to fit")
    if ends.shape != (2,) or not ends[0] <= first < ends[1]:
        raise ValueError(
            f"time_range must be (start, end) with start <= {first:g}, the first visit, < end; "
            f"got {time_range!r}"
        )
    if not np.ptp(cohort.value):
        raise ValueError(f"every value is {cohort.value[0]:g}, so there is no curve to fit")
    return float(ends[0]), float(ends[1])


def choose_knots(
    knots: Any, num_knots: int | None, time_range: tuple[float, float]
) -> tuple[np.ndarray, bool]:
    """Fixed knots, or the middles of random ones' intervals; and whether they are random."""
    start, end = time_range
    if isinstance(knots, str):
        random = checks.choice("knots", knots, ("random", "fixed")) == "random"
        count = checks.count("num_knots", 2 if num_knots is None else num_knots, 0, MOST_KNOTS)
        steps = np.arange(1, count + 1)
        shares = (steps - 0.5) / max(count, 1) if random else steps / (count + 1)
        return start + (end - start) * shares, random and count > 0
    times = np.atleast_1d(checks.finite("knots", knots))
    checks.count("the number of knots", times.size, 0, MOST_KNOTS)
    if num_knots not in (None, times.size):
        raise ValueError(f"num_knots is {num_knots}, but knots lists {times.size}")
    if times.ndim != 1 or (np.diff(times) <= 0).any():
        raise ValueError(f"knots must be a list of increasing times, got {knots!r}")
    if ((times <= start) | (times >= end)).any():
        raise ValueError(
            f"knots must lie inside the time range {start:g} to {end:g}, got {knots!r}"
        )
    return times, False


@dataclasses.dataclass(frozen=True)
class RoughFit:
    """One Gaussian class at fixed knots, by EM, in working units: for scales and starts."""

    coefficients: np.ndarray  #: (subjects, J + 2): intercept and slopes
    mean: np.ndarray
    covariance: np.ndarray
    noise_variance: float
    effects: np.ndarray

    @classmethod
    def of(cls, cohort: Cohort, units: Units, knots: np.ndarray) -> Self:
        time, counts = units.time(cohort.time), cohort.counts[:, None]
        x = np.column_stack([np.ones_like(time), *segments(time, units.time(knots))])
        w, y = units.covariates(cohort.covariates), units.value(cohort.value)
        effects = np.linalg.lstsq(np.hstack([w, x]), y)[0][: w.shape[1]]
        y = y - w @ effects
        gram = np.stack([cohort.means(x * column[:, None]) * counts for column in x.T], 1)
        cross, size = cohort.means(x * y[:, None]) * counts, x.shape[1]
        mean, covariance, noise = np.zeros(size), np.diag([1.0] + [10.0] * (size - 1)), 0.1
        for _ in range(20):
            precision = np.linalg.inv(covariance)
            spread = np.linalg.inv(gram / noise + precision)
            fitted = np.einsum("nij,nj->ni", spread, cross / noise + precision @ mean)
            mean = fitted.mean(0)
            covariance = (fitted - mean).T @ (fitted - mean) / len(fitted) + spread.mean(0)
            covariance += 1e-8 * np.eye(size)
            residual = y - (x * fitted[cohort.index]).sum(1)
            noise = max((residual @ residual + (gram * spread).sum()) / len(y), 1e-8)
        return cls(fitted, mean, covariance, noise, effects)


def complete_prior(prior: GrowthPrior, units: Units, rough: RoughFit) -> GrowthPrior:
    """`prior`, checked, with its gaps filled.

    By default a class has about a twentieth of the cohort's variance in slope, plus a floor that
    grows with the noise, and class means spread about as widely as the cohort's slopes.
    """
    size, slopes = len(rough.mean) - 1, prior.slopes
    if not isinstance(slopes, Gaussian):
        raise TypeError(f"slopes must be a dpjax.Gaussian, got {slopes!r:.60}")
    variance = (
        _SLOPE_SHARE * np.diag(rough.covariance)[1:].mean() + _NOISE_SHARE * rough.noise_variance
    )
    defaults = {
        "mean": rough.mean[1:] * units.velocity,
        "kappa": _KAPPA,
        "df": size + _SPARE_DF,
        "scale": variance * units.velocity**2 * np.eye(size),
    }
    given = {name: value for name in defaults if (value := getattr(slopes, name)) is not None}
    slopes = Gaussian(**defaults | given, resolution=0.0).complete(np.zeros((1, size)))

    def scale(name: str, default: Any) -> Any:
        return checks.positive(
            name, default if getattr(prior, name) is None else getattr(prior, name)
        )

    mean = (
        units.centre + units.scale * rough.mean[0]
        if prior.intercept_mean is None
        else prior.intercept_mean
    )
    effect_sd = scale("effect_sd", 5 * units.scale / units.covariate_scale)
    return GrowthPrior(
        intercept_mean=float(checks.finite("intercept_mean", mean)),
        intercept_sd=checks.positive_number("intercept_sd", scale("intercept_sd", 5 * units.scale)),
        intercept_scale=checks.positive_number(
            "intercept_scale", scale("intercept_scale", units.scale)
        ),
        noise_scale=checks.positive_number("noise_scale", scale("noise_scale", units.scale)),
        effect_sd=checks.per_column("effect_sd", effect_sd, len(units.covariate_scale)),
        slopes=slopes,
    )
