"""A campaign's promotions, exclusions and ad line schedules as arrays.

`days` holds D date ordinals, and the arrays have shape (K, D) unless stated otherwise.
"""

import datetime as dt
from collections.abc import Iterable, Sequence

import numpy as np

from app.bandit.arrays import BoolArray, FloatArray, IntArray
from app.domain.campaign import AdLine, Campaign
from app.domain.events import Event
from app.domain.observations import ObservationBatch
from app.recommendation.history_window import collect_ad_line_keys, find_indices


def build_promotion_multipliers(campaign: Campaign, days: IntArray) -> FloatArray:
    """Return each ad line's reward multiplier on `days`, which is 1 outside promotions.

    Where promotions overlap, the one that starts later takes precedence.
    """
    multipliers = np.ones((len(campaign.ad_lines), len(days)))
    for event in _select_overlapping_events(campaign.events, days):
        if event.lift is not None:
            multipliers[_build_event_mask(campaign, event, days)] = event.lift
    return multipliers


def build_promotion_multipliers_for_date(campaign: Campaign, date: dt.date) -> FloatArray:
    """Return each ad line's reward multiplier on `date`, with shape (K, 1)."""
    return build_promotion_multipliers(campaign, np.array([date.toordinal()]))


def build_exclusion_mask(campaign: Campaign, days: IntArray) -> BoolArray:
    """Return whether an exclusion covers each ad line on each of `days`."""
    return _build_any_event_mask(
        campaign, (event for event in campaign.events if event.kind == "exclusion"), days
    )


def drop_excluded_observations(
    campaigns: Sequence[Campaign], observations: ObservationBatch
) -> ObservationBatch:
    """Return `observations` without the rows that an exclusion covers.

    Restatements are stored as sums, so excluded rows must be dropped before they are added.
    """
    keep_mask = np.ones(len(observations), dtype=bool)
    for campaign in campaigns:
        if any(event.kind == "exclusion" for event in campaign.events):
            ad_line_keys = collect_ad_line_keys([campaign])
            row_indices = np.flatnonzero(np.isin(observations.ad_line_key, ad_line_keys))
            days, columns = np.unique(observations.date_ordinal[row_indices], return_inverse=True)
            keep_mask[row_indices] = ~build_exclusion_mask(campaign, days)[
                find_indices(observations.ad_line_key[row_indices], ad_line_keys), columns
            ]
    return observations if keep_mask.all() else observations[keep_mask]


def build_training_multipliers(campaign: Campaign, days: IntArray, date: dt.date) -> FloatArray:
    """Return `History.promotion_multiplier` as of `date`, with NaN on days not to train on.

    These are excluded days, and the days of any promotion that is not active on `date`.
    """
    masked_events = (
        event
        for event in campaign.events
        if event.kind == "exclusion" or not event.is_active_on(date)
    )
    return np.where(
        _build_any_event_mask(campaign, masked_events, days),
        np.nan,
        build_promotion_multipliers(campaign, days),
    )


def build_schedule_mask(campaign: Campaign, days: IntArray) -> BoolArray:
    """Return whether each of `days` lies within each ad line's start and end dates."""
    ad_lines = campaign.ad_lines_by_id.values()
    start_day = np.array(
        [[(ad_line.start_date or dt.date.min).toordinal()] for ad_line in ad_lines]
    )
    end_day = np.array([[(ad_line.end_date or dt.date.max).toordinal()] for ad_line in ad_lines])
    return (start_day <= days) & (days <= end_day)


def get_fixed_daily_budgets(campaign: Campaign, days: IntArray) -> FloatArray:
    """Return the campaign's budget (D,) on `days`, with NaN where pacing determines it."""
    budgets = (campaign.get_daily_budget(dt.date.fromordinal(day)) for day in days.tolist())
    return np.array([np.nan if budget is None else float(budget) for budget in budgets])


def find_schedule_breakpoints(campaign: Campaign) -> IntArray:
    """Return the sorted days on which an event or ad line starts, and the day after each ends."""
    items: list[Event | AdLine] = [*campaign.events, *campaign.ad_lines]
    start_days = [item.start_date.toordinal() for item in items if item.start_date]
    stop_days = [item.end_date.toordinal() + 1 for item in items if item.end_date]
    return np.unique(np.array(start_days + stop_days, dtype=np.int64))


def _build_any_event_mask(campaign: Campaign, events: Iterable[Event], days: IntArray) -> BoolArray:
    """Return whether any of `events` covers each ad line on each of `days`."""
    mask = np.zeros((len(campaign.ad_lines), len(days)), dtype=bool)
    for event in _select_overlapping_events(events, days):
        mask |= _build_event_mask(campaign, event, days)
    return mask


def _select_overlapping_events(events: Iterable[Event], days: IntArray) -> list[Event]:
    first_day, last_day = days.min(initial=dt.date.max.toordinal()), days.max(initial=0)
    return [
        event
        for event in events
        if event.start_date.toordinal() <= last_day and event.end_date.toordinal() >= first_day
    ]


def _build_event_mask(campaign: Campaign, event: Event, days: IntArray) -> BoolArray:
    covered_ids = set(event.ad_lines or campaign.ad_lines_by_id)
    is_covered = np.array([[ad_line_id in covered_ids] for ad_line_id in campaign.ad_lines_by_id])
    return (
        is_covered & (event.start_date.toordinal() <= days) & (days <= event.end_date.toordinal())
    )
