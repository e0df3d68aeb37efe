"""Computing and caching campaign status summaries.

Summaries come from allocation previews, so computing one does not count as serving an allocation.
"""

from collections.abc import Sequence

from app.db import runs, status_summaries
from app.domain.status_summary import CampaignStatusSummary
from app.recommendation.batches import MAX_BATCH_AD_LINES, partition_campaign_ids
from app.recommendation.status_summaries import build_failure_status_summary, build_status_summary
from app.services.allocations.revisions import parse_allocation
from app.services.allocations.serving import Allocator
from app.services.context import ServiceContext


def compute_status_summaries(
    context: ServiceContext, campaign_ids: Sequence[str]
) -> dict[str, CampaignStatusSummary]:
    """Return the summary of tomorrow's allocation for one batch of campaigns, by campaign id."""
    batch = Allocator(context, date=None, is_preview=True).serve_batch(campaign_ids)
    summary_by_id = {}
    for campaign in batch.campaigns:
        if campaign.id in batch.failures:
            summary_by_id[campaign.id] = build_failure_status_summary(
                campaign, batch.failures[campaign.id]
            )
        else:
            summary_by_id[campaign.id] = build_status_summary(
                campaign, parse_allocation(batch.allocations[campaign.id])
            )
    return summary_by_id


def refresh_status_summaries(context: ServiceContext) -> bool:
    """Recompute and store one batch of outdated summaries; return False if there is no work now.

    Refits and plan runs take priority, because a client may be waiting for them.
    """
    with context.database.begin_transaction() as connection:
        if runs.has_active_runs(connection) or not status_summaries.try_acquire_refresh_lock(
            connection
        ):
            return False
        outdated_rows = status_summaries.list_outdated_summaries(
            connection, context.now(), limit=MAX_BATCH_AD_LINES
        )
        if not outdated_rows:
            return False
        campaign_ids, *_ = partition_campaign_ids(
            {row.campaign_id: row.ad_line_count for row in outdated_rows}
        )
        summary_by_id = compute_status_summaries(context, campaign_ids)
        if summary_by_id:
            refreshed_rows = (row for row in outdated_rows if row.campaign_id in summary_by_id)
            status_summaries.upsert_summaries(
                connection,
                [(row.version, summary_by_id[row.campaign_id]) for row in refreshed_rows],
            )
        return True
