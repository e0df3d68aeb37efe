"""The compiled Kalman filters and smoothers, against dense linear algebra."""

import numpy as np
import pytest

from app.bandit.models.smooth import day_effects, kalman
from app.bandit.models.smooth.dtypes import (
    DAY_EFFECTS_DTYPE,
    RESIDUAL_DTYPE,
    ROW_DTYPE,
    StateSpaceParameters,
)

DAY_COUNT = 15
PARAMETERS = StateSpaceParameters(
    line_day=0.02, campaign_day=0.03, weekday=0.01, drift=0.2, campaign_drift=0.1, persistence=0.9
)
PRIOR_MEAN, PRIOR_VARIANCE = np.array([0.3, 0.7, 0.05]), np.array([0.5, 0.1, 0.05])


def compute_shift_decay(shift_day):
    """Return the fraction of a level shift on `shift_day` that remains on each day."""
    elapsed_days = np.arange(DAY_COUNT) - shift_day
    return (elapsed_days >= 0) * PARAMETERS.persistence ** np.abs(elapsed_days)


def build_drift_covariance(variance):
    days_apart = np.abs(np.subtract.outer(range(DAY_COUNT), range(DAY_COUNT)))
    return variance * PARAMETERS.persistence**days_apart


@pytest.fixture(params=range(5))
def ad_line_rows(request):
    """One ad line's random rows, with four missing days and two level shifts."""
    rng = np.random.default_rng(request.param)
    rows = np.zeros((1, DAY_COUNT), ROW_DTYPE)
    for field in ("z", "curvature_basis", "response", "shock"):
        rows[field] = rng.normal(size=DAY_COUNT)
    for field in ("noise_variance", "shock_variance"):
        rows[field] = rng.uniform(0.01, 0.3, DAY_COUNT)
    missing_days, shift_days = np.split(rng.permutation(DAY_COUNT)[:6], [4])
    rows["z"][0, missing_days] = np.nan
    rows["jump_variance"][0, shift_days] = 0.8
    return rows


def build_dense_model(ad_line_rows):
    """Return the observed days, and their X, y and V as the `kalman` module defines them."""
    observed_days = np.flatnonzero(~np.isnan(ad_line_rows["z"][0]))
    rows = ad_line_rows[0, observed_days]
    covariance = build_drift_covariance(PARAMETERS.drift)
    for day, jump_variance in enumerate(ad_line_rows["jump_variance"][0]):
        covariance += jump_variance * np.outer(compute_shift_decay(day), compute_shift_decay(day))
    noise_covariance = np.diag(rows["noise_variance"] + rows["shock_variance"])
    covariance = covariance[np.ix_(observed_days, observed_days)] + noise_covariance
    x = np.column_stack([np.ones(len(rows)), rows["z"], rows["curvature_basis"]])
    return observed_days, x, rows["response"] - rows["shock"], covariance


def run_smoother(ad_line_rows):
    residuals = np.zeros((1, DAY_COUNT), RESIDUAL_DTYPE)
    kalman.compute_smoothed_residuals(
        ad_line_rows, PARAMETERS, PRIOR_MEAN[None], PRIOR_VARIANCE[None], residuals
    )
    return residuals[0]


def test_filter_matches_dense_likelihood(ad_line_rows):
    _, x, y, covariance = build_dense_model(ad_line_rows)
    columns = np.column_stack([x, y])
    summaries = np.empty(1, kalman.FILTER_SUMMARY_DTYPE)

    kalman.compute_filter_summaries(ad_line_rows, PARAMETERS, summaries)

    expected = columns.T @ np.linalg.solve(covariance, columns)
    np.testing.assert_allclose(summaries["cross_products"][0], expected, atol=1e-9)
    assert summaries["log_determinant"][0] == pytest.approx(np.linalg.slogdet(covariance)[1])


def test_smoother_matches_dense_leave_one_out_residuals(ad_line_rows):
    observed_days, x, y, covariance = build_dense_model(ad_line_rows)
    marginal_cov, prior_residuals = covariance + x * PRIOR_VARIANCE @ x.T, y - x @ PRIOR_MEAN
    for index, residual in enumerate(run_smoother(ad_line_rows)[observed_days]):
        is_other = np.arange(len(y)) != index
        cross_cov = marginal_cov[is_other, index]
        gain = np.linalg.solve(marginal_cov[np.ix_(is_other, is_other)], cross_cov)
        expected_residual = prior_residuals[index] - gain @ prior_residuals[is_other]
        expected_variance = marginal_cov[index, index] - gain @ cross_cov
        assert residual["score"] / residual["weight"] == pytest.approx(expected_residual)
        assert 1 / residual["weight"] == pytest.approx(expected_variance)


def test_smoother_matches_dense_level_shift_estimates(ad_line_rows):
    observed_days, x, y, covariance = build_dense_model(ad_line_rows)
    precision = np.linalg.inv(covariance + x * PRIOR_VARIANCE @ x.T)
    residuals = run_smoother(ad_line_rows)[observed_days]
    shifts = np.array([compute_shift_decay(day)[observed_days] for day in observed_days])

    np.testing.assert_allclose(residuals["shift_score"], shifts @ precision @ (y - x @ PRIOR_MEAN))
    np.testing.assert_allclose(residuals["shift_weight"], np.diag(shifts @ precision @ shifts.T))
    expected_decay = PARAMETERS.persistence ** np.diff(observed_days)
    np.testing.assert_allclose(residuals["decay"][1:], expected_decay)


def test_day_effects_match_dense_leave_one_out_posterior():
    """Without weekday effects or outlier days, a campaign's day effects are jointly Gaussian."""
    rng, parameters = np.random.default_rng(0), PARAMETERS._replace(weekday=1e-12)
    rows = np.zeros((3, DAY_COUNT), ROW_DTYPE)
    rows["day_effect"] = rng.normal(0, 0.15, rows.shape)
    rows["day_precision"] = rng.uniform(5, 40, rows.shape) * (rng.random(rows.shape) < 0.7)
    is_observed = rows["day_precision"] > 0
    days = np.nonzero(is_observed)[1]
    drift_cov = build_drift_covariance(parameters.campaign_drift)
    day_cov = drift_cov + parameters.campaign_day * np.eye(DAY_COUNT)
    row_cov = day_cov[np.ix_(days, days)]
    observation_cov = row_cov + np.diag(1 / rows["day_precision"][is_observed])

    campaign_offsets, campaign_effects = np.array([0, 3]), np.zeros(1, DAY_EFFECTS_DTYPE)
    day_effects.update_day_effects(rows, campaign_offsets, parameters, campaign_effects)

    for index, row in enumerate(rows[is_observed]):
        is_other = np.arange(len(days)) != index
        cross_cov = row_cov[is_other, index]
        gain = np.linalg.solve(observation_cov[np.ix_(is_other, is_other)], cross_cov)
        expected_mean = gain @ rows["day_effect"][is_observed][is_other]
        expected_variance = row_cov[index, index] - gain @ cross_cov
        assert row["shock"] == pytest.approx(expected_mean, abs=1e-8)
        assert row["shock_variance"] == pytest.approx(expected_variance)
