"""The reward per unit of spend of a campaign that has no observations yet.

The model is a Student's t regression of campaigns' log rates on their currency and attributes. It
scales only forecasts: a factor common to all of a campaign's ad lines does not change its
allocation.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.bandit.arrays import FloatArray
from app.bandit.models.regression import (
    GaussianLikelihood,
    WeightDistribution,
    build_weight_prior,
    compute_weight_posterior,
)

# Prior variances, on the scale of the log rate.
CURRENCY_VARIANCE = 2.0**2
ATTRIBUTE_VARIANCE = 0.3**2
CAMPAIGN_VARIANCE = 0.6**2
PRIOR_CAMPAIGN_COUNT = 4  # CAMPAIGN_VARIANCE counts as this many campaigns
DEGREES_OF_FREEDOM = 4  # of Student's t
IRLS_ITERATIONS = 4  # of iteratively reweighted least squares


@dataclass(frozen=True)
class ColdStartModel:
    """The regression of a campaign's log reward per unit of spend."""

    currencies: Sequence[str]
    weights: WeightDistribution  # one per encoded attribute column, then one per currency
    residual_variance: float

    def predict(
        self, encoded: FloatArray, currencies: Sequence[str]
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mean (C,) and variance (C,) of the log reward per unit of spend.

        Each row of `encoded` is the mean of the encoded attributes of one campaign's ad lines.
        """
        design = _build_design_matrix(encoded, currencies, self.currencies)
        is_unseen_currency = np.array([currency not in self.currencies for currency in currencies])
        variance = (
            ((design @ self.weights.cov_root) ** 2).sum(axis=1)
            + self.residual_variance
            + is_unseen_currency * CURRENCY_VARIANCE
        )
        return design @ self.weights.mean, variance

    def estimate_total_effect(
        self, attribute_change: FloatArray, mean: float, variance: float
    ) -> tuple[float, float]:
        """Return the mean and variance of the effect of a change in encoded attributes.

        `mean` and `variance` are the estimate from g. Campaigns' intercepts are net of g, so this
        regression estimates the error of g. The result is at least as precise as either estimate.
        """
        features = np.concatenate([attribute_change, np.zeros(len(self.currencies))])
        correction, correction_variance = self.weights.predict(features)
        gain = variance / (variance + correction_variance) if variance > 0 else 0.0
        return mean + gain * correction, gain * correction_variance


def fit_cold_start_model(
    encoded: FloatArray, currencies: Sequence[str], log_rates: FloatArray
) -> ColdStartModel:
    """Return the regression fitted to `log_rates` (C,), the log rewards per unit of spend.

    Each row of `encoded` is the mean of the encoded attributes of one campaign's ad lines.
    """
    known_currencies = sorted(set(currencies))
    design = _build_design_matrix(encoded, currencies, known_currencies)
    currency_medians = [
        np.median(log_rates[np.array(currencies) == currency]) for currency in known_currencies
    ]
    prior_mean = np.concatenate([np.zeros(encoded.shape[1]), currency_medians])
    prior_variance = np.repeat(
        [ATTRIBUTE_VARIANCE, CURRENCY_VARIANCE], [encoded.shape[1], len(known_currencies)]
    )
    weights, residual_variance = build_weight_prior(prior_mean, prior_variance), CAMPAIGN_VARIANCE
    for _ in range(IRLS_ITERATIONS):
        squared_residuals = (log_rates - design @ weights.mean) ** 2
        robustness_weights = (DEGREES_OF_FREEDOM + 1) / (
            DEGREES_OF_FREEDOM + squared_residuals / residual_variance
        )
        sum_of_squares = (
            robustness_weights @ squared_residuals + PRIOR_CAMPAIGN_COUNT * CAMPAIGN_VARIANCE
        )
        residual_variance = float(sum_of_squares / (len(squared_residuals) + PRIOR_CAMPAIGN_COUNT))
        weighted_design = design.T * robustness_weights / residual_variance
        weights = compute_weight_posterior(
            prior_mean,
            prior_variance,
            GaussianLikelihood(weighted_design @ design, weighted_design @ log_rates),
        )
    return ColdStartModel(known_currencies, weights, residual_variance)


def _build_design_matrix(
    encoded: FloatArray, currencies: Sequence[str], known_currencies: Sequence[str]
) -> FloatArray:
    """Return `encoded` with one indicator column appended for each of `known_currencies`."""
    indicators = np.array(
        [[currency == known for known in known_currencies] for currency in currencies], dtype=float
    )
    return np.hstack([encoded, indicators.reshape(len(currencies), len(known_currencies))])
