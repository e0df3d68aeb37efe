"""Databases written by earlier versions still open. Files in dumps/ are never edited.

`NAME.answers.json.gz` holds the responses that the version which wrote `NAME.sql.gz` gave, by path.
"""

import datetime as dt
import gzip
import json
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
from bs4 import BeautifulSoup

from app.db.server import backups
from app.db.server.migration_runner import upgrade_schema
from app.services.context import open_service_context
from tests.servers import run_fake_worker, serve_app
from tests.support import (
    assert_success,
    format_day,
    run_command,
    run_service,
    sum_with_unallocated,
    wait_until,
)

DUMPS_DIRECTORY = Path(__file__).parent / "dumps"
DUMPS_WITH_RESPONSES = sorted(
    path.name.partition(".")[0] for path in DUMPS_DIRECTORY.glob("*.answers.json.gz")
)
DATE_DEPENDENT_FIELDS = {"verdict", "summary", "basis"}  # of a running experiment

# Written at this time, with two sharded refits half done, and two refits and a plan queued.
RELEASE_0_2_DUMP = "0008-3b9b91e"
RELEASE_0_2_TIME = dt.datetime(2027, 1, 4, 12, tzinfo=dt.UTC)


def restore_dump(name, database_url, directory):
    path = directory / "dump.sql"
    path.write_bytes(gzip.decompress((DUMPS_DIRECTORY / f"{name}.sql.gz").read_bytes()))
    backups.restore_database(database_url, path)


@contextmanager
def serve_upgraded_dump(name, database_url, directory):
    """Yield the service context and an API client. No worker runs, so queued jobs stay queued."""
    restore_dump(name, database_url, directory)
    upgrade_schema(database_url)
    with open_service_context(database_url) as context, serve_app(context) as api:
        yield context, api


@pytest.fixture
def release_0_2(empty_database_url, tmp_path):
    with serve_upgraded_dump(RELEASE_0_2_DUMP, empty_database_url, tmp_path) as (context, api):
        context.now = lambda: RELEASE_0_2_TIME
        yield context, api


def select_expected_fields(expected, actual):
    """Return `actual` without the fields that later versions added to `expected`."""
    if isinstance(expected, dict):
        return {key: select_expected_fields(value, actual[key]) for key, value in expected.items()}
    if isinstance(expected, list):
        return [select_expected_fields(*pair) for pair in zip(expected, actual, strict=True)]
    return actual


def run_refits(context, api):
    """Refit every objective, and return the final states of the runs."""
    with run_fake_worker(context):
        return [run["state"] for run in api.refit_models()["runs"]]


@pytest.mark.parametrize("name", DUMPS_WITH_RESPONSES)
def test_upgraded_database_returns_its_original_responses(empty_database_url, name, tmp_path):
    responses_path = DUMPS_DIRECTORY / f"{name}.answers.json.gz"
    responses = json.loads(gzip.decompress(responses_path.read_bytes()))
    with serve_upgraded_dump(name, empty_database_url, tmp_path) as (context, api):
        for path, response in responses.items():
            expected = {key: response[key] for key in response.keys() - DATE_DEPENDENT_FIELDS}
            assert select_expected_fields(expected, assert_success(api.get(path))) == expected, path
        for campaign in responses["/v1/campaigns"]["items"]:
            path = f"/v1/campaigns/{campaign['id']}/allocation?date=2090-01-01"
            allocation = assert_success(api.get(path))
            expected_total = campaign["daily_budget"] or allocation["daily_budget"]
            model = responses[f"/v1/models/{campaign['objective']}"]
            assert float(sum_with_unallocated(allocation)) == expected_total
            assert allocation["model_version"] == model["version"]
        assert run_refits(context, api) == ["done"] * 4


def test_models_of_release_0_2_give_their_original_forecasts(release_0_2):
    _, api = release_0_2
    expected_rewards = {
        "clicks-0": 578.0798,  # linear, smooth
        "lagging": 19.8383,  # gp, smooth, with conversion delay
        "revenue-0": 861.14,  # nn, smooth
        "score-0": 225.426,  # gp, independent
    }
    for campaign_id, expected_reward in expected_rewards.items():
        path = f"/v1/campaigns/{campaign_id}"
        budgets = {ad_line["id"]: 50 for ad_line in assert_success(api.get(path))["ad_lines"]}
        request = {"date": "2027-01-05", "budgets": budgets}
        forecast = assert_success(api.post(f"{path}/forecast", json=request))
        assert forecast["expected_reward"]["mean"] == pytest.approx(expected_reward, rel=1e-4)


