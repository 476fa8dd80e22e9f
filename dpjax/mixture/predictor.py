"""The half of a mixture's fit that scores new rows."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jax import Array

from dpjax.columns.base import Standardized
from dpjax.columns.cells import with_codes
from dpjax.columns.intervals import Intervals
from dpjax.columns.scales import thinned
from dpjax.core import checks
from dpjax.core.band import Band
from dpjax.core.device import cast
from dpjax.core.random import generator, key_words
from dpjax.families import base, host
from dpjax.families.regression import LinearRegression
from dpjax.mixture import predictive
from dpjax.mixture.strata import Stratification
from dpjax.results.fit import Fit
from dpjax.results.grouped import Grouping, matched
from dpjax.samplers.kernel import CELLS, OPENS_TABLE

_SURE = 0.9  #: a row that is in its group in this share of the draws needs no prediction
_PROBED_ROWS = 128


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Predictor(Fit):
    """The table, its family, and the clusters of some draws, in the family's working units."""

    data: np.ndarray  #: NaN where missing; text is replaced by its position among the categories
    columns: tuple[str, ...] | None
    family: base.Family  #: with its defaults filled in
    stratification: Stratification | None = None

    def log_density(self, new: Any, *, strata: Any = None) -> np.ndarray:
        """The posterior predictive log density (or log probability) of each new row.

        Missing cells are integrated out. Censored and ordinal ones count by their probability.
        """
        points, jacobians = self._new_points(new, strata)
        return predictive.log_density(self._units.family, self._clusters, points) + jacobians

    def density(self, new: Any, *, level: float = 0.95, strata: Any = None) -> Band:
        """The predictive density at each new row, with a pointwise credible band."""
        (points, jacobians), rng = self._new_points(new, strata), np.random.default_rng(0)
        family, rule = self._units.family, self._seating
        draws = predictive.density_draws(family, self._clusters, rule, points, rng)
        mean = np.exp(self.log_density(new, strata=strata))
        return Band.of(draws * np.exp(jacobians), level)._replace(mean=mean)

    def predict_proba(self, new: Any, *, loss: str | None = None, strata: Any = None) -> np.ndarray:
        """(rows, groups) probabilities, given that each new row belongs to one of the groups."""
        groups, count = self._matches(loss), self.partition(loss=loss).max() + 1
        points = self._new_points(new, strata, rounded=CELLS in self.samples)[0]
        family = self._units.family
        return predictive.group_probabilities(family, self._clusters, groups, count, points)

    def predict(self, new: Any, *, loss: str | None = None, strata: Any = None) -> np.ndarray:
        """The most probable group of each new row."""
        return self.predict_proba(new, loss=loss, strata=strata).argmax(1)

    def predict_response(self, covariates: Any, *, strata: Any = None) -> np.ndarray:
        """The posterior mean of y at each row of covariates, for `LinearRegression`."""
        if not isinstance(self.family, LinearRegression):
            raise ValueError("predict_response needs a fit with family=LinearRegression()")
        cells, names = self._cells(covariates, self.data.shape[1] - 1)
        rows = np.pad(checks.numeric(cells, names, "new"), ((0, 0), (0, 1)))
        codes = self._strata_of(covariates, strata, len(rows))
        points = predictive.Points(self._units.convert(rows).T, None, codes)
        mean = predictive.response_mean(self._units.family, self._clusters, points)
        return mean * self._units.scale[-1] + self._units.shift[-1]

    def sample_predictive(self, key: Array, num_rows: int, *, strata: Any = None) -> np.ndarray:
        """(num_rows, d) independent draws from the posterior predictive distribution."""
        rng, clusters, units = generator(key_words(key), "predictive"), self._clusters, self._units
        num_rows = checks.count("num_rows", num_rows, 1, 10**8)
        chosen = predictive.joined(clusters, self._strata_of(None, strata, num_rows), num_rows, rng)
        parts = [
            units.family.simulate(rng, host.draw(units.family, clusters.stats[:, some], rng)[0])
            for some in np.array_split(chosen, len(chosen) // 16_384 + 1)
        ]
        line = np.concatenate(parts, 1).T * units.scale + units.shift
        return self.family.decode(self.family.from_line(line))

    def _probed_density(self) -> np.ndarray:
        points = self._own_points(thinned(len(self.data), _PROBED_ROWS))
        return predictive.log_density(self._units.family, self._clusters, points)

    def _most_probable(self, grouping: Grouping) -> Grouping:
        labels, matches = grouping.labels.copy(), self._leading(grouping.matches)
        draws, count = self.label_draws[: self._num_draws], labels.max() + 1
        agreement = (matched(draws, Grouping(np.full_like(labels, -1), matches)) == labels).mean(0)
        if count == 1 or not len(rows := np.flatnonzero(agreement < _SURE)):
            return grouping
        family, points = self._units.family, self._own_points(rows, CELLS in self.samples)
        chances = predictive.group_probabilities(family, self._clusters, matches, count, points)
        labels[rows] = chances.argmax(1)
        return grouping.having(labels)

    @functools.cached_property
    def _codes(self) -> np.ndarray:
        """The data as the family encodes them."""
        return with_codes(self.data, self.family.numeric_levels(self.data.shape[1]))

    @functools.cached_property
    def _units(self) -> Standardized:
        units = self.family.standardize(self._codes)
        return dataclasses.replace(units, family=cast(units.family.for_any_rows(), np.float64))

    @functools.cached_property
    def _latent_cells(self) -> tuple[np.ndarray, ...]:
        """The row and the column of each."""
        assert self._units.latent is not None
        return self._units.latent.is_latent.nonzero()

    @functools.cached_property
    def _cell_draws(self) -> np.ndarray:
        return self.spread(CELLS)

    def _completed(self, draw: int) -> np.ndarray:
        """The standardised table (n, d), with the latent values of one of the label draws."""
        units = self._units
        if CELLS not in self.samples:
            return units.x
        x, (rows, columns) = units.x.copy(), self._latent_cells
        x[rows, columns] = (self._cell_draws[draw] - units.shift[columns]) / units.scale[columns]
        return x

    @property
    def _num_draws(self) -> int:
        """With many rows, draws hardly differ."""
        size = len(self.data) + 3 * (self.samples[CELLS].shape[2] if CELLS in self.samples else 0)
        return min(len(self.label_draws), int(np.clip(2e6 / size, 32, 1_000)))

    @functools.cached_property
    def _clusters(self) -> predictive.Clusters:
        labels = self.spread("labels", self._num_draws)
        each = (self._completed(draw).T for draw in range(len(labels)))
        x = each if CELLS in self.samples else self._units.x.T
        strata = None
        if self.stratification is not None:
            opens, alpha = (
                self.spread(k, len(labels)) for k in (OPENS_TABLE, "stratum_concentration")
            )
            strata = self.stratification.codes, opens, alpha
        return predictive.gather(self._units.family, x, labels, self._seating, strata)

    def _cells(self, new: Any, count: int) -> tuple[np.ndarray, tuple[str, ...] | None]:
        """New rows with the fit's first `count` columns, matched by name where possible."""
        if self.stratification and self._has_strata_column(new):
            new = new[[name for name in new.columns if name != self.stratification.column]]
        cells, names = checks.as_table(new, "new")
        if names and self.columns and names != self.columns[:count]:
            if missing := [name for name in self.columns[:count] if name not in names]:
                raise ValueError(f"new lacks the columns {missing}")
            return cells[:, [names.index(name) for name in self.columns[:count]]], self.columns
        if np.ndim(new) == 1 and len(cells) == count:
            cells = cells.T
        if cells.shape[1] != count:
            raise ValueError(f"new must have {count} columns, like the data; got {cells.shape[1]}")
        return cells, names

    def _has_strata_column(self, new: Any) -> bool:
        column = self.stratification and self.stratification.column
        return column in getattr(new, "columns", ()) and column not in (None, *(self.columns or ()))

    def _strata_of(self, new: Any, strata: Any, count: int) -> np.ndarray | None:
        """The codes of the strata of `count` new rows."""
        if (own := self.stratification) is None:
            if strata is not None:
                raise ValueError("this fit has no strata; give them to fit_mixture first")
            return None
        is_in_table = strata is None and self._has_strata_column(new)
        return own.codes_for(new[own.column] if is_in_table else strata, count)

    def _new_points(
        self, new: Any, strata: Any, rounded: bool = False
    ) -> tuple[predictive.Points, np.ndarray]:
        """And their densities' log Jacobians."""
        codes = self.family.encode(*self._cells(new, self.data.shape[1]))
        x, cells, jacobians = self._standardized(codes, rounded)
        return predictive.Points(x, cells, self._strata_of(new, strata, len(codes))), jacobians

    def _own_points(self, rows: Any, rounded: bool = False) -> predictive.Points:
        x, cells, _ = self._standardized(self._codes[rows], rounded)
        own = self.stratification
        return predictive.Points(x, cells, None if own is None else own.codes[rows])

    def _standardized(
        self, data: np.ndarray, rounded: bool = False
    ) -> tuple[np.ndarray, Intervals | None, np.ndarray]:
        """Standardised points (d, b), their latent cells, and their densities' log Jacobians."""
        family, units = self.family, self._units
        x, cells = units.convert(family.to_line(data)), family.intervals(data, rounded)
        jacobians = family.log_jacobian(units.scale) + family.log_slopes(data).sum(1)
        if cells is None:
            return x.T, None, jacobians
        cells = cells.in_units(units.shift, units.scale)
        x = np.where(cells.is_latent, np.clip(0, *cells), x)
        return x.T, cells, jacobians + cells.is_latent @ np.log(units.scale)
