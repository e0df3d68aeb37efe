"""One test for each row of the "Edge cases" table in docs/api.md."""

import numpy as np
import pytest

from app.bandit.models.smooth import posterior
from tests.support import (
    assert_problem,
    assert_success,
    format_day,
    get_budgets,
    sum_with_unallocated,
)


def get_binding_limits(allocation):
    return [ad_line["limited_by"] for ad_line in allocation["ad_lines"]]


@pytest.mark.parametrize(
    ("daily_budget", "currency", "steps_per_unit"), [(100.00, "USD", 100), (1000, "JPY", 1)]
)
def test_budgets_are_whole_steps_and_sum_exactly(api, daily_budget, currency, steps_per_unit):
    assert_success(api.create_campaign(daily_budget=daily_budget, currency=currency, shares=3))
    allocation = api.get_allocation(0)
    assert sum_with_unallocated(allocation) == daily_budget
    assert allocation["unallocated"] == 0
    for budget in get_budgets(allocation).values():
        assert round(budget * steps_per_unit) / steps_per_unit == budget


def test_budget_above_sum_of_max_budgets_is_unallocated(api):
    ad_lines = [{"id": ad_line_id, "max_budget": 20} for ad_line_id in "abc"]
    assert_success(api.create_campaign(ad_lines, daily_budget=100))
    allocation = api.get_allocation(0)
    assert list(get_budgets(allocation).values()) == [20] * 3
    assert allocation["unallocated"] == 40
    assert get_binding_limits(allocation) == ["max_budget"] * 3
    assert any("40 USD is unallocated" in note for note in allocation["notes"])


def test_min_budgets_above_daily_budget_are_rejected(api):
    ad_lines = [{"id": ad_line_id, "min_budget": 20} for ad_line_id in "abc"]
    detail = assert_problem(api.create_campaign(ad_lines, daily_budget=50))
    assert "minimum budgets add up to 60" in detail
    assert "daily_budget of 50" in detail
    assert "no campaign 'c'" in assert_problem(api.get("/v1/campaigns/c"), 404)


def test_bounds_between_grid_points_are_satisfied(api):
    ad_lines = [
        {"id": ad_line_id, "min_budget": 33.33, "max_budget": 33.40} for ad_line_id in "abc"
    ]
    assert_success(api.create_campaign(ad_lines, daily_budget=100))
    assert sorted(get_budgets(api.get_allocation(0)).values()) == [33.33, 33.33, 33.34]


def test_fixed_ad_line_keeps_budget_without_clicks(api):
    assert_success(api.create_campaign([{"id": "a", "min_budget": 30, "max_budget": 30}, "b", "c"]))
    api.simulate_days(14, {"a": 0, "b": 1, "c": 1})
    assert get_budgets(api.get_allocation(14))["a"] == 30


def test_running_ad_lines_absorb_doubled_budget_and_pause(api):
    assert_success(api.create_campaign("ab"))
    api.simulate_days(14, {"a": 5}, spend=250)
    api.simulate_days(14, {"b": 1}, spend=50)
    assert_success(api.patch("/v1/campaigns/c", json={"daily_budget": 600}))
    assert sum(get_budgets(api.get_allocation(14)).values()) == 600

    assert_success(api.patch("/v1/campaigns/c/ad-lines/a", json={"paused": True}))
    allocation = api.get_allocation(14)
    assert get_budgets(allocation) == {"a": 0, "b": 600}
    assert get_binding_limits(allocation)[0] == "paused"
    assert any("max_daily_change" in note for note in allocation["notes"])


def test_cold_start_campaign_and_new_ad_line_are_funded(api):
    assert_success(api.create_campaign())
    allocation = api.get_allocation(0)
    assert sum_with_unallocated(allocation) == 300
    assert min(get_budgets(allocation).values()) > 0
    assert "no results" in allocation["notes"][0]

    api.simulate_days(14, {"a": 5, "b": 5, "c": 5})
    assert api.put("/v1/campaigns/c/ad-lines/new", json={}).status_code == 201
    allocation = api.get_allocation(14)
    assert get_budgets(allocation)["new"] > 0
    assert "trial" in allocation["ad_lines"][3]["reason"]
    assert "trial" in allocation["notes"][0]


def test_best_ad_line_share_is_invariant_to_money_scale(api):
    money_scale_by_campaign = {"small": 1, "large": 10**6}
    for campaign_id, scale in money_scale_by_campaign.items():
        assert_success(
            api.create_campaign(
                "ab", id=campaign_id, daily_budget=200 * scale, max_daily_change=None
            )
        )
        api.simulate_days(30, {"a": 10, "b": 1}, campaign_id=campaign_id, money_scale=scale)
    api.refit_models()
    shares = [
        get_budgets(api.get_allocation(30, campaign_id))["a"] / (200 * scale)
        for campaign_id, scale in money_scale_by_campaign.items()
    ]
    assert shares[0] > 0.9
    assert shares[0] == pytest.approx(shares[1])


def test_similar_ad_lines_stay_funded_after_three_days(api):
    assert_success(api.create_campaign())
    api.simulate_days(3, {"a": 0.5, "b": 0.5, "c": 0.55})
    assert min(get_budgets(api.get_allocation(3)).values()) > 30


@pytest.mark.parametrize("best_reward_rate", [1.1, 1.3, 10])
def test_unapplied_recommendations_stay_within_daily_change_limit(api, set_clock, best_reward_rate):
    assert_success(api.create_campaign("abcde", daily_budget=500))
    for day in range(37):
        set_clock(day)
        recommended_budgets = get_budgets(api.get_allocation(day))
        set_clock(day + 1)
        assert day < 7 or all(50 <= budget <= 150 for budget in recommended_budgets.values())
        rows = [
            {
                "ad_line_id": ad_line_id,
                "date": format_day(day),
                "spend": 100,
                "reward": 100 * (best_reward_rate if ad_line_id == "a" else 1),
            }
            for ad_line_id in recommended_budgets
        ]
        assert_success(api.post_observations(*rows))


def test_numerical_error_fails_only_affected_campaign(api, monkeypatch):
    assert_success(api.create_campaign("ab"))
    assert_success(api.create_campaign("abc", id="sound"))
    evaluate_count_curves = posterior.evaluate_count_curves

    def evaluate_with_nan(coefficients, *arguments):
        """Return NaN for campaign "c", the only one with two ad lines."""
        multiplier = np.nan if len(coefficients) == 2 else 1
        return evaluate_count_curves(coefficients, *arguments) * multiplier

    monkeypatch.setattr(posterior, "evaluate_count_curves", evaluate_with_nan)
    assert "not finite" in assert_problem(api.get("/v1/campaigns/c/allocation"), 500)
    assert "'c': The calculation failed" in assert_problem(api.post("/v1/plans?wait=true"), 500)
    page = assert_success(api.get("/v1/allocations"))
    assert [allocation["campaign_id"] for allocation in page["items"]] == ["sound"]
    assert list(page["failed"]) == ["c"]
