"""The result of `run_nuts`."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from dpjax.columns.scales import thinned
from dpjax.core import checks, device
from dpjax.core.band import Band
from dpjax.core.wording import option
from dpjax.families import host
from dpjax.mixture.fit import _LARGE_EFFECT
from dpjax.mixture.shares import log_gammas
from dpjax.mixture.strata import Stratification
from dpjax.models import components, units
from dpjax.models.components import PREFIX, Form, Observed
from dpjax.results.fit import Fit

if TYPE_CHECKING:
    from numpyro.infer import MCMC
    from pandas import DataFrame

COMPONENT = "component"  #: the axis of the components; others that grow with it begin so too
_MOST_DIAGNOSED = 64  #: entries of one site
_FEWEST_DRAWS = 20  #: in which a group must have clusters of its own
_PROBED_ROWS = 128
_TABLE_ENTRIES = 2**21
_DIVERGING_LIMIT = 0.01


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModelFit(Fit):
    """A NumPyro model fitted by `run_nuts`. Results are in the labels of `partition`.

    `samples` holds the model's sites, and "labels", "num_clusters", "component_sizes" (the rows in
    each component), "log_likelihood" and "diverging". With strata it has "stratum_log_weights".
    Entries that begin with "components." are those of the mixture's distribution, in working units.

    Partitions, `summary`, `groups` and `save` are there for any model. Densities and predictions
    need the components' distribution, which `dp_mixture` and the ready mixtures pass on. Where a
    method takes `strata`, that is one stratum's name or one for each new row; None stands for a
    stratum that the fit has not seen.

    >>> from dpjax import models
    >>> data = np.array([91, 120, 103, 84, 110, 98, 1_150, 900, 1_020, 980])
    >>> fit = models.run_nuts(jax.random.key(0), models.gamma_mixture, data, num_chains=2)
    >>> fit.summary().num_groups, fit.predict([97, 1_200]).tolist()
    (2, [0, 1])
    """

    model: str  #: its name
    site_axes: dict[str, tuple[str, ...]]
    observed: Observed | None = None
    form: Form | None = None
    stratification: Stratification | None = None
    mcmc: "MCMC | None" = None  #: NumPyro's run; a file does not hold it

    kind: ClassVar[str] = "model"

    @property
    def axes(self) -> dict[str, tuple[str, ...]]:  # type: ignore[override]
        """The axes after (chain, draw) of the samples that have any."""
        return self.site_axes

    @property
    def truncation(self) -> int:
        """The number of components in the end."""
        return int(self.samples["component_sizes"].shape[2])

    @property
    def stratum_names(self) -> tuple[Any, ...] | None:
        """The distinct strata, in the order of `proportions`; None for a model without strata."""
        return None if self.stratification is None else self.stratification.names

    @property
    def scalars(self) -> dict[str, np.ndarray]:
        """The (chain, draw) values of each number that does not depend on the components' order.

        Sites that end in "_decentered", and those of over 64 entries, are left out.
        """
        found: dict[str, np.ndarray] = {}
        for name, values in self.samples.items():
            axes, shape = self.axes.get(name, ()), values.shape[2:]
            is_shared = not any(axis.startswith(COMPONENT) or axis == "row" for axis in axes)
            if is_shared and _is_shown(name) and np.prod(shape) <= _MOST_DIAGNOSED:
                found |= {name + _subscript(i): values[:, :, *i] for i in np.ndindex(shape)}
        return found

    def log_density(self, new: Any, *, strata: Any = None) -> np.ndarray:
        """The posterior predictive log density (or log probability) of each new row."""
        x, codes = self._new_rows(new, strata)
        terms = self._by_row(x, codes, self._log_weights, lambda logs: logsumexp(logs, (0, 2)))
        return terms - np.log(self._num_draws) + self._log_jacobian

    def density(self, new: Any, *, level: float = 0.95, strata: Any = None) -> Band:
        """The predictive density at each new row, with a pointwise credible band."""
        tails, log_weights = checks.level(level), self._log_weights.copy()
        if self.stratification is not None:  # a new stratum has weights of its own, too
            shapes = np.exp(self._drawn("stratum_log_shapes"))
            log_weights[:, -1] = log_softmax(log_gammas(shapes, np.random.default_rng(0)), -1)

        def ends(logs: np.ndarray) -> np.ndarray:
            return np.quantile(np.exp(logsumexp(logs, 2) + self._log_jacobian), tails, axis=0).T

        lower, upper = self._by_row(*self._new_rows(new, strata), log_weights, ends).T
        return Band(np.exp(self.log_density(new, strata=strata)), lower, upper)

    def predict_proba(self, new: Any, *, loss: str | None = None, strata: Any = None) -> np.ndarray:
        """(rows, groups) probabilities, given that each new row belongs to one of the groups."""
        (x, codes), shares = self._new_rows(new, strata), self._shares(loss)
        occupied = np.where(shares.max(2)[:, None] > 0, self._log_weights, -np.inf)

        def by_group(logs: np.ndarray) -> np.ndarray:
            if np.isneginf(peaks := logs.max((0, 2), keepdims=True)).any():
                raise ValueError("new has a row that no group can hold: its density is 0")
            return np.tensordot(np.exp(logs - peaks), shares, ((0, 2), (0, 1)))

        mass = self._by_row(x, codes, occupied, by_group)
        return mass / mass.sum(1, keepdims=True)

    def predict(self, new: Any, *, loss: str | None = None, strata: Any = None) -> np.ndarray:
        """The most probable group of each new row."""
        return self.predict_proba(new, loss=loss, strata=strata).argmax(1)

    def proportions(self, *, level: float = 0.95, loss: str | None = None) -> Band:
        """Each stratum's share of each group, in its population and not only among its rows.

        Returns:
            Means, lower ends and upper ends, each (stratum, group): in the order of
            `stratum_names`, and in the labels of `partition`. Each stratum's means sum to 1.
        """
        if self.stratification is None:
            raise ValueError("proportions are for a model with strata")
        shares, logs = self._shares(loss), self._drawn("stratum_log_weights")
        return Band.of(
            softmax(np.where(shares.max(2)[:, None] > 0, logs, -np.inf), 2) @ shares, level
        )

    def group_draws(self, *, loss: str | None = None) -> list[dict[str, np.ndarray]]:
        """For each group, posterior draws (first axis) of its "size" and its parameters.

        In each draw a group stands for the clusters that lie mostly in it, so label switching does
        not matter. A site whose first axis is the components is averaged over the group's rows. The
        "mean" and the "variance" or "covariance" are those of its clusters together.
        """
        sites = {
            name: self._drawn(name)
            for name, axes in self.axes.items()
            if axes[0] == COMPONENT and _is_shown(name) and not name.startswith("component_")
        }
        groups = []
        for rows in np.moveaxis(self._members(loss), 2, 0):
            kept = rows.any(1)
            sizes = rows[kept].sum(1)

            def averaged(values: np.ndarray) -> np.ndarray:
                return np.einsum("dk,dk...->d...", rows[kept] / sizes[:, None], values[kept])

            own = {name: averaged(values) for name, values in sites.items()}
            groups.append({"size": sizes, **self._pooled_moments(averaged), **own})
        return groups

    def groups(self, *, level: float = 0.95, loss: str | None = None) -> "DataFrame":
        """Each group's size and parameters: posterior medians with credible intervals."""
        import pandas

        rows, tails = [], checks.level(level)
        columns = self.observed.columns if self.observed else None
        for group, draws in enumerate(self.group_draws(loss=loss)):
            for name, values in draws.items():
                quantiles = np.quantile(values, (0.5, *tails), axis=0)
                is_by_column = columns and name not in self.samples
                for index in np.ndindex(values.shape[1:]):
                    words = tuple(columns[i] for i in index) if columns and is_by_column else index
                    rows.append((group, name + _subscript(words), *quantiles[:, *index]))
        return pandas.DataFrame(rows, columns=["group", "parameter", "median", "lower", "upper"])

    def problems(self) -> list[str]:
        """What speaks against relying on the draws, which results still hold, and what to do."""
        absent = f" or {option('target_ess', 400)}"  # a remedy that `run_nuts` does not offer
        found = [text.replace(absent, "")] if (text := self._disagreement()) else []
        if (share := self.samples["diverging"].mean()) > _DIVERGING_LIMIT:
            found.append(
                f"{share:.1%} of the NUTS steps diverged, so the draws may be biased; raise "
                "target_accept_prob towards 1, or give the model's sites one scale."
            )
        return found

    @property
    def _num_draws(self) -> int:
        """With many rows, draws hardly differ."""
        count, n = self.label_draws.shape
        return min(count, int(np.clip(2e6 / n, 32, 1_000)))

    def _drawn(self, name: str) -> np.ndarray:
        return device.cast(self.spread(name, self._num_draws), np.float64)

    @functools.cached_property
    def _arrays(self) -> dict[str, Any]:
        """The draws of the components' distribution."""
        names = [n for n in self.samples if n.startswith(PREFIX) and n != f"{PREFIX}log_weights"]
        return {name.removeprefix(PREFIX): self._drawn(name) for name in names}

    @functools.cached_property
    def _log_weights(self) -> np.ndarray:
        """(draw, stratum, component). The last stratum is a new one, with its mean weights."""
        self._mixture()
        shared = self._drawn(f"{PREFIX}log_weights")[:, None]
        if self.stratification is None:
            return shared
        return np.concatenate([self._drawn("stratum_log_weights"), shared], 1)

    @property
    def _log_jacobian(self) -> float:
        return -float(np.log(self._mixture()[0].scale).sum())

    def _mixture(self) -> tuple[Observed, Form]:
        if self.observed is None:
            raise ValueError(
                f"{self.model} gives the likelihood of its own rows only, so its fit has no "
                "density or prediction; dp_mixture and the ready mixtures have them"
            )
        if self.form is None:
            raise ValueError(
                "this fit's components are not a plain NumPyro distribution, so its file could "
                "not hold them; densities and predictions need the fit that run_nuts returned"
            )
        return self.observed, self.form

    def _new_rows(self, new: Any, strata: Any) -> tuple[np.ndarray, np.ndarray]:
        """New rows in working units, and their strata."""
        observed, own = self._mixture()[0], self.stratification
        if hasattr(new, "columns"):
            new = new.rename(columns=str)
            if own and own.column in new.columns and own.column not in (observed.columns or ()):
                strata = new[own.column] if strata is None else strata
                new = new.drop(columns=own.column)
            if missing := [name for name in observed.columns or () if name not in new.columns]:
                raise ValueError(f"new lacks the columns {missing}")
            new = new[list(observed.columns or new.columns)]
        cells, shape = np.atleast_1d(new), observed.data.shape[1:]
        cells = cells[None] if cells.shape == shape else cells
        x = units.numbers(cells.reshape(len(cells), -1) if cells.size else cells, "new")[0]
        if x.shape[1] != np.prod(shape):
            raise ValueError(f"new must have rows of shape {shape}, like the data: {cells.shape}")
        if own is None and strata is not None:
            raise ValueError("strata are for a model with strata")
        codes = np.zeros(len(x), int) if own is None else own.codes_for(strata, len(x))
        return (x.reshape(-1, *shape) - observed.shift) / observed.scale, codes

    def _by_row(
        self,
        x: np.ndarray,
        codes: np.ndarray,
        log_weights: np.ndarray,
        reduce: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """`reduce` of the (draw, row, component) log weights and densities, some rows at a time."""
        observed, form = self._mixture()
        size = min(device.round_up(_TABLE_ENTRIES / log_weights[:, 0].size / x[0].size), 128)
        if observed.data.dtype.kind != "f" and (x % 1 == 0).all():
            x = x.astype(int)  # some distributions index by their values

        def tables() -> Iterator[np.ndarray]:
            for piece in host.pieces(np.arange(len(x)), size):
                rows = piece.astype(int)
                logs = np.asarray(components.log_densities(form, self._arrays, x[rows]))
                yield reduce(logs + log_weights[:, codes[rows]])

        return device.in_float64(lambda: np.concatenate(list(tables())))()[: len(x)]

    def _members(self, loss: str | None) -> np.ndarray:
        """(draw, component, group): how many rows each component holds for each group.

        A group that hardly ever has clusters of its own takes those of its rows.
        """
        estimate, is_occupied = self.partition(loss=loss), self._drawn("component_sizes") > 0
        cells = self.truncation, estimate.max() + 1
        matched, own = np.zeros((2, self._num_draws, *cells))
        draws = zip(self.label_draws, self.matched_draws(loss=loss), is_occupied, strict=False)
        for draw, (labels, groups, occupied) in enumerate(draws):
            component = np.flatnonzero(occupied)[labels]
            np.add.at(matched[draw], (component, groups), 1)
            np.add.at(own[draw], (component, estimate), 1)
        return np.where(matched.any(1).sum(0) < min(_FEWEST_DRAWS, len(own)), own, matched)

    def _shares(self, loss: str | None) -> np.ndarray:
        """(draw, component, group): the share of each component that stands for each group."""
        members = self._members(loss)
        return members / members.sum(2, keepdims=True).clip(1)

    def _pooled_moments(self, averaged: Callable[[np.ndarray], np.ndarray]) -> dict[str, Any]:
        if self.observed is None or self._moments is None:
            return {}
        (means, within), scale = self._moments, self.observed.scale
        is_joint = within.ndim > means.ndim

        def square(a: Any) -> Any:
            return a[..., None] * a[..., None, :] if is_joint else a * a

        mean = averaged(means)
        spread = (averaged(within + square(means)) - square(mean)) * square(
            scale * np.ones_like(mean)
        )
        moments = {"mean": self.observed.shift + scale * mean}
        return moments | {"covariance" if is_joint else "variance": spread}

    @functools.cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray] | None:
        if self.form is None:
            return None
        return device.in_float64(components.moments)(self.form, self._arrays)

    @functools.cached_property
    def _positions(self) -> np.ndarray | None:
        if (own := self.observed) is None or self.form is None:
            return None
        first = jax.tree.map(lambda draws: draws[0], self._arrays)
        x = (own.data - own.shift) / own.scale
        line = device.in_float64(components.on_the_line)(self.form, first, x)
        return None if line is None else units.standardized(line)[0]

    def _strata_differ(self) -> bool:
        own = self.stratification
        if own is None or len(own.codes) != len(self._points):
            return False
        seen, codes = np.unique(own.codes, return_inverse=True)  # some may have no rows
        return bool(Stratification(codes, tuple(seen)).explained(self._points) > _LARGE_EFFECT)

    def _probed_density(self) -> np.ndarray:
        if self.observed is None or self.form is None:
            return super()._probed_density()
        return self.log_density(self.observed.data[thinned(len(self.observed.data), _PROBED_ROWS)])

    def _subject(self) -> str:
        n, count = self.samples["labels"].shape[2], len(self.stratum_names or ())
        strata = f" in {count:,} {'strata' if count > 1 else 'stratum'}" * bool(count)
        return f"{self.model} of {n:,} rows{strata}, with {self.truncation} components"

    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        data: dict[str, Any] = {}
        model: dict[str, Any] = {"name": self.model, "axes": self.site_axes}
        if (own := self.observed) is not None:
            axes = ("row", *(f"observed_dim_{i}" for i in range(own.data.ndim - 1)))
            data["observed_rows"] = axes, own.data
            model["observed"] = own.columns, *(np.asarray(v).tolist() for v in own[2:])
        if self.form is not None and self.form.name is not None:
            model["form"] = self.form[:2]
        if self.stratification is not None:
            data["observed_strata"] = ("stratified_row",), self.stratification.codes
            model["strata"] = self.stratification[1:]
        return data, model

    @classmethod
    def _restored(cls, data: dict[str, np.ndarray], model: dict[str, Any]) -> dict[str, Any]:
        axes = {name: tuple(own) for name, own in model["axes"].items()}
        fields: dict[str, Any] = {"model": model["name"], "site_axes": axes}
        if "observed" in model:
            columns, shift, scale = model["observed"]
            rows = data["observed_rows"], columns and tuple(columns)
            fields["observed"] = Observed(*rows, np.array(shift), np.array(scale))
        if "form" in model:
            fields["form"] = Form(*model["form"])
        if "strata" in model:
            names, column = model["strata"]
            fields["stratification"] = Stratification(data["observed_strata"], tuple(names), column)
        return fields


def _is_shown(name: str) -> bool:
    return not (name.endswith("_decentered") or name.startswith(PREFIX) or name == "diverging")


def _subscript(index: tuple[Any, ...]) -> str:
    return f"[{', '.join(map(str, index))}]" if index else ""
