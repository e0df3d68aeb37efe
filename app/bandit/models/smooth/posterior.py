"""Thompson samples and reward forecasts from the smooth model.

Response curves for counts are constrained to be zero at zero spend, to be increasing, and to have
a bounded elasticity.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import ALL_AD_LINES, TINY, BoolArray, FloatArray, IntArray, StructuredArray
from app.bandit.models.delivery.model import SpendForecast
from app.bandit.models.posterior import ResponseFunction, RewardPrediction
from app.bandit.models.smooth import intervals
from app.bandit.models.smooth.response_model import LatentForecast
from app.bandit.models.smooth.specification import Covariates, compute_spend_basis
from app.bandit.preprocessing.history import History
from app.bandit.preprocessing.scales import DEFAULT_ELASTICITY, CampaignScales
from app.jit import compile_inline, compile_jit

MIN_ELASTICITY = 0.02
# Less than 1, because a linear curve with the smallest advantage would win the whole budget.
MAX_SAMPLE_ELASTICITY = 0.95
MAX_FORECAST_ELASTICITY = 1.0
# Subtracted from sampled slopes of conversions and revenue. It favors small ad lines, which have
# too few results to correct a random underestimate.
SAMPLE_ELASTICITY_PENALTY = 0.04
# If the baseline curve's elasticity at low spend exceeds the first value, curves may be S-shaped.
# That elasticity, up to the second value, then replaces the maximum elasticity.
S_CURVE_ELASTICITY_RANGE = (1.25, 2.0)
MIN_CURVATURE = 1e-6
PIVOT_HALF_LIFE_DAYS = 5.0  # of the weights in the mean spend that defines `pivot_z`
SATURATION_SPEND_RATIO = 2.0  # `saturation_z` is at this multiple of the highest observed spend
ELASTICITY_DECAY_SCALE = 2.0  # beyond `saturation_z`, elasticity decays over this much log spend

# The position of an ad line's curve on the spend axis.
CURVE_ANCHOR_DTYPE = np.dtype(
    [
        ("typical_spend", float),  # z = log(spend / typical_spend)
        ("pivot_z", float),  # the z of the ad line's recent spend
        ("saturation_z", float),  # the z beyond which elasticity decays; infinite without spend
    ]
)


class ConstrainedCurve(NamedTuple):
    """A log response curve that is extrapolated linearly below `min_z` and above `max_z`."""

    slope: float
    curvature: float
    min_z: float  # where the elasticity is `max_elasticity`
    max_z: float  # where the elasticity is MIN_ELASTICITY
    max_elasticity: float


class CurveParameters(NamedTuple):
    """The coefficients w of every curve, and the bound on elasticity to evaluate them with."""

    coefficients: FloatArray  # (L, 3)
    max_elasticity: float


class _CapAdjustedRewards(NamedTuple):
    """The rewards of budgets that a spend cap may leave partly unspent."""

    mean: FloatArray  # (K, J) over the posterior of the cap
    uncapped: FloatArray  # (K, J)
    capped: FloatArray  # (K, J, cap quantiles)


@dataclass(frozen=True)
class SmoothPosterior:
    """The `Posterior` of a batch of campaigns under the smooth model."""

    covariates: Covariates
    scales: CampaignScales  # includes the cold-start predictions, unlike `covariates.scales`
    latent_forecast: LatentForecast
    spend_forecast: SpendForecast
    dispersion: float
    low_spend_elasticity: float  # of the baseline curve, far below the typical spend

    @property
    def history(self) -> History:
        return self.covariates.history

    def sample_response_curves(self, seeds: Sequence[int], exploration: float) -> ResponseFunction:
        """Return a Thompson sample as a function from budgets to rewards; one seed per campaign."""
        coefficients = self.latent_forecast.curves.sample_coefficients(
            self.history, seeds, exploration
        )
        if exploration and self.scales.objective.has_conversion_delay:
            coefficients[:, 1] -= SAMPLE_ELASTICITY_PENALTY
        curves = CurveParameters(coefficients, MAX_SAMPLE_ELASTICITY)
        return lambda ad_line_slice, budgets: (
            self._compute_cap_adjusted_rewards(curves, ad_line_slice, budgets).mean
        )

    @cached_property
    def weekday_multipliers(self) -> FloatArray:
        """The multipliers (L, 7) from the weekday effects on demand and, for counts, on reward."""
        demand_effect = self._demand_elasticity * self.spend_forecast.weekday_offsets
        return np.exp(
            demand_effect
            + self.latent_forecast.weekday_offsets[self.history.campaign_index]
            * self.scales.objective.is_additive
        )

    def predict_mean(self, ad_line_slice: slice, budgets: FloatArray) -> FloatArray:
        """Return the expected rewards (K, J) at `budgets` (K, J)."""
        medians = self._compute_cap_adjusted_rewards(self._mean_curves, ad_line_slice, budgets).mean
        if not self.scales.objective.is_additive:
            return medians
        log_variance = self._compute_ad_line_variance(
            ad_line_slice, self._compute_basis(ad_line_slice, budgets)
        )
        return medians * intervals.compute_mean_to_median_ratio(log_variance)

    def predict(
        self, budgets: FloatArray, maturity_ratio: FloatArray | float = 1.0
    ) -> RewardPrediction:
        """Return the rewards at `budgets` (L, J), with their intervals.

        They are final rewards, unless `maturity_ratio` (L, 1) gives the fraction reported so far.
        """
        history = self.history
        rewards = self._compute_cap_adjusted_rewards(self._mean_curves, ALL_AD_LINES, budgets)
        ad_line_medians, campaign_medians = rewards.mean, history.sum_by_campaign(rewards.mean)
        ad_line_variance, campaign_variance = self._compute_reward_variances(budgets, rewards)
        delivery_variance = self._compute_delivery_variance(rewards)
        campaign_variance += history.sum_by_campaign(delivery_variance)
        if not self.scales.objective.is_additive:
            return RewardPrediction(
                ad_lines=intervals.compute_normal_intervals(
                    ad_line_medians, ad_line_variance + delivery_variance
                ),
                campaigns=intervals.compute_normal_intervals(campaign_medians, campaign_variance),
            )
        mean_to_median = intervals.compute_mean_to_median_ratio(
            ad_line_variance / (ad_line_medians**2 + TINY)
        )
        means = maturity_ratio * ad_line_medians * mean_to_median
        ad_line_log_variance = (ad_line_variance + delivery_variance) / (ad_line_medians**2 + TINY)
        campaign_log_variance = campaign_variance / (campaign_medians**2 + TINY)
        event_size = self.scales.reward_unit[:, None] * self.dispersion
        is_integer = self._has_integer_rewards
        return RewardPrediction(
            ad_lines=intervals.compute_count_intervals(
                means,
                ad_line_log_variance,
                event_size[history.campaign_index],
                is_integer[history.campaign_index],
            ),
            campaigns=intervals.compute_count_intervals(
                history.sum_by_campaign(means), campaign_log_variance, event_size, is_integer
            ),
        )

    def evaluate_at_baseline_demand(
        self, curves: CurveParameters, ad_line_indices: slice | IntArray, spend: FloatArray
    ) -> FloatArray:
        """Return the rewards (K, J) that `curves` give for `spend` (K, J) at normal demand."""
        scales, campaign_index = self.scales, self.history.campaign_index[ad_line_indices, None]
        if scales.objective.is_additive:
            max_elasticity = curves.max_elasticity
            if self.low_spend_elasticity > S_CURVE_ELASTICITY_RANGE[0]:
                max_elasticity = min(self.low_spend_elasticity, S_CURVE_ELASTICITY_RANGE[1])
            spend = np.ascontiguousarray(spend, dtype=np.float64)
            relative_rewards = evaluate_count_curves(
                curves.coefficients[ad_line_indices],
                self._curve_anchors[ad_line_indices],
                spend,
                max_elasticity,
            )
            return np.exp(scales.reward_center[campaign_index]) * relative_rewards
        relative_spend = spend / scales.typical_spend[campaign_index]
        z, curvature_basis = compute_spend_basis(relative_spend, scales.objective)
        intercept, slope, curvature = curves.coefficients[ad_line_indices].T[..., None]
        predictor = intercept + slope * z + curvature * curvature_basis
        score_at_typical_spend = (
            scales.reward_center[campaign_index] + scales.reward_unit[campaign_index] * predictor
        )
        return relative_spend**DEFAULT_ELASTICITY * score_at_typical_spend

    @cached_property
    def _has_integer_rewards(self) -> BoolArray:
        """Whether each campaign's rewards (C, 1) are whole counts."""
        has_fractions = self.history.sum_by_campaign(self.history.reward % 1 > 0).sum(axis=1) > 0
        return ~(has_fractions | self.scales.objective.has_order_values)[:, None]

    @cached_property
    def _mean_curves(self) -> CurveParameters:
        """The posterior mean of the curves, with the day effect added to the intercept."""
        coefficients = self.latent_forecast.curves.mean.copy()
        coefficients[:, 0] += self.latent_forecast.day_mean[self.history.campaign_index]
        return CurveParameters(coefficients, MAX_FORECAST_ELASTICITY)

    @property
    def _demand_elasticity(self) -> float:
        """The approximate elasticity of reward with respect to demand, at a fixed budget."""
        return DEFAULT_ELASTICITY + (1 - DEFAULT_ELASTICITY) * self.covariates.demand_exponent

    @cached_property
    def _curve_covariances(self) -> FloatArray:
        """The covariance (L, 3, 3) of each curve, including the forecast day's effect and noise."""
        curves = self.latent_forecast.curves
        covariances: FloatArray = (
            curves.campaign_loadings @ curves.campaign_loadings.mT
            + curves.ad_line_loadings @ curves.ad_line_loadings.mT
        )
        covariances[:, 0, 0] += (
            self.latent_forecast.ad_line_day_variance
            + self.latent_forecast.day_variance[self.history.campaign_index]
        )
        return covariances

    @cached_property
    def _curve_anchors(self) -> StructuredArray:
        """Each ad line's record (L,) of CURVE_ANCHOR_DTYPE."""
        history = self.history
        spend = np.where(history.is_partial, 0.0, np.nan_to_num(self.covariates.relative_spend))
        recency = 0.5 ** (np.arange(history.day_count)[::-1] / PIVOT_HALF_LIFE_DAYS)
        max_spend = spend.max(axis=1)
        anchors = np.empty(len(spend), CURVE_ANCHOR_DTYPE)
        anchors["typical_spend"] = self.scales.typical_spend[history.campaign_index]
        anchors["pivot_z"] = np.log((spend @ recency + 1e-30) / ((spend > 0) @ recency + 1e-30))
        anchors["saturation_z"] = np.log(
            np.where(max_spend > 0, SATURATION_SPEND_RATIO * max_spend, np.inf)
        )
        return anchors

    def _compute_reward_variances(
        self, budgets: FloatArray, rewards: _CapAdjustedRewards
    ) -> tuple[FloatArray, FloatArray]:
        """Return the variances of the expected rewards of ad lines (L, J) and campaigns (C, J).

        They use the delta method, and treat spend as known.
        """
        sum_by_campaign, forecast = self.history.sum_by_campaign, self.latent_forecast
        # The derivative of the reward with respect to the linear predictor.
        sensitivity = rewards.mean
        if not self.scales.objective.is_additive:
            sensitivity = self._compute_relative_spend(ALL_AD_LINES, budgets) ** DEFAULT_ELASTICITY
            sensitivity *= self.scales.reward_unit[self.history.campaign_index, None]
        gradient = self._compute_basis(ALL_AD_LINES, budgets) * sensitivity[..., None]

        shared_loadings = sum_by_campaign(gradient @ forecast.curves.campaign_loadings)
        shared_variance = (shared_loadings**2).sum(axis=2)
        independent_variance = ((gradient @ forecast.curves.ad_line_loadings) ** 2).sum(axis=2)
        independent_variance += forecast.ad_line_day_variance[:, None] * sensitivity**2
        day_variance = forecast.day_variance[:, None] * sum_by_campaign(sensitivity) ** 2
        return (
            self._compute_ad_line_variance(ALL_AD_LINES, gradient),
            shared_variance + sum_by_campaign(independent_variance) + day_variance,
        )

    def _compute_ad_line_variance(self, ad_line_slice: slice, basis: FloatArray) -> FloatArray:
        """Return the variance (K, J) of the dot product of `basis` (K, J, 3) and each curve."""
        variance: FloatArray = ((basis @ self._curve_covariances[ad_line_slice]) * basis).sum(
            axis=2
        )
        return variance

    def _compute_basis(self, ad_line_slice: slice, budgets: FloatArray) -> FloatArray:
        """Return (1, z, curvature basis) at `budgets` (K, J), as an array (K, J, 3)."""
        z, curvature_basis = compute_spend_basis(
            self._compute_relative_spend(ad_line_slice, budgets), self.scales.objective
        )
        return np.stack([np.ones_like(z), z, curvature_basis], axis=2)

    def _compute_relative_spend(self, ad_line_slice: slice, budgets: FloatArray) -> FloatArray:
        """Return `budgets` (K, J), limited by the median spend cap, over the typical spend."""
        spend = np.minimum(budgets, self.spend_forecast.spend_cap[ad_line_slice, None])
        return spend / self.scales.typical_spend[self.history.campaign_index[ad_line_slice, None]]

    def _compute_delivery_variance(self, rewards: _CapAdjustedRewards) -> FloatArray:
        """Return the variance (L, J) that uncertain demand and spend caps add to `rewards`."""
        cap_probability = self.spend_forecast.cap_probability[:, None]
        second_moment = (1 - cap_probability) * rewards.uncapped**2
        second_moment += cap_probability * (rewards.capped**2).mean(axis=2)
        second_moment *= 1 + (self._demand_elasticity * self.spend_forecast.demand_sd[:, None]) ** 2
        return np.maximum(second_moment - rewards.mean**2, 0.0)

    def _compute_cap_adjusted_rewards(
        self, curves: CurveParameters, ad_line_slice: slice, budgets: FloatArray
    ) -> _CapAdjustedRewards:
        """Return the rewards at `budgets` (K, J): without a cap, at each cap, and on average."""
        cap_probability = self.spend_forecast.cap_probability[ad_line_slice, None]
        if not cap_probability.any():
            uncapped = self._compute_uncapped_rewards(curves, ad_line_slice, budgets)
            return _CapAdjustedRewards(uncapped, uncapped, uncapped[..., None])
        caps = self.spend_forecast.cap_quantiles[ad_line_slice]
        rewards = self._compute_uncapped_rewards(curves, ad_line_slice, np.hstack([budgets, caps]))
        uncapped = rewards[:, : budgets.shape[1]]
        rewards_at_caps = rewards[:, None, budgets.shape[1] :]
        capped = np.where(budgets[..., None] > caps[:, None], rewards_at_caps, uncapped[..., None])
        mean = (1 - cap_probability) * uncapped + cap_probability * capped.mean(axis=2)
        return _CapAdjustedRewards(mean, uncapped, capped)

    def _compute_uncapped_rewards(
        self, curves: CurveParameters, ad_line_slice: slice, budgets: FloatArray
    ) -> FloatArray:
        """Return the rewards (K, J) of `budgets` at the forecast demand, if no cap binds."""
        log_demand = self.spend_forecast.log_demand[ad_line_slice, None]
        log_market_size = self.covariates.demand_exponent * log_demand
        return np.exp(log_market_size) * self.evaluate_at_baseline_demand(
            curves, ad_line_slice, budgets * np.exp(log_demand - log_market_size)
        )


