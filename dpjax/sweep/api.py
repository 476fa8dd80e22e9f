"""`sweep_mixture` and `sweep_growth`."""

import dataclasses
from typing import Any

from jax import Array

from dpjax.core import checks
from dpjax.core.random import key_words
from dpjax.growth.api import growth_problem
from dpjax.mixture.api import mixture_problem
from dpjax.results.problem import Length
from dpjax.results.run import Run
from dpjax.sweep.result import Sweep


def sweep_mixture(
    key: Array, data: Any, concentrations: Any, *, progress: bool = False, **options: Any
) -> Sweep:
    """Fit one mixture at each concentration. Options are those of `fit_mixture`.

    All values and chains share one compilation. A value's chains do not depend on which other
    values are swept, so they equal those of `fit_mixture` with the same key and method.
    """
    seed = key_words(key)
    grid = checks.grid("concentration", concentrations)
    length = _length(options)
    run = Run(mixture_problem(data, grid, **options), seed, grid, length)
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
    progress: bool = False,
    **options: Any,
) -> Sweep:
    """Fit the growth model at each concentration. Options are those of `fit_growth`."""
    seed = key_words(key)
    grid = checks.grid("concentration", concentrations)
    length = _length(options)
    run = Run(growth_problem(subject, time, value, **options), seed, grid, length)
    fits = run.execute(progress)
    run.warn(fits)
    return Sweep(grid, tuple(fits))


def _length(options: dict[str, Any]) -> Length:
    """Take the options that say how much to sample out of `options`."""
    return Length(*(options.pop(field.name, None) for field in dataclasses.fields(Length)))
