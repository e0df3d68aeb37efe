"""A long write or a large batch blocks only the requests that depend on it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from app.api import lock_retry, request_bodies
from app.db import database
from tests.support import assert_problem, assert_success, format_day, to_csv, wait_until

READER_COUNT = 60  # exceeds the sizes of the connection pool and of the server's thread pool
# One second exceeds the short lock timeout, so this selects only requests that use the long one.
LOCK_WAITERS_SQL = """
    SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'
        AND clock_timestamp() - query_start > '1 second'
"""


@pytest.fixture
def lock_holder(api, database_url):
    """A connection whose open transaction locks campaign "c", as an import does."""
    assert_success(api.create_campaign())
    with psycopg.connect(database_url) as connection:
        connection.execute("SELECT FROM campaigns FOR UPDATE")
        yield connection


def test_blocked_readers_do_not_block_other_campaigns_or_readiness(api, lock_holder, sql):
    assert_success(api.create_campaign(id="other"))
    with ThreadPoolExecutor(READER_COUNT) as executor:
        futures = [executor.submit(api.get_allocation, 0) for _ in range(READER_COUNT)]
        try:
            wait_until(lambda: sql(LOCK_WAITERS_SQL).rowcount >= lock_retry.MAX_LOCK_WAITERS)
            assert_success(api.get("/ready"))
            api.simulate_days(3, {"a": 1}, campaign_id="other")
            assert api.get_allocation(3, "other")["revision"] == 1
            assert sql(LOCK_WAITERS_SQL).rowcount == lock_retry.MAX_LOCK_WAITERS
        finally:
            lock_holder.rollback()
    assert {future.result()["revision"] for future in futures} == {1}


def test_retried_writes_are_stored_completely_and_once(api, lock_holder, sql):
    rows = [["date", "campaign", "ad_line", "spend", "clicks"], [format_day(0), "c", "a", 5, 7]]
    observation = {"ad_line_id": "b", "date": format_day(0), "reward": 3, "spend": 2}
    with ThreadPoolExecutor() as executor:
        futures = [
            executor.submit(api.upload_report, to_csv(rows)),
            executor.submit(api.post_observations, observation),
        ]
        try:
            wait_until(lambda: sql(LOCK_WAITERS_SQL).rowcount == len(futures))
        finally:
            lock_holder.rollback()
    assert [assert_success(future.result())["created"] for future in futures] == [1, 1]
    assert [row["reward"] for row in api.list_observations()] == [7, 3]


def test_run_requests_are_exempt_from_lock_waiter_limit(api, database_url, sql):
    request_count = lock_retry.MAX_LOCK_WAITERS + 1
    with ThreadPoolExecutor(request_count) as executor, psycopg.connect(database_url) as connection:
        connection.execute("LOCK runs")
        futures = [executor.submit(api.post, "/v1/plans") for _ in range(request_count)]
        wait_until(lambda: sql(LOCK_WAITERS_SQL).rowcount >= request_count)
    assert {future.result().status_code for future in futures} == {202}


def test_lock_timeout_returns_503_with_cause(lock_holder, api, service_context):
    service_context.database._lock_timeout = database.SHORT_LOCK_TIMEOUT
    response = api.get("/v1/campaigns/c/allocation")
    assert "Another write holds a lock" in assert_problem(response, 503)


class BlockingDateString(str):
    """Blocks the thread that validates it until `resume_event` is set."""

    blocked_event, resume_event = threading.Event(), threading.Event()

    def __getitem__(self, index):
        self.blocked_event.set()
        assert self.resume_event.wait(60)
        return super().__getitem__(index)


def test_health_check_responds_during_large_batch_validation(api, monkeypatch):
    def parse_with_blocking_date(body, original_parse_json=request_bodies._parse_json):
        content = original_parse_json(body)
        content["observations"][0]["date"] = BlockingDateString(format_day(0))
        return content

    assert_success(api.create_campaign())
    monkeypatch.setattr(request_bodies, "_parse_json", parse_with_blocking_date)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(api.simulate_days, 600, {"a": 1, "b": 1})
        try:
            assert BlockingDateString.blocked_event.wait(60)
            assert_success(api.get("/health", timeout=30))
        finally:
            BlockingDateString.resume_event.set()
    assert future.result()["created"] == 1200


def test_large_and_small_batches_return_same_validation_error(api):
    assert_success(api.create_campaign())
    valid_row = {"ad_line_id": "a", "date": format_day(0), "reward": 1}
    invalid_row = valid_row | {"date": "1/3/25"}
    small_batch_detail = assert_problem(api.post_observations(invalid_row))
    assert "observations.0.date: write the date as YYYY-MM-DD" in small_batch_detail
    large_batch_detail = assert_problem(api.post_observations(invalid_row, *[valid_row] * 2000))
    assert large_batch_detail == small_batch_detail
