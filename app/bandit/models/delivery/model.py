"""Inference of a batch's spend caps and demand, and forecasts of its spend on a later day."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from app.bandit.arrays import TINY, FloatArray, IntArray, compute_row_medians
from app.bandit.models.delivery.spend_caps import (
    DEMAND_DRIFT_PERSISTENCE,
    DeliveryNoise,
    LogSpendSeries,
    SpendCapPosterior,
    infer_spend_caps,
)
from app.bandit.preprocessing.history import History
from app.bandit.preprocessing.scales import estimate_spend_noise
from app.domain.observations import DAYS_PER_WEEK

NOISE_SD_RANGE = (0.03, 0.8)
# Seven equally likely standard normal values, one for each quantile of a spend cap.
CAP_Z_SCORES = np.array([-1.47, -0.79, -0.37, 0.0, 0.37, 0.79, 1.47])
MIN_CAP_NOISE_SD = 0.05
# An ad line's noise beyond this multiple of its source's noise is attributed to a spend cap.
MAX_SOURCE_NOISE_RATIO = 1.3
MAX_LOG_UNDERSPEND = 0.2
MIN_CAP_PROBABILITY = 0.01  # a smaller probability is rounded to 0, which saves computation
HAZARD_PRIOR_STRENGTH = 3.0  # the range of log spend over which the prior hazard counts as observed
NOISE_PRIOR_STRENGTH = 3.0
NOISE_TO_OVERSPEND_RATIO = 1.7  # allows for ad lines that underspend on average
HAZARD_ITERATIONS = 2
WEEKDAY_PRIOR_WEEKS = 1.5  # the prior counts as this many weeks without a weekday effect


@dataclass(frozen=True)
class DeliveryHyperparameters:
    """The delivery parameters that all ad lines share."""

    cap_hazard: float = 0.3  # hazard rate of a spend cap, per unit of log spend
    default_noise_sd: float = 0.1  # used until there are enough days to estimate the noise


@dataclass(frozen=True)
class SpendForecast:
    """The distribution of one day's spend, which is min(budget, cap) * exp(log_demand)."""

    cap_probability: FloatArray  # (L,) the probability that the ad line has a spend cap
    cap_quantiles: FloatArray  # (L, Q) ascending; equally likely, given that there is a cap
    log_demand: FloatArray  # (L,)
    demand_sd: FloatArray  # (L,) the standard deviation of `log_demand`
    # (L, 7) log demand on the forecast day and the next six, minus that of the forecast day
    weekday_offsets: FloatArray

    @classmethod
    def from_known_demand(cls, log_demand: FloatArray) -> SpendForecast:
        """Return a forecast with exactly `log_demand` (L,), and no caps or weekday effects."""
        zeros = np.zeros(len(log_demand))
        return cls(
            zeros,
            np.zeros((len(log_demand), len(CAP_Z_SCORES))),
            log_demand,
            zeros,
            np.zeros((len(log_demand), DAYS_PER_WEEK)),
        )

    @cached_property
    def spend_cap(self) -> FloatArray:
        """The median maximum spend (L,) at the day's demand; infinite unless a cap is probable."""
        index = (0.5 * len(CAP_Z_SCORES) / np.maximum(self.cap_probability, 0.5)).astype(np.int64)
        median = self.cap_quantiles[np.arange(len(index)), index % len(CAP_Z_SCORES)]
        return np.where(index < len(CAP_Z_SCORES), median * np.exp(self.log_demand), np.inf)

    @cached_property
    def confirmed_cap_forecast(self) -> SpendForecast:
        """This forecast without improbable caps, because relying on one risks overspending."""
        return replace(self, cap_probability=self.cap_probability * np.isfinite(self.spend_cap))

    def predict_spend(self, ad_line_slice: slice, budgets: FloatArray) -> FloatArray:
        """Return the expected spend (K, J) at `budgets` (K, J)."""
        caps = self.cap_quantiles[ad_line_slice, None]
        capped = np.minimum(budgets[..., None], caps).mean(axis=2)
        baseline_spend = budgets + self.cap_probability[ad_line_slice, None] * (capped - budgets)
        spend: FloatArray = baseline_spend * np.exp(self.log_demand[ad_line_slice, None])
        return spend


