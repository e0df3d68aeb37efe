"""Pacing of a period budget: the spend so far, and the budget limits for the remaining days.

"Today" is the requested date, and the even pace is the period budget spread evenly over its days.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import TINY, BoolArray, FloatArray, IntArray, find_last_true
from app.bandit.optimization.daily_budget import DailyBudgetProblem, PlanningHorizon
from app.bandit.optimization.frontier import DayMultipliers
from app.bandit.preprocessing.ad_line_states import AdLineState
from app.domain.goals import DateRange
from app.domain.observations import (
    DAYS_PER_WEEK,
    HISTORY_WINDOW_DAYS,
    MAX_FRESH_AGE_DAYS,
    RECENT_DAYS,
)
from app.recommendation import event_calendar
from app.recommendation.inference import InferenceContext

SCHEDULE_LOOKBACK_WEEKS = 3  # a weekday without spend for this long counts as inactive

# The maximum daily budget, as a multiple of the even pace. It is lower in the final phase, so that
# a shortfall is not all spent on the last days.
MAX_PACE_FACTOR, MAX_FINAL_PHASE_PACE_FACTOR = 2.0, 1.5
FINAL_PHASE_FRACTION = 0.25  # of the period's days
# A promotion raises the maximum only sublinearly, as no data show that it can spend that much.
PROMOTION_EXPONENT = 0.3
# Halving the weekday variation in daily budgets keeps three quarters of its gain.
WEEKDAY_EXPONENT = 0.5
MIN_PACE_FACTOR = 0.7  # of the remaining budget per day, however much better other days look
# The most of the remaining budget to reserve for promotions' fixed budgets, so other days get some.
MAX_PROMOTION_RESERVE_FRACTION = 0.9

# The last days of a period are allocated before the preceding days are reported, so their spend
# errors cannot be corrected. Tolerances in days are days of spend at the even pace.
NEGLIGIBLE_SPEND_NOISE_SD = 0.05  # daily spend noise up to this is ignored
OVERSPEND_Z_SCORE = 4.5  # the worst-case overspend on each of those days, in sd of daily noise
OVERSPEND_TOLERANCE_DAYS = 0.33  # how far that worst case may exceed the period budget
# The part of the period budget that may be left unspent as a margin; more if those days are large.
MAX_UNSPENT_FRACTION = 0.01
UNDERSPEND_TOLERANCE_DAYS = 0.1  # how far the last day's spend may fall short
MAX_FRONT_LOAD_FRACTION = 0.04  # of the period budget, spent earlier to make those days smaller
MIN_TAPER_FACTOR = 0.4


class PeriodSpend(NamedTuple):
    """A campaign's spend in its pacing period before the requested date."""

    reported: float
    pending: float  # expected spend of the days, and parts of days, that are not yet reported
    unreported_days: IntArray  # earlier days with no observation, which count as zero spend


