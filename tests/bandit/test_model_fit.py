"""The smooth model's parameter recovery, curve shapes and robustness to outliers."""

import numpy as np
import pytest

from app.bandit.diagnostics.attribute_effects import estimate_attribute_effects
from app.bandit.models.model import build_prior_model, fit_model
from app.domain.model import ModelSettings
from app.domain.objective import OBJECTIVES
from tests.support import make_history

CLICKS = OBJECTIVES["clicks"]


def simulate_account(seed=0, campaign_count=40, day_count=60, rate=2.0):
    """Return the arguments of `make_history`, for campaigns of five ad lines.

    Log reward has an elasticity of 0.6 and an effect of 0.5 for `kind=good`. Its random effects
    have an sd of 0.3 per ad line, 0.25 per ad line and day, and 0.15 per campaign and day.
    """
    rng, ad_line_count = np.random.default_rng(seed), campaign_count * 5
    good_mask = np.arange(ad_line_count) % 2
    spend = rng.lognormal(4, 0.5, (ad_line_count, day_count))
    ad_line_effects = 0.5 * good_mask + rng.normal(0, 0.3, ad_line_count)
    daily_noise = rng.normal(0, 0.25, spend.shape)
    day_effects = rng.normal(0, 0.15, (campaign_count, day_count)).repeat(5, axis=0)
    log_mean = 0.6 * np.log(spend) + ad_line_effects[:, None] + (daily_noise + day_effects)
    reward = rng.poisson(rate * np.exp(log_mean)).astype(float)
    attributes = [{"kind": "good" if is_good else "plain"} for is_good in good_mask]
    return reward, spend, [5] * campaign_count, attributes


def predict_rewards(history, budgets, model=None):
    """Return each ad line's mean reward for the next day, by default under the prior model."""
    model = model or build_prior_model(CLICKS, "smooth")
    posterior = model.infer_posterior(history, history.last_day + 1)
    ad_line_budgets = np.tile(np.array(budgets, float), (len(history.spend), 1))
    return posterior.predict(ad_line_budgets).ad_lines.mean


@pytest.mark.parametrize("rate", [2.0, 0.1])
def test_fit_recovers_variances_and_elasticity(rate):
    history = make_history(*simulate_account(rate=rate))
    model = fit_model(history, CLICKS, ModelSettings()).reward_model
    variances, median_reward = model.variances, np.median(history.reward)
    # The sum of Poisson noise and an ad line's daily noise is well identified, but separately only
    # the larger of the two is.
    total_noise_variance = variances.dispersion / median_reward + variances.line_day
    assert total_noise_variance == pytest.approx(1 / median_reward + 0.25**2, rel=0.15)
    if median_reward < 5:
        assert variances.dispersion == pytest.approx(1, abs=0.15)
    else:
        assert np.sqrt(variances.line_day) == pytest.approx(0.25, abs=0.08)
    assert np.sqrt(variances.campaign_day) == pytest.approx(0.15, abs=0.08)
    assert np.sqrt(variances.line_level) == pytest.approx(0.3, abs=0.08)
    elasticity = model.weights.mean[0]
    assert elasticity == pytest.approx(0.6, abs=0.07)


def test_categorical_and_numeric_attribute_effects_are_relative_changes():
    reward, spend, campaign_sizes, attributes = simulate_account()
    bids = np.random.default_rng(1).normal(5, 2, len(spend))
    attributes = [values | {"bid": bid} for values, bid in zip(attributes, bids, strict=True)]
    reward = reward * np.exp(0.4 * bids - 2)[:, None]
    history = make_history(reward, spend, campaign_sizes, attributes)
    model = fit_model(history, CLICKS, ModelSettings(working_model="linear"))
    effects = {effect.value: effect.mean for effect in estimate_attribute_effects(model, history)}
    # A numeric attribute's effect has no value, and is per standard deviation.
    assert effects[None] == pytest.approx(np.expm1(0.4 * model.encoder.scale[0]), rel=0.1)
    assert (1 + effects["good"]) / (1 + effects["plain"]) == pytest.approx(np.exp(0.5), rel=0.1)


