import itertools

import exact
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from conftest import ROOT
from jax.extend.core import jaxprs_in_params
from matplotlib.figure import Figure
from scipy import stats

import dpjax
from dpjax.core import device
from dpjax.core.linalg import unpack
from dpjax.core.random import Stream
from dpjax.engine import driver
from dpjax.engine.length import Length
from dpjax.engine.run import Run
from dpjax.growth.api import growth_problem
from dpjax.growth.cohort import read_cohort
from dpjax.growth.forecast import Candidates, Choices, History, Shared
from dpjax.growth.layout import by_subject, lay_out
from dpjax.growth.matching import matched_groups
from dpjax.growth.outliers import Outliers
from dpjax.growth.prior import HELD
from dpjax.growth.visits import Visits
from dpjax.results.comparison import compare
from dpjax.results.diagnostics import mcse

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
ari, slow = dpjax.adjusted_rand_index, pytest.mark.slow
SHORT = {"num_chains": 2, "num_warmup": 500, "num_samples": 1_500}
OUTLIER_RATE = 0.25
PLAIN = {"coupling_sd": 0, "outlier_rate": 0}  # the paper's model
ROBUST = {"coupling_sd": [0.8, 0.5, 0.3], "outlier_rate": OUTLIER_RATE, "outlier_scale": 1.5}
DIRICHLET = dpjax.PitmanYor(dist.Gamma(2, 2))


def geweke_features(state):
    """Bounded functions of a state with its batch axis last."""
    labels = state.labels
    slopes = np.tanh(state.slopes)
    sigma = state.noise_variance
    tau = state.intercept_variance
    return np.stack(
        [
            state.num_clusters == 1,
            state.num_clusters == 3,
            labels[0] == labels[3],
            np.tanh(state.learned.get("concentration", state.num_clusters / 2)),
            sigma / (1 + sigma),
            tau / (1 + tau),
            np.tanh(state.effects[0]),
            np.tanh(state.effects[0]) ** 2,
            np.tanh(state.effects[1]) ** 2,
            np.tanh(state.intercepts[0] - state.effects[0]) ** 2,
            slopes[0, 0],
            slopes[2, 3] ** 2,
            slopes[0, 1] * slopes[1, 1],
            slopes[1, 0] * slopes[1, 3],
            np.tanh(state.slopes[0, 0] - state.slopes[0, 1]) ** 2 * (labels[0] == labels[1]),
            state.knots[0, -1],
            state.knots[1, 0] ** 2,
            np.tanh(state.intercepts[3] - state.effects[0]) * slopes[0, 3],
            slopes[-1, 1] ** 2,
            np.tanh(state.effects[1]) / (1 + sigma),
            *([] if state.coupling is None else np.tanh(state.coupling) ** 2),
            *([] if state.coupling is None else [np.tanh(state.coupling[0]) * slopes[0, 3]]),
            *([] if state.kept is None else [state.kept[0, 0], state.kept[:, 3].mean(0)]),
            *([] if state.kept is None else [state.kept[0, 4] * sigma / (1 + sigma)]),
        ],
        -1,
    )


def forward_draws(model, state, random_knots, process, count=200_000):
    """Independent draws from the prior, in working units."""
    rng, family = np.random.default_rng(0), model.family
    alpha, labels = rng.gamma(2, 1 / 2, count), np.zeros((4, count), int)
    learned, discount = {"concentration": alpha}, getattr(process, "discount", 0)
    if isinstance(process, dpjax.FiniteMixture):  # M components, and their Dirichlet weights
        exists = np.arange(16)[:, None] <= rng.poisson(2.5, count)
        sums = (rng.gamma(0.7, size=exists.shape) * exists).cumsum(0)
        components = (sums < rng.random((4, 1, count)) * sums[-1]).sum(1)
        first = (components[:, None] == components).argmax(1)
        is_new = first == np.arange(4)[:, None]
        learned, labels = {}, np.take_along_axis(is_new.cumsum(0) - 1, first, 0)
    for i in range(1, 4) if learned else ():
        sizes, new = (labels[:i, None] == np.arange(4)[:, None]).sum(0), labels[:i].max(0) + 1
        sums = np.maximum(sizes - discount, 0).cumsum(0)
        labels[i] = np.minimum((sums < rng.random(count) * (alpha + i)).sum(0), new)
    size = len(family.mean)
    roots = np.linalg.cholesky(
        stats.invwishart(float(family.df), family.scale).rvs(4 * count, rng)
    ).reshape(4, count, size, size)
    means = family.mean + (roots @ rng.normal(size=(4, count, size, 1)))[..., 0] / np.sqrt(
        family.kappa
    )
    own = labels, np.arange(count)
    slopes = means[own] + (roots[own] @ rng.normal(size=(4, count, size, 1)))[..., 0]
    precision = unpack(np.array(model.prior_precision, float))
    effects = rng.multivariate_normal(
        np.linalg.solve(precision, model.prior_shift), np.linalg.inv(precision), count
    ).T
    tau, sigma = (
        scale * rng.standard_cauchy(count) for scale in (model.intercept_scale, model.noise_scale)
    )
    knots = np.broadcast_to(state.knots[:, :1], (2, 1, count))
    if random_knots:  # by rejection, since the product of the gaps is at most 1 / 27
        tried = (rng.random((2, 4 * count)) + np.arange(2)[:, None]) / 2
        knots = tried[
            :, None, rng.random(4 * count) / 27 < tried[0] * (tried[1] - tried[0]) * (1 - tried[1])
        ][..., :count]
    tau = np.full(count, HELD) if state.by_level else tau
    intercepts, coupling, kept = effects[0] + tau * rng.normal(size=(4, count)), None, None
    if state.coupling is not None:
        effects, coupling = effects[:2], effects[2:]
        intercepts += ((slopes - family.mean) * coupling.T).sum(-1)
    if state.kept is not None:
        kept = model.present[..., None] * (rng.random((4, len(model.time.T), count)) > OUTLIER_RATE)
    return type(state)(
        labels,
        labels.max(0) + 1,
        learned,
        intercepts,
        slopes.transpose(2, 0, 1),
        knots,
        effects,
        tau**2,
        sigma**2,
        coupling,
        kept,
    )


