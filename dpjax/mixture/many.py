"""`fit_mixtures`: many data sets as the lanes of one computation."""

import dataclasses
import functools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax import Array

from dpjax.core import checks
from dpjax.core.random import key_words
from dpjax.engine.length import Length
from dpjax.engine.placing import place
from dpjax.engine.run import Run, execute
from dpjax.families.base import Family
from dpjax.mixture.api import (
    automatic_method,
    checked_mixture,
    problem_of,
    refuse_tracers,
    with_strata,
)
from dpjax.mixture.fit import MixtureFit
from dpjax.process.pitman_yor import chosen
from dpjax.process.prior import PartitionPrior
from dpjax.results import display, overview
from dpjax.results.diagnostics import ConvergenceWarning
from dpjax.samplers.kernel import CELLS
from dpjax.samplers.state import PADDING

MOST_DATASETS = 100_000
_FEWEST_CHAINS = 4


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MixtureFits(Sequence[MixtureFit]):
    """The result of `fit_mixtures`: a sequence with the `MixtureFit` of each data set.

    Attributes:
        samples: the fits' samples, stacked into arrays of shape (data set, chain, draw, ...).

    >>> import dpjax, jax, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> datasets = [rng.normal(size=n) for n in (30, 45, 50)]
    >>> fits = dpjax.fit_mixtures(jax.random.key(0), datasets, num_chains=4)
    >>> [len(fit.data) for fit in fits], len(fits[1:])
    ([30, 45, 50], 2)
    """

    fits: tuple[MixtureFit, ...]

    def __getitem__(self, index: Any) -> Any:
        return MixtureFits(self.fits[index]) if isinstance(index, slice) else self.fits[index]

    def __len__(self) -> int:
        return len(self.fits)

    def __repr__(self) -> str:
        return f"<MixtureFits of {len(self):,} data sets>"

    def _repr_html_(self) -> str | None:
        return display.or_plain(overview.many_as_html, self.fits)

    @functools.cached_property
    def samples(self) -> Mapping[str, np.ndarray]:
        """The fits' samples, of shape (data set, chain, draw, ...). Labels are padded with −1."""
        return _Stacked(self.fits)


class _Stacked(Mapping[str, np.ndarray]):
    """Stacks a variable when it is first asked for, since the labels are large."""

    def __init__(self, fits: Sequence[MixtureFit]) -> None:
        self._fits, self._stack = fits, functools.cache(self._stacked)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._stack(name)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._fits[0].samples if name != CELLS)  # each table has its own

    def __len__(self) -> int:
        return len(list(iter(self)))

    def _stacked(self, name: str) -> np.ndarray:
        parts = [fit.samples[name] for fit in self._fits]
        shape = np.max([part.shape for part in parts], 0)
        out = np.full((len(parts), *shape), PADDING * (parts[0].dtype != bool), parts[0].dtype)
        for own, part in zip(out, parts, strict=True):
            own[*map(slice, part.shape)] = part
        return out


def fit_mixtures(
    key: Array,
    datasets: Iterable[Any],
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
    device: str = "auto",
    progress: bool | None = None,
    **options: Any,
) -> MixtureFits:
    """Fit one model to each of many data sets, which may differ in length.

    Under the collapsed sampler their chains run side by side, so a few chains for each cost no more
    than their share. Data set i has the random numbers of ``jax.random.fold_in(key, i)``.

    Args:
        key: a JAX key.
        datasets: tables as `fit_mixture` takes them, or an array whose first axis is the data set.
        strata: the name of a column in every table, or the strata of each data set in turn.

    The options are those of `fit_mixture`. What the family leaves out is set from each data set.
    All get the same method and numbers of chains and draws; by default the usual chains are shared
    out, with at least 4 for each. One `ConvergenceWarning` names the fits whose chains disagree.

    Returns:
        `MixtureFits`, in the order of the data sets.

    >>> import dpjax, jax, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> datasets = [rng.normal(size=n) for n in (30, 45, 50)]
    >>> fits = dpjax.fit_mixtures(jax.random.key(0), datasets, num_chains=4)
    >>> fits.samples["num_clusters"].shape, len(fits[1].partition())
    ((3, 4, 1000), 45)
    """
    if hasattr(datasets, "columns") or isinstance(datasets, (str, Mapping)):
        raise TypeError(f"datasets must be a list of tables, not one {type(datasets).__name__}")
    datasets = list(datasets)
    refuse_tracers("fit_mixtures", key, datasets, family, concentration, discount, process)
    count = checks.count("the number of data sets", len(datasets), 1, MOST_DATASETS)
    key_words(key)
    keys = jax.vmap(functools.partial(jax.random.fold_in, key))(np.arange(count))
    process, asked = chosen(process, concentration, discount), Length.taken_from(options)
    process, mixtures = with_strata(process, strata, stratum_concentration), []
    strata = [strata] * count if strata is None or isinstance(strata, str) else list(strata)
    if len(strata) != count:
        raise ValueError(
            f"strata must be a column's name, or have an entry for each of the {count:,} data sets"
        )
    for index, (data, own) in enumerate(zip(datasets, strata, strict=True)):
        try:
            mixtures.append(checked_mixture(data, family, process, column_types, bounds, own))
        except ValueError as error:
            raise ValueError(f"in data set {index}: {error}") from error
    if method == "auto":
        method = "slice" if "slice" in map(automatic_method, mixtures) else "collapsed"
    problems = [problem_of(mixture, method, **options) for mixture in mixtures]

    # The costliest sets the length, and the longest the thinning, so that samples can be stacked.
    default = min((p.default_length for p in problems), key=lambda own: own.num_samples or 0)
    chains = default.num_chains or 1
    chains = max(chains // count, min(chains, _FEWEST_CHAINS))
    default, size = (
        dataclasses.replace(default.without_budget(), num_chains=chains),
        max(p.draw_bytes for p in problems),
    )
    runs, most = [], min(problem.most_large_draws for problem in problems)
    for problem, seed in zip(problems, np.asarray(jax.random.key_data(keys)).tolist(), strict=True):
        problem.default_length, problem.draw_bytes, problem.most_large_draws = default, size, most
        runs.append(
            Run(problem, tuple(seed), asked, None, count > 1, num_fellows=count, device=None)
        )
    place(runs, device)
    fits = [cast(MixtureFit, own[0]) for own in execute(runs, progress)]
    found = {index: texts for index, fit in enumerate(fits) if (texts := asked.problems([fit]))}
    if found:
        names, first = ", ".join(map(str, list(found)[:10])), min(found)
        warnings.warn(
            f"{len(found):,} of {count:,} fits should not be relied on (data sets {names}"
            f"{', ...' * (len(found) > 10)}). In data set {first}: {found[first][0]}",
            ConvergenceWarning,
            stacklevel=2,
        )
    return MixtureFits(tuple(fits))
