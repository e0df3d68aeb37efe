"""Allocations, with their reasons, notes and alerts, on datasets with an obvious optimum."""

import re
from dataclasses import replace
from decimal import Decimal
from functools import partial

import numpy as np
import pytest

from app.bandit.preprocessing.corrections import subtract_refunds
from app.recommendation.comparison import compare_with_current_budgets
from tests.recommendation.datasets import (
    allocate_budget,
    list_budgets,
    make_constant_metrics,
    make_dataset,
    recommend_budgets,
    with_ad_line_settings,
)


def test_productive_budget_is_fully_allocated_without_spend_all():
    allocation = allocate_budget(make_dataset(*make_constant_metrics([3, 2, 1]), spend_all=False))
    assert (sum(list_budgets(allocation)), allocation.unallocated, allocation.notes) == (300, 0, ())


def make_spend_capped_dataset(*, spend_all):
    """Return a campaign whose ad lines spend only 100 of its daily budget of 1000."""
    return make_dataset(
        *make_constant_metrics([3, 2], day_count=28, spend=[60, 40]),
        budget=500,
        daily_budget=Decimal(1000),
        max_daily_change=None,
        spend_all=spend_all,
    )


def test_spend_all_allocates_budget_beyond_spend_caps():
    assert allocate_budget(make_spend_capped_dataset(spend_all=True)).unallocated == 0


def test_reserve_price_is_3_percent_of_average_return_without_spend_all():
    batch = recommend_budgets(make_spend_capped_dataset(spend_all=False), exploration=0.0)
    [allocation] = batch.allocations
    predict_rewards = partial(batch.context.posterior.sample_response_curves([0], 0.0), slice(0, 2))
    average_return = predict_rewards(np.full((2, 1), 500.0)).sum() / 1000
    nearby_budgets = batch.recommended_budgets[:, None] + [-2.5, 0, 2.5]
    last_unit_return, next_unit_return = np.diff(predict_rewards(nearby_budgets)).T / 2.5
    assert (last_unit_return > 0.03 * average_return).all()
    assert (next_unit_return < 0.03 * average_return).all()
    assert allocation.unallocated > 300
    assert any("would earn next to nothing" in note for note in allocation.notes)


def test_reason_quotes_marginal_returns_when_data_supports_change():
    increased, decreased = allocate_budget(make_dataset(*make_constant_metrics([3, 1]))).ad_lines
    reason_pattern = (
        r"(\w+): the (\w+) 10 USD earn (\S+) clicks here, (\S+) elsewhere\. "
        r"Its share is at the daily change limit\."
    )
    increase_groups, decrease_groups = (
        re.fullmatch(reason_pattern, ad_line.reason).groups() for ad_line in (increased, decreased)
    )
    clicks_here, clicks_elsewhere = increase_groups[2:]
    assert (increased.budget, increase_groups[:2]) == (150, ("Up", "next"))
    assert decrease_groups == ("Down", "last", clicks_elsewhere, clicks_here)
    # The budget rose by 5 x 10 USD, from a level that earned 300 clicks.
    assert float(clicks_here) == pytest.approx((increased.expected_reward.mean - 300) / 5, rel=0.15)
    assert increased.limited_by == decreased.limited_by == "max_daily_change"


def test_reason_cites_exploration_when_only_sampling_causes_change():
    """For identical ad lines with equal budgets, any change lowers the expected reward."""
    dataset = make_dataset(*make_constant_metrics([2, 2]), max_daily_change=None)
    reasons = {
        ad_line.reason
        for days_ahead in range(1, 9)
        for ad_line in allocate_budget(dataset, days_ahead, exploration=1.0).ad_lines
        if ad_line.budget != 100
    }
    assert reasons - {"About the same: a change would earn no more."} == {
        "Up: exploring whether it does better with more.",
        "Down: to pay for exploring elsewhere.",
    }


def test_reason_cites_larger_daily_budget_when_shares_are_unchanged():
    dataset = make_dataset(*make_constant_metrics([2, 2]), daily_budget=Decimal(300))
    ad_lines = allocate_budget(dataset, exploration=0.0).ad_lines
    assert [(ad_line.previous_budget, ad_line.budget) for ad_line in ad_lines] == [(100, 150)] * 2
    reasons = {ad_line.reason for ad_line in ad_lines}
    assert reasons == {"Up: the active ad lines have more budget to share."}


@pytest.mark.parametrize(
    ("settings", "expected_budget", "expected_limit", "reason_prefix"),
    [
        ({"paused": True}, 0, "paused", "Paused."),
        ({"min_budget": Decimal(90)}, 90, "min_budget", "Held at its minimum budget."),
        ({"max_budget": Decimal(0)}, 0, "max_budget", "Held at its maximum budget."),
        ({"min_if_funded": Decimal(150)}, 0, "min_if_funded", "Off: the minimum budget"),
    ],
)
def test_reason_names_binding_constraint(settings, expected_budget, expected_limit, reason_prefix):
    dataset = with_ad_line_settings(
        make_dataset(*make_constant_metrics([3, 0.5]), max_daily_change=None), b=settings
    )
    _, ad_line = allocate_budget(dataset).ad_lines
    assert (ad_line.budget, ad_line.limited_by) == (expected_budget, expected_limit)
    assert ad_line.reason.startswith(reason_prefix)


