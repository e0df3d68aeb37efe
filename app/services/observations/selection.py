"""Listing and deleting a campaign's stored observations."""

import datetime as dt
from dataclasses import dataclass

from app.db import observations
from app.domain.campaign import Campaign
from app.domain.errors import InvalidInputError
from app.domain.schema import ResponseSchema
from app.services.campaigns import queries
from app.services.campaigns.queries import require_ad_line, require_campaign
from app.services.context import ServiceContext
from app.services.experiments.evaluation import finalize_reports_before_deletion
from app.services.pagination import DatedCursorPosition, ItemPage, find_last_position
from app.services.unit_of_work import open_unit_of_work


@dataclass(frozen=True)
class StoredResult(ResponseSchema):
    """A stored observation: one ad line's reward, spend and budget for one day."""

    campaign_id: str
    """The id of the campaign."""
    ad_line_id: str
    """The id of the ad line."""
    date: dt.date
    """The day of the observation, in the campaign's time zone."""
    reward: float
    """The day's clicks, conversions, revenue or score, according to the campaign's objective."""
    spend: float
    """The reported spend. If none was reported, the reported or recommended budget."""
    budget: float | None
    """The reported budget, if any."""
    clicks: float | None
    """The clicks that were reported alongside another kind of reward, if any."""
    provisional: bool
    """Whether the observation was received before its day ended."""


@dataclass(frozen=True)
class ObservationFilter:
    """A subset of one campaign's observations. Dates are inclusive; None means no restriction."""

    campaign_id: str
    ad_line_id: str | None = None
    start_date: dt.date | None = None
    end_date: dt.date | None = None

    def to_selection(self, campaign: Campaign) -> observations.ObservationSelection:
        """Resolve the ids to database keys, or raise NotFoundError for an unknown ad line."""
        return observations.ObservationSelection(
            campaign_key=campaign.key,
            ad_line_key=None
            if self.ad_line_id is None
            else require_ad_line(campaign, self.ad_line_id).key,
            start_date=self.start_date or dt.date.min,
            end_date=self.end_date or dt.date.max,
        )

    def format_description(self) -> str:
        """Return a description of the filter for the audit log."""
        scope = "every ad line" if self.ad_line_id is None else f"ad line {self.ad_line_id!r}"
        return f"{scope}, from {self.start_date or 'the start'} to {self.end_date or 'the end'}"


def list_observations(
    context: ServiceContext,
    observation_filter: ObservationFilter,
    after: DatedCursorPosition[str] | None,
    limit: int,
) -> ItemPage[StoredResult]:
    """Return a page of the matching observations that follow the (date, ad line id) `after`."""
    with context.database.begin_snapshot() as connection:
        campaign = queries.load_campaign(context, connection, observation_filter.campaign_id)
        start_position = _resolve_cursor_position(after, campaign) if after else None
        rows = observations.list_observations(
            connection, observation_filter.to_selection(campaign), start_position, limit + 1
        )
    ad_line_id_by_key = {ad_line.key: ad_line.id for ad_line in campaign.ad_lines}
    items = [
        StoredResult(
            campaign_id=observation_filter.campaign_id,
            ad_line_id=ad_line_id_by_key[row.ad_line_key],
            date=row.date,
            reward=row.reward,
            spend=row.spend,
            budget=row.budget,
            clicks=row.clicks,
            provisional=row.provisional,
        )
        for row in rows[:limit]
    ]
    last_position = find_last_position(
        rows, limit, lambda row: (row.date, ad_line_id_by_key[row.ad_line_key])
    )
    return ItemPage(items, last_position)


def delete_observations(
    context: ServiceContext, observation_filter: ObservationFilter, *, allow_delete_all: bool
) -> int:
    """Delete the matching observations and return their count.

    A filter with neither an ad line nor dates is rejected unless `allow_delete_all` is set.
    """
    with open_unit_of_work(context) as unit_of_work:
        campaign = require_campaign(
            unit_of_work.lock_campaigns([observation_filter.campaign_id]),
            observation_filter.campaign_id,
        )
        if observation_filter == ObservationFilter(campaign.id) and not allow_delete_all:
            raise InvalidInputError(
                "This would permanently delete all of the campaign's observations. Set ad_line_id "
                "or dates, or all=true to confirm.",
                "all",
            )
        finalize_reports_before_deletion(context, unit_of_work, campaign)
        row_count = unit_of_work.delete_observations(observation_filter.to_selection(campaign))
        if row_count:
            summary = f"{row_count:,} observations of {observation_filter.format_description()}."
            unit_of_work.record_campaign_change("delete_results", campaign, campaign, summary)
        return row_count


def _resolve_cursor_position(
    position: DatedCursorPosition[str], campaign: Campaign
) -> DatedCursorPosition[int]:
    """Replace the ad line id in `position` with its database key.

    Cursors contain ids because keys would reveal how many ad lines other advertisers have.
    """
    date, ad_line_id = position
    if ad_line_id not in campaign.ad_lines_by_id:
        raise InvalidInputError(
            "The cursor's ad line no longer exists. Start again without a cursor.", "cursor"
        )
    return date, campaign.ad_lines_by_id[ad_line_id].key