@pytest.mark.parametrize(
    ("knots", "wide", "process", "parts", "dtype"),
    [
        pytest.param(
            "fixed",
            False,
            dpjax.FiniteMixture(dist.Poisson(2.5), 0.7),
            PLAIN,
            np.float64,
            marks=slow,
        ),
        ("random", False, dpjax.PitmanYor(dist.Gamma(2, 2), 0.3), ROBUST, np.float32),
        pytest.param("random", False, DIRICHLET, PLAIN, np.float32, marks=slow),
        pytest.param("fixed", False, DIRICHLET, ROBUST, np.float64, marks=slow),
        pytest.param(
            "random", False, DIRICHLET, ROBUST | {"by_level": True}, np.float32, marks=slow
        ),
        pytest.param("random", True, DIRICHLET, ROBUST, np.float64, marks=slow),
    ],
    ids=["finite", "discount", "paper", "dirichlet", "level", "wide"],
)
def test_geweke(knots, wide, process, parts, dtype):
    """Alternating the sampler with new data must leave the prior invariant."""
    rng = np.random.default_rng(0)
    subject, time = np.repeat(np.arange(4), [1, 3, 2, 5]), rng.random(11)
    slopes = dpjax.Gaussian(mean=[0.5, 0, -0.3], kappa=0.5, df=6, scale=np.eye(3) + 0.4)
    prior = dpjax.GrowthPrior(
        intercept_mean=0.3,
        intercept_sd=0.7,
        intercept_scale=0.6,
        noise_scale=1.5,
        effect_sd=0.5,
        slopes=slopes,
        **parts,
    )
    covariate = rng.normal(1, 1, 11)
    with jax.enable_x64(True), device.wide(wide), pytest.MonkeyPatch.context() as patch:
        patch.setattr("dpjax.growth.layout._WIDTHS", [4])  # so that one subject takes two columns
        problem = growth_problem(
            subject,
            time,
            rng.normal(size=11),
            knots=knots,
            covariates=covariate,
            prior=prior,
            time_range=(0, 1),
            process=process,
        )
        problem.dtype, problem.capacity = dtype, lambda _: 64
        batch = Run(problem, (0,), Length(1, 0, 1)).batches[0]
        (kernel, start), model, cohort = batch.start(None), batch.model, problem.cohort
        place, design = lay_out(cohort).place, problem.units.covariates(cohort.covariates)[:, 0]
        ends = np.linspace(0, 1, 5) ** (1 if parts is PLAIN else 2)
        if knots == "random" and parts is not PLAIN:
            model = model._replace(edges=ends.astype(dtype))

        def sweep(state, index):
            own = jnp.broadcast_to(state.knots[..., 0], (2, 4))[:, cohort.index]
            own = jnp.interp(own, np.linspace(0, 1, 5), ends) if knots == "random" else own
            edges = jnp.concatenate([jnp.zeros((1, 11)), own, jnp.full((1, 11), jnp.inf)])
            spent = jnp.maximum(jnp.minimum(cohort.time, edges[1:]) - edges[:-1], 0)
            mean = (
                state.intercepts[cohort.index, 0]
                + (state.slopes[:3, cohort.index, 0] * spent).sum(0)
                + state.slopes[3:, cohort.index, 0].sum(0)
                + state.effects[1] * design
            )
            value = mean + jnp.sqrt(state.noise_variance) * jax.random.normal(
                jax.random.key(index), (11,)
            )
            if model.outliers:
                wild = jax.random.cauchy(jax.random.key(index + 10**6), (11,))
                wild = model.outliers.centre + model.outliers.scale * wild
                value = jnp.where(state.kept[..., 0][place], value, wild)
            value = jnp.zeros(model.value.shape, dtype).at[place].set(value.astype(dtype))
            data = jax.tree.map(jnp.asarray, model._replace(value=value))
            stream = Stream(jnp.asarray(batch.words)).at_sweep(index)
            state, info = kernel.step(stream, data, kernel.jump(stream.split(), data, state)[0])
            return state, (state, info.overflow)

        states, overflow = jax.device_get(
            jax.jit(lambda s: jax.lax.scan(sweep, s, jnp.arange(120_000))[1])(start)
        )
    chain = geweke_features(jax.tree.map(lambda a: np.moveaxis(a[..., 0], 0, -1), states))
    forward = geweke_features(forward_draws(model, start, knots == "random", process))
    assert not overflow.any()
    exact.assert_means(chain[None], forward.mean(0), 0.02)