@pytest.mark.parametrize(("day_count", "is_limited"), [(6, False), (7, True)])
def test_max_daily_change_applies_from_seven_days_of_observations(day_count, is_limited):
    dataset = make_dataset(*make_constant_metrics([9, 1], day_count))
    budget, _ = list_budgets(allocate_budget(dataset))
    assert budget == 150 if is_limited else budget > 170


@pytest.mark.parametrize(("missing_days", "expected_previous_budget"), [(3, 100), (4, 0)])
def test_unreported_ad_line_keeps_previous_budget_for_three_days(
    missing_days, expected_previous_budget
):
    reward, spend = make_constant_metrics([2, 2])
    spend[1, -missing_days:] = np.nan
    allocation = allocate_budget(make_dataset(reward, spend))
    assert allocation.ad_lines[1].previous_budget == expected_previous_budget
    assert [alert.ad_line_id for alert in allocation.alerts] == ["b"]


@pytest.mark.parametrize(("days_ahead", "is_stale"), [(3, False), (4, True)])
def test_observations_are_stale_after_three_days(days_ahead, is_stale):
    notes = allocate_budget(make_dataset(*make_constant_metrics([2, 2])), days_ahead).notes
    assert [note.startswith("Results are stale") for note in notes] == [True] * is_stale


def test_posterior_sample_depends_on_date_but_not_ad_line_order():
    dataset = make_dataset(
        *make_constant_metrics([2, 2, 2]), max_daily_change=None, min_change=None
    )
    [campaign] = dataset.campaigns
    reordered = replace(dataset, campaigns=[replace(campaign, ad_lines=campaign.ad_lines[::-1])])
    today, next_week = allocate_budget(dataset), allocate_budget(dataset, days_ahead=8)
    assert allocate_budget(reordered).ad_lines == today.ad_lines[::-1]
    assert np.argsort(list_budgets(today)).tolist() != np.argsort(list_budgets(next_week)).tolist()


def test_expected_change_is_gain_over_current_budgets():
    batch = recommend_budgets(make_dataset(*make_constant_metrics([3, 1])))
    [comparison] = compare_with_current_budgets(batch)
    current_budgets = np.array([[float(ad_line.current_budget)] for ad_line in comparison.ad_lines])
    current_reward = batch.context.posterior.predict(current_budgets).campaigns.mean.item()
    change = comparison.expected_change
    assert current_budgets.ravel().tolist() == [100, 100]
    assert change.mean == pytest.approx(comparison.expected_reward.mean - current_reward, rel=0.15)
    assert 0 < change.low < change.mean < change.high


@pytest.mark.parametrize("is_provisional", [False, True])
def test_zero_reward_raises_alert_unless_day_is_provisional(is_provisional):
    reward, spend = make_constant_metrics([2, 2])
    reward[0, -1] = 0
    dataset = make_dataset(reward, spend)
    is_last_day = dataset.observations.date_ordinal == dataset.observations.date_ordinal.max()
    dataset.observations.is_provisional[is_last_day] = is_provisional
    alerted_ids = [alert.ad_line_id for alert in allocate_budget(dataset).alerts]
    assert alerted_ids == ([] if is_provisional else ["a"])


def test_funded_ad_line_with_zero_spend_raises_alert():
    reward, spend = make_constant_metrics([2, 2])
    reward[0, -1] = spend[0, -1] = 0
    [alert] = allocate_budget(make_dataset(reward, spend, budget=100)).alerts
    assert (alert.kind, alert.ad_line_id) == ("not_spending", "a")


@pytest.mark.parametrize(
    ("last_budget", "previous_budgets"), [(100, [100, 100]), (np.nan, [100, 100]), (10, [10, 9])]
)
def test_low_spend_last_day_is_partial_unless_budgets_were_low(last_budget, previous_budgets):
    reward, spend = make_constant_metrics([2, 2])
    spend[:, -1], reward[:, -1] = (10, 9), 20
    budgets = spend.copy()
    budgets[:, -1] = previous_budgets if last_budget == 10 else last_budget
    allocation = allocate_budget(make_dataset(reward, spend, budget=budgets))
    assert [ad_line.previous_budget for ad_line in allocation.ad_lines] == previous_budgets


def test_refund_is_subtracted_from_earlier_revenue():
    revenue = np.array([[5, 30, np.nan, 10, -25, 8], [-9, 4, 0, 0, 0, 1], [1, 2, 3, 4, 5, 6]])
    expected = [[5, 15, np.nan, 0, 0, 8], [0, 4, 0, 0, 0, 1], [1, 2, 3, 4, 5, 6]]
    np.testing.assert_array_equal(subtract_refunds(revenue), expected)


def test_previous_budgets_skip_day_without_campaign_spend():
    reward, spend = make_constant_metrics([2, 2], spend=[150, 50])
    reward[:, -1] = spend[:, -1] = 0
    allocation = allocate_budget(make_dataset(reward, spend))
    assert [ad_line.previous_budget for ad_line in allocation.ad_lines] == [150, 50]


def test_slightly_better_linear_ad_line_does_not_get_entire_budget():
    spend = np.random.default_rng(0).lognormal(4.6, 0.7, (2, 100))
    dataset = make_dataset([[20.4], [20]] * spend, spend, max_daily_change=None)
    assert min(list_budgets(allocate_budget(dataset, exploration=0.0))) > 60
