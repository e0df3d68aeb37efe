"""Delayed conversions (dated by click or by purchase), the learning phase, and sparse rewards."""

from string import ascii_lowercase

import numpy as np
import pytest

from app.bandit.models.model import preprocess_for_model
from app.domain.restatements import MAX_AGE_DAYS
from tests.recommendation.datasets import (
    allocate_budget,
    list_budgets,
    make_dataset,
    make_observations,
    recommend_budgets,
    with_ad_line_settings,
)

DAY_COUNT, DAILY_CONVERSIONS, REPORT_WINDOW_DAYS = 45, 60, 30
DELAY_DAYS = np.arange(MAX_AGE_DAYS)
# Probability mass functions over DELAY_DAYS, each with a mean of about 7 days.
DELAY_PMF_BY_NAME = {
    "geometric": (7 / 8) ** DELAY_DAYS / 8,
    "constant": 1.0 * (DELAY_DAYS == 7),
    "zero_inflated": (DELAY_DAYS == 0) / 2 + (14 / 15) ** DELAY_DAYS / 30,
}


def sample_conversions(distribution):
    """Return conversion counts (ad line, click day, delay) of two equally good ad lines.

    Ad line "a" converts immediately, and "b" with the delay that `distribution` names.
    """
    delay_pmfs = np.stack([DELAY_DAYS == 0, DELAY_PMF_BY_NAME[distribution]])
    return np.random.default_rng(0).poisson(
        DAILY_CONVERSIONS * delay_pmfs[:, None], (2, DAY_COUNT, MAX_AGE_DAYS)
    )


def count_reported_conversions(conversions, last_day):
    """Return the counts (ad line, click day) of the `conversions` that occurred by `last_day`."""
    has_occurred = np.add.outer(range(DAY_COUNT), DELAY_DAYS) <= last_day
    return (conversions * has_occurred).sum(axis=2)[:, : last_day + 1]


def make_restated_dataset(
    conversions,
    interval_days=1,
    objective="conversions",
    order_value=1,
    window_days=REPORT_WINDOW_DAYS,
):
    """Return a dataset that received its last `window_days` days every `interval_days` days."""
    initial_reward = order_value * count_reported_conversions(conversions, 2)
    dataset = make_dataset(initial_reward, 100, objective=objective)
    for last_day in reversed(range(DAY_COUNT - 1, 2, -interval_days)):
        first_day = max(last_day - window_days + 1, 0)
        reward = order_value * count_reported_conversions(conversions, last_day)[:, first_day:]
        dataset = dataset.with_observations(make_observations(reward, 100, first_day=first_day))
    return dataset


def assert_delay_is_corrected(dataset, order_value=1):
    """Assert that both ad lines get equal budgets, and forecasts of their true final reward."""
    batch = recommend_budgets(dataset)
    assert list_budgets(batch.allocations[0]) == pytest.approx([100, 100], abs=15)
    assert batch.allocations[0].alerts == ()
    predicted = batch.context.posterior.predict(np.full((2, 1), 100.0)).ad_lines.mean
    assert predicted.ravel() == pytest.approx([DAILY_CONVERSIONS * order_value] * 2, rel=0.1)


@pytest.mark.parametrize("interval_days", [1, 7])
@pytest.mark.parametrize("distribution", DELAY_PMF_BY_NAME)
def test_conversion_delay_is_learned_from_restatements(distribution, interval_days):
    conversions = sample_conversions(distribution)
    assert_delay_is_corrected(make_restated_dataset(conversions, interval_days))


def test_revenue_delay_is_learned_from_restatements():
    conversions = sample_conversions("geometric")
    dataset = make_restated_dataset(conversions, objective="revenue", order_value=37.5)
    assert_delay_is_corrected(dataset, order_value=37.5)


@pytest.mark.parametrize("distribution", DELAY_PMF_BY_NAME)
def test_single_report_uses_configured_delay(distribution):
    reward = count_reported_conversions(sample_conversions(distribution), DAY_COUNT - 1)
    dataset = make_dataset(reward, 100, objective="conversions")
    assert_delay_is_corrected(with_ad_line_settings(dataset, b={"conversion_delay_days": 7}))


