"""The result of `fit_mixture`."""

import dataclasses
import functools
import warnings
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from dpjax.columns.cells import with_values
from dpjax.core import checks, records
from dpjax.core.band import Band
from dpjax.core.estimate import Estimate
from dpjax.core.wording import option
from dpjax.families import host
from dpjax.families.product import Product
from dpjax.mixture import shares
from dpjax.mixture.evidence import Evidence, evidence
from dpjax.mixture.imputation import imputed
from dpjax.mixture.loo import Pointwise, left_out, pointwise
from dpjax.mixture.overview import overview
from dpjax.mixture.predictor import Predictor
from dpjax.mixture.profiles import level_names
from dpjax.mixture.remarks import remarks
from dpjax.mixture.scoring import Scorer
from dpjax.mixture.strata import Stratification
from dpjax.results.comparison import relevance
from dpjax.results.diagnostics import ConvergenceWarning
from dpjax.results.groups import pool_by_group
from dpjax.results.overview import Overview
from dpjax.samplers.kernel import CELLS, OPENS_TABLE

if TYPE_CHECKING:
    from pandas import DataFrame, Series
    from xarray import DataTree

_RELEVANCE_CELLS = 10**7
_LARGE_EFFECT = 0.14  #: as a share of the variance (Cohen 1988)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MixtureFit(Predictor):
    """A fitted mixture. Everything is in the data's own units, and in the labels of `partition`.

    `samples` holds "num_clusters", "labels", and "concentration" or "num_components"; and for the
    exact samplers "log_joint": log p(data, labels) up to a constant. Where continuous cells are
    missing, rounded, ordinal or censored, "cells" has their values, row by row, and "log_joint" is
    of the table with those values. With strata there are also "stratum_concentration", "num_tables"
    and "opens_table", and "log_joint" is given the clusters' shared weights.

    Where a method takes `strata`, that is one stratum's name or one for each new row. None stands
    for a stratum that the fit has not seen. By default the names are read from the new table, if it
    has the column that the fit's strata came from.

    >>> import dpjax, jax
    >>> fit = dpjax.fit_mixture(jax.random.key(0), dpjax.datasets.load("faithful"))
    >>> fit.summary().num_groups, fit.predict([[2.0, 55.0], [4.5, 80.0]]).tolist()
    (2, [1, 0])
    """

    kind: ClassVar[str] = "mixture"
    axes: ClassVar[dict[str, tuple[str, ...]]] = {
        "labels": ("row",),
        OPENS_TABLE: ("row",),
        CELLS: ("cell",),
    }

    def is_per_row(self, name: str) -> bool:
        return name in self.axes

    @property
    def stratum_names(self) -> tuple[Any, ...] | None:
        """The distinct strata, in the order of `proportions`; None for a fit without strata."""
        return None if self.stratification is None else self.stratification.names

    @property
    def strata(self) -> np.ndarray | None:
        """The name of each row's stratum; None for a fit without strata."""
        if (own := self.stratification) is None:
            return None
        return np.array(own.names, object if len(set(map(type, own.names))) > 1 else None)[
            own.codes
        ]

    def proportions(self, *, level: float = 0.95, loss: str | None = None) -> Band:
        """Each stratum's share of each group, in its population and not only among its rows.

        The intervals allow for who is in each group and for the size of the stratum. A small
        stratum's shares are drawn towards those of the others. Groups not yet seen are left out.

        Returns:
            Means, lower ends and upper ends, each (stratum, group): in the order of
            `stratum_names`, and in the labels of `partition`. Each stratum's means sum to 1.

        >>> import dpjax, jax
        >>> table = dpjax.datasets.load("faithful")
        >>> halves = ["early"] * 136 + ["late"] * 136
        >>> fit = dpjax.fit_mixture(jax.random.key(0), table, strata=halves)
        >>> fit.proportions().mean[:, :2].round(1).tolist()
        [[0.6, 0.4], [0.7, 0.3]]
        """
        if self.stratification is None:
            raise ValueError(f"proportions are for a fit with {option('strata')}")
        checks.level(level)
        groups, opens = self.matched_draws(loss=loss), self.spread(OPENS_TABLE)
        learned = self.spread("concentration"), self.spread("stratum_concentration")
        count = int(self.partition(loss=loss).max()) + 1
        return shares.proportions(self.stratification.codes, groups, count, opens, learned, level)

    def impute(self, *, level: float = 0.95) -> Band:
        """The table with its missing cells filled: by posterior means, and by intervals' ends.

        A category or an ordinal level gets its most probable value in place of a mean, and a cell
        with bounds its median. The tables hold numbers, unless a category is text.

        >>> import dpjax, jax
        >>> table = dpjax.datasets.load("faithful")
        >>> table.loc[0, "eruptions"] = None  # it was 3.6
        >>> mean, lower, upper = dpjax.fit_mixture(jax.random.key(0), table).impute()
        >>> bool(3 < lower[0, 0] < mean[0, 0] < upper[0, 0] < 5.5)
        True
        """
        return imputed(self, level)

    def marginal(self, column: int) -> "MixtureFit":
        """This fit's view of one column, for its marginal density."""
        if self.data.shape[1] == 1:
            return self
        if (family := self.family.marginal(column)) is None:
            raise ValueError(
                f"{type(self.family).__name__} has no density for column {column} alone"
            )
        samples = {name: values for name, values in self.samples.items() if name != CELLS}
        if CELLS in self.samples and (cells := self._latent_cells[1] == column).any():
            samples[CELLS] = self.samples[CELLS][..., cells]
        data, names = self.data[:, [column]], self.columns and (self.columns[column],)
        own: Any = {
            "data": data,
            "columns": names,
            "provenance": self.provenance | {"column": column},
        }
        return dataclasses.replace(self, samples=samples, family=family, **own)

    def log_evidence(self, *, effort: float = 1.0) -> Estimate:
        """log p(data), in the data's units, to compare families, priors and processes.

        For a draw z, p(data) = p(data, z) / p(z | data) (Chib 1995), whose denominator is estimated
        by sequential Monte Carlo from the fit's draws. A learned concentration is integrated over
        its prior. Missing cells are integrated out, censored and ordinal ones count by their
        probability, and rounded ones by their probability over their width.

        A prior that was set from the data, as the default is, has seen them once already. The
        number is then that of `family` as if it had been given, and flatters it beside a prior
        chosen in advance. `loo` keeps that prior too.

        Args:
            effort: multiplies the work; four times as much halves the error, until the fit's own
                draws limit it.

        Returns:
            The value, where higher is better, and its standard error, from independent teams of
            chains. A `ConvergenceWarning` says when they are far apart.

        >>> import dpjax, jax
        >>> fit = dpjax.fit_mixture(jax.random.key(0), dpjax.datasets.load("galaxies"))
        >>> value, error = fit.log_evidence()
        >>> -800 < value < -770, error < 0.3
        (True, True)
        """
        found = self._evidence(checks.positive_number("effort", effort))
        if found.doubt:
            warnings.warn(found.doubt, ConvergenceWarning, stacklevel=2)
        return found.estimate

    def loo(self, *, pointwise: bool = False) -> Estimate:
        """Σ log p(a row | all other rows), in the data's units; higher is better.

        Each term is 1 / E[1 / p(the row | the other rows and their labels)] over the posterior
        (Li et al. 2016), so nothing is fitted again. Cells count as in `log_evidence`.

        Args:
            pointwise: give a term for each row, from which to judge a difference between models.

        Returns:
            The value and its Monte Carlo error, by a jackknife over chains.

        >>> import dpjax, jax
        >>> fit = dpjax.fit_mixture(jax.random.key(0), dpjax.datasets.load("galaxies"))
        >>> -790 < fit.loo().value < -760, fit.loo(pointwise=True).value.shape
        (True, (82,))
        """
        terms, total = left_out(self._pointwise.log_likelihood)
        return terms if pointwise else total

    def to_datatree(self, *, log_likelihood: bool = False) -> "DataTree":
        """The fit as labelled arrays, in ArviZ's layout. Draws for each row are under "latent".

        With `log_likelihood` it has that group too: log p(a row | the other rows and their labels).
        It then keeps only the draws that `loo` uses. For `arviz.loo`, take it from `to_arviz`.
        """
        import xarray

        if not log_likelihood:
            return super().to_datatree()
        logs, draws = self._pointwise
        kept = {
            name: values[: len(logs), draws * (1 if self.is_per_row(name) else self.stride)]
            for name, values in self.samples.items()
        }
        tree = dataclasses.replace(self, samples=kept, stride=1).to_datatree()
        # A partition that recurs gives ties, and ArviZ 1 refuses a tail that is all one value.
        logs = logs + 1e-9 * np.random.default_rng(0).random((*logs.shape[:2], 1))
        tree["log_likelihood"] = xarray.Dataset(
            {"data": (("chain", "draw", "row"), logs)}, tree["posterior"].coords
        )
        return tree

    def group_draws(self, *, loss: str | None = None) -> list[dict[str, np.ndarray]]:
        """For each group, posterior draws (first axis) of its "size" and its parameters.

        In each draw a group stands for the clusters that lie mostly in it, pooled, so label
        switching does not matter. Draws in which there is no such cluster are left out.
        """
        clusters, units, estimate = self._clusters, self._units, self.partition(loss=loss)
        pooled, group, _ = pool_by_group(
            clusters.stats[:, :-1],
            clusters.draw,
            self._matches(loss),
            estimate.max() + 1,
            lambda: host.cluster_statistics(units.family, units.x.T, estimate[None])[:, None],
        )
        drawn = host.draw(units.family, pooled, np.random.default_rng(0))[0]
        described = {"size": pooled[0], **self.family.describe(drawn, units)}
        return [
            {
                name: np.moveaxis(values[..., group == g], -1, 0)
                for name, values in described.items()
            }
            for g in range(estimate.max() + 1)
        ]

    def groups(self, *, level: float = 0.95, loss: str | None = None) -> "DataFrame":
        """Each group's size and parameters: posterior medians with credible intervals."""
        import pandas

        rows, tails = [], checks.level(level)
        for group, draws in enumerate(self.group_draws(loss=loss)):
            for name, values in draws.items():
                quantiles = np.quantile(values, (0.5, *tails), axis=0)
                for index in np.ndindex(values.shape[1:]):
                    rows.append((group, self._label(name, index), *quantiles[:, *index]))
        return pandas.DataFrame(rows, columns=["group", "parameter", "median", "lower", "upper"])

    def relevance(self, *, loss: str | None = None) -> "Series":
        """For each column, how much it separates the groups, from 0 to 1.

        It is the share of the uncertainty about a row's group that the column alone removes.
        """
        import pandas

        draws = self.matched_draws(loss=loss)[: max(_RELEVANCE_CELLS // self.data.size, 1)]
        return pandas.Series(relevance(draws, self.data), self.columns, name="relevance")

    def _evidence(self, effort: float = 1.0) -> Evidence:
        if self.stratification is not None:
            raise ValueError(
                "there is no absolute evidence with strata; compare such fits by loo()"
            )

        def compute() -> Evidence:
            return evidence(Scorer(self, "evidence"), effort)

        return self._once(compute, f"evidence {effort}", None)

    @functools.cached_property
    def _pointwise(self) -> Pointwise:
        return pointwise(Scorer(self, "leave-one-out density"))

    @property
    def _starts_apart(self) -> bool:
        return self.method == "collapsed" and len(self.samples["labels"]) > 1

    def _remedy_for_modes(self) -> str:
        chains = option("num_chains", 4 * len(self.samples["labels"]))
        return (
            f"Fewer columns or a simpler family may. {chains} averages over more of the modes, and "
            f"{option('num_groups', python='regroup')} may give coarser groups that they share."
        )

    def _has_classes(self) -> bool:
        family, stats = self._units.family, self._clusters.stats[:, :-1]
        if not isinstance(family, Product):
            return False
        return family.evidence_of_categories(stats, self._num_draws) > np.log(len(self.data))

    def _strata_differ(self) -> bool:
        own = self.stratification
        return own is not None and own.explained(self._points) > _LARGE_EFFECT

    def _label(self, name: str, index: tuple[int, ...]) -> str:
        """One number of a described parameter, under the user's names."""
        if name.startswith("probabilities_"):
            j = int(name.split("_")[1])
            return f"probabilities[{self._names[j]} = {level_names(self, j)[index[0]]}]"
        names = self.family.subscripts(name, list(map(str, self._names)))
        words = [str(names[i] if names and i < len(names) else i) for i in index]
        return f"{name}[{', '.join(words)}]" if index else name

    @property
    def _names(self) -> list[Any]:
        return checks.column_names(self.columns, self.data.shape[1])

    @functools.cached_property
    def _positions(self) -> np.ndarray | None:
        """Each row as a point in space, or None for families whose clusters are their groups.

        Missing cells are at one posterior draw. Other latent ones are spread over their intervals.
        """
        units, kinds = self._units, set(self.family.kinds(self.data.shape[1]))
        if kinds <= {"categorical", "constant"}:
            return None
        x = units.x
        if units.latent is not None:
            x = np.where(units.latent.is_missing, self._completed(0), x)
        return units.family.coordinates(x)

    def _subject(self) -> str:
        n, d = self.data.shape
        text = f"{type(self.family).__name__} mixture of {n:,} rows × {d:,} column{'s' * (d > 1)}"
        if names := self.stratum_names:
            text += f" in {len(names):,} {'strata' if len(names) > 1 else 'stratum'}"
        return text

    def _overview(self) -> Overview:
        return overview(self)

    def _remarks(self) -> list[str]:
        unsampled = self._units.latent is not None and CELLS not in self.samples
        return remarks(self.family, self.data, self._names, unsampled)

    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        model: dict[str, Any] = {"columns": self.columns, "family": records.to_json(self.family)}
        data: dict[str, Any] = {"data": (("row", "column"), self._codes)}
        if (own := self.stratification) is not None:
            data["stratum"], model["strata"] = (("row",), own.codes), (own.names, own.column)
        return data, model

    @classmethod
    def _restored(cls, data: dict[str, np.ndarray], model: dict[str, Any]) -> dict[str, Any]:
        columns = model["columns"] and tuple(model["columns"])
        family, codes = records.from_json(model["family"]), data["data"]
        values = with_values(codes, family.numeric_levels(codes.shape[1]))
        own = {"data": values, "columns": columns, "family": family}
        if "strata" in model:
            names, column = model["strata"]
            own["stratification"] = Stratification(data["stratum"], tuple(names), column)
        return own
