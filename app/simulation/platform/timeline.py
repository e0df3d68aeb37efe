"""Demand and other exogenous events of a simulated account, which do not depend on budgets."""

from dataclasses import dataclass

import numpy as np

from app.bandit.arrays import BoolArray, FloatArray, IntArray
from app.domain.observations import DAYS_PER_WEEK
from app.simulation.environments.market import (
    MarketDynamics,
    sample_log_drift,
    sample_unit_mean_lognormal,
)
from app.simulation.environments.synthetic import VALUES_BY_ATTRIBUTE
from app.simulation.platform.scenarios import ScenarioConfig

WEEKDAY_SD = DEMAND_SHOCK_SD = 0.25
DEMAND_DRIFT = MarketDynamics(drift_sd=0.25, drift_persistence=0.9)
# This drift affects conversions only, so clicks do not reveal it.
CONVERSION_RATE_DRIFT = MarketDynamics(drift_sd=0.15, drift_persistence=0.95)
SPEND_RATIO_SD = 0.03

EVENT_FREE_DAYS = 10  # initial days without a promotion, tracking outage or churn
EVENT_DURATION_DAYS = 4  # of a promotion or a tracking outage
PROMOTION_MULTIPLIER_RANGE = (1.0, 5.0)
UNTRACKED_AD_LINE_FRACTION = 0.3
LATE_START_AD_LINE_COUNT = 2  # extra ad lines per campaign, which are inactive at first
ALWAYS_ACTIVE_AD_LINE_COUNT = 2  # ad lines per campaign that never end or pause
END_PROBABILITY, PAUSE_PROBABILITY, LATE_START_PROBABILITY = 0.35, 0.25, 0.7
PAUSE_DAYS_RANGE = (5, 13)

PARTIAL_DAY_PROBABILITY, PARTIAL_DAY_FRACTION_RANGE = 0.25, (0.2, 0.8)
UNAPPLIED_DAY_PROBABILITY = 0.15
EXPORT_DELAY_DAYS = 3
# A campaign's second source is always late with this probability, and otherwise has outages.
CONSTANT_EXPORT_DELAY_PROBABILITY = 0.5
DAILY_EXPORT_OUTAGE_PROBABILITY = 0.05


@dataclass(frozen=True)
class ScenarioTimeline:
    """The exogenous conditions of every day. Arrays are (D, M, K) unless noted."""

    expected_demand: FloatArray  # predictable factor of demand: weekday effect and drift
    demand_shock: FloatArray  # unpredictable factor of demand
    spend_ratio: FloatArray  # noise that multiplies the budget
    conversion_rate_multiplier: FloatArray  # drift times `promotion_multiplier`
    promotion_multiplier: FloatArray
    is_tracked: BoolArray  # whether conversions are recorded
    is_active: BoolArray
    is_recommendation_applied: BoolArray  # (D, M)
    exported_day_fraction: FloatArray  # (D, M) fraction of a day's metrics in that day's export
    export_delay_days: IntArray  # (D, M) of the second source


