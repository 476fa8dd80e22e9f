import exact
import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.special import digamma, gammaln

import dpjax

concentrations, discounts = st.floats(1e-6, 1e6), st.just(0.0) | st.floats(1e-6, 0.95)


@given(concentrations, discounts)
def test_laws_match_enumeration(alpha, sigma):
    every = exact.partitions(5)
    logs = np.array([exact.log_prior(z, alpha, sigma) for z in every])
    ours = [dpjax.partition_log_prob(7 - 2 * z, alpha, discount=sigma) for z in every]
    np.testing.assert_allclose(ours, logs, atol=1e-7)
    pmf = np.bincount(every.max(1) + 1, np.exp(logs))
    np.testing.assert_allclose(dpjax.num_clusters_pmf(alpha, 5, discount=sigma), pmf, rtol=1e-8)


@given(concentrations, discounts, st.integers(0, 300))
def test_moments_match_the_pmf(alpha, sigma, n):
    pmf, k = dpjax.num_clusters_pmf(alpha, n, discount=sigma), np.arange(n + 1)
    assert dpjax.expected_num_clusters(alpha, n, discount=sigma) == pytest.approx(pmf @ k)
    variance = pmf @ (k - pmf @ k) ** 2
    assert dpjax.variance_num_clusters(alpha, n, discount=sigma) == pytest.approx(
        variance, rel=1e-5, abs=1e-9
    )


def test_means_at_a_billion_draws():
    n, alpha = 10**9, np.array([0.01, 25, 1e6])
    np.testing.assert_allclose(
        dpjax.expected_num_clusters(alpha, n), alpha * (digamma(alpha + n) - digamma(alpha))
    )
    growth = np.exp(0.5 * np.log(n) + gammaln(2) - gammaln(2.5))
    assert dpjax.expected_num_clusters(2, n, discount=0.5) == pytest.approx(4 * (growth - 1))


@given(st.floats(1e-3, 1e4), st.just(0.0) | st.floats(0.01, 0.6))
def test_concentration_for_inverts_the_mean(alpha, sigma):
    wanted = dpjax.expected_num_clusters(alpha, 500, discount=sigma)
    assert dpjax.concentration_for(wanted, 500, discount=sigma) == pytest.approx(alpha, rel=1e-5)


def test_truncation_is_the_first_within_the_bound():
    count = dpjax.truncation_for(1.0, 82)
    assert 82 / 2 ** (count - 1) <= 1e-3 < 82 / 2 ** (count - 2)


@pytest.mark.parametrize("wanted", [1, 0.5, 10, 11])
def test_an_unreachable_mean_is_an_error(wanted):
    with pytest.raises(ValueError, match="strictly between"):
        dpjax.concentration_for(wanted, 10)
