"""Robust estimates of each campaign's spend and reward scales, and of each ad line's spend noise.

Models divide by the scales, so a campaign gets the same shares in dollars as in yen. Spend is noisy
because platforms treat a daily budget as an average.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import BoolArray, FloatArray, compute_row_medians
from app.bandit.preprocessing.history import History
from app.domain.objective import Objective
from app.domain.observations import RECENT_DAYS
from app.domain.partial_days import MIN_COMPARISON_DAYS, NORMAL_MAD_SD

DEFAULT_ELASTICITY = 0.7
MIN_MEDIAN_EVENT_COUNT = 1e-6  # a lower median counts as zero
PRIOR_ORDERS_PER_ROW = 4  # assumed for an observation with revenue
MAX_ORDERS_PER_ROW = 1000  # in a typical observation; bounds the order value if revenue is steady

NOISE_WINDOW_DAYS = 2 * RECENT_DAYS
MAX_STEADY_SPEND_SD = 0.1  # below this noise, a single day's spend is a good estimate of the budget
SOURCE_NOISE_PRIOR_DAYS = 6.0  # the weight of the source's noise, in days of the ad line's own data


@dataclass(frozen=True)
class CampaignScales:
    """Each campaign's units. Arrays are (C,), and use medians over days to resist outliers."""

    objective: Objective
    has_spend: BoolArray  # the campaign has an informative observation
    typical_spend: FloatArray  # mean spend per spending ad line, on the median day
    reward_center: FloatArray  # log reward at `typical_spend`; for scores, the reward itself
    reward_unit: FloatArray  # reward per event; for scores, their typical magnitude


class SpendNoise(NamedTuple):
    """The standard deviation of the independent daily noise in log spend. Arrays are (L,)."""

    ad_line_sd: FloatArray  # shrunk toward `source_sd`
    source_sd: FloatArray  # the median over the ad lines of the same source


@np.errstate(divide="ignore", invalid="ignore")  # days without spend give NaN, which medians skip
def estimate_campaign_scales(history: History, objective: Objective) -> CampaignScales:
    """Return the spend and reward scales of every campaign in `history`."""
    typical_spend = _compute_typical_spend(history)
    spend = np.where(history.is_informative, history.spend, 0.0)
    reward = np.where(history.is_informative, history.reward, 0.0)
    observation_counts = history.sum_by_campaign(history.is_informative)
    exposure = (
        spend / typical_spend[history.campaign_index, None]
    ) ** DEFAULT_ELASTICITY * history.maturity_ratio
    if objective.is_additive:
        reward_unit = estimate_reward_per_event(history, objective)
        reward_center = np.log(_estimate_baseline_rate(history, reward, exposure, reward_unit))
    else:
        reward_at_typical_spend = np.where(history.is_informative, reward / exposure, 0.0)
        reward_center = compute_row_medians(
            history.sum_by_campaign(reward_at_typical_spend) / observation_counts, 1.0
        )
        reward_unit = compute_median_rms(history, reward_at_typical_spend)
    return CampaignScales(
        objective, observation_counts.sum(axis=1) > 0, typical_spend, reward_center, reward_unit
    )


@np.errstate(divide="ignore", invalid="ignore")
def estimate_reward_per_event(history: History, objective: Objective) -> FloatArray:
    """Return each campaign's reward per event (C,).

    It is 1 for counts, the estimated order value for revenue, and infinite for scores.
    """
    if not objective.has_order_values:
        return np.full(history.campaign_count, 1.0 if objective.is_additive else np.inf)
    matured_spend = np.where(history.is_informative, history.spend * history.maturity_ratio, 0.0)
    return _estimate_order_value(
        history, np.where(history.is_informative, history.reward, 0.0), matured_spend
    )


def compute_median_rms(history: History, values: FloatArray) -> FloatArray:
    """Return each campaign's median (C,) of the daily root mean square of `values` (L, W).

    Only informative observations count. The default is 1 if all of their values are 0.
    """
    square_sums = history.sum_by_campaign(np.where(history.is_informative, values, 0.0) ** 2)
    observation_counts = np.maximum(history.sum_by_campaign(history.is_informative), 1)
    return compute_row_medians(
        np.sqrt(np.where(square_sums > 0, square_sums, np.nan) / observation_counts), 1.0
    )


