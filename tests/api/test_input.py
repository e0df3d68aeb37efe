"""Validation, size limits and storage of the campaigns and observations that clients send."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.domain import input_limits
from tests.support import assert_problem, assert_success, format_day, sum_with_unallocated

OBSERVATION = {"ad_line_id": "a", "date": format_day(0), "reward": 5, "spend": 10}


def test_observations_can_be_upserted_paginated_and_deleted(api):
    assert_success(api.create_campaign())
    other_observation = OBSERVATION | {"ad_line_id": "b"}
    response = api.post_observations(OBSERVATION, other_observation)
    assert assert_success(response) == {"created": 2, "updated": 0, "unchanged": 0}
    response = api.post_observations(OBSERVATION, other_observation | {"spend": 0.006})
    assert assert_success(response) == {"created": 0, "updated": 1, "unchanged": 1}
    cursor = assert_success(api.get("/v1/campaigns/c/rewards?limit=1"))["next"]
    second_page = assert_success(api.get(f"/v1/campaigns/c/rewards?cursor={cursor}"))
    assert [row["spend"] for row in second_page["items"]] == [0.006]
    assert assert_success(api.delete("/v1/campaigns/c/rewards?ad_line_id=b")) == {"deleted": 1}
    assert_success(api.delete("/v1/campaigns/c"))
    assert_success(api.create_campaign())
    assert api.list_observations() == []


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"ad_line_id": "a"}, "repeat ad line 'a'"),
        ({"ad_line_id": "unknown"}, "no ad line 'unknown'"),
        ({"campaign_id": "unknown"}, "no campaign 'unknown'"),
        ({"date": "2099-01-01"}, "2099-01-01, in the future"),
        ({"date": "03/04/2025"}, "date as YYYY-MM-DD"),
        ({"reward": -1}, "cannot be negative"),
        ({"reward": True}, "reward: Input should be a valid number"),
        ({"spend": 1.1e15}, "spend: Input should be less than"),
        ({"spend": None}, "no spend or budget"),
        ({"spent": 3}, "spent: there is no such field"),
    ],
)
def test_invalid_observation_is_identified_and_batch_is_not_stored(
    api, overrides, expected_message
):
    assert_success(api.create_campaign())
    invalid_observation = OBSERVATION | {"ad_line_id": "b"} | overrides
    detail = assert_problem(api.post_observations(OBSERVATION, invalid_observation))
    assert "observations.1" in detail
    assert expected_message in detail
    assert api.list_observations() == []


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        pytest.param('{"observations": [{"reward": NaN}]}', "unexpected character", id="nan"),
        pytest.param("[" * 5000, "depth limit exceeded", id="deep_nesting"),
        pytest.param("", "body: this is required", id="empty"),
        pytest.param("{", "unexpected end of data", id="truncated"),
        pytest.param(b"\xff", "can't decode byte 0xff", id="invalid_utf8"),
        pytest.param('"\\ud800"', "surrogate", id="lone_surrogate"),
    ],
)
def test_invalid_json_body_is_rejected(api, body, expected_message):
    assert expected_message in assert_problem(api.post("/v1/rewards", content=body))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_with_byte_order_mark_and_numeric_id_is_accepted(api, encoding):
    """Windows tools save JSON in these encodings."""
    campaign = {"id": 592210034471120001, "daily_budget": 5, "ad_lines": [{"id": "é"}]}
    body = json.dumps(campaign, ensure_ascii=False).encode(encoding)
    assert assert_success(api.post("/v1/campaigns", content=body))["id"] == "592210034471120001"


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"ad_lines": [{"id": "a", "max_budgte": 5}]}, "max_budgte"),
        ({"ad_lines": [{"id": "a"}, {"id": "a"}]}, "'a' is repeated"),
        ({"ad_lines": [{"id": "a", "min_budget": 9, "max_budget": 5}]}, "above its max_budget"),
        (
            {"ad_lines": [{"id": str(index)} for index in range(input_limits.MAX_AD_LINES + 1)]},
            "ad_lines: List should have at most",
        ),
        (
            {"attributes": {str(index): index for index in range(input_limits.MAX_ATTRIBUTES + 1)}},
            "attributes: Dictionary should have at most",
        ),
        ({"attributes": {"nested": {}}}, "attributes.nested: use a string"),
        ({"daily_budget": 10.005}, "not a multiple of the budget_step"),
        ({"daily_budget": 1e15}, "over 15 digits"),
        ({"id": "a/b"}, "id: an id has"),
        ({"name": "x" * 501}, "name: String should have at most 500"),
        ({"currency": "dollars"}, "ISO 4217"),
        ({"timezone": "Mars/Base"}, "IANA"),
        ({"shares": input_limits.MAX_SHARES + 1}, "shares: Input should be less than"),
    ],
)
def test_invalid_campaign_is_rejected(api, settings, expected_message):
    assert expected_message in assert_problem(api.create_campaign(**settings))
    assert assert_success(api.get("/v1/campaigns"))["items"] == []


def test_campaign_patch_merges_settings_and_rejects_conflicts(api):
    assert_success(api.create_campaign(attributes={"advertiser": "acme", "tier": 1}))
    assert "'c' exists already" in assert_problem(api.create_campaign(), 409)
    response = api.patch("/v1/campaigns/c", json={"daily_budget": None})
    assert "either a daily_budget or a period_budget" in assert_problem(response)
    patch = {"currency": "eur", "attributes": {"tier": None}, "max_daily_change": None}
    campaign = assert_success(api.patch("/v1/campaigns/c", json=patch))
    assert campaign["currency"] == "EUR"
    assert campaign["attributes"] == {"advertiser": "acme"}
    assert campaign["max_daily_change"] is None
    assert assert_success(api.get("/v1/campaigns?attribute=advertiser:acme"))["items"] == [campaign]
    assert assert_success(api.get("/v1/campaigns?attribute=advertiser:other"))["items"] == []
    assert_success(api.post_observations(OBSERVATION))
    for setting_name, value in (("currency", "USD"), ("objective", "revenue")):
        detail = assert_problem(api.patch("/v1/campaigns/c", json={setting_name: value}), 409)
        assert "has observations" in detail
        assert f"{setting_name} cannot change" in detail


def test_date_range_is_inclusive_for_listing_and_deletion(api):
    assert_success(api.create_campaign())
    api.simulate_days(5, {"a": 1})
    date_range = {"start_date": format_day(1), "end_date": format_day(3)}
    dates_in_range = [row["date"] for row in api.list_observations(**date_range)]
    assert dates_in_range == [format_day(1), format_day(2), format_day(3)]
    response = api.delete("/v1/campaigns/c/rewards", params=date_range)
    assert assert_success(response) == {"deleted": 3}
    assert [row["date"] for row in api.list_observations()] == [format_day(0), format_day(4)]


def test_deletion_with_unknown_query_parameter_is_rejected(api):
    assert_success(api.create_campaign())
    assert_success(api.post_observations(OBSERVATION))
    response = api.delete("/v1/campaigns/c/rewards?from=2025-05-01")
    assert "no parameter 'from'" in assert_problem(response)
    assert len(api.list_observations()) == 1


def test_body_over_size_limit_is_rejected(api, monkeypatch):
    response = api.post("/v1/rewards", content="[" + "[]," * 500_000 + "]")
    assert "too many JSON values" in assert_problem(response, 413)
    response = api.post("/v1/rewards", json=dict.fromkeys(map(str, range(200_000))))
    assert "too many JSON values" in assert_problem(response, 413)
    monkeypatch.setattr(input_limits, "MAX_BODY_BYTES", 100)
    response = api.post("/v1/rewards", content=b" " * 101)
    assert "body is larger than" in assert_problem(response, 413)
    response = api.post("/v1/rewards", content=iter([b" " * 60] * 2))  # has no Content-Length
    assert "body is larger than" in assert_problem(response, 413)


def test_campaign_at_input_limits_gets_allocation(api):
    ad_lines = [
        {"id": str(index), "attributes": {"own": str(index)}, "min_if_funded": 1 + index % 7}
        for index in range(input_limits.MAX_AD_LINES)
    ]
    assert_success(api.create_campaign(ad_lines, daily_budget=3000, shares=input_limits.MAX_SHARES))
    assert sum_with_unallocated(api.get_allocation(0)) == 3000


def test_concurrent_batches_are_atomic_and_do_not_deadlock(api):
    campaign_ids = [f"c{index}" for index in range(8)]
    for campaign_id in campaign_ids:
        assert_success(api.create_campaign(id=campaign_id))

    def post_batch(batch_index):
        # Odd batches list the campaigns in reverse, so locking in request order would deadlock.
        rows = [
            OBSERVATION
            | {"campaign_id": campaign_id, "date": format_day(day), "reward": batch_index}
            for campaign_id in campaign_ids[:: (-1) ** batch_index]
            for day in range(9)
        ]
        assert_success(api.post_observations(*rows))
        assert_success(api.get("/v1/allocations"))

    with ThreadPoolExecutor(6) as executor:
        list(executor.map(post_batch, range(18)))
    stored_rewards = {
        row["reward"] for campaign_id in campaign_ids for row in api.list_observations(campaign_id)
    }
    assert len(stored_rewards) == 1


def test_observation_date_cannot_be_after_today_in_campaign_time_zone(api, set_clock):
    assert_success(api.create_campaign(timezone="Asia/Tokyo"))
    next_day_observation = OBSERVATION | {"date": format_day(1)}
    set_clock(0, "14:59")
    assert "in the future" in assert_problem(api.post_observations(next_day_observation))
    set_clock(0, "15:00")  # midnight in Tokyo
    assert_success(api.post_observations(OBSERVATION, next_day_observation))
    assert [row["provisional"] for row in api.list_observations()] == [False, True]


def test_omitted_budget_is_kept_by_import_and_cleared_by_post(api):
    assert_success(api.create_campaign())
    assert_success(api.post_observations(OBSERVATION | {"budget": 12}))
    report = f"date,campaign,ad_line,spend,clicks\n{format_day(0)},c,a,11,6"
    assert_success(api.upload_report(report))
    assert [(row["spend"], row["budget"]) for row in api.list_observations()] == [(11, 12)]
    assert_success(api.post_observations(OBSERVATION))
    assert [(row["spend"], row["budget"]) for row in api.list_observations()] == [(10, None)]


def test_ad_line_that_makes_campaign_infeasible_is_rejected(api):
    assert_success(api.create_campaign([{"id": "a", "min_budget": 200}, "b"]))
    original_campaign = assert_success(api.get("/v1/campaigns/c"))
    for send_request, ad_line_id in ((api.put, "new"), (api.patch, "b")):
        response = send_request(f"/v1/campaigns/c/ad-lines/{ad_line_id}", json={"min_budget": 200})
        assert "minimum budgets add up to 400" in assert_problem(response)
    assert assert_success(api.get("/v1/campaigns/c")) == original_campaign
