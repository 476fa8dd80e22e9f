"""`fit_mixture`, and the choice of a method."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from jax import Array

from dpjax.core import checks
from dpjax.core.random import key_words
from dpjax.core.wording import option
from dpjax.engine.length import Length
from dpjax.engine.run import Run
from dpjax.families.base import Family
from dpjax.families.choice import default_family
from dpjax.mixture.fit import MixtureFit
from dpjax.mixture.problem import (
    CollapsedProblem,
    Mixture,
    MixtureProblem,
)
from dpjax.mixture.searched import SliceProblem, VariationalProblem
from dpjax.mixture.strata import Stratification, taken_from
from dpjax.process.pitman_yor import PitmanYor, chosen
from dpjax.process.prior import PartitionPrior
from dpjax.process.strata import HierarchicalDirichlet

METHODS = ("auto", "collapsed", "slice", "nuts", "svi", "variational")
MOST_ROWS = 50_000_000
MOST_COLUMNS = 20_000


def fit_mixture(
    key: Array,
    data: Any,
    *,
    family: Family | None = None,
    column_types: Mapping[str | int, Any] | None = None,
    bounds: Mapping[str | int, Any] | None = None,
    concentration: Any = None,
    discount: float = 0.0,
    process: PartitionPrior | None = None,
    strata: Any = None,
    stratum_concentration: Any = None,
    method: str = "auto",
    num_chains: int | None = None,
    num_warmup: int | None = None,
    num_samples: int | None = None,
    target_ess: float | None = None,
    target_rhat: float | None = None,
    max_samples: int | None = None,
    device: str = "auto",
    progress: bool | None = None,
    **method_options: Any,
) -> MixtureFit:
    """Fit a Dirichlet-process mixture, or one with another prior on partitions.

    Each row comes from a cluster with parameters θ, and the clusters are the atoms of a random
    distribution (Lo 1984; Neal 2000):

        x_i ~ family(θ_i),    θ_i ~ G,    G ~ DP(concentration, the family's prior).

    With `strata`, it is the hierarchical Dirichlet process (Teh, Jordan, Beal & Blei 2006). All
    strata share the clusters, and each has its own proportions of them:

        θ_i ~ G_j for a row in stratum j,    G_j ~ DP(stratum_concentration, G).

    Args:
        key: a JAX key.
        data: (n,) or (n, d); an array or a DataFrame. Cells may be text, or missing.
        family: the kind of cluster and its prior. The default is chosen from the columns: a
            `Gaussian` if all are continuous, or a `Product` of one family for each kind. Its prior
            does not depend on units.
        column_types: to overrule that choice, by a column's name or position: "continuous",
            "categorical", "binary", "ordinal", "count", or an ordinal column's values in order.
        bounds: likewise, a column's (low, high), which no value can pass. None is no end.
        concentration: a positive number, or a NumPyro prior such as ``dist.Gamma(2, 4)``; by
            default 1.
        discount: the Pitman–Yor discount, in [0, 1).
        process: in place of those two, a `PitmanYor` or a `FiniteMixture`.
        strata: a name or a number for each row, or the name of the column of `data` that has them.
            That column is not modelled, and positions of columns do not count it.
        stratum_concentration: a positive number or a NumPyro prior; by default 1. The larger it is,
            the more alike the strata are. It counts like that many rows of each stratum.
        method: "collapsed" or "slice" (exact; "auto" picks one), "nuts" (a checked truncation),
            "variational" or "svi" (approximate).
        num_chains, num_warmup, num_samples: chosen from the data and the device if left out. By
            default the draws double until the diagnostics pass, for about a minute at most.
        target_ess, target_rhat, max_samples: double the draws until every scalar meets the
            targets, or each chain has `max_samples` (by default 16 × `num_samples`).
        device: "cpu", "gpu", or "auto" for the one that is estimated to be faster. The fit's
            ``provenance["device"]`` says where it ran, and why.
        progress: whether to show a progress bar. By default a long call has one in a terminal or a
            notebook.
        method_options: `batch_size` for "variational" and "svi"; `optimizer` (any from Optax) and
            `num_steps` for "svi"; `truncation`, the first one to try, for "nuts" and "svi".

    Returns:
        A `MixtureFit`. There is a `ConvergenceWarning` if its chains disagree.

    >>> import dpjax, jax
    >>> fit = dpjax.fit_mixture(jax.random.key(0), dpjax.datasets.load("faithful"))
    >>> fit.summary().num_groups, fit.partition()[:4].tolist()
    (2, [0, 1, 0, 1])
    """
    refuse_tracers("fit_mixture", key, data, family, concentration, discount, process)
    seed, process = key_words(key), chosen(process, concentration, discount)
    method_options |= {"strata": strata, "stratum_concentration": stratum_concentration}
    problem = mixture_problem(data, family, process, method, column_types, bounds, **method_options)
    length = Length(num_chains, num_warmup, num_samples, target_ess, target_rhat, max_samples)
    run = Run(problem, seed, length, device=device)
    fits = run.execute(progress)
    run.warn(fits)
    return cast(MixtureFit, fits[0])


def refuse_tracers(name: str, *arguments: Any) -> None:
    """A fit chooses its sizes from the data as it goes, so it cannot be traced."""
    if checks.is_traced(arguments):
        raise TypeError(
            f"{name} cannot run under jit, vmap or scan. Use the pure kernels "
            "dpjax.kernels.collapsed or dpjax.kernels.slice there, or dpjax.fit_mixtures for many "
            "data sets"
        )


def mixture_problem(
    data: Any,
    family: Family | None = None,
    process: PartitionPrior = PitmanYor(),  # noqa: B008
    method: str = "auto",
    column_types: Any = None,
    bounds: Any = None,
    strata: Any = None,
    stratum_concentration: Any = None,
    **options: Any,
) -> MixtureProblem:
    """Check the arguments, fill in the prior and pick the method."""
    process = with_strata(process, strata, stratum_concentration)
    mixture = checked_mixture(data, family, process, column_types, bounds, strata)
    return problem_of(mixture, method, **options)


def checked_mixture(
    data: Any,
    family: Family | None,
    process: PartitionPrior,
    column_types: Any = None,
    bounds: Any = None,
    strata: Any = None,
) -> Mixture:
    """The data as numbers, and the family with its defaults filled in."""
    data, strata = taken_from(data, strata)
    cells, columns = checks.as_table(data)
    checks.count("the number of rows", len(cells), 1, MOST_ROWS)
    checks.count("the number of columns", cells.shape[1], 1, MOST_COLUMNS)
    if strata is None and isinstance(process, HierarchicalDirichlet):
        raise ValueError(f"{option('strata')} are missing, and the process is for strata")
    strata = None if strata is None else Stratification.of(strata, len(cells))
    if family is None:
        dtypes = list(getattr(data, "dtypes", ())) if columns else [getattr(data, "dtype", None)]
        dtypes = dtypes if len(dtypes) == cells.shape[1] else []
        family = default_family(cells, columns, dtypes or None, column_types, bounds)
    elif column_types or bounds:
        raise ValueError(
            f"{option('column_types' if column_types else 'bounds')} is for the default family; "
            f"leave out {option('family')}, or give it Gaussian(bounds=...) or a Product"
        )
    if not isinstance(family, Family):
        raise TypeError(f"family must be an instance such as dpjax.Gaussian(), got {family!r:.60}")
    family = family.for_table(cells, columns)
    return Mixture(np.array(family.encode(cells, columns)), columns, family, process, strata)


def with_strata(process: PartitionPrior, strata: Any, alpha: Any) -> PartitionPrior:
    """The prior on partitions, which with strata is hierarchical."""
    if strata is None:
        if alpha is not None:
            raise ValueError(f"{option('stratum_concentration')} needs {option('strata')}")
        return process
    if not isinstance(process, PitmanYor) or process.discount:
        raise ValueError(
            f"{option('strata')} share a Dirichlet process; leave out {option('discount')} and any "
            "other process"
        )
    if alpha is None:
        alpha = getattr(process, "stratum_concentration", 1.0)
    return HierarchicalDirichlet(process.concentration, 0.0, alpha)


def problem_of(mixture: Mixture, method: str = "auto", **options: Any) -> MixtureProblem:
    """`mixture`, set up for a method with its options."""
    checks.choice("method", method, METHODS)
    method = automatic_method(mixture) if method == "auto" else method
    if method not in ("collapsed", "slice") and mixture.strata is not None:
        raise ValueError(
            f"{option('method', method)} takes no {option('strata')}; use "
            f"{option('method', 'collapsed')} or {option('method', 'slice')}"
        )
    if method not in ("collapsed", "slice") and not isinstance(mixture.process, PitmanYor):
        raise ValueError(
            f"{option('method', method)} needs a Pitman–Yor process; others work "
            f"with {option('method', 'collapsed')} and {option('method', 'slice')}"
        )
    allowed = {
        "variational": {"batch_size"},
        "nuts": {"truncation"},
        "svi": {"batch_size", "optimizer", "num_steps", "truncation"},
    }.get(method, set())
    for name, value in options.items():
        if name not in allowed:
            raise TypeError(f"unexpected argument {name!r} for method {method!r}")
        if name != "optimizer" and value is not None:
            options[name] = checks.count(name, value)
    if method == "nuts":
        from dpjax.mixture.nuts import NutsProblem  # NumPyro is slow to import

        return NutsProblem(mixture, **options)
    if method == "svi":
        from dpjax.mixture.svi import SviProblem

        return SviProblem(mixture, **options)
    if method == "variational":
        return VariationalProblem(mixture, **options)
    return CollapsedProblem(mixture) if method == "collapsed" else SliceProblem(mixture)


def automatic_method(mixture: Mixture) -> str:
    """Collapsed Gibbs mixes best, but visits points in turn and factors a matrix for each."""
    n = len(mixture.data)
    if mixture.process.spare_atoms(0) > max(n, 1_000):
        return "collapsed"
    most = 1_000 if mixture.strata else 2_500  # strata need long chains more than many
    return "collapsed" if n <= most and mixture.collapsed_work <= 6e5 else "slice"
