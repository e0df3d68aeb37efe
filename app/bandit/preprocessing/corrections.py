"""Corrections to raw observations: their ages, partial last days, and refunds."""

from dataclasses import replace

import numpy as np

from app.bandit.arrays import FloatArray, find_last_true
from app.bandit.preprocessing.history import History
from app.domain.observations import DAYS_PER_WEEK
from app.domain.partial_days import (
    COMPLETE_DAY_SPEND_FRACTION,
    MIN_COMPARISON_DAYS,
    detect_partial_last_day,
)
from app.domain.restatements import MAX_AGE_DAYS


def impute_observation_ages(history: History) -> History:
    """Return a copy of `history` with `age` imputed for observations that were sent only once.

    They are assumed to be current as of the campaign's last day. However, if an ad line's days are
    sent one at a time and never restated, they are all equally mature. They then count as final,
    unless the user has set a conversion delay.
    """
    rows, first_age = np.arange(len(history.spend)), history.first_age
    is_restated = (history.age > first_age) & ~history.is_excluded
    last_column = find_last_true(first_age >= 0)
    previous_column = find_last_true(
        (first_age >= 0) & (np.arange(history.day_count) < last_column[:, None])
    )
    is_sent_daily = (previous_column >= 0) & (
        first_age[rows, previous_column] == first_age[rows, last_column]
    )
    is_final = (
        is_sent_daily & ~is_restated.any(axis=1) & np.isnan(history.ad_line_metadata["delay_days"])
    )
    current_age = (history.last_day[:, None] - history.dates)[history.campaign_index].clip(
        max=MAX_AGE_DAYS
    )
    age = np.where(is_restated, history.age, np.where(is_final[:, None], MAX_AGE_DAYS, current_age))
    return replace(history, age=age)


def mark_partial_days(history: History) -> History:
    """Return a copy of `history` with `is_partial` set on each source's last day if it is partial.

    A day is partial if its spend is too low against both the previous week and its own budgets.
    """
    rows = np.arange(len(history.spend))
    last_column = history.last_reported_column
    is_earlier = np.arange(history.day_count) < last_column[:, None]
    previous_spend_column = find_last_true(
        (history.sum_within_source(history.spend > 0) > 0) & is_earlier
    )
    # If a pause leaves too few days to compare with, use the week before the pause.
    is_after_pause = last_column - previous_spend_column > DAYS_PER_WEEK - MIN_COMPARISON_DAYS
    week_end_column = np.where(is_after_pause, previous_spend_column, last_column - 1)
    columns = np.column_stack(
        [week_end_column[:, None] - np.arange(DAYS_PER_WEEK)[::-1], last_column]
    )
    spend = np.where(columns >= 0, history.spend[rows[:, None], columns.clip(0)], 0.0)
    # Omit ad lines without spend on the last day, or a stopped one could make it look partial.
    has_spend = spend[:, -1] > 0
    source_spend = history.sum_within_source(np.fmax(spend, 0.0) * has_spend[:, None])
    is_last_day_partial = detect_partial_last_day(source_spend)
    if not is_last_day_partial.any():
        return history

    budget = history.budget_or_recommendation[rows, last_column]
    source_budget = history.sum_within_source(np.where(has_spend, budget, 0.0))
    is_last_day_partial &= source_spend[:, -1] < COMPLETE_DAY_SPEND_FRACTION * np.fmin(
        source_budget, history.daily_budget[history.campaign_index]
    )
    is_partial = history.is_partial.copy()
    is_partial[rows, last_column] = is_last_day_partial & ~np.isnan(spend[:, -1])
    return replace(history, is_partial=is_partial)


def subtract_refunds(revenue: FloatArray) -> FloatArray:
    """Return `revenue` (L, W) with each negative day deducted from the latest earlier revenue.

    A refund reverses an earlier order, so no day in the returned array is negative.
    """
    cumulative = np.nancumsum(revenue, axis=1)
    # Refunds of orders from before the window must not reduce later days.
    cumulative -= np.minimum.accumulate(np.minimum(cumulative, 0.0), axis=1)
    cumulative_net = np.minimum.accumulate(cumulative[:, ::-1], axis=1)[:, ::-1]
    net_revenue = np.where(np.isnan(revenue), np.nan, np.diff(cumulative_net, axis=1, prepend=0.0))
    return np.where((revenue < 0).any(axis=1, keepdims=True), net_revenue, revenue)
