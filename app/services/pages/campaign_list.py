"""Data for the campaign list page, sorted by urgency and then by affected budget."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.db import campaign_overview
from app.db.campaign_overview import AdLineSearchHit, CampaignDetails, CampaignSortKey
from app.domain.status_summary import CampaignStatusSummary
from app.recommendation.batches import partition_campaign_ids
from app.services.allocations.status_summaries import compute_status_summaries
from app.services.context import ServiceContext

MAX_INLINE_REFRESH_AD_LINES = 6000


@dataclass(frozen=True)
class CampaignListItem:
    """One row of the campaign list."""

    sort_key: CampaignSortKey
    details: CampaignDetails
    status_summary: CampaignStatusSummary
    matching_ad_lines: Sequence[AdLineSearchHit]  # empty if there is no search text


@dataclass(frozen=True)
class CampaignListPage:
    """One page of the campaign list. The counts cover the matching campaigns on all pages."""

    campaigns: list[CampaignListItem]
    match_count: int
    issue_count: int  # campaigns that have an alert or are off pace
    outdated_count: int  # campaigns whose status summary awaits a worker


def load_campaign_list(context: ServiceContext, search: str, row_slice: slice) -> CampaignListPage:
    """Return the `row_slice` of the campaigns that match `search`, most urgent first.

    Workers maintain the status summaries. Outdated ones are recomputed here, but not stored, if
    their campaigns have at most MAX_INLINE_REFRESH_AD_LINES ad lines in total.
    """
    with context.database.begin_transaction() as connection:
        sort_keys = campaign_overview.list_campaign_sort_keys(
            connection, context.advertiser, context.now(), search
        )
    outdated_ad_line_counts = {
        sort_key.id: sort_key.outdated_ad_line_count
        for sort_key in sort_keys
        if sort_key.outdated_ad_line_count
    }
    fresh_summaries: dict[str, CampaignStatusSummary] = {}
    if sum(outdated_ad_line_counts.values()) <= MAX_INLINE_REFRESH_AD_LINES:
        for batch in partition_campaign_ids(outdated_ad_line_counts):
            fresh_summaries |= compute_status_summaries(context, batch)
    sort_keys = [
        _apply_status_summary(fresh_summaries[sort_key.id], sort_key)
        if sort_key.id in fresh_summaries
        else sort_key
        for sort_key in sort_keys
    ]
    page_sort_keys = sorted(sort_keys, key=_rank_by_urgency)[row_slice]
    campaign_ids = [sort_key.id for sort_key in page_sort_keys]
    with context.database.begin_transaction() as connection:
        details_by_id = campaign_overview.load_campaign_details(
            connection, campaign_ids, context.now()
        )
        search_hits_by_id = (
            campaign_overview.search_ad_lines(connection, campaign_ids, search) if search else {}
        )
    items = [
        CampaignListItem(
            sort_key=sort_key,
            details=details_by_id[sort_key.id],
            status_summary=fresh_summaries.get(sort_key.id)
            or details_by_id[sort_key.id].status_summary
            or CampaignStatusSummary(),
            matching_ad_lines=search_hits_by_id.get(sort_key.id, ()),
        )
        for sort_key in page_sort_keys
        if sort_key.id in details_by_id  # a campaign may be deleted between the two transactions
    ]
    issue_count = sum(sort_key.issue_type is not None for sort_key in sort_keys)
    return CampaignListPage(
        items,
        len(sort_keys),
        issue_count,
        outdated_count=len(outdated_ad_line_counts.keys() - fresh_summaries.keys()),
    )


def _apply_status_summary(
    status_summary: CampaignStatusSummary, sort_key: CampaignSortKey
) -> CampaignSortKey:
    return sort_key._replace(
        issue_type=status_summary.issue_type,
        affected_budget_usd=status_summary.affected_budget_usd,
        outdated_ad_line_count=None,
    )


def _rank_by_urgency(sort_key: CampaignSortKey) -> tuple[object, ...]:
    """Return a tuple that sorts alerts first, then pacing issues, then stale campaigns.

    The conditions are negated because False sorts before True.
    """
    has_stopped_reporting = sort_key.is_stale and sort_key.latest_observation_date is not None
    return (
        sort_key.issue_type != "alert",
        sort_key.issue_type != "pacing",
        sort_key.issue_type is None and not has_stopped_reporting,
        -sort_key.affected_budget_usd,
        not sort_key.is_running,
        sort_key.id,
    )
