"""Forecasts, response curves and accuracy scores, on data with a known ground truth."""

from dataclasses import replace

import numpy as np
import pytest

from app.bandit.diagnostics import accuracy
from app.bandit.models.model import build_prior_model
from app.domain.objective import OBJECTIVES
from app.recommendation.forecasts import compute_response_curves
from tests.recommendation.datasets import make_constant_metrics, make_dataset, recommend_budgets

CAMPAIGN_COUNT, AD_LINES_PER_CAMPAIGN, TRAINING_DAYS = 300, 4, 30


def simulate_metrics(objective, day_effect_sd):
    """Return (reward, spend) arrays for `TRAINING_DAYS` days and one held-out day.

    Rewards vary by an ad line effect, daily noise, and a day effect shared within each campaign.
    """
    rng = np.random.default_rng(0)
    shape = (CAMPAIGN_COUNT * AD_LINES_PER_CAMPAIGN, TRAINING_DAYS + 1)
    spend = rng.choice([80.0, 100.0, 120.0], shape)
    effects = rng.normal(0, 0.3, (shape[0], 1)) + rng.normal(0, 0.25, shape)
    day_effects = rng.normal(0, day_effect_sd, (CAMPAIGN_COUNT, shape[1]))
    effects += day_effects.repeat(AD_LINES_PER_CAMPAIGN, axis=0)
    if objective == "score":
        return (spend / 100) ** 0.7 * (50 + 20 * effects), spend
    result_counts = rng.poisson(2 * spend**0.7 * np.exp(effects))
    return result_counts * (35 if objective == "revenue" else 1), spend


def compute_coverage(intervals, actual):
    return np.mean((intervals.low <= actual) & (actual <= intervals.high))


@pytest.mark.parametrize("line_effects", ["smooth", "independent"])
@pytest.mark.parametrize("objective", ["clicks", "revenue", "score"])
def test_next_day_intervals_have_80_percent_coverage(objective, line_effects):
    # The paper's independent-arms model has no day effect shared by a campaign's ad lines.
    day_effect_sd = 0.15 if line_effects == "smooth" else 0
    reward, spend = simulate_metrics(objective, day_effect_sd)
    dataset = make_dataset(
        reward[:, :-1],
        spend[:, :-1],
        ad_lines_per_campaign=AD_LINES_PER_CAMPAIGN,
        objective=objective,
    )
    posterior = recommend_budgets(dataset, line_effects=line_effects).context.posterior
    prediction, actual = posterior.predict(spend[:, -1:]), reward[:, -1:]
    actual_totals = actual.reshape(CAMPAIGN_COUNT, AD_LINES_PER_CAMPAIGN).sum(axis=1, keepdims=True)
    assert compute_coverage(prediction.ad_lines, actual) == pytest.approx(0.8, abs=0.05)
    assert compute_coverage(prediction.campaigns, actual_totals) == pytest.approx(0.8, abs=0.08)
    assert prediction.ad_lines.mean.sum() == pytest.approx(actual.sum(), rel=0.025)


@pytest.mark.parametrize("day_count", [56, 59, 61])
def test_forecast_applies_weekday_multiplier_of_requested_date(day_count):
    weekday_multipliers = np.array([1.0, 1.3, 0.9, 1.1, 0.7, 0.6, 1.5])
    reward, spend = make_constant_metrics([5, 3, 2] * 4, day_count)
    daily_multipliers = weekday_multipliers[np.arange(day_count) % 7]
    reward = np.random.default_rng(0).poisson(reward * daily_multipliers)
    dataset = make_dataset(reward, spend, ad_lines_per_campaign=3)
    for days_ahead in range(1, 8):
        posterior = recommend_budgets(dataset, days_ahead).context.posterior
        predicted_total = posterior.predict(spend[:, :1]).campaigns.mean.mean()
        true_total = 1000 * weekday_multipliers[(day_count - 1 + days_ahead) % 7]
        assert predicted_total == pytest.approx(true_total, rel=0.06)


def test_intervals_widen_with_forecast_horizon():
    rng = np.random.default_rng(0)
    reward, spend = make_constant_metrics([5, 3, 2] * 10, day_count=60)
    drift = np.exp(rng.normal(0, 0.08, reward.shape).cumsum(axis=1))
    dataset = make_dataset(rng.poisson(reward * drift), spend, ad_lines_per_campaign=3)

    def compute_relative_width(days_ahead):
        posterior = recommend_budgets(dataset, days_ahead).context.posterior
        intervals = posterior.predict(spend[:, :1]).ad_lines
        return np.mean((intervals.high - intervals.low) / intervals.mean)

    assert compute_relative_width(29) > 1.5 * compute_relative_width(1)


