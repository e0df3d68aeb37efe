"""Serving allocations over HTTP: revisions, previews, explanations, listings and concurrency."""

import csv
import datetime as dt
import io
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.domain.forecast import ResponseCurves
from app.services.allocations import serving
from tests.support import (
    assert_problem,
    assert_success,
    format_day,
    get_budgets,
    parse_response,
    sum_with_unallocated,
    wait_until,
)

REWARD_RATES = {"a": 3, "b": 1, "c": 1}


@pytest.fixture
def api(api):
    """A client whose campaign "c" has observations for days 0 to 9."""
    assert_success(api.create_campaign())
    api.simulate_days(10, REWARD_RATES)
    return api


def test_revision_increments_only_when_allocation_inputs_change(api):
    first_revision = api.get_allocation(10)
    api.refit_models()
    api.simulate_days(10, REWARD_RATES)
    api.simulate_days([10], REWARD_RATES)
    assert_success(api.patch("/v1/campaigns/c", json={"daily_budget": 300}))
    assert api.get_allocation(10) == first_revision

    input_changes = (
        lambda: api.post_observations(
            {"ad_line_id": "a", "date": format_day(3), "reward": 1, "spend": 100}
        ),
        lambda: api.delete(
            "/v1/campaigns/c/rewards", params={"start_date": format_day(9), "ad_line_id": "b"}
        ),
        lambda: api.patch("/v1/campaigns/c/ad-lines/a", json={"attributes": {"channel": "video"}}),
        lambda: api.patch("/v1/models/clicks", json={"exploration": 0.5}),
    )
    for expected_revision, apply_change in enumerate(input_changes, 2):
        assert_success(apply_change())
        assert api.get_allocation(10)["revision"] == expected_revision
    assert api.get_allocation(10, revision=1) == first_revision

    response = api.get("/v1/campaigns/c/allocation", params={"date": format_day(10), "revision": 9})
    assert "No revision 9" in assert_problem(response, 404)
    revisions = assert_success(api.get("/v1/campaigns/c/allocations"))["items"]
    newest_and_oldest = [
        (item["revision"], item["current"], item["model_version"]) for item in revisions[::4]
    ]
    assert newest_and_oldest == [(5, True, 1), (1, False, 0)]


def test_previews_pages_and_forecasts_store_no_allocation(api):
    preview = api.get_allocation(10, preview=True)
    assert_success(api.create_campaign(id="d"))
    response = api.get("/v1/allocations", params={"date": format_day(10), "preview": True})
    assert assert_success(response)["items"][0] == preview
    assert api.get("/campaigns/c").is_success
    forecast_request = {"date": format_day(10), "budgets": {"a": 100, "b": 0}}
    forecast = assert_success(api.post("/v1/campaigns/c/forecast", json=forecast_request))
    assert forecast["expected_reward"]["mean"] == pytest.approx(300, rel=0.15)
    assert forecast["ad_lines"][1]["expected_reward"] == {"mean": 0, "low": 0, "high": 0}
    assert assert_success(api.get("/v1/campaigns/c/allocations"))["items"] == []
    assert api.get_allocation(10) == preview | {"revision": 1}


def test_allocation_ignores_observations_on_or_after_its_date(api):
    expected = api.get_allocation(10, preview=True)
    api.simulate_days(range(10, 20), {"a": 0, "b": 50})
    assert api.get_allocation(10, preview=True) == expected


def test_provisional_observation_sets_no_previous_budget_or_spend_cap(api, set_clock):
    set_clock(10, "09:00")
    row = {"ad_line_id": "a", "date": format_day(10), "reward": 9, "spend": 3, "budget": 250}
    assert_success(api.post_observations(row))
    ad_lines = api.get_allocation(11)["ad_lines"]
    assert [ad_line["previous_budget"] for ad_line in ad_lines] == [100] * 3
    curves = assert_success(api.get("/v1/campaigns/c/response-curves"))
    assert curves["ad_lines"][0]["can_spend"] is None


def test_small_efficient_ad_line_grows_gradually(api):
    api.simulate_days(range(10, 40), {"a": 30}, spend=5)
    api.simulate_days(range(10, 40), {"b": 0.1, "c": 0.1}, spend=147.5)
    assert get_budgets(api.get_allocation(40))["a"] == 10


