"""Dirichlet-process mixtures as plain NumPyro functions, with the labels summed out.

A ready model centres and scales its data, samples in those working units at sites that end in
"_decentered", and records the parameters in the data's own units.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from dpjax.core import checks, device
from dpjax.families.gaussian import Gaussian
from dpjax.mixture.strata import taken_from
from dpjax.mixture.truncated import sample_parameters, stick_breaking_prior
from dpjax.models import units
from dpjax.models.components import Observed
from dpjax.models.labels import Summed, add_sum, default_truncation
from dpjax.models.strata import positions, stratified, stratum_weights
from dpjax.process.distributions import log_ratio_density

#: From a count and (row, 1, ...) values: the components, and their (row, count) log likelihood.
_Components = Callable[[int, Array], tuple[Any, Array]]


def dp_mixture(data: Any, component: Callable[[int], Any], **process: Any) -> None:
    """A Dirichlet-process mixture of any distribution, with any base.

    ::

        weights ~ stick-breaking(concentration)     θ_k ~ base     x_i ~ Σ_k weights_k f(θ_k)

    Args:
        data: rows along the first axis, as the components' `log_prob` takes them.
        component: `component(count)` samples the parameters of `count` components from the base,
            and returns their distribution, with batch shape (count,).
        process: the options of every ready model. `concentration` is a number or a prior, by
            default 1. `discount` is the Pitman–Yor discount. `truncation` is the number of
            components, by default from `truncation_for`. `strata`, `stratum_concentration` and
            `num_strata` make it the process of `hierarchical_prior`; `strata` may also be the name
            of a column of the data.

    >>> def component(count):
    ...     return dist.Poisson(numpyro.sample("rate", dist.Gamma(2, 0.1).expand([count])))
    >>> from numpyro.infer.inspect import get_model_relations
    >>> list(get_model_relations(dp_mixture, ([0, 2, 31], component))["sample_dist"])  # its sites
    ['sticks', 'rate', 'data']

    Ishwaran & James (2001), Gibbs sampling methods for stick-breaking priors, JASA 96.
    """
    columns, data = None, _without_strata(data, process)
    if not checks.is_traced(data):
        table = data if hasattr(data, "columns") else np.reshape(data, (len(data), -1))
        columns, data = units.numbers(table)[1], np.asarray(data)
        data = data[:, 0] if columns and len(columns) == 1 else data

    def components(count: int, x: Array) -> tuple[Any, Array]:
        law = component(count)
        if law.batch_shape != (count,):
            raise ValueError(
                f"component({count}) must have batch shape ({count},), got {law.batch_shape}"
            )
        if law.event_shape != data.shape[1:]:
            raise ValueError(
                f"the components' event shape is {law.event_shape}, but a row of data has the "
                f"shape {data.shape[1:]}"
            )
        return law, law.log_prob(x)

    _mix(Observed(data, columns), data, 0.0, components, **process)


def gaussian_mixture(data: Any, *, family: Gaussian | None = None, **process: Any) -> None:
    """A mixture of Gaussians in any dimension, with a normal-inverse-Wishart base.

    Args:
        data: (n,) or (n, d), in any units.
        family: the base. What it leaves out is set from the data: `mean` is the columns' medians,
            `kappa` 0.1, `df` d + 2, and `scale` a quarter of their robust variances.
        process: as for `dp_mixture`.

    The site "component_mean" is in the data's units.

    >>> from numpyro.infer.inspect import get_model_relations
    >>> sites = get_model_relations(gaussian_mixture, ([[3.0, 110], [9.1, 240]],))["sample_dist"]
    >>> sites["sticks"], sites["component_mean"]
    ('StickScores', 'Deterministic')

    Escobar & West (1995), Bayesian density estimation and inference using mixtures, JASA 90.
    """
    if not isinstance(family := Gaussian() if family is None else family, Gaussian):
        raise TypeError(f"family must be an instance of dpjax.Gaussian, got {family!r:.60}")
    x, columns = units.numbers(_without_strata(data, process))
    working = units.completed(family, x)[0].standardize(x)

    def components(count: int, z: Array) -> tuple[Any, Array]:
        base = device.cast(working.family, z.dtype)
        parameters, mean, root = sample_gaussians("component", base, count)
        numpyro.deterministic("component_mean", working.shift + working.scale * mean)
        whitener = parameters["whitener"]
        scores = whitener[:, 0] + (whitener[:, 1:] * z[..., None]).sum(2)
        logs = parameters["log_det"] - (scores**2 + np.log(2 * np.pi)).sum(1) / 2
        return dist.MultivariateNormal(mean, scale_tril=root), logs

    observed = Observed(x, columns, working.shift, working.scale)
    _mix(observed, working.x, _log_jacobian(x, working.scale), components, **process)


def student_t_mixture(data: Any, *, df: float = 4.0, **process: Any) -> None:
    """A mixture of Student t components on the line, which absorb outliers.

    With the data's median m and robust deviation s::

        loc ~ Normal(m, 2 s)      scale ~ s × LogNormal(−1, 0.7)      x ~ t(df, loc, scale)

    Args:
        data: (n,), in any units.
        df: the components' degrees of freedom.
        process: as for `dp_mixture`.

    >>> from numpyro.infer.inspect import get_model_relations
    >>> sites = get_model_relations(student_t_mixture, ([1_003, 1_004, 1_009],))["sample_dist"]
    >>> list(sites)[:5]
    ['sticks', 'loc_decentered', 'scale_decentered', 'loc', 'scale']

    Peel & McLachlan (2000), Robust mixture modelling using the t distribution, Stat. Comput. 10.
    """
    x, columns = _one_column("data", _without_strata(data, process))
    df = checks.positive_number("df", df)
    z, centre, spread = units.standardized(x)

    def components(count: int, z: Array) -> tuple[Any, Array]:
        loc, scale = _normal("loc", 0, 2, count), jnp.exp(_normal("scale", -1, 0.7, count))
        numpyro.deterministic("loc", centre + spread * loc)
        numpyro.deterministic("scale", spread * scale)
        law = dist.StudentT(df, loc, scale)
        return law, law.log_prob(z)

    _mix(Observed(x, columns, centre, spread), z, _log_jacobian(x, spread), components, **process)


def gamma_mixture(data: Any, **process: Any) -> None:
    """A mixture of gamma components, for positive data.

    With the median m and the robust deviation s of the data's logarithms::

        mean ~ LogNormal(m, 1.5 s)     shape ~ LogNormal(2, 1.4) / s²     x ~ Gamma(shape, mean)

    Args:
        data: (n,) positive numbers, in any units.
        process: as for `dp_mixture`.

    >>> from numpyro.infer.inspect import get_model_relations
    >>> sites = get_model_relations(gamma_mixture, ([735, 320, 392],))["sample_dist"]
    >>> list(sites)[:5]
    ['sticks', 'mean_decentered', 'shape_decentered', 'shape', 'mean']

    Hanson (2006), Modeling censored lifetime data using a mixture of gammas baseline, Bayesian
    Analysis 1.
    """
    x, columns = _one_column("data", _without_strata(data, process), 0)
    xp = checks.namespace(x)
    z, centre, spread = units.standardized(xp.log(x))

    def components(count: int, z: Array) -> tuple[Any, Array]:
        place = _normal("mean", 0, 1.5, count)
        shape = numpyro.deterministic("shape", jnp.exp(_normal("shape", 2, 1.4, count)) / spread**2)
        numpyro.deterministic("mean", jnp.exp(centre + spread * place))
        law = dist.Gamma(shape, shape * jnp.exp(-spread * place), validate_args=False)
        return law, log_ratio_density(shape, spread * (z - place))

    _mix(Observed(x, columns, 0.0, xp.exp(centre)), z, -xp.log(x).sum(), components, **process)


def beta_mixture(data: Any, **process: Any) -> None:
    """A mixture of beta components, for data strictly between 0 and 1.

    With the median m and the robust deviation s of the data's logits::

        logit(mean) ~ Normal(m, 1.5 s)     precision ~ LogNormal(2, 1.4) / (s² mean (1 − mean))
        x ~ Beta(mean × precision, (1 − mean) × precision)

    So a component is typically a third as wide as the data, wherever they lie in the interval.

    Args:
        data: (n,) proportions.
        process: as for `dp_mixture`.

    >>> from numpyro.infer.inspect import get_model_relations
    >>> sites = get_model_relations(beta_mixture, ([0.011, 0.012, 0.02],))["sample_dist"]
    >>> list(sites)[:5]
    ['sticks', 'mean_decentered', 'precision_decentered', 'mean', 'precision']

    Kottas (2006), Dirichlet process mixtures of beta distributions, with applications to density
    and intensity estimation, ICML workshop on learning with nonparametric Bayesian methods.
    """
    x, columns = _one_column("data", _without_strata(data, process), 0, 1)
    xp = checks.namespace(x)
    z, centre, spread = units.standardized(xp.log(x) - xp.log1p(-x))

    def components(count: int, z: Array) -> tuple[Any, Array]:
        logit, rows = centre + spread * _normal("mean", 0, 1.5, count), centre + spread * z
        sharpness = jnp.exp(_normal("precision", 2, 1.4, count)) / spread**2
        a, b = sharpness * (1 + jnp.exp(logit)), sharpness * (1 + jnp.exp(-logit))
        numpyro.deterministic("mean", jax.nn.sigmoid(logit))
        logs = -log_ratio_density(numpyro.deterministic("precision", a + b), 0.0)
        for shape, sign in ((a, 1), (b, -1)):  # a beta variable is a ratio of two gamma variables
            ratio = jax.nn.log_sigmoid(sign * rows) - jax.nn.log_sigmoid(sign * logit)
            logs += log_ratio_density(shape, ratio)
        return dist.Beta(a, b, validate_args=False), logs

    _mix(Observed(x, columns), z, -(xp.log(x) + xp.log1p(-x)).sum(), components, **process)


def random_effects_regression(y: Any, x: Any, group: Any, num_groups: int, **process: Any) -> None:
    """A linear regression whose groups' intercepts are drawn from a Dirichlet process.

    With y and the columns of x centred, and scaled by their robust deviations::

        y = x · coefficients + effect[group] + Normal(0, noise)      effect ~ G
        G ~ DP(concentration, Normal(0, 3))      coefficients ~ Normal(0, 3)
        noise ~ HalfNormal(2)

    Args:
        y: (n,) responses, in any units.
        x: (n,) or (n, p) covariates, in any units. A constant column gets the coefficient 0, since
            the effects hold the intercept.
        group: (n,) whole numbers from 0 to `num_groups` − 1. These groups are what is clustered.
        num_groups: their number.
        process: as for `dp_mixture`; `strata` has a name for each group.

    The sites "effects" (the components' intercepts at x = 0), "coefficients" and "noise" are in
    the data's units.

    >>> y, x, group = [5.0, 6.1, 9.2, 9.9], [0, 1, 0, 1], [0, 0, 1, 1]
    >>> from numpyro.infer.inspect import get_model_relations
    >>> sites = get_model_relations(random_effects_regression, (y, x, group, 2))["sample_dist"]
    >>> list(sites)[4:7]
    ['coefficients', 'effects', 'noise']

    Kleinman & Ibrahim (1998), A semiparametric Bayesian approach to the random effects model,
    Biometrics 54.
    """
    y, centre, spread = units.standardized(_one_column("y", y)[0])
    x, x_centre, x_spread = units.standardized(units.numbers(x, "x")[0])
    group = positions("group", group, num_groups := checks.count("num_groups", num_groups))
    if len(x) != len(y) or group.shape != y.shape:
        raise ValueError(
            f"y, x and group must have one row each; their lengths are {len(y)}, {len(x)} and "
            f"{len(group)}"
        )
    shared, by_stratum, strata = _weights(num_groups, **process)
    effects, slopes = _normal("effects", 0, 3, len(shared)), _normal("coefficients", 0, 3, len(x.T))
    noise = numpyro.sample("noise_decentered", dist.HalfNormal(2))
    coefficients = slopes * (spread / x_spread * (x != 0).any(0))
    numpyro.deterministic("coefficients", coefficients)
    numpyro.deterministic("effects", centre + spread * effects - (x_centre * coefficients).sum())
    numpyro.deterministic("noise", spread * noise)
    by_row = dist.Normal(effects, noise).log_prob((y - (slopes * x).sum(1))[:, None])
    logits = _of_rows(by_stratum, strata) + jax.ops.segment_sum(by_row, group, num_groups)
    add_sum("y", jax.nn.logsumexp(logits, -1).sum(), Summed(logits, _log_jacobian(y, spread)))


def sample_gaussians(name: str, family: Gaussian, count: int) -> tuple[Any, Array, Array]:
    """From the base: the family's parameters, means (count, d) and Cholesky factors."""
    d = len(family.mean)
    parameters = sample_parameters(name, family, jnp.zeros(((d + 1) * (d + 2) // 2, count)))
    whitener = jnp.moveaxis(parameters["whitener"], -1, 0)
    identity = jnp.broadcast_to(jnp.eye(d), (count, d, d))
    root = jax.scipy.linalg.solve_triangular(whitener[..., 1:], identity, lower=True)
    return parameters, -(root * whitener[:, None, :, 0]).sum(-1), root


def _mix(
    observed: Observed, x: Any, log_jacobian: Any, components: _Components, **process: Any
) -> None:
    """The mixture of the rows `x`. Those that are equal, and in one stratum, are scored once."""
    shared, by_stratum, strata = _weights(len(x), **process)
    first: Any = slice(None)
    inverse: Any = slice(None)
    counts: Any = 1
    if not checks.is_traced((x, strata)):
        cells = np.column_stack([strata, x.reshape(len(x), -1)])
        _, first, inverse, counts = np.unique(cells, True, True, True, axis=0)
    law, logs = components(len(shared), jnp.asarray(x[first])[:, None])
    logits = logs + _of_rows(by_stratum, strata[first])
    total = (counts * jax.nn.logsumexp(logits, -1)).sum()
    add_sum("data", total, Summed(logits[inverse], log_jacobian, observed, law, shared))


def _weights(
    n: int,
    *,
    concentration: Any = 1.0,
    truncation: int | None = None,
    discount: float = 0.0,
    strata: Any = None,
    stratum_concentration: Any = None,
    num_strata: int | None = None,
) -> tuple[Array, Array, Any]:
    """The shared log weights, those of each stratum, and each row's stratum."""
    count = default_truncation(truncation, concentration, n, discount)
    shared = stick_breaking_prior("sticks", concentration, count, discount=discount)
    if strata is None:
        if stratum_concentration is not None or num_strata is not None:
            raise ValueError("stratum_concentration and num_strata need strata")
        return shared, shared[None], np.zeros(n, int)
    rows = stratified(strata, num_strata, n)
    alpha = 1.0 if stratum_concentration is None else stratum_concentration
    return shared, stratum_weights("sticks", shared, rows, alpha), rows.codes


def _without_strata(data: Any, process: dict[str, Any]) -> Any:
    """The data less any column that holds the strata, whose values then go into `process`."""
    data, process["strata"] = taken_from(data, process.get("strata"))
    return data


def _of_rows(by_stratum: Array, strata: Any) -> Array:
    return by_stratum if len(by_stratum) == 1 else by_stratum[strata]


def _normal(name: str, mean: float, sd: float, count: int) -> Array:
    law = dist.Normal(mean, sd).expand([count]).to_event()
    return jnp.asarray(numpyro.sample(f"{name}_decentered", law))


def _log_jacobian(x: Any, scale: Any) -> Any:
    return -len(x) * checks.namespace(scale).log(scale).sum()


def _one_column(name: str, data: Any, low: float = -np.inf, high: float = np.inf) -> Any:
    """(n,) numbers, strictly between the ends, and the column's name if it has one."""
    x, columns = units.numbers(data, name)
    if x.shape[1] > 1:
        raise ValueError(f"{name} must be one column, got the shape {x.shape}")
    if not checks.is_traced(x) and len(rows := np.flatnonzero((x <= low) | (x >= high))):
        wanted = f"strictly between {low} and {high}" if high < np.inf else f"above {low}"
        raise ValueError(
            f"{name} has {x[rows[0], 0]:g} at row {rows[0]} (rows count from 0); this model needs "
            f"values {wanted}"
        )
    return x[:, 0], columns
