"""The model of one metric: its shared parameters, and a batch's posterior given them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import FloatArray, IntArray
from app.bandit.models.features import NoFeatures
from app.bandit.models.regression import (
    GaussianLikelihood,
    WeightDistribution,
    build_weight_prior,
    compute_weight_posterior,
)
from app.bandit.models.smooth.cold_start import ColdStartModel, fit_cold_start_model
from app.bandit.models.smooth.day_effects import DAYS_PER_WEEK
from app.bandit.models.smooth.random_effects import (
    CAMPAIGN_INTERCEPT_COLUMN,
    CollapsedHierarchy,
    CurvePosterior,
    RandomEffectsSolver,
    compute_curve_posterior,
)
from app.bandit.models.smooth.specification import (
    Covariates,
    ExposureCoefficients,
    SharedRegressionDesign,
    VarianceComponents,
    build_prior_variances,
)
from app.bandit.preprocessing.attribute_encoding import fit_attribute_encoder
from app.bandit.preprocessing.scales import CampaignScales
from app.domain.objective import Objective
from app.domain.observations import MAX_FRESH_AGE_DAYS


@dataclass(frozen=True)
class ResponseCurveModel:
    """The parameters of one metric's response curves that all campaigns share."""

    objective: Objective
    design: SharedRegressionDesign
    variances: VarianceComponents
    weights: WeightDistribution  # of g
    cold_start_model: ColdStartModel
    exposure_coefficients: ExposureCoefficients

    def with_likelihood(self, likelihood: GaussianLikelihood) -> ResponseCurveModel:
        """Return a copy whose weights are the posterior from their prior and `likelihood`."""
        prior_moments = self.design.compute_prior_moments(self.variances, self.objective)
        return replace(self, weights=compute_weight_posterior(*prior_moments, likelihood))

    def estimate_contrast(self, encoded: FloatArray, baseline: FloatArray) -> tuple[float, float]:
        """Return the mean and variance of the average change in the intercept of g.

        The change is from `baseline` to `encoded`: encoded attributes, with one row per ad line.
        """
        design_change = self.design.build_matrix(encoded) - self.design.build_matrix(baseline)
        return self.weights.predict(design_change[:, 0].mean(axis=0))

    def infer_effects(self, covariates: Covariates, sweep_count: int) -> ConditionalPosterior:
        """Return the posterior of the batch's random effects. The weights of g are not updated."""
        encoded, unseen_value_counts = self.design.encoder.encode_attributes(
            covariates.history.attributes
        )
        design_matrix = self.design.build_matrix(encoded)
        shared_curves = design_matrix @ self.weights.mean
        solver = RandomEffectsSolver(covariates, self.variances, shared_curves, unseen_value_counts)
        hierarchy = solver.solve(self.variances, shared_curves, sweep_count)
        return ConditionalPosterior(self, encoded, design_matrix, solver, hierarchy)


class LatentForecast(NamedTuple):
    """The posterior of the curves and day effects on each campaign's forecast day."""

    curves: CurvePosterior
    day_mean: FloatArray  # (C,) the weekday effect plus the campaign's drift
    day_variance: FloatArray  # (C,) of the day effect, which a campaign's ad lines share
    ad_line_day_variance: FloatArray  # (L,) of each ad line's daily noise
    # (C, 7) the weekday effects of the forecast day and the next six, minus the forecast day's
    weekday_offsets: FloatArray


