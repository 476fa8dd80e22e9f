"""What every fit offers: draws, partition summaries, diagnostics, and a file."""

import abc
import dataclasses
import functools
import os
import textwrap
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from dpjax.core import checks
from dpjax.partitions import uncertainty
from dpjax.partitions.draws import LabelDraws
from dpjax.partitions.estimate import estimate_partition
from dpjax.results import diagnostics, files

if TYPE_CHECKING:
    from pandas import DataFrame
    from xarray import DataTree

APPROXIMATE_METHODS = ("variational", "svi")
_SUMMARY_DRAWS = 1_000
_SUMMARY_ENTRIES = 2**25
_NOT_DIAGNOSED = ("diverging", "bound", "truncation")


@dataclasses.dataclass(frozen=True)
class Summary:
    """A fit in brief. Print it, or take its parts."""

    heading: str
    group_sizes: np.ndarray  #: of the point estimate, largest first
    table: "DataFrame"  #: mean, sd, interval, Monte Carlo error, ESS and R-hat of each scalar
    notes: tuple[str, ...]

    @property
    def num_groups(self) -> int:
        return len(self.group_sizes)

    @property
    def headline(self) -> str:
        """The point estimate's groups, with K beside them."""
        sizes = ", ".join(f"{size:,}" for size in self.group_sizes[:12])
        k = self.table.loc["num_clusters"]
        return (
            f"{self.num_groups} group{'s' * (self.num_groups != 1)} in the point estimate, of "
            f"size {sizes}{', ...' * (self.num_groups > 12)}. The number of occupied clusters K, "
            f"which also counts tiny and passing ones, has mean {k['mean']:.2f}."
        )

    def __repr__(self) -> str:
        words = [textwrap.fill(text, 100) for text in (self.headline, self.heading, *self.notes)]
        table = self.table.to_string(float_format="{:.5g}".format, na_rep="-")
        return "\n".join([*words[:2], "", table, "", *words[2:]]).rstrip()


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(abc.ABC):
    """Posterior draws of a model with a partition.

    Entries of `samples` have shape (chain, draw, ...). Those with an entry for each row, such as
    "labels", hold every `stride`-th draw; `stride` is 1 unless that would take too much memory.
    """

    samples: dict[str, np.ndarray]
    stride: int
    method: str
    discount: float
    provenance: dict[str, Any]  #: the key, warm-up, versions and device

    kind: ClassVar[str]
    #: The axes after (chain, draw) of the samples that have any.
    axes: ClassVar[dict[str, tuple[str, ...]]]

    @property
    def approximate(self) -> bool:
        """Whether the draws are from an approximation to the posterior."""
        return self.method in APPROXIMATE_METHODS

    @property
    def default_loss(self) -> str:
        """The loss of `partition()`."""
        return "vi"

    def partition(self, *, loss: str | None = None) -> np.ndarray:
        """The point estimate under "vi", "binder" or "pear". Group 0 is the largest."""
        loss = self.default_loss if loss is None else loss
        if loss not in self._partitions:
            self._partitions[loss] = estimate_partition(self.label_draws, loss=loss)
        return self._partitions[loss].copy()

    def certainty(self, *, loss: str | None = None) -> np.ndarray:
        """The posterior probability that each row belongs to its group in `partition`."""
        return uncertainty.certainty(self.label_draws, self.partition(loss=loss))

    def credible_ball(self, *, level: float = 0.95, loss: str = "vi") -> uncertainty.CredibleBall:
        """The partitions that bound the credible ball around the point estimate."""
        estimate = self.partition(loss=loss)
        return uncertainty.credible_ball(self.label_draws, estimate, level=level, loss=loss)

    def coclustering(self) -> np.ndarray:
        """The (n, n) probabilities that two rows share a cluster."""
        return uncertainty.coclustering(self.label_draws)

    @functools.cached_property
    def label_draws(self) -> np.ndarray:
        """The (draw, n) labels that summaries use: up to 1,000, spread over chains and time."""
        return self.spread("labels")

    def spread(self, name: str, most: int = _SUMMARY_DRAWS) -> np.ndarray:
        """The sample `name` at the draws of `label_draws`, or at the first `most` of them."""
        chain, draw = (index[:most] for index in self._chosen)
        values = self.samples[name]
        return values[chain, draw if values.ndim > 2 else draw * self.stride]

    @functools.cached_property
    def convergence(self) -> dict[str, tuple[float, float]]:
        """R-hat and bulk ESS of each scalar. They are NaN for a constant or an approximation."""
        return {
            name: (np.nan, np.nan) if self.approximate else diagnostics.rhat_and_ess(values)
            for name, values in self._scalars().items()
        }

    def problems(self) -> list[str]:
        """What speaks against relying on the draws, and what to do."""
        rhats = {name: rhat for name, (rhat, _) in self.convergence.items()}
        found = [diagnostics.disagreement(rhats, self.samples["num_clusters"].shape[1])]
        if (share := np.mean(self.samples.get("diverging", 0))) > 0.01:
            found.append(
                f'{share:.1%} of the NUTS steps diverged; use method="collapsed" or "slice".'
            )
        return [text for text in found if text]

    def summary(self, *, level: float = 0.95) -> Summary:
        """The point estimate's groups, then a table of the scalars with R-hat and ESS."""
        import pandas

        rows, tails = {}, checks.level(level)
        for name, values in self._scalars().items():
            rhat, ess = self.convergence[name]
            error = np.nan if self.approximate else diagnostics.mcse(values)
            values = values.astype(np.float64)
            rows[name] = (
                values.mean(),
                values.std(),
                *np.quantile(values, tails),
                error,
                ess,
                rhat,
            )
        columns = ["mean", "sd", "lower", "upper", "mcse", "ess_bulk", "r_hat"]
        table = pandas.DataFrame.from_dict(rows, orient="index", columns=columns)
        notes = [*self.problems(), *self._remarks()]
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
            groups["latent" if values.ndim > 2 else group][name] = (axes, values)
        tree = {
            name: xarray.Dataset(
                variables,
                {
                    "chain": range(chains),
                    "draw": range(0, draws, self.stride if name == "latent" else 1),
                },
            )
            for name, variables in groups.items()
            if variables
        }
        data, model = self._stored()
        shared = {
            name: getattr(self, name) for name in ("stride", "method", "discount", "provenance")
        }
        attrs = files.header(self.kind, fit=shared, model=model, order=list(self.samples))
        root = xarray.Dataset(attrs=attrs | {"approximate": int(self.approximate)})
        return xarray.DataTree.from_dict({"/": root, **tree, "observed_data": xarray.Dataset(data)})

    @classmethod
    def from_datatree(cls, tree: "DataTree") -> Self:
        """The inverse of `to_datatree`."""
        details = files.details(tree)
        groups = [
            tree[name].dataset for name in ("posterior", "latent", "sample_stats") if name in tree
        ]
        found = {
            name: values.values for group in groups for name, values in group.data_vars.items()
        }
        data = {
            str(name): values.values for name, values in tree["observed_data"].data_vars.items()
        }
        samples = {name: found[name] for name in details["order"]}
        return cls(samples=samples, **details["fit"], **cls._restored(data, details["model"]))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a netCDF file, which `dpjax.load` and ArviZ open."""
        files.write_tree(self.to_datatree(), path, overwrite)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._heading()}>"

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

    def _heading(self) -> str:
        chains, draws = self.samples["num_clusters"].shape
        how = f"{self.method}{' (approximate)' * self.approximate}"
        return f"{self._subject()}; method {how}, {chains:,} × {draws:,} draws."

    def _scalars(self) -> dict[str, np.ndarray]:
        scalars = {k: v for k, v in self.samples.items() if v.ndim == 2 and k not in _NOT_DIAGNOSED}
        if "log_joint" in scalars:  # rounding errors would give one partition several ranks
            scalars["log_joint"] = scalars["log_joint"].round(1)
        return scalars

    def _matches(self, most: int, loss: str | None) -> np.ndarray:
        """The group that each cluster stands for, in the first `most` label draws in turn."""
        draws, units = LabelDraws.beside(self.label_draws[:most], self.partition(loss=loss))
        return draws.matches(units)

    @functools.cached_property
    def _partitions(self) -> dict[str, np.ndarray]:
        return {}

    @functools.cached_property
    def _chosen(self) -> tuple[np.ndarray, np.ndarray]:
        """Chain and draw of each label draw, in an order whose every prefix is well spread."""
        chains, draws, n = self.samples["labels"].shape
        count = min(chains * draws, _SUMMARY_DRAWS, max(_SUMMARY_ENTRIES // n, 8))
        turn, chain = np.divmod(np.arange(count), chains)
        return chain, (np.random.default_rng(0).permutation(draws)[turn] + chain * 7_919) % draws
