"""Procrastinate's tables, from a frozen range of its own migrations."""

import re
from importlib.resources import files

from alembic import op

revision = "0001"
down_revision = None

LAST_SCRIPT = "03.04.00_50_post_add_retry_failed_job_procedure.sql"
NEW_ENUM_VALUE = re.compile(r"ALTER TYPE (\w+) ADD VALUE (?:IF NOT EXISTS )?('\w+')[^;]*;")
# Every database has it already, and Azure refuses the statement even so.
CREATE_PLPGSQL = "CREATE EXTENSION IF NOT EXISTS plpgsql WITH SCHEMA pg_catalog;"


def upgrade() -> None:
    scripts = sorted(
        (files("procrastinate") / "sql" / "migrations").iterdir(), key=lambda path: path.name
    )
    sql = "\n;\n".join(
        path.read_text("utf-8").replace(CREATE_PLPGSQL, "")
        for path in scripts
        if path.name.endswith(".sql") and path.name <= LAST_SCRIPT
    )
    # Before Postgres 17 a transaction cannot use an enum value that it added, so the types start
    # with them all.
    for enum, value in NEW_ENUM_VALUE.findall(sql):
        sql = re.sub(
            rf"(CREATE TYPE {enum} AS ENUM \(.*?)\n\);",
            rf"\1\n, {value}\n);",
            sql,
            count=1,
            flags=re.DOTALL,
        )
    # On the driver's connection, since SQLAlchemy would read the scripts' % and : as parameters.
    op.get_bind().connection.driver_connection.execute(NEW_ENUM_VALUE.sub("", sql))