def test_campaign_list_shows_the_status_summaries_of_release_0_2(release_0_2, empty_database_url):
    _, api = release_0_2
    with psycopg.connect(empty_database_url) as connection:
        # A summary that was recomputed, rather than read, would then have no alert.
        connection.execute("UPDATE observations SET reward = 100")
    rows = BeautifulSoup(api.get("/").text, "lxml").table.select("tbody tr")
    assert len(rows) == 18
    assert [(row.a.text, row.select("td")[-1].text) for row in rows[:5]] == [
        ("revenue-0", "9.01"),
        ("stopped", "\N{EN DASH}"),
        ("revenue-1", "57"),
        ("shop", "42.70"),
        ("weeks", "200.00"),
    ]
    assert [bool(row.select(".tag.danger")) for row in rows] == [True] * 4 + [False] * 14
    assert "Results suddenly stopped for 'audio'" in rows[0].text
    assert "2 alerts" in rows[0].text


def test_jobs_queued_by_release_0_2_run_to_completion(release_0_2, empty_database_url):
    context, api = release_0_2
    with psycopg.connect(empty_database_url, autocommit=True) as connection:

        def count_runs(*states):
            query = "SELECT count(*) FROM runs WHERE state = ANY(%s)"
            return connection.execute(query, [list(states)]).fetchone()[0]

        assert (count_runs("running"), count_runs("queued")) == (2, 3)
        with run_fake_worker(context):
            wait_until(lambda: not count_runs("queued", "running"))
        assert count_runs("failed") == 0
        planned = connection.execute("SELECT count(*) FROM allocations WHERE date = '2027-01-06'")
        assert planned.fetchone() == (18,)
    for objective, version in {"clicks": 6, "conversions": 6, "revenue": 5, "score": 5}.items():
        model = assert_success(api.get(f"/v1/models/{objective}"))
        assert (model["version"], model["damaged_versions"]) == (version, [])


def test_upgrade_from_0002_marks_allocations_served_before_day_end(empty_database_url, tmp_path):
    """All revisions were served late on 4 January UTC, which was the 5th in Kiritimati."""
    restore_dump("0002-6ae9850", empty_database_url, tmp_path)
    with psycopg.connect(empty_database_url, autocommit=True) as db:
        db.execute("UPDATE models SET line_effects = 'independent' WHERE objective = 'clicks'")
        upgrade_schema(empty_database_url)
        earliest_by_timezone = db.execute(
            """SELECT timezone, min(date), min(model_version)
               FROM allocations JOIN campaigns ON key = campaign_key
               WHERE served_before_day_end GROUP BY 1 ORDER BY 1"""
        ).fetchall()
        in_effect = dict(db.execute("SELECT objective, in_effect FROM models").fetchall())
        revisions = dict(db.execute("SELECT objective, revision FROM models").fetchall())
    assert earliest_by_timezone == [
        ("Pacific/Kiritimati", dt.date(2027, 1, 5), 1),
        ("UTC", dt.date(2027, 1, 4), 1),
    ]
    assert in_effect["clicks"]["line_effects"] == "smooth"
    assert revisions == {"clicks": 1, "conversions": 1, "revenue": 1, "score": 1}  # clicks had 0
    assert in_effect["conversions"] == {
        "working_model": "linear",
        "line_effects": "smooth",
        "exploration": 0.3,
    }


def test_oldest_database_serves_stored_and_new_allocations(empty_database_url, tmp_path):
    with serve_upgraded_dump("0002", empty_database_url, tmp_path) as (context, api):
        for campaign_id, objective in (("smooth-0", "clicks"), ("independent-0", "score")):
            [stored] = assert_success(api.get(f"/v1/campaigns/{campaign_id}/allocations"))["items"]
            served = api.get_allocation(12, campaign_id)
            assert select_expected_fields(served, stored) == served
            computed = api.get_allocation(13, campaign_id)
            assert (computed["model_version"], stored["model_version"]) == (1, 1)
            assert sum_with_unallocated(computed) == 300
            assert assert_success(api.get(f"/v1/models/{objective}"))["damaged_versions"] == []
        assert len(api.list_observations("smooth-0", end_date=format_day(11))) == 24
        assert len(assert_success(api.get("/v1/experiments/test"))["campaigns"]) == 6
        assert run_refits(context, api) == ["done", "done"]


def test_backup_of_embedded_database_restores_into_another_server(tmp_path, empty_database_url):
    backup_path, data_directory = tmp_path / "backup.sql", tmp_path / "data"
    with run_service("serve", "--no-worker", "--data-dir", data_directory) as api:
        assert_success(api.create_campaign())
        api.simulate_days(10, {"a": 3, "b": 1})
        served = api.get_allocation(10)
        assert run_command("backup", backup_path, "--data-dir", data_directory).returncode == 0
    assert run_command("restore", backup_path, DATABASE_URL=empty_database_url).returncode == 0
    assert "empty" in run_command("restore", backup_path, DATABASE_URL=empty_database_url).stderr
    with run_service("serve", DATABASE_URL=empty_database_url) as api:
        assert api.get_allocation(10) == served
        assert api.refit_models()["runs"][0]["state"] == "done"
