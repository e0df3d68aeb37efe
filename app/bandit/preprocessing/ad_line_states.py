"""Classification of each ad line's state, from its settings, inactivity and outages.

This is the only module that decides an ad line's state. docs/states.md describes the rules.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from app.bandit.arrays import BoolArray, FloatArray, IntArray, find_last_true
from app.bandit.preprocessing.history import History
from app.bandit.preprocessing.outages import Outages
from app.domain.observations import RECENT_DAYS
from app.domain.restatements import MAX_AGE_DAYS

MIN_SPENDABLE_BUDGET_FRACTION = 0.02  # of an even share; a smaller budget counts as no budget
GAP_WINDOW_DAYS = 2 * RECENT_DAYS
STOPPED_THRESHOLD_DAYS = 3
# Observations that are always one day behind the others only indicate another time zone.
LATE_THRESHOLD_DAYS = 2


class AdLineState(IntEnum):
    """The state of an ad line. States from `STOPPED` upward get no budget."""

    RUNNING = 0
    LATE = 1  # its observations are overdue, so its budget is frozen
    SUSPECT = 2  # it spends but its rewards have stopped, so its budget is frozen
    STOPPED = 3  # it has stopped spending
    PAUSED = 4
    OUTSIDE_DATES = 5  # before its `start_date` or after its `end_date`


@dataclass(frozen=True)
class InactivityStatistics:
    """How long each ad line has gone without spend, and how long it normally does.

    An *active day* is one on which the campaign spent and the ad line's source reported a complete
    observation. Arrays are (L,) unless noted.
    """

    is_active_day: BoolArray  # (L, W)
    has_budget: BoolArray  # on the last active day
    idle_days: IntArray  # active days with a budget since the ad line last spent or was resumed
    days_since_spend: IntArray  # active days since it last spent, with or without a budget
    last_reported_column: IntArray  # the last column that its source reported, or -1
    unreported_days: IntArray  # days after that column on which the campaign spent
    typical_gap_days: IntArray  # the longest gap in spend that occurred twice, such as a weekend
    reporting_delay_days: IntArray  # the smaller delay of its last two arrivals of observations


@dataclass(frozen=True)
class AdLineStateBatch:
    """The states of a batch of ad lines, with the evidence for them."""

    state: IntArray  # (L,) AdLineState values
    # (L,) the ad line is routinely late, but has reported observations at its frozen budget.
    can_unfreeze: BoolArray
    inactivity: InactivityStatistics
    outages: Outages

    @property
    def is_frozen(self) -> BoolArray:
        return (self.state == AdLineState.LATE) | (self.state == AdLineState.SUSPECT)

    @property
    def is_inactive(self) -> BoolArray:
        return self.state >= AdLineState.STOPPED


def classify_ad_line_states(history: History, outages: Outages) -> AdLineStateBatch:
    """Return the state of every ad line in `history`."""
    metadata, inactivity = history.ad_line_metadata, compute_inactivity_statistics(history)
    overdue_days = inactivity.idle_days - np.maximum(
        inactivity.typical_gap_days, inactivity.reporting_delay_days
    )
    last_activity_day = np.maximum(metadata["last_spend_day"], metadata["resumed_after"])
    is_stopped_before_window = (metadata["last_spend_day"] > 0) & (
        last_activity_day < history.dates[history.campaign_index, 0]
    )
    is_stopped = (
        metadata["is_stopped_on_platform"]
        | is_stopped_before_window
        | (overdue_days >= STOPPED_THRESHOLD_DAYS)
    )

    missing_days = inactivity.unreported_days + np.maximum(
        inactivity.idle_days - inactivity.typical_gap_days, 0
    )
    # A single day with a reported spend of 0 does not make an ad line late.
    has_reported_zero = (
        history.spend[np.arange(len(metadata)), find_last_true(inactivity.is_active_day)] == 0
    )
    grace_days = np.minimum(
        np.maximum(inactivity.reporting_delay_days, has_reported_zero), LATE_THRESHOLD_DAYS - 1
    )
    has_started = metadata["last_spend_day"] >= np.maximum(metadata["resumed_after"], 1)
    is_late = has_started & inactivity.has_budget & (missing_days > grace_days)

    is_suspect = outages.ongoing_mask.any(axis=1) & ~outages.is_level_shift
    state = np.select(
        [metadata["is_outside_dates"], metadata["is_paused"], is_stopped, is_late, is_suspect],
        [
            AdLineState.OUTSIDE_DATES,
            AdLineState.PAUSED,
            AdLineState.STOPPED,
            AdLineState.LATE,
            AdLineState.SUSPECT,
        ],
        AdLineState.RUNNING,
    )
    is_routinely_late = (
        (state == AdLineState.LATE)
        & ~is_suspect
        & (missing_days <= inactivity.reporting_delay_days + 1)
    )
    return AdLineStateBatch(
        state,
        is_routinely_late & _has_observed_current_recommendation(history),
        inactivity,
        outages,
    )


def compute_inactivity_statistics(history: History) -> InactivityStatistics:
    """Return the inactivity statistics of every ad line in `history`."""
    columns = np.arange(history.day_count)
    has_spend = history.spend > 0
    campaign_has_spend = history.campaign_has_spend[history.campaign_index]
    is_active_day = campaign_has_spend & (history.sum_within_source(history.is_complete) > 0)
    has_budget = _compute_has_budget_mask(history)
    is_idle = is_active_day & has_budget & ~has_spend
    is_after_last_spend = columns > find_last_true(has_spend)[:, None]
    is_after_resume = (
        history.dates[history.campaign_index] > history.ad_line_metadata["resumed_after"][:, None]
    )
    last_reported_column = history.last_reported_column
    is_unreported = campaign_has_spend & (columns > last_reported_column[:, None])
    return InactivityStatistics(
        is_active_day=is_active_day,
        has_budget=has_budget[np.arange(len(has_spend)), find_last_true(is_active_day)],
        idle_days=(is_idle & is_after_resume & is_after_last_spend).sum(axis=1),
        days_since_spend=(is_active_day & is_after_last_spend).sum(axis=1),
        last_reported_column=last_reported_column,
        unreported_days=np.where(last_reported_column >= 0, is_unreported.sum(axis=1), 0),
        typical_gap_days=_compute_typical_gap_days(
            is_idle[:, -GAP_WINDOW_DAYS:], has_spend[:, -GAP_WINDOW_DAYS:]
        ),
        reporting_delay_days=_compute_reporting_delay_days(history),
    )


def detect_idle_campaigns(history: History) -> BoolArray:
    """Return whether each campaign (C,) has reported zero spend for unusually long.

    That means for longer than both one day and the campaign's typical gap in spend.
    """
    has_spend = history.sum_by_campaign(history.spend > 0) > 0
    is_idle = (history.sum_by_campaign(history.is_complete) > 0) & ~has_spend
    is_after_last_spend = np.arange(history.day_count) > find_last_true(has_spend)[:, None]
    idle_days = (is_idle & is_after_last_spend).sum(axis=1)
    return idle_days > np.maximum(
        _compute_typical_gap_days(is_idle[:, -GAP_WINDOW_DAYS:], has_spend[:, -GAP_WINDOW_DAYS:]), 1
    )


def _compute_has_budget_mask(history: History) -> BoolArray:
    """Return whether each ad line had a budget on each day (L, W).

    The evidence is its spend, its budget or its recommended budget. A day with none of these takes
    the previous day's value. Recommendations are ignored for an ad line that has never spent.
    """
    has_ever_spent = history.ad_line_metadata["last_spend_day"][:, None] > 0
    budget: FloatArray = np.where(
        np.isnan(history.budget) & has_ever_spent, history.recommended_budget, history.budget
    )
    min_budget = (
        MIN_SPENDABLE_BUDGET_FRACTION
        * (history.daily_budget / history.ad_line_counts)[history.campaign_index, None]
    )
    has_spend = history.spend > 0
    is_known = has_spend | ~np.isnan(budget)
    last_known_column = np.maximum.accumulate(is_known * np.arange(history.day_count), axis=1)
    return np.take_along_axis(has_spend | (budget > min_budget), last_known_column, axis=1)


def _compute_typical_gap_days(is_idle: BoolArray, has_spend: BoolArray) -> IntArray:
    """Return each row's second-highest number of idle days between two days with spend."""
    has_started = np.logical_or.accumulate(has_spend, axis=1)
    idle_count_at_last_spend = np.maximum.accumulate(
        (is_idle & has_started).cumsum(axis=1) * has_spend, axis=1
    )
    gap_days = np.diff(idle_count_at_last_spend, prepend=0, append=idle_count_at_last_spend[:, -1:])
    second_longest_gap: IntArray = np.sort(gap_days, axis=1)[:, -2]
    return second_longest_gap


def _compute_reporting_delay_days(history: History) -> IntArray:
    """Return the smaller delay (L,) of each ad line's last two arrivals, or 0 if it has fewer.

    The delay of observations that arrive together is the `first_age` of the newest one.
    """
    rows = np.arange(len(history.spend))
    has_known_arrival = (history.first_age >= 0) & (history.first_age < MAX_AGE_DAYS)
    arrival_day = history.dates[history.campaign_index] + history.first_age
    last_column = find_last_true(has_known_arrival)
    previous_column = find_last_true(
        has_known_arrival & (arrival_day < arrival_day[rows, last_column, None])
    )
    min_delay_days = np.minimum(
        history.first_age[rows, last_column], history.first_age[rows, previous_column]
    )
    return np.where(previous_column >= 0, min_delay_days, 0)


def _has_observed_current_recommendation(history: History) -> BoolArray:
    """Return whether each recommendation (L,) is unchanged since the day before the last spend."""
    last_spend_column = find_last_true(history.spend > 0)
    is_compared = np.arange(history.day_count) >= last_spend_column[:, None] - 1
    is_unchanged: BoolArray = (
        ~is_compared | (history.recommended_budget == history.recommended_budget[:, -1:])
    ).all(axis=1)
    return is_unchanged