class PeriodBudgetPacer:
    """Builds the `DailyBudgetProblem` for the remaining days of one campaign's period.

    The days are grouped into D classes of equivalent days, of which today's is the first. Arrays
    have shape (D,) or (K, D).
    """

    def __init__(
        self,
        context: InferenceContext,
        campaign_index: int,
        period: DateRange,
        period_budget: float,
        period_spend: PeriodSpend,
    ) -> None:
        self._context = context
        self._campaign_index = campaign_index
        self._ad_line_slice = context.history.get_ad_line_slice(campaign_index)
        self._campaign = context.requests[campaign_index].campaign
        self._allocation_state = context.allocation_states[campaign_index]
        self._period, self._period_budget, self._period_spend = period, period_budget, period_spend
        self._remaining_budget = max(
            period_budget - period_spend.reported - period_spend.pending, 0.0
        )
        today = context.requests[campaign_index].date.toordinal()
        stop_day = period.last_date.toordinal() + 1
        self._reporting_delay_days = min(
            today - context.history.last_day.item(campaign_index), MAX_FRESH_AGE_DAYS
        )
        self._taper_start_day = stop_day - self._reporting_delay_days
        breakpoints = np.union1d(
            event_calendar.find_schedule_breakpoints(self._campaign), [self._taper_start_day]
        )
        self._representative_days, self._day_counts = _group_equivalent_days(
            np.arange(today, stop_day), breakpoints
        )
        self._promotion_multipliers = event_calendar.build_promotion_multipliers(
            self._campaign, self._representative_days
        )
        self._fixed_daily_budgets = event_calendar.get_fixed_daily_budgets(
            self._campaign, self._representative_days
        )

    def build_problem(self) -> DailyBudgetProblem:
        """Return the problem of spending the remaining budget over the remaining days."""
        is_paced = np.isnan(self._fixed_daily_budgets)
        min_budgets, max_budgets = (
            np.where(is_paced, bound, self._fixed_daily_budgets)
            for bound in (self._min_daily_budgets, self._max_daily_budgets)
        )
        is_tapered = (
            is_paced
            & (self._representative_days >= self._taper_start_day)
            & (self._campaign_multipliers <= 1)
        )
        taper_factors = np.where(is_tapered, self._taper_factor, 1.0)
        return DailyBudgetProblem(
            horizon=PlanningHorizon(
                self._day_counts, self._day_multipliers, min_budgets, max_budgets, taper_factors
            ),
            baseline_daily_budget=min(
                self._even_daily_budget,
                self._context.history.daily_budget.item(self._campaign_index),
            ),
            remaining_budget=self._remaining_budget,
            max_safe_spend=self._max_safe_spend,
        )

    @property
    def _max_safe_spend(self) -> float:
        """Return today's maximum expected spend, allowing for overspend on it and pending days."""
        overspend_allowance = (
            OVERSPEND_TOLERANCE_DAYS * self._even_daily_budget
            - self._overspend_fraction * self._period_spend.pending
        )
        safe_spend = (self._remaining_budget + overspend_allowance) / (1 + self._overspend_fraction)
        later_days_budget = (self._active_day_count - 1) * self._even_daily_budget
        promotion_budget = (
            self._max_daily_budgets.item(0) if self._campaign_multipliers[0] > 1 else 0.0
        )
        pace_factor = (
            max(self._previous_daily_budget, promotion_budget, self._even_daily_budget)
            / self._even_daily_budget
        )
        max_unspent = MAX_UNSPENT_FRACTION * pace_factor**2 * self._period_budget
        return max(safe_spend, self._remaining_budget - later_days_budget - max_unspent, 0.0)

    @property
    def _previous_daily_budget(self) -> float:
        return (
            0.0
            if self._allocation_state.previous_budget is None
            else float(self._allocation_state.previous_budget.sum())
        )

    @cached_property
    def _is_active(self) -> BoolArray:
        """Return a mask (K, D) of the days on which each ad line is expected to run."""
        context, days = self._context, self._representative_days
        is_stopped = context.ad_line_states.state[self._ad_line_slice] == AdLineState.STOPPED
        is_inactive = (
            context.history.ad_line_metadata["is_paused"][self._ad_line_slice] | is_stopped
        )
        # Today always counts as active: without a budget, an inactive weekday would stay inactive.
        is_active_day = ~detect_inactive_weekdays(context, self._campaign_index, days) | (
            days == days[0]
        )
        return (
            event_calendar.build_schedule_mask(self._campaign, days)
            & ~is_inactive[:, None]
            & is_active_day
        )

    @cached_property
    def _campaign_multipliers(self) -> FloatArray:
        """Return the budget-weighted promotion multiplier (D,), or 0 where no ad line runs."""
        previous_budget = self._allocation_state.previous_budget
        weights = self._is_active * (
            1.0 if previous_budget is None else previous_budget[:, None] + TINY
        )
        total_weight = np.where(self._is_active.any(axis=0), weights.sum(axis=0), np.inf)
        multipliers: FloatArray = (self._promotion_multipliers * weights).sum(axis=0) / total_weight
        return multipliers

    @cached_property
    def _active_day_count(self) -> int:
        return max(int(self._day_counts @ self._is_active.any(axis=0)), 1)

    @cached_property
    def _even_daily_budget(self) -> float:
        """Return the even pace, scaled up to make up for the remaining inactive days."""
        return (
            self._period_budget
            / self._period.day_count
            * int(self._day_counts.sum())
            / self._active_day_count
        )

    @property
    def _min_daily_budgets(self) -> FloatArray:
        fixed_total = float(self._day_counts @ np.nan_to_num(self._fixed_daily_budgets))
        paced_budget = self._remaining_budget - min(
            fixed_total, MAX_PROMOTION_RESERVE_FRACTION * self._remaining_budget
        )
        paced_day_count = int(
            self._day_counts @ (self._is_active.any(axis=0) & np.isnan(self._fixed_daily_budgets))
        )
        return (
            MIN_PACE_FACTOR
            * paced_budget
            / max(paced_day_count, 1)
            * np.minimum(self._campaign_multipliers, 1.0)
        )

    @cached_property
    def _max_daily_budgets(self) -> FloatArray:
        pace_factor = MAX_PACE_FACTOR
        if self._day_counts.sum() <= FINAL_PHASE_FRACTION * self._period.day_count:
            pace_factor = min(
                max(
                    self._previous_daily_budget / self._even_daily_budget,
                    MAX_FINAL_PHASE_PACE_FACTOR,
                ),
                MAX_PACE_FACTOR,
            )
        max_budgets = self._even_daily_budget * np.where(
            self._campaign_multipliers > 1,
            MAX_PACE_FACTOR * self._campaign_multipliers**PROMOTION_EXPONENT,
            pace_factor,
        )
        return np.maximum(max_budgets, float(self._campaign.required_budget))

    @property
    def _day_multipliers(self) -> DayMultipliers:
        """Return each day's reward and spend (D, K) relative to today's, at the same budget."""
        posterior = self._context.posterior
        weekdays = (self._representative_days - self._representative_days[0]) % DAYS_PER_WEEK
        spend_factors = np.exp(
            posterior.spend_forecast.weekday_offsets[self._ad_line_slice][:, weekdays]
        )
        return_factors = (
            posterior.weekday_multipliers[self._ad_line_slice][:, weekdays] / spend_factors
        ) ** WEEKDAY_EXPONENT
        reward_factors = (
            spend_factors
            * return_factors
            * self._promotion_multipliers
            / self._promotion_multipliers[:, :1]
        )
        return DayMultipliers(
            (reward_factors * self._is_active).T, (spend_factors * self._is_active).T
        )

    @cached_property
    def _overspend_fraction(self) -> float:
        """Return the worst-case fraction by which an unreported day exceeds its expected spend."""
        previous_budget = self._allocation_state.previous_budget
        if previous_budget is None:
            return 0.0
        demand_sd = self._context.posterior.spend_forecast.demand_sd[self._ad_line_slice]
        daily_spend_sd = np.linalg.norm(
            previous_budget * demand_sd * (demand_sd > NEGLIGIBLE_SPEND_NOISE_SD)
        )
        return float(OVERSPEND_Z_SCORE * daily_spend_sd / (previous_budget.sum() + TINY))

    @property
    def _underspend_fraction(self) -> float:
        """Return the fraction of a daily budget expected to go unspent, as on the last day."""
        previous_budget = self._allocation_state.previous_budget
        if previous_budget is None or not previous_budget.any():
            return 0.0
        spend = self._context.posterior.spend_forecast.confirmed_cap_forecast.predict_spend(
            self._ad_line_slice, previous_budget[:, None]
        )
        return max(1 - float(spend.sum() / previous_budget.sum()), 0.0)

    @property
    def _taper_factor(self) -> float:
        """Return the scale of the last days' budgets that keeps their spend error tolerable."""
        max_safe_factor = min(
            OVERSPEND_TOLERANCE_DAYS
            / (self._overspend_fraction * self._reporting_delay_days + TINY),
            UNDERSPEND_TOLERANCE_DAYS / (self._underspend_fraction + TINY),
        )
        max_reduction = (
            MAX_FRONT_LOAD_FRACTION * self._period.day_count / self._reporting_delay_days
        )
        return min(max(max_safe_factor, 1 - max_reduction, MIN_TAPER_FACTOR), 1.0)


