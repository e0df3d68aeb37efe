"""Late, stopped and suspect ad lines, partial days and pauses. See docs/states.md."""

from dataclasses import replace
from decimal import Decimal
from itertools import product

import numpy as np
import pytest

from app.domain.model import ModelSettings
from app.recommendation.comparison import compare_with_current_budgets
from app.simulation.bandit_policy import InMemoryRecommender
from tests.recommendation.datasets import (
    allocate_budget,
    list_budgets,
    make_constant_metrics,
    make_dataset,
    make_observations,
    recommend_budgets,
    with_ad_line_settings,
)
from tests.recommendation.helpers import allocate_on_date, to_date

INITIAL_BUDGETS = [300, 100, 100]
UNKNOWN_BUDGET = np.nan
TWO_SOURCE_SETTINGS = {
    "a": {"attributes": {"platform": "google"}},
    "b": {"attributes": {"platform": "google"}},
    "c": {"attributes": {"platform": "meta"}},
}


def simulate_metrics(day_count=30, rates=(2.4, 2, 2), noise_sd=0.03):
    """Return noisy (reward, spend) at `INITIAL_BUDGETS`, near-optimal for the default `rates`."""
    rng = np.random.default_rng(0)
    reward, spend = make_constant_metrics(rates, day_count, spend=INITIAL_BUDGETS)
    demand = rng.lognormal(0, noise_sd, spend.shape)
    return rng.poisson(reward * demand).astype(float), (spend * demand).round(2)


def make_campaign_dataset(reward, spend, budget=None, **settings):
    """Return one campaign with a daily budget of 500; `budget` defaults to `INITIAL_BUDGETS`."""
    budget = np.reshape(INITIAL_BUDGETS, (-1, 1)) if budget is None else budget
    return make_dataset(reward, spend, budget, daily_budget=Decimal(500), **settings)


def list_alerts(allocation):
    return [(alert.kind, alert.ad_line_id) for alert in allocation.alerts]


def list_previous_budgets(allocation):
    return [float(ad_line.previous_budget) for ad_line in allocation.ad_lines]


def test_normal_day_has_no_alerts_or_notes():
    allocation = allocate_budget(make_campaign_dataset(*simulate_metrics()))
    assert (allocation.alerts, allocation.notes) == ((), ())


@pytest.mark.parametrize("budget", [None, UNKNOWN_BUDGET])
@pytest.mark.parametrize("missing_days", [1, 2])
def test_unreported_ad_line_is_frozen_for_two_days(missing_days, budget):
    reward, spend = simulate_metrics()
    spend[0, -missing_days:] = np.nan
    allocation = allocate_budget(make_campaign_dataset(reward, spend, budget))
    previous_budget = list_previous_budgets(allocation)[0]
    assert list_budgets(allocation)[0] == previous_budget == pytest.approx(300, rel=0.1)
    assert (allocation.ad_lines[0].limited_by, list_alerts(allocation)) == ("held", [("late", "a")])


@pytest.mark.parametrize("idle_spend", [np.nan, 0.0])
@pytest.mark.parametrize("idle_days", [3, 40, 200])
def test_ad_line_idle_for_three_days_is_stopped_and_budget_reallocated(idle_days, idle_spend):
    reward, spend = simulate_metrics(30 + idle_days)
    reward[0, -idle_days:], spend[0, -idle_days:] = 0, idle_spend
    allocation = allocate_budget(make_campaign_dataset(reward, spend, UNKNOWN_BUDGET))
    assert (list_budgets(allocation)[0], sum(list_budgets(allocation))) == (0, 500)
    assert allocation.ad_lines[0].limited_by == "stopped"
    assert list_alerts(allocation) == [("stopped", "a")]
    assert min(list_budgets(allocation)[1:]) > 200


def test_stopped_ad_line_is_funded_when_spend_resumes():
    reward, spend = simulate_metrics(40)
    spend[0, -10:-1] = np.nan
    allocation = allocate_budget(make_campaign_dataset(reward, spend, UNKNOWN_BUDGET))
    assert list_budgets(allocation)[0] > 200
    assert allocation.alerts == ()


