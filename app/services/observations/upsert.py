"""The write path that posted and imported observations share."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from app.db import bulk_observations
from app.db.observations import find_latest_observation_dates, load_restatements
from app.domain.campaign import Campaign
from app.domain.errors import InvalidInputError
from app.domain.goals import DateRange
from app.domain.objective import OBJECTIVES
from app.domain.observation_merge import compute_date_ranges_by_key, merge_observations
from app.domain.observations import Counts, ObservationBatch
from app.domain.restatements import accumulate_restatements, assign_ages, extract_restatements
from app.recommendation.event_calendar import drop_excluded_observations
from app.services.unit_of_work import UnitOfWork


@dataclass(frozen=True)
class IncomingObservations:
    """Observations that are about to be stored, with the campaign of each row."""

    campaigns: Sequence[Campaign]  # locked by the current transaction
    campaign_index: NDArray[np.int64]  # for each row, an index into `campaigns`
    observations: ObservationBatch

    @property
    def campaign_keys(self) -> NDArray[np.int64]:
        """The campaign key of each row."""
        return self.broadcast_to_rows(lambda campaign: campaign.key)

    def broadcast_to_rows(self, get_value: Callable[[Campaign], int]) -> NDArray[np.int64]:
        """Return `get_value` of each row's campaign, evaluated once per campaign."""
        return np.array([get_value(campaign) for campaign in self.campaigns])[self.campaign_index]

    def mark_provisional_rows(
        self, now: dt.datetime, get_date_field: Callable[[int], str]
    ) -> IncomingObservations:
        """Return a copy in which the rows dated today, in campaign time, are provisional.

        Raise InvalidInputError for a future row, with `get_date_field(row_index)` as its field.
        """
        today = self.broadcast_to_rows(lambda campaign: campaign.get_today(now).toordinal())
        is_future = self.observations.date_ordinal > today
        if is_future.any():
            row_index = int(is_future.argmax())
            campaign = self.campaigns[self.campaign_index[row_index]]
            raise InvalidInputError(
                f"An observation for campaign {campaign.id!r} is dated "
                f"{dt.date.fromordinal(self.observations.date_ordinal[row_index])}, in the future: "
                f"it is {campaign.get_today(now)} in {campaign.timezone}. "
                "Correct the date or the campaign's timezone.",
                get_date_field(row_index),
            )
        return replace(
            self,
            observations=replace(
                self.observations, is_provisional=self.observations.date_ordinal == today
            ),
        )


def upsert_observations(
    unit_of_work: UnitOfWork, incoming: IncomingObservations, *, keep_budgets: bool
) -> Counts:
    """Merge `incoming` into the stored observations, and return the row counts by outcome.

    Also store each row's age, and the restatements from which conversion delays are estimated.
    With `keep_budgets`, a row without a budget keeps the stored budget.
    """
    connection = unit_of_work.connection
    campaign_keys = [campaign.key for campaign in incoming.campaigns]
    latest_stored_dates = find_latest_observation_dates(connection, campaign_keys)
    latest_ordinals = np.array(
        [latest_stored_dates.get(key, dt.date.min).toordinal() for key in campaign_keys]
    )
    np.maximum.at(latest_ordinals, incoming.campaign_index, incoming.observations.date_ordinal)
    rows = assign_ages(incoming.observations, latest_ordinals[incoming.campaign_index])
    row_campaign_keys = incoming.campaign_keys
    stored_rows = _load_overlapping_observations(
        connection,
        compute_date_ranges_by_key(row_campaign_keys, rows.date_ordinal),
        latest_stored_dates,
    )
    merge = merge_observations(stored_rows, rows, keep_budgets=keep_budgets)
    has_conversion_delay = incoming.broadcast_to_rows(
        lambda campaign: OBJECTIVES[campaign.objective].has_conversion_delay
    )
    needs_age_update = merge.has_aged & has_conversion_delay.astype(bool)
    unit_of_work.save_observations(row_campaign_keys, merge, needs_age_update)
    if needs_age_update.any():
        new_restatements = extract_restatements(
            drop_excluded_observations(incoming.campaigns, stored_rows), rows[needs_age_update]
        )
        stored_restatements = load_restatements(
            connection, np.unique(new_restatements["ad_line"]).tolist()
        )
        unit_of_work.save_restatements(
            accumulate_restatements(stored_restatements, new_restatements)
        )
    return merge.counts


def _load_overlapping_observations(
    connection: Connection,
    date_ranges: Mapping[int, DateRange],
    latest_stored_dates: Mapping[int, dt.date],
) -> ObservationBatch:
    """Return the stored rows within `date_ranges`. Both mappings are keyed by campaign key."""
    first_dates_by_day_count: dict[int, dict[int, dt.date]] = defaultdict(dict)
    for campaign_key, date_range in date_ranges.items():
        if date_range.first_date <= latest_stored_dates.get(campaign_key, dt.date.min):
            first_dates_by_day_count[date_range.day_count][campaign_key] = date_range.first_date
    batches = [
        bulk_observations.load_from_dates(connection, first_dates, day_count)
        for day_count, first_dates in first_dates_by_day_count.items()
    ]
    return ObservationBatch.concatenate([ObservationBatch.create_empty(), *batches])
