"""Partial pooling of conversion delays among ad lines that share an attribute value."""

from itertools import product

import numpy as np
import pytest

from app.bandit.models.conversion_delay import pooling
from app.bandit.models.conversion_delay.distributions import DEFAULT_DELAY_PRIOR, MEAN_DELAY_DAYS
from app.bandit.models.conversion_delay.pooling import fit_log_prior_factors, normalize_rows

AD_LINE_COUNT = 40
ATTRIBUTE_NAMES = ["channel", "channel", "audience", "audience"]  # one per column of INDICATORS
PRIOR = np.tile(DEFAULT_DELAY_PRIOR, (AD_LINE_COUNT, 1))
IS_VIDEO, IS_BROAD = np.arange(AD_LINE_COUNT) % 2 == 1, np.arange(AD_LINE_COUNT) % 4 < 2
INDICATORS = np.column_stack([~IS_VIDEO, IS_VIDEO, ~IS_BROAD, IS_BROAD]).astype(float)


def make_likelihoods(delay_days, sd):
    """Return likelihoods that peak at each ad line's `delay_days`, with `sd` on the log scale."""
    log_ratios = np.log((MEAN_DELAY_DAYS + 0.5) / (delay_days[:, None] + 0.5))
    return np.exp(-((log_ratios / sd) ** 2) / 2)


def compute_prior_mean_delays(log_factors, indicators=INDICATORS):
    return normalize_rows(DEFAULT_DELAY_PRIOR * np.exp(indicators @ log_factors)) @ MEAN_DELAY_DAYS


def test_weak_likelihoods_accumulate_on_explanatory_attribute():
    likelihoods = make_likelihoods(np.where(IS_VIDEO, 10.0, 1.0), sd=2.0)
    log_factors = fit_log_prior_factors(INDICATORS, ATTRIBUTE_NAMES, PRIOR, likelihoods)
    delays = compute_prior_mean_delays(log_factors)
    assert delays[IS_VIDEO] == pytest.approx(10, rel=0.25)  # the default prior's mean is about 2
    assert delays[~IS_VIDEO] == pytest.approx(1, abs=0.5)
    channel_factors, audience_factors = log_factors[:2], log_factors[2:]
    assert np.abs(audience_factors).max() < np.abs(channel_factors).max() / 20


def test_redundant_attributes_count_once():
    likelihoods = make_likelihoods(np.where(IS_VIDEO, 10.0, 1.0), sd=2.0)

    def fit_mean_delays(indicators, attribute_names):
        log_factors = fit_log_prior_factors(indicators, attribute_names, PRIOR, likelihoods)
        return compute_prior_mean_delays(log_factors, indicators)

    expected = fit_mean_delays(INDICATORS[:, :2], ATTRIBUTE_NAMES[:2])
    actual = fit_mean_delays(INDICATORS[:, [0, 1, 0, 1]], ATTRIBUTE_NAMES)
    assert actual == pytest.approx(expected, rel=1e-3)


def test_flat_likelihoods_leave_prior_unchanged():
    log_factors = fit_log_prior_factors(INDICATORS, ATTRIBUTE_NAMES, PRIOR, np.ones_like(PRIOR))
    assert log_factors == pytest.approx(0, abs=1e-9)


def test_only_ad_line_in_category_does_not_change_its_own_prior():
    likelihoods = make_likelihoods(np.array([10.0]), sd=0.3)
    log_factors = fit_log_prior_factors(np.ones((1, 1)), ["any"], PRIOR[:1], likelihoods)
    assert log_factors == pytest.approx(0, abs=1e-9)


def test_bayes_factor_matches_explicit_sum_over_latent_delays():
    kernel = pooling.POOLING_KERNELS[0]
    likelihoods = make_likelihoods(np.array([3.0, 6.0]), sd=0.5)
    independent_evidence = (likelihoods @ DEFAULT_DELAY_PRIOR).prod()
    pooled_evidence = 0.0
    for latent_probability, pooled_prior in zip(
        DEFAULT_DELAY_PRIOR, pooling._build_transition_matrix(kernel), strict=True
    ):
        mixture = [
            (kernel.pooled_fraction, pooled_prior),
            (1 - kernel.pooled_fraction, DEFAULT_DELAY_PRIOR),
        ]
        for (first_weight, first_prior), (second_weight, second_prior) in product(mixture, mixture):
            probability = latent_probability * first_weight * second_weight
            pooled_evidence += (
                probability * (first_prior @ likelihoods[0]) * (second_prior @ likelihoods[1])
            )

    likelihood_ratios = likelihoods / (likelihoods @ DEFAULT_DELAY_PRIOR)[:, None]
    actual = pooling._compute_pooled_prior(
        np.ones((2, 1)), DEFAULT_DELAY_PRIOR[None], likelihood_ratios, kernel
    )
    assert np.exp(actual.log_bayes_factors) == pytest.approx(pooled_evidence / independent_evidence)