def estimate_period_spend(
    context: InferenceContext, campaign_index: int, period: DateRange
) -> PeriodSpend:
    """Return a campaign's reported and pending spend in `period` before the requested date."""
    history, ad_line_slice = context.history, context.history.get_ad_line_slice(campaign_index)
    today = context.requests[campaign_index].date.toordinal()
    days = np.arange(max(period.first_date.toordinal(), today - HISTORY_WINDOW_DAYS), today)
    columns = np.searchsorted(history.dates[campaign_index], days).clip(max=history.day_count - 1)
    spend = np.where(
        history.dates[campaign_index, columns] == days,
        history.spend[ad_line_slice][:, columns],
        np.nan,
    )
    has_row = ~np.isnan(spend)
    is_partial = has_row & ~history.is_complete[ad_line_slice][:, columns]
    is_after_last_report = days > _find_last_reported_days(context, campaign_index)[:, None]
    is_pending = is_partial | is_after_last_report
    is_pending_day = is_pending.any(axis=0)

    expected_spend = np.zeros(spend.shape)
    expected_spend[:, is_pending_day] = _predict_pending_spend(
        context, campaign_index, days[is_pending_day]
    )
    pending_spend = np.maximum(expected_spend - np.nan_to_num(spend), 0.0) * is_pending
    is_unreported = ~has_row.any(axis=0) & (days < history.last_day[campaign_index]) & has_row.any()
    return PeriodSpend(
        reported=context.reported_period_spend[campaign_index],
        pending=float(pending_spend.sum()),
        unreported_days=days[
            is_unreported & ~detect_inactive_weekdays(context, campaign_index, days)
        ],
    )