@compile_jit
def evaluate_count_curves(
    coefficients: FloatArray, anchors: StructuredArray, spend: FloatArray, max_elasticity: float
) -> FloatArray:
    """Return the rewards (K, J), in the campaign's own units, of `spend` (K, J).

    Each curve in `coefficients` (K, 3) is constrained, but keeps its value at the `pivot_z` of its
    record in `anchors` (K,), where it is known most precisely.
    """
    rewards = np.zeros(spend.shape)
    for ad_line in range(len(coefficients)):
        intercept = coefficients[ad_line, 0]
        slope, curvature = coefficients[ad_line, 1], coefficients[ad_line, 2]
        anchor = anchors[ad_line]
        pivot_log_reward = (
            intercept + slope * anchor.pivot_z + curvature * (1 - math.sqrt(1 + anchor.pivot_z**2))
        )
        curve = _build_constrained_curve(slope, curvature, anchor.pivot_z, max_elasticity)
        offset = pivot_log_reward - _compute_log_reward(anchor.pivot_z, curve)
        for column in range(spend.shape[1]):
            if spend[ad_line, column] > 0:
                z = math.log(spend[ad_line, column] / anchor.typical_spend)
                if z > anchor.saturation_z:
                    z = anchor.saturation_z + ELASTICITY_DECAY_SCALE * (
                        1 - math.exp((anchor.saturation_z - z) / ELASTICITY_DECAY_SCALE)
                    )
                rewards[ad_line, column] = math.exp(offset + _compute_log_reward(z, curve))
    return rewards


