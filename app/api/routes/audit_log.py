"""The route that lists the audit log."""

from typing import Annotated

from fastapi import Query, Response

from app.api import cursors
from app.api.auth import ViewerContext
from app.api.parameters import CursorQuery, PageSizeQuery
from app.api.responses import build_paginated_response
from app.api.routing import create_api_router
from app.api.schemas.base import Id, Page
from app.domain.audit_log import Change
from app.services import audit_log

router = create_api_router("7. Keys and changes")

CampaignIdQuery = Annotated[
    Id | None, Query(description="Only include this campaign's changes, even if it is deleted.")
]


@router.get("/changes", response_model=Page[Change])
def list_changes(
    service_context: ViewerContext,
    campaign_id: CampaignIdQuery = None,
    limit: PageSizeQuery = 100,
    cursor: CursorQuery = None,
) -> Response:
    """List the audit log, newest first: who changed, imported or deleted what, and when."""
    return build_paginated_response(
        audit_log.list_changes(service_context, campaign_id, cursors.decode_uuid(cursor), limit)
    )
