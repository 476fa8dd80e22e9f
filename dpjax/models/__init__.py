"""Dirichlet processes inside NumPyro models: distributions, models and kernels."""

from dpjax.mixture.truncated import stick_breaking_prior
from dpjax.models.fit import ModelFit
from dpjax.models.gibbs import collapsed_mixture, mixture_gibbs
from dpjax.models.growth import growth_model
from dpjax.models.kernels import MixtureKernel
from dpjax.models.labels import sum_out_labels
from dpjax.models.mixtures import (
    beta_mixture,
    dp_mixture,
    gamma_mixture,
    gaussian_mixture,
    random_effects_regression,
    student_t_mixture,
)
from dpjax.models.nuts import run_nuts
from dpjax.models.strata import hierarchical_prior
from dpjax.process.distributions import ChineseRestaurant, StickBreaking, StickScores

__all__ = [
    "ChineseRestaurant",
    "MixtureKernel",
    "ModelFit",
    "StickBreaking",
    "StickScores",
    "beta_mixture",
    "collapsed_mixture",
    "dp_mixture",
    "gamma_mixture",
    "gaussian_mixture",
    "growth_model",
    "hierarchical_prior",
    "mixture_gibbs",
    "random_effects_regression",
    "run_nuts",
    "stick_breaking_prior",
    "student_t_mixture",
    "sum_out_labels",
]
