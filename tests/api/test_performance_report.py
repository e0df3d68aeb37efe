"""A campaign's performance report: totals, estimated gain and applied recommendations."""

import numpy as np
import pytest

from app.domain.performance import CampaignReport
from tests.support import assert_problem, assert_success, format_day, get_budgets, parse_response

REWARD_SCALE_BY_AD_LINE = {"a": 60, "b": 20}


def compute_mean_reward(ad_line_id, spend):
    return REWARD_SCALE_BY_AD_LINE[ad_line_id] * spend**0.7


def simulate_budgets(api, days, budgets):
    """Post observations that spend `budgets` in full on `days`, and return the total reward."""
    rng = np.random.default_rng(days[0])
    rows = [
        {"ad_line_id": ad_line_id, "date": format_day(day), "spend": budget, "budget": budget}
        | {"reward": int(rng.poisson(compute_mean_reward(ad_line_id, budget)))}
        for day in days
        for ad_line_id, budget in budgets.items()
    ]
    assert_success(api.post_observations(*rows))
    return sum(row["reward"] for row in rows)


def fetch_report(api, start_day=None, end_day=None):
    day_by_parameter = {"start_date": start_day, "end_date": end_day}
    query = {name: format_day(day) for name, day in day_by_parameter.items() if day is not None}
    return parse_response(CampaignReport, api.get("/v1/campaigns/c/report", params=query))


@pytest.fixture(autouse=True)
def campaign(api):
    assert_success(api.create_campaign("ab"))
    simulate_budgets(api, range(14), {"a": 150, "b": 150})


@pytest.mark.parametrize("budget_a", [240, 60])
def test_estimated_gain_matches_true_effect_of_reallocation(api, budget_a):
    total_reward = simulate_budgets(api, range(14, 42), {"a": budget_a, "b": 300 - budget_a})
    api.refit_models()
    report = fetch_report(api, 14, 41)
    assert report == fetch_report(api)
    assert (report.spend, report.reward, report.days_with_results) == (8400, total_reward, 28)
    assert report.cost_per_result == pytest.approx(8400 / total_reward, rel=1e-3)

    daily_reward = compute_mean_reward("a", budget_a) + compute_mean_reward("b", 300 - budget_a)
    baseline_daily_reward = compute_mean_reward("a", 150) + compute_mean_reward("b", 150)
    true_gain = 28 * (daily_reward - baseline_daily_reward)
    assert report.estimated_gain.low < true_gain < report.estimated_gain.high
    assert report.estimated_gain.mean == pytest.approx(true_gain, rel=0.4)
    initial_shares = {(ad_line.id, ad_line.share_at_start) for ad_line in report.ad_lines}
    assert initial_shares == {("a", 0.5), ("b", 0.5)}


@pytest.mark.parametrize(
    "budgets", [{"a": 400, "b": 400}, {"a": 300}], ids=["budget_increased", "ad_line_ended"]
)
def test_estimated_gain_is_zero_for_larger_budget_or_ended_ad_line(api, budgets):
    simulate_budgets(api, range(14, 28), budgets)
    assert vars(fetch_report(api, 14).estimated_gain) == {"mean": 0, "low": 0, "high": 0}


def test_report_counts_days_with_applied_recommendation(api, set_clock):
    for day in range(14, 18):
        set_clock(day)
        recommended_budgets = get_budgets(api.get_allocation(day))
        set_clock(day + 1)
        simulate_budgets(api, [day], recommended_budgets if day < 17 else {"a": 20, "b": 280})
    report = fetch_report(api, 10, 30)
    assert (report.days_advised, report.days_followed, report.advice_followed) == (4, 3, 0.75)
    assert fetch_report(api, 0, 13).advice_followed is None


def test_report_accepts_empty_and_wide_ranges_but_rejects_reversed(api):
    report = fetch_report(api, 100, 110)
    assert (report.spend, report.cost_per_result, report.estimated_gain) == (0, None, None)
    assert fetch_report(api, -9000, 9000).spend == 14 * 300
    start_date, end_date = format_day(2), format_day(1)
    response = api.get(f"/v1/campaigns/c/report?start_date={start_date}&end_date={end_date}")
    assert f"end_date {end_date} is before start_date {start_date}" in assert_problem(response)


def test_spend_noise_is_not_reported_as_gain(api):
    rng = np.random.default_rng(0)
    for day in range(42):
        spend_by_ad_line = {
            ad_line_id: round(150 * rng.lognormal(0, 0.1), 2) for ad_line_id in "ab"
        }
        rows = [
            {
                "ad_line_id": ad_line_id,
                "date": format_day(day),
                "spend": spend,
                "reward": compute_mean_reward(ad_line_id, spend),
            }
            for ad_line_id, spend in spend_by_ad_line.items()
        ]
        assert_success(api.post_observations(*rows))
    assert "no clear gain or loss" in fetch_report(api).summary
