"""`fit_growth`."""

import dataclasses
from typing import Any, cast

from jax import Array

from dpjax.core import checks
from dpjax.core.random import key_words
from dpjax.core.wording import option
from dpjax.engine.length import Length
from dpjax.engine.run import Run
from dpjax.growth.cohort import read_cohort
from dpjax.growth.covariates import named_columns
from dpjax.growth.fit import GrowthFit
from dpjax.growth.prior import CONCENTRATION_PRIOR, GrowthPrior
from dpjax.growth.problem import GrowthProblem
from dpjax.growth.timeline import choose_knots, choose_range, refuse_far_times
from dpjax.growth.visits import Visits
from dpjax.process.pitman_yor import chosen
from dpjax.process.prior import PartitionPrior


def fit_growth(
    key: Array,
    subject: Any,
    time: Any,
    value: Any,
    *,
    num_knots: int | None = None,
    knots: Any = "random",
    covariates: Any = None,
    velocity_covariates: Any = None,
    birth: Any = None,
    time_range: tuple[float, float] | None = None,
    prior: GrowthPrior | str = "default",
    by_level: bool = False,
    concentration: Any = None,
    discount: float = 0.0,
    process: PartitionPrior | None = None,
    num_chains: int | None = None,
    num_warmup: int | None = None,
    num_samples: int | None = None,
    target_ess: float | None = None,
    target_rhat: float | None = None,
    max_samples: int | None = None,
    device: str = "auto",
    progress: bool | None = None,
) -> GrowthFit:
    """Group subjects by the shape of their growth curves.

    Each subject's curve is a broken stick, whose slopes β come from a Dirichlet-process mixture:

        value = intercept + Σ_k β_k × (time spent in segment k) + covariates · effects + noise
        β ~ N(m, S)      (m, S) ~ G      G ~ DP(concentration, normal-inverse-Wishart)

    The model is that of Chin, Lee, Ryan, Kohn and Sisson (arXiv 1909.07550). By default it also
    lets the intercept depend on the slopes, and discounts outliers; see `GrowthPrior`.

    Args:
        key: a JAX key.
        subject, time, value: columns of equal length, with a row for each visit, in any order. Rows
            with a missing value are left out, and counted in the summary. In a wide table, `value`
            has a row for each subject, and `time` has its shape or one entry for each column.
        num_knots: the number of change points, by default 2.
        knots: "random" (each subject's own), "fixed" (the same for all), or a list of times.
        covariates: (rows,) or (rows, q) numbers or text, with fixed effects on the value.
        velocity_covariates: likewise, but constant within a subject. Each has an effect on the
            value, and one on the velocity in each segment.
        birth: for times that are dates, the date from which each row's time counts, in years.
        time_range: the (start, end) over which knots are spread evenly. Without it they follow the
            visits, or under "chin2019" a first year. Intercepts refer to the start.
        prior: "default" (robust and free of units), "chin2019" (the paper's) or a `GrowthPrior`.
        by_level: whether the groups are about the intercepts too, and not only the velocities.
        concentration: a number or a NumPyro prior; by default Gamma(2, 4).
        discount, process, device, progress: as for `fit_mixture`.
        num_chains, num_warmup, num_samples, target_ess, target_rhat, max_samples: likewise. Without
            `num_samples`, four chains go on until every scalar has R-hat ≤ 1.01 and ESS ≥ 400, or
            until a budget of a few minutes is spent.

    Returns:
        A `GrowthFit`. A `ConvergenceWarning` says so if its chains disagree.

    >>> import dpjax, jax
    >>> key, prior = jax.random.key(1), dpjax.GrowthPrior(coupling_sd=0)
    >>> cohort = dpjax.simulate_growth(key, 150, mean_slopes=[[2, 2, 2], [-2, -2, -2]])
    >>> fit = dpjax.fit_growth(key, *cohort[:3], prior=prior, num_samples=1_000)
    >>> dpjax.adjusted_rand_index(fit.partition(), cohort.labels)
    1.0
    """
    from numpyro.distributions import Gamma

    seed = key_words(key)
    problem = growth_problem(
        subject,
        time,
        value,
        num_knots=num_knots,
        knots=knots,
        covariates=covariates,
        velocity_covariates=velocity_covariates,
        birth=birth,
        time_range=time_range,
        prior=prior,
        by_level=by_level,
        process=chosen(process, concentration, discount, Gamma(**CONCENTRATION_PRIOR)),
    )
    length = Length(num_chains, num_warmup, num_samples, target_ess, target_rhat, max_samples)
    run = Run(problem, seed, length, device=device)
    fits = run.execute(progress)
    run.warn(fits)
    return cast(GrowthFit, fits[0])


def growth_problem(
    subject: Any,
    time: Any,
    value: Any,
    *,
    num_knots: int | None = None,
    knots: Any = "random",
    covariates: Any = None,
    velocity_covariates: Any = None,
    birth: Any = None,
    time_range: tuple[float, float] | None = None,
    prior: GrowthPrior | str = "default",
    by_level: bool = False,
    process: PartitionPrior,
) -> GrowthProblem:
    """Check the arguments and fill in the prior."""
    if not isinstance(prior, GrowthPrior):
        checks.choice("prior", prior, ("default", "chin2019"))
    columns = named_columns(covariates, "covariates")
    changing = named_columns(velocity_covariates, "velocity_covariates", len(columns))
    visits = Visits.of(subject, time, value, columns | changing, birth)
    cohort = read_cohort(visits)
    is_paper, follows = prior == "chin2019", time_range is None
    if is_paper and by_level:
        raise ValueError(f"the paper's model has no {option('by_level')}; use the default prior")
    span = choose_range(cohort, time_range, is_paper)
    refuse_far_times(cohort, None if follows else span, visits)
    places = choose_knots(knots, num_knots, span, cohort.time if follows and not is_paper else None)
    if changing:
        cohort = cohort.on_velocities(list(changing), [span[0], *places.typical])
    if isinstance(prior, str):
        prior = GrowthPrior.chin2019(len(places.typical)) if is_paper else GrowthPrior()
    prior = dataclasses.replace(prior, by_level=by_level or prior.by_level)
    return GrowthProblem(cohort, span, places, prior, process)
