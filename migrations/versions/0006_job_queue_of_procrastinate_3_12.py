"""Procrastinate's own migrations, from where 0001 left off to its version 3.12."""

from importlib.resources import files

from alembic import op

revision = "0006"
down_revision = "0005"

SCRIPTS = (
    "03.11.00_01_pre_fetch_job_skip_null_lock.sql",
    "03.12.00_01_pre_add_lock_mode.sql",
    "03.12.00_02_pre_retry_job_fail_on_queueing_lock_conflict.sql",
    "03.12.00_03_pre_add_todo_doing_lock_index.sql",
    "03.12.00_50_post_add_lock_mode.sql",
    "03.12.00_51_post_drop_id_lock_index.sql",
)


def upgrade() -> None:
    driver = op.get_bind().connection.driver_connection
    for name in SCRIPTS:
        sql = (files("procrastinate") / "sql" / "migrations" / name).read_text("utf-8")
        # An upgrade is one transaction, and the queue is small.
        driver.execute(sql.replace("INDEX CONCURRENTLY", "INDEX"))
