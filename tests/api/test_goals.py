"""Goals and events over HTTP: storage, validation, and their effect on allocations."""

import pytest

from tests.support import assert_problem, assert_success, format_day, get_budgets

CAMPAIGN_PATH = "/v1/campaigns/c"
EVENTS_PATH = f"{CAMPAIGN_PATH}/events"
MONTHLY_BUDGET = {"amount": 9300, "period": "month"}
AD_LINES = [
    {"id": "a", "attributes": {"platform": "google", "funnel": "top"}},
    {"id": "b", "attributes": {"platform": "google", "funnel": "low"}},
    {"id": "c", "attributes": {"platform": "meta", "funnel": "top"}, "max_budget": 200},
]
REWARD_RATES = {"a": 3, "b": 2, "c": 0.2}
PROMOTION = {
    "id": "sale",
    "kind": "promotion",
    "start_date": format_day(10),
    "end_date": format_day(12),
    "lift": 2,
}


def make_group(value, min_share=None, max_share=None, attribute="platform"):
    return {"attribute": attribute, "value": value, "min_share": min_share, "max_share": max_share}


def test_goals_round_trip_through_create_and_patch(api):
    goals = {
        "daily_budget": None,
        "period_budget": {"amount": 9300.5, "period": "month"},
        "target": {"cost_per_result": 2.5, "return_on_spend": None},
        "groups": [make_group("meta", 0.2, 0.5)],
        "min_change": 0.1,
    }
    ad_lines = [*AD_LINES, {"id": "d", "start_date": format_day(3), "end_date": format_day(4)}]
    campaign = assert_success(api.create_campaign(ad_lines, **goals))
    assert assert_success(api.get(CAMPAIGN_PATH)) == campaign == campaign | goals
    assert campaign["ad_lines"][3]["end_date"] == format_day(4)
    campaign_copy = campaign | {"id": "copy"}
    assert assert_success(api.post("/v1/campaigns", json=campaign_copy)) == campaign_copy

    assert_success(api.create_campaign(AD_LINES, id="plain"))
    campaign = assert_success(api.patch("/v1/campaigns/plain", json=goals))
    assert assert_success(api.get("/v1/campaigns/plain")) == campaign == campaign | goals
    assert "9,300.50 USD a month" in api.get("/").text


def test_patch_switches_budget_type_and_removes_goals(api):
    groups = [make_group("meta", 0.2)]
    assert_success(api.create_campaign(AD_LINES, target={"cost_per_result": 1}, groups=groups))
    campaign = assert_success(api.patch(CAMPAIGN_PATH, json={"period_budget": MONTHLY_BUDGET}))
    assert campaign["daily_budget"] is None
    response = api.patch(CAMPAIGN_PATH, json={"period_budget": None})
    assert "either a daily_budget" in assert_problem(response)
    campaign = assert_success(
        api.patch(CAMPAIGN_PATH, json={"daily_budget": 50, "target": None, "groups": None})
    )
    assert (campaign["period_budget"], campaign["target"], campaign["groups"]) == (None, None, [])


@pytest.mark.parametrize(
    ("settings", "expected_detail"),
    [
        ({"period_budget": MONTHLY_BUDGET}, "not both"),
        ({"daily_budget": None}, "either a daily_budget"),
        (
            {"daily_budget": None, "period_budget": MONTHLY_BUDGET | {"period": "flight"}},
            "'flight' needs the campaign's start_date",
        ),
        (
            {"daily_budget": None, "period_budget": MONTHLY_BUDGET | {"amount": 1.001}},
            "1.001, which is not a multiple of the budget_step",
        ),
        ({"target": {"return_on_spend": 4}}, "clicks takes cost_per_result"),
        ({"target": {"cost_per_result": 4}, "objective": "revenue"}, "takes return_on_spend"),
        ({"target": {}}, "takes cost_per_result"),
        ({"groups": [make_group("meta")]}, "a min_share or a max_share"),
        ({"groups": [make_group("meta", 0.6, 0.5)]}, "platform=meta has min_share 0.6 above"),
        ({"groups": [make_group("metta", max_share=0.5)]}, "No ad line is in group platform=metta"),
        (
            {"groups": [make_group("meta", 0.4, 0.5)], "budget_step": 100},
            "budget_step do not allow",
        ),
        ({"groups": [make_group("meta", 0.7)]}, "300 a day: platform=meta with min_share 0.7."),
        (
            {
                "groups": [
                    make_group("meta", 0.5),
                    make_group("top", 0.1, None, "funnel"),
                    make_group("google", 0.6),
                ]
            },
            ": platform=meta with min_share 0.5; platform=google with min_share 0.6.",
        ),
        (
            {"groups": [make_group("meta", max_share=0.3), make_group("google", max_share=0.6)]},
            "cannot add up",
        ),
        (
            {"groups": [make_group("meta", 0.5), make_group("top", None, 0.4, "funnel")]},
            "funnel=top with max_share 0.4",
        ),
    ],
)
def test_invalid_goals_are_rejected_with_cause(api, settings, expected_detail):
    assert expected_detail in assert_problem(api.create_campaign(AD_LINES, **settings))


