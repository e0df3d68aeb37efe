"""Reads that run on the event loop: stored allocations, and the API keys that authorize them.

Fetching a stored allocation is by far the most frequent request.
"""

import datetime as dt
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import psycopg
from psycopg_pool import AsyncConnectionPool
from sqlalchemy import ColumnElement, bindparam, select

from app.db import poolers
from app.db.allocations import ALLOCATION_IS_VALID
from app.db.api_keys import NON_SECRET_COLUMNS
from app.db.bulk_observations import compile_driver_sql
from app.db.campaigns import is_visible_to
from app.db.database import POOL_TIMEOUT_SECONDS, translate_database_errors
from app.db.tables import allocations, api_keys, campaigns
from app.domain.access import Key
from app.domain.goals import DateRange

ASYNC_POOL_SIZE = 4
# Short, because a pool that backed off for minutes would stay empty long after an outage.
RECONNECT_TIMEOUT_SECONDS = 1.5


class StoredAllocations(NamedTuple):
    """A campaign's time zone and its stored allocation documents."""

    timezone: str
    document_by_date: dict[dt.date | None, str | None]


def _compile_documents_query(revision_condition: ColumnElement[bool]) -> str:
    """Return SQL that selects a campaign's documents that meet `revision_condition`.

    A campaign with no such document yields one row with a null date and document. An unknown
    campaign yields no rows.
    """
    join_condition = (
        (allocations.c.campaign_key == campaigns.c.key)
        & allocations.c.date.between(bindparam("first_date"), bindparam("last_date"))
        & revision_condition
    )
    return compile_driver_sql(
        select(campaigns.c.timezone, allocations.c.date, allocations.c.document)
        .select_from(campaigns.outerjoin(allocations, join_condition))
        .where(campaigns.c.id == bindparam("campaign_id"), is_visible_to(None))
    )


_VALID_DOCUMENTS_SQL = _compile_documents_query(ALLOCATION_IS_VALID)
_REVISION_DOCUMENTS_SQL = _compile_documents_query(allocations.c.revision == bindparam("revision"))
_API_KEY_SQL = compile_driver_sql(
    select(*NON_SECRET_COLUMNS).where(api_keys.c.digest == bindparam("digest"))
)


class AsyncAllocationReader:
    """Reader of stored allocations and API keys, with its own small async connection pool."""

    def __init__(self, conninfo: str) -> None:
        self._pool: AsyncConnectionPool[Any] = AsyncConnectionPool(
            conninfo,
            kwargs={"autocommit": True},
            configure=poolers.configure_async_connection,
            min_size=1,
            max_size=ASYNC_POOL_SIZE,
            timeout=POOL_TIMEOUT_SECONDS,
            reconnect_timeout=RECONNECT_TIMEOUT_SECONDS,
            open=False,
        )

    @asynccontextmanager
    async def open_pool(self) -> AsyncIterator[None]:
        """Keep the connection pool open for the duration of the context."""
        async with self._pool:
            yield

    async def fetch_allocations(
        self, campaign_id: str, advertiser: str | None, date_range: DateRange, revision: int | None
    ) -> StoredAllocations | None:
        """Return the stored documents in `date_range`, or None if the campaign is not visible.

        Each date has the requested `revision`, or the valid one if `revision` is None.
        """
        query = _VALID_DOCUMENTS_SQL if revision is None else _REVISION_DOCUMENTS_SQL
        parameters = {"campaign_id": campaign_id, "advertiser": advertiser, "revision": revision}
        with translate_database_errors():
            rows = await self._fetch_rows(
                query,
                parameters
                | {"first_date": date_range.first_date, "last_date": date_range.last_date},
            )
        if not rows:
            return None
        timezone, _, _ = rows[0]
        return StoredAllocations(timezone, {date: document for _, date, document in rows})

    async def fetch_api_key(self, digest: bytes) -> Key | None:
        """Return the API key whose secret hashes to `digest`, or None."""
        with translate_database_errors():
            rows = await self._fetch_rows(_API_KEY_SQL, {"digest": digest})
        return Key(*rows[0]) if rows else None

    async def _fetch_rows(self, query: str, parameters: dict[str, Any]) -> list[Any]:
        """Run `query`, retrying on a broken connection, since a pre-ping would double the cost."""
        failure_count = 0
        while True:
            connection = await self._pool.getconn()
            try:
                cursor = await connection.execute(query, parameters)
                return await cursor.fetchall()
            except psycopg.OperationalError:
                failure_count += 1
                if not connection.broken or failure_count > ASYNC_POOL_SIZE:
                    raise
            finally:
                await self._pool.putconn(connection)