@dataclass(frozen=True)
class DeliveryPosterior:
    """The spend caps and demand inferred from a history."""

    history: History
    noise: DeliveryNoise
    log_utilization: FloatArray  # (L,) the log of the source's typical spend / budget
    weekday_effects: FloatArray  # (C, 7); column k is the weekday k days before the last day
    cap_posterior: SpendCapPosterior

    @cached_property
    def log_demand(self) -> FloatArray:
        """The log (L, W) of each day's spend over its baseline spend; 0 where that is unknown."""
        return np.nan_to_num(
            np.log(self.history.complete_day_spend) - self.cap_posterior.baseline_log_spend
        )

    def forecast_spend(self, forecast_days: IntArray) -> SpendForecast:
        """Return the spend forecast for the date ordinals `forecast_days` (C,)."""
        campaign_index, drift = self.history.campaign_index, self.cap_posterior.drift
        days_ahead = (forecast_days - self.history.last_day)[campaign_index]
        # Negative drift decays for one day at most: low demand is not assumed to end unobserved.
        drift = np.minimum(
            drift * DEMAND_DRIFT_PERSISTENCE**days_ahead, drift * DEMAND_DRIFT_PERSISTENCE
        )
        weekday_effects = self.weekday_effects[
            campaign_index[:, None],
            -(days_ahead[:, None] + np.arange(DAYS_PER_WEEK)) % DAYS_PER_WEEK,
        ]

        cap_cdf = self.cap_posterior.probabilities[:, :-1].cumsum(axis=1)
        cap_probability = cap_cdf[:, -1]
        quantile_levels = (
            cap_probability[:, None] * (np.arange(len(CAP_Z_SCORES)) + 0.5) / len(CAP_Z_SCORES)
        )
        grid_indices = (cap_cdf[:, None] < quantile_levels[..., None]).sum(axis=2)
        log_caps = np.take_along_axis(self.cap_posterior.grid, grid_indices, axis=1)
        cap_quantiles = np.exp(log_caps + self.noise.cap_sd[:, None] * CAP_Z_SCORES)
        return SpendForecast(
            cap_probability=cap_probability * (cap_probability > MIN_CAP_PROBABILITY),
            cap_quantiles=cap_quantiles,
            log_demand=self.log_utilization + weekday_effects[:, 0] + drift,
            demand_sd=self.noise.demand_sd,
            weekday_offsets=weekday_effects - weekday_effects[:, :1],
        )


def infer_delivery(history: History, hyperparameters: DeliveryHyperparameters) -> DeliveryPosterior:
    """Return the posterior of the spend caps and demand of every ad line in `history`."""
    log_spend = np.log(history.complete_day_spend)
    log_budget = np.log(np.where(history.budget > 0, history.budget, np.nan))
    weekday_effects = _estimate_weekday_effects(
        history, log_spend, log_budget, _estimate_delivery_noise(history, hyperparameters).demand_sd
    )
    weekday_index = np.arange(history.day_count)[::-1] % DAYS_PER_WEEK
    effect_by_day = weekday_effects[:, weekday_index][history.campaign_index]
    noise = _estimate_delivery_noise(
        replace(history, spend=history.spend * np.exp(-effect_by_day)), hyperparameters
    )
    # The lognormal correction makes an ad line without drift spend its budget on average.
    log_spend = log_spend - effect_by_day + noise.demand_sd[:, None] ** 2 / 2
    log_utilization = _estimate_log_utilization(history, log_spend - log_budget, noise.demand_sd)
    cap_posterior = infer_spend_caps(
        LogSpendSeries(log_spend - log_utilization[:, None], log_budget),
        noise,
        hyperparameters.cap_hazard,
    )
    return DeliveryPosterior(history, noise, log_utilization, weekday_effects, cap_posterior)


def fit_delivery_hyperparameters(history: History) -> DeliveryHyperparameters:
    """Return the cap hazard and default noise estimated from `history`.

    Only ad lines with known budgets inform the hazard: only they can show or rule out a cap.
    """
    hyperparameters = DeliveryHyperparameters(default_noise_sd=_estimate_default_noise_sd(history))
    budgets = np.where(history.complete_day_spend > 0, history.budget, np.nan)
    max_budget = np.fmax.reduce(budgets, axis=1, initial=0.0)
    for _ in range(HAZARD_ITERATIONS if max_budget.any() else 0):
        caps = infer_delivery(history, hyperparameters).cap_posterior
        grid, probabilities = caps.grid[max_budget > 0], caps.probabilities[max_budget > 0]
        log_max_budget = np.log(max_budget[max_budget > 0, None])
        # As in survival analysis: the expected caps reached, over the range of log spend at risk.
        cap_count = (probabilities * (grid < log_max_budget)).sum()
        range_at_risk = (
            probabilities * np.maximum(np.minimum(grid, log_max_budget) - grid[:, :1], 0.0)
        ).sum()
        hazard = (cap_count + HAZARD_PRIOR_STRENGTH * DeliveryHyperparameters.cap_hazard) / (
            range_at_risk + HAZARD_PRIOR_STRENGTH
        )
        hyperparameters = DeliveryHyperparameters(float(hazard), hyperparameters.default_noise_sd)
    return hyperparameters