def test_ad_line_with_zero_recommended_budget_is_not_stopped():
    dataset = make_campaign_dataset(*simulate_metrics())
    dataset = with_ad_line_settings(dataset, b={"max_budget": Decimal(0)})
    recommender = InMemoryRecommender(ModelSettings())
    recommender.refit_model(dataset)
    for day in range(30, 36):
        [allocation] = recommender.compute_allocations(dataset, dataset.campaigns, to_date(day))
        spend = np.array([[budget or np.nan] for budget in list_budgets(allocation)])
        dataset = dataset.with_observations(
            make_observations(2 * spend, spend, UNKNOWN_BUDGET, first_day=day)
        )
    dataset = with_ad_line_settings(dataset, b={"max_budget": None})
    [allocation] = recommender.compute_allocations(dataset, dataset.campaigns, to_date(36))
    assert list_budgets(allocation)[1] > 0
    assert allocation.alerts == ()


@pytest.mark.parametrize(("unfunded_days", "has_floor"), [(55, False), (56, True)])
def test_ad_line_unfunded_for_eight_weeks_gets_exploration_floor(unfunded_days, has_floor):
    reward, spend = simulate_metrics(30 + unfunded_days, rates=(2.4, 2, 0.01))
    reward[2, 30:] = spend[2, 30:] = 0
    allocation = allocate_budget(make_campaign_dataset(reward, spend, budget=spend))
    assert (list_budgets(allocation)[2] > 16, allocation.alerts) == (has_floor, ())
    assert allocation.ad_lines[2].reason.startswith("A trial") == has_floor


def test_ad_line_with_weekly_spend_gap_is_not_frozen_or_stopped():
    reward, spend = simulate_metrics(35)
    spend[1, np.arange(35) % 7 >= 4] = np.nan
    allocation = allocate_budget(make_campaign_dataset(reward, spend, UNKNOWN_BUDGET))
    assert (allocation.ad_lines[1].limited_by, allocation.alerts) == (None, ())


@pytest.mark.parametrize("missing_days", [1, 5, 60])
def test_ad_line_of_missing_source_is_frozen_and_never_stopped(missing_days):
    reward, spend = simulate_metrics(30 + missing_days, rates=(2.4, 2, 0.2))
    spend[2, -missing_days:] = np.nan
    dataset = with_ad_line_settings(make_campaign_dataset(reward, spend), **TWO_SOURCE_SETTINGS)
    allocation = allocate_budget(dataset)
    assert (list_budgets(allocation)[2], allocation.ad_lines[2].limited_by) == (100, "held")
    assert list_alerts(allocation) == [("late", "c")]
    assert "from meta" in allocation.alerts[0].text


def simulate_reporting_delay(delay_days, rates):
    """Return ten days' allocations, each applied, while ad line "c" reports `delay_days` late."""
    reward, spend = make_constant_metrics(rates, 30, spend=INITIAL_BUDGETS)
    spend[2, -delay_days - 1 :] = spend[:, -1] = np.nan
    dataset = make_campaign_dataset(reward, spend)
    recommender = InMemoryRecommender(ModelSettings())
    applied_budgets, allocations = [np.array(INITIAL_BUDGETS, float)] * 30, []
    for day in range(29, 39):
        for ad_line_indices, reported_day in (([0, 1], day), ([2], day - delay_days)):
            is_reported = np.isin(range(3), ad_line_indices)
            day_spend = np.where(is_reported, applied_budgets[reported_day], np.nan)[:, None]
            dataset = dataset.with_observations(
                make_observations(day_spend * np.c_[rates], day_spend, first_day=reported_day)
            )
        recommender.refit_model(dataset)
        allocations += recommender.compute_allocations(dataset, dataset.campaigns, to_date(day + 1))
        applied_budgets.append(np.array(list_budgets(allocations[-1])))
    return allocations


@pytest.mark.parametrize("delay_days", [2, 4])
def test_routinely_late_ad_line_is_frozen_and_never_stopped(delay_days):
    for allocation in simulate_reporting_delay(delay_days, rates=[2, 2, 2]):
        assert (list_budgets(allocation)[2], allocation.ad_lines[2].limited_by) == (100, "held")
        assert list_alerts(allocation) == [("late", "c")]


def test_much_better_late_ad_line_unfreezes_after_reporting_at_its_budget():
    allocations = simulate_reporting_delay(3, rates=[2, 2, 8])
    budgets = [list_budgets(allocation)[2] for allocation in allocations]
    assert budgets[:4] == [100] * 4
    assert budgets[-1] > 150
    assert len(set(budgets)) <= 3


def test_one_day_reporting_delay_raises_no_alert():
    allocations = simulate_reporting_delay(1, rates=[2, 2, 2])
    assert {allocation.alerts for allocation in allocations} == {()}