@slow
def test_agreement_with_the_numpyro_model(key):
    cohort = dpjax.simulate_growth(key, 8)
    columns = [column[::3] for column in cohort[:3]]
    slopes = dpjax.Gaussian(kappa=0.3, scale=20 * np.eye(3))
    prior = dpjax.GrowthPrior(slopes=slopes, coupling_sd=0.2, outlier_rate=0)
    fit = dpjax.fit_growth(
        key, *columns, prior=prior, concentration=1.0, time_range=(0, 1), num_samples=20_000
    )
    theirs = dpjax.models.run_nuts(
        key,
        dpjax.models.growth_model,
        *columns,
        fit.prior,
        num_chains=1,
        num_warmup=400,
        num_samples=1_500,
    ).samples
    pairs = [(fit.samples[name], theirs[name]) for name in ("num_clusters", "intercept_mean")]
    pairs += [
        (fit.samples["noise_variance"], theirs["noise_sd"] ** 2),
        (fit.samples["knots"][..., 2, 1], theirs["knots"][..., 1, 2]),
    ]
    for ours, other in pairs:
        assert (
            abs(ours.mean() - other.mean())
            < 4 * np.hypot(mcse(ours), mcse(other))
            < 0.5 * ours.std()
        )


@pytest.fixture(scope="module")
def cohort():
    return dpjax.simulate_growth(jax.random.key(3), 120, knots="fixed")


@pytest.fixture(scope="module")
def fit(cohort):
    return dpjax.fit_growth(
        jax.random.key(0), *cohort[:3], knots=[1 / 3, 2 / 3], time_range=(0, 1), **SHORT
    )


def test_results_recover_the_truth(cohort, fit):
    partition = fit.partition()
    assert ari(partition, cohort.labels) > 0.93
    assert fit.samples["noise_variance"].mean() == pytest.approx(0.15, abs=0.02)
    band = fit.slopes()
    assert ((band.lower < cohort.slopes) & (cohort.slopes < band.upper)).mean() > 0.88
    assert (fit.class_probabilities().argmax(1) == partition).mean() > 0.97
    for group in range(4):
        members = cohort.slopes[partition == group].mean(0)
        _, lower, upper = (part[group] for part in fit.group_velocities(level=0.99))
        assert ((lower < members) & (members < upper) & (upper - lower < 3)).all()
        assert fit.group_curves([1.0]).mean[group] == pytest.approx(
            0.75 + members.sum() / 3, abs=0.3
        )
    own = cohort.subject == 5
    assert np.std(fit.curve(5, cohort.time[own]).mean - cohort.value[own]) < 0.55


def test_a_new_subject_is_treated_like_a_fitted_one(cohort, fit):
    own, times = cohort.subject == 5, [0.1, 0.9]
    visits = cohort.time[own], cohort.value[own]
    assert fit.predict_proba(*visits).argmax() == fit.partition()[5]
    np.testing.assert_allclose(
        fit.forecast(*visits, times, noise=False), fit.curve(5, times), atol=0.1
    )
    np.testing.assert_allclose(
        fit.predict_proba([], [])[:4], np.bincount(fit.partition())[:4] / 120, atol=0.03
    )
    assert (fit.forecast(*visits, times).upper > fit.curve(5, times).upper + 0.3).all()


