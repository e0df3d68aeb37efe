"""Exporting allocations as CSV, as a bulk upload, or as an edit of the user's bulk export."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection

from app.db import allocations, campaigns, observations
from app.domain.allocation import Allocation
from app.domain.bulk_file import ExportFile, FileFormat
from app.domain.campaign import ONE_DAY, Campaign
from app.domain.errors import NumericalError
from app.domain.goals import DateRange
from app.export.allocation_csv import render_allocations_csv
from app.export.bulk_export_editor import EditedBulkExport, edit_bulk_export
from app.export.bulk_export_reader import read_bulk_export
from app.export.bulk_upload import build_bulk_upload
from app.export.instructions import ExportableAllocation
from app.services.allocations.revisions import AllocationJson, parse_allocation
from app.services.allocations.serving import Allocator
from app.services.campaigns.queries import build_campaign_not_found_error
from app.services.context import ServiceContext


def export_allocations(
    context: ServiceContext,
    documents: Sequence[AllocationJson],
    file_format: FileFormat,
    account: str | None,
    failures: Mapping[str, str],
) -> ExportFile:
    """Return the allocations in `documents` as one file.

    `failures` maps the id of each campaign without an allocation to its error message. A CSV file
    lists them; any other format raises NumericalError.
    """
    exportables = _load_export_allocations(
        context, documents, include_served_budgets=file_format != "csv"
    )
    if file_format == "csv":
        return ExportFile(render_allocations_csv(exportables, failures))
    if failures:  # a bulk upload cannot report failures, so it would appear to be complete
        campaign_id, error_message = min(failures.items())
        raise NumericalError(f"Campaign {campaign_id!r} has no allocation. {error_message}")
    return build_bulk_upload(exportables, file_format, account).to_file()


def edit_platform_export(allocator: Allocator, campaign_id: str, data: bytes) -> EditedBulkExport:
    """Serve the campaign's allocation, and write its budgets into the bulk export `data`."""
    export = read_bulk_export(data)
    exportables = _load_export_allocations(
        allocator.context, [allocator.serve_campaign(campaign_id)], include_served_budgets=True
    )
    if not exportables:
        raise build_campaign_not_found_error(campaign_id)
    return edit_bulk_export(export, exportables[0])


def attach_served_budgets(
    context: ServiceContext, connection: Connection, pairs: Sequence[tuple[Campaign, Allocation]]
) -> list[ExportableAllocation[Allocation]]:
    """Return each of `pairs` with the budgets served since its campaign's last day with spend.

    Today's budgets are always included, because today's spend may be partial.
    """
    latest_spend_dates = observations.find_latest_spend_dates(
        connection, [campaign.key for campaign, _ in pairs]
    )
    date_range_by_campaign = {}
    for campaign, allocation in pairs:
        today = campaign.get_today(context.now())
        first_date = min(latest_spend_dates.get(campaign.key, today) + ONE_DAY, today)
        date_range_by_campaign[campaign.key] = DateRange(first_date, allocation.date)
    served_budgets = allocations.load_distinct_served_budgets(connection, date_range_by_campaign)
    return [
        ExportableAllocation(campaign, allocation, served_budgets) for campaign, allocation in pairs
    ]


def _load_export_allocations(
    context: ServiceContext, documents: Sequence[AllocationJson], *, include_served_budgets: bool
) -> list[ExportableAllocation[Allocation]]:
    """Pair each allocation with its campaign, omitting campaigns that have since been deleted."""
    allocation_by_campaign_id = {
        allocation.campaign_id: allocation for allocation in map(parse_allocation, documents)
    }
    with context.database.begin_snapshot() as connection:
        stored_campaigns = campaigns.load_campaigns(
            connection, list(allocation_by_campaign_id), context.advertiser
        )
        pairs = [
            (campaign, allocation_by_campaign_id[campaign.id]) for campaign in stored_campaigns
        ]
        if include_served_budgets:
            return attach_served_budgets(context, connection, pairs)
    return [ExportableAllocation(campaign, allocation) for campaign, allocation in pairs]
