"""The result of a sweep over the concentration."""

import dataclasses
import functools
import os
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from dpjax.core import checks
from dpjax.core.estimate import Estimate
from dpjax.core.machine import parallel_map
from dpjax.growth.fit import GrowthFit
from dpjax.mixture.fit import MixtureFit
from dpjax.partitions.groups import count_groups
from dpjax.partitions.losses import adjusted_rand_index
from dpjax.process.laws import expected_num_clusters
from dpjax.process.strata import expected_shared_clusters
from dpjax.results import diagnostics, display, files
from dpjax.results.fit import Fit
from dpjax.sweep import overview
from dpjax.sweep.evidence import Pool

if TYPE_CHECKING:
    from pandas import DataFrame
    from xarray import DataTree

FITS: dict[str, type[Fit]] = {"mixture": MixtureFit, "growth": GrowthFit}
_FEWEST_EFFECTIVE_DRAWS = 100


class ConcentrationPosterior(NamedTuple):
    """The posterior of the concentration over the swept range."""

    grid: np.ndarray
    density: Estimate
    mean: Estimate
    lower: float
    upper: float


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The result of `sweep_mixture` or `sweep_growth`: one fit for each concentration α.

    `sweep[i]` is the fit at `concentrations[i]`, and `summary` has a row for each. A partition's
    probability depends on α only through its number of clusters, so the draws at all values can be
    pooled. `evidence`, `posterior_mean` and `concentration_posterior` do that, and so also serve
    values between the swept ones.

    Attributes:
        concentrations: the swept values.
        samples: the fits' samples, stacked into arrays of shape (concentration, chain, draw, ...).

    >>> import dpjax, jax
    >>> data = dpjax.datasets.load("galaxies")
    >>> sweep = dpjax.sweep_mixture(jax.random.key(0), data, [0.5, 1], num_chains=8)
    >>> low, middle, high = sweep.posterior_mean("num_clusters", [0.5, 0.7, 1]).value
    >>> bool(low < middle < high)
    True
    """

    concentrations: np.ndarray
    fits: tuple[Any, ...]

    def __getitem__(self, index: int) -> Any:
        return self.fits[index]

    def __len__(self) -> int:
        return len(self.fits)

    def __repr__(self) -> str:
        return f"<Sweep over {len(self)} concentrations of {self.fits[0]!r}>"

    def _repr_html_(self) -> str | None:
        return display.or_plain(overview.as_html, self)

    @functools.cached_property
    def samples(self) -> dict[str, np.ndarray]:
        """The fits' samples, of shape (concentration, chain, draw, ...)."""
        return {
            name: np.stack([fit.samples[name] for fit in self.fits])
            for name in self.fits[0].samples
        }

    def log_evidence(self, grid: Any = None, *, absolute: bool = False) -> np.ndarray:
        """log p(data | concentration) at any values; see `evidence`, which has the errors too."""
        return self.evidence(grid, absolute=absolute).value

    def evidence(self, grid: Any = None, *, absolute: bool = False) -> Estimate:
        """log p(data | concentration), by multistate reweighting (Ferrenberg & Swendsen 1989).

        Args:
            grid: any concentrations; by default the swept ones.
            absolute: give it in the data's units, to compare with other sweeps and fits. The best
                swept value's `MixtureFit.log_evidence` sets the level; see there for a prior that
                was set from the data. Otherwise it is relative to that value.

        Returns:
            Values and Monte Carlo errors, each of the grid's shape. The absolute ones share the
            error of the level.

        >>> import dpjax, jax
        >>> data = dpjax.datasets.load("galaxies")
        >>> sweep = dpjax.sweep_mixture(jax.random.key(0), data, [0.5, 1], num_chains=8)
        >>> float(sweep.log_evidence().max()), bool(sweep.log_evidence(0.7, absolute=True) < -700)
        (0.0, True)
        """
        if absolute and grid is None and not self.can_pool:
            return Estimate(*np.transpose([fit.log_evidence() for fit in self.fits]))
        relative = self._on(grid, self._pool.log_evidence)
        if not absolute:
            return relative
        best = self._pool.log_evidence(self.concentrations)[0].argmax()
        level, error = self.fits[best].log_evidence()
        return Estimate(relative.value + level, np.hypot(relative.mcse, error))

    def posterior_mean(self, quantity: Any, grid: Any = None) -> Estimate:
        """A posterior mean as a smooth function of the concentration, from all the draws.

        `quantity` is the name of a scalar sample, or any (concentration, chain, draw) array whose
        definition does not involve the concentration.
        """
        if isinstance(quantity, str):
            names = [n for n in self.fits[0].scalars if n not in ("concentration", "log_joint")]
            checks.choice("quantity", quantity, names)
            quantity = np.stack([fit.scalars[quantity] for fit in self.fits])
        values = checks.finite("quantity", quantity)
        if values.shape != (shape := self.samples["num_clusters"].shape):
            raise ValueError(f"quantity must have shape {shape}, got {values.shape}")
        return self._on(grid, functools.partial(self._pool.means, values))

    def concentration_posterior(self, prior: Any, *, level: float = 0.95) -> ConcentrationPosterior:
        """The posterior of the concentration under a NumPyro `prior`, within the swept range."""
        if len(self) < 2:
            raise ValueError("a posterior for the concentration needs at least two swept values")
        edges = np.geomspace(self.concentrations.min(), self.concentrations.max(), 2_001)
        grid = self._checked(np.sqrt(edges[1:] * edges[:-1]))
        inside = np.asarray(prior.support(grid))
        if not inside.any():
            raise ValueError("the prior gives no mass to the swept range")
        log_prior = np.full(len(grid), -np.inf)
        log_prior[inside] = prior.log_prob(grid[inside])
        mass = softmax(self._pool.log_evidence(grid) + log_prior + np.log(grid), -1)
        for end, value in ((0, edges[0] / 3), (-1, edges[-1] * 3)):
            if mass[0, end] > 0.02 * mass[0].max():
                _warn(f"The posterior reaches the end of the swept range; add {value:.3g}.")
        lower, upper = np.interp(checks.level(level), mass[0].cumsum(), edges[1:])
        density, mean = self._pool.estimate(mass / np.diff(edges)), self._pool.estimate(mass @ grid)
        return ConcentrationPosterior(grid, density, mean, lower, upper)

    def gaps(self) -> list[str]:
        """Where neighbouring values overlap too little to pool well, and the value to add."""
        return [str(gap) for gap in self._pool.gaps()]

    @property
    def can_pool(self) -> bool:
        """Whether the draws are exact, and every value shares some K with its neighbours."""
        return not self.fits[0].approximate and all(gap.overlap for gap in self._pool.gaps())

    def partitions(self, *, loss: str | None = None) -> np.ndarray:
        """(concentration, n) point estimates."""
        return np.stack(parallel_map(lambda fit: fit.partition(loss=loss), self.fits))

    def summary(self) -> "DataFrame":
        """One row for each concentration: groups, K with its diagnostics, and the evidence."""
        import pandas

        partitions = self.partitions()
        table = pandas.DataFrame([summary_row(fit) for fit in self.fits])
        table["concentration"] = self.concentrations
        table["prior_num_clusters"] = self._prior_num_clusters()
        table["ari_to_previous"] = [
            np.nan,
            *map(adjusted_rand_index, partitions[:-1], partitions[1:]),
        ]
        if self.can_pool:
            evidence = self._pool.estimate(self._pool.log_evidence(self.concentrations))
            table["log_evidence"], table["log_evidence_mcse"] = evidence
        return table

    def to_datatree(self) -> "DataTree":
        """The fits' trees, joined along a "concentration" axis."""
        import xarray

        tree = self.fits[0].to_datatree()
        for name in [name for name in tree.children if name != "observed_data"]:
            one = tree[name].to_dataset().drop_vars("concentration", errors="ignore")
            variables = {
                k: (("concentration", *v.dims), self.samples[str(k)])
                for k, v in one.data_vars.items()
            }
            tree[name] = xarray.Dataset(
                variables, {**one.coords, "concentration": self.concentrations}
            )
        tree.attrs["swept"] = 1
        return tree

    @classmethod
    def from_datatree(cls, tree: "DataTree") -> Self:
        """The inverse of `to_datatree`."""
        import xarray

        grid, fits = np.asarray(tree["posterior"]["concentration"]), []
        for index, value in enumerate(grid):
            one = tree.isel(concentration=index, drop=True)
            counts: Any = one["posterior"]["num_clusters"]
            one["posterior"]["concentration"] = xarray.full_like(counts, value, float)
            fit = FITS[tree.attrs["kind"]].from_datatree(one)
            fits.append(
                dataclasses.replace(fit, process=fit.process.having(concentration=float(value)))
            )
        return cls(grid, tuple(fits))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a netCDF file, which `dpjax.load` and ArviZ open."""
        files.write_tree(self.to_datatree(), path, overwrite)

    @functools.cached_property
    def _pool(self) -> Pool:
        counts = np.stack([fit.samples["num_clusters"] for fit in self.fits])
        n = self.fits[0].samples["labels"].shape[-1]
        if "num_tables" in self.fits[0].samples:
            n = np.stack([fit.samples["num_tables"] for fit in self.fits])
        return Pool(self.concentrations, counts, n, self.fits[0].process.sigma)

    def _prior_num_clusters(self) -> np.ndarray:
        """E[K] under the prior. A learned stratum concentration is at its posterior mean."""
        fit = self.fits[0]
        if getattr(fit, "stratification", None) is None:
            n = fit.samples["labels"].shape[-1]
            return expected_num_clusters(self.concentrations, n, discount=fit.process.sigma)
        alpha = np.mean([own.samples["stratum_concentration"].mean() for own in self.fits])
        return expected_shared_clusters(self.concentrations, float(alpha), fit.stratification.sizes)

    def _on(self, grid: Any, replicates: Any) -> Estimate:
        grid = self.concentrations if grid is None else checks.positive("concentration", grid)
        value, error = self._pool.estimate(replicates(self._checked(grid.ravel())))
        return Estimate(value.reshape(grid.shape), error.reshape(grid.shape))

    def _checked(self, grid: np.ndarray) -> np.ndarray:
        if self.fits[0].approximate:
            raise ValueError(
                f"draws from method {self.fits[0].method!r} are approximate, and cannot be pooled"
            )
        if not self.can_pool:
            raise ValueError(" ".join(self.gaps()))
        for gap in self.gaps():
            _warn(gap)
        outside = grid[(grid < self.concentrations.min()) | (grid > self.concentrations.max())]
        draws = self._pool.effective_draws(outside)
        if (draws < _FEWEST_EFFECTIVE_DRAWS).any():
            _warn(
                f"Concentration {outside[draws.argmin()]:.3g} is too far outside the sweep; add it."
            )
        return grid


def summary_row(fit: Fit) -> dict[str, Any]:
    """A fit in one row: its groups, K with its diagnostics, and the other scalars' means."""
    counts, (rhat, ess) = fit.samples["num_clusters"], fit.convergence["num_clusters"]
    rhats = [value for value, _ in fit.convergence.values() if not np.isnan(value)]
    row = {
        "concentration": np.mean(fit.samples.get("concentration", np.nan)),
        "num_groups": count_groups(np.bincount(fit.partition())),
        "num_clusters_mean": counts.mean(),
        "num_clusters_sd": counts.std(),
        "num_clusters_mcse": np.nan if fit.approximate else diagnostics.mcse(counts),
        "ess_bulk": ess,
        "r_hat": rhat,
        "r_hat_worst": max(rhats, default=np.nan),
        "num_chains": counts.shape[0],
        "num_samples": counts.shape[1],
    }
    others = [
        name
        for name in fit.convergence
        if name not in ("concentration", "num_clusters", "log_joint")
    ]
    return row | {name: fit.scalars[name].mean() for name in others}


def _warn(message: str) -> None:
    warnings.warn(message, diagnostics.ConvergenceWarning, stacklevel=3)