def test_units_order_ids_and_gaps_change_nothing(cohort, fit, key, tmp_path):
    frame = pd.DataFrame(
        {
            "id": [f"c{i:03}" for i in cohort.subject],
            "t": 7e5 + 365 * cohort.time,
            "y": 70 + 3 * cohort.value,
        }
    )
    extra = pd.DataFrame({"id": ["c001", "ghost"], "t": [7e5, np.nan], "y": [np.nan, None]})
    frame = pd.concat([frame, extra]).sample(frac=1, random_state=0)
    knots = 7e5 + 365 * fit.fixed_knots
    other = dpjax.fit_growth(
        key, frame.id, frame.t, frame.y, knots=knots, time_range=(7e5, 7e5 + 365), **SHORT
    )
    assert ari(other.partition(), fit.partition()) > 0.97
    np.testing.assert_allclose(other.slopes().mean * 365 / 3, fit.slopes().mean, atol=0.4)
    assert "missing measurement: 2" in str(other.summary())
    other.save(tmp_path / "fit.nc")
    loaded = dpjax.load(tmp_path / "fit.nc")
    np.testing.assert_equal(loaded.samples, other.samples)
    np.testing.assert_array_equal(loaded.subjects, other.subjects)
    np.testing.assert_array_equal(loaded.curve("c007", knots), other.curve("c007", knots))


@pytest.mark.slow
def test_covariates_random_knots_and_few_late_visits(key):
    cohort = dpjax.simulate_growth(key, 120, mean_slopes=[[-3, -1, 1]])
    keep = (cohort.time < 0.6) | (cohort.subject < 4)
    subject, time = cohort.subject[keep], cohort.time[keep]
    covariates = pd.DataFrame(
        {"sex": subject % 2, "dose": np.random.default_rng(0).normal(50, 10, len(time))}
    )
    value = cohort.value[keep] + covariates @ [2.0, -0.1]
    fit = dpjax.fit_growth(
        key, subject, time, value, covariates=covariates, time_range=(0, 1), **SHORT
    )
    table = fit.summary(level=0.999).table.loc[["effects[sex]", "effects[dose]", "intercept_mean"]]
    assert ((table["lower"] < [2, -0.1, 0.75]) & (table["upper"] > [2, -0.1, 0.75])).all()
    assert not fit.partition().any()
    own = subject == 1
    forecast = fit.forecast(
        time[own],
        value[own],
        [0.5],
        covariates=covariates[own],
        future_covariates=[1, 50],
        noise=False,
    )
    assert forecast.mean == pytest.approx(fit.curve(1, [0.5], covariates=[1, 50]).mean, abs=0.1)
    assert ((fit.knots().lower > [0, 0.5]) & (fit.knots().upper < [0.5, 1])).all()


@pytest.mark.slow
def test_a_small_group_on_another_time_scale(key):
    cohort = dpjax.simulate_growth(
        key, 120, mean_slopes=[[-3, -1, 3], [-7.5, -5, 0]], weights=[9, 1]
    )
    fit = dpjax.fit_growth(
        key, cohort.subject, 24 + 216 * cohort.time, 100 + 8 * cohort.value, **SHORT
    )
    assert ari(fit.partition(), cohort.labels) > 0.85


def test_codes_for_missing_are_discounted_and_named(cohort, fit, key):
    value, rows = cohort.value.copy(), np.arange(7, len(cohort.value), 200)
    value[rows] = np.resize([-99, 999, 1e30, 12], len(rows))
    other = dpjax.fit_growth(
        key, cohort.subject, cohort.time, value, knots=[1 / 3, 2 / 3], time_range=(0, 1), **SHORT
    )
    assert ari(other.partition(), fit.partition()) > 0.97
    np.testing.assert_array_equal(other.outliers(least=0.99)["value"], value[rows])
    assert other.samples["noise_variance"].mean() == pytest.approx(0.15, abs=0.02)
    assert "-99 (subject 0, time" in " ".join(other.summary().notes)
    assert len(fit.outliers()) <= 2
    own = cohort.subject == 0  # a new subject's code is discounted too
    spoilt = other.forecast(cohort.time[own], value[own], [0.5, 1])
    clean = other.forecast(cohort.time[own], np.where(value == -99, np.nan, value)[own], [0.5, 1])
    np.testing.assert_allclose(spoilt, clean, atol=0.06)
    wide, usual = (other.forecast([], [], [0], level=level) for level in (0.999, 0.95))
    assert wide.upper > usual.upper + 10  # a measurement to come may be one too
    assert dpjax.plots.trajectories(other, Figure().subplots()).get_ylim()[0] > -10


def catching_up(cohort, seed=0):
    """One class, whose children make up most of their size at birth in the first segment."""
    rng = np.random.default_rng(seed)
    birth, rest = rng.normal(0, [[1], [0.4]], (2, len(cohort.labels)))
    change = (rest - 0.8 * birth)[cohort.subject] * np.minimum(3 * cohort.time, 1)
    return birth[cohort.subject] + change + rng.normal(0, 0.2, len(change))


