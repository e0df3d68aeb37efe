"""Partial pooling of conversion delays among the ad lines that share an attribute value.

Each value, or category, has a latent delay, and most of its ad lines have a delay near that one.
Marginalizing over the latent delay gives both the predictive prior of another ad line, and the
marginal likelihood of the attribute.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import TINY, FloatArray
from app.bandit.models.conversion_delay.distributions import (
    DEFAULT_DELAY_PRIOR,
    FAMILY_INDICES,
    MEAN_DELAY_DAYS,
)


class PoolingKernel(NamedTuple):
    """How closely ad lines' delays follow the latent delay of their category."""

    pooled_fraction: float  # of ad lines that follow it at all
    log_mean_sd: float  # of the log of their mean delays, around the category's
    cross_family_fraction: float  # of pooled ad lines, whose delay may be in another family


POOLING_KERNELS = (PoolingKernel(0.95, 0.2, 0.05), PoolingKernel(0.7, 0.6, 0.5))


class _PoolingResult(NamedTuple):
    log_prior_factors: FloatArray  # (categories, delays) for the prior of an ad line in a category
    log_bayes_factors: FloatArray  # (categories,) against independent delays


def fit_log_prior_factors(
    indicators: FloatArray, attribute_names: list[str], prior: FloatArray, likelihoods: FloatArray
) -> FloatArray:
    """Return the `log_prior_factors` (categories, delays) of a ConversionDelayModel.

    Attributes are weighted by their marginal likelihood, so two redundant attributes count once.

    Args:
        indicators: (L, categories) 1 where the ad line is in the category.
        attribute_names: The attribute of each category.
        prior: (L, delays) each ad line's prior before pooling.
        likelihoods: (L, delays) each ad line's likelihoods.
    """
    likelihood_ratios = likelihoods / (prior * likelihoods).sum(axis=1, keepdims=True)
    category_prior = normalize_rows(indicators.T @ prior + TINY)
    results = [
        _compute_pooled_prior(indicators, category_prior, likelihood_ratios, kernel)
        for kernel in POOLING_KERNELS
    ]
    _, attribute_index = np.unique(attribute_names, return_inverse=True)
    log_evidence = np.array(
        [np.bincount(attribute_index, result.log_bayes_factors) for result in results]
    )
    # The final 0 is the null hypothesis that no attribute is informative.
    log_total = np.logaddexp.reduce([*log_evidence.ravel(), 0.0])
    probabilities = np.exp(log_evidence - log_total)[:, attribute_index, None]
    log_factors: FloatArray = (
        probabilities * [result.log_prior_factors for result in results]
    ).sum(axis=0)
    return log_factors


def normalize_rows(weights: FloatArray) -> FloatArray:
    """Return `weights` scaled so that each row sums to 1."""
    return weights / weights.sum(axis=1, keepdims=True)


def _compute_pooled_prior(
    indicators: FloatArray,
    category_prior: FloatArray,
    likelihood_ratios: FloatArray,
    kernel: PoolingKernel,
) -> _PoolingResult:
    """Return each category's prior factors and Bayes factor under one pooling `kernel`."""
    transition, pooled_fraction = _build_transition_matrix(kernel), kernel.pooled_fraction
    log_ratios = indicators.T @ np.log(
        pooled_fraction * likelihood_ratios @ transition.T + 1 - pooled_fraction
    )
    # Each ad line's posterior multiplies in its likelihood again, so one ad line's share of the
    # category's log likelihood is left out.
    leave_one_out_factor = 1 - 1 / np.maximum(indicators.sum(axis=0), 1.0)[:, None]
    log_weights = leave_one_out_factor * (log_ratios - log_ratios.max(axis=1, keepdims=True))
    predictive_ratio = (
        normalize_rows(category_prior * np.exp(log_weights))
        @ transition
        / (category_prior @ transition)
    )
    return _PoolingResult(
        log_prior_factors=np.log(pooled_fraction * predictive_ratio + 1 - pooled_fraction),
        log_bayes_factors=np.logaddexp.reduce(np.log(category_prior) + log_ratios, axis=1),
    )


@cache
def _build_transition_matrix(kernel: PoolingKernel) -> FloatArray:
    """Return the probability of a pooled ad line's delay (column) given its category's (row)."""
    log_means = np.log(MEAN_DELAY_DAYS + 0.5)
    weights = DEFAULT_DELAY_PRIOR * np.exp(
        -(((log_means[:, None] - log_means) / kernel.log_mean_sd) ** 2) / 2
    )
    same_family = normalize_rows(weights * (FAMILY_INDICES[:, None] == FAMILY_INDICES))
    cross_fraction = kernel.cross_family_fraction
    return (1 - cross_fraction) * same_family + cross_fraction * normalize_rows(weights)