@compile_inline
def _build_constrained_curve(
    slope: float, curvature: float, pivot_z: float, max_elasticity: float
) -> ConstrainedCurve:
    """Return a concave log curve with elasticity between MIN_ELASTICITY and `max_elasticity`."""
    if curvature < MIN_CURVATURE:  # elasticity would rise with spend, so use the pivot's tangent
        slope -= curvature * pivot_z / math.sqrt(1 + pivot_z * pivot_z)
        curvature = MIN_CURVATURE
    min_z = _solve_z_for_elasticity(max_elasticity, slope, curvature)
    max_z = _solve_z_for_elasticity(MIN_ELASTICITY, slope, curvature)
    return ConstrainedCurve(slope, curvature, min_z, max_z, max_elasticity)


@compile_inline
def _solve_z_for_elasticity(elasticity: float, slope: float, curvature: float) -> float:
    """Return the z at which the curve has `elasticity`, or a distant z if it never does."""
    sine = min(max((slope - elasticity) / curvature, -0.999), 0.999)  # z / sqrt(1 + z^2)
    return sine / math.sqrt(1 - sine * sine)


@compile_inline
def _compute_log_reward(z: float, curve: ConstrainedCurve) -> float:
    """Return the log reward of `curve` at `z`, without an intercept."""
    clipped_z = min(max(z, curve.min_z), curve.max_z)
    root = math.sqrt(1 + clipped_z * clipped_z)
    elasticity = min(
        max(curve.slope - curve.curvature * clipped_z / root, MIN_ELASTICITY), curve.max_elasticity
    )
    return curve.slope * clipped_z + curve.curvature * (1 - root) + elasticity * (z - clipped_z)
