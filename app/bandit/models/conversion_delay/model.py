"""The learned prior over conversion delays, and the maturity ratios and estimates that it gives."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import FloatArray
from app.bandit.models.conversion_delay.distributions import (
    CARRY_OVER_KERNELS,
    CLICK_DATED_SLICE,
    DEFAULT_DELAY_PRIOR,
    DELAY_CDFS,
    MEAN_DELAY_DAYS,
    PURCHASE_DATED_ODDS_RATIO,
    PURCHASE_DATED_SLICE,
    compute_configured_delay_prior,
)
from app.bandit.models.conversion_delay.likelihood import (
    DelayLikelihood,
    compute_carry_over_traffic,
)
from app.bandit.models.conversion_delay.pooling import fit_log_prior_factors, normalize_rows
from app.bandit.preprocessing.attribute_encoding import AttributeEncoder, fit_attribute_encoder
from app.bandit.preprocessing.history import History

INTERCEPT_ATTRIBUTE = ""  # the attribute name of the category that every ad line has


class DelayEstimates(NamedTuple):
    """Posterior means of each ad line's conversion delay."""

    mean_days: FloatArray  # (L,) from a click to its result
    maturity_by_age: FloatArray  # (L, ages) the fraction of a day's reward reported by each age
    purchase_dated_probability: FloatArray  # (L,) that results are dated by the purchase


@dataclass(frozen=True)
class ConversionDelayModel:
    """A prior over delays: the default prior, times a factor for each category of the ad line."""

    encoder: AttributeEncoder
    log_prior_factors: FloatArray  # (categories, delays); the last row applies to every ad line

    def compute_maturity_ratio(self, likelihood: DelayLikelihood) -> FloatArray:
        """Return each observation's expected reported reward over its final reward (L, W)."""
        history, traffic = likelihood.history, likelihood.traffic
        posterior = self._compute_posterior(likelihood)
        click_dated_ratio = np.take_along_axis(
            posterior[:, CLICK_DATED_SLICE] @ DELAY_CDFS, history.age, axis=1
        )
        kernel_probabilities = np.ascontiguousarray(posterior[:, PURCHASE_DATED_SLICE])
        carried_traffic = compute_carry_over_traffic(
            traffic, kernel_probabilities, likelihood.may_have_earlier_traffic, CARRY_OVER_KERNELS
        )
        # A day without traffic gets a ratio of 1.
        return (
            np.divide(carried_traffic, traffic, out=1 - click_dated_ratio, where=traffic > 0)
            + click_dated_ratio
        )

    def estimate_delays(self, likelihood: DelayLikelihood) -> DelayEstimates:
        """Return the delay estimates of the ad lines in `likelihood`."""
        posterior = self._compute_posterior(likelihood)
        purchase_dated = posterior[:, PURCHASE_DATED_SLICE].sum(axis=1)
        maturity_by_age = posterior[:, CLICK_DATED_SLICE] @ DELAY_CDFS + purchase_dated[:, None]
        return DelayEstimates(posterior @ MEAN_DELAY_DAYS, maturity_by_age, purchase_dated)

    def _compute_posterior(self, likelihood: DelayLikelihood) -> FloatArray:
        """Return the posterior probabilities (L, delays)."""
        history = likelihood.history
        prior = _compute_ad_line_priors(
            history, _encode_categories(self.encoder, history) @ self.log_prior_factors
        )
        return normalize_rows(prior * likelihood.compute_likelihoods())


def build_default_delay_model() -> ConversionDelayModel:
    """Return the model whose prior does not depend on attributes."""
    return ConversionDelayModel(fit_attribute_encoder([]), np.zeros((1, len(DEFAULT_DELAY_PRIOR))))


def fit_delay_model(likelihood: DelayLikelihood) -> ConversionDelayModel:
    """Return a model fitted to those ad lines of `likelihood` that have no configured delay."""
    history = likelihood.history
    encoder = fit_attribute_encoder(history.attributes)
    indicators = (
        _encode_categories(encoder, history)
        * np.isnan(history.ad_line_metadata["delay_days"])[:, None]
    )
    attribute_names = [*(name for name, _ in encoder.categories), INTERCEPT_ATTRIBUTE]
    prior = _compute_ad_line_priors(history, np.zeros((len(indicators), len(DEFAULT_DELAY_PRIOR))))
    return ConversionDelayModel(
        encoder,
        fit_log_prior_factors(indicators, attribute_names, prior, likelihood.compute_likelihoods()),
    )


def _encode_categories(encoder: AttributeEncoder, history: History) -> FloatArray:
    """Return the ad lines' category indicators (L, categories), whose last column is all ones."""
    encoded, _ = encoder.encode_attributes(history.attributes)
    return np.column_stack([encoded[:, : len(encoder.categories)], np.ones(len(encoded))])


def _compute_ad_line_priors(history: History, log_factors: FloatArray) -> FloatArray:
    """Return the priors (L, delays). A configured delay overrides `log_factors` (L, delays)."""
    metadata = history.ad_line_metadata
    prior = DEFAULT_DELAY_PRIOR * np.exp(log_factors)
    is_configured = ~np.isnan(metadata["delay_days"])
    prior[is_configured] = compute_configured_delay_prior(metadata["delay_days"][is_configured])
    prior[metadata["is_dated_by_purchase"], PURCHASE_DATED_SLICE] *= PURCHASE_DATED_ODDS_RATIO
    return normalize_rows(prior)
