"""Stopped and resumed ad lines, clicks and conversion delays, from storage to allocation."""

import re

import numpy as np
import pytest

from tests.support import assert_problem, assert_success, format_day, get_budgets

AD_LINE_PATH = "/v1/campaigns/c/ad-lines/a"


def get_alerts(allocation):
    return [(alert["kind"], alert["ad_line_id"]) for alert in allocation["alerts"]]


def test_stopped_ad_line_is_funded_after_resume_and_can_stop_again(api):
    assert_success(api.create_campaign())
    api.simulate_days(14, {"a": 3, "b": 1, "c": 1})
    api.simulate_days(range(14, 20), {"b": 1, "c": 1})
    assert get_budgets(api.get_allocation(20))["a"] == 0
    assert get_alerts(api.get_allocation(20)) == [("stopped", "a")]
    page = api.get("/campaigns/c", params={"date": format_day(20)}).text
    assert page.count("Not running; this is what it would earn") == 1
    assert len(re.findall(r"Marginal CPC [\d.]+ USD", page)) == 2

    # Replacing the ad line, as a nightly sync would, does not resume it.
    assert_success(api.put(AD_LINE_PATH, json={"name": "A"}))
    assert get_budgets(api.get_allocation(20))["a"] == 0
    assert_success(api.patch(AD_LINE_PATH, json={"paused": False}))
    assert get_budgets(api.get_allocation(20))["a"] > 0
    assert get_alerts(api.get_allocation(20)) == []

    api.simulate_days(range(20, 23), {"b": 1, "c": 1})
    assert get_alerts(api.get_allocation(23)) == [("stopped", "a")]
    assert_success(api.patch(AD_LINE_PATH, json={"paused": True}))
    assert get_alerts(api.get_allocation(23)) == []
    assert_success(api.put(AD_LINE_PATH, json={}))
    assert get_budgets(api.get_allocation(23))["a"] > 0


def test_ad_line_stopped_before_history_window_is_not_cold_start(api):
    assert_success(api.create_campaign())
    api.simulate_days(10, {"a": 3, "b": 1})
    api.simulate_days(range(10, 200), {"b": 1})
    allocation = api.get_allocation(200)
    assert get_budgets(allocation)["a"] == 0
    assert get_alerts(allocation) == [("stopped", "a")]
    assert get_budgets(allocation)["c"] > 0


def test_history_before_long_pause_is_loaded(api):
    assert_success(api.create_campaign(max_daily_change=None))
    api.simulate_days(30, {"a": 1, "b": 6, "c": 1})
    api.simulate_days(range(30, 230), {"a": 0, "b": 0, "c": 0}, spend=0)
    assert get_budgets(api.get_allocation(230))["b"] > 200
    assert api.get(f"/campaigns/c?date={format_day(230)}").is_success


def test_stored_clicks_are_retained_until_spend_changes(api):
    row = {"ad_line_id": "a", "date": format_day(0)}

    def post_and_get_clicks(**fields):
        assert_success(api.post_observations(row | fields))
        return api.list_observations()[0]["clicks"]

    assert_success(api.create_campaign(objective="conversions"))
    assert post_and_get_clicks(reward=1, spend=50, clicks=80) == 80
    assert post_and_get_clicks(reward=2) == 80
    assert post_and_get_clicks(reward=3, spend=50) == 80
    assert post_and_get_clicks(reward=3, spend=90) is None
    response = api.post_observations(row | {"reward": 1, "clicks": -1})
    assert "clicks: Input should be greater than or equal to 0" in assert_problem(response)


@pytest.mark.parametrize(
    ("cell", "expected_clicks"), [('"1,204"', 1204), ("n/a", None), ("-3", None)]
)
def test_import_stores_valid_clicks_and_ignores_invalid_clicks(api, cell, expected_clicks):
    report = (
        "date,ad_line,spend,clicks,conversions\n"
        f"{format_day(0)},a,50.5,{cell},2\n"
        f"{format_day(1)},a,9.5,7,1"
    )
    assert_success(api.upload_report(report, campaign="c", objective="conversions"))
    assert [row["clicks"] for row in api.list_observations()] == [expected_clicks, 7]