def generate_timeline(
    rng: np.random.Generator, scenario: ScenarioConfig, channel_codes: IntArray, day_count: int
) -> ScenarioTimeline:
    """Return a random timeline for ad lines with `channel_codes` (M, K).

    Every effect is sampled even if `scenario` disables it, so that scenarios with the same seed
    differ only in their enabled effects.
    """
    shape = (day_count, *channel_codes.shape)
    campaign_count, has_issues = len(channel_codes), scenario.has_data_quality_issues
    weekday_multipliers = sample_unit_mean_lognormal(
        rng, WEEKDAY_SD, (DAYS_PER_WEEK, campaign_count, 1)
    )[np.arange(day_count) % DAYS_PER_WEEK]
    expected_demand = weekday_multipliers * np.exp(sample_log_drift(rng, DEMAND_DRIFT, shape))
    demand_shock = sample_unit_mean_lognormal(rng, DEMAND_SHOCK_SD, shape)
    spend_ratio = sample_unit_mean_lognormal(rng, SPEND_RATIO_SD, shape)
    conversion_rate_drift = np.exp(sample_log_drift(rng, CONVERSION_RATE_DRIFT, shape))
    channel_multipliers = rng.uniform(
        *PROMOTION_MULTIPLIER_RANGE, (campaign_count, len(VALUES_BY_ATTRIBUTE["channel"]))
    )
    is_promotion_day = _sample_event_mask(rng, shape) & scenario.has_promotion
    is_untracked = _sample_event_mask(rng, shape) & (
        rng.random(channel_codes.shape) < UNTRACKED_AD_LINE_FRACTION
    )
    is_active = _sample_active_mask(rng, shape)
    is_partial = (rng.random(shape[:2]) < PARTIAL_DAY_PROBABILITY) & has_issues
    is_unapplied = (rng.random(shape[:2]) < UNAPPLIED_DAY_PROBABILITY) & has_issues
    promotion_multiplier = np.where(
        is_promotion_day, np.take_along_axis(channel_multipliers, channel_codes, axis=1), 1.0
    )
    return ScenarioTimeline(
        expected_demand=expected_demand,
        demand_shock=demand_shock,
        spend_ratio=spend_ratio,
        conversion_rate_multiplier=conversion_rate_drift * promotion_multiplier,
        promotion_multiplier=promotion_multiplier,
        is_tracked=~(is_untracked & scenario.has_tracking_outage),
        is_active=is_active if scenario.has_ad_line_churn else np.ones(shape, dtype=bool),
        is_recommendation_applied=~is_unapplied,
        exported_day_fraction=np.where(
            is_partial, rng.uniform(*PARTIAL_DAY_FRACTION_RANGE, shape[:2]), 1.0
        ),
        export_delay_days=_sample_export_delays(rng, shape[:2]) * has_issues,
    )


def _sample_event_day(rng: np.random.Generator, day_count: int, shape: tuple[int, ...]) -> IntArray:
    return rng.integers(
        EVENT_FREE_DAYS, max(day_count - EVENT_FREE_DAYS // 2, EVENT_FREE_DAYS + 1), shape
    )


def _sample_event_mask(rng: np.random.Generator, shape: tuple[int, ...]) -> BoolArray:
    """Return a mask (D, M, 1) of the days of one event per campaign."""
    start_days = _sample_event_day(rng, shape[0], (shape[1], 1))
    elapsed_days = np.arange(shape[0])[:, None, None] - start_days
    return (elapsed_days >= 0) & (elapsed_days < EVENT_DURATION_DAYS)


def _sample_active_mask(rng: np.random.Generator, shape: tuple[int, ...]) -> BoolArray:
    """Return a mask (D, M, K) of active ad lines, each of which may end, pause or start late."""
    days, account_shape = np.arange(shape[0])[:, None, None], shape[1:]
    event_days = _sample_event_day(rng, shape[0], account_shape)
    uniform_samples = rng.random(account_shape)
    has_ended = (uniform_samples < END_PROBABILITY) & (days >= event_days)
    resume_days = event_days + rng.integers(*PAUSE_DAYS_RANGE, account_shape)
    is_paused = (
        (uniform_samples > 1 - PAUSE_PROBABILITY) & (days >= event_days) & (days < resume_days)
    )
    is_active = ~(has_ended | is_paused)
    has_started = (uniform_samples < LATE_START_PROBABILITY) & (days >= event_days)
    is_active[..., -LATE_START_AD_LINE_COUNT:] = has_started[..., -LATE_START_AD_LINE_COUNT:]
    initial_count = account_shape[1] - LATE_START_AD_LINE_COUNT
    is_active[..., : min(ALWAYS_ACTIVE_AD_LINE_COUNT, initial_count)] = True
    return is_active


def _sample_export_delays(rng: np.random.Generator, shape: tuple[int, ...]) -> IntArray:
    """Return the age in days (D, M) of the second source's latest export.

    No new export arrives during an outage, so the age grows by one each day.
    """
    delays = np.zeros(shape, np.int64)
    is_outage_start = rng.random(shape) < DAILY_EXPORT_OUTAGE_PROBABILITY
    for day in range(1, shape[0]):
        is_ongoing = (delays[day - 1] > 0) & (delays[day - 1] <= EXPORT_DELAY_DAYS)
        delays[day] = np.where(is_ongoing | is_outage_start[day], delays[day - 1] + 1, 0)
    return np.where(
        rng.random(shape[1]) < CONSTANT_EXPORT_DELAY_PROBABILITY, EXPORT_DELAY_DAYS, delays
    )
