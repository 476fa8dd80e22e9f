"""What every fit offers: draws, partition summaries, diagnostics, and a file."""

import abc
import dataclasses
import functools
import os
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from dpjax.core import checks, records
from dpjax.core.estimate import Estimate
from dpjax.core.wording import option
from dpjax.process.prior import PartitionPrior, Seating
from dpjax.results import advice, agreement, diagnostics, display, files, overview
from dpjax.results.agreement import Agreement
from dpjax.results.grouped import Grouped
from dpjax.results.summary import Summary

if TYPE_CHECKING:
    from xarray import DataTree

APPROXIMATE_METHODS = ("variational", "svi")
_SUMMARY_DRAWS = 1_000
_SUMMARY_ENTRIES = 2**25
_HALF_DRAWS = 256  #: of the label draws, in the two halves of the chains together
_NOT_DIAGNOSED = ("diverging", "bound", "truncation")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(Grouped):
    """Posterior draws of a model with a partition.

    Entries of `samples` have shape (chain, draw, ...). Those with an entry for each row, such as
    "labels", hold every `stride`-th draw; `stride` is 1 unless that would take too much memory.
    """

    samples: dict[str, np.ndarray]
    stride: int
    method: str
    process: PartitionPrior
    provenance: dict[str, Any]  #: the key, warm-up, versions and device

    kind: ClassVar[str]
    #: The axes after (chain, draw) of the samples that have any. The first of "labels" is the rows.
    axes: ClassVar[dict[str, tuple[str, ...]]]

    @property
    def approximate(self) -> bool:
        """Whether the draws are from an approximation to the posterior."""
        return self.method in APPROXIMATE_METHODS

    def is_per_row(self, name: str) -> bool:
        """Whether a sample has an entry for each row, and so holds every `stride`-th draw."""
        return self.axes["labels"][0] in self.axes.get(name, ())

    @property
    def coordinates(self) -> dict[str, tuple[str, ...]]:
        """The names along those axes that have names."""
        return {}

    @property
    def scalars(self) -> dict[str, np.ndarray]:
        """The (chain, draw) values of each number that all rows share, such as "effects[diet]"."""
        found = {}
        for name, values in self.samples.items():
            if name not in self.axes and name not in _NOT_DIAGNOSED:
                found[name] = values
            elif name in self.axes and not self.is_per_row(name):
                names = self.coordinates[self.axes[name][0]]
                found |= {f"{name}[{label}]": values[..., j] for j, label in enumerate(names)}
        return found

    @functools.cached_property
    def label_draws(self) -> np.ndarray:
        """The (draw, n) labels that summaries use: up to 1,000, spread over chains and time."""
        return self.spread("labels")

    def spread(self, name: str, most: int = _SUMMARY_DRAWS) -> np.ndarray:
        """The sample `name` at the draws of `label_draws`, or at the first `most` of them."""
        chain, draw = (index[:most] for index in self._chosen)
        values = self.samples[name]
        return values[chain, draw if self.is_per_row(name) else draw * self.stride]

    @functools.cached_property
    def convergence(self) -> dict[str, tuple[float, float]]:
        """R-hat and bulk ESS of each scalar. They are NaN for a constant or an approximation."""
        scalars = self.scalars
        if self.approximate:
            return dict.fromkeys(scalars, (np.nan, np.nan))
        if "log_joint" in scalars:  # rounding errors would give one partition several ranks
            scalars["log_joint"] = np.rint(10 * scalars["log_joint"]).astype(np.int64)
        return {name: diagnostics.rhat_and_ess(values) for name, values in scalars.items()}

    @functools.cached_property
    def agreement(self) -> Agreement:
        """How far two halves of the chains agree on the groups, and on the predictive density.

        It shows what another key would change. One chain is halved in time.

        >>> import dpjax, jax
        >>> fit = dpjax.fit_mixture(jax.random.key(0), dpjax.datasets.load("faithful"))
        >>> fit.agreement.groups > 0.9, fit.agreement.density > 0.9
        (True, True)
        """
        chains, draws = self.samples["labels"].shape[:2]
        chain, draw = (index[:_HALF_DRAWS] for index in self._chosen)
        side = chain % 2 == 0 if chains > 1 else 2 * draw < draws
        if self.approximate or side.all() or not side.any():
            return Agreement(np.nan, np.nan)
        drawn = {name: self.spread(name, _HALF_DRAWS) for name in self.samples}
        first, second = (
            dataclasses.replace(self, samples={k: v[None, own] for k, v in drawn.items()}, stride=1)
            for own in (side, ~side)
        )
        return Agreement(
            agreement.of_groups(first.partition(), second.partition()),
            agreement.of_densities(first._probed_density(), second._probed_density()),
        )

    @property
    def hides_modes(self) -> bool:
        """Whether the chains differ in their groups or density in a way that R-hat can miss."""
        if self.approximate or self.samples["num_clusters"].shape[1] < advice.FEWEST_DRAWS:
            return False
        return agreement.chains_lie_apart(self.samples["labels"]) and not self.agreement.holds

    def log_evidence(self) -> Estimate:
        """log p(data), for the models that have it: mixtures."""
        raise ValueError(f"a {self.kind} fit has no absolute evidence; compare such fits by loo()")

    def problems(self) -> list[str]:
        """What speaks against relying on the draws, which results still hold, and what to do."""
        found = [self._disagreement(), None if self._starts_apart else self._stillness()]
        if (share := np.mean(self.samples.get("diverging", 0))) > 0.01:
            found.append(
                f"{share:.1%} of the NUTS steps diverged; "
                f"use {option('method', 'collapsed')} or {option('method', 'slice')}."
            )
        return [text for text in found if text]

    def summary(self, *, level: float = 0.95) -> Summary:
        """The point estimate's groups, the scalars' diagnostics, and the chains' agreement."""
        import pandas

        rows, tails = {}, checks.level(level)
        for name, values in self.scalars.items():
            rhat, ess = self.convergence[name]
            error = np.nan if self.approximate else diagnostics.mcse(values)
            values = values.astype(np.float64)
            lower, upper = np.quantile(values, tails)
            rows[name] = values.mean(), values.std(), lower, upper, error, ess, rhat
        columns = ["mean", "sd", "lower", "upper", "mcse", "ess_bulk", "r_hat"]
        table = pandas.DataFrame.from_dict(rows, orient="index", columns=columns)
        problems = self.problems()
        is_told = np.isnan(self.agreement.groups) or any(str(self.agreement) in p for p in problems)
        notes = problems + [str(self.agreement)] * (not is_told)
        if self._starts_apart and (stillness := self._stillness()):
            notes.append(stillness)
        notes += self._remarks()
        if self.approximate:
            notes.insert(0, "This fit is approximate: it understates uncertainty, above all in K.")
        return Summary(self._heading(), np.bincount(self.partition()), table, tuple(notes))

    def to_datatree(self) -> "DataTree":
        """The fit as labelled arrays, in ArviZ's layout. Draws for each row are under "latent"."""
        import xarray

        chains, draws = self.samples["num_clusters"].shape
        groups: dict[str, Any] = {"posterior": {}, "latent": {}, "sample_stats": {}}
        for name, values in self.samples.items():
            group = "sample_stats" if name in _NOT_DIAGNOSED else "posterior"
            axes = ("chain", "draw", *self.axes.get(name, ()))
            groups["latent" if self.is_per_row(name) else group][name] = (axes, values)
        tree = {}
        for name in filter(groups.get, groups):
            kept = range(0, draws, self.stride if name == "latent" else 1)
            used = {axis for axes, _ in groups[name].values() for axis in axes}
            named = {axis: list(names) for axis, names in self.coordinates.items() if axis in used}
            tree[name] = xarray.Dataset(
                groups[name], {"chain": range(chains), "draw": kept} | named
            )
        data, model = self._stored()
        attrs = files.header(
            self.kind,
            fit={
                name: getattr(self, name) for name in ("stride", "method", "provenance", "grouping")
            },
            model=model,
            order=list(self.samples),
            process=records.to_json(self.process),
        )
        root = xarray.Dataset(attrs=attrs | {"approximate": int(self.approximate)})
        return xarray.DataTree.from_dict({"/": root, **tree, "observed_data": xarray.Dataset(data)})

    def to_arviz(self, **options: Any) -> Any:
        """`to_datatree(**options)` as the installed ArviZ takes it: before 1.0, `InferenceData`."""
        import arviz

        tree = self.to_datatree(**options)
        return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree

    @classmethod
    def from_datatree(cls, tree: "DataTree") -> Self:
        """The inverse of `to_datatree`."""
        details = files.details(tree)
        found = {
            str(name): values.values
            for group in tree.children.values()
            for name, values in group.data_vars.items()
        }
        data = {str(name): found[str(name)] for name in tree["observed_data"].data_vars}
        samples = {name: found[name] for name in details["order"]}
        own = cls._restored(data, details["model"])
        return cls(
            samples=samples, process=records.from_json(details["process"]), **details["fit"], **own
        )

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a netCDF file, which `dpjax.load` and ArviZ open."""
        files.write_tree(self.to_datatree(), path, overwrite)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._heading()}>"

    def _repr_html_(self) -> str | None:
        return display.or_plain(overview.as_html, self)

    def _overview(self) -> overview.Overview:
        """What the fit found, for a notebook and a report."""
        return overview.of_groups(self)

    @abc.abstractmethod
    def _subject(self) -> str:
        """The model and the data, in a few words."""

    @abc.abstractmethod
    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The data as (axes, array) pairs, and the model as JSON values."""

    @classmethod
    @abc.abstractmethod
    def _restored(cls, data: dict[str, np.ndarray], model: dict[str, Any]) -> dict[str, Any]:
        """The subclass's fields, from what `_stored` gave."""

    def _remarks(self) -> list[str]:
        return []

    def _probed_density(self) -> np.ndarray:
        """The predictive log density at some of the data's rows; NaN for a model without one."""
        return np.array([np.nan])

    @property
    def _starts_apart(self) -> bool:
        """Whether the chains are known to have started far apart, so that agreeing says much."""
        return True

    def _remedy_for_modes(self) -> str | None:
        return None

    def _disagreement(self) -> str | None:
        limit = diagnostics.RHAT_LIMIT
        high = {name: rhat for name, (rhat, _) in self.convergence.items() if rhat > limit}
        if not high and not self.hides_modes:
            return None
        trace = self.samples.get("log_joint", self.samples["num_clusters"])
        is_long = trace.shape[1] >= advice.FEWEST_DRAWS and not np.isnan(self.agreement.groups)
        shared, warmup = self.agreement if is_long else None, self.provenance["num_warmup"]
        remedy = advice.remedy(high, trace, shared, warmup, self._remedy_for_modes())
        return f"{advice.disagreement(high, shared)} {remedy}"

    def _stillness(self) -> str | None:
        """What to say where K never varied, although it could have."""
        counts, n = self.samples["num_clusters"], self.samples["labels"].shape[2]
        if self.approximate or n == 1 or counts.shape[1] < advice.FEWEST_DRAWS or np.ptp(counts):
            return None
        text = f"K was {counts.flat[0]} in every draw, so it has no R-hat and no error."
        if self._starts_apart:
            return text
        return (
            f"{text} That is no evidence of convergence: the chains may have started in one mode "
            "and stayed there, and K, the groups and their certainty hold only within it. Check "
            f"with several chains of {option('method', 'collapsed')}, which start far apart; on "
            "large data, for a sample of the rows."
        )

    def _heading(self) -> str:
        chains, draws = self.samples["num_clusters"].shape
        how = f"{self.method}{' (approximate)' * self.approximate}"
        return f"{self._subject()}; method {how}, {chains:,} × {draws:,} draws."

    @property
    def _seating(self) -> Seating:
        """The rule for new rows, in each of the first `_num_draws` label draws."""
        return self.process.seating(lambda name: self.spread(name, self._num_draws))

    @functools.cached_property
    def _chosen(self) -> tuple[np.ndarray, np.ndarray]:
        """Chain and draw of each label draw, in an order whose every prefix is well spread."""
        chains, draws, n = self.samples["labels"].shape
        count = min(chains * draws, _SUMMARY_DRAWS, max(_SUMMARY_ENTRIES // n, 8))
        turn, chain = np.divmod(np.arange(count), chains)
        return chain, (np.random.default_rng(0).permutation(draws)[turn] + chain * 7_919) % draws