def test_group_validation_rejects_max_budget_but_allows_pause(api):
    assert_success(api.create_campaign(AD_LINES, groups=[make_group("meta", 0.4)]))
    response = api.patch(f"{CAMPAIGN_PATH}/ad-lines/c", json={"max_budget": 100})
    assert "platform=meta with min_share 0.4" in assert_problem(response)

    assert_success(api.patch(f"{CAMPAIGN_PATH}/ad-lines/c", json={"paused": True}))
    allocation = api.get_allocation(0)
    assert sum(get_budgets(allocation).values()) == 300
    assert allocation["alerts"][0]["kind"] == "group_missed"
    assert_success(api.delete(f"{CAMPAIGN_PATH}/ad-lines/c"))
    assert_success(api.patch(CAMPAIGN_PATH, json={"daily_budget": 400}))


def test_overlapping_group_bounds_are_satisfied_exactly(api):
    groups = [make_group("meta", 0.25), make_group("top", None, 0.4, "funnel")]
    assert_success(
        api.create_campaign(AD_LINES, daily_budget=333.33, groups=groups, max_daily_change=None)
    )
    api.simulate_days(10, REWARD_RATES)
    allocation = api.get_allocation(10)
    assert get_budgets(allocation) == {"a": 49.99, "b": 200, "c": 83.34}
    assert [ad_line["limited_by"] for ad_line in allocation["ad_lines"]] == ["group", None, "group"]
    assert allocation["ad_lines"][1]["reason"] == "Up: to keep the groups within their shares."


def test_group_blocked_by_another_gets_nearest_feasible_share(api):
    ad_lines = [*AD_LINES, {"id": "d", "attributes": {"platform": "meta"}}]
    groups = [make_group("meta", 0.5), make_group("top", None, 0.3, "funnel")]
    assert_success(api.create_campaign(ad_lines, groups=groups))
    assert_success(api.patch(f"{CAMPAIGN_PATH}/ad-lines/d", json={"paused": True}))
    allocation = api.get_allocation(0)
    assert get_budgets(allocation) == {"a": 0, "b": 210, "c": 90, "d": 0}
    assert "gets 30.0%" in allocation["alerts"][0]["text"]


def test_group_min_share_raises_frozen_budget_and_lowers_none(api):
    """Ad lines "c" and "d" are frozen at 100, as their observations are late, but need 240."""
    ad_lines = [*AD_LINES, {"id": "d", "attributes": {"platform": "meta"}}]
    groups = [make_group("meta", 0.6)]
    assert_success(api.create_campaign(ad_lines, daily_budget=400, groups=groups))
    api.simulate_days(10, REWARD_RATES | {"d": 3})
    api.simulate_days([10, 11], {"a": 3, "b": 2})
    *_, inefficient_ad_line, efficient_ad_line = api.get_allocation(12)["ad_lines"]
    assert inefficient_ad_line["budget"] == 100
    assert (efficient_ad_line["budget"], efficient_ad_line["limited_by"]) == (140, "group")


def test_budget_blocked_by_group_max_share_is_unallocated(api):
    groups = [make_group("google", max_share=0.5)]
    assert_success(api.create_campaign(AD_LINES, daily_budget=1000, groups=groups))
    allocation = api.get_allocation(0)
    assert allocation["unallocated"] == 300
    assert "the groups' max_share" in allocation["notes"][-1]


def test_event_creation_and_deletion_each_create_revision(api):
    assert_success(api.create_campaign(AD_LINES))
    api.simulate_days(10, REWARD_RATES)
    baseline = api.get_allocation(10)

    response = api.post(EVENTS_PATH, json=PROMOTION)
    assert response.status_code == 201
    assert "'sale' exists already" in assert_problem(api.post(EVENTS_PATH, json=PROMOTION), 409)
    assert assert_success(api.get(EVENTS_PATH))["items"] == [response.json()]
    assert assert_success(api.get(f"{EVENTS_PATH}/sale")) == response.json()

    promotion_reward = api.get_allocation(10)["expected_reward"]["mean"]
    assert promotion_reward == pytest.approx(2 * baseline["expected_reward"]["mean"], rel=1e-3)
    forecast_request = {"date": format_day(10), "budgets": get_budgets(baseline)}
    forecast = assert_success(api.post(f"{CAMPAIGN_PATH}/forecast", json=forecast_request))
    assert forecast["expected_reward"]["mean"] == promotion_reward

    assert_success(api.delete(f"{EVENTS_PATH}/sale"))
    assert "no event 'sale'" in assert_problem(api.delete(f"{EVENTS_PATH}/sale"), 404)
    assert api.get_allocation(10) == baseline | {"revision": 3}


@pytest.mark.parametrize(
    ("overrides", "expected_detail"),
    [
        ({"ad_lines": ["z"]}, "no ad line 'z'"),
        ({"end_date": format_day(9)}, "before start_date"),
        ({"kind": "exclusion"}, "Only a promotion has a lift"),
        ({"daily_budget": 10}, "minimum budgets add up to 20"),
    ],
)
def test_invalid_events_are_rejected_with_cause(api, overrides, expected_detail):
    assert_success(api.create_campaign([{"id": "a", "min_budget": 20}]))
    assert expected_detail in assert_problem(api.post(EVENTS_PATH, json=PROMOTION | overrides))


