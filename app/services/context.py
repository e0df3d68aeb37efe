"""The dependencies that are passed to every database-backed use case."""

import datetime as dt
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from app.db.async_reads import AsyncAllocationReader
from app.db.database import Database
from app.domain.access import Caller

if TYPE_CHECKING:
    from app.bandit.models.model import BanditModel


@dataclass
class ServiceContext:
    """The database, the clock, the cache of deserialized models and the current caller."""

    database: Database
    async_reader: AsyncAllocationReader  # open only while a server is running
    now: Callable[[], dt.datetime] = field(default=lambda: dt.datetime.now(dt.UTC))
    # Keyed by objective, then version; None marks a damaged version. Versions are immutable.
    model_cache: dict[str, dict[int, BanditModel | None]] = field(default_factory=dict)
    caller: Caller = field(default_factory=Caller)  # defaults to the service itself or a command

    def with_caller(self, caller: Caller, *, use_short_lock_timeout: bool) -> ServiceContext:
        """Return a copy for `caller` that shares the connections and the model cache."""
        database = (
            self.database.with_short_lock_timeout() if use_short_lock_timeout else self.database
        )
        return replace(self, caller=caller, database=database)

    @property
    def advertiser(self) -> str | None:
        """The advertiser that the caller is restricted to, or None if it is unrestricted."""
        return self.caller.advertiser


@contextmanager
def open_service_context(database_url: str) -> Iterator[ServiceContext]:
    """Yield a context for `database_url`, and close its database connections on exit."""
    with closing(Database(database_url)) as database:
        yield ServiceContext(database, AsyncAllocationReader(database.conninfo))
