"""Conversion of all errors to RFC 9457 problem documents or HTML error pages."""

from collections.abc import Mapping
from http import HTTPMethod, HTTPStatus
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Match

from app.api.responses import build_html_response, is_browser_request
from app.api.schemas.base import BaseSchema
from app.dashboard.pages import render_problem_page
from app.domain import errors

PROBLEM_MEDIA_TYPE = "application/problem+json"
API_ROOT_SEGMENTS = ("v1", "health", "ready", "metrics")
INVALID_URL_STATUSES = (404, 422)
MAX_FIELD_ERRORS = 20
MAX_MESSAGE_LENGTH = 4000
STATUS_BY_ERROR_TYPE = {
    errors.InvalidInputError: 422,
    errors.InputTooLargeError: 413,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.DatabaseUnavailableError: 503,
    errors.LockTimeoutError: 503,
}
DESCRIPTION_BY_STATUS = {
    400: "The body cannot be parsed.",
    401: "The API key is missing or invalid.",
    403: "The API key, host or origin is not allowed to make this request.",
    404: "The resource does not exist.",
    409: "The request conflicts with stored data.",
    413: "The request exceeds a size limit.",
    422: "A field or row is invalid. Nothing was stored.",
    503: "The database is down, full or busy. Retry.",
}
MESSAGE_BY_VALIDATION_ERROR_TYPE = {
    "extra_forbidden": "there is no such field; /docs lists the valid fields",
    "model_attributes_type": "this must be a JSON object; /docs lists its fields",
    "missing": "this is required",
}


class FieldError(BaseSchema):
    """A validation error in one field or row."""

    field: str
    """The path of the field, such as `observations.3.date`."""
    message: str
    """What is wrong, and how to fix it."""


class Problem(BaseSchema):
    """An error response, as defined by RFC 9457."""

    type: str
    """Always `about:blank`. Use `status` to identify the kind of error."""
    title: str
    """The HTTP status phrase."""
    status: int
    """The HTTP status code."""
    detail: str
    """What is wrong, and how to fix it."""
    errors: list[FieldError]
    """The invalid fields or rows, if any."""


OPENAPI_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {
        "description": description,
        "content": {PROBLEM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
    for status, description in DESCRIPTION_BY_STATUS.items()
} | {"default": {"description": "Any other error.", "model": Problem}}


def build_problem_response(
    status: int,
    detail: str,
    message_by_field: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    """Return a problem document, with one entry in `errors` per item of `message_by_field`."""
    body = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": _sanitize_message(detail),
        "errors": [
            {"field": _sanitize_message(field), "message": _sanitize_message(message)}
            for field, message in (message_by_field or {}).items()
        ],
    }
    return Response(orjson.dumps(body), status, headers, PROBLEM_MEDIA_TYPE)


def _sanitize_message(text: str) -> str:
    """Truncate `text`, and replace lone surrogates, which cannot be encoded as UTF-8."""
    return text[:MAX_MESSAGE_LENGTH].encode(errors="replace").decode()


def _build_error_response(
    request: Request,
    status: int,
    detail: str,
    message_by_field: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    """Return a problem document, or an HTML page where a person is likely to read it.

    A page is returned for a non-API path if a browser requested it or the status is 404 or 422.
    """
    path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    is_api = path.lstrip("/").partition("/")[0] in API_ROOT_SEGMENTS
    if is_api or not (is_browser_request(request) or status in INVALID_URL_STATUSES):
        return build_problem_response(status, detail, message_by_field, headers)
    page = build_html_response(render_problem_page(status, _sanitize_message(detail)), status)
    page.headers.update(headers or {})
    return page


def register_exception_handlers(app: FastAPI) -> None:
    """Register the handlers for domain errors, validation errors and HTTP errors on `app`."""

    @app.exception_handler(errors.BanditError)
    async def handle_domain_error(request: Request, error: errors.BanditError) -> Response:
        status, message = STATUS_BY_ERROR_TYPE.get(type(error), 500), str(error)
        is_row_error = error.field and error.field.startswith("observations")
        detail = f"{error.field}: {message}" if is_row_error else message
        headers = {"Retry-After": "2"} if status == 503 else None
        message_by_field = {error.field: message} if error.field else None
        return _build_error_response(request, status, detail, message_by_field, headers)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        message_by_field = dict(map(_format_validation_error, error.errors()[:MAX_FIELD_ERRORS]))
        detail = " ".join(f"{field}: {message}." for field, message in message_by_field.items())
        return _build_error_response(request, 422, detail, message_by_field)

    @app.exception_handler(HTTPException)
    async def handle_http_error(request: Request, error: HTTPException) -> Response:
        detail, headers = str(error.detail), error.headers
        if error.status_code == HTTPStatus.NOT_FOUND:
            detail = "There is no such route or page. /docs lists the routes."
        elif error.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
            allowed_methods = ", ".join(_find_allowed_methods(request))
            detail, headers = (
                f"This address takes only {allowed_methods}.",
                {"Allow": allowed_methods},
            )
        return _build_error_response(request, error.status_code, detail, headers=headers)


def _find_allowed_methods(request: Request) -> list[str]:
    """Return every method that the request's path accepts.

    Each method has its own route, and Starlette would report only the first route's methods.
    """

    def is_routed(method: str) -> bool:
        matches = (
            route.matches({**request.scope, "method": method}) for route in request.app.routes
        )
        return any(match == Match.FULL for match, _ in matches)

    methods = {method.value for method in HTTPMethod if is_routed(method)}
    if "GET" in methods or not methods:  # the static files of /docs match no method
        methods |= {"GET", "HEAD"}
    return sorted(methods)


def _format_validation_error(error: Mapping[str, Any]) -> tuple[str, str]:
    """Return the dotted field path and the message of a pydantic `error`."""
    location, *path = error["loc"]
    message = MESSAGE_BY_VALIDATION_ERROR_TYPE.get(
        error["type"], error["msg"].removeprefix("Value error, ")
    )
    return ".".join(str(part)[:100] for part in path) or location, message
