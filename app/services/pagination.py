"""Cursor pagination. Callers query `limit + 1` rows; the extra row indicates a next page."""

import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass

type DatedCursorPosition[Tiebreaker] = tuple[dt.date, Tiebreaker]
type CursorPosition = str | DatedCursorPosition[int] | DatedCursorPosition[str]


@dataclass(frozen=True)
class ItemPage[Item]:
    """One page of a paginated list."""

    items: Sequence[Item]
    last_position: CursorPosition | None  # the next page starts after it; None on the last page


def find_last_position[Row](
    rows: Sequence[Row], limit: int, get_position: Callable[[Row], CursorPosition]
) -> CursorPosition | None:
    """Return the position of the page's last row, or None if `rows` has at most `limit` rows."""
    return get_position(rows[limit - 1]) if len(rows) > limit else None


def build_page[Item](
    items: Sequence[Item], limit: int, get_position: Callable[[Item], CursorPosition]
) -> ItemPage[Item]:
    """Return a page of the first `limit` of `items`, which were queried with `limit + 1`."""
    return ItemPage(items[:limit], find_last_position(items, limit, get_position))