def test_forecasts_know_catch_up_growth(cohort, key):
    options = {"knots": [1 / 3, 2 / 3], "time_range": (0, 1), **SHORT}
    fit = dpjax.fit_growth(key, cohort.subject, cohort.time, catching_up(cohort), **options)
    assert fit.forecast([0], [-2], [1]).mean == pytest.approx(-2 * 0.2 / 1.04, abs=0.25)


def test_a_fit_of_format_1_forecasts_as_it_did():
    fit = dpjax.load(ROOT / "tests/stored/version-1/growth.nc")
    found = np.ravel(fit.forecast([0.1, 0.3], [0.5, 0.2], [0.6], covariates=[1]))
    np.testing.assert_allclose(found, [0.111743, -1.104255, 1.447048], atol=1e-4)


def test_many_new_subjects_are_like_one_at_a_time(cohort, fit):
    rows = np.flatnonzero((cohort.subject < 3) & (cohort.time < 0.5))[::-1]
    ids, visits = cohort.subject[rows], (cohort.time[rows], cohort.value[rows])
    times = np.array([[0.6, 1], [0.7, 1], [0.8, 0.9]])
    bands, chances = (
        fit.forecast(*visits, times, subject=ids),
        fit.predict_proba(*visits, subject=ids),
    )
    for i in range(3):
        own = [column[ids == i] for column in visits]
        np.testing.assert_allclose([part[i] for part in bands], fit.forecast(*own, times[i]))
        np.testing.assert_allclose(chances[i], fit.predict_proba(*own))
    with pytest.raises(ValueError, match="a row for each of the 3 subjects"):
        fit.forecast(*visits, times[:2], subject=ids)


def test_a_new_subjects_density_is_exact():
    """Against the sum over all sets of outliers, for one class that is all but known."""
    time, value, rate = np.array([0.1, 0.4, 0.9]), np.array([0.2, 2.5, -0.4]), 0.1
    mean, coupling, one = np.array([0.5, -1.0]), np.array([-0.3, 0.2]), np.ones(1)
    family = dpjax.Gaussian(mean=mean, kappa=one[0] * 1e9, df=one[0] * 1e9, scale=1e9 * np.eye(2))
    outliers = Outliers(rate, 0.0, 2.0)
    shared = Shared(
        family, outliers, np.array([0.5]), None, 0.3 * one, 0.4 * one, 0.1 * one, coupling[:, None]
    )
    choices = Choices(np.zeros((6, 4_000)), np.full(4_000, 1 / 4_000), np.zeros(4_000, int))
    logs = Candidates(shared, choices).log_weights(History(time, value, np.zeros((3, 1))))
    x = np.column_stack([time.clip(max=0.5), (time - 0.5).clip(0)]) + coupling
    centre, cover, total = 0.3 + x @ mean, x @ x.T + 0.4 + 0.1 * np.eye(3), 0
    for kept in map(np.array, itertools.product([False, True], repeat=3)):
        term = np.prod(np.where(kept, 1 - rate, rate * stats.cauchy.pdf(value, 0, 2)))
        if kept.any():
            term *= stats.multivariate_normal.pdf(value[kept], centre[kept], cover[kept][:, kept])
        total += term
    weights = np.exp(logs)
    error = weights.std() * len(weights) ** 0.5
    assert abs(weights.sum() - total) < 4 * error < 0.15 * total


def test_group_curves_are_their_members_over_their_times(cohort, key):
    """One class is lower from the start, and is not seen in the second half."""
    value = cohort.value - 3 * (cohort.labels == 1)[cohort.subject]
    value[(cohort.labels == 1)[cohort.subject] & (cohort.time > 0.5)] = np.nan
    options = {"knots": [1 / 3, 2 / 3], "time_range": (0, 1), **SHORT}
    fit = dpjax.fit_growth(key, cohort.subject, cohort.time, value, **options)
    labels = cohort.labels[fit.subjects]
    low, other = (np.bincount(fit.partition()[labels == g]).argmax() for g in (1, 3))
    band = fit.group_curves([0, 0.4, 0.9])
    np.testing.assert_allclose(band.mean[[low, other], 0], [-2.25, 0.75], atol=0.45)
    assert np.isnan(band.mean[low, 2]) and (band.lower[other] < band.upper[other]).all()
    assert np.isfinite(fit.group_curves([0.9], extrapolate=True)).all()
    assert 0.45 < fit.group_times()[low, 1] <= 0.5


