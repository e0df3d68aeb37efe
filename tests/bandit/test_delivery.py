"""Inference of spend caps, and the separation of daily demand from elasticity."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import t as student_t

from app.bandit.models.delivery import spend_caps
from app.bandit.models.delivery.model import DeliveryHyperparameters, infer_delivery
from app.bandit.models.model import fit_model
from app.domain.model import ModelSettings
from app.domain.objective import OBJECTIVES
from tests.support import make_history


def forecast_spend(spend, budget=100.0, *, is_provisional=False):
    """Return the next day's forecast from `spend`, of shape (days,) or (ad lines, days)."""
    spend = np.atleast_2d(np.array(spend, float))
    history = make_history(spend, spend, [len(spend)], budget=budget * np.ones(spend.shape))
    history = replace(history, is_provisional=np.full(spend.shape, is_provisional))
    with np.errstate(all="ignore"):
        delivery = infer_delivery(history, DeliveryHyperparameters())
        return delivery.forecast_spend(history.last_day + 1)


def test_spend_cap_is_inferred_only_from_spend_far_below_budget():
    assert forecast_spend([70] * 9).spend_cap.item() == pytest.approx(70, rel=0.05)
    assert forecast_spend([90] * 60).spend_cap.item() == np.inf


def test_spend_cap_follows_recent_days():
    assert forecast_spend([100] * 12 + [40] * 12).spend_cap.item() == pytest.approx(40, rel=0.05)
    assert forecast_spend([40] * 12 + [100] * 12).spend_cap.item() == np.inf


def test_provisional_day_implies_no_spend_cap():
    assert forecast_spend([10]).spend_cap.item() == pytest.approx(10, rel=0.1)
    assert forecast_spend([10], is_provisional=True).spend_cap.item() == np.inf


def test_spend_cap_expires_unless_observed_again():
    def infer_spend_cap(days_since_capped):
        spend = np.array([30.0] * 5 + [25.0] * days_since_capped)
        return forecast_spend(spend, budget=np.where(spend == 30, 100, spend)).spend_cap.item()

    assert infer_spend_cap(days_since_capped=2) == pytest.approx(30, rel=0.1)
    assert infer_spend_cap(days_since_capped=60) == np.inf


@pytest.mark.parametrize("day_count", [7, 30, 100])
def test_low_demand_days_imply_no_spend_cap(day_count):
    spend = 100 * np.random.default_rng(0).normal(0.87, 0.22, (200, day_count)).clip(0.1)
    forecast = forecast_spend(spend)
    assert np.isinf(forecast.spend_cap).mean() >= 0.99
    predicted_spend = forecast.predict_spend(slice(None), np.full((200, 1), 100.0))
    assert predicted_spend.mean() == pytest.approx(87, rel=0.05)


def test_spend_cap_is_detected_despite_demand_noise():
    rng = np.random.default_rng(0)
    budget = np.where(np.arange(40) < 15, 80.0, 160.0)
    true_cap = np.tile([[90.0], [np.inf]], (50, 1))
    spend = np.minimum(budget, true_cap) * rng.lognormal(0, 0.2, (100, 40))
    forecast = forecast_spend(spend, budget)
    assert np.median(forecast.spend_cap[::2]) == pytest.approx(90, rel=0.12)
    assert np.isinf(forecast.spend_cap[1::2]).all()


def test_spend_cap_posterior_matches_reference_hidden_markov_model(monkeypatch):
    """Without drift, the Kalman filters have no effect and only the hidden Markov model remains."""
    monkeypatch.setattr(spend_caps, "DRIFT_TO_NOISE_RATIO", 1e-9)
    monkeypatch.setattr(spend_caps, "MIN_DRIFT_SD", 1e-9)
    # Compiled code would not see the patched constants, so run the Python function.
    monkeypatch.setattr(
        spend_caps, "_run_forward_backward", spend_caps._run_forward_backward.py_func
    )
    rng = np.random.default_rng(0)
    log_budget = rng.normal(4, 0.4, 15)
    log_spend = np.minimum(log_budget, 4.1) + rng.normal(0, 0.1, 15)
    noise = spend_caps.DeliveryNoise(np.array([0.1]), np.array([0.0]))
    posterior = spend_caps.infer_spend_caps(
        spend_caps.LogSpendSeries(log_spend[None], log_budget[None]), noise, hazard=0.3
    )

    grid = posterior.grid[0]
    prior = -np.diff(np.exp(-0.3 * (grid[1] - grid[0]) * np.arange(len(grid))), append=0)
    change_probability = spend_caps.DAILY_CAP_CHANGE_PROBABILITY
    transition = (1 - change_probability) * np.eye(len(grid)) + change_probability * prior
    baseline_log_spend = np.minimum(log_budget[:, None], grid)
    likelihoods = student_t.pdf(log_spend[:, None], 4, baseline_log_spend, 0.1)
    for day in range(15):
        forward, backward = prior, np.ones(len(grid))
        for likelihood in likelihoods[: day + 1]:
            forward = forward @ transition * likelihood
        for likelihood in likelihoods[:day:-1]:
            backward = transition @ (likelihood * backward)
        expected = np.average(baseline_log_spend[day], weights=forward * backward)
        assert posterior.baseline_log_spend[0, day] == pytest.approx(expected)
    assert posterior.probabilities[0] == pytest.approx(forward / forward.sum())


@pytest.mark.parametrize("demand_exponent", [0.0, 1.0])
def test_demand_variation_does_not_bias_elasticity(demand_exponent):
    rng, shape = np.random.default_rng(0), (120, 40)
    budget = 100 * rng.lognormal(0, 0.15, shape)
    demand = rng.lognormal(0, 0.3, shape)
    spend, market_size = budget * demand, demand**demand_exponent
    reward = rng.poisson(20 * market_size * (spend / market_size) ** 0.5).astype(float)
    history = make_history(reward, spend, [6] * 20, budget=budget)
    model = fit_model(history, OBJECTIVES["clicks"], ModelSettings()).reward_model
    elasticity = model.weights.mean[0]
    assert elasticity == pytest.approx(0.5, abs=0.07)
    assert model.exposure_coefficients.demand_exponent == pytest.approx(demand_exponent, abs=0.15)
