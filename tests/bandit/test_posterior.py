"""Posteriors against dense Gaussian conditioning, and samples against those posteriors."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.stats import kstest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from app.bandit.models.delivery.model import DeliveryHyperparameters
from app.bandit.models.features import fit_kernel_features
from app.bandit.models.independent.fit import fit_independent_model
from app.bandit.models.independent.variances import ArmVariances, compute_arm_likelihood
from app.bandit.models.regression import WeightDistribution, compute_weight_posterior
from app.bandit.models.smooth.fit import fit_smooth_model
from app.bandit.models.smooth.random_effects import (
    CAMPAIGN_LEVEL_VARIANCE,
    POSTERIOR_SWEEPS,
    RandomEffectsSolver,
    compute_curve_posterior,
)
from app.bandit.models.smooth.specification import build_covariates
from app.domain.objective import OBJECTIVES
from tests.support import make_history

HISTORY_DAYS, HORIZON_DAYS = 12, 3
CLICKS = OBJECTIVES["clicks"]
ARM_BUDGETS = np.tile(10.0 * np.arange(1, 7), (7, 1))  # 6 arms for each of 7 ad lines


def condition_gaussian(mean, cov, observation_matrix, noise_variances, values):
    """Return the mean and covariance of x, given `values = observation_matrix @ x + noise`."""
    observation_cov = observation_matrix @ cov @ observation_matrix.T + np.diag(noise_variances)
    gain = cov @ observation_matrix.T @ np.linalg.inv(observation_cov)
    return mean + gain @ (values - observation_matrix @ mean), cov - gain @ observation_matrix @ cov


def matches_gaussian(sampler, mean, cov):
    """Return whether the samples `sampler(seed)` are consistent with Normal(`mean`, `cov`)."""
    samples = np.array([sampler(seed) for seed in range(4000)])
    whitened = np.linalg.solve(np.linalg.cholesky(cov), (samples - mean).T)
    is_normal = kstest((whitened**2).sum(axis=0), "chi2", args=(len(mean),)).pvalue > 1e-3
    return is_normal and np.abs(np.cov(whitened) - np.eye(len(mean))).max() < 0.08


@pytest.fixture(scope="module")
def history():
    """Two campaigns of 3 and 4 ad lines, with missing days and one ad line without data."""
    rng, shape = np.random.default_rng(0), (7, HISTORY_DAYS)
    spend = np.where(rng.random(shape) < 0.2, np.nan, 10.0 * rng.integers(1, 6, shape))
    spend[4] = np.nan
    reward = rng.poisson(np.nan_to_num(spend) ** 0.7 * rng.lognormal(0, 0.6, (7, 1)))
    attributes = [{"channel": "ab"[index % 2], "bid": float(index)} for index in range(7)]
    return make_history(reward, spend, [3, 4], attributes)


@pytest.fixture(scope="module")
def smooth_posteriors(history):
    """The smooth model's curve posterior, and the first campaign's dense mean and covariance.

    Both are for `HORIZON_DAYS` after the history, and use the same working responses.
    """
    model = fit_smooth_model(history, CLICKS, "gp", DeliveryHyperparameters()).reward_model
    variances = model.variances
    encoded_attributes, _ = model.design.encoder.encode_attributes(history.attributes)
    design = model.design.build_matrix(encoded_attributes)
    ad_line_count = len(design)
    covariates = build_covariates(
        history, CLICKS, np.zeros_like(history.spend), model.exposure_coefficients
    )
    shared_curves = design @ model.weights.mean
    solver = RandomEffectsSolver(
        covariates, variances, shared_curves, unseen_value_counts=np.zeros(ad_line_count)
    )
    solver.solve(variances, shared_curves, POSTERIOR_SWEEPS)
    # The dense model has no outliers or level shifts.
    solver.outlier_variance[:], solver.working_responses.rows["jump_variance"] = 0.0, 0.0
    hierarchy = solver.build_hierarchy(variances)
    prior_mean, prior_variance = model.design.compute_prior_moments(variances, CLICKS)
    weights = compute_weight_posterior(
        prior_mean, prior_variance, hierarchy.compute_weight_likelihood(design, np.ones(2))
    )
    centers = hierarchy.compute_centers(design @ weights.mean)
    posterior = compute_curve_posterior(
        hierarchy, centers, design @ weights.cov_root, variances, np.full(2, HORIZON_DAYS)
    )

    # The dense state is every ad line's 3 curve coefficients, then every ad line's daily drift.
    coefficient_count, day_count = 3 * ad_line_count, HISTORY_DAYS + HORIZON_DAYS
    flat_design = design.reshape(coefficient_count, -1)
    is_same_campaign = np.equal.outer(history.campaign_index, history.campaign_index)
    ad_line_cov = np.diag([variances.line_level, variances.line_slope, variances.line_bend])
    campaign_cov = np.diag(
        [CAMPAIGN_LEVEL_VARIANCE, variances.campaign_slope, variances.campaign_bend]
    )
    curve_cov = (
        flat_design * prior_variance @ flat_design.T
        + np.kron(np.eye(ad_line_count), ad_line_cov)
        + np.kron(is_same_campaign, campaign_cov)
    )
    days_apart = np.abs(np.subtract.outer(range(day_count), range(day_count)))
    drift_cov = variances.drift * variances.persistence**days_apart
    prior_cov = block_diag(curve_cov, *[drift_cov] * ad_line_count)

    rows = solver.working_responses.rows[history.is_informative]
    observation_matrix = np.zeros((len(rows), len(prior_cov)))
    for row_index, (ad_line_index, day) in enumerate(np.argwhere(history.is_informative)):
        basis = 1, rows["z"][row_index], rows["curvature_basis"][row_index]
        observation_matrix[row_index, 3 * ad_line_index : 3 * ad_line_index + 3] = basis
        observation_matrix[row_index, coefficient_count + ad_line_index * day_count + day] = 1
    mean, cov = condition_gaussian(
        np.concatenate([flat_design @ prior_mean, np.zeros(ad_line_count * day_count)]),
        prior_cov,
        observation_matrix,
        rows["noise_variance"] + rows["shock_variance"],
        rows["response"] - rows["shock"],
    )

    # Select the curve coefficients, and add the last day's drift to each intercept.
    projection = np.eye(coefficient_count, len(prior_cov))
    last_drift_indices = coefficient_count + np.arange(ad_line_count) * day_count + day_count - 1
    projection[3 * np.arange(ad_line_count), last_drift_indices] = 1
    projection = projection[:9]  # the first campaign's 3 ad lines
    return posterior, projection @ mean, projection @ cov @ projection.T


@pytest.fixture(scope="module")
def independent_posteriors(history):
    """The independent model's posterior, and the first campaign's dense mean and covariance."""
    model = fit_independent_model(history, OBJECTIVES["score"], "linear")
    posterior = model.infer_posterior(history, history.last_day + 1)
    ad_line_indices, levels = np.repeat(np.arange(7), 6), np.tile(np.arange(1, 7), 7)
    design = model.build_design_matrix(
        posterior.encoded_attributes[ad_line_indices],
        posterior.link.compute_budget_features(10.0 * levels, ad_line_indices),
    )
    observed_ad_line_indices = np.argwhere(history.is_informative)[:, 0]
    observed_levels = (history.spend[history.is_informative] / 10).astype(int)
    observation_matrix = np.eye(42)[6 * observed_ad_line_indices + observed_levels - 1]
    mean, cov = condition_gaussian(
        0.5 * design[:, 1],
        design * model.weight_prior_variances @ design.T + model.variances.arm * np.eye(42),
        observation_matrix,
        np.full(len(observation_matrix), model.variances.noise),
        posterior.link.to_response(history.reward)[history.is_informative],
    )
    return posterior, mean[:18], cov[:18, :18]


def test_smooth_posterior_matches_dense_posterior(smooth_posteriors):
    posterior, expected_mean, expected_cov = smooth_posteriors
    campaign_loadings = posterior.campaign_loadings[:3].reshape(9, -1)
    ad_line_covs = (posterior.ad_line_loadings @ posterior.ad_line_loadings.mT)[:3]
    actual_cov = campaign_loadings @ campaign_loadings.T + block_diag(*ad_line_covs)
    np.testing.assert_allclose(posterior.mean[:3].ravel(), expected_mean, atol=1e-8)
    np.testing.assert_allclose(actual_cov, expected_cov, atol=1e-8)


def test_independent_posterior_matches_dense_posterior(independent_posteriors):
    posterior, expected_mean, expected_cov = independent_posteriors
    actual_mean, loadings, arm_variances = (
        moment[:3].reshape(18, -1) for moment in posterior.compute_response_moments(ARM_BUDGETS)
    )
    actual_cov = loadings @ loadings.T + np.diag(arm_variances.ravel())
    np.testing.assert_allclose(actual_mean.ravel(), expected_mean, atol=1e-8)
    np.testing.assert_allclose(actual_cov, expected_cov, atol=1e-8)


def test_smooth_samples_follow_posterior(smooth_posteriors, history):
    posterior, mean, cov = smooth_posteriors

    def make_sampler(posterior, exploration=1.0):
        def sample_first_campaign(seed):
            return posterior.sample_coefficients(history, [seed, 0], exploration)[:3].ravel()

        return sample_first_campaign

    assert matches_gaussian(make_sampler(posterior), mean, cov)
    assert matches_gaussian(make_sampler(posterior, exploration=0.25), mean, cov / 16)

    # Negative control: the check must fail if the shared regression's weights are not sampled.
    faulty_loadings = posterior.campaign_loadings.copy()
    faulty_loadings[..., :-3] = 0
    faulty_posterior = replace(posterior, campaign_loadings=faulty_loadings)
    assert not matches_gaussian(make_sampler(faulty_posterior), mean, cov)


def test_independent_samples_follow_posterior(independent_posteriors):
    posterior, mean, cov = independent_posteriors

    def make_sampler(posterior):
        def sample_first_campaign(seed):
            return posterior.sample_arm_responses(slice(0, 3), ARM_BUDGETS[:3], seed, 1.0).ravel()

        return sample_first_campaign

    assert matches_gaussian(make_sampler(posterior), mean, cov)

    # Negative control: the check must fail if the shared regression's weights are not sampled.
    weights = posterior.model.weights
    fixed_weights = WeightDistribution(weights.mean, 0 * weights.cov_root)
    faulty_posterior = replace(posterior, model=replace(posterior.model, weights=fixed_weights))
    assert not matches_gaussian(make_sampler(faulty_posterior), mean, cov)


def test_kernel_features_match_exact_gaussian_process():
    rng = np.random.default_rng(0)
    train_inputs, test_inputs = rng.normal(size=(400, 2)), rng.normal(size=(30, 2)) * 0.8
    targets = np.sin(train_inputs).sum(axis=1) + rng.normal(0, 0.3, 400)
    features = fit_kernel_features(train_inputs)
    design = features(train_inputs)
    likelihood = compute_arm_likelihood(design, np.ones(400), targets, ArmVariances(0.0, 0.09))
    weights = compute_weight_posterior(
        np.zeros(design.shape[1]), np.ones(design.shape[1]), likelihood
    )
    actual_mean = features(test_inputs) @ weights.mean
    actual_sd = np.linalg.norm(features(test_inputs) @ weights.cov_root, axis=1)

    exact_gp = GaussianProcessRegressor(RBF(features.length_scale), alpha=0.09, optimizer=None)
    exact_gp.fit(train_inputs, targets)
    expected_mean, expected_sd = exact_gp.predict(test_inputs, return_std=True)
    np.testing.assert_allclose(actual_mean, expected_mean, atol=2e-3)
    np.testing.assert_allclose(actual_sd, expected_sd, atol=2e-3)