def test_fit_is_robust_to_outlier_campaign():
    reward, spend, campaign_sizes, attributes = simulate_account(campaign_count=12)
    clean_history = make_history(reward[5:], spend[5:], campaign_sizes[1:], attributes[5:])
    clean_model = fit_model(clean_history, CLICKS, ModelSettings())
    expected = predict_rewards(clean_history, [20, 60], clean_model)

    reward[:5], spend[:5] = 10 ** np.random.default_rng(1).uniform(-3, 15, (2, 5, 60))
    contaminated_history = make_history(reward, spend, campaign_sizes, attributes)
    contaminated_model = fit_model(contaminated_history, CLICKS, ModelSettings())

    actual = predict_rewards(clean_history, [20, 60], contaminated_model)
    np.testing.assert_allclose(actual, expected, rtol=0.05)


def test_sampled_curves_start_at_zero_and_are_monotonic_and_concave():
    reward, spend, campaign_sizes, _ = simulate_account(campaign_count=1)
    reward[0], reward[1] = spend[0] ** 2, 1e4 / spend[1]  # convex, and decreasing
    history = make_history(reward, spend, campaign_sizes)
    budgets = np.tile(np.linspace(0, 2000, 201), (5, 1))
    posterior = build_prior_model(CLICKS, "smooth").infer_posterior(history, history.last_day + 1)
    for seed in range(20):
        curves = posterior.sample_response_curves([seed], 1.0)(slice(0, 5), budgets)
        assert (curves[:, 0] == 0).all()
        assert (np.diff(curves) >= 0).all()
        assert (np.diff(curves, 2) <= 1e-9 * curves.max()).all()


@pytest.mark.parametrize("days_ago", [1, 2, 10])
def test_forecast_is_robust_to_single_outlier(days_ago):
    reward, spend, campaign_sizes, _ = simulate_account(campaign_count=1)
    expected = predict_rewards(make_history(reward, spend, campaign_sizes), [50])
    reward[0, -days_ago] *= 100
    actual = predict_rewards(make_history(reward, spend, campaign_sizes), [50])
    np.testing.assert_allclose(actual, expected, rtol=0.15)


def test_forecast_follows_level_shift_within_four_days():
    reward, spend, campaign_sizes, _ = simulate_account(campaign_count=1, rate=20)
    baseline = predict_rewards(make_history(reward, spend, campaign_sizes), [50])
    reward[0, -4:] /= 8
    actual = predict_rewards(make_history(reward, spend, campaign_sizes), [50])
    assert actual[0] < 0.25 * baseline[0]


def test_forecast_is_robust_to_campaign_wide_outage():
    reward, spend, campaign_sizes, _ = simulate_account(campaign_count=1)
    expected = predict_rewards(make_history(reward, spend, campaign_sizes), [50])
    reward[:, -1] = 0
    actual = predict_rewards(make_history(reward, spend, campaign_sizes), [50])
    np.testing.assert_allclose(actual, expected, rtol=0.2)


@pytest.mark.parametrize("objective", ["clicks", "revenue", "score"])
@pytest.mark.parametrize("outlier_factor", [100, 1e5, 1e12])
def test_fit_on_small_account_is_robust_to_single_outlier(objective, outlier_factor):
    def fit_and_predict(reward):
        history = make_history(reward, np.full(reward.shape, 50.0), [2, 2])
        model = fit_model(history, OBJECTIVES[objective], ModelSettings())
        return predict_rewards(history, [50], model)

    for seed in range(12):
        reward = np.random.default_rng(seed).uniform(0.9, 1.1, (4, 30)) * [[500], [50], [500], [50]]
        expected = fit_and_predict(reward)
        reward[1, -1 - seed] *= outlier_factor
        np.testing.assert_allclose(fit_and_predict(reward), expected, rtol=0.25)
