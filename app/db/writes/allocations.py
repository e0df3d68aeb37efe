"""Statements that store and invalidate allocation revisions."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

from sqlalchemy import Connection, Update, bindparam, insert, update

from app.db.expressions import CAMPAIGN_DATES, build_campaign_date_parameters
from app.db.tables import allocations

_INVALIDATE = update(allocations).values(current=False).where(allocations.c.current)
_INVALIDATE_FROM_DATES = _INVALIDATE.where(
    allocations.c.campaign_key == CAMPAIGN_DATES.c.key, allocations.c.date >= CAMPAIGN_DATES.c.date
)


@dataclass(frozen=True)
class NewAllocationRevision:
    """A row to insert into the `allocations` table."""

    campaign_key: int
    date: dt.date
    revision: int
    settings_revision: int
    model_version: int
    served_before_day_end: bool
    depends_on_previous_day: bool
    amounts: bytes  # an array of AD_LINE_BUDGET_DTYPE
    document: str


def _build_insert_and_invalidate_next_day() -> Update:
    """Combine both writes in one statement, because every new allocation waits for them."""
    column_names = [field.name for field in fields(NewAllocationRevision)]
    parameters = {
        name: bindparam(f"new_{name}", type_=allocations.c[name].type) for name in column_names
    }
    insert_statement = insert(allocations).values(current=True, **parameters)
    inserted = insert_statement.returning(
        *allocations.c["campaign_key", "date", "served_before_day_end"]
    ).cte("inserted")
    return _INVALIDATE.where(
        inserted.c.served_before_day_end,
        allocations.c.campaign_key == inserted.c.campaign_key,
        allocations.c.date == inserted.c.date + 1,
        allocations.c.depends_on_previous_day,
    )


_INSERT_REVISION = _build_insert_and_invalidate_next_day()


def insert_revisions(connection: Connection, revisions: Sequence[NewAllocationRevision]) -> None:
    """Insert `revisions`, and invalidate the allocations that depend on them.

    A revision served before its day ended invalidates the next day's allocation, if that allocation
    has `depends_on_previous_day`.
    """
    rows = [
        {f"new_{name}": value for name, value in vars(revision).items()} for revision in revisions
    ]
    connection.execute(_INSERT_REVISION, rows)


def invalidate_from_dates(connection: Connection, first_date_by_key: Mapping[int, dt.date]) -> None:
    """Invalidate each campaign's allocations on or after its date in `first_date_by_key`."""
    connection.execute(
        _INVALIDATE_FROM_DATES, build_campaign_date_parameters(first_date_by_key.items())
    )