def test_compare_takes_values_by_id(cohort, fit):
    values = pd.Series(cohort.labels == 3)
    means = fit.compare(values[::-1]).means
    pd.testing.assert_frame_equal(means, fit.compare(values.to_numpy()).means)
    assert means["mean"].max() > 0.95
    with pytest.raises(ValueError, match="no subject '0'"):
        fit.compare(values[1:].to_dict())
    with pytest.raises(ValueError, match="no subject '0'"):  # and not taken by position
        fit.compare(values.set_axis(pd.Index(range(1, 121), name="id")))
    by_float = fit.cohort.in_order({float(i): value for i, value in values.items()})
    assert by_float == list(values)


def uncertain_labels(rng, chances):
    """True labels, and draws of them."""
    draws = (rng.random((201, len(chances))) < chances).astype(np.int16)
    return draws[0], draws[1:]


def test_a_corrected_contrast_is_not_shrunk():
    rng = np.random.default_rng(0)
    truth, draws = uncertain_labels(rng, rng.beta(0.5, 0.5, 2_000))
    values = truth + rng.normal(0, 0.5, 2_000)
    plain, corrected = (compare(draws, 2, values, 0.99, c).contrasts for c in (False, True))
    assert plain["upper"][0] < 0.7 and 0.8 < corrected["lower"][0] < 1 < corrected["upper"][0] < 1.2


def test_sure_survivors_are_not_a_difference_between_groups():
    """Few of those who were followed long died, and only their groups are clear."""
    rng, long = np.random.default_rng(0), np.arange(600) % 2
    chances = np.where(long, np.where(rng.random(600) < 0.2, 0.98, 0.02), rng.beta(3, 3, 600))
    truth, draws = uncertain_labels(rng, chances)
    died = rng.random(600) < np.where(long, 0.05, 0.8)
    means = compare(draws, 2, died, 0.99, follow_up=long).means
    shares = np.bincount(truth, died) / np.bincount(truth)
    assert ((means["lower"] < shares) & (shares < means["upper"])).all()
    assert (means["lower"] >= 0).all() and (means["upper"] <= 1).all()


def test_uninformative_subjects_do_not_hide_a_small_class():
    """Most of the small class is drawn from subjects that could be anywhere."""
    chances = np.repeat([0.97, 0.02, 0.2], [15, 85, 300])
    draws = (np.random.default_rng(0).random((400, 400)) < chances).astype(np.int16)
    found = matched_groups(draws, dpjax.estimate_partition(draws, loss="pear"))
    np.testing.assert_array_equal(found.labels, chances > 0.5)
    halves = np.random.default_rng(0).integers(2, size=(400, 100), dtype=np.int16)
    assert not matched_groups(halves, np.arange(100) % 3).labels.any()


def problem_of(*columns, **options):
    return growth_problem(*columns, **options, process=DIRICHLET)


def test_wide_tables_and_dates_are_long_tables():
    wide = pd.DataFrame({"a": [1.0, 2.0], "b": [np.nan, 3.0], "c": [4.0, 6.0]})
    born = pd.to_datetime(["2020-01-05", "2021-03-01"])
    days = np.array([0, 100, 300])
    dates = born.to_numpy()[:, None] + days * np.timedelta64(1, "D")
    digits = pd.DataFrame(dates).map(lambda date: int(f"{date:%Y%m%d}"))
    for time, birth in [(days / 365.25, None), (dates, born), (digits, born.astype(str))]:
        cohort = problem_of(["x", "y"], time, wide, birth=birth, covariates=["f", "m"]).cohort
        np.testing.assert_allclose(cohort.time * 365.25, [0, 300, 0, 100, 300])
        np.testing.assert_array_equal(cohort.value, [1, 4, 2, 3, 6])
        np.testing.assert_array_equal(cohort.covariates.T, [[0, 0, 1, 1, 1]])


def test_knots_follow_the_visits_and_a_far_time_is_refused():
    subject, time = np.repeat(np.arange(10), 7), np.tile([0, 1, 2, 3, 6, 12, 24.0], 10)
    value = np.random.default_rng(0).normal(size=70)
    assert (problem_of(subject, time, value, knots="fixed").knots.typical < [4, 9]).all()
    assert 4 < problem_of(subject, time, value).knots.edges[2] < 6
    for options in ({"time_range": (0, 24)}, {"prior": "chin2019"}):
        np.testing.assert_array_equal(
            problem_of(subject, time, value, **options).knots.edges, [0, 6, 12, 18, 24]
        )
    for far in (99, -99):
        time[33] = far
        with pytest.raises(ValueError, match=f"time {far} at row 33 .* from 0 to 24"):
            problem_of(subject, time, value)
        problem_of(subject, time, value, time_range=(-99, 99))


