"""Starting, migrating, backing up and restoring the database."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from app.db.server import backups, schema_version
from app.domain.errors import NotFoundError, StartupError
from app.settings import Settings


def provide_database_url(settings: Settings) -> AbstractContextManager[str]:
    """Return a context manager that yields the database URL.

    If DATABASE_URL is not set, it runs embedded Postgres until exit and yields that server's URL.
    """
    if settings.database_url:
        return nullcontext(settings.database_url.get_secret_value())
    if sys.platform == "win32":
        raise StartupError(
            "Embedded Postgres does not run on Windows, so neither does the demo. "
            "For the other commands, set DATABASE_URL to a Postgres server of your own."
        )
    from app.db.server.embedded import run_embedded_postgres

    return run_embedded_postgres(settings.data_dir)


@contextmanager
def provide_migrated_database(settings: Settings) -> Iterator[str]:
    """Yield the database URL after applying any pending migrations."""
    with provide_database_url(settings) as database_url:
        if not schema_version.is_schema_current(database_url):
            from app.db.server.migration_runner import upgrade_schema

            upgrade_schema(database_url)
        yield database_url


def backup_database(settings: Settings, path: Path) -> None:
    """Dump the database to `path`, or raise NotFoundError if there is no database."""
    if not settings.database_url and not (settings.data_dir / "postgres").exists():
        message = f"There is no database in {settings.data_dir}. Set --data-dir or DATABASE_URL."
        raise NotFoundError(message)
    with provide_database_url(settings) as database_url:
        backups.dump_database(database_url, path)


def restore_database(settings: Settings, path: Path) -> None:
    """Load the backup at `path` into the configured database."""
    with provide_database_url(settings) as database_url:
        backups.restore_database(database_url, path)