def _estimate_log_utilization(
    history: History, daily_log_utilization: FloatArray, demand_sd: FloatArray
) -> FloatArray:
    """Return the typical log(spend / budget) (L,) of each ad line's source, which is at most 0.

    A platform with noisy spend may also underspend slightly, so `demand_sd` (L,) bounds the result.
    """
    underspend = history.compute_source_medians(compute_row_medians(-daily_log_utilization, np.nan))
    return -np.nan_to_num(underspend).clip(0.0, np.minimum(demand_sd, MAX_LOG_UNDERSPEND))


def _estimate_delivery_noise(
    history: History, hyperparameters: DeliveryHyperparameters
) -> DeliveryNoise:
    """Return each ad line's daily noise in log spend, divided between demand and its cap."""
    ad_line_sd, source_sd = (
        sd.clip(*NOISE_SD_RANGE)
        for sd in estimate_spend_noise(history, history.budget, hyperparameters.default_noise_sd)
    )
    has_spend = history.complete_day_spend > 0
    has_known_budgets = 2 * (has_spend & (history.budget > 0)).sum(axis=1) > has_spend.sum(axis=1)
    demand_sd = np.where(
        has_known_budgets, np.minimum(ad_line_sd, MAX_SOURCE_NOISE_RATIO * source_sd), ad_line_sd
    )
    return DeliveryNoise(demand_sd, np.sqrt(ad_line_sd**2 - demand_sd**2 + MIN_CAP_NOISE_SD**2))


def _estimate_weekday_effects(
    history: History, log_spend: FloatArray, log_budget: FloatArray, demand_sd: FloatArray
) -> FloatArray:
    """Return each campaign's weekday effects (C, 7) on log spend, counted back from the last day.

    Each day is compared with the mean of the same ad line's week. Spend is taken relative to the
    budget if all of that week's budgets are known.
    """
    padding = ((0, 0), (0, -history.day_count % DAYS_PER_WEEK))
    # Reshaped from (L, W) to (L, weeks, 7), with the latest day first.
    log_spend, log_budget = (
        np.pad(table[:, ::-1], padding, constant_values=np.nan).reshape(
            len(table), -1, DAYS_PER_WEEK
        )
        for table in (log_spend, log_budget)
    )
    log_ratio = log_spend - log_budget
    log_ratio = np.where(np.isnan(log_ratio).any(axis=2, keepdims=True), log_spend, log_ratio)
    bound = 2 * demand_sd[:, None, None]
    deviations = (log_ratio - log_ratio.mean(axis=2, keepdims=True)).clip(-bound, bound)
    # Larger ad lines measure the campaign's weekday effect more precisely, and matter more.
    weight = np.nan_to_num(np.exp(log_spend.mean(axis=2) / 2))
    weight /= np.maximum(history.sum_by_campaign(weight), TINY)[history.campaign_index]
    totals = history.sum_by_campaign((np.nan_to_num(deviations) * weight[..., None]).sum(axis=1))
    return totals / (history.sum_by_campaign(weight.sum(axis=1))[:, None] + WEEKDAY_PRIOR_WEEKS)


def _estimate_default_noise_sd(history: History) -> float:
    """Return the mean standard deviation of daily log spend, shrunk towards its prior.

    If no source has enough days, it is estimated from overspend, which a cap cannot explain.
    """
    source_sd = estimate_spend_noise(history, history.budget, default_sd=np.nan).source_sd
    estimates = source_sd[np.isfinite(source_sd)]
    if not len(estimates):
        log_utilization = np.log(
            history.complete_day_spend / np.where(history.budget > 0, history.budget, np.nan)
        )
        estimates = NOISE_TO_OVERSPEND_RATIO * np.minimum(
            log_utilization[log_utilization > 0], NOISE_SD_RANGE[1]
        )
    return float(
        (estimates.sum() + NOISE_PRIOR_STRENGTH * DeliveryHyperparameters.default_noise_sd)
        / (len(estimates) + NOISE_PRIOR_STRENGTH)
    )
