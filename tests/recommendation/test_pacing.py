"""Pacing of period budgets. Day 0 (`FIRST_DAY`) is Saturday, 1 March 2025."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest

from app.domain.campaign_records import CampaignRecords
from app.domain.events import Event
from app.domain.observations import AD_LINE_BUDGET_DTYPE, RecommendedBudgets
from tests.recommendation.datasets import (
    allocate_budget,
    list_budgets,
    make_constant_metrics,
    make_dataset,
    make_observations,
    with_ad_line_settings,
)
from tests.recommendation.helpers import (
    REWARD_RATES,
    allocate_on_date,
    get_alert_kinds,
    make_empty_dataset,
    make_period_settings,
    to_date,
)
from tests.support import FIRST_DAY


def make_paced_dataset(amount, period="month", day_count=14, **settings):
    """Return a campaign with `amount` per `period` that spent 300 on each of `day_count` days."""
    return make_dataset(
        *make_constant_metrics(REWARD_RATES, day_count),
        **make_period_settings(amount, period, **settings),
    )


@pytest.mark.parametrize(
    ("iso_date", "day_count"),
    [("2027-02-01", 28), ("2028-02-01", 29), ("2027-12-01", 31), ("2027-04-01", 30)],
)
def test_monthly_period_follows_calendar_month_length(iso_date, day_count):
    start_date = dt.date.fromisoformat(iso_date)
    dataset = make_empty_dataset(**make_period_settings(100 * day_count))
    allocation = allocate_on_date(start_date, dataset)
    assert (allocation.daily_budget, allocation.unallocated) == (100, 0)
    assert allocation.pacing.end_date == start_date + dt.timedelta(day_count - 1)


def test_last_day_gets_remainder_and_next_month_resets_spend():
    march_31 = allocate_budget(make_paced_dataset(9250, day_count=30))
    assert march_31.date == to_date(30)
    assert (march_31.pacing.spent, march_31.pacing.remaining) == (9000, 250)
    assert float(march_31.daily_budget) == pytest.approx(250, abs=0.5)
    april_1 = allocate_budget(make_paced_dataset(9000, day_count=31))
    assert (april_1.pacing.start_date, april_1.pacing.spent) == (dt.date(2025, 4, 1), 0)
    assert float(april_1.daily_budget) == pytest.approx(300, rel=0.01)


def test_weekly_period_starts_on_monday():
    allocation = allocate_budget(make_paced_dataset(2500, "week", day_count=12))
    assert (allocation.pacing.start_date, allocation.pacing.end_date) == (to_date(9), to_date(15))
    assert float(allocation.daily_budget) == pytest.approx((2500 - 900) / 4, rel=0.01)


def test_one_day_flight_allocates_full_amount_on_that_day_only():
    dataset = make_empty_dataset(
        **make_period_settings(500, "flight", start_date=to_date(3), end_date=to_date(3))
    )
    totals = [sum(list_budgets(allocate_on_date(to_date(day), dataset))) for day in (2, 3, 4)]
    assert totals == pytest.approx([0, 500, 0])
    assert allocate_on_date(to_date(4), dataset).pacing is None


def test_mid_month_start_paces_full_amount_over_remaining_days():
    dataset = make_empty_dataset(**make_period_settings(6000, start_date=to_date(19)))
    allocation = allocate_on_date(to_date(19), dataset)
    assert (allocation.daily_budget, allocation.pacing.projected) == (500, 6000)
    assert allocation.alerts == ()
    assert any("runs on 12 of this month's days" in note for note in allocation.notes)


@pytest.mark.parametrize("line_effects", ["smooth", "independent"])
@pytest.mark.parametrize("amount", [6000, 9300, 14000])
def test_remaining_amount_is_divided_over_remaining_days(amount, line_effects):
    allocation = allocate_budget(make_paced_dataset(amount), line_effects=line_effects)
    assert float(allocation.daily_budget) == pytest.approx((amount - 4200) / 17, rel=0.01)
    assert (allocation.pacing.projected, allocation.alerts) == (amount, ())


def test_pending_days_count_as_spend_at_applied_budgets():
    pacing = allocate_budget(make_paced_dataset(9300), days_ahead=3).pacing
    assert (float(pacing.spent), float(pacing.pending)) == pytest.approx((4800, 600), abs=1)
    assert pacing.spent + pacing.remaining == pacing.amount


def test_pending_days_use_recommended_budgets_without_observations():
    budgets = np.array([(0, 150.0), (1, 150.0), (2, 100.0)], AD_LINE_BUDGET_DTYPE)
    recommended_budgets = {"c000": [RecommendedBudgets(to_date(day), budgets) for day in range(3)]}
    dataset = replace(
        make_empty_dataset(**make_period_settings(9300)),
        records=CampaignRecords(recommended_budgets=recommended_budgets),
    )
    allocation = allocate_on_date(to_date(3), dataset)
    assert allocation.pacing.pending == 1200
    assert float(allocation.daily_budget) == pytest.approx(289.28)  # (9300 - 1200) / 28


def test_partial_last_day_and_late_source_count_as_full_spend():
    reward, spend = make_constant_metrics(REWARD_RATES)
    spend[:2, -1], spend[2, -3:] = 20, np.nan
    dataset = make_dataset(reward, spend, budget=100, **make_period_settings(9300))
    dataset = with_ad_line_settings(dataset, c={"attributes": {"platform": "meta"}})
    assert float(allocate_budget(dataset).pacing.spent) == pytest.approx(4200, rel=0.01)


def test_unreported_days_count_as_zero_spend_and_add_note():
    reward, spend = make_constant_metrics(REWARD_RATES)
    spend[:, :5] = np.nan
    allocation = allocate_budget(make_dataset(reward, spend, **make_period_settings(9300)))
    assert allocation.pacing.spent == 2700
    expected_text = "5 of this month's days, the first on 2025-03-01"
    assert any(expected_text in note for note in allocation.notes)


def test_exhausted_period_budget_allocates_zero_despite_min_budget():
    dataset = with_ad_line_settings(make_paced_dataset(4000), a={"min_budget": Decimal(50)})
    allocation = allocate_budget(dataset)
    assert (list_budgets(allocation), allocation.daily_budget) == ([0, 0, 0], 0)
    assert get_alert_kinds(allocation) == ["budget_spent"]
    assert allocation.ad_lines[0].reason == "Off: the period's budget is used up."


def test_min_budget_applies_while_remaining_amount_covers_it():
    dataset = with_ad_line_settings(make_paced_dataset(4400), a={"min_budget": Decimal(50)})
    allocation = allocate_budget(dataset)
    assert list_budgets(allocation) == [50, 0, 0]
    assert get_alert_kinds(allocation) == ["overcommitted"]


def test_daily_budget_is_capped_when_catching_up_at_period_end():
    allocation = allocate_budget(make_paced_dataset(15500, day_count=28))
    assert (allocation.daily_budget, get_alert_kinds(allocation)) == (750, ["underspend"])


def test_spend_caps_raise_underspend_alert_in_first_week():
    reward, spend = make_constant_metrics(REWARD_RATES, day_count=6)
    dataset = make_dataset(reward, spend, budget=300, **make_period_settings(27900))
    allocation = allocate_budget(dataset)
    assert get_alert_kinds(allocation) == ["underspend"]
    assert "the ad lines cannot spend more" in allocation.alerts[0].text
    assert allocation.pacing.projected < 15000


def test_max_budgets_raise_underspend_alert_on_first_day():
    max_budgets = {ad_line_id: {"max_budget": Decimal(50)} for ad_line_id in "abc"}
    dataset = with_ad_line_settings(make_empty_dataset(**make_period_settings(9300)), **max_budgets)
    allocation = allocate_on_date(FIRST_DAY, dataset)
    assert (list_budgets(allocation), allocation.pacing.projected) == ([50] * 3, 4650)
    assert get_alert_kinds(allocation) == ["underspend"]


def test_weekday_with_higher_reward_gets_higher_daily_budget():
    reward, spend = make_constant_metrics(REWARD_RATES, day_count=63)
    reward[:, ::7] *= 1.5
    dataset = make_dataset(reward, spend, **make_period_settings(9300))
    saturday, sunday = (allocate_budget(dataset, days_ahead).daily_budget for days_ahead in (1, 2))
    assert saturday > Decimal("1.3") * sunday


def test_pacing_excludes_weekdays_without_spend():
    reward, spend = make_constant_metrics(REWARD_RATES, day_count=31)
    spend[:, ::7] = spend[:, 1::7] = np.nan
    allocation = allocate_budget(make_dataset(reward, spend, **make_period_settings(6600)))
    # April 2025 has 22 days from Monday to Friday.
    assert float(allocation.daily_budget) == pytest.approx(6600 / 22, rel=0.02)


def test_promotion_shifts_period_budget_to_its_days():
    promotion = Event("sale", "promotion", to_date(15), to_date(18), lift=2.5)
    dataset = make_paced_dataset(9300, events=(promotion,))
    before, during = (allocate_budget(dataset, days_ahead).daily_budget for days_ahead in (1, 2))
    assert before < 250
    assert during > 450


def test_promotion_daily_budget_is_reserved_from_period_budget():
    promotion = Event("sale", "promotion", to_date(15), to_date(16), daily_budget=Decimal(900))
    dataset = make_paced_dataset(9300, events=(promotion,))
    # 5100 remains for 17 days, of which the promotion's two days take 1800.
    expected_budget = (5100 - 1800) / 15
    assert float(allocate_budget(dataset).daily_budget) == pytest.approx(expected_budget, rel=0.01)
    assert allocate_budget(dataset, days_ahead=2).daily_budget == 900


@pytest.mark.parametrize("line_effects", ["smooth", "independent"])
@pytest.mark.parametrize("delivery_ratio", [0.8, 1.15])
def test_monthly_spend_reaches_amount_despite_delivery_bias(delivery_ratio, line_effects):
    """The latest observations are two days old, and the amount is raised on 12 March."""
    rng, dataset = np.random.default_rng(0), make_empty_dataset(**make_period_settings(9300))
    [campaign], daily_observations, recommended_budgets = dataset.campaigns, [], []
    for day_index in range(31):
        if day_index == 11:
            campaign = campaign.with_settings(make_period_settings(11000))
        records = replace(dataset.records, recommended_budgets={campaign.id: recommended_budgets})
        dataset = replace(dataset, campaigns=[campaign], records=records)
        allocation = allocate_on_date(to_date(day_index), dataset, line_effects=line_effects)
        budget = np.array(list_budgets(allocation))[:, None]
        ad_line_budgets = np.array(list(enumerate(budget[:, 0])), AD_LINE_BUDGET_DTYPE)
        recommended_budgets.append(RecommendedBudgets(to_date(day_index), ad_line_budgets))
        spend = budget * delivery_ratio * rng.lognormal(0, 0.08, budget.shape)
        reward = rng.poisson(5 * np.c_[REWARD_RATES] * spend**0.6)
        daily_observations.append(make_observations(reward, spend, budget, first_day=day_index))
        if day_index:
            dataset = dataset.with_observations(daily_observations[-2])
    total_spend = sum(observations.spend.sum() for observations in daily_observations)
    assert total_spend == pytest.approx(11000, rel=0.01)


def test_projected_spend_is_near_amount_with_noisy_late_observations():
    spend = 100 * np.random.default_rng(0).lognormal(0, 0.3, (3, 27))
    dataset = make_dataset(2 * spend, spend, budget=100, **make_period_settings(2100, "week"))
    allocation = allocate_budget(dataset, days_ahead=3)
    pacing = allocation.pacing
    expected_spend = sum(ad_line.expected_spend for ad_line in allocation.ad_lines)
    assert allocation.date == pacing.end_date
    assert pacing.projected > Decimal("0.97") * pacing.amount
    assert float(pacing.projected) == pytest.approx(float(pacing.spent + expected_spend), rel=0.005)


@pytest.mark.parametrize(("budget", "expected_alerts"), [(1100, []), (2000, ["overcommitted"])])
def test_promotion_budget_is_fully_funded_or_raises_alert(budget, expected_alerts):
    promotion = Event("sale", "promotion", to_date(14), to_date(17), daily_budget=Decimal(budget))
    allocation = allocate_budget(make_paced_dataset(9300, events=(promotion,)))
    assert get_alert_kinds(allocation) == expected_alerts
    assert (allocation.daily_budget == budget) == (not expected_alerts)
