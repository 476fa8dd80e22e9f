"""Continuous columns, for the Gaussian families."""

import abc
import dataclasses
from typing import Any, ClassVar, Self

import numpy as np

from dpjax.columns import pilot
from dpjax.columns.base import Parameters, Standardized
from dpjax.columns.intervals import spread_over
from dpjax.columns.readings import Readings
from dpjax.columns.scales import default_prior, sums_fit_float32, working_units
from dpjax.columns.whitener import root_and_mean
from dpjax.core import checks
from dpjax.core.wording import option

_MOST_COLUMNS = 128


class _Continuous(Readings):
    mean: Any
    kappa: Any
    df: Any
    scale: Any

    def unset(self) -> list[str]:
        return [name for name in ("mean", "kappa", "scale") if getattr(self, name) is None]

    def complete(self, data: np.ndarray) -> Self:
        family = self.read_from(data, detect=self.scale is None)
        family = family.with_prior(*family.spans(data))
        if self.scale is not None or self.resolution is not None:
            return family
        return family.without_fine_steps(data, family.conditional_scales(), family.df)

    @abc.abstractmethod
    def with_prior(self, values: np.ndarray, widths: np.ndarray) -> Self:
        """With the prior checked, and its gaps filled from cells of these centres and widths."""

    @abc.abstractmethod
    def conditional_scales(self) -> np.ndarray:
        """The prior's scale for each column's variance, given the other columns."""

    def _largest_sum(self, x: np.ndarray) -> float:
        """The largest sum of squares that a cluster can have, with the prior's."""
        return float(np.square(x).sum(0).max() + self.kappa * np.square(self.mean).max())

    def _units(self, data: np.ndarray, prior_variance: np.ndarray) -> Standardized:
        """The data's part of `standardize`."""
        x, shift, unit = working_units(*self.start(data), prior_variance)
        latent = self.intervals(data)
        return Standardized(
            self.as_exact(), x, shift, unit, latent and latent.in_units(shift, unit)
        )


class JointColumns(_Continuous):
    """Columns with a full covariance."""

    parameter_names: ClassVar[tuple[str, ...]] = ("mean", "covariance")

    def with_prior(self, values: np.ndarray, widths: np.ndarray) -> Self:
        d = values.shape[1]
        if d > _MOST_COLUMNS:
            full = option("family", "gaussian", python="Gaussian")
            diagonal = option("family", "diagonal", python="DiagonalGaussian")
            raise ValueError(f"{full} takes up to {_MOST_COLUMNS} columns; use {diagonal}")
        if self.scale is None and len(values) >= pilot.FEWEST_ROWS:
            return self._learned(values, widths).with_prior(values, widths)
        df = checks.positive_number("df", d + 2 if self.df is None else self.df)
        if not checks.is_traced(df) and df <= d - 1:
            raise ValueError(f"df must exceed d - 1 = {d - 1}, got {df:g}")
        filled = spread_over(values, widths) if self.unset() else values
        mean, kappa, within = default_prior(self, filled, correlated=True)
        mean = checks.finite("mean", mean)
        if mean.shape != (d,):
            raise ValueError(f"mean must have shape ({d},) to match the data, got {mean.shape}")
        scale = np.diag(within * df) if self.scale is None else self.scale
        scale = checks.covariance("scale", scale, d)
        return self.having(mean=mean, kappa=kappa, df=df, scale=scale)

    def _learned(self, values: np.ndarray, widths: np.ndarray) -> Self:
        """With the scale, and whatever else is left out, from a pilot fit."""
        learned = pilot.learn_prior(values, widths)
        own = {
            k: v if getattr(self, k) is None else getattr(self, k)
            for k, v in learned._asdict().items()
        }
        own["scale"] = learned.scale * (checks.positive_number("df", own["df"]) / learned.df)
        return self.having(**own)

    def conditional_scales(self) -> np.ndarray:
        root = np.sqrt(self.scale.diagonal())
        return root**2 / np.linalg.inv(self.scale / np.outer(root, root)).diagonal()

    def standardize(self, data: np.ndarray) -> Standardized:
        units = self._units(data, self.scale.diagonal() / self.df)
        mean, scale = units.convert(self.mean), self.scale / (units.scale[:, None] * units.scale)
        return dataclasses.replace(units, family=units.family.having(mean=mean, scale=scale))

    def fits_float32(self, x: np.ndarray) -> bool:
        smallest = np.linalg.eigvalsh(self.scale)[0]
        return sums_fit_float32(self._largest_sum(x), smallest, self.df + len(x))

    def marginal(self, column: int) -> Self:
        own, df = [column], self.df - len(self.mean) + 1
        scale = self.scale[np.ix_(own, own)]
        return self.reading_of(column).having(mean=self.mean[own], df=df, scale=scale)

    def describe(self, parameters: Parameters, units: Standardized) -> Parameters:
        root, mean = root_and_mean(parameters)
        root = root * units.scale[:, None]
        return {
            "mean": (mean * units.scale + units.shift).T,
            "covariance": np.moveaxis(root @ root.mT, 0, -1),
        }


class SeparateColumns(_Continuous):
    """Columns that are independent within a cluster."""

    parameter_names: ClassVar[tuple[str, ...]] = ("mean", "variance")

    def with_prior(self, values: np.ndarray, widths: np.ndarray) -> Self:
        d = values.shape[1]
        df = checks.positive_number("df", 3.0 if self.df is None else self.df)
        filled = spread_over(values, widths) if self.unset() else values
        mean, kappa, within = default_prior(self, filled, correlated=False)
        scale = within * df if self.scale is None else checks.positive("scale", self.scale)
        return self.having(
            mean=checks.per_column("mean", checks.finite("mean", mean), d),
            kappa=kappa,
            df=df,
            scale=checks.per_column("scale", scale, d),
        )

    def conditional_scales(self) -> np.ndarray:
        return np.asarray(self.scale)

    def standardize(self, data: np.ndarray) -> Standardized:
        units = self._units(data, self.scale / self.df)
        mean, scale = units.convert(self.mean), self.scale / units.scale**2
        return dataclasses.replace(units, family=units.family.having(mean=mean, scale=scale))

    def fits_float32(self, x: np.ndarray) -> bool:
        df = (self.df + len(x)) * x.shape[1] ** 0.5
        return sums_fit_float32(self._largest_sum(x), self.scale.min(), df)

    def marginal(self, column: int) -> Self:
        return self.reading_of(column).having(mean=self.mean[[column]], scale=self.scale[[column]])

    def describe(self, parameters: Parameters, units: Standardized) -> Parameters:
        sd = np.exp(-parameters["log_precision"] / 2) * units.scale[:, None]
        return {"mean": parameters["offset"] * sd + units.shift[:, None], "variance": sd**2}
