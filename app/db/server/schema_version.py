"""Location of the migrations, and a fast check that a database's schema is current."""

from contextlib import suppress
from pathlib import Path

from sqlalchemy import NullPool, column, select, table
from sqlalchemy.exc import DBAPIError

from app.db.database import build_engine

# The wheel installs the migrations here. In a source checkout they are in the repository root.
_PACKAGED_MIGRATIONS_DIRECTORY = Path(__file__).parents[1] / "migrations"
MIGRATIONS_DIRECTORY = (
    _PACKAGED_MIGRATIONS_DIRECTORY
    if _PACKAGED_MIGRATIONS_DIRECTORY.exists()
    else Path(__file__).parents[3] / "migrations"
)
ALEMBIC_VERSION_TABLE = table("alembic_version", column("version_num"))


def is_schema_current(url: str) -> bool:
    """Return whether the database is at the latest revision, or False if it cannot be read.

    This avoids Alembic, which is slow to import. It relies on each migration's file name starting
    with its revision.
    """
    latest_file_name = max(path.name for path in (MIGRATIONS_DIRECTORY / "versions").glob("*.py"))
    latest_revision, _, _ = latest_file_name.partition("_")
    with suppress(DBAPIError), build_engine(url, poolclass=NullPool).connect() as connection:
        return connection.scalars(select(ALEMBIC_VERSION_TABLE)).all() == [latest_revision]
    return False
