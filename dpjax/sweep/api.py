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
    progress: bool = False,
    **options: Any,
) -> Sweep:
    """Fit one mixture at each concentration. Options are those of `fit_mixture`.

    All values and chains share one compilation. A value's chains do not depend on which other
    values are swept, so they equal those of `fit_mixture` with the same key, method and device, as
    far as both go.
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
    progress: bool = False,
    **options: Any,
) -> Sweep:
    """Fit the growth model at each concentration. Options are those of `fit_growth`."""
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
