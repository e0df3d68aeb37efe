"""The experiment lifecycle over HTTP: creation, control allocations, stopping and deletion."""

import pytest

from app.domain.experiment import ExperimentReport
from tests.support import assert_problem, assert_success, format_day, get_budgets, parse_response

CAMPAIGN_IDS = [f"c{index}" for index in range(8)]


def make_rows(reward, days):
    return [
        {"ad_line_id": "a", "date": format_day(day), "reward": reward, "spend": 300} for day in days
    ]


def test_experiment_runs_from_creation_to_better_verdict(api, set_clock):
    for scale, campaign_id in enumerate(CAMPAIGN_IDS, 1):
        assert_success(api.create_campaign("ab", id=campaign_id))
        api.simulate_days(10, {"a": 4 * scale}, campaign_id=campaign_id)
        api.simulate_days(10, {"b": scale / 2}, spend=200, campaign_id=campaign_id)
    request_body = {
        "id": "test",
        "campaign_ids": CAMPAIGN_IDS,
        "start_date": format_day(10),
        "days": 7,
        "seed": 0,
    }
    response = api.post("/v1/experiments", json=request_body | {"start_date": format_day(9)})
    assert f"already has observations on or after {format_day(9)}" in assert_problem(response)
    report = assert_success(api.post("/v1/experiments", json=request_body))
    response = api.post("/v1/experiments", json=request_body | {"id": "twice"})
    assert "is in experiment 'test'" in assert_problem(response, 409)

    arm_by_campaign = {campaign["id"]: campaign["arm"] for campaign in report["campaigns"]}
    assert report["verdict"] == "too_early"
    # Campaigns of adjacent scale are paired.
    for index in range(0, 8, 2):
        pair = CAMPAIGN_IDS[index : index + 2]
        assert {arm_by_campaign[campaign_id] for campaign_id in pair} == {"bandit", "control"}

    for scale, campaign_id in enumerate(CAMPAIGN_IDS, 1):
        arm = arm_by_campaign[campaign_id]
        is_unchanged = get_budgets(api.get_allocation(10, campaign_id)) == {"a": 100, "b": 200}
        assert is_unchanged == (arm == "control")
        assert get_budgets(api.get_allocation(17, campaign_id))["a"] > 100
        reward_rate = scale * (2.5 if arm == "bandit" else 2)
        api.simulate_days(range(10, 17), {"a": reward_rate}, spend=300, campaign_id=campaign_id)

    set_clock(16, "23:00")
    assert assert_success(api.get("/v1/experiments/test"))["verdict"] == "too_early"
    set_clock(17)
    report = parse_response(ExperimentReport, api.get("/v1/experiments/test"))
    assert report.verdict == "better"
    assert report.reward_lift.low < 0.25 < report.reward_lift.high
    assert report.cost_per_result_change.mean == pytest.approx(-0.2, abs=0.05)
    assert "did better" in api.get("/experiments/test").text


def test_stopping_experiment_releases_control_campaigns(api):
    for campaign_id in CAMPAIGN_IDS:
        assert_success(api.create_campaign(id=campaign_id, daily_budget=100))
    request_body = {"id": "test", "campaign_ids": CAMPAIGN_IDS, "control": "even"}
    report = assert_success(api.post("/v1/experiments", json=request_body))
    control_id = next(
        campaign["id"] for campaign in report["campaigns"] if campaign["arm"] == "control"
    )
    allocation_path = f"/v1/campaigns/{control_id}/allocation"
    allocation = assert_success(api.get(allocation_path))
    assert sorted(get_budgets(allocation).values()) == [33.33, 33.33, 33.34]
    assert "experiment" in str(allocation)

    assert_success(api.post("/v1/experiments/test/stop"))
    allocation = assert_success(api.get(allocation_path))
    assert allocation["revision"] == 2
    assert "experiment" not in str(allocation)


def test_experiment_ignores_days_after_end_and_reports_worse_verdict(api):
    for campaign_id in CAMPAIGN_IDS:
        assert_success(api.create_campaign("a", id=campaign_id))
        assert_success(api.post_observations(*make_rows(100, range(10)), campaign_id=campaign_id))
        api.get_allocation(10, campaign_id)
    request_body = {
        "id": "test",
        "campaign_ids": CAMPAIGN_IDS,
        "start_date": format_day(10),
        "days": 7,
    }
    initial_report = assert_success(api.post("/v1/experiments", json=request_body))
    for campaign in initial_report["campaigns"]:
        is_control = campaign["arm"] == "control"
        assert api.get_allocation(10, campaign["id"])["revision"] == 1 + is_control
        rows = make_rows(120 if is_control else 60, range(10, 17)) + make_rows(9000, [17])
        assert_success(api.post_observations(*rows, campaign_id=campaign["id"]))

    report = parse_response(ExperimentReport, api.get("/v1/experiments/test"))
    assert (report.verdict, report.end_date.isoformat()) == ("worse", format_day(16))
    daily_rewards = {
        (campaign.arm, campaign.daily_reward_before, campaign.daily_reward_during)
        for campaign in report.campaigns
    }
    assert daily_rewards == {("bandit", 100, 60), ("control", 100, 120)}


def test_deleting_campaign_removes_its_pair_from_report(api):
    for campaign_id in CAMPAIGN_IDS:
        assert_success(api.create_campaign(id=campaign_id))
    request_body = {"id": "test", "campaign_ids": CAMPAIGN_IDS}
    initial_report = assert_success(api.post("/v1/experiments", json=request_body))
    deleted_campaign, _, *other_campaigns = initial_report["campaigns"]
    assert_success(api.delete(f"/v1/campaigns/{deleted_campaign['id']}"))
    assert assert_success(api.get("/v1/experiments/test"))["campaigns"] == other_campaigns
