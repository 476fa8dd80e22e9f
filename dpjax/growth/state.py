"""The growth sampler's model and state."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from dpjax.core.axes import Learned
from dpjax.core.curves import placed
from dpjax.core.linalg import add_up, lead
from dpjax.families.gaussian import Gaussian
from dpjax.growth.layout import Later, by_column
from dpjax.growth.outliers import Outliers
from dpjax.process.prior import PartitionPrior
from dpjax.samplers.state import Model, State

_NOTHING: Any = None


class GrowthModel(NamedTuple):
    """Data and prior in working units. Visits are (width, columns) grids, zero if absent."""

    time: Any
    value: Any
    present: Any
    later: Later | None
    counts: Any  #: (n,)
    covariates: Any  #: (q, width, columns), less their subject's mean; None if q = 0
    design_means: Any  #: (1 + q, n): 1, and each subject's mean covariates
    design_scatter: Any  #: packed: the covariates' scatter within subjects
    prior_precision: Any  #: packed, of (μ, effects, γ)
    prior_shift: Any  #: the prior precision times the prior mean
    intercept_scale: Any
    noise_scale: Any
    edges: Any  #: (2J + 1,): the ends and middles of random knots' intervals; None if even
    outliers: Outliers | None
    family: Gaussian
    process: PartitionPrior

    @staticmethod
    def side_by_side(models: Sequence["GrowthModel"], owner: np.ndarray) -> "GrowthModels":
        """Lane i gets `models[owner[i]]`. They have equal shapes, and one process."""
        arrays = (model._replace(process=_NOTHING) for model in models)
        own = jax.tree.map(lambda *a: np.stack(a, -1).take(owner, -1), *arrays)
        return GrowthModels(own, models[0].process)


class GrowthModels(NamedTuple):
    """A model for each lane."""

    own: GrowthModel  #: with lanes last, and without its process
    process: PartitionPrior


class GrowthState(NamedTuple):
    """A batch of chains, with lanes last."""

    labels: Any
    num_clusters: Any
    learned: Learned
    intercepts: Any  #: (n,)
    slopes: Any  #: (J + 1, n); where classes hold levels, those less μ are one more row
    knots: Any  #: (J, n), or (J, 1) where they are fixed. Random ones as if intervals were even
    effects: Any  #: (1 + q,): μ, then the covariates' effects
    intercept_variance: Any
    noise_variance: Any
    coupling: Any = None  #: (J + 1,): γ, if the model has it
    kept: Any = None  #: the grid of visits that are not outliers, if the model has those

    @property
    def by_level(self) -> bool:
        """Whether the classes hold levels."""
        return len(self.slopes) > len(self.knots) + 1


def as_mixture(model: GrowthModel, state: GrowthState) -> tuple[Model, State]:
    """Given one chain's slopes, the classes are a Gaussian mixture of them, in one lane."""
    partition = State(state.labels, state.num_clusters, state.learned)
    mixture = Model(state.slopes[..., None], model.family, model.process)
    return mixture, jax.tree.map(lambda array: array[..., None], partition)


def knot_times(model: GrowthModel, knots: Array) -> Array:
    """The times of a state's knots."""
    return knots if model.edges is None else placed(knots, model.edges)


def fixed_part(model: GrowthModel, effects: Array) -> Any:
    """The covariates' effect at each visit."""
    if model.covariates is None:
        return 0.0
    within = add_up(lead(effects[1:], model.covariates) * model.covariates)
    between = add_up(lead(effects[1:], model.design_means) * model.design_means[1:])
    return within + by_column(between, model.later) * model.present
