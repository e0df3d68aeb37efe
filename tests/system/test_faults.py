"""Recovery from SIGKILL and database outages. The KILLS variable sets the number of kills."""

import itertools
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import text

from app.db import bulk_observations
from app.db.server.embedded import run_embedded_postgres
from tests.support import (
    ApiClient,
    assert_problem,
    assert_success,
    find_free_port,
    format_day,
    run_process,
    wait_until,
)

AD_LINE_IDS = "abc"
KILL_COUNT = int(os.environ.get("KILLS", "3"))
ALLOCATION_PATH = "/v1/campaigns/c/allocation"


class LoadGenerator:
    """Sends concurrent writes, reads and refits, and records what the service acknowledged."""

    def __init__(self, base_url):
        self._base_url = base_url
        self._stop_event = threading.Event()
        self.acknowledged_reward_by_date = {}
        self.allocation_by_revision = {}  # keyed by (date, revision)
        self.status_codes = set()

    @contextmanager
    def run_in_background(self):
        """Send each kind of request on its own thread. On exit, re-raise any thread's error."""
        senders = (
            self._post_observations,
            self._get_allocation,
            lambda api, _: api.post("/v1/refits"),
        )
        with ThreadPoolExecutor(len(senders)) as executor:
            futures = [executor.submit(self._send_until_stopped, sender) for sender in senders]
            try:
                yield
            finally:
                self._stop_event.set()
        for future in futures:
            future.result()

    def _send_until_stopped(self, send_request):
        sequence_numbers = itertools.count(1)
        with ApiClient(base_url=self._base_url, timeout=60) as api:
            while not self._stop_event.wait(0.02):
                with suppress(httpx.TransportError):
                    self.status_codes.add(send_request(api, next(sequence_numbers)).status_code)

    def _post_observations(self, api, sequence_number):
        """Post one batch in which every ad line's reward is `sequence_number`."""
        row = {"date": format_day(sequence_number % 300), "reward": sequence_number, "spend": 9}
        response = api.post_observations(
            *(row | {"ad_line_id": ad_line_id} for ad_line_id in AD_LINE_IDS)
        )
        if response.is_success:
            self.acknowledged_reward_by_date[row["date"]] = sequence_number
        return response

    def _get_allocation(self, api, _):
        """Request today's allocation, and assert that a repeated revision is unchanged."""
        response = api.get(ALLOCATION_PATH)
        if response.is_success:
            allocation = response.json()
            key = (allocation["date"], allocation["revision"])
            assert self.allocation_by_revision.setdefault(key, allocation) == allocation
        return response


def assert_no_data_loss(api, load):
    """Assert that batches are atomic, and that acknowledged writes and served revisions persist."""
    observations = assert_success(api.get("/v1/campaigns/c/rewards"))["items"]
    groups = itertools.groupby(observations, lambda observation: observation["date"])
    rewards_by_date = {date: [row["reward"] for row in rows] for date, rows in groups}
    assert all(rewards == rewards[:1] * len(AD_LINE_IDS) for rewards in rewards_by_date.values())
    assert load.acknowledged_reward_by_date and load.allocation_by_revision
    for date, acknowledged_reward in load.acknowledged_reward_by_date.items():
        # A later batch for the same date may have committed without being acknowledged.
        assert rewards_by_date[date][0] >= acknowledged_reward
    for (date, revision), allocation in load.allocation_by_revision.items():
        response = api.get(ALLOCATION_PATH, params={"date": date, "revision": revision})
        assert assert_success(response) == allocation
    assert load.status_codes <= {200, 202, 503}
    batch_count = max(load.acknowledged_reward_by_date.values())
    print(f"{batch_count} batches sent; {len(load.allocation_by_revision)} revisions served")


def test_acknowledged_writes_and_served_allocations_survive_sigkill(tmp_path):
    port, rng = find_free_port(), random.Random(0)
    base_url = f"http://127.0.0.1:{port}"
    command_by_name = {"api": ("serve", "--no-worker", "--port", port), "worker": ("worker",)}
    load = LoadGenerator(base_url)

    def start_process(name):
        return stack.enter_context(run_process(*command_by_name[name], "--data-dir", tmp_path))

    def kill_and_restart(name):
        if name == "postgres":  # its supervisor restarts it
            pid, *_ = (tmp_path / "postgres" / "postmaster.pid").read_text().split()
            os.kill(int(pid), signal.SIGKILL)
        else:
            process_by_name[name].kill()
            process_by_name[name].wait()
            process_by_name[name] = start_process(name)

    with ExitStack() as stack:
        stack.enter_context(run_embedded_postgres(tmp_path))
        process_by_name = {name: start_process(name) for name in command_by_name}
        api = stack.enter_context(ApiClient(base_url=base_url, timeout=120))
        wait_until(api.is_responding)
        assert_success(api.create_campaign(AD_LINE_IDS))
        with load.run_in_background():
            process_names = itertools.cycle(["postgres", *command_by_name])
            for name in itertools.islice(process_names, KILL_COUNT):
                time.sleep(rng.uniform(0.2, 2))
                kill_and_restart(name)
                wait_until(api.is_responding)
        assert api.refit_models()["runs"][0]["state"] == "done"
        wait_until(lambda: not assert_success(api.get("/v1/models/clicks"))["refitting"])
        assert_no_data_loss(api, load)


def test_embedded_postgres_stops_after_last_client_process_is_killed(tmp_path):
    pid_file = tmp_path / "postgres" / "postmaster.pid"
    with run_process("worker", "--data-dir", tmp_path) as worker:
        wait_until(pid_file.exists)
        worker.kill()
        assert wait_until(lambda: not pid_file.exists())


def test_service_returns_503_during_database_outage_and_recovers(api, database_url):
    assert_success(api.create_campaign())
    api.get_allocation(0)
    database_name = conninfo_to_dict(database_url)["dbname"]
    with psycopg.connect(database_url, dbname="postgres", autocommit=True) as admin_connection:
        admin_connection.execute(f"ALTER DATABASE {database_name} ALLOW_CONNECTIONS false")
        try:
            admin_connection.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s",
                [database_name],
            )
            for path in ("/ready", ALLOCATION_PATH):
                assert "database is not available" in assert_problem(api.get(path), 503)
            assert api.is_responding("/health")
        finally:
            admin_connection.execute(f"ALTER DATABASE {database_name} ALLOW_CONNECTIONS true")
    wait_until(api.is_responding)
    assert api.get_allocation(0)["revision"] == 1


def test_service_returns_503_while_database_disk_is_full(api, monkeypatch):
    assert_success(api.create_campaign())
    raise_disk_full = text("DO $$ BEGIN RAISE disk_full; END $$")
    monkeypatch.setattr(bulk_observations, "CREATE_STAGING_TABLE", raise_disk_full)
    monkeypatch.setattr(
        bulk_observations,
        "_copy_columns",
        lambda connection, *_: connection.execute(raise_disk_full),
    )
    observation = {"ad_line_id": "a", "date": format_day(0), "reward": 1, "spend": 1}
    assert "disk is full" in assert_problem(api.post_observations(observation), 503)
    assert "disk is full" in assert_problem(api.get("/ready"), 503)
    monkeypatch.undo()
    assert api.is_responding()
