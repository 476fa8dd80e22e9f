"""The growth model's prior."""

import dataclasses
from typing import Any, Self

import numpy as np

from dpjax.core import checks
from dpjax.families.gaussian import Gaussian
from dpjax.growth.rough import RoughFit
from dpjax.growth.units import Units

#: The arguments of the paper's Gamma prior on the concentration, which is the default.
CONCENTRATION_PRIOR = {"concentration": 2.0, "rate": 4.0}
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

    def given_or(name: str, default: Any) -> Any:
        return default if getattr(prior, name) is None else getattr(prior, name)

    def scale(name: str, multiple: float) -> float:
        return checks.positive_number(name, given_or(name, multiple * units.scale))

    mean = given_or("intercept_mean", units.centre + units.scale * rough.mean[0])
    effect_sd = given_or("effect_sd", 5 * units.scale / units.covariate_scale)
    effect_sd = checks.positive("effect_sd", effect_sd)
    return GrowthPrior(
        intercept_mean=float(checks.finite("intercept_mean", mean)),
        intercept_sd=scale("intercept_sd", 5),
        intercept_scale=scale("intercept_scale", 1),
        noise_scale=scale("noise_scale", 1),
        effect_sd=checks.per_column("effect_sd", effect_sd, len(units.covariate_scale)),
        slopes=slopes,
    )
