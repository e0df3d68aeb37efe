"""Cost and return-on-spend targets, and forecasts for alternative daily budgets."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest

from app.domain.experiment import ControlArm
from app.domain.goals import Group, Target
from app.domain.model import ModelSettings
from app.recommendation.allocation_request import AllocationRequest
from app.recommendation.forecasts import compute_response_curves
from tests.recommendation.datasets import (
    allocate_budget,
    list_budgets,
    make_dataset,
    recommend_budgets,
    with_ad_line_settings,
)
from tests.recommendation.helpers import (
    allocate_on_date,
    get_alert_kinds,
    make_empty_dataset,
    make_period_settings,
    to_date,
)

REWARD_SCALES = np.array([[3.0], [2.0], [1.0]])
MAX_DAILY_BUDGET = Decimal(5000)


def make_sqrt_dataset(day_count=42, **settings):
    """Return a campaign whose rewards are `REWARD_SCALES * sqrt(spend)`.

    The optimal allocation of a total T earns sqrt(14 T), so a cost per result c allows T = 14 c^2.
    """
    spend = REWARD_SCALES**2 * 20 * np.random.default_rng(0).lognormal(0, 0.4, (3, day_count))
    reward = REWARD_SCALES * np.sqrt(spend)
    return make_dataset(reward, spend, **{"daily_budget": MAX_DAILY_BUDGET} | settings)


def compute_cost_per_result(allocation):
    expected_spend = sum(ad_line.expected_spend for ad_line in allocation.ad_lines)
    return float(expected_spend) / allocation.expected_reward.mean


def compute_curves_and_allocation(dataset):
    batch = recommend_budgets(dataset)
    return compute_response_curves(batch.context, batch.allocations[0]), batch.allocations[0]


@pytest.mark.parametrize("target_cost", [3.5, 5.0])
def test_total_budget_is_maximum_that_meets_target_cost(target_cost):
    allocation = allocate_budget(make_sqrt_dataset(target=Target(target_cost)))
    assert sum(list_budgets(allocation)) == pytest.approx(14 * target_cost**2, rel=0.1)
    assert compute_cost_per_result(allocation) == pytest.approx(target_cost, rel=0.01)
    assert (allocation.daily_budget, allocation.alerts) == (MAX_DAILY_BUDGET, ())
    assert allocation.notes[-1].endswith("is unallocated: more would miss the target.")


def test_return_on_spend_target_is_inverse_cost_per_unit_of_revenue():
    dataset = make_sqrt_dataset(objective="revenue", target=Target(return_on_spend=0.25))
    assert 1 / compute_cost_per_result(allocate_budget(dataset)) == pytest.approx(0.25, rel=0.01)


def test_independent_model_meets_target_on_true_curves():
    allocation = allocate_budget(make_sqrt_dataset(target=Target(4.5)), line_effects="independent")
    budgets = np.c_[list_budgets(allocation)]
    true_reward = (REWARD_SCALES * np.sqrt(budgets)).sum()
    assert budgets.sum() / true_reward == pytest.approx(4.5, rel=0.1)


def test_non_binding_target_leaves_budgets_unchanged():
    with_target = allocate_budget(make_sqrt_dataset(daily_budget=Decimal(300), target=Target(50.0)))
    without_target = allocate_budget(make_sqrt_dataset(daily_budget=Decimal(300)))
    assert list_budgets(with_target) == list_budgets(without_target)


def test_total_budget_is_capped_at_150_percent_of_last_week_spend():
    dataset = make_sqrt_dataset(target=Target(500.0))
    daily_spend = np.bincount(dataset.observations.date_ordinal, dataset.observations.spend)
    allocation = allocate_budget(dataset)
    assert sum(list_budgets(allocation)) == pytest.approx(1.5 * daily_spend[-7:].mean(), abs=0.02)
    assert "1.5 times last week's" in allocation.notes[-1]


def test_large_target_miss_in_last_two_weeks_adds_note():
    [note, _] = allocate_budget(make_sqrt_dataset(target=Target(3.5))).notes
    assert note.startswith("The last two weeks missed the target: a CPC of 4.")


def test_independent_model_marginal_cost_matches_adjacent_scenarios():
    dataset = make_sqrt_dataset(daily_budget=Decimal(280))
    batch = recommend_budgets(dataset, line_effects="independent")
    curves = compute_response_curves(batch.context, batch.allocations[0])
    _, lower, current, higher, *_ = curves.budgets
    reward_gain = higher.expected_reward.mean - lower.expected_reward.mean
    marginal_cost = float(higher.expected_spend - lower.expected_spend) / reward_gain
    assert current.marginal_cost_per_result == pytest.approx(marginal_cost, rel=0.01)


def test_infeasible_target_raises_alert_and_keeps_small_budget():
    allocation = allocate_budget(make_sqrt_dataset(target=Target(0.1)))
    assert get_alert_kinds(allocation) == ["target_missed"]
    assert 25 < sum(list_budgets(allocation)) < 70


def test_new_campaign_with_target_starts_at_quarter_of_daily_budget():
    dataset = make_empty_dataset(daily_budget=MAX_DAILY_BUDGET, target=Target(0.001))
    allocation = allocate_on_date(to_date(0), dataset)
    assert (sum(list_budgets(allocation)), allocation.alerts) == (pytest.approx(1250), ())


def test_pending_conversions_count_toward_target():
    dataset = make_sqrt_dataset(objective="conversions", target=Target(4.5))
    observations = dataset.observations
    elapsed_days = observations.date_ordinal.max() - observations.date_ordinal + 1
    reported_reward = observations.reward * (1 - np.exp(-elapsed_days / 7))
    records = replace(dataset.records, observations=replace(observations, reward=reported_reward))
    delayed_dataset = with_ad_line_settings(
        replace(dataset, records=records),
        **{ad_line_id: {"conversion_delay_days": 7.0} for ad_line_id in "abc"},
    )
    delayed_total = sum(list_budgets(allocate_budget(delayed_dataset)))
    assert delayed_total == pytest.approx(sum(list_budgets(allocate_budget(dataset))), rel=0.15)


def test_tighter_of_period_budget_and_target_binds():
    target_bound, budget_bound = (
        allocate_budget(make_sqrt_dataset(**make_period_settings(amount, target=Target(4.0))))
        for amount in (30000, 6000)
    )
    assert compute_cost_per_result(target_bound) == pytest.approx(4.0, rel=0.01)
    assert target_bound.unallocated > 0
    assert target_bound.alerts == ()
    assert (budget_bound.unallocated, budget_bound.pacing.projected) == (0, 6000)
    assert compute_cost_per_result(budget_bound) < 3.5


def test_group_share_applies_to_total_allocated_under_target():
    dataset = make_sqrt_dataset(target=Target(4.5), groups=(Group("platform", "Meta", 0.4),))
    dataset = with_ad_line_settings(dataset, c={"attributes": {"platform": "meta"}})
    allocation = allocate_budget(dataset)
    budgets = list_budgets(allocation)
    assert budgets[2] / sum(budgets) == pytest.approx(0.4, abs=1e-4)
    assert compute_cost_per_result(allocation) == pytest.approx(4.5, rel=0.01)
    assert allocation.ad_lines[2].limited_by == "group"


def test_control_arm_keeps_fixed_shares_and_meets_target():
    dataset = make_sqrt_dataset(target=Target(4.5))
    request = AllocationRequest(dataset.campaigns[0], to_date(42), ControlArm({}))
    [batch] = dataset.compute_allocations([request], dataset.fit_model(ModelSettings()))
    [allocation] = batch.allocations
    assert np.ptp(list_budgets(allocation)) < 0.011
    assert compute_cost_per_result(allocation) == pytest.approx(4.5, rel=0.01)


def test_budget_scenarios_match_true_average_and_marginal_cost():
    curves, _ = compute_curves_and_allocation(make_sqrt_dataset(daily_budget=Decimal(280)))
    for scenario in curves.budgets:
        average_cost = np.sqrt(float(scenario.daily_budget) / 14)
        assert scenario.cost_per_result == pytest.approx(average_cost, rel=0.06)
        assert scenario.marginal_cost_per_result == pytest.approx(2 * average_cost, rel=0.2)
    assert (curves.target_budget, curves.budget_notes) == (None, ())


def test_target_budget_can_exceed_daily_budget():
    dataset = make_sqrt_dataset(daily_budget=Decimal(200), target=Target(5.0))
    curves, _ = compute_curves_and_allocation(dataset)
    assert float(curves.target_budget) == pytest.approx(14 * 5.0**2, rel=0.1)


def test_note_explains_gap_between_scenario_and_allocation_forecasts():
    reward, spend = REWARD_SCALES**3 * np.full((3, 14), 10.0), np.full((3, 14), 100.0)
    dataset = make_dataset(reward, spend, max_daily_change=0.1)
    curves, allocation = compute_curves_and_allocation(dataset)
    assert curves.budgets[2].expected_reward.mean > 1.1 * allocation.expected_reward.mean
    assert "max_daily_change" in curves.budget_notes[0]


def test_average_return_on_spend_below_one_adds_note():
    dataset = make_sqrt_dataset(objective="revenue", daily_budget=Decimal(280))
    curves, _ = compute_curves_and_allocation(dataset)
    assert curves.budget_notes[-1].startswith("Average ROAS is 0.")
    assert curves.budget_notes[-1].endswith("each 1 USD earns less than it costs.")
