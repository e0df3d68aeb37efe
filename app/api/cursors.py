"""Opaque pagination cursors. Decoding a malformed cursor raises `InvalidInputError`."""

import base64
import datetime as dt
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from app.domain.errors import InvalidInputError
from app.services.pagination import CursorPosition, DatedCursorPosition

MAX_INTEGER_DIGITS = 18  # any number of this length fits in a bigint


def encode_cursor(position: CursorPosition | None) -> str | None:
    """Return `position` as unpadded URL-safe base64, or None if there is no next page."""
    if position is None:
        return None
    text = position if isinstance(position, str) else " ".join(map(str, position))
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


def decode_id(cursor: str | None) -> str:
    """Return the id in `cursor`. Without a cursor return "", which sorts before every id."""
    cursor = cursor or ""
    padded_cursor = cursor + "=" * (-len(cursor) % 4)
    with _translate_decode_errors():
        text = base64.b64decode(padded_cursor, altchars=b"-_", validate=True).decode()
    return text.replace("\0", "")


def decode_date_and_id(cursor: str | None) -> DatedCursorPosition[str] | None:
    """Return the (date, id) position in `cursor`, or None without a cursor."""
    if not cursor:
        return None
    date, _, item_id = decode_id(cursor).partition(" ")
    with _translate_decode_errors():
        return dt.date.fromisoformat(date), item_id


def decode_date_and_number(cursor: str | None) -> DatedCursorPosition[int] | None:
    """Return the (date, integer) position in `cursor`, or None without a cursor."""
    position = decode_date_and_id(cursor)
    if position is None:
        return None
    date, number = position
    with _translate_decode_errors():
        return date, int(number[:MAX_INTEGER_DIGITS])


def decode_uuid(cursor: str | None) -> str:
    """Return the UUID in `cursor`, or "" without a cursor."""
    with _translate_decode_errors():
        return str(uuid.UUID(decode_id(cursor))) if cursor else ""


@contextmanager
def _translate_decode_errors() -> Iterator[None]:
    try:
        yield
    except ValueError:
        message = "The cursor is not valid. Pass the `next` value of the previous page."
        raise InvalidInputError(message, "cursor") from None
