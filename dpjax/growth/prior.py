"""The growth model's prior."""

import dataclasses
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag

from dpjax.core import checks
from dpjax.families.gaussian import Gaussian
from dpjax.growth.outliers import USUAL_OUTLIERS, Outliers
from dpjax.growth.rough import RoughFit
from dpjax.growth.units import Units

#: The arguments of the paper's Gamma prior on the concentration, which is the default.
CONCENTRATION_PRIOR = {"concentration": 2.0, "rate": 4.0}
#: In working units, what is left of μ's and τ's freedom where the classes hold the levels.
HELD = 1e-3
_SLOPE_SHARE, _NOISE_SHARE, _KAPPA, _SPARE_DF = 0.3, 12.0, 0.05, 6


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class GrowthPrior:
    """The prior of `fit_growth`, in the data's own units.

    What you leave out is set from the data, in a way that does not depend on the units, and
    `fit.prior` shows the result. For a subject with slopes β:

        intercept ~ N(μ + γ · (β − slopes.mean), τ²)      noise ~ N(0, σ²)

    Args:
        intercept_mean, intercept_sd: μ is normal with this mean and standard deviation.
        intercept_scale: τ is half-Cauchy with this scale.
        noise_scale: σ is half-Cauchy with this scale.
        effect_sd: each covariate's effect is normal about 0 with this standard deviation.
        slopes: a `Gaussian`: the prior of each cluster's mean slopes and their covariance, in value
            per unit of time.
        coupling_sd: each γ is normal about 0 with this standard deviation, in units of time. With
            0, the intercepts are independent of the slopes.
        outlier_rate: the probability that a visit is an outlier, by default 0.01. With 0, none is.
        outlier_centre, outlier_scale: an outlier's value is Cauchy with this centre and scale.
        by_level: the intercepts belong to the clusters, and there is no μ, τ or γ. The clusters
            then have one more coordinate, with mean `intercept_mean` and scale `intercept_scale`²,
            and their prior has one more df.

    >>> import dpjax
    >>> prior = dpjax.GrowthPrior(noise_scale=1.0, slopes=dpjax.Gaussian(kappa=0.03))
    >>> prior.is_robust, dpjax.GrowthPrior.chin2019(num_knots=2).is_robust
    (True, False)
    """

    intercept_mean: Any = None
    intercept_sd: Any = None
    intercept_scale: Any = None
    noise_scale: Any = None
    effect_sd: Any = None
    slopes: Gaussian = dataclasses.field(default_factory=Gaussian)
    coupling_sd: Any = None
    outlier_rate: Any = None
    outlier_centre: Any = None
    outlier_scale: Any = None
    by_level: bool = False

    @classmethod
    def chin2019(cls, num_knots: int) -> Self:
        """The paper's prior, which is meant for z-scores over a first year measured in years."""
        size = num_knots + 1
        slopes = Gaussian(mean=np.zeros(size), kappa=0.001, df=size + 1, scale=np.eye(size))
        scales: dict[str, Any] = {"intercept_sd": 5, "intercept_scale": 5, "noise_scale": 5}
        return cls(intercept_mean=0, **scales, slopes=slopes, coupling_sd=0, outlier_rate=0)

    @property
    def is_robust(self) -> bool:
        """Whether visits may be outliers."""
        return self.outlier_rate is None or bool(np.any(self.outlier_rate))

    @property
    def is_coupled(self) -> bool:
        """Whether a complete prior has γ."""
        return bool(np.any(self.coupling_sd))

    def outliers(self, units: Units) -> Outliers | None:
        """A complete prior's outliers, in working units."""
        if not self.is_robust:
            return None
        centre, scale = units.value(self.outlier_centre), self.outlier_scale / units.scale
        return Outliers(self.outlier_rate, centre, scale)

    def class_family(self, units: Units) -> Gaussian:
        """A complete prior's base, in working units: of the slopes, and then any level less μ."""
        base = self.slopes
        mean, scale, df = base.mean / units.velocity, base.scale / units.velocity**2, base.df
        if self.by_level:
            mean, df = np.append(mean, 0), df + 1
            scale = block_diag(scale, (self.intercept_scale / units.scale) ** 2)
        return dataclasses.replace(base, mean=mean, scale=scale, df=df, resolution=None)


def complete_prior(
    prior: GrowthPrior, units: Units, rough: RoughFit, followed: np.ndarray
) -> GrowthPrior:
    """`prior`, checked, with its gaps filled.

    By default a class has about a twentieth of the cohort's variance in slope, plus a floor that
    grows with the noise, and class means spread about as widely as the cohort's slopes. Slopes
    vary more over short segments, as those of a random walk do.

    A segment has a γ only if most subjects are `followed` in it. Otherwise its slope, which nobody
    sees, can stand in for the intercept, and the classes are about level after all.
    """
    size, slopes = len(rough.mean) - 1, prior.slopes
    if not isinstance(slopes, Gaussian):
        raise TypeError(f"slopes must be a dpjax.Gaussian, got {slopes!r:.60}")
    spreads, lengths = np.diag(rough.covariance), size * rough.lengths
    variance = _SLOPE_SHARE * (spreads[1:] * lengths).mean() + _NOISE_SHARE * rough.noise_variance
    defaults = {
        "mean": rough.mean[1:] * units.velocity,
        "kappa": _KAPPA,
        "df": size + _SPARE_DF,
        "scale": np.diag(variance / lengths) * units.velocity**2,
    }
    given = {name: value for name in defaults if (value := getattr(slopes, name)) is not None}
    slopes = Gaussian(**defaults | given, resolution=0.0).complete(np.zeros((1, size)))

    def given_or(name: str, default: Any) -> Any:
        return default if getattr(prior, name) is None else getattr(prior, name)

    def scale(name: str, multiple: float) -> float:
        return checks.positive_number(name, given_or(name, multiple * units.scale))

    mean = given_or("intercept_mean", units.centre + units.scale * rough.mean[0])
    effect_sd = given_or("effect_sd", 5 * units.scale / units.covariate_scale)
    effect_sd = checks.positive("effect_sd", effect_sd)
    wide = units.span * (1 + spreads[0] / spreads[1:]) ** 0.5
    coupling_sd = given_or("coupling_sd", wide * (followed >= 0.5))
    coupling_sd = checks.finite("coupling_sd", 0 if prior.by_level else coupling_sd)
    if (coupling_sd < 0).any():
        raise ValueError(f"coupling_sd must not be negative, got {prior.coupling_sd!r}")
    rate = checks.finite("outlier_rate", given_or("outlier_rate", USUAL_OUTLIERS.rate))
    if rate.ndim or not 0 <= rate < 0.5:
        raise ValueError(f"outlier_rate must be one number in [0, 0.5), got {prior.outlier_rate!r}")
    centre = checks.finite("outlier_centre", given_or("outlier_centre", units.centre))
    level_spread = (_SLOPE_SHARE * spreads[0] + rough.noise_variance) ** 0.5
    return GrowthPrior(
        intercept_mean=float(checks.finite("intercept_mean", mean)),
        intercept_sd=scale("intercept_sd", 5),
        intercept_scale=scale("intercept_scale", level_spread if prior.by_level else 1),
        noise_scale=scale("noise_scale", 1),
        effect_sd=checks.per_column("effect_sd", effect_sd, len(units.covariate_scale)),
        slopes=slopes,
        coupling_sd=checks.per_column("coupling_sd", coupling_sd, size),
        outlier_rate=float(rate),
        outlier_centre=float(centre),
        outlier_scale=scale("outlier_scale", USUAL_OUTLIERS.scale),
        by_level=bool(prior.by_level),
    )
