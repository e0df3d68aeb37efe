"""Alembic environment. Uses the connection from `budget-bandit migrate`, or else DATABASE_URL."""

import os

from alembic import context
from sqlalchemy import Connection

from app.db.database import build_engine
from app.db.tables import metadata


def should_include_name(name: str | None, object_type: str, _parent_names: object) -> bool:
    """Return False for Procrastinate's tables, which are not in the application's metadata."""
    return not (object_type == "table" and str(name).startswith("procrastinate_"))


def run_migrations(connection: Connection) -> None:
    """Run the migrations on `connection` in a transaction."""
    context.configure(
        connection=connection, target_metadata=metadata, include_name=should_include_name
    )
    with context.begin_transaction():
        context.run_migrations()


if "connection" in context.config.attributes:
    run_migrations(context.config.attributes["connection"])
else:
    with build_engine(os.environ["DATABASE_URL"]).begin() as new_connection:
        run_migrations(new_connection)
