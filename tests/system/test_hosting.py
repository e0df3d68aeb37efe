"""Backups, Postgres over TLS or behind PgBouncer, and start-up errors of embedded Postgres."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from app.db import database
from app.db.server import backups, bundled_binaries
from app.db.server.embedded import run_embedded_postgres
from app.db.server.migration_runner import upgrade_schema
from app.domain.errors import BanditError, StartupError
from app.services.context import open_service_context
from tests.servers import serve_app
from tests.support import (
    PROJECT_ROOT,
    assert_success,
    run_command,
    run_process,
    run_service,
    wait_until,
)
from tests.system import external_servers

SESSION_STATE_SQL = """
    SELECT (SELECT count(*) FROM pg_prepared_statements), current_setting('lock_timeout'),
        (SELECT count(*) FROM pg_listening_channels())
"""
BLOCKED_DUMP_SQL = "SELECT FROM pg_locks WHERE NOT granted AND relation = 'campaigns'::regclass"


def test_backup_round_trips_through_server_that_requires_tls(
    api, database_url, empty_database_url, tmp_path
):
    assert_success(api.create_campaign(name="Été"))
    api.simulate_days(10, {"a": 3, "b": 1})
    expected_allocation = api.get_allocation(10)
    source_backup, tls_backup = tmp_path / "source.sql", tmp_path / "tls.sql"
    backups.dump_database(database_url, source_backup)
    with external_servers.run_tls_postgres() as tls_url:
        for arguments in (["restore", source_backup], ["backup", tls_backup]):
            # With an empty PATH, only the bundled client programs are available.
            process = run_command(*arguments, DATABASE_URL=tls_url, PATH="")
            assert process.returncode == 0, process.stderr
    backups.restore_database(empty_database_url, tls_backup)
    with (
        open_service_context(empty_database_url) as service_context,
        serve_app(service_context) as restored_api,
    ):
        assert restored_api.get_allocation(10) == expected_allocation
        assert restored_api.list_observations() == api.list_observations()


def test_backup_uses_system_pg_dump_if_server_is_newer_than_bundled(
    database_url, tmp_path, monkeypatch
):
    bin_directory = str(bundled_binaries.find_bin_directory())
    monkeypatch.setattr(bundled_binaries, "MAJOR_VERSION", 9)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BanditError, match="needs pg_dump of Postgres"):
        backups.dump_database(database_url, tmp_path / "backup.sql")
    monkeypatch.setenv("PATH", bin_directory)
    backups.dump_database(database_url, tmp_path / "backup.sql")
    assert backups.DUMP_COMPLETE_MARKER in (tmp_path / "backup.sql").read_bytes()


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_killed_backup_fails_and_leaves_only_previous_backup(
    database_url, sql, tmp_path, signal_number
):
    backup_path = tmp_path / "backup.sql"
    backup_path.write_text("the last one")
    with psycopg.connect(database_url) as lock_connection:
        lock_connection.execute("LOCK campaigns")
        with run_process("backup", backup_path, DATABASE_URL=database_url) as process:
            wait_until(lambda: sql(BLOCKED_DUMP_SQL).rowcount)
            process.send_signal(signal_number)
            # A process that handles the signal exits with 128 plus its number.
            assert process.wait(60) in (-signal_number, 128 + signal_number)
    wait_until(lambda: not sql(BLOCKED_DUMP_SQL).rowcount)
    assert list(tmp_path.iterdir()) == [backup_path]
    assert backup_path.read_text() == "the last one"


@pytest.mark.parametrize("supports_anonymous_files", [True, False])
def test_backup_is_owner_only_and_removes_stale_partial_file(
    database_url, tmp_path, monkeypatch, supports_anonymous_files
):
    if not supports_anonymous_files:
        monkeypatch.setattr(backups, "_open_anonymous_file", lambda _: None)
    (tmp_path / ".backup.sql.partial").write_text("of a killed one")
    backups.dump_database(database_url, tmp_path / "backup.sql")
    [backup_path] = tmp_path.iterdir()
    assert (backup_path.name, backup_path.stat().st_mode & 0o777) == ("backup.sql", 0o600)


def test_service_works_behind_pgbouncer_in_transaction_mode(empty_database_url):
    def run_daily_loop(campaign_id):
        assert_success(api.create_campaign(id=campaign_id))
        for day_index in range(10):
            api.simulate_days([day_index], {"a": 3, "b": 1}, campaign_id=campaign_id)
            allocation = api.get_allocation(day_index + 1, campaign_id)
            assert api.get_allocation(day_index + 1, campaign_id) == allocation

    with (
        external_servers.run_pgbouncer(empty_database_url, "transaction") as pooler_url,
        run_service("serve", DATABASE_URL=pooler_url) as api,
    ):
        with ThreadPoolExecutor() as executor:
            list(executor.map(run_daily_loop, "cdef"))
        for path in ("/v1/refits?wait=true", "/v1/plans?wait=true") * 2:
            assert assert_success(api.post(path))["runs"][0]["state"] == "done"
        # The pooler assigns sessions round-robin, so 20 queries reach every session in the pool.
        with psycopg.connect(pooler_url, autocommit=True, prepare_threshold=None) as connection:
            session_states = {connection.execute(SESSION_STATE_SQL).fetchone() for _ in range(20)}
        assert session_states == {(0, "0", 0)}


def test_idle_service_releases_pooler_sessions_to_other_clients(database_url):
    with (
        external_servers.run_pgbouncer(database_url, "session") as pooler_url,
        open_service_context(pooler_url) as service_context,
    ):
        with ExitStack() as transactions:
            for _ in range(database.MAX_CONNECTIONS):
                transactions.enter_context(service_context.database.begin_transaction())
        free_session_count = external_servers.PGBOUNCER_POOL_SIZE - database.POOL_SIZE_BEHIND_POOLER
        with ExitStack() as other_clients:
            for _ in range(free_session_count):
                connection = other_clients.enter_context(psycopg.connect(pooler_url))
                assert connection.execute("SELECT").rowcount


def test_backup_and_restore_errors_explain_unusable_path(
    database_url, empty_database_url, tmp_path
):
    with pytest.raises(BanditError, match="Cannot write .*no/backup.sql: No such file"):
        backups.dump_database(database_url, tmp_path / "no" / "backup.sql")
    compressed_backup = next(PROJECT_ROOT.glob("tests/system/dumps/*.sql.gz"))
    with pytest.raises(BanditError, match="unpack it"):
        backups.restore_database(empty_database_url, compressed_backup)


def test_backup_rejects_pipe_and_writes_through_symlink(database_url, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BanditError, match="device or a pipe"):
        backups.dump_database(database_url, tmp_path / "pipe")
    (tmp_path / "latest.sql").symlink_to("monday.sql")
    backups.dump_database(database_url, tmp_path / "latest.sql")
    assert backups.DUMP_COMPLETE_MARKER in (tmp_path / "monday.sql").read_bytes()


def test_backup_and_restore_reject_pooler_in_transaction_mode(empty_database_url, tmp_path):
    """pg_dump and psql change session settings, and that mode shares sessions between clients."""
    upgrade_schema(empty_database_url)
    backup_path = tmp_path / "backup.sql"
    with external_servers.run_pgbouncer(empty_database_url, "session") as pooler_url:
        backups.dump_database(pooler_url, backup_path)
    with external_servers.run_pgbouncer(empty_database_url, "transaction") as pooler_url:
        for operation in (backups.dump_database, backups.restore_database):
            with pytest.raises(BanditError, match="pooler in transaction mode"):
                operation(pooler_url, backup_path)


def test_embedded_postgres_startup_errors_name_their_cause(tmp_path):
    with run_embedded_postgres(tmp_path):
        pass
    with pytest.raises(StartupError, match="server's own directory"):
        run_embedded_postgres(tmp_path / "postgres").__enter__()
    (tmp_path / "postgres" / "PG_VERSION").write_text("16\n")
    with pytest.raises(StartupError, match="is of Postgres 16, and this release has Postgres 18"):
        run_embedded_postgres(tmp_path).__enter__()
    (tmp_path / "postgres" / "PG_VERSION").write_text("18\n")
    (tmp_path / "postgres" / "pg_hba.conf").write_text("nonsense")
    with pytest.raises(StartupError, match="did not start: could not load .*pg_hba.conf"):
        run_embedded_postgres(tmp_path).__enter__()
