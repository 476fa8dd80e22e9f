"""Dirichlet processes in JAX.

Names are imported on first use, so that `import dpjax` and `dpjax --help` do not wait for JAX.
"""

import importlib
import typing

__version__ = "0.1.0"

if typing.TYPE_CHECKING:
    from dpjax._exports import *  # noqa: F403

_EXPORTS = {
    "process.urn": ("Urn", "polya_urn", "simulate_urns"),
    "process.sizes": ("ClusterSizes", "cluster_sizes"),
    "core.band": ("Band",),
    "process.sticks": ("RandomDistributions", "stick_breaking"),
    "process.hierarchical": ("HierarchicalBase",),
    "process.laws": (
        "concentration_for",
        "expected_num_clusters",
        "num_clusters_pmf",
        "partition_log_prob",
        "truncation_for",
        "variance_num_clusters",
    ),
    "families.base": ("Family",),
    "families.gaussian": ("Gaussian",),
    "families.diagonal": ("DiagonalGaussian",),
    "families.poisson": ("Poisson",),
    "families.categorical": ("Bernoulli", "Categorical"),
    "families.regression": ("LinearRegression",),
    "partitions.estimate": ("estimate_partition",),
    "partitions.uncertainty": ("CredibleBall", "certainty", "coclustering", "credible_ball"),
    "partitions.losses": ("adjusted_rand_index", "expected_loss"),
    "results.diagnostics": ("ConvergenceWarning",),
    "mixture.api": ("fit_mixture",),
    "mixture.fit": ("MixtureFit",),
    "growth.api": ("fit_growth",),
    "growth.fit": ("GrowthFit",),
    "growth.prior": ("GrowthPrior",),
    "growth.simulate": ("simulate_growth",),
    "sweep.api": ("sweep_growth", "sweep_mixture"),
    "sweep.result": ("Sweep",),
    "sweep.evidence": ("Estimate",),
    "sweep.load": ("load",),
    "app.results": ("load_results",),
}
_MODULES = ("datasets", "models", "plots", "sklearn")
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOME)


def __getattr__(name: str) -> typing.Any:
    if name in _MODULES:
        return importlib.import_module(f"dpjax.{name}")
    if name not in _HOME:
        raise AttributeError(f"module 'dpjax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dpjax.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
