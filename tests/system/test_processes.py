"""The `serve`, `worker` and `migrate` commands, run as real subprocesses."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest
from alembic import command

from app.db.database import build_engine
from app.db.server.migration_runner import build_alembic_config
from tests.support import assert_success, run_command, run_process, run_service, wait_until

BLOCKED_MODEL_PUBLISH_SQL = """
    SELECT FROM pg_locks WHERE NOT granted AND relation = 'model_versions'::regclass
"""
LAST_CRON_TICK_SQL = "SELECT max(defer_timestamp) FROM procrastinate_periodic_defers"
REJECT_EXTENSIONS_SQL = """
    CREATE FUNCTION reject_extension() RETURNS event_trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE 'extension is not allow-listed'; END $$;
    CREATE EVENT TRIGGER reject_extension ON ddl_command_start WHEN TAG IN ('CREATE EXTENSION')
        EXECUTE FUNCTION reject_extension()
"""


def get_clicks_model_version(api):
    return assert_success(api.get("/v1/models/clicks"))["version"]


def test_replicas_migrate_once_refit_once_and_serve_same_allocation(empty_database_url):
    env = {"DATABASE_URL": empty_database_url, "BUDGET_BANDIT_REFIT_CRON": "* * * * * *"}
    replicas = [run_service("serve", **env) for _ in range(2)]
    # Start both concurrently, so that they race to migrate the empty database.
    with ThreadPoolExecutor(2) as executor:
        first_api, second_api = executor.map(lambda replica: replica.__enter__(), replicas)
    try:
        assert_success(first_api.create_campaign())
        first_api.simulate_days(10, {"a": 3, "b": 1, "c": 1})
        wait_until(lambda: get_clicks_model_version(second_api))
        preview = first_api.get_allocation(10, preview=True)
        assert second_api.get_allocation(10, preview=True) == preview
        allocation = first_api.get_allocation(10)
        with psycopg.connect(empty_database_url, autocommit=True) as connection:
            # The cron fires every second. Later ticks must not refit the unchanged data.
            [(last_tick,)] = connection.execute(LAST_CRON_TICK_SQL)
            wait_until(lambda: connection.execute(LAST_CRON_TICK_SQL).fetchone()[0] > last_tick + 1)
            wait_until(lambda: connection.execute("TABLE campaign_status_summaries").fetchall())
        assert get_clicks_model_version(second_api) == 1
        second_api.refit_models()
        assert second_api.get_allocation(10) == allocation
    finally:
        for replica in replicas:
            replica.__exit__(None, None, None)
    with run_service("serve", "--no-worker", DATABASE_URL=empty_database_url) as restarted_api:
        assert restarted_api.get_allocation(10) == allocation


def test_serve_logs_json_with_request_ids_and_exits_cleanly_on_sigterm(tmp_path):
    env = {"BUDGET_BANDIT_LOG_LEVEL": "INFO", "BUDGET_BANDIT_API_KEYS": "a-secret"}
    data_directory = tmp_path / "my data"
    with (
        (tmp_path / "log").open("w") as log_file,
        run_service("serve", "--data-dir", data_directory, output=log_file, **env) as api,
    ):
        headers = {"Authorization": "Bearer a-secret", "X-Request-Id": "trace-1"}
        assert_success(api.get("/v1/campaigns", headers=headers))
        assert run_command("migrate", "--data-dir", data_directory).returncode == 0
        assert api.is_responding()  # `migrate` did not stop the embedded Postgres that both used
        api.process.send_signal(signal.SIGTERM)
        assert api.process.wait() == 0
    log_text = (tmp_path / "log").read_text()
    entries = [json.loads(line) for line in log_text.splitlines() if line.startswith("{")]
    assert [entry["status"] for entry in entries if entry.get("request_id") == "trace-1"] == [200]
    assert "a-secret" not in log_text
    assert (data_directory / "password").read_text() not in log_text
    assert not (data_directory / "postgres" / "postmaster.pid").exists()


def test_job_of_killed_worker_is_retried_by_another_worker(empty_database_url):
    with (
        run_service("serve", "--no-worker", DATABASE_URL=empty_database_url) as api,
        psycopg.connect(empty_database_url, autocommit=True) as connection,
    ):
        assert_success(api.create_campaign())
        api.simulate_days(10, {"a": 3, "b": 1})
        assert api.post("/v1/refits").status_code == 202
        with (
            connection.transaction(),
            run_process("worker", DATABASE_URL=empty_database_url) as worker,
        ):
            # The lock blocks the refit when it publishes its model, so the kill comes mid-job.
            connection.execute("LOCK model_versions IN EXCLUSIVE MODE")
            wait_until(lambda: connection.execute(BLOCKED_MODEL_PUBLISH_SQL).rowcount)
            worker.kill()
        with run_process("worker", DATABASE_URL=empty_database_url):
            assert wait_until(lambda: get_clicks_model_version(api)) == 1


def test_worker_subprocess_starts_for_large_account_and_exits_with_parent(empty_database_url):
    ad_line_ids = [f"line-{index}" for index in range(800)]
    with (
        run_service("serve", "--no-worker", DATABASE_URL=empty_database_url) as api,
        psycopg.connect(empty_database_url, autocommit=True) as connection,
        run_process("worker", DATABASE_URL=empty_database_url) as worker,
    ):

        def query_worker_ids():
            rows = connection.execute("SELECT id FROM procrastinate_workers")
            return {worker_id for (worker_id,) in rows}

        assert_success(api.create_campaign())
        assert_success(api.post("/v1/plans?wait=true"))
        [parent_id] = query_worker_ids()
        for campaign_id in "defg":
            assert_success(api.create_campaign(ad_line_ids, id=campaign_id))
        [subprocess_id] = wait_until(lambda: query_worker_ids() - {parent_id})
        assert_success(api.post("/v1/plans?wait=true"))
        assert connection.execute("SELECT FROM allocations").rowcount == 5
        assert query_worker_ids() == {parent_id, subprocess_id}
        worker.kill()
        wait_until(lambda: subprocess_id not in query_worker_ids())


def test_waiting_requests_block_neither_other_requests_nor_sigterm(empty_database_url):
    """No worker runs, so each `wait=true` request would last until its 10-minute timeout."""
    with run_service("serve", "--no-worker", DATABASE_URL=empty_database_url) as api:
        for _ in range(12):
            with pytest.raises(httpx.ReadTimeout, match="timed out"):
                api.post("/v1/plans?wait=true", timeout=0.1)
        assert api.post("/v1/plans").status_code == 202

        with (
            ThreadPoolExecutor(1) as executor,
            psycopg.connect(empty_database_url, autocommit=True) as connection,
        ):
            response_future = executor.submit(api.post, "/v1/plans?wait=true&date=2030-01-01")
            queued_run_sql = "SELECT FROM runs WHERE subject = '2030-01-01'"
            wait_until(lambda: connection.execute(queued_run_sql).rowcount)
            api.process.send_signal(signal.SIGTERM)
            assert response_future.result().status_code == 202
        assert api.process.wait() == 0


def test_migrations_match_table_definitions(database_url):
    with build_engine(database_url).begin() as connection:
        assert command.check(build_alembic_config(connection)) is None


def test_migrations_create_no_extension(empty_database_url):
    """Azure's managed Postgres rejects extensions that are not allow-listed."""
    with psycopg.connect(empty_database_url) as connection:
        connection.execute(REJECT_EXTENSIONS_SQL)
    process = run_command("migrate", DATABASE_URL=empty_database_url)
    assert process.returncode == 0, process.stderr


def test_migrate_rejects_newer_schema_and_names_its_revision(empty_database_url):
    assert run_command("migrate", DATABASE_URL=empty_database_url).returncode == 0
    with psycopg.connect(empty_database_url) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    process = run_command("migrate", DATABASE_URL=empty_database_url)
    assert process.returncode == 1
    assert "schema 9999, newer" in process.stderr
