"""Listing the audit log, which `UnitOfWork` writes."""

from app.db import audit_log
from app.domain.audit_log import Change
from app.services.context import ServiceContext
from app.services.pagination import ItemPage, build_page


def list_changes(
    context: ServiceContext, campaign_id: str | None, after: str, limit: int
) -> ItemPage[Change]:
    """Return a page of the audit log entries visible to the caller, optionally for one campaign."""
    with context.database.begin_transaction() as connection:
        changes = audit_log.list_changes(
            connection, context.advertiser, campaign_id, after, limit + 1
        )
    return build_page(changes, limit, lambda change: change.id)