@pytest.mark.parametrize("window_days", [3, 7])
def test_short_report_window_uses_configured_delay_and_adds_note(window_days):
    dataset = make_restated_dataset(sample_conversions("geometric"), window_days=window_days)
    batch = recommend_budgets(with_ad_line_settings(dataset, b={"conversion_delay_days": 7}))
    predicted = batch.context.posterior.predict(np.full((2, 1), 100.0)).ad_lines.mean
    assert predicted[1] == pytest.approx(DAILY_CONVERSIONS, rel=0.25)
    [note] = batch.allocations[0].notes
    assert "of 'b' arrive after you stop resending their day" in note


def test_restatements_override_incorrect_configured_delay():
    dataset = make_restated_dataset(sample_conversions("geometric"))
    incorrect_delays = {"a": {"conversion_delay_days": 10}, "b": {"conversion_delay_days": 0}}
    assert_delay_is_corrected(with_ad_line_settings(dataset, **incorrect_delays))


@pytest.mark.parametrize("daily_conversions", [12, 60, 5000])
@pytest.mark.parametrize("outage_days", [2, 4, 9])
def test_outage_is_not_classified_as_conversion_delay(outage_days, daily_conversions):
    reward = np.random.default_rng(0).poisson(daily_conversions, (2, DAY_COUNT))
    reward[1, -outage_days:] = 0
    [alert] = allocate_budget(make_dataset(reward, 100, objective="conversions")).alerts
    assert (alert.kind, alert.ad_line_id) == ("results_stopped", "b")


def test_daily_observations_without_restatements_count_as_final():
    reward = np.random.default_rng(0).poisson(3, (2, DAY_COUNT))
    dataset = make_dataset(reward[:, :1], 100, objective="conversions")
    for day_index in range(1, DAY_COUNT):
        dataset = dataset.with_observations(
            make_observations(reward[:, day_index, None], 100, first_day=day_index)
        )
    history = recommend_budgets(dataset).context.history
    assert history.maturity_ratio[:, -7:] == pytest.approx(1, abs=0.02)


def test_new_ad_line_inherits_delay_of_ad_lines_with_same_attributes():
    # Of these 26 ad lines, those in channel "s" convert immediately and those in "v" are delayed.
    dataset = make_restated_dataset(np.tile(sample_conversions("geometric"), (13, 1, 1)))
    channel_settings = {
        ad_line_id: {"attributes": {"channel": "sv"[index % 2]}}
        for index, ad_line_id in enumerate(ascii_lowercase)
    }
    dataset = with_ad_line_settings(dataset, **channel_settings)
    model = recommend_budgets(dataset).context.active_model.model
    new_dataset = with_ad_line_settings(
        make_dataset([[1], [1]], 100, objective="conversions"), **channel_settings
    )
    history = recommend_budgets(new_dataset).context.history
    maturity_ratio = preprocess_for_model(model, history).reported_history.maturity_ratio
    assert maturity_ratio.ravel() == pytest.approx([1, 1 / 8], abs=0.12)


def compute_zero_reward_budget(objective, day_count, spend=100, platform="google"):
    """Return the budget, out of 300, of an ad line that spent `spend` a day with no reward."""
    reward = np.tile([[80], [80], [0]], day_count)
    dataset = make_dataset(
        reward, np.c_[[100, 100, spend]], objective=objective, max_daily_change=None
    )
    dataset = with_ad_line_settings(dataset, c={"attributes": {"platform": platform}})
    return list_budgets(allocate_budget(dataset))[2]


@pytest.mark.parametrize("day_count", [1, 6])
@pytest.mark.parametrize(("platform", "expected_budget"), [("google", 10), ("meta", 40)])
def test_learning_phase_keeps_fraction_of_initial_share(day_count, platform, expected_budget):
    budget = compute_zero_reward_budget("conversions", day_count, platform=platform)
    assert budget == pytest.approx(expected_budget, abs=0.02)


def test_learning_phase_applies_to_new_ad_line_in_established_campaign():
    spend = np.full((3, 30), 100.0)
    spend[2] = [np.nan] * 27 + [100, 50, 10]
    dataset = make_dataset(np.c_[[80, 80, 0]], spend, objective="conversions")
    ad_line = allocate_budget(dataset).ad_lines[2]
    assert (float(ad_line.budget), ad_line.limited_by) == (pytest.approx(10, abs=0.02), None)
    assert "conversions may not be reported yet" in ad_line.reason