@slow
def test_classes_are_about_level_only_if_asked(key, tmp_path):
    cohort = dpjax.simulate_growth(key, 120, mean_slopes=[[-3, -1, 1]], knots="fixed")
    high = np.arange(120) % 2
    columns = cohort.subject, cohort.time, cohort.value + 5 * high[cohort.subject]
    options = {"knots": "fixed", "time_range": (0, 1), "covariates": np.cos(cohort.subject) + 9}
    fit = dpjax.fit_growth(key, *columns, **options, by_level=True, **SHORT)
    assert ari(fit.partition(), high) > 0.95
    fit.save(tmp_path / "fit.nc")
    found = dpjax.load(tmp_path / "fit.nc").predict_proba([0], [6], covariates=[9])
    assert found[fit.partition()[1]] > 0.95
    assert not dpjax.fit_growth(key, *columns, **options, **SHORT).partition().any()


@slow
def test_loo_is_that_of_refitting_and_prefers_the_true_knots(key):
    cohort = dpjax.simulate_growth(key, 40, knots="fixed")
    options = {"time_range": (0, 1), "knots": "fixed", **SHORT}
    fit = dpjax.fit_growth(key, *cohort[:3], **options)
    terms, refitted = fit.loo(pointwise=True), []
    for i in range(10):
        own = cohort.subject == i
        other = dpjax.fit_growth(key, *(c[~own] for c in cohort[:3]), prior=fit.prior, **options)
        history = other._history(cohort.time[own], cohort.value[own], np.zeros((own.sum(), 0)))
        density = np.exp(other._anywhere.log_weights(history)).sum() / other._num_draws
        refitted.append(np.log(density) - own.sum() * np.log(other._units.scale))
    np.testing.assert_allclose(terms.value[:10], refitted, atol=0.4)
    assert abs(np.mean(terms.value[:10] - refitted)) < 0.12
    assert (
        fit.loo().value
        > dpjax.fit_growth(key, *cohort[:3], num_knots=0, **options).loo().value + 20
    )


@slow
def test_a_text_covariate_on_velocities(key, tmp_path):
    cohort = dpjax.simulate_growth(key, 120, mean_slopes=[[-3, -1, 1]], knots="fixed")
    sex = pd.Series(np.where(cohort.subject % 2, "male", "female"), name="sex")
    value = cohort.value + (sex == "male") * (1 + 3 * np.minimum(cohort.time, 1 / 3))
    options = {"knots": "fixed", "time_range": (0, 1), **SHORT}
    dpjax.fit_growth(key, *cohort[:2], value, velocity_covariates=sex, **options).save(
        tmp_path / "f"
    )
    fit = dpjax.load(tmp_path / "f")
    names = [f"effects[sex=male{end}]" for end in ("", " on velocity 0", " on velocity 1")]
    table = fit.summary(level=0.999).table.loc[names]
    assert ((table["lower"] < [1, 3, 0]) & (table["upper"] > [1, 3, 0])).all()
    assert not fit.partition().any()
    girl, boy = (fit.curve(1, [1], covariates={"sex": word}).mean for word in ("female", "male"))
    assert boy - girl == pytest.approx(2, abs=0.5)
    own = cohort.subject == 1
    found = fit.forecast(cohort.time[own], value[own], [1], covariates=["male"]).mean
    assert found == pytest.approx(boy, abs=0.1)
    with pytest.raises(ValueError, match=r"'boy'.*its categories are 'female', 'male'"):
        fit.forecast([0], [1], [1], covariates=["boy"])


@pytest.mark.slow
def test_intercepts_that_hardly_vary(key):
    """Chicks hatch at one weight, so τ² comes very near 0."""
    chicks = dpjax.datasets.load("chick_weight")
    samples = dpjax.fit_growth(
        key, chicks.chick, chicks.day, chicks.weight, num_samples=10_000
    ).samples
    assert samples["intercept_variance"].min() < 1e-5
    assert samples["noise_variance"].max() < 1.6 * samples["noise_variance"].mean()


def test_one_long_series_does_not_widen_the_rest():
    subject = np.repeat(np.arange(200), [500, 9, 4, 13] + [4] * 196)
    values = np.arange(len(subject), dtype=float)
    layout = lay_out(read_cohort(Visits.of(subject, values, values, {}, None)))
    assert np.prod(layout.shape) < 2.5 * len(subject)
    totals = jax.jit(by_subject)(layout.grid(values).sum(0), layout.later)
    np.testing.assert_array_equal(totals, np.bincount(subject, values))