def test_restatements_inform_delay_and_are_deleted_with_observations(api, sql):
    """Both ad lines convert equally, but the conversions of "b" are reported three days late."""

    def post_days_through(last_day):
        rows = [
            {"ad_line_id": ad_line_id, "date": format_day(day), "spend": 100, "budget": 100}
            | {"reward": 40 * (ad_line_id == "a" or day + 3 <= last_day)}
            for day in range(last_day + 1)
            for ad_line_id in "ab"
        ]
        return assert_success(api.post_observations(*rows))

    def load_restatements():
        return sql("SELECT * FROM restatements ORDER BY 1").fetchall()

    assert_success(api.create_campaign("ab", objective="conversions", daily_budget=200))
    counts = [post_days_through(last_day) for last_day in range(14)][-1]
    assert (counts["created"], counts["updated"], counts["unchanged"]) == (2, 1, 25)
    allocation = api.get_allocation(14)
    assert get_budgets(allocation) == pytest.approx({"a": 100, "b": 100}, abs=12)
    assert get_alerts(allocation) == []
    costs_per_result = [ad_line["cost_per_result"] for ad_line in allocation["ad_lines"]]
    assert costs_per_result == pytest.approx([2.5, 2.5], rel=0.03)

    restatements = load_restatements()
    assert post_days_through(13)["unchanged"] == 28
    assert load_restatements() == restatements
    assert api.get_allocation(14) == allocation
    assert_success(api.delete("/v1/campaigns/c/rewards", params={"ad_line_id": "b"}))
    assert load_restatements() == restatements[:1]


def test_ad_line_accepts_delay_and_reports_name_spend_and_return(api):
    ad_lines = [{"id": "a", "name": "Brand", "conversion_delay_days": 0}]
    assert_success(api.create_campaign(ad_lines, objective="revenue"))
    response = api.patch(AD_LINE_PATH, json={"conversion_delay_days": 0.0})
    assert assert_success(response)["conversion_delay_days"] == 0
    detail = assert_problem(api.patch(AD_LINE_PATH, json={"conversion_delay_days": -1}))
    assert "conversion_delay_days: Input should be greater than or equal to 0" in detail

    rows = [
        {"ad_line_id": "a", "date": format_day(day), "reward": 400, "spend": 100, "budget": 300}
        for day in range(14)
    ]
    assert_success(api.post_observations(*rows))
    [ad_line] = api.get_allocation(14)["ad_lines"]
    assert (ad_line["name"], ad_line["budget"], ad_line["cost_per_result"]) == ("Brand", 300, None)
    assert np.allclose([ad_line["expected_spend"], ad_line["return_on_spend"]], [100, 4], rtol=0.05)


def test_import_of_paused_account_stops_no_ad_line(api):
    rows = [
        f"{format_day(day)},{ad_line_id},{50 * (day < 20)},{90 * (day < 20)}"
        for day in range(60)
        for ad_line_id in "ab"
    ]
    assert_success(api.upload_report("\n".join(["date,ad_line,spend,clicks", *rows]), campaign="c"))
    allocation = api.get_allocation(60)
    assert min(get_budgets(allocation).values()) > 40
    assert get_alerts(allocation) == [("not_spending", None)]


def test_resuming_running_ad_line_does_not_suppress_late_alert(api):
    assert_success(api.create_campaign())
    api.simulate_days(14, {"a": 3, "b": 1, "c": 1})
    assert_success(api.patch(AD_LINE_PATH, json={"paused": False}))
    api.simulate_days([14], {"b": 1, "c": 1})
    assert get_alerts(api.get_allocation(15)) == [("late", "a")]


@pytest.mark.parametrize("inactive_days", [119, 120, 121])
def test_ad_line_stopped_at_history_window_edge_is_not_cold_start(api, inactive_days):
    """`inactive_days` brackets HISTORY_WINDOW_DAYS."""
    assert_success(api.create_campaign())
    api.simulate_days([-inactive_days], {"a": 1})
    api.simulate_days(range(1 - inactive_days, 1), {"b": 1, "c": 1})
    [stopped_ad_line, *_] = api.get_allocation(1)["ad_lines"]
    assert (stopped_ad_line["budget"], stopped_ad_line["limited_by"]) == (0, "stopped")
