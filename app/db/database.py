"""Connections and transactions. An outage or a full disk promptly raises a domain error."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import orjson
import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.types.json import set_json_dumps, set_json_loads
from sqlalchemy import Connection, Engine, create_engine, event, exc
from sqlalchemy.pool import ConnectionPoolEntry

from app.db import poolers
from app.domain.errors import DatabaseUnavailableError, LockTimeoutError, StartupError

POOL_TIMEOUT_SECONDS = 3.0
MAX_CONNECTIONS = 16
POOL_SIZE_BEHIND_POOLER = 4  # in session mode, an idle connection blocks another client
CONNECTION_DEFAULTS = {
    "connect_timeout": 3,
    "tcp_user_timeout": 10_000,
    "application_name": "budget-bandit",
}
SHORT_LOCK_TIMEOUT = "200ms"
LONG_LOCK_TIMEOUT = "120s"
_BEHIND_POOLER_INFO_KEY = "pooled"  # key in `Connection.info`
_OUTAGE_ERROR_TYPES = (
    exc.TimeoutError,  # the connection pool is exhausted
    psycopg.OperationalError,
    psycopg.InterfaceError,
    psycopg.errors.ReadOnlySqlTransaction,
)
_OUTAGE_MESSAGE_BY_ERROR_TYPE: dict[type, str] = {
    exc.TimeoutError: "Every connection to the database is in use",
    psycopg.errors.DiskFull: "The database's disk is full",
}

set_json_dumps(orjson.dumps)
set_json_loads(orjson.loads)


def build_conninfo(url: str) -> str:
    """Return the libpq connection string for `url`, with CONNECTION_DEFAULTS filled in."""
    try:
        url_parameters = conninfo_to_dict(url.replace("postgresql+psycopg://", "postgresql://", 1))
    except psycopg.ProgrammingError:
        raise StartupError(
            "DATABASE_URL is not of the form postgresql://user:password@host/name. "
            "Special characters in a password must be percent-encoded, as %40 for @."
        ) from None
    return make_conninfo(**(CONNECTION_DEFAULTS | url_parameters))  # type: ignore[arg-type]


def build_engine(url: str, **pool_options: Any) -> Engine:
    """Return an engine for `url`, which may be in any form that libpq accepts."""
    connect_args = conninfo_to_dict(build_conninfo(url))
    engine = create_engine(
        "postgresql+psycopg://",
        connect_args=connect_args,
        use_native_hstore=False,
        hide_parameters=True,  # keeps users' data out of the log
        **pool_options,
    )
    event.listen(engine, "connect", _record_pooler_detection, insert=True)
    return engine


def _record_pooler_detection(
    driver_connection: psycopg.Connection[Any], entry: ConnectionPoolEntry
) -> None:
    entry.info[_BEHIND_POOLER_INFO_KEY] = poolers.configure_connection(driver_connection)


@contextmanager
def translate_database_errors() -> Iterator[None]:
    """Convert lock timeouts to `LockTimeoutError`, and outages to `DatabaseUnavailableError`."""
    try:
        yield
    except (exc.SQLAlchemyError, psycopg.Error) as error:
        cause = error.orig if isinstance(error, exc.DBAPIError) else error
        if isinstance(cause, psycopg.errors.LockNotAvailable):
            raise LockTimeoutError(
                "Another write holds a lock that this one needs, and the wait timed out. Retry."
            ) from error
        if not isinstance(cause, _OUTAGE_ERROR_TYPES):
            raise
        problem = _OUTAGE_MESSAGE_BY_ERROR_TYPE.get(type(cause), "The database is not available")
        raise DatabaseUnavailableError(
            f"{problem}. Retry shortly; repeating a request is safe."
        ) from error


class Database:
    """A connection pool that opens transactions with a lock timeout."""

    def __init__(self, url: str) -> None:
        self.conninfo = build_conninfo(url)
        self.is_behind_pooler = poolers.is_behind_pooler(self.conninfo)
        pool_size = POOL_SIZE_BEHIND_POOLER if self.is_behind_pooler else MAX_CONNECTIONS
        self._engine = build_engine(
            url,
            pool_size=pool_size,
            max_overflow=MAX_CONNECTIONS - pool_size,
            pool_timeout=POOL_TIMEOUT_SECONDS,
            pool_pre_ping=True,
            pool_use_lifo=True,  # reuse the connection whose statements are already prepared
        )
        event.listen(self._engine, "connect", _configure_session)
        self._snapshot_engine = self._engine.execution_options(isolation_level="REPEATABLE READ")
        self._lock_timeout = LONG_LOCK_TIMEOUT

    def with_short_lock_timeout(self) -> Database:
        """Return a copy that shares the pool but waits only SHORT_LOCK_TIMEOUT for a lock."""
        database = copy.copy(self)
        database._lock_timeout = SHORT_LOCK_TIMEOUT
        return database

    def close(self) -> None:
        """Close the pooled connections."""
        self._engine.dispose()

    def begin_transaction(self) -> AbstractContextManager[Connection]:
        """Begin a transaction that commits on exit, or rolls back on an exception."""
        return self._begin_on_engine(self._engine)

    def begin_snapshot(self) -> AbstractContextManager[Connection]:
        """Begin a REPEATABLE READ transaction, whose statements all see the same snapshot."""
        return self._begin_on_engine(self._snapshot_engine)

    @contextmanager
    def _begin_on_engine(self, engine: Engine) -> Iterator[Connection]:
        """Yield a connection in a transaction on `engine`, with this instance's lock timeout."""
        with translate_database_errors(), engine.begin() as connection:
            if connection.info[_BEHIND_POOLER_INFO_KEY] or self._lock_timeout != SHORT_LOCK_TIMEOUT:
                connection.exec_driver_sql(_build_settings_sql("LOCAL", self._lock_timeout))
            yield connection


def _configure_session(
    driver_connection: psycopg.Connection[Any], entry: ConnectionPoolEntry
) -> None:
    """Apply the settings that API requests need to the session, saving a statement per request."""
    if not entry.info[_BEHIND_POOLER_INFO_KEY]:
        driver_connection.execute(_build_settings_sql("SESSION", SHORT_LOCK_TIMEOUT))
        driver_connection.commit()


def _build_settings_sql(scope: str, lock_timeout: str) -> str:
    return f"""
        SET {scope} jit = off;
        SET {scope} lock_timeout = '{lock_timeout}';
        SET {scope} idle_in_transaction_session_timeout = '10min'
    """
