"""JSON and HTML responses. Their content is already typed, so they skip FastAPI's validation."""

from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse

from app.api.cursors import encode_cursor
from app.domain.schema import to_json
from app.services.pagination import ItemPage

JSON_MEDIA_TYPE = "application/json"
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'"
)


def build_json_response(content: object, status: int = 200) -> Response:
    """Return a response with `content` serialized as JSON."""
    return Response(to_json(content), status, media_type=JSON_MEDIA_TYPE)


def build_paginated_response(page: ItemPage[Any]) -> Response:
    """Return a JSON response with the items of `page` and the cursor of the next page."""
    return build_json_response({"items": page.items, "next": encode_cursor(page.last_position)})


def is_browser_request(request: Request) -> bool:
    """Return whether the request's Accept header includes HTML."""
    return "text/html" in request.headers.get("accept", "")


def build_html_response(html: str, status: int = 200) -> Response:
    """Return an HTML response with the dashboard's Content-Security-Policy."""
    return HTMLResponse(html, status, {"Content-Security-Policy": CONTENT_SECURITY_POLICY})