def test_reasons_curves_alerts_and_notes_explain_allocation(api):
    underspending_rows = [
        {"ad_line_id": "c", "date": format_day(day), "reward": 20, "spend": 20, "budget": 100}
        for day in range(10)
    ]
    assert_success(api.post_observations(*underspending_rows))
    reasons = [ad_line["reason"] for ad_line in api.get_allocation(10)["ad_lines"]]
    assert reasons[0].startswith("Up: the next 10 USD")
    assert "cannot spend" in reasons[2]

    curves = parse_response(
        ResponseCurves, api.get(f"/v1/campaigns/c/response-curves?date={format_day(10)}")
    )
    spend_caps = [ad_line.can_spend for ad_line in curves.ad_lines]
    assert spend_caps == [None, None, pytest.approx(20, rel=0.03)]
    scenario_rewards = [scenario.expected_reward.mean for scenario in curves.budgets]
    assert scenario_rewards == sorted(scenario_rewards)
    assert curves.ad_lines[0].marginal_cost_per_result == pytest.approx(0.55, abs=0.15)

    anomalous_rows = [
        {"ad_line_id": ad_line_id, "date": format_day(10), "reward": reward, "spend": 100}
        for ad_line_id, reward in (("a", 0), ("b", 9000))
    ]
    assert_success(api.post_observations(*anomalous_rows))
    allocation = api.get_allocation(30)
    assert [(alert["kind"], alert["ad_line_id"]) for alert in allocation["alerts"]] == [
        ("results_stopped", "a"),
        ("results_exploded", "b"),
        ("late", "c"),
    ]
    notes = " ".join(allocation["notes"])
    assert "stale" in notes
    assert "without budgets" in notes


@pytest.mark.parametrize(
    ("time_zone", "now", "tomorrow"),
    [
        ("Pacific/Kiritimati", "2025-06-01T10:00Z", "2025-06-03"),
        ("Pacific/Pago_Pago", "2025-06-01T10:59Z", "2025-06-01"),
        ("America/New_York", "2025-03-09T04:30Z", "2025-03-09"),  # 23:30 before the 23-hour day
        ("America/New_York", "2025-11-02T04:30Z", "2025-11-03"),  # 00:30 on the 25-hour day
    ],
)
def test_default_date_is_tomorrow_in_campaign_time_zone(
    api, service_context, time_zone, now, tomorrow
):
    service_context.now = lambda: dt.datetime.fromisoformat(now)
    settings = {"timezone": time_zone, "start_date": tomorrow, "end_date": tomorrow}
    assert_success(api.patch("/v1/campaigns/c", json=settings))
    allocations = assert_success(api.get("/v1/allocations"))["items"]
    assert [allocation["date"] for allocation in allocations] == [tomorrow]
    for query in ({}, {"revision": 1}):
        allocation = assert_success(api.get("/v1/campaigns/c/allocation", params=query))
        assert allocation["date"] == tomorrow


def test_plan_run_pagination_and_csv_cover_running_campaigns(api):
    assert_success(api.create_campaign(["=1+1", "é"], id="@sum"))
    assert_success(api.create_campaign(id="ended", end_date=format_day(5)))
    plan = assert_success(api.post("/v1/plans", params={"date": format_day(10), "wait": True}))
    assert plan["runs"][0]["state"] == "done"
    assert len(assert_success(api.get("/v1/campaigns/c/allocations"))["items"]) == 1

    query = {"date": format_day(10), "limit": 1}
    first_page = assert_success(api.get("/v1/allocations", params=query))
    second_page = assert_success(
        api.get("/v1/allocations", params=query | {"cursor": first_page["next"]})
    )
    assert first_page["items"][0]["campaign_id"] == "@sum"
    assert second_page["items"] == [api.get_allocation(10)]
    assert second_page["next"] is None

    response = api.get("/v1/allocations", params=query | {"format": "csv"})
    rows = list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))
    # A leading apostrophe keeps a spreadsheet from evaluating the cell as a formula.
    assert [(row["campaign_id"], row["ad_line_id"]) for row in rows[:3]] == [
        ("'@sum", "'=1+1"),
        ("'@sum", "é"),
        ("c", "a"),
    ]
    assert api.get_allocation(10, "ended")["unallocated"] == 300