@dataclass(frozen=True)
class ConditionalPosterior:
    """The posterior of a batch's campaign, ad line and day effects, given the shared model."""

    model: ResponseCurveModel
    encoded_attributes: FloatArray  # one row per ad line
    design_matrix: FloatArray  # (L, 3, P)
    solver: RandomEffectsSolver
    hierarchy: CollapsedHierarchy

    @property
    def covariates(self) -> Covariates:
        return self.solver.working_responses.covariates

    def compute_likelihood(self) -> GaussianLikelihood:
        """Return the likelihood of the weights of g, with outlying campaigns down-weighted."""
        return self.hierarchy.compute_weight_likelihood(
            self.design_matrix, self.solver.compute_robustness_weights(self.hierarchy)
        )

    def forecast_latent_state(self, forecast_days: IntArray) -> LatentForecast:
        """Return the forecast for the date ordinals `forecast_days` (C,).

        Stale observations make the forecast less certain, but never raise a count's mean.
        """
        history = self.covariates.history
        days_ahead = forecast_days - history.last_day
        forecast = self._forecast_without_weekday(days_ahead)
        is_stale = days_ahead > MAX_FRESH_AGE_DAYS
        if is_stale.any():
            fresh_forecast = self._forecast_without_weekday(np.where(is_stale, 1, days_ahead))
            log_mean = _compute_log_mean_reward(forecast, history.campaign_index)
            excess = log_mean - _compute_log_mean_reward(fresh_forecast, history.campaign_index)
            forecast.curves.mean[:, 0] -= np.maximum(excess, 0.0) * self.model.objective.is_additive
        day_effects = self.solver.working_responses.day_effects
        weekday_indices = (
            history.day_count - 1 + days_ahead[:, None] + np.arange(DAYS_PER_WEEK)
        ) % DAYS_PER_WEEK
        weekday_means, weekday_variances = (
            np.take_along_axis(day_effects[name], weekday_indices, axis=1)
            for name in ("weekday_means", "weekday_variances")
        )
        return forecast._replace(
            day_mean=forecast.day_mean + weekday_means[:, 0],
            day_variance=forecast.day_variance + weekday_variances[:, 0],
            weekday_offsets=weekday_means - weekday_means[:, :1],
        )

    def compute_cold_start_scales(self) -> tuple[CampaignScales, FloatArray]:
        """Return the campaigns' scales, and the variance (C,) of each `reward_center`.

        For counts, the cold-start model predicts the center of a campaign without observations.
        Every other campaign keeps its center, with variance 0.
        """
        history, scales = self.covariates.history, self.covariates.scales
        is_cold_start = ~scales.has_spend
        if not (self.model.objective.is_additive and is_cold_start.any()):
            return scales, np.zeros(history.campaign_count)
        mean_attributes = history.compute_campaign_means(self.encoded_attributes)
        log_rate, variance = self.model.cold_start_model.predict(
            mean_attributes, history.currencies
        )
        center = np.where(
            is_cold_start, np.log(scales.typical_spend) + log_rate, scales.reward_center
        )
        return replace(scales, reward_center=center), is_cold_start * variance

    def _forecast_without_weekday(self, days_ahead: IntArray) -> LatentForecast:
        """Return the forecast for `days_ahead` (C,) after the last day, with no weekday effect."""
        history, variances = self.covariates.history, self.model.variances
        design = self.design_matrix
        shared_loadings = (
            design.reshape(-1, design.shape[2]) @ self.model.weights.cov_root
        ).reshape(design.shape)
        curves = compute_curve_posterior(
            self.hierarchy, self.solver.centers, shared_loadings, variances, days_ahead
        )
        # Without observations, the cold-start model replaces the campaign's diffuse intercept.
        is_cold_start = ~self.covariates.scales.has_spend[history.campaign_index]
        curves.campaign_loadings[is_cold_start, 0, CAMPAIGN_INTERCEPT_COLUMN] = 0.0

        decay = variances.persistence**days_ahead
        # Ad lines share their days, so the mean of past shocks does not average out across them.
        observed_day_count = np.maximum(
            (history.sum_by_campaign(history.is_informative) > 0).sum(axis=1), 1
        )
        day_variance = variances.campaign_day * (1 + 1 / observed_day_count)
        day_variance += (1 - decay**2) * variances.campaign_drift
        trend = decay * self.solver.working_responses.day_effects["trend"]
        ad_line_day_variance = np.full(len(design), variances.line_day)
        weekday_offsets = np.zeros((len(trend), DAYS_PER_WEEK))
        return LatentForecast(curves, trend, day_variance, ad_line_day_variance, weekday_offsets)


def build_response_model_prior(objective: Objective) -> ResponseCurveModel:
    """Return the unfitted model, whose g has only the baseline slope and curvature."""
    design = SharedRegressionDesign(fit_attribute_encoder([]), NoFeatures())
    variances = build_prior_variances(objective)
    weights = build_weight_prior(*design.compute_prior_moments(variances, objective))
    cold_start_model = fit_cold_start_model(np.zeros((0, 0)), [], np.zeros(0))
    return ResponseCurveModel(
        objective, design, variances, weights, cold_start_model, ExposureCoefficients()
    )


def _compute_log_mean_reward(forecast: LatentForecast, campaign_index: IntArray) -> FloatArray:
    """Return the log (L,) of the lognormal mean reward at the campaign's typical spend."""
    curves = forecast.curves
    variance = (curves.ad_line_loadings[:, 0] ** 2).sum(axis=1)
    variance += (curves.campaign_loadings[:, 0] ** 2).sum(axis=1)
    variance += forecast.day_variance[campaign_index]
    log_mean: FloatArray = curves.mean[:, 0] + forecast.day_mean[campaign_index] + variance / 2
    return log_mean
