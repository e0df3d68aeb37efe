"""The audit log, which GET /v1/changes lists newest first."""

from tests.support import (
    EXPORTS_DIRECTORY,
    assert_problem,
    assert_success,
    format_day,
    make_auth_headers,
)


def list_changes(api, **query):
    return assert_success(api.get("/v1/changes", params=query))["items"]


def get_setting_diffs(change):
    return {diff["name"]: (diff["before"], diff["after"]) for diff in change["settings"]}


def test_audit_log_records_key_time_and_previous_values(api_factory, set_clock):
    api = api_factory(api_keys="first-secret, second-secret")
    api.headers.update(make_auth_headers("second-secret"))
    assert_success(api.create_campaign())
    ana_key = assert_success(api.post("/v1/keys", json={"name": "Ana", "role": "write"}))["key"]
    set_clock(3, "09:30")
    patch = {"daily_budget": 450.5, "attributes": {"region": "north"}, "spend_all": True}
    assert_success(api.patch("/v1/campaigns/c", json=patch, headers=make_auth_headers(ana_key)))
    assert_success(api.delete("/v1/keys/Ana"))
    update, creation = list_changes(api, campaign_id="c")
    assert (update["key"], update["at"][:16]) == ("Ana", f"{format_day(3)}T09:30")
    expected_diffs = {"daily_budget": (300, 450.5), "attributes.region": (None, "north")}
    assert get_setting_diffs(update) == expected_diffs
    assert (creation["key"], creation["action"]) == ("BUDGET_BANDIT_API_KEYS #2", "create")
    assert get_setting_diffs(creation)["daily_budget"] == (None, 300)


def test_audit_log_records_each_write_and_survives_campaign_deletion(api):
    path = "/v1/campaigns/c"
    event = {
        "id": "sale",
        "kind": "promotion",
        "start_date": format_day(1),
        "end_date": format_day(2),
        "lift": 2,
    }
    experiment = {"id": "t", "campaign_ids": ["c"], "design": "alternating"}
    assert_success(api.create_campaign())
    api.simulate_days(5, {"a": 1, "b": 1})
    writes = [
        ("PATCH", f"{path}/ad-lines/a", {"paused": True}, "change", "ad_lines.a.paused"),
        ("PUT", f"{path}/ad-lines/d", {"min_budget": 5}, "change", "ad_lines.d"),
        ("DELETE", f"{path}/ad-lines/d", None, "delete_ad_line", "ad_lines.d"),
        ("POST", f"{path}/events", event, "change", "events.sale"),
        ("DELETE", f"{path}/events/sale", None, "change", "events.sale"),
        ("PATCH", path, {"target": {"cost_per_result": 2}}, "change", "target"),
        ("POST", "/v1/experiments", experiment, "start_experiment", None),
        ("POST", "/v1/experiments/t/stop", None, "stop_experiment", None),
        ("PATCH", "/v1/models/clicks", {"exploration": 1}, "change_model", "exploration"),
        ("DELETE", f"{path}/rewards?ad_line_id=a", None, "delete_results", None),
        ("DELETE", path, None, "delete", "daily_budget"),
    ]
    for method, url, body, expected_action, setting_name in writes:
        assert_success(api.request(method, url, json=body))
        change = list_changes(api)[0]
        assert change["action"] == expected_action
        assert setting_name in get_setting_diffs(change) if setting_name else change["summary"]
    # The campaign's creation adds one entry, and the model change belongs to no campaign.
    assert len(list_changes(api, campaign_id="c")) == len(writes)
    assert "5 observations of ad line 'a'" in list_changes(api)[1]["summary"]


def test_audit_log_omits_no_op_rejected_and_dry_run_writes(api):
    assert_success(api.create_campaign())
    assert_success(api.patch("/v1/campaigns/c", json={"daily_budget": 300}))
    assert_success(api.patch("/v1/models/clicks", json={}))
    response = api.patch("/v1/campaigns/c/ad-lines/a", json={"min_budget": 301})
    assert "minimum budgets add up to 301" in assert_problem(response)
    assert_success(api.upload_report((EXPORTS_DIRECTORY / "tidy.csv").read_bytes(), dry_run=True))
    assert_success(api.delete("/v1/campaigns/c/rewards?all=true"))
    assert [change["action"] for change in list_changes(api)] == ["create"]


def test_import_adds_one_audit_log_entry_per_campaign(api):
    summary = assert_success(api.upload_report((EXPORTS_DIRECTORY / "tidy.csv").read_bytes()))
    for campaign in summary["new_campaigns"]:
        [change] = list_changes(api, campaign_id=campaign["id"])
        assert get_setting_diffs(change)["daily_budget"] == (None, campaign["daily_budget"])
        observation_count = len(api.list_observations(campaign["id"]))
        assert change["summary"].startswith(f"{observation_count} observations")


def test_audit_log_is_paginated_by_cursor(api):
    assert_success(api.create_campaign())
    for budget in range(1, 5):
        assert_success(api.patch("/v1/campaigns/c", json={"daily_budget": budget}))
    first_page = assert_success(api.get("/v1/changes?limit=3"))
    last_page = assert_success(api.get("/v1/changes", params={"cursor": first_page["next"]}))
    assert first_page["items"] + last_page["items"] == list_changes(api)
    assert last_page["next"] is None
    assert "cursor is not valid" in assert_problem(api.get("/v1/changes?cursor=YWJj"))


def test_deleting_all_observations_requires_all_parameter(api):
    assert_success(api.create_campaign())
    api.simulate_days(3, {"a": 1})
    assert "all=true" in assert_problem(api.delete("/v1/campaigns/c/rewards"))
    assert "all=true" in assert_problem(api.delete("/v1/campaigns/c/rewards?all=false"))
    assert assert_success(api.delete("/v1/campaigns/c/rewards?all=true")) == {"deleted": 3}