def assert_last_day_is_ignored(reward, spend, budget, tolerance=0.03):
    """Assert that dropping the last day barely changes the allocation, which is returned.

    `tolerance` is a fraction of the daily budget.
    """
    actual = allocate_on_date(to_date(30), make_campaign_dataset(reward, spend, budget))
    truncated_dataset = make_campaign_dataset(reward[:, :-1], spend[:, :-1], budget)
    expected = allocate_on_date(to_date(30), truncated_dataset)
    for list_amounts in (list_budgets, list_previous_budgets):
        assert list_amounts(actual) == pytest.approx(list_amounts(expected), abs=500 * tolerance)
    assert actual.expected_reward.mean == pytest.approx(expected.expected_reward.mean, rel=0.05)
    return actual


@pytest.mark.parametrize("budget", [None, UNKNOWN_BUDGET])
@pytest.mark.parametrize(
    ("day_fractions", "noise_sd"),
    [*product([(0.05, 0.1, 0.1), (0.1, 0.6, 0.6)], [0.03, 0.25]), ((0.75, 0.75, 0.75), 0.03)],
)
def test_partial_last_day_is_ignored(day_fractions, budget, noise_sd):
    reward, spend = simulate_metrics(noise_sd=noise_sd)
    reward[:, -1] *= day_fractions
    spend[:, -1] *= day_fractions
    allocation = assert_last_day_is_ignored(reward.round(), spend, budget)
    assert allocation.alerts == ()


@pytest.mark.parametrize("budget", [None, UNKNOWN_BUDGET])
@pytest.mark.parametrize("ad_line_indices", [[0, 1, 2], [0], [2]])
def test_zero_spend_last_day_is_ignored(ad_line_indices, budget):
    reward, spend = simulate_metrics()
    reward[ad_line_indices, -1] = spend[ad_line_indices, -1] = 0
    assert_last_day_is_ignored(reward, spend, budget)


@pytest.mark.parametrize("budget", [None, UNKNOWN_BUDGET])
@pytest.mark.parametrize("low_spend_days", [1, 2, 10])
def test_spend_drop_to_near_zero_raises_alert(low_spend_days, budget):
    reward, spend = simulate_metrics(30 + low_spend_days)
    reward[0, -low_spend_days:], spend[0, -low_spend_days:] = 2, 0.8
    allocation = allocate_budget(make_campaign_dataset(reward, spend, budget))
    assert list_alerts(allocation) == [("not_spending", "a")]


def test_spend_drop_alert_persists_after_later_budget_cut():
    reward, spend = simulate_metrics(36)
    reward[0, -6:], spend[0, -6:] = 0, 0.05
    budget = np.c_[INITIAL_BUDGETS] * np.ones(36)
    budget[0, -3:] = 2
    allocation = allocate_budget(make_campaign_dataset(reward, spend, budget))
    assert ("not_spending", "a") in list_alerts(allocation)


def test_spend_drop_caused_by_budget_cut_raises_no_alert():
    reward, spend = simulate_metrics()
    reward[0, -2:], spend[0, -2:] = 2, 0.8
    assert allocate_budget(make_campaign_dataset(reward, spend, budget=spend)).alerts == ()


def test_idle_campaign_raises_alert_and_keeps_previous_budgets():
    reward, spend = simulate_metrics()
    reward[:, -9:] = spend[:, -9:] = 0
    allocation = allocate_budget(make_campaign_dataset(reward, spend))
    assert list_alerts(allocation) == [("not_spending", None)]
    assert list_previous_budgets(allocation) == INITIAL_BUDGETS


@pytest.mark.parametrize("idle_spend", [0.0, np.nan])
@pytest.mark.parametrize(("pause_days", "resumed_days"), [(100, 0), (150, 0), (150, 1), (400, 2)])
def test_history_before_long_pause_is_still_used(pause_days, resumed_days, idle_spend):
    reward, spend = make_constant_metrics([1, 6, 1], 30 + pause_days + resumed_days)
    # After the pause the ad lines have equal rates, on too few days to outweigh the history.
    reward[:, 30:] = spend[:, 30:] * 2
    reward[:, 30 : 30 + pause_days], spend[:, 30 : 30 + pause_days] = 0, idle_spend
    if resumed_days:
        reward[:, -resumed_days:], spend[:, -resumed_days:] = 2, 1
    allocation = allocate_budget(make_dataset(reward, spend, max_daily_change=None))
    assert list_budgets(allocation)[1] > 200
    assert "stopped" not in [ad_line.limited_by for ad_line in allocation.ad_lines]