def test_a_sweep_for_a_gpu_is_reproducible_and_has_fixed_trips():
    """A float scatter-add with repeated indices adds up in any order there."""
    subject, rng = np.repeat(np.arange(40), [90] + [4] * 39), np.random.default_rng(0)
    time, value, covariate = rng.random((3, len(subject)))

    def equations(jaxpr):
        for equation in jaxpr.eqns:
            yield equation
            for inner in jaxprs_in_params(equation.params):
                yield from equations(inner)

    with jax.enable_x64(True), device.wide(True):
        problem = problem_of(subject, time, value, covariates=covariate)
        batch = Run(problem, (0,), Length(2, 0, 1)).batches[0]
        (kernel, state), span = batch.start(None), np.array([0, 16, 0, 1], np.int32)
        traced = jax.make_jaxpr(driver.sweeps, (0, 1))(
            kernel, 16, batch.model, state, batch.words, span
        )
    assert len(batch.model.later.joined) > 1
    found = {
        (e.primitive.name, v.aval.dtype.kind) for e in equations(traced.jaxpr) for v in e.outvars
    }
    assert ("scatter-add", "i") in found and ("scatter-add", "f") not in found
    waits = [e for e in equations(traced.jaxpr) if e.primitive.name in ("while", "cond")]
    assert len(waits) == 1  # the loop over sweeps


@slow
@pytest.mark.parametrize(("n", "num_knots"), [(5_000, 2), (30, 0), (30, 7), (1, 2)])
def test_other_sizes(key, n, num_knots):
    cohort = dpjax.simulate_growth(key, n, mean_slopes=[[-3, -3, -3], [2, 2, 2]])
    fit = dpjax.fit_growth(
        key, *cohort[:3], num_knots=num_knots, num_chains=2, num_warmup=600, num_samples=200
    )
    assert ari(fit.partition(), cohort.labels) > 0.9


@slow
@pytest.mark.parametrize(("n", "replicates", "least"), [(50, 30, 0.80), (400, 6, 0.86)])
def test_the_papers_simulation_with_and_without_codes(n, replicates, least):
    scores = np.zeros((replicates, 2))
    for seed, share in itertools.product(range(replicates), (0, 0.005)):
        key, rng = jax.random.key(seed), np.random.default_rng(seed)
        subject, time, value, labels = dpjax.simulate_growth(key, n)[:4]
        rows = rng.choice(len(value), round(share * len(value)), replace=False)
        value[rows] = rng.choice([-99, 999], len(rows))
        fit = dpjax.fit_growth(
            key, subject, time, value, num_chains=2, num_warmup=1_000, num_samples=2_000
        )
        scores[seed, int(share > 0)] = ari(fit.partition(), labels)
    clean, spoilt = scores.mean(0)
    print(f"mean ARI {clean:.3f}, and {spoilt:.3f} with codes")
    assert clean >= least
    assert spoilt >= clean - 0.03


@slow
def test_vellore_under_the_papers_prior(key, vellore):
    columns = np.loadtxt(vellore / "rotavirus.csv", delimiter=",").T
    samples = dpjax.fit_growth(
        key, *columns, num_knots=3, prior="chin2019", num_warmup=20_000, num_samples=100_000
    ).samples
    for name, value, error in [
        ("noise_variance", 0.212, 0.002),
        ("intercept_mean", -0.76, 0.03),
        ("intercept_variance", 1.43, 0.05),
    ]:
        assert abs(samples[name].mean() - value) < 2 * np.hypot(error, mcse(samples[name]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": [0, "soon", 2]}, "'soon' at row 1"),
        ({"time": [0, np.nan, 2]}, "time has 'nan' at row 1"),
        ({"value": ["1", "2", "tall"]}, "'tall' at row 2"),
        ({"value": [1, 2]}, "equal lengths"),
        ({"subject": ["a", None, "b"]}, "subject is missing at row 1"),
        ({"knots": [5.0]}, "inside the time range"),
        ({"knots": [1.5, 1.0]}, "increasing"),
        ({"time": [1, 1, 1]}, "no curve"),
        ({"covariates": [1, 1, 1]}, "constant"),
        ({"covariates": ["1", "2", "n/a"]}, "'n/a' at row 2"),
        ({"covariates": ["f", None, "m"]}, "'None' at row 1"),
        ({"velocity_covariates": [1, 2, 3]}, "changes within subject '1'"),
        ({"time": [20200105, 20200301, 20210101]}, "dates, such as 20200105, not ages"),
        ({"time": ["2020-01-05", "3/1/20", "2021-01-01"], "birth": 20200101}, "'3/1/20' at row 1"),
        ({"value": np.ones((3, 2))}, "wide table"),
        ({"prior": "chin2019", "by_level": True}, "paper's model has no by_level"),
        ({"prior": dpjax.GrowthPrior(outlier_rate=1)}, "outlier_rate"),
        ({"prior": "chin"}, "prior must be one of"),
        ({"prior": dpjax.GrowthPrior(noise_scale=0)}, "noise_scale"),
    ],
)
def test_bad_input(key, options, message):
    with pytest.raises(ValueError, match=message):
        dpjax.fit_growth(
            key, **{"subject": [1, 1, 2], "time": [0, 1, 2], "value": [1, 2, 4]} | options
        )