def detect_inactive_weekdays(
    context: InferenceContext, campaign_index: int, days: IntArray
) -> BoolArray:
    """Return a mask of the `days` that fall on a weekday without spend, as under an ad schedule.

    A weekday counts if the campaign spent in each of the last `SCHEDULE_LOOKBACK_WEEKS` weeks, but
    never on that weekday.
    """
    history, lookback_days = context.history, SCHEDULE_LOOKBACK_WEEKS * DAYS_PER_WEEK
    if history.day_count < lookback_days:
        return np.zeros(len(days), dtype=bool)
    has_spend = (
        (history.spend[history.get_ad_line_slice(campaign_index), -lookback_days:] > 0)
        .any(axis=0)
        .reshape(-1, DAYS_PER_WEEK)
    )
    is_inactive_weekday = ~has_spend.any(axis=0) & has_spend.any(axis=1).all()
    return is_inactive_weekday[(days - history.last_day[campaign_index] - 1) % DAYS_PER_WEEK]


def _find_last_reported_days(context: InferenceContext, campaign_index: int) -> IntArray:
    """Return the day (K,) up to which each ad line is reported, or 0 if there is none.

    Platform reports omit days without activity, so an ad line counts as reported up to its
    source's last day, unless its state is `LATE`.
    """
    history, ad_line_slice = context.history, context.history.get_ad_line_slice(campaign_index)
    ad_line_columns = find_last_true(~np.isnan(history.spend[ad_line_slice]))
    source_columns = context.ad_line_states.inactivity.last_reported_column[ad_line_slice]
    source_columns = np.where(source_columns >= 0, source_columns, ad_line_columns.max())
    columns = np.where(
        context.ad_line_states.state[ad_line_slice] == AdLineState.LATE,
        ad_line_columns,
        source_columns,
    )
    return np.where(columns >= 0, history.dates[campaign_index, columns], 0)


def _predict_pending_spend(
    context: InferenceContext, campaign_index: int, days: IntArray
) -> FloatArray:
    """Return each ad line's expected full-day spend on `days`, with shape (K, days)."""
    request = context.requests[campaign_index]
    ad_line_slice = context.history.get_ad_line_slice(campaign_index)
    spend_forecast = context.posterior.spend_forecast.confirmed_cap_forecast
    weekday_factors = np.exp(
        spend_forecast.weekday_offsets[ad_line_slice][
            :, (days - request.date.toordinal()) % DAYS_PER_WEEK
        ]
    )
    spend = weekday_factors * spend_forecast.predict_spend(
        ad_line_slice, _estimate_applied_budgets(context, campaign_index, days)
    )
    return spend * ~detect_inactive_weekdays(context, campaign_index, days)


def _estimate_applied_budgets(
    context: InferenceContext, campaign_index: int, days: IntArray
) -> FloatArray:
    """Return the budgets (K, days) that probably ran on `days`.

    A day's served recommendation is used if one was applied in the last week, or if its total
    exceeds that of the previous budgets. Otherwise the previous budgets are used.
    """
    history, recommendations = context.history, context.past_recommendations[campaign_index]
    budgets = _project_previous_budgets(context, campaign_index, days)
    is_followed = history.is_recommendation_applied[campaign_index, -DAYS_PER_WEEK:].any()
    for column, day in enumerate(days.tolist()):
        recommended_budgets = recommendations.find_latest_budgets(day)
        if recommended_budgets is not None and (
            is_followed or recommended_budgets.sum() > budgets[:, column].sum()
        ):
            budgets[:, column] = recommended_budgets
    return budgets


def _project_previous_budgets(
    context: InferenceContext, campaign_index: int, days: IntArray
) -> FloatArray:
    """Return the previous budgets carried to `days` (K, days), given promotions and schedules.

    The budgets are 0 more than `RECENT_DAYS` days after the day on which they last ran.
    """
    campaign = context.requests[campaign_index].campaign
    allocation_state = context.allocation_states[campaign_index]
    if allocation_state.previous_budget is None:
        return np.zeros((len(campaign.ad_lines), len(days)))
    multipliers = event_calendar.build_promotion_multipliers(
        campaign, np.append(days, allocation_state.previous_day)
    )
    budgets = allocation_state.previous_budget[:, None] * multipliers[:, :-1] / multipliers[:, -1:]
    budgets *= event_calendar.build_schedule_mask(campaign, days) & (
        days <= allocation_state.previous_day + RECENT_DAYS
    )
    fixed_totals = event_calendar.get_fixed_daily_budgets(campaign, days)
    shares = budgets / (budgets.sum(axis=0) + TINY)
    return np.where(np.isnan(fixed_totals), budgets, shares * fixed_totals)


def _group_equivalent_days(days: IntArray, breakpoints: IntArray) -> tuple[IntArray, IntArray]:
    """Return the first day and the size of each class of equivalent `days`.

    Days are equivalent if they share a weekday and an interval between `breakpoints`.
    """
    interval_index = np.searchsorted(breakpoints, days, side="right")
    class_keys = interval_index * DAYS_PER_WEEK + (days - days[0]) % DAYS_PER_WEEK
    _, first_indices, day_counts = np.unique(class_keys, return_index=True, return_counts=True)
    return days[first_indices], day_counts