@pytest.mark.parametrize("outage_days", [1, 5])
def test_outage_freezes_budget_for_five_days(outage_days):
    reward, spend = simulate_metrics()
    reward[0, -outage_days:] = 0
    allocation = allocate_budget(make_campaign_dataset(reward, spend))
    assert (list_budgets(allocation)[0], allocation.ad_lines[0].limited_by) == (300, "held")
    assert list_alerts(allocation) == [("results_stopped", "a")]


@pytest.mark.parametrize("outage_days", [6, 40])
def test_outage_over_five_days_is_level_shift_and_alert_persists(outage_days):
    reward, spend = simulate_metrics(30 + outage_days)
    reward[0, -outage_days:] = 0
    allocation = allocate_budget(make_campaign_dataset(reward, spend))
    assert list_budgets(allocation)[0] == 150
    assert list_alerts(allocation) == [("results_stopped", "a")]
    assert allocation.ad_lines[0].expected_reward.mean < 10


def test_nine_day_campaign_outage_gives_near_zero_forecast():
    reward, spend = simulate_metrics()
    reward[:, -9:] = 0
    allocation = allocate_budget(make_campaign_dataset(reward, spend))
    assert len(allocation.alerts) == 3
    assert allocation.expected_reward.mean < 5


def test_resolved_outage_does_not_affect_allocation():
    reward, spend = simulate_metrics()
    baseline = allocate_budget(make_campaign_dataset(reward, spend))
    reward[0, -5:-1] = 0
    allocation = allocate_budget(make_campaign_dataset(reward, spend))
    assert list_budgets(allocation) == pytest.approx(list_budgets(baseline), abs=12)
    assert allocation.alerts == ()


def test_random_zeros_of_sparse_ad_lines_rarely_raise_alerts():
    reward = np.random.default_rng(0).poisson(np.geomspace(0.1, 5, 300)[:, None], (300, 40))
    batch = recommend_budgets(
        make_dataset(reward, 100, ad_lines_per_campaign=5, objective="conversions")
    )
    assert sum(len(allocation.alerts) for allocation in batch.allocations) <= 2


@pytest.mark.parametrize("objective", ["clicks", "revenue"])
@pytest.mark.parametrize("recent_multiplier", [0.6, 1.0, 1.5])
def test_stale_observations_do_not_inflate_forecast(objective, recent_multiplier):
    reward, spend = simulate_metrics(60)
    reward[:, -15:] *= recent_multiplier
    dataset = make_campaign_dataset(reward.round(), spend, objective=objective)

    def predict_campaign_total(days_ahead):
        posterior = recommend_budgets(dataset, days_ahead).context.posterior
        return posterior.predict(np.c_[INITIAL_BUDGETS] * 1.0).campaigns.mean.item()

    assert predict_campaign_total(141) <= 1.005 * predict_campaign_total(1)


@pytest.mark.parametrize("daily_budget", [150, 480, 520, 2000])
@pytest.mark.parametrize("exploration", [0.15, 1.0])
def test_reason_direction_matches_budget_change(daily_budget, exploration):
    rng = np.random.default_rng(daily_budget)
    budgets = rng.dirichlet(np.ones(5), 30).reshape(-1, 1) * 500 + 1
    spend = np.minimum(budgets, rng.choice([40, np.inf], budgets.shape)) * np.ones(20)
    spend[::7, -5:] = np.nan
    reward = rng.poisson(np.nan_to_num(spend) * rng.lognormal(0, 0.3, budgets.shape))
    dataset = make_dataset(
        reward, spend, budgets, ad_lines_per_campaign=5, daily_budget=Decimal(daily_budget)
    )
    prefixes = set()
    for allocation in recommend_budgets(dataset, exploration=exploration).allocations:
        for ad_line in allocation.ad_lines:
            prefix = ad_line.reason.partition(":")[0]
            change = ad_line.budget - ad_line.previous_budget
            assert prefix != "Up" or change > 0
            assert prefix != "Down" or change < 0
            assert prefix != "About the same" or abs(change) <= ad_line.previous_budget / 50
            prefixes.add(prefix)
    assert prefixes & {"Up", "Down"}