def test_deleted_ad_line_is_removed_from_events(api):
    assert_success(api.create_campaign())
    for event_id, ad_line_ids in {"alone": ["a"], "both": ["a", "b"], "every": None}.items():
        event = PROMOTION | {"id": event_id, "ad_lines": ad_line_ids}
        assert_success(api.post(EVENTS_PATH, json=event))
    assert_success(api.delete(f"{CAMPAIGN_PATH}/ad-lines/a"))
    events = assert_success(api.get(EVENTS_PATH))["items"]
    assert {event["id"]: event["ad_lines"] for event in events} == {"both": ["b"], "every": None}


def test_restating_excluded_days_affects_neither_refit_nor_allocation(api):
    exclusion = {
        "id": "down",
        "kind": "exclusion",
        "start_date": format_day(8),
        "end_date": format_day(11),
    }
    allocated_ad_lines = []
    for restated_rate in (0.1, 9):
        assert_success(api.create_campaign(objective="conversions"))
        assert_success(api.post(EVENTS_PATH, json=exclusion))
        api.simulate_days(8, REWARD_RATES)
        api.simulate_days(range(8, 12), dict.fromkeys(REWARD_RATES, 0.1))
        api.simulate_days([12], REWARD_RATES)
        api.simulate_days(range(8, 12), dict.fromkeys(REWARD_RATES, restated_rate))
        api.refit_models()
        allocated_ad_lines.append(api.get_allocation(13)["ad_lines"])
        assert_success(api.delete(CAMPAIGN_PATH))
    assert allocated_ad_lines[0] == allocated_ad_lines[1]


def test_pending_day_allocation_counts_in_pacing_and_revises_next_day(api, set_clock):
    period_budget = MONTHLY_BUDGET | {"amount": 12000}
    assert_success(api.create_campaign(daily_budget=None, period_budget=period_budget))
    api.simulate_days(10, REWARD_RATES)
    set_clock(10)
    assert api.get_allocation(11)["pacing"]["pending"] == pytest.approx(300, abs=1)

    recommended_budget = api.get_allocation(10)["daily_budget"]
    next_allocation = api.get_allocation(11)
    assert next_allocation["revision"] == 2
    assert next_allocation["pacing"]["pending"] == pytest.approx(recommended_budget, rel=0.03)
    pending_spend = api.get_allocation(12)["pacing"]["pending"]
    assert pending_spend == pytest.approx(2 * recommended_budget, rel=0.03)
    assert "heading for 12,000.00" in api.get("/campaigns/c").text


def test_flight_pacing_counts_spend_before_history_window(api):
    flight_budget = {"amount": 70000, "period": "flight"}
    assert_success(
        api.create_campaign(
            daily_budget=None,
            period_budget=flight_budget,
            start_date=format_day(10),
            end_date=format_day(229),
        )
    )
    api.simulate_days(200, REWARD_RATES)
    allocation = api.get_allocation(200)
    # Days 10 to 199 spent 57,000, which leaves 13,000 for the last 30 days.
    assert allocation["pacing"]["spent"] == 190 * 300
    assert allocation["daily_budget"] == pytest.approx(13000 / 30, rel=0.1)


@pytest.mark.parametrize(
    ("now", "tomorrow", "period_start_day"),
    [
        ((29, "21:59"), 30, 0),
        ((29, "22:01"), 31, 31),
        ((28, "22:59"), 29, 0),
        ((28, "23:01"), 30, 0),
    ],
)
def test_month_ends_at_local_midnight_across_daylight_saving(
    api, set_clock, now, tomorrow, period_start_day
):
    """Berlin changed from UTC+1 to UTC+2 on 30 March 2025, which is day 29."""
    assert_success(
        api.create_campaign(
            daily_budget=None, period_budget=MONTHLY_BUDGET, timezone="Europe/Berlin"
        )
    )
    set_clock(*now)
    allocation = assert_success(api.get(f"{CAMPAIGN_PATH}/allocation"))
    assert allocation["date"] == format_day(tomorrow)
    assert allocation["pacing"]["start_date"] == format_day(period_start_day)


def test_import_preserves_period_budget(api):
    def build_report(platform):
        rows = [
            f"{format_day(day)},{ad_line_id},{platform},50,9"
            for day in range(9)
            for ad_line_id in "xy"
        ]
        return "\n".join(["date,ad_line,channel,spend,clicks", *rows]).encode()

    assert_success(api.upload_report(build_report("one"), campaign="c", source="one"))
    assert_success(api.patch(CAMPAIGN_PATH, json={"period_budget": MONTHLY_BUDGET}))
    response = api.upload_report(build_report("two"), campaign="c", source="two")
    notes = assert_success(response)["notes"]
    assert any("period_budget is yours to set, so it stays at 9,300.00" in note for note in notes)
    assert assert_success(api.get(CAMPAIGN_PATH))["daily_budget"] is None
