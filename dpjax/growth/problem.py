"""A cohort and its model, set up for the sampler."""

from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from dpjax.core import device
from dpjax.core.linalg import pack
from dpjax.core.placement import Cost
from dpjax.engine.batch import Draws
from dpjax.engine.length import Length
from dpjax.engine.problem import Generators, Problem, Starts, signature
from dpjax.growth.cohort import Cohort
from dpjax.growth.fit import GrowthFit
from dpjax.growth.kernel import GrowthKernel
from dpjax.growth.layout import lay_out
from dpjax.growth.prior import HELD, GrowthPrior, complete_prior
from dpjax.growth.rough import RoughFit
from dpjax.growth.state import GrowthModel, GrowthState
from dpjax.growth.timeline import Knots
from dpjax.growth.units import Units
from dpjax.process.prior import PartitionPrior
from dpjax.samplers.kernel import Kernel
from dpjax.samplers.slice import capacity_for
from dpjax.samplers.starts import scattered_labels

_FLOAT32_SQUARES = 3e4  #: the largest term of a quadratic form at which float32 is accurate


class GrowthProblem(Problem):
    """See `fit_growth`."""

    method = "slice"
    most_large_draws = 4_000

    def __init__(
        self,
        cohort: Cohort,
        time_range: tuple[float, float],
        knots: Knots,
        prior: GrowthPrior,
        process: PartitionPrior,
    ) -> None:
        self.cohort, self.time_range, self.process = cohort, time_range, process
        self.knots, self.random_knots = knots, knots.edges is not None
        self.n, size = len(cohort.subjects), len(knots.typical)
        self.units = Units.of(cohort, time_range, prior.is_robust)
        self.rough = RoughFit.of(cohort, self.units, knots.typical, prior.is_robust)
        self.prior = complete_prior(prior, self.units, self.rough, knots.followed(cohort))
        values = self.units.value(cohort.value) * self.rough.kept
        squares = cohort.counts * cohort.means(values**2 + 1)
        slopes = self.prior.class_family(self.units)
        steepest = np.square(self.rough.coefficients[:, 1:]).sum(1).max()
        tightest = np.linalg.eigvalsh(slopes.scale)[0] / slopes.df
        largest = max(squares.max() / self.rough.noise_variance, steepest / tightest)
        self.dtype: Any = np.float64 if largest > _FLOAT32_SQUARES else np.float32
        self.draw_bytes = self.n * (2 + 16 * (size + 1))
        self.lane_bytes = 40 * (size + 3) * (len(cohort.time) + self.n * (size + 20))
        work = (self.n + len(cohort.time) / 30) * (size + 1)
        self.cost = Cost(work * 1e-7, work * 3e-9, 150)
        samples = int(np.clip(2e6 / self.n // 100 * 100, 400, 3_000))
        self.default_length = Length(
            num_chains=4,
            num_warmup=samples // 2,
            num_samples=samples,
            target_ess=400,
            target_rhat=1.01,
            max_samples=int(np.clip(1e9 // len(cohort.time), samples, 128 * samples)),
        )

    def likeness(self, model: GrowthModel) -> Hashable | None:
        return (signature(model, model.process), self.random_knots) if device.is_wide() else None

    def capacity(self, process: PartitionPrior) -> int:
        least = 32 if self.n < 200 or device.is_wide() else 64  # a GPU pays for every slot
        return capacity_for(process, self.n, least)

    def kernel(self, capacity: int, num_warmup: int = 0) -> Kernel:
        return GrowthKernel(capacity, self.random_knots)

    def model(self) -> GrowthModel:
        cohort, units, prior, layout = self.cohort, self.units, self.prior, lay_out(self.cohort)
        covariates = units.covariates(cohort.covariates)
        means = cohort.means(covariates)
        within = covariates - means[cohort.index]
        sds = np.append(prior.intercept_sd, prior.effect_sd * units.covariate_scale) / units.scale
        if prior.is_coupled:
            sds = np.append(sds, np.maximum(prior.coupling_sd / units.span, HELD**2))
        # In working units μ is the mean at the covariates' centre, which ties it to the effects.
        to_user = np.eye(len(sds))
        if prior.by_level:
            sds[0] = HELD
        else:
            to_user[0, 1 : 1 + len(means.T)] = -units.covariate_centre / units.covariate_scale
        root, edges = to_user / sds[:, None], self.knots.edges
        is_even = edges is None or np.allclose(np.diff(units.time(edges)), 1 / (len(edges) - 1))
        arrays = {
            "time": layout.grid(units.time(cohort.time)),
            "value": layout.grid(units.value(cohort.value)),
            "present": layout.grid(np.ones(len(cohort.time))),
            "later": layout.later,
            "counts": cohort.counts.astype(float),
            "covariates": layout.grid(within) if within.size else None,
            "design_means": np.vstack([np.ones(self.n), means.T]),
            "design_scatter": pack(np.pad(within.T @ within, ((1, 0), (1, 0)))),
            "prior_precision": pack(root.T @ root),
            "prior_shift": root[0] * units.value(prior.intercept_mean) / sds[0],
            "intercept_scale": prior.intercept_scale / units.scale,
            "noise_scale": prior.noise_scale / units.scale,
            "edges": None if is_even else units.time(edges),
            "outliers": prior.outliers(units),
        }
        return GrowthModel(
            **device.cast(arrays, self.dtype),
            family=device.cast(prior.class_family(units), np.float64),
            process=self.process.prepared(self.n, self.n, np.float64),
        )

    def start(
        self,
        model: Any,
        kernel: Kernel,
        learned: Starts,
        rngs: Generators,
    ) -> tuple[Kernel, GrowthState]:
        rough, prior, knots = self.rough, self.prior, self.units.time(self.knots.typical)[:, None]
        slopes, mean = rough.coefficients[:, 1:].T, rough.mean[0]
        if self.random_knots:
            knots = (np.arange(len(knots))[:, None] + 0.5) / len(knots)
        if prior.by_level:
            mean = self.units.value(prior.intercept_mean)
            slopes = np.vstack([slopes, rough.coefficients[:, 0] - mean])
        coupling = np.zeros(len(slopes)) if prior.is_coupled else None
        kept = lay_out(self.cohort).grid(rough.kept) if prior.is_robust else None

        def one(rng: np.random.Generator) -> GrowthState:
            labels = scattered_labels([rng], slopes, min(self.n, 16))[:, 0]
            own = knots
            if self.random_knots:
                own = knots + rng.uniform(-0.4, 0.4, (len(knots), self.n)) / len(knots)
            continuous = (
                rough.coefficients[:, 0],
                slopes,
                own,
                np.append(mean + rng.normal(0, HELD if prior.by_level else 0.3), rough.effects),
                HELD**2 if prior.by_level else rough.covariance[0, 0] * rng.lognormal(),
                rough.noise_variance * rng.lognormal(0, 0.5),
                coupling,
                kept,
            )
            count = labels.max() + np.int32(1)
            return GrowthState(labels, count, {}, *device.cast(continuous, self.dtype))

        state = jax.tree.map(lambda *lanes: np.stack(lanes, -1), *map(one, rngs))
        return kernel, state._replace(learned=learned)

    def fit(self, draws: Draws, **common: Any) -> GrowthFit:
        units, stride = self.units, common["stride"]
        samples = {k: v.astype(np.float64) if v.dtype.kind == "f" else v for k, v in draws.items()}
        offset = np.full_like(samples["intercept_mean"], units.centre)
        if "effects" in samples:
            samples["effects"] = samples.pop("effects") * units.scale / units.covariate_scale
            offset -= samples["effects"] @ units.covariate_centre
        samples["intercept_mean"] = samples["intercept_mean"] * units.scale + offset
        samples["intercepts"] = samples["intercepts"] * units.scale + offset[:, ::stride, None]
        samples["slopes"] *= units.velocity
        samples["noise_variance"] *= units.scale**2
        samples["intercept_variance"] *= units.scale**2
        if self.prior.by_level:
            del samples["intercept_mean"], samples["intercept_variance"]
        if self.prior.is_coupled:
            is_free = self.prior.coupling_sd > 0
            samples["coupling"] = np.where(is_free, samples["coupling"] * units.span, 0)
        if self.random_knots:
            samples["knots"] = units.start + units.span * samples["knots"]
        return GrowthFit(
            samples=samples,
            cohort=self.cohort,
            prior=self.prior,
            time_range=self.time_range,
            fixed_knots=None if self.random_knots else self.knots.typical,
            knot_edges=self.knots.edges,
            **common,
        )
