"""`sweep_mixture` and `sweep_growth`."""

from typing import Any

from jax import Array

from dpjax.core import checks
from dpjax.core.random import key_words
from dpjax.engine.length import Length
from dpjax.engine.run import Run
from dpjax.growth.api import growth_problem
from dpjax.mixture.api import mixture_problem
from dpjax.process.pitman_yor import PitmanYor
from dpjax.sweep.result import Sweep


def sweep_mixture(
    key: Array,
    data: Any,
    concentrations: Any,
    *,
    device: str = "auto",
    progress: bool | None = None,
    **options: Any,
) -> Sweep:
    """Fit one mixture at each of several concentrations, to see whether that choice matters.

    A value's chains do not depend on which other values are swept. They equal those of
    `fit_mixture` with the same key, method and device, for as long as both run.

    Args:
        key: a JAX key.
        data: a table, as for `fit_mixture`.
        concentrations: positive numbers.
        device, progress, options: as for `fit_mixture`, but without `concentration` and `process`.

    Returns:
        A `Sweep`, which has each value's fit, and the evidence as a function of the concentration.

    >>> import dpjax, jax
    >>> data = dpjax.datasets.load("galaxies")
    >>> sweep = dpjax.sweep_mixture(jax.random.key(0), data, [0.5, 1], num_chains=8)
    >>> sweep.samples["num_clusters"].shape[:2]
    (2, 8)
    """
    seed = key_words(key)
    grid = checks.grid("concentration", concentrations)
    length, process = Length.taken_from(options), _swept_process(grid, options)
    problem = mixture_problem(data, process=process, **options)
    run = Run(problem, seed, length, grid, device=device)
    fits = run.execute(progress)
    run.warn(fits)
    return Sweep(grid, tuple(fits))


def sweep_growth(
    key: Array,
    subject: Any,
    time: Any,
    value: Any,
    concentrations: Any,
    *,
    device: str = "auto",
    progress: bool | None = None,
    **options: Any,
) -> Sweep:
    """Fit the growth model at each of several concentrations, to see whether that choice matters.

    Args:
        key: a JAX key.
        subject, time, value: the visits, as for `fit_growth`.
        concentrations: positive numbers.
        device, progress, options: as for `fit_growth`, but without `concentration` and `process`.

    Returns:
        A `Sweep` of `GrowthFit`s.

    >>> import dpjax, jax
    >>> key, prior = jax.random.key(1), dpjax.GrowthPrior(coupling_sd=0)
    >>> cohort = dpjax.simulate_growth(key, 60, mean_slopes=[[2, 2, 2], [-2, -2, -2]])
    >>> sweep = dpjax.sweep_growth(key, *cohort[:3], [0.3, 1], prior=prior, num_samples=1_000)
    >>> sweep.summary()["num_groups"].tolist()
    [2, 2]
    """
    seed = key_words(key)
    grid = checks.grid("concentration", concentrations)
    length, process = Length.taken_from(options), _swept_process(grid, options)
    problem = growth_problem(subject, time, value, process=process, **options)
    run = Run(problem, seed, length, grid, device=device)
    fits = run.execute(progress)
    run.warn(fits)
    return Sweep(grid, tuple(fits))


def _swept_process(grid: Any, options: dict[str, Any]) -> PitmanYor:
    """The process at the largest concentration, which decides the method."""
    if options.pop("process", None) is not None:
        raise ValueError("a sweep is over a Pitman–Yor concentration; give discount, not process")
    return PitmanYor(grid.max(), options.pop("discount", 0.0))
