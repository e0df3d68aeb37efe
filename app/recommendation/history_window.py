"""Selection of the dates in a campaign's history, and the position of each observation in it.

The window covers the last `HISTORY_WINDOW_DAYS` days. Long pauses in spend are compressed, so that
the window still reaches the observations from before them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import BoolArray, IntArray
from app.domain.campaign import Campaign
from app.domain.observations import (
    DAYS_PER_WEEK,
    HISTORY_WINDOW_DAYS,
    RECENT_DAYS,
    ObservationBatch,
)

OUTSIDE_WINDOW = -1  # the column index of an observation that is not in the window
# A compressed pause keeps up to six more days than this, so that every column keeps its weekday.
COMPRESSED_PAUSE_DAYS = RECENT_DAYS


class RowIndices(NamedTuple):
    """For each observation, the indices of its ad line and its campaign in the batch."""

    ad_line_index: IntArray
    campaign_index: IntArray


def collect_ad_line_keys(campaigns: Sequence[Campaign]) -> IntArray:
    """Return the ad line keys (L,) of `campaigns`, ordered by campaign and then by ad line id."""
    keys = [ad_line.key for campaign in campaigns for ad_line in campaign.ad_lines_by_id.values()]
    return np.array(keys, dtype=np.int64)


def find_indices(keys: IntArray, reference_keys: IntArray) -> IntArray:
    """Return the index of each of `keys` in `reference_keys`.

    A key that is absent gets the index of another key, so the caller must check for that case.
    """
    order = np.argsort(reference_keys)
    return order.take(np.searchsorted(reference_keys[order], keys), mode="clip")


def compute_row_indices(
    campaigns: Sequence[Campaign], observations: ObservationBatch
) -> RowIndices:
    """Return the batch indices of `observations`, all of which must belong to `campaigns`."""
    ad_line_index = find_indices(
        observations.ad_line_key, reference_keys=collect_ad_line_keys(campaigns)
    )
    ad_line_counts = [len(campaign.ad_lines) for campaign in campaigns]
    return RowIndices(
        ad_line_index, np.arange(len(campaigns)).repeat(ad_line_counts)[ad_line_index]
    )


def find_last_day_per_group(group_count: int, group_index: IntArray, days: IntArray) -> IntArray:
    """Return the maximum of `days` for each value of `group_index`, or 0 for an empty group."""
    last_days = np.zeros(group_count, dtype=np.int64)
    np.maximum.at(last_days, group_index, days)
    return last_days


def assign_day_columns(
    campaign_index: IntArray, observations: ObservationBatch, last_day: IntArray
) -> tuple[IntArray, IntArray]:
    """Return the window's date ordinals (C, W), and each observation's column or `OUTSIDE_WINDOW`.

    Args:
        campaign_index: The campaign of each observation.
        last_day: Each campaign's last observed day, shape (C,).
    """
    age = last_day[campaign_index] - observations.date_ordinal
    day_count = min(int(age.max(initial=0)) + 1, HISTORY_WINDOW_DAYS)
    dates = last_day[:, None] - np.arange(day_count)[::-1]
    columns = np.maximum(day_count - 1 - age, OUTSIDE_WINDOW)
    if (columns > OUTSIDE_WINDOW).all():
        return dates, columns

    has_spend = observations.spend > 0
    has_older_spend = (
        np.bincount(campaign_index, has_spend & (columns == OUTSIDE_WINDOW), len(last_day)) > 0
    )
    for paused_index in np.flatnonzero(
        has_older_spend & _detect_possible_pauses(campaign_index, age, has_spend, last_day)
    ):
        rows = np.flatnonzero(
            (campaign_index == paused_index) & (has_spend | (columns > OUTSIDE_WINDOW))
        )
        days = observations.date_ordinal[rows]
        dates[paused_index] = _compress_pauses(days[has_spend[rows]], last_day[paused_index])
        candidates = np.searchsorted(dates[paused_index], days)
        columns[rows] = np.where(
            dates[paused_index, candidates] == days, candidates, OUTSIDE_WINDOW
        )
    return dates, columns


def find_ad_lines_needing_older_history(
    campaigns: Sequence[Campaign], observations: ObservationBatch
) -> dict[int, list[int]]:
    """Return, by campaign key, the keys of the ad lines whose spend before the window is needed.

    `observations` covers each campaign's last `HISTORY_WINDOW_DAYS` days. After a possible pause,
    all its ad lines qualify. Otherwise only those without spend do, because older spend
    distinguishes an ad line that ended long ago from a new one.
    """
    ad_line_index, campaign_index = compute_row_indices(campaigns, observations)
    last_day = find_last_day_per_group(len(campaigns), campaign_index, observations.date_ordinal)
    has_spend = observations.spend > 0
    may_have_pause = _detect_possible_pauses(
        campaign_index, last_day[campaign_index] - observations.date_ordinal, has_spend, last_day
    )
    keys = collect_ad_line_keys(campaigns)
    keys_with_spend = set(keys[np.bincount(ad_line_index, has_spend, len(keys)) > 0].tolist())
    keys_by_campaign = {}
    for index in np.flatnonzero(last_day).tolist():
        campaign = campaigns[index]
        selected_keys = [
            ad_line.key
            for ad_line in campaign.ad_lines
            if may_have_pause[index] or ad_line.key not in keys_with_spend
        ]
        if selected_keys:
            keys_by_campaign[campaign.key] = selected_keys
    return keys_by_campaign


def _detect_possible_pauses(
    campaign_index: IntArray, age: IntArray, has_spend: BoolArray, last_day: IntArray
) -> BoolArray:
    """Return whether each campaign's window has over `COMPRESSED_PAUSE_DAYS` days without spend.

    `last_day` has shape (C,), and the other arrays have one entry per observation.
    """
    spend_mask = np.zeros((len(last_day), HISTORY_WINDOW_DAYS), dtype=bool)
    has_recent_spend = has_spend & (age < HISTORY_WINDOW_DAYS)
    spend_mask[campaign_index[has_recent_spend], age[has_recent_spend]] = True
    return (~spend_mask).sum(axis=1) > COMPRESSED_PAUSE_DAYS


def _compress_pauses(spend_days: IntArray, last_day: int) -> IntArray:
    """Return the window's days (W,), with whole weeks removed from the start of each long pause."""
    days = np.unique(np.append(spend_days, last_day + 1))
    removed_weeks = np.maximum(np.diff(days) - 1 - COMPRESSED_PAUSE_DAYS, 0) // DAYS_PER_WEEK
    keep_mask = np.ones(last_day + 1 - days[0] + HISTORY_WINDOW_DAYS, dtype=bool)
    first_day = days[0] - HISTORY_WINDOW_DAYS
    for day, week_count in zip(
        days[:-1][removed_weeks > 0], removed_weeks[removed_weeks > 0], strict=True
    ):
        pause_start = day + 1 - first_day
        keep_mask[pause_start : pause_start + week_count * DAYS_PER_WEEK] = False
    return first_day + np.flatnonzero(keep_mask)[-HISTORY_WINDOW_DAYS:]