def estimate_spend_noise(
    history: History, budget: FloatArray, default_sd: float = 0.0
) -> SpendNoise:
    """Return each ad line's spend noise, or `default_sd` if its source has too few days of data.

    An ad line that spends its `budget` (L, W) has a stable utilization (spend divided by budget),
    and one at its spend cap has a stable spend. The estimate uses whichever varies less.
    """
    spend = history.complete_day_spend[:, -NOISE_WINDOW_DAYS:]
    budget = budget[:, -NOISE_WINDOW_DAYS:]
    spend_changes = np.abs(np.diff(np.log(spend), prepend=np.nan))
    utilization_changes = np.abs(
        np.diff(np.log(spend / np.where(budget > 0, budget, np.nan)), prepend=np.nan)
    )
    change_count = np.isfinite(spend_changes).sum(axis=1)
    has_utilization = 2 * np.isfinite(utilization_changes).sum(axis=1) >= change_count
    median_change = np.minimum(
        compute_row_medians(spend_changes, 0.0),
        np.where(has_utilization, compute_row_medians(utilization_changes, np.inf), np.inf),
    )
    # The difference between two days has sqrt(2) times the standard deviation of one day.
    raw_sd = median_change / (NORMAL_MAD_SD * np.sqrt(2))

    source_sd = history.compute_source_medians(np.where(change_count > 0, raw_sd, np.nan))
    shrunk_sd = (change_count * raw_sd + SOURCE_NOISE_PRIOR_DAYS * source_sd) / (
        change_count + SOURCE_NOISE_PRIOR_DAYS
    )
    has_data = history.sum_within_source(change_count >= MIN_COMPARISON_DAYS) > 0
    return SpendNoise(
        np.where(has_data, shrunk_sd, default_sd), np.where(has_data, source_sd, default_sd)
    )


@np.errstate(divide="ignore", invalid="ignore")
def _compute_typical_spend(history: History) -> FloatArray:
    """Return `CampaignScales.typical_spend`, which ignores rewards so that all metrics share it."""
    has_spend = (history.spend > 0) & ~history.is_partial
    daily_spend = history.sum_by_campaign(np.where(has_spend, history.spend, 0.0))
    mean_spend = daily_spend / history.sum_by_campaign(has_spend)
    return compute_row_medians(mean_spend, history.daily_budget / history.ad_line_counts)


def _estimate_baseline_rate(
    history: History, reward: FloatArray, exposure: FloatArray, reward_per_event: FloatArray
) -> FloatArray:
    """Return the median daily reward per unit of exposure (C,), or the pooled rate if that is 0."""
    daily_reward = history.sum_by_campaign(reward)
    daily_exposure = history.sum_by_campaign(exposure)
    median_rate = compute_row_medians(daily_reward / daily_exposure, 0.0)
    pooled_rate = (daily_reward.sum(axis=1) + reward_per_event / 2) / np.maximum(
        daily_exposure.sum(axis=1), 1.0
    )
    return np.where(
        median_rate > MIN_MEDIAN_EVENT_COUNT * reward_per_event, median_rate, pooled_rate
    )


def _estimate_order_value(history: History, reward: FloatArray, spend: FloatArray) -> FloatArray:
    """Return each campaign's approximate order value (C,).

    The estimate is the variance-to-mean ratio of revenue, measured from day-to-day changes.
    """
    rate = reward / spend
    current_rate, previous_rate = rate[:, 1:], rate[:, :-1]
    has_both_days = history.is_informative[:, 1:] & history.is_informative[:, :-1]
    weight = 1 / (1 / spend[:, 1:] + 1 / spend[:, :-1])
    variance = history.sum_by_campaign(
        np.where(has_both_days, (weight * (current_rate - previous_rate)) ** 2, 0.0)
    )
    mean = history.sum_by_campaign(
        np.where(has_both_days, weight * (current_rate + previous_rate) / 2, 0.0)
    )
    nonzero_counts = history.sum_by_campaign(reward > 0)
    typical_revenue = compute_row_medians(
        history.sum_by_campaign(reward) / nonzero_counts, _compute_typical_spend(history)
    )
    # The extra column provides an estimate on the first day, when there are no changes yet.
    estimates = np.column_stack([variance / mean, typical_revenue / PRIOR_ORDERS_PER_ROW])
    return np.maximum(compute_row_medians(estimates, 0.0), typical_revenue / MAX_ORDERS_PER_ROW)
