"""Exclusions, promotions, and the start and end dates of ad lines."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest

from app.domain.events import Event
from tests.recommendation.datasets import (
    allocate_budget,
    list_budgets,
    make_constant_metrics,
    make_dataset,
    make_observations,
    recommend_budgets,
    with_ad_line_settings,
)
from tests.recommendation.helpers import (
    REWARD_RATES,
    get_alert_kinds,
    make_period_settings,
    to_date,
)

parametrize_line_effects = pytest.mark.parametrize("line_effects", ["smooth", "independent"])


def make_scaled_dataset(factor=1, days=slice(None), ad_lines=slice(None), **settings):
    """Return 21 days of constant conversions, multiplied by `factor` at `[ad_lines, days]`."""
    reward, spend = make_constant_metrics(REWARD_RATES, day_count=21)
    reward[ad_lines, days] *= factor
    return make_dataset(reward, spend, objective="conversions", **settings)


def get_expected_rewards(allocation):
    return np.array([ad_line.expected_reward.mean for ad_line in allocation.ad_lines])


@parametrize_line_effects
def test_exclusion_ignores_rewards_but_counts_spend(line_effects):
    exclusion = Event("e", "exclusion", to_date(14), to_date(20), ("a",))
    settings = make_period_settings(9300, events=(exclusion,))
    with_outage, with_spike = (
        allocate_budget(
            make_scaled_dataset(factor, np.s_[14:], ad_lines=0, **settings),
            line_effects=line_effects,
        )
        for factor in (0, 40)
    )
    assert with_outage == with_spike
    assert (with_outage.alerts, with_outage.pacing.spent) == ((), 6300)
    assert with_outage.ad_lines[0].cost_per_result == pytest.approx(0.5, rel=0.02)


def test_restating_excluded_days_does_not_affect_conversion_delay():
    events = (Event("e", "exclusion", to_date(15), to_date(20), ("a",)),)

    def allocate_after_restatement(factor):
        reward, spend = make_constant_metrics(REWARD_RATES, day_count=22)
        reward[0, 15:21] *= factor
        dataset = make_scaled_dataset(0.1, np.s_[15:], ad_lines=0, events=events)
        return allocate_budget(dataset.with_observations(make_observations(reward, spend)))

    assert allocate_after_restatement(1) == allocate_after_restatement(0.1)


@parametrize_line_effects
def test_promotion_multiplies_expected_rewards(line_effects):
    promotion = Event("sale", "promotion", to_date(21), to_date(23), lift=2.5)
    baseline, promoted = (
        allocate_budget(make_scaled_dataset(events=events), line_effects=line_effects)
        for events in ((), (promotion,))
    )
    assert list_budgets(promoted) == list_budgets(baseline)
    baseline_rewards, baseline_high = get_expected_rewards(baseline), baseline.expected_reward.high
    assert get_expected_rewards(promoted) == pytest.approx(2.5 * baseline_rewards, rel=1e-3)
    assert promoted.expected_reward.high == pytest.approx(2.5 * baseline_high, rel=1e-3)


def test_promotion_favors_its_ad_line_and_overrides_daily_budget():
    promotion = Event("sale", "promotion", to_date(21), to_date(21), ("c",), 4.0, Decimal(900))
    during, after = (
        allocate_budget(make_scaled_dataset(events=(promotion,)), days_ahead)
        for days_ahead in (1, 2)
    )
    assert (during.daily_budget, after.daily_budget) == (900, 300)
    assert (np.argmax(list_budgets(during)), np.argmin(list_budgets(after))) == (2, 2)


@pytest.mark.parametrize("declared_multiplier", [None, 2.0, 6.0])
def test_past_promotion_leaves_baseline_forecast_unchanged(declared_multiplier):
    promotion = Event("sale", "promotion", to_date(16), to_date(20), lift=declared_multiplier)
    after = allocate_budget(make_scaled_dataset(np.c_[[1, 3, 6]], np.s_[16:], events=(promotion,)))
    baseline = allocate_budget(make_scaled_dataset())
    assert get_expected_rewards(after) == pytest.approx(get_expected_rewards(baseline), rel=0.05)
    assert after.alerts == ()


def test_ongoing_promotion_favors_ad_line_with_largest_response():
    promotion = Event("sale", "promotion", to_date(14), to_date(30), lift=2.0)
    during = allocate_budget(make_scaled_dataset(np.c_[[2, 2, 7]], np.s_[14:], events=(promotion,)))
    assert np.argmax(list_budgets(during)) == 2


def test_ad_line_outside_dates_gets_zero_despite_min_budget():
    settings = {"start_date": to_date(22), "end_date": to_date(23), "min_budget": Decimal(40)}
    reward, spend = make_constant_metrics(REWARD_RATES, day_count=21)
    spend[2] = np.nan
    dataset = with_ad_line_settings(make_dataset(reward, spend), c=settings)
    allocations = [allocate_budget(dataset, days_ahead) for days_ahead in range(1, 5)]
    has_min_budget = [list_budgets(allocation)[2] >= 40 for allocation in allocations]
    assert has_min_budget == [False, True, True, False]
    before_start = allocations[0].ad_lines[2]
    assert (before_start.budget, before_start.limited_by) == (0, "dates")
    assert before_start.reason == "Outside its dates."
    for allocation in allocations:
        assert sum(list_budgets(allocation)) == pytest.approx(300)
        assert not allocation.alerts


@pytest.mark.parametrize(
    "status_fields", [{}, {"platform_status": "stopped", "status_date": to_date(20)}]
)
def test_stopped_ad_line_resumes_on_its_start_date(status_fields):
    reward, spend = make_constant_metrics(REWARD_RATES, day_count=21)
    spend[2, 5:] = np.nan
    settings = {"start_date": to_date(21)} | status_fields
    allocation = allocate_budget(with_ad_line_settings(make_dataset(reward, spend), c=settings))
    assert list_budgets(allocation)[2] > 0
    assert allocation.alerts == ()


def test_spend_after_end_date_raises_alert():
    dataset = make_dataset(*make_constant_metrics(REWARD_RATES, day_count=21))
    ends_on_last_day = with_ad_line_settings(dataset, c={"end_date": to_date(20)})
    ends_one_day_earlier = with_ad_line_settings(dataset, c={"end_date": to_date(19)})
    assert get_alert_kinds(allocate_budget(ends_on_last_day)) == []
    assert get_alert_kinds(allocate_budget(ends_one_day_earlier)) == ["spends_while_paused"]


def test_event_does_not_affect_other_campaigns():
    reward, spend = make_constant_metrics([*REWARD_RATES, *REWARD_RATES], day_count=21)
    dataset = make_dataset(reward, spend, ad_lines_per_campaign=3)
    first, second = dataset.campaigns
    first = first.with_events([Event("sale", "promotion", to_date(21), to_date(23), lift=3.0)])
    promoted, baseline = recommend_budgets(replace(dataset, campaigns=[first, second])).allocations
    baseline_rewards = get_expected_rewards(baseline)
    assert get_expected_rewards(promoted) == pytest.approx(3 * baseline_rewards, rel=1e-3)
