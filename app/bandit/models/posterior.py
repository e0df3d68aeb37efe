"""The posterior interface that both models implement, and its adjustment for promotions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from app.bandit.arrays import FloatArray
from app.bandit.models.delivery.model import SpendForecast
from app.bandit.preprocessing.history import History

ResponseFunction = Callable[[slice, FloatArray], FloatArray]
"""Maps a slice of K ad lines and their budgets (K, J) to expected rewards (K, J)."""


@dataclass(frozen=True)
class PredictionIntervals:
    """Expected rewards for one day, each with an 80% prediction interval."""

    mean: FloatArray
    low: FloatArray
    high: FloatArray

    def compute_coverage(self, actual: FloatArray) -> FloatArray:
        """Return the coverage of each `actual` reward: 1 inside its interval and 0 outside."""
        return ((self.low <= actual) & (actual <= self.high)).astype(float)


@dataclass(frozen=True)
class RewardPrediction:
    """Predicted rewards of ad lines, and of their campaigns' totals."""

    ad_lines: PredictionIntervals  # (L, J)
    campaigns: PredictionIntervals  # (C, J); column j assumes that every ad line gets its budget j


class Posterior(Protocol):
    """The posterior of a batch of campaigns, each for one forecast day."""

    @property
    def spend_forecast(self) -> SpendForecast:
        """Each ad line's expected spend as a function of its budget."""

    def sample_response_curves(self, seeds: Sequence[int], exploration: float) -> ResponseFunction:
        """Return a Thompson sample: first of g, then of the random effects given g.

        `seeds` has one seed per campaign. `exploration` multiplies the standard deviation of both
        steps, so 0 gives the posterior mean.
        """

    @property
    def weekday_multipliers(self) -> FloatArray:
        """A budget's reward (L, 7) on the forecast day and the next six, relative to the first."""

    def predict_mean(self, ad_line_slice: slice, budgets: FloatArray) -> FloatArray:
        """Return the expected rewards (K, J) at `budgets` (K, J), without intervals."""

    def predict(self, budgets: FloatArray) -> RewardPrediction:
        """Return the final rewards at `budgets` (L, J), under the full posterior."""


@dataclass(frozen=True)
class PromotionAdjustedPosterior:
    """A posterior whose rewards are scaled by the multiplier of the forecast day's promotion.

    Intervals widen in proportion. That is more than a count's interval would, which allows for the
    uncertainty of the multiplier itself.
    """

    base_posterior: Posterior
    history: History
    promotion_multiplier: FloatArray  # (L, 1)

    @property
    def spend_forecast(self) -> SpendForecast:
        return self.base_posterior.spend_forecast

    @property
    def weekday_multipliers(self) -> FloatArray:
        return self.base_posterior.weekday_multipliers

    def sample_response_curves(self, seeds: Sequence[int], exploration: float) -> ResponseFunction:
        """Return the base posterior's sample, scaled by the multiplier."""
        base_curves = self.base_posterior.sample_response_curves(seeds, exploration)
        return lambda ad_line_slice, budgets: (
            self.promotion_multiplier[ad_line_slice] * base_curves(ad_line_slice, budgets)
        )

    def predict_mean(self, ad_line_slice: slice, budgets: FloatArray) -> FloatArray:
        """Return the base posterior's expected rewards (K, J), scaled by the multiplier."""
        base_mean = self.base_posterior.predict_mean(ad_line_slice, budgets)
        return self.promotion_multiplier[ad_line_slice] * base_mean

    def predict(self, budgets: FloatArray) -> RewardPrediction:
        """Return the base posterior's prediction at `budgets` (L, J), scaled by the multiplier."""
        base, sum_by_campaign = self.base_posterior.predict(budgets), self.history.sum_by_campaign
        ad_lines, campaigns = base.ad_lines, base.campaigns
        abs_mean = np.abs(ad_lines.mean)
        # A campaign's interval widens by its ad lines' multipliers, weighted by their rewards.
        width_factor = np.divide(
            sum_by_campaign(self.promotion_multiplier * abs_mean),
            sum_by_campaign(abs_mean),
            out=np.ones_like(campaigns.mean),
            where=sum_by_campaign(abs_mean) > 0,
        )
        mean = campaigns.mean + sum_by_campaign((self.promotion_multiplier - 1) * ad_lines.mean)
        low, high = (
            mean + width_factor * (bound - campaigns.mean)
            for bound in (campaigns.low, campaigns.high)
        )
        return RewardPrediction(
            ad_lines=PredictionIntervals(
                self.promotion_multiplier * ad_lines.mean,
                self.promotion_multiplier * ad_lines.low,
                self.promotion_multiplier * ad_lines.high,
            ),
            campaigns=PredictionIntervals(mean, low, high),
        )
