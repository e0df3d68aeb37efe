"""Environments with a period budget or target, and the goal options of `recommend`."""

import json

import numpy as np
import pytest

from app.simulation.registry import EnvironmentConfig
from app.simulation.study import EpisodeConfig, compute_regret_curve, run_configured_episode
from tests.support import EXPORTS_DIRECTORY, assert_success, format_day, run_command

REPORT_PATH = EXPORTS_DIRECTORY / "google.csv"


@pytest.mark.parametrize(
    ("environment_name", "day_count", "tolerance"),
    [("month-promotion", 30, 0.02), ("target", 40, 0.1)],
)
def test_bandit_meets_goal_with_less_regret_than_analyst(environment_name, day_count, tolerance):
    config = EnvironmentConfig(environment_name, campaign_count=3, day_count=day_count)
    bandit, analyst = (
        run_configured_episode(EpisodeConfig(config, policy_name, 0))
        for policy_name in ("ours", "analyst")
    )
    assert np.median(bandit.goal_ratios) == pytest.approx(1, abs=tolerance)
    assert compute_regret_curve(config, bandit)[-1] < compute_regret_curve(config, analyst)[-1]


def test_simulate_aggregates_seeds_with_different_month_lengths():
    config = EnvironmentConfig("month", campaign_count=1)
    assert len({config.build_environment(seed).account.day_count for seed in range(3)}) > 1
    options = ("--worlds=month", "--policies=analyst", "--campaigns=1", "--seeds=3")
    assert "Off the goal" in run_command("simulate", *options).stdout


def test_initial_budgets_earn_less_than_hindsight_optimum_at_equal_spend():
    environment = EnvironmentConfig("month", campaign_count=3, day_count=30).build_environment(0)
    [campaign_indices] = environment.cohorts
    expected_reward = optimal_reward = 0.0
    for day_index in range(environment.account.day_count):
        # NaN means no recommendation, which leaves the ad line's budget unchanged.
        environment.simulate_day(campaign_indices, day_index, np.full((3, 6), np.nan))
        expected_reward += environment.compute_expected_reward(campaign_indices, day_index, None)
        optimal_reward += environment.compute_optimal_reward(campaign_indices, day_index)
    overspend_ratio = max(environment.compute_goal_ratios().max(), 1)
    assert 0.4 * optimal_reward < expected_reward / overspend_ratio < 0.95 * optimal_reward


def test_recommend_with_goal_options_matches_service(api, tmp_path):
    clicks_by_cells = {"Kites,video": 300, "Mugs,video": 200, "Pens,search": 90, "Hats,search": 80}
    rows = [
        f"{format_day(day_index)},{cells},100,{clicks + day_index}"
        for day_index in range(12)
        for cells, clicks in clicks_by_cells.items()
    ]
    report_path = tmp_path / "report.csv"
    report_path.write_text("\n".join(["date,ad_line,channel,spend,clicks", *rows]))
    options = [
        "--period-budget=3000",
        "--period=week",
        "--target-cost-per-result=0.55",
        "--group=channel=Video::0.6",
        "--min-change=0.1",
        f"--exclusion={format_day(2)}:{format_day(4)}:kites",
        f"--promotion={format_day(13)}:{format_day(20)}:1.5",
        f"--line-dates=:{format_day(11)}:Hats",
    ]
    output = json.loads(run_command("recommend", report_path, *options, "--json").stdout)
    [recommendation] = output["campaigns"]

    campaign_url = "/v1/campaigns/c"
    assert_success(api.upload_report(report_path.read_bytes(), campaign="c"))
    goals = {
        "period_budget": {"amount": 3000, "period": "week"},
        "target": {"cost_per_result": 0.55},
        "groups": [{"attribute": "channel", "value": "video", "max_share": 0.6}],
        "min_change": 0.1,
    }
    assert_success(api.patch(campaign_url, json=goals))
    assert_success(api.patch(f"{campaign_url}/ad-lines/Hats", json={"end_date": format_day(11)}))
    exclusion = {"start_date": format_day(2), "end_date": format_day(4), "ad_lines": ["Kites"]}
    promotion = {"start_date": format_day(13), "end_date": format_day(20), "lift": 1.5}
    for kind, event in {"exclusion": exclusion, "promotion": promotion}.items():
        assert_success(api.post(f"{campaign_url}/events", json=event | {"id": kind, "kind": kind}))
    api.refit_models()

    query = {"date": recommendation["date"]}
    allocation = assert_success(api.get(f"{campaign_url}/allocation", params=query))
    curves = assert_success(api.get(f"{campaign_url}/response-curves", params=query))
    served_budgets = [ad_line["budget"] for ad_line in allocation["ad_lines"]]
    assert served_budgets == [ad_line["budget"] for ad_line in recommendation["ad_lines"]]
    assert allocation["pacing"] == recommendation["pacing"]
    assert curves["budgets"] == recommendation["budgets"]


@pytest.mark.parametrize(
    ("option", "expected_error"),
    [
        ("--period=week", "needs --period-budget"),
        ("--period-budget=9,000", "plain positive number"),
        ("--group=channel:0.2", "Write ATTRIBUTE=VALUE:MIN:MAX"),
        ("--group=channel=video:20:", "a fifth is 0.2"),
        ("--target-return-on-spend=4", "takes cost_per_result"),
        ("--exclusion=2/3/2026:5/3/2026", "YYYY-MM-DD"),
        ("--line-dates=2026-03-01::nobody", "no ad line 'nobody'"),
    ],
)
def test_recommend_rejects_invalid_goal_option(option, expected_error):
    process = run_command("recommend", REPORT_PATH, option)
    assert process.returncode != 0
    assert expected_error in process.stderr
