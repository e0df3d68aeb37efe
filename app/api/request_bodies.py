"""Reading and parsing of request bodies within size limits."""

import json
from collections.abc import Callable
from typing import Any

import orjson
from fastapi import Request, UploadFile
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from app.domain import input_limits

MULTIPART_OVERHEAD_BYTES = 2**16
# Bounds memory use: 64 MB of "[]," would parse to gigabytes of objects.
MAX_JSON_CONTAINERS = 2 * input_limits.MAX_BATCH_ROWS
# Bounds validation time: pydantic builds an error for each unknown member.
MAX_MEMBERS_PER_CONTAINER = 8
BASE_MEMBER_ALLOWANCE = 100_000
# FastAPI validates on the event loop, where a larger body would block all other requests.
MAX_INLINE_VALIDATION_BYTES = 100_000

BodyValidator = Callable[..., tuple[Any, list[Any]]]  # returns (value, errors)


def limit_upload_size(request: Request) -> Request:
    """Return a copy of `request` that raises a 413 error if its upload exceeds the size limit."""
    return Request(
        request.scope,
        _limit_body_size(request, input_limits.MAX_FILE_BYTES + MULTIPART_OVERHEAD_BYTES),
    )


async def parse_json_request(request: Request, validate: BodyValidator) -> Request:
    """Return a copy of `request` with its body parsed as JSON.

    The Content-Type is ignored, so that curl needs no header. A large body is parsed and checked
    with `validate` in a worker thread.
    """
    receive = _limit_body_size(request, input_limits.MAX_BODY_BYTES)
    other_headers = [
        (name, value) for name, value in request.scope["headers"] if name != b"content-type"
    ]
    request.scope["headers"] = [*other_headers, (b"content-type", b"application/json")]
    parsed_request = _ParsedRequest(request.scope, receive)
    try:
        body = await parsed_request.body()
    except ClientDisconnect:
        raise HTTPException(400, "The connection closed before the body had ended.") from None
    if len(body) > MAX_INLINE_VALIDATION_BYTES:
        parsed_request.parsed_body = await run_in_threadpool(
            _parse_and_validate_json, body, validate
        )
    elif body:
        parsed_request.parsed_body = _parse_json(body)
    return parsed_request


def read_upload(file: UploadFile) -> bytes:
    """Return the content of `file`, rewinding first because a retried request rereads it."""
    file.file.seek(0)
    return file.file.read()


def _limit_body_size(request: Request, max_bytes: int) -> Receive:
    """Return an ASGI `receive` callable that raises a 413 error beyond `max_bytes`."""
    too_large_error = HTTPException(
        413, f"The body is larger than {max_bytes >> 20} MB. Send it in parts."
    )
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large_error
    received_bytes = 0

    async def receive() -> Message:
        nonlocal received_bytes
        message = await request.receive()
        received_bytes += len(message.get("body", b""))
        if received_bytes > max_bytes:
            raise too_large_error
        return message

    return receive


class _ParsedRequest(Request):
    """A request whose `json()` returns an already parsed body."""

    parsed_body: Any

    async def json(self) -> Any:
        return self.parsed_body


def _parse_and_validate_json(body: bytes, validate: BodyValidator) -> Any:
    """Return `body` as a schema instance, which FastAPI does not validate again."""
    content, errors = validate(_parse_json(body), loc=("body",))
    if errors:
        raise RequestValidationError(errors)
    return content


def _parse_json(body: bytes) -> Any:
    container_count = body.count(b"{") + body.count(b"[")
    max_member_count = BASE_MEMBER_ALLOWANCE + MAX_MEMBERS_PER_CONTAINER * container_count
    if container_count > MAX_JSON_CONTAINERS or body.count(b",") > max_member_count:
        message = (
            "The body has too many JSON values; "
            f"a batch holds up to {input_limits.MAX_BATCH_ROWS:,} rows."
        )
        raise HTTPException(413, message)
    try:
        return orjson.loads(body.decode(json.detect_encoding(body)))
    except ValueError as error:
        message = f"The body is not valid JSON in UTF-8, with finite numbers: {error}."
        raise HTTPException(422, message) from None
