"""Routes that manage API keys."""

from typing import Annotated

from fastapi import Response

from app.api import cursors
from app.api.auth import KeyAdminContext
from app.api.parameters import CursorQuery, PageSizeQuery, build_path_parameter
from app.api.responses import build_json_response, build_paginated_response
from app.api.routing import create_api_router
from app.api.schemas.api_keys import KeyRequest
from app.api.schemas.base import Id, Page
from app.domain.access import Key, NewKey
from app.services import keys

router = create_api_router("7. Keys and changes")


@router.post("/keys", status_code=201, response_model=NewKey)
def create_key(service_context: KeyAdminContext, key_request: KeyRequest) -> Response:
    """Create an API key. Its secret is returned only in this response."""
    response = build_json_response(
        keys.create_key(
            service_context, key_request.name, key_request.role, key_request.advertiser
        ),
        201,
    )
    response.headers["Cache-Control"] = "no-store"
    return response


@router.get("/keys", response_model=Page[Key])
def list_keys(
    service_context: KeyAdminContext, limit: PageSizeQuery = 100, cursor: CursorQuery = None
) -> Response:
    """List API keys, ordered by id. Secrets are not included."""
    return build_paginated_response(
        keys.list_keys(service_context, cursors.decode_id(cursor), limit)
    )


@router.delete("/keys/{key_id}", status_code=204)
def delete_key(
    service_context: KeyAdminContext,
    key_id: Annotated[Id, build_path_parameter("The API key's id.", "acme-reports")],
) -> None:
    """Delete an API key. It stops working immediately."""
    keys.delete_key(service_context, key_id)
