"""Schema upgrades with Alembic."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, NullPool, func, select
from sqlalchemy.exc import DBAPIError

from app.db.database import build_engine
from app.db.server.schema_version import MIGRATIONS_DIRECTORY
from app.domain.errors import StartupError

MIGRATION_LOCK_ID = 0x6262_6D69_6772


def build_alembic_config(connection: Connection) -> Config:
    """Return an Alembic configuration that runs the project's migrations on `connection`."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    return config


def upgrade_schema(url: str) -> None:
    """Apply all pending migrations in one transaction, under a lock against concurrent starts."""
    try:
        with build_engine(url, poolclass=NullPool).begin() as connection:
            connection.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK_ID)))
            config = build_alembic_config(connection)
            known_revisions = [
                script.revision for script in ScriptDirectory.from_config(config).walk_revisions()
            ]
            current_revision = MigrationContext.configure(connection).get_current_revision()
            if current_revision is not None and current_revision not in known_revisions:
                raise StartupError(
                    f"The database has schema {current_revision}, "
                    f"newer than this release's {known_revisions[0]}. Upgrade budget-bandit."
                )
            command.upgrade(config, "head")
    except DBAPIError as error:
        raise StartupError(f"Cannot prepare the database: {str(error.orig).strip()}") from None
