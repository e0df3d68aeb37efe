"""Reading the stored revisions of allocations that were already served."""

import datetime as dt

from pydantic import TypeAdapter

from app.db import allocations
from app.domain.allocation import Allocation, ServedAllocation
from app.domain.campaign import ONE_DAY, get_local_tomorrow
from app.domain.errors import NotFoundError
from app.domain.goals import DateRange
from app.services.campaigns import queries
from app.services.campaigns.queries import build_campaign_not_found_error
from app.services.context import ServiceContext
from app.services.pagination import DatedCursorPosition, ItemPage, find_last_position

AllocationJson = str
"""The exact JSON text of a served `Allocation`, which can be served again without parsing."""

_ALLOCATION_ADAPTER = TypeAdapter(Allocation)


def parse_allocation(document: AllocationJson) -> Allocation:
    """Return the validated `Allocation` that `document` encodes."""
    return _ALLOCATION_ADAPTER.validate_json(document)


async def find_stored_allocation(
    context: ServiceContext, campaign_id: str, date: dt.date | None, revision: int | None
) -> AllocationJson | None:
    """Return the stored allocation for `date` (default tomorrow), or None if it must be computed.

    This runs a single query on the event loop. Raise NotFoundError if the campaign or the
    requested `revision` does not exist.
    """
    now = context.now()
    # Tomorrow depends on the campaign's time zone, which this query returns, so fetch every
    # candidate date.
    date_range = DateRange(date, date) if date else DateRange(now.date(), now.date() + 2 * ONE_DAY)
    stored = await context.async_reader.fetch_allocations(
        campaign_id, context.advertiser, date_range, revision
    )
    if stored is None:
        raise build_campaign_not_found_error(campaign_id)
    date = date or get_local_tomorrow(stored.timezone, now)
    if revision is not None and date not in stored.document_by_date:
        raise NotFoundError(
            f"No revision {revision} was served for {date}. "
            "The campaign's /allocations lists them.",
            "revision",
        )
    return stored.document_by_date.get(date)


def list_served_allocations(
    context: ServiceContext, campaign_id: str, before: DatedCursorPosition[int] | None, limit: int
) -> ItemPage[ServedAllocation]:
    """Return a page of served revisions, newest first, older than the (date, revision) `before`."""
    with context.database.begin_snapshot() as connection:
        campaign = queries.load_campaign(context, connection, campaign_id)
        rows = allocations.list_served_revisions(connection, campaign.key, before, limit + 1)
    items = [
        ServedAllocation.from_parts(
            parse_allocation(row.document), served_at=row.served_at, current=row.is_valid
        )
        for row in rows[:limit]
    ]
    return ItemPage(items, find_last_position(rows, limit, lambda row: (row.date, row.revision)))