def test_recent_reward_increase_decays_with_forecast_horizon():
    reward, spend = make_constant_metrics([5, 3, 2] * 4, day_count=70)
    reward[:, -10:] *= 1.4
    dataset = make_dataset(np.random.default_rng(0).poisson(reward), spend, ad_lines_per_campaign=3)

    def predict_campaign_total(days_ahead):
        posterior = recommend_budgets(dataset, days_ahead).context.posterior
        return posterior.predict(spend[:, :1]).campaigns.mean.mean()

    assert predict_campaign_total(1) == pytest.approx(1400, rel=0.05)
    assert predict_campaign_total(701) < 1250


def test_revenue_interval_matches_poisson_noise_of_order_count():
    """Uses one ad line's first 14 days, so the fit cannot compensate for a wrong order value."""
    widths = []
    for order_counts in np.random.default_rng(0).poisson(9, (20, 1, 14)):
        dataset = make_dataset(500 * order_counts, 100, objective="revenue")
        interval = recommend_budgets(dataset).allocations[0].expected_reward
        widths.append(interval.high - interval.low)
    # An 80% interval spans 2 * 1.28 sd, and Poisson(9) has an sd of 3 orders of 500 each.
    assert np.mean(widths) == pytest.approx(500 * 2 * 1.28 * 3, rel=0.1)


def test_cold_start_campaign_is_forecast_from_other_campaigns():
    reward, spend = make_constant_metrics([8] * 24)
    spend[:2] = np.nan
    dataset = make_dataset(np.random.default_rng(0).poisson(reward), spend, ad_lines_per_campaign=2)
    cold_start_allocation = recommend_budgets(dataset).allocations[0]
    assert cold_start_allocation.expected_reward.mean == pytest.approx(1600, rel=0.3)


def test_budget_above_spend_cap_adds_no_expected_reward():
    reward, spend = make_constant_metrics([2, 2], spend=[100, 30])
    posterior = recommend_budgets(make_dataset(reward, spend, budget=100)).context.posterior
    uncapped, capped = posterior.predict(np.array([[100.0, 200.0]] * 2)).ad_lines.mean
    assert uncapped[1] > 1.3 * uncapped[0]
    assert capped == pytest.approx([60, 60], rel=0.1)


def test_interval_includes_delivery_variance():
    spend = np.tile([20.0, 100.0], (1, 14))
    posterior = recommend_budgets(make_dataset(50 * spend, spend, budget=100)).context.posterior
    interval = posterior.predict(np.array([[100.0]])).ad_lines
    assert interval.high.item() > 3 * interval.low.item()


def test_response_curves_match_allocation_and_marginal_cost():
    batch = recommend_budgets(make_dataset(*make_constant_metrics([3, 2, 2])))
    [allocation] = batch.allocations
    curves = compute_response_curves(batch.context, allocation)
    for ad_line, curve in zip(allocation.ad_lines, curves.ad_lines, strict=True):
        budgets = [point.budget for point in curve.points]
        means = [point.expected_reward.mean for point in curve.points]
        budget = float(ad_line.budget)
        reward, increased_reward = np.interp([budget, budget + 5], budgets, means)
        assert reward == pytest.approx(ad_line.expected_reward.mean, rel=0.01)
        marginal_cost = 5 / (increased_reward - reward)
        assert curve.marginal_cost_per_result == pytest.approx(marginal_cost, rel=0.1)
    assert [scenario.daily_budget for scenario in curves.budgets] == [150, 225, 300, 375, 450, 600]


def test_accuracy_scores_match_manual_calculation():
    forecasts = np.array(
        [
            # actual, mean, low, high, baseline, covered
            (10, 12, 9, 15, 14, 1),
            (20, 16, 12, 19, 28, 0),
            (7, 10, 8, 13, 7, 0),
            (1, 2, 0, 4, 1, 0.6),  # its mean is below MIN_MEAN_FOR_COVERAGE
        ],
        accuracy.FORECAST_DTYPE,
    )
    scores = accuracy.score_forecasts([forecasts[:1], forecasts[1:]])
    assert (scores.rows, scores.error, scores.seven_day_error) == (4, 2.5, 3.0)
    assert scores.error_ratio == pytest.approx(2.5 / 3)
    assert (scores.coverage, scores.coverage_rows) == (pytest.approx(1 / 3), 3)
    assert scores.calibration == pytest.approx(0.4)


def test_last_day_forecast_does_not_use_that_days_reward():
    reward, spend = make_constant_metrics([2, 3])
    history = recommend_budgets(make_dataset(reward, spend)).context.history
    perturbed_history = replace(history, reward=history.reward * ([1] * 13 + [1.5]))
    model = build_prior_model(OBJECTIVES["clicks"], "smooth")
    original = accuracy.forecast_last_day(model, history)
    perturbed = accuracy.forecast_last_day(model, perturbed_history)
    assert perturbed[["mean", "baseline"]].tolist() == original[["mean", "baseline"]].tolist()
    assert perturbed[["actual", "baseline"]].tolist() == [(300, 200), (450, 300)]
