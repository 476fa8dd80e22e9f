"""Urn experiments: running one, and its rows of the summary."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
import pandas
import xarray

from dpjax.app.configs import build
from dpjax.app.configs.config import UrnSettings
from dpjax.core import checks, machine, stopping
from dpjax.core.random import generator
from dpjax.process.hierarchical import HierarchicalBase
from dpjax.process.laws import expected_num_clusters, variance_num_clusters
from dpjax.process.sizes import cluster_sizes
from dpjax.process.urn import simulate_urns, urn_placement
from dpjax.results import files
from dpjax.sweep.checkpoints import Pieces

_DRAWS_AT_ONCE = 2**25


@dataclasses.dataclass
class UrnRun:
    """Urns at each concentration. K is kept for all, and the sequences of the first few."""

    settings: UrnSettings
    seed: tuple[int, ...]
    observed: np.ndarray | None

    def __post_init__(self) -> None:
        spec = self.settings.base
        if isinstance(self.settings.concentration, dict):
            raise ValueError("config key 'concentration' must hold numbers in an urn experiment")
        if any(isinstance(value, dict) for value in spec.values()):
            self.base: Any = HierarchicalBase(
                lambda: build.distribution(spec, "base."), parameters=self.settings.base_parameters
            )
            example = self.base.example()
        else:
            self.base = example = build.distribution(spec, "base.")
        shape = example.batch_shape + example.event_shape
        self.width = math.prod(shape) + 1
        if self.observed is not None and not shape and self.observed.shape[1] == 1:
            self.observed = self.observed[:, 0]
        self.kept = min(self.settings.keep_urns, self.settings.num_urns)
        own = self.settings
        entries = len(own.concentration) * own.num_urns * own.num_draws * self.width
        self.placement = urn_placement(own.device, 0 if self._counts_only else entries)
        self.check_memory()

    def memory(self) -> tuple[int, int]:
        """About how many bytes are needed for what is kept, and for work."""
        own, each = self.settings, 4 * self.width * self.settings.num_draws
        working = (
            0
            if self._counts_only
            else 4 * max(each, 4 * self.width * min(_DRAWS_AT_ONCE, own.num_urns * own.num_draws))
        )
        return len(own.concentration) * 3 * (self.kept * each + 8 * own.num_urns), working

    def check_memory(self) -> None:
        """Refuse a run that cannot fit."""
        if (need := sum(self.memory())) > 0.8 * machine.host_memory_bytes():
            raise ValueError(
                f"these urns need about {need / 1e9:,.1f} GB of memory; lower keep_urns or num_urns"
            )

    def result(self, pieces: Pieces) -> xarray.DataTree:
        """Simulate what `pieces` lacks, and label the arrays."""
        own = self.settings
        each = [
            self._simulate(alpha, pieces)
            for alpha in checks.grid("concentration", own.concentration).tolist()
        ]
        variables = {}
        for name in each[0]:
            values = np.stack([arrays[name] for arrays in each])
            axes = ["kept_urn", "draw"] if name in ("values", "labels") else ["urn"]
            axes += [f"{name}_axis_{i}" for i in range(values.ndim - 1 - len(axes))]
            variables[name] = (("concentration", *axes), values)
        groups = {"urns": xarray.Dataset(variables, {"concentration": own.concentration})}
        distinct = 0
        if self.observed is not None:
            groups["observed_data"] = xarray.Dataset(
                {"observed": (("row", "column")[: self.observed.ndim], self.observed)}
            )
            distinct = len(np.unique(self.observed, axis=0))
        seen = 0 if self.observed is None else len(self.observed)
        attrs = files.header(
            "urn", num_draws=own.num_draws, discount=own.discount, observed=[seen, distinct]
        )
        return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=attrs), **groups})

    @property
    def _counts_only(self) -> bool:
        return not self.kept and self.observed is None

    def _simulate(self, alpha: float, pieces: Pieces) -> dict[str, np.ndarray]:
        own = self.settings
        cost = (
            expected_num_clusters(alpha, own.num_draws, discount=own.discount)
            if self._counts_only
            else own.num_draws
        )
        size = int(max(_DRAWS_AT_ONCE // cost, 1))
        parts = [
            pieces.get(f"{alpha!r}-{start}", lambda: self._piece(alpha, start, size))
            for start in range(0, own.num_urns, size)
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _piece(self, alpha: float, start: int, size: int) -> dict[str, Any]:
        stopping.check()
        own = self.settings
        seed = generator(self.seed, "urns", alpha, own.num_draws, start).integers(2**31)
        key = jax.random.key(seed)
        sizes: dict[str, Any] = {
            "num_draws": own.num_draws,
            "num_urns": min(size, own.num_urns - start),
            "discount": own.discount,
        }
        if self._counts_only:
            return {"num_clusters": cluster_sizes(key, alpha, **sizes).num_clusters}
        sizes |= {"observed": self.observed, "device": self.placement.kind}
        urns = simulate_urns(key, alpha, self.base, **sizes)
        kept = {
            name: np.array(getattr(urns, name)[: max(self.kept - start, 0)])
            for name in ("values", "labels")
        }
        return {"num_clusters": urns.num_clusters, **kept, **urns.base_parameters}


def urn_summary(tree: xarray.DataTree) -> pandas.DataFrame:
    """Simulated K beside its exact mean, for each concentration."""
    details, counts = files.details(tree), np.asarray(tree["urns/num_clusters"])
    grid, (seen, distinct) = tree["urns"]["concentration"].values, details["observed"]
    n, sigma = details["num_draws"], details["discount"]
    exact, spread = expected_num_clusters(grid + seen, n - seen, discount=sigma), np.nan
    if seen:  # the chance of a new cluster is linear in K, so the mean rescales
        exact = distinct + exact * (grid + sigma * distinct) / (grid + seen)
    else:
        spread = np.sqrt(variance_num_clusters(grid, n, discount=sigma))
    columns = {
        "concentration": grid,
        "num_clusters_mean": counts.mean(1),
        "num_clusters_sd": counts.std(1),
        "num_clusters_mcse": counts.std(1) / np.sqrt(counts.shape[1]),
        "exact_num_clusters": exact,
        "exact_num_clusters_sd": spread,
    }
    return pandas.DataFrame(columns)
