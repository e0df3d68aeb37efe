"""File download responses, and validation of file uploads."""

from itertools import accumulate, takewhile
from typing import Any
from urllib.parse import quote

from fastapi import Request, Response

from app.domain.bulk_file import ExportFile
from app.domain.errors import InvalidInputError

CSV_MEDIA_TYPE = "text/csv"
XLSX_MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
MAX_HEADER_BYTES = 3000  # proxies reject a response whose headers exceed 4 KB

_DESCRIPTION_BY_HEADER = {
    "X-Lines-Left-Out": "Ad lines omitted from the file, percent-encoded. May be truncated.",
    "X-Lines-Left-Out-Count": "The total number of ad lines omitted from the file.",
}


def build_download_openapi_responses(*media_types: str) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` of a route that can return a file in `media_types`."""
    headers = {
        name: {"description": description, "schema": {"type": "string"}}
        for name, description in _DESCRIPTION_BY_HEADER.items()
    }
    return {200: {"content": {media_type: {} for media_type in media_types}, "headers": headers}}


def build_download_response(file: ExportFile) -> Response:
    """Return `file` as an attachment, with headers that list the ad lines it omits.

    The file name contains no user input. A charset is declared only for a file with a UTF-8 byte
    order mark, because an edited upload keeps its original encoding.
    """
    stem = f"{file.platform}-budgets" if file.platform else "allocations"
    extension, media_type = (
        ("xlsx", XLSX_MEDIA_TYPE) if file.is_workbook else ("csv", CSV_MEDIA_TYPE)
    )
    is_utf8 = file.data.startswith("\ufeff".encode())
    headers = {
        "Content-Type": f"{CSV_MEDIA_TYPE}; charset=utf-8" if is_utf8 else media_type,
        "Content-Disposition": f'attachment; filename="{stem}.{extension}"',
        "X-Lines-Left-Out-Count": str(len(file.left_out)),
    }
    if file.left_out:
        labels = (quote(ad_line.label, safe=" ()") for ad_line in file.left_out)
        header_values = accumulate(labels, lambda prefix, label: f"{prefix}, {label}")
        values_within_limit = takewhile(lambda value: len(value) <= MAX_HEADER_BYTES, header_values)
        headers["X-Lines-Left-Out"] = max(values_within_limit, key=len, default="").strip()
    return Response(file.data, headers=headers)


async def require_single_file(request: Request) -> None:
    """Reject a request with several files, since all but the last would be silently ignored."""
    if len((await request.form()).getlist("file")) > 1:
        message = (
            "Send one file per request. Imports with the same campaign option share a campaign."
        )
        raise InvalidInputError(message, "file")