def test_learning_phase_does_not_apply_after_seven_days_or_to_clicks():
    assert compute_zero_reward_budget("conversions", day_count=7) < 2
    assert compute_zero_reward_budget("clicks", day_count=6) < 2


def test_learning_phase_floor_caps_initial_share_at_even_share():
    budget = compute_zero_reward_budget("conversions", day_count=6, spend=900)
    assert budget == pytest.approx(10, abs=0.02)


@pytest.mark.parametrize(("objective", "has_penalty"), [("conversions", True), ("clicks", False)])
def test_sampled_elasticity_is_penalized_for_conversions_not_clicks(objective, has_penalty):
    """The penalty favors small ad lines, which have too few conversions to average out noise."""
    dataset = make_dataset(np.full((2, 14), 9), 100, objective=objective)
    posterior = recommend_budgets(dataset).context.posterior

    def compute_elasticity(exploration):
        response_function = posterior.sample_response_curves([0], exploration)
        rewards = response_function(slice(0, 2), np.tile([100.0, 101.0], (2, 1)))
        return np.log(rewards[0, 1] / rewards[0, 0]) / np.log(1.01)

    penalty = compute_elasticity(0) - compute_elasticity(1e-9)
    assert penalty == pytest.approx(0.04 * has_penalty, abs=1e-6)


def test_purchase_dated_conversions_are_attributed_to_earlier_spend():
    """Spend nearly tripled four days ago, and the conversions of "b" do not yet reflect that."""
    rng = np.random.default_rng(0)
    spend = np.where(np.arange(DAY_COUNT) < DAY_COUNT - 4, 35.0, 100.0) * np.ones((2, 1))
    spend[:, 10:20] = 100
    mean_reward = DAILY_CONVERSIONS * (spend / 100) ** 0.7
    mean_reward[1] = np.convolve(mean_reward[1], DELAY_PMF_BY_NAME["geometric"])[:DAY_COUNT]
    dataset = make_dataset(rng.poisson(mean_reward), spend, objective="conversions")
    assert_delay_is_corrected(dataset)


def test_restatement_record_count_is_bounded():
    dataset = make_dataset(np.ones((1, 1)), 100, objective="conversions")
    for last_day in range(1, 200):
        dataset = dataset.with_observations(make_observations(np.ones((1, last_day + 1)), 100))
    assert len(dataset.records.restatements) == MAX_AGE_DAYS


def test_completing_partial_day_records_no_restatement():
    dataset = make_dataset([[2]], 30, objective="conversions").with_observations(
        make_observations([[9, 3]], [[100, 30]])
    )
    assert len(dataset.records.restatements) == 0


def test_clicks_reveal_rate_drop_before_sparse_conversions_do():
    rng = np.random.default_rng(0)
    mean_clicks = np.full((60, 40), 200.0)
    mean_clicks[::3, -4:] /= 2.5
    clicks = rng.poisson(mean_clicks)
    reward = rng.binomial(clicks, 0.005)

    def compute_forecast_ratio(**metrics):
        """Return the mean forecast of the ad lines whose rate dropped, over that of stable ones."""
        dataset = make_dataset(
            reward, 100, ad_lines_per_campaign=3, objective="conversions", **metrics
        )
        posterior = recommend_budgets(dataset).context.posterior
        predicted = posterior.predict(np.full((60, 1), 100.0)).ad_lines.mean
        return predicted[::3].mean() / predicted[1::3].mean()

    assert compute_forecast_ratio(clicks=clicks) == pytest.approx(0.4, abs=0.15)
    assert compute_forecast_ratio() > 0.8


def test_single_large_order_in_sparse_revenue_is_not_level_shift():
    reward = np.random.default_rng(1).poisson(0.3, (4, 60)) * 800.0
    before = recommend_budgets(make_dataset(reward, 30, objective="revenue")).context.posterior
    reward[0, -2:] = 0, 5000
    after = recommend_budgets(make_dataset(reward, 30, objective="revenue")).context.posterior
    forecast_before, forecast_after = (
        posterior.predict(np.full((4, 1), 30.0)).ad_lines.mean[0] for posterior in (before, after)
    )
    assert forecast_after < 2 * forecast_before
