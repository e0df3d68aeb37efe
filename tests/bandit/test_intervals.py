"""Approximate prediction intervals against exact quantiles, and their coverage."""

import numpy as np
import pytest
from scipy.stats import gamma, nbinom

from app.bandit.models.smooth.intervals import compute_count_intervals

MEANS = np.geomspace(0.02, 3000, 40)[:, None]


def compute_intervals(mean, log_variance, is_integer, event_size=1.0):
    log_variances = np.full(mean.shape, log_variance)
    return compute_count_intervals(mean, log_variances, np.array(event_size), np.array(is_integer))


@pytest.mark.parametrize("log_variance", [0.01, 0.1, 0.6])
def test_count_interval_matches_negative_binomial_quantiles(log_variance):
    intervals = compute_intervals(MEANS, log_variance, is_integer=True)
    size = 1 / np.expm1(log_variance)
    expected_low, expected_high = (
        nbinom.ppf(probability, size, size / (size + MEANS)) for probability in (0.1, 0.9)
    )
    tolerance = 0.75 + 0.02 * MEANS
    assert (np.abs(intervals.low - expected_low) <= tolerance).all()
    assert (np.abs(intervals.high - expected_high) <= tolerance).all()


def test_revenue_interval_of_many_orders_matches_gamma_quantiles():
    mean = MEANS[MEANS > 20][:, None]
    intervals = compute_intervals(mean, 0.1, is_integer=False)
    shape, scale = mean**2 / intervals.variance, intervals.variance / mean
    for probability, actual in ((0.1, intervals.low), (0.9, intervals.high)):
        assert actual == pytest.approx(gamma.ppf(probability, shape, scale=scale), rel=0.01)


@pytest.mark.parametrize("mean", [0.1, 0.7, 3, 50])
@pytest.mark.parametrize("is_integer", [True, False])
def test_coverage_is_80_percent_unless_forecast_is_biased(mean, is_integer):
    rng, means = np.random.default_rng(0), np.full((20_000, 1), float(mean))
    rewards = rng.poisson(means * rng.gamma(10, 0.1, means.shape)).astype(float)
    event_size = 1.0
    if not is_integer:  # revenue from orders of unequal size
        rewards, event_size = rng.gamma(2.5 * rewards, 1 / 2.5), 1.4

    def compute_mean_coverage(bias_factor):
        intervals = compute_intervals(bias_factor * means, np.log1p(0.1), is_integer, event_size)
        return intervals.compute_coverage(rewards).mean()

    assert compute_mean_coverage(bias_factor=1) == pytest.approx(0.8, abs=0.015)
    # Zero is likely under any small forecast, so a small mean needs a larger bias to be detected.
    assert compute_mean_coverage(bias_factor=2 + 8 / mean) < 0.6