def test_expected_change_uses_expected_spend_instead_of_budget():
    def compute_change_and_spend(previous_budget):
        """Raise the budget of ad line "b", which spent 20 of `previous_budget`, to at least 200."""
        dataset = make_dataset(
            *make_constant_metrics([1, 9], 28, spend=[280, 20]), budget=[[280], [previous_budget]]
        )
        dataset = replace(
            dataset, campaigns=[replace(dataset.campaigns[0], daily_budget=Decimal(400))]
        )
        [comparison] = compare_with_current_budgets(
            recommend_budgets(with_ad_line_settings(dataset, b={"min_budget": Decimal(200)}))
        )
        return comparison.expected_change.mean, float(comparison.ad_lines[1].expected_spend)

    change_with_known_cap, spend_with_known_cap = compute_change_and_spend(120)
    _, spend_with_unknown_cap = compute_change_and_spend(20)
    assert change_with_known_cap < 0
    assert spend_with_known_cap == pytest.approx(20, abs=5)
    assert 100 < spend_with_unknown_cap < 190


@pytest.mark.parametrize(
    ("daily_budget", "frozen_budget"), [(100, 60), (400, 240), (480, 300), (900, 300)]
)
def test_frozen_budget_scales_down_with_large_daily_budget_cut(daily_budget, frozen_budget):
    """After a large cut it keeps its 60% share, because 300 would leave the others too little."""
    reward, spend = simulate_metrics()
    spend[0, -2:] = np.nan
    allocation = allocate_budget(
        make_dataset(reward, spend, np.c_[INITIAL_BUDGETS], daily_budget=Decimal(daily_budget))
    )
    assert list_budgets(allocation)[0] == frozen_budget
    assert allocation.ad_lines[0].limited_by == "held"


def test_ad_line_in_outage_keeps_enough_budget_to_detect_recovery():
    """Ad line "a" has no reward from day 30 to day 43."""
    dataset = make_campaign_dataset(*simulate_metrics())
    recommender = InMemoryRecommender(ModelSettings())
    recommender.refit_model(dataset)
    budgets = []
    for day in range(30, 52):
        [allocation] = recommender.compute_allocations(dataset, dataset.campaigns, to_date(day))
        spend, rates = np.c_[list_budgets(allocation)], np.c_[[2.4 * (day >= 44), 2, 2]]
        dataset = dataset.with_observations(
            make_observations((rates * spend).round(), spend, first_day=day)
        )
        budgets.append(spend[0, 0])
    assert 0 < budgets[13] < 20
    assert budgets[-1] > 150
    assert allocation.alerts == ()


@pytest.mark.parametrize("refund", [-100, -2500])
def test_refund_is_not_classified_as_outage(refund):
    reward, spend = simulate_metrics()
    reward[1, -1] = refund
    assert allocate_budget(make_campaign_dataset(reward, spend, objective="revenue")).alerts == ()


def test_partial_first_day_after_pause_does_not_imply_spend_cap():
    reward, spend = simulate_metrics(60)
    reward[:, 30:] = spend[:, 30:] = 0
    reward[0, -1], spend[0, -1] = 200, 90
    assert list_budgets(allocate_budget(make_campaign_dataset(reward, spend)))[0] > 250


def test_campaign_with_weekly_spend_gap_raises_no_alert():
    reward, spend = simulate_metrics(35)
    reward[:, np.arange(35) % 7 >= 5] = spend[:, np.arange(35) % 7 >= 5] = 0
    assert allocate_budget(make_campaign_dataset(reward, spend)).alerts == ()


def test_reason_explains_budget_cut_despite_high_recent_return():
    reward = np.random.default_rng(0).poisson([[2.0], [0.2]], (2, 60)) * 100.0
    reward[1, -9] = 5000
    allocation = allocate_budget(make_dataset(reward, 100, objective="revenue"))
    stable_ad_line, outlier_ad_line = allocation.ad_lines
    assert outlier_ad_line.return_on_spend > stable_ad_line.return_on_spend
    assert outlier_ad_line.reason.startswith("Down")
    assert outlier_ad_line.reason.endswith("likely to keep up.")


def test_alert_disambiguates_duplicate_ad_line_names():
    reward, spend = simulate_metrics()
    spend[0, -1] = np.nan
    dataset = with_ad_line_settings(
        make_campaign_dataset(reward, spend), a={"name": "Brand"}, b={"name": "Brand"}
    )
    assert allocate_budget(dataset).alerts[0].text.startswith("'Brand (a)'")