def test_concurrent_first_requests_return_same_allocation(api):
    with ThreadPoolExecutor(12) as executor:
        allocations = list(executor.map(lambda _: api.get_allocation(10), range(12)))
    assert all(allocation == allocations[0] for allocation in allocations)
    assert allocations[0]["revision"] == 1
    assert sum_with_unallocated(allocations[0]) == 300


def test_observation_posted_during_computation_invalidates_allocation(api, monkeypatch, sql):
    compute_allocations = serving.compute_allocations
    with ThreadPoolExecutor(1) as executor:

        def compute_with_concurrent_write(*arguments):
            monkeypatch.undo()
            executor.submit(
                api.post_observations,
                {"ad_line_id": "a", "date": format_day(9), "reward": 0, "spend": 100},
            )
            wait_until(lambda: sql("SELECT FROM pg_locks WHERE NOT granted").rowcount)
            return compute_allocations(*arguments)

        monkeypatch.setattr(serving, "compute_allocations", compute_with_concurrent_write)
        assert api.get_allocation(10)["revision"] == 1
    assert api.get_allocation(10)["revision"] == 2


@pytest.mark.parametrize(
    ("reward_rates", "is_funded"), [({"a": 9, "b": 0}, False), ({"a": 9}, True)]
)
def test_min_if_funded_transition_may_exceed_max_daily_change(api, reward_rates, is_funded):
    """Switching "b" on or off forces "a" to move further than `max_daily_change` allows."""
    ad_lines = ["a", {"id": "b", "min_if_funded": 180 if is_funded else 150}]
    assert_success(api.create_campaign(ad_lines, id="stepping"))
    api.simulate_days(10, reward_rates, spend=150, campaign_id="stepping")
    allocation = api.get_allocation(10, "stepping")
    assert get_budgets(allocation)["b"] == 180 * is_funded
    assert any("max_daily_change" in note for note in allocation["notes"])


@pytest.mark.parametrize("lower_score", [5, -20])
def test_score_objective_favors_ad_line_with_higher_score(api, lower_score):
    assert_success(api.create_campaign("ab", id="s", objective="score", daily_budget=100))
    rows = [
        {"ad_line_id": ad_line_id, "date": format_day(day), "spend": 50, "reward": score + day % 3}
        for day in range(30)
        for ad_line_id, score in (("a", 50), ("b", lower_score))
    ]
    assert_success(api.post_observations(*rows, campaign_id="s"))
    assert get_budgets(api.get_allocation(30, "s"))["a"] == 75
    api.refit_models()
    assert get_budgets(api.get_allocation(31, "s"))["a"] == 75


@pytest.mark.parametrize(
    "apply_change",
    [
        lambda api: api.post_observations({"ad_line_id": "a", "date": format_day(8), "reward": 1}),
        lambda api: api.delete(f"/v1/campaigns/c/rewards?start_date={format_day(8)}"),
    ],
    ids=["restated", "deleted"],
)
def test_changed_observation_invalidates_only_later_days(api, apply_change):
    for day in (8, 9):
        api.get_allocation(day)
    assert_success(apply_change(api))
    assert [api.get_allocation(day)["revision"] for day in (8, 9)] == [1, 2]


@pytest.mark.parametrize(("today", "stale_count"), [(11, 0), (12, 1)])
def test_campaign_is_stale_after_two_days_without_observations(api, set_clock, today, stale_count):
    set_clock(today)
    assert api.get("/").text.count(">Stale<") == stale_count
    assert f"budget_bandit_stale_campaigns {stale_count}.0" in api.get("/metrics").text


def test_campaign_list_sorts_campaign_with_alert_first(api, set_clock):
    set_clock(11)
    assert_success(api.create_campaign(id="another"))
    row = {"ad_line_id": "a", "date": format_day(10), "reward": 0, "spend": 100}
    assert_success(api.post_observations(row))
    api.get_allocation(12)
    page = api.get("/").text
    assert page.index("Results suddenly stopped") < page.index("/campaigns/another")


def test_metrics_count_allocation_requests_by_route_template(api):
    for date in ("2025-03-09", "2025-03-10"):
        assert_success(api.get(f"/v1/campaigns/c/allocation?date={date}"))
    expected_sample = 'route="/v1/campaigns/{campaign_id}/allocation",status="200"} 2.0'
    assert expected_sample in api.get("/metrics").text
