"""Support for poolers such as PgBouncer, which may run each transaction in a different session.

Behind a pooler, a client cannot rely on prepared statements, session settings or LISTEN. A session
does retain the empty temporary table `bulk_observations.STAGING_TABLE`, so that table needs a new
name whenever the columns of `observations` change.
"""

from contextlib import suppress
from typing import Any

import psycopg

BACKEND_PID_QUERY = "SELECT pg_backend_pid()"
PROBE_COUNT = 8


def configure_connection(connection: psycopg.Connection[Any]) -> bool:
    """Configure a new connection, and return whether it goes through a pooler."""
    is_pooled = _disable_prepare_if_behind_pooler(connection, _fetch_backend_pid(connection))
    connection.rollback()
    return is_pooled


async def configure_async_connection(connection: psycopg.AsyncConnection[Any]) -> None:
    """Disable prepared statements on a new async connection if it goes through a pooler."""
    cursor = await connection.execute(BACKEND_PID_QUERY, prepare=False)
    [(backend_pid,)] = await cursor.fetchall()
    _disable_prepare_if_behind_pooler(connection, backend_pid)
    await connection.rollback()


def is_behind_pooler(conninfo: str) -> bool:
    """Return whether `conninfo` points to a pooler, or False if the server is unreachable.

    `configure_connection` still checks each later connection.
    """
    with suppress(psycopg.OperationalError), psycopg.connect(conninfo) as connection:
        return configure_connection(connection)
    return False


def has_shared_sessions(conninfo: str) -> bool:
    """Return whether two probe clients share a server session, or either one changes session."""
    with psycopg.connect(conninfo, autocommit=True) as first_client:
        if not configure_connection(first_client):
            return False
        with psycopg.connect(conninfo, autocommit=True) as second_client:
            clients = [first_client, second_client]
            backend_pids = [_fetch_backend_pid(client) for client in clients * PROBE_COUNT]
    initial_pids = backend_pids[: len(clients)]
    return len(set(initial_pids)) < len(clients) or backend_pids != initial_pids * PROBE_COUNT


def _disable_prepare_if_behind_pooler(
    connection: psycopg.BaseConnection[Any], backend_pid: int
) -> bool:
    """Return whether `connection` goes through a pooler, and if so disable prepared statements.

    A pooler reports a synthetic process id to its client, which differs from the real
    `backend_pid`.
    """
    is_pooled = backend_pid != connection.info.backend_pid
    if is_pooled:
        connection.prepare_threshold = None
    return is_pooled


def _fetch_backend_pid(connection: psycopg.Connection[Any]) -> int:
    [(backend_pid,)] = connection.execute(BACKEND_PID_QUERY, prepare=False)
    return backend_pid
