"""Anomaly flags, recent totals and marginal returns, from which alerts and reasons are built."""

from typing import NamedTuple

import numpy as np

from app.bandit.arrays import BoolArray, FloatArray, compute_row_medians
from app.bandit.preprocessing.history import History
from app.domain.observations import RECENT_DAYS
from app.domain.partial_days import COMPLETE_DAY_SPEND_FRACTION

BASELINE_DAYS = 14
MIN_BASELINE_DAYS = 3
REWARD_SPIKE_RATIO = 5.0
SPEND_DROP_RATIO = 0.05
MIN_ALERT_SPEND_FRACTION = 0.5  # of an even share; smaller ad lines often spend intermittently
OVERPERFORMANCE_RATIO = 2.5  # recent return divided by expected return
MIN_SPIKE_EVENT_COUNT = 15.0  # smaller counts are too noisy to indicate a spike


class RecentMetrics(NamedTuple):
    """Each ad line's totals (L,) over its campaign's last `BASELINE_DAYS` days."""

    reward: FloatArray
    matured_spend: FloatArray  # spend times maturity ratio, so that it is comparable with `reward`


class MarginalReturns(NamedTuple):
    """The posterior mean reward per unit of reallocated budget. Arrays are (L,)."""

    ad_line_return: FloatArray
    counterpart_return: FloatArray  # of the campaign's ad lines that move in the opposite direction


def detect_reward_spikes(history: History, reward_per_event: FloatArray) -> BoolArray:
    """Return whether each ad line's reward (L,) is implausibly high on its campaign's last day.

    `reward_per_event` has shape (C,).
    """
    if history.day_count <= MIN_BASELINE_DAYS:
        return np.zeros(len(history.reward), dtype=bool)
    baseline_window = np.s_[:, -BASELINE_DAYS - 1 : -1]
    baseline_spend = history.complete_day_spend[baseline_window]
    median_rate = compute_row_medians(
        history.reward[baseline_window]
        / (baseline_spend * history.maturity_ratio[baseline_window]),
        np.nan,
    )
    has_data = ((baseline_spend > 0).sum(axis=1) >= MIN_BASELINE_DAYS) & history.is_complete[:, -1]
    reward, spend = history.reward[:, -1], history.spend[:, -1]
    max_plausible_reward = (
        REWARD_SPIKE_RATIO
        * median_rate
        * np.maximum(spend, compute_row_medians(baseline_spend, np.nan))
    )
    # A median rate of 0 means that events are sparse, or that tracking has just been restored.
    return (
        has_data
        & (reward >= MIN_SPIKE_EVENT_COUNT * reward_per_event[history.campaign_index])
        & (reward > max_plausible_reward)
        & (median_rate > 0)
    )


def detect_spend_drops(history: History) -> BoolArray:
    """Return whether each ad line's last spend (L,) is positive but far below normal.

    Normal is the lower of the ad line's budget and its recent median spend.
    """
    spend = history.spend[:, -1]
    median_spend = compute_row_medians(history.complete_day_spend[:, -RECENT_DAYS:], np.nan)
    budget = np.nan_to_num(history.budget_or_recommendation[:, -1], nan=np.inf)
    expected_spend = np.where(spend > 0, np.minimum(median_spend, budget), np.nan)
    even_share = (history.daily_budget / history.ad_line_counts)[history.campaign_index]
    is_low = (median_spend > MIN_ALERT_SPEND_FRACTION * even_share) & (
        spend < SPEND_DROP_RATIO * expected_spend
    )
    # On a partial day every ad line of a source is low, so require one with normal spend.
    has_normal_peer = (
        history.sum_within_source(spend > COMPLETE_DAY_SPEND_FRACTION * expected_spend) > 0
    )
    has_dropped: BoolArray = is_low & has_normal_peer & ~history.is_provisional[:, -1]
    return has_dropped


def sum_recent_metrics(history: History) -> RecentMetrics:
    """Return each ad line's recent totals over the days that are complete and not excluded."""
    window = np.s_[:, -BASELINE_DAYS:]
    is_included = history.is_complete[window] & ~history.is_excluded[window]
    reward = np.where(is_included, history.reward[window], 0.0)
    spend = np.where(is_included, history.spend[window] * history.maturity_ratio[window], 0.0)
    return RecentMetrics(reward.sum(axis=1), spend.sum(axis=1))


def detect_overperformance(
    recent: RecentMetrics, expected_reward: FloatArray, expected_spend: FloatArray
) -> BoolArray:
    """Return whether each ad line's `recent` return (L,) is far above its expected return."""
    return (expected_reward > 0) & (
        recent.reward * expected_spend
        > OVERPERFORMANCE_RATIO * expected_reward * recent.matured_spend
    )


def compute_marginal_returns(
    history: History, budget_change: FloatArray, reward_change: FloatArray
) -> MarginalReturns:
    """Return `reward_change` (L,) per unit of `budget_change` (L,), or 0 where nothing moves."""

    def compute_pooled_return(mask: BoolArray) -> FloatArray:
        total_budget_change = history.sum_by_campaign(mask * budget_change)
        pooled_return = history.sum_by_campaign(mask * reward_change) / np.where(
            total_budget_change == 0, np.inf, total_budget_change
        )
        return pooled_return[history.campaign_index]

    return MarginalReturns(
        ad_line_return=reward_change / np.where(budget_change == 0, np.inf, budget_change),
        counterpart_return=np.where(
            budget_change > 0,
            compute_pooled_return(budget_change < 0),
            compute_pooled_return(budget_change > 0),
        ),
    )
