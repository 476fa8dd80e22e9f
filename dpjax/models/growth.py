"""The growth model as a plain NumPyro function, to copy and change."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from dpjax.core.curves import gaps, segments
from dpjax.growth.prior import GrowthPrior
from dpjax.mixture.truncated import stick_breaking_prior
from dpjax.models.labels import default_truncation, sum_out_labels
from dpjax.models.mixtures import sample_gaussians


def growth_model(
    subject: Any,
    time: Any,
    value: Any,
    prior: GrowthPrior,
    *,
    random_knots: bool = True,
    concentration: Any = 1.0,
    truncation: int | None = None,
    discount: float = 0.0,
) -> None:
    """Broken sticks on times in [0, 1], with classes, intercepts and slopes integrated out.

    For subject i, with the time that t has spent in each segment between the knots::

        value = intercept_i + slopes_i · segments(t) + noise      intercept_i ~ Normal
        slopes_i ~ Normal(m_i, S_i)      (m_i, S_i) ~ G ~ DP(concentration, prior.slopes)

    Every subject is padded to the most visits, so this suits small cohorts; `fit_growth` is far
    faster. The noise is Gaussian whatever the prior's `outlier_rate`.

    Args:
        subject, time, value: a long table, with one entry for each visit. The labels are those of
            the distinct subjects, sorted.
        prior: a complete one, like ``GrowthPrior.chin2019(2)`` or a fit's `prior`. It is in the
            data's units, and sets the number of knots.
        random_knots: whether each subject has its own knots, one in each of even intervals.
        concentration, truncation, discount: as for `dp_mixture`.

    >>> import jax
    >>> def sites():
    ...     model = numpyro.handlers.trace(numpyro.handlers.seed(growth_model, 0))
    ...     visits = ["a", "a", "b"], [0.1, 0.9, 0.5], [1.0, 0.2, 0.7]
    ...     trace = model.get_trace(*visits, GrowthPrior.chin2019(2), truncation=5)
    ...     return trace["class_mean"]["value"]
    >>> jax.eval_shape(sites).shape  # each class's mean slope in each segment
    (5, 3)

    Chin, Lee, Ryan, Kohn & Sisson (2019), arXiv:1909.07550.
    """
    if prior.by_level:
        raise ValueError("growth_model has classes of velocities only; its prior has by_level")
    ids, index, counts = np.unique(subject, return_inverse=True, return_counts=True)
    present = np.arange(counts.max()) < counts[:, None]
    times = np.zeros(present.shape)
    values = np.zeros(present.shape)
    order = np.argsort(index, kind="stable")
    times[present], values[present] = np.asarray(time)[order], np.asarray(value)[order]
    n, num_knots = len(ids), len(prior.slopes.mean) - 1

    count = default_truncation(truncation, concentration, n, discount)
    log_weights = stick_breaking_prior("sticks", concentration, count, discount=discount)
    _, means, roots = sample_gaussians("class", prior.slopes, count)
    numpyro.deterministic("class_mean", means)
    mu = numpyro.sample("intercept_mean", dist.Normal(prior.intercept_mean, prior.intercept_sd))
    tau = numpyro.sample("intercept_sd", dist.HalfCauchy(prior.intercept_scale))
    sigma = numpyro.sample("noise_sd", dist.HalfCauchy(prior.noise_scale))

    steps = np.arange(num_knots)[:, None] + np.zeros(n)
    knots: Any = (steps + 1) / (num_knots + 1)
    if random_knots and num_knots:
        knots = numpyro.sample(
            "knots", dist.Uniform(steps / num_knots, (steps + 1) / num_knots).to_event()
        )
        numpyro.factor("knot_spacing", sum(jnp.log(gap).sum() for gap in gaps(knots)))

    # Axes: subject, class, visit, and then the directions in which a subject varies.
    design = jnp.stack(segments(jnp.asarray(times), knots[..., None]), -1)[:, None]
    ones = jnp.broadcast_to(present[:, None], (n, count, counts.max()))
    if prior.is_coupled:  # a slope then raises the whole curve too
        standard = numpyro.sample("coupling_z", dist.Normal().expand([num_knots + 1]).to_event())
        coupling = numpyro.deterministic("coupling", standard * prior.coupling_sd)
        design, mu = (
            design + coupling * ones[:, :1, :, None],
            mu - (coupling * prior.slopes.mean).sum(),
        )
    curves = dist.LowRankMultivariateNormal(
        mu * ones + (design * means[:, None]).sum(-1),
        jnp.concatenate(
            [tau * ones[..., None], jnp.matmul(design, roots, precision="highest")], -1
        ),
        jnp.where(ones, sigma**2, 1.0),
    )
    sum_out_labels("value", log_weights, curves.log_prob(values[:, None]))
