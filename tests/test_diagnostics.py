"""What the diagnostics say of chains with known faults, and how long a fit runs by default."""

import numpy as np
import pytest
from conftest import reference_model

import dpjax
from dpjax.engine.length import Length
from dpjax.mixture.lengths import collapsed_length
from dpjax.results import diagnostics

unconverged = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
SHAPE = (4, 400)
CLUMP = np.arange(60) // 20


@pytest.fixture(scope="module")
def made_up():
    """A fit of three clumps, with whatever draws a test gives it; by default flawless ones."""
    rng = np.random.default_rng(0)
    data = (10 * CLUMP + rng.normal(size=60))[:, None]
    family = dpjax.Gaussian(mean=[10], kappa=0.01, df=3, scale=[[1]]).for_table(data, None)

    def fit(labels=CLUMP, method="collapsed", **scalars):
        labels = np.asarray(labels, np.int16).reshape(-1, 1, 60)
        samples = {
            "labels": np.broadcast_to(labels, (*SHAPE, 60)),
            "num_clusters": rng.integers(3, 6, SHAPE),
            "concentration": np.ones(SHAPE),
            "log_joint": rng.normal(size=SHAPE),
        }
        return dpjax.MixtureFit(
            samples=samples | scalars,
            stride=1,
            method=method,
            process=dpjax.PitmanYor(),
            provenance={"num_warmup": 100, "key": [0, 0]},
            data=data,
            columns=None,
            family=family,
        )

    return fit


def noise(by_chain=0.0, by_draw=0.0):
    steps = by_chain * np.arange(4)[:, None] + by_draw * np.linspace(0, 1, 400)
    return steps + np.random.default_rng(1).normal(size=SHAPE)


def test_good_chains_get_no_warning_and_their_agreement_is_shown(made_up):
    fit = made_up()
    assert fit.problems() == []
    assert fit.agreement == pytest.approx((1, 1))
    assert "The groups hold, and the predictive density holds" in fit.summary().notes[0]


def test_a_warning_says_what_holds_and_fits_its_remedy_to_the_cause(made_up):
    slow_k = np.rint(noise(0.4) + 9).astype(int)
    (text,) = made_up(num_clusters=slow_k).problems()
    assert "groups hold, and the predictive density holds" in text
    assert "Do not rely on the posterior of num_clusters. The chains move slowly" in text
    assert (
        "still drifting from their starts; use num_warmup=1_000"
        in (made_up(log_joint=noise(by_draw=5)).problems()[0])
    )
    (text,) = made_up([CLUMP > 0, CLUMP > 1] * 2, log_joint=noise(9)).problems()
    assert "groups are unsettled, and the predictive density is unsettled" in text
    assert "different modes" in text
    assert "Run longer" not in text


@pytest.mark.parametrize("modes", [(0, 1, 0, 1), (0, 0, 1, 1)])
def test_modes_with_equal_scalars_are_found(made_up, modes):
    (text,) = made_up([mode < CLUMP for mode in modes]).problems()
    assert "although every R-hat is low. The groups are unsettled" in text


def test_what_never_varied_is_no_evidence(made_up):
    still = {"num_clusters": np.full(SHAPE, 3), "log_joint": np.zeros(SHAPE)}
    (text,) = made_up(method="slice", **still).problems()
    assert "no evidence of convergence" in text
    fit = made_up(**still)
    assert fit.problems() == []
    assert "K was 3 in every draw" in " ".join(fit.summary().notes)
    assert fit.summary().table["mcse"].isna().all()
    assert not Length(target_ess=400).is_met_by(fit)
    assert np.isnan(dpjax.Sweep(np.array([1.0, 2.0]), (fit, fit)).evidence().mcse).all()


def test_the_default_length_follows_the_diagnostics_within_its_budget(made_up):
    default = collapsed_length(4, 4e4)  # 1,000 draws as a rule, and 10,000 sweeps at most
    length, good = Length().completed(default), made_up()
    still, slow = made_up(num_clusters=np.full(SHAPE, 3)), made_up(log_joint=noise(0.4))
    stuck = made_up(log_joint=noise(9))

    def steps(*fits, length=length):
        found = [length.num_samples]
        while more := length.longer(found[-1], fits):
            found.append(more)
        return found

    assert steps(good) == [250]
    assert steps(still) == steps(stuck) == [250, 500, 1_000]
    assert steps(slow) == [250, 500, 1_000, 2_000, 4_000, 8_000, 9_800]
    assert steps(good, good) == [250, 1_000]
    assert steps(slow, good, good, good) == [250, 1_000, 2_000]
    assert steps(slow, length=Length(num_chains=40).completed(default))[-1] == 1_000
    assert steps(stuck, length=Length(max_samples=3_000).completed(default))[-1] == 3_000
    assert steps(slow, length=Length(num_samples=300).completed(default)) == [300]


def test_a_default_fit_stops_early_with_the_draws_of_a_longer_one(key):
    data, family = reference_model("galaxies")
    short, long = (dpjax.fit_mixture(key, data, family=family, num_samples=n) for n in (None, 600))
    assert short.samples["labels"].shape[1] == 250
    np.testing.assert_array_equal(short.samples["labels"], long.samples["labels"][:, :250])


@unconverged
@pytest.mark.slow
def test_a_stubborn_fit_goes_on_alone_but_not_among_many(key, monkeypatch):
    monkeypatch.setattr(diagnostics, "rhat_and_ess", lambda draws: (1.0, draws.shape[1] / 5))
    data, family = reference_model("galaxies")
    alone = dpjax.fit_mixture(key, data, family=family, num_chains=2)
    assert alone.samples["num_clusters"].shape == (2, 2_000)
    fits = dpjax.fit_mixtures(key, [data, data[:70]], family=family, num_chains=2)
    assert fits.samples["num_clusters"].shape == (2, 2, 1_000)
