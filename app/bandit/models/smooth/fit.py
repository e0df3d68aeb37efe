"""Fitting of g and the variances of the smooth model, by marginal likelihood under weak priors."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from app.bandit.arrays import FloatArray, StructuredArray
from app.bandit.models.delivery.model import DeliveryHyperparameters, infer_delivery
from app.bandit.models.features import NoFeatures, fit_features
from app.bandit.models.regression import (
    build_weight_prior,
    compute_group_gradient_terms,
    compute_weight_posterior,
    update_variance,
)
from app.bandit.models.smooth.cold_start import ColdStartModel, fit_cold_start_model
from app.bandit.models.smooth.model import (
    CLICKS_OBJECTIVE,
    SmoothModel,
    add_click_covariate,
    to_click_history,
)
from app.bandit.models.smooth.random_effects import CollapsedHierarchy, RandomEffectsSolver
from app.bandit.models.smooth.response_model import ConditionalPosterior, ResponseCurveModel
from app.bandit.models.smooth.specification import (
    COUNT_CURVE_PRIOR,
    Covariates,
    ExposureCoefficients,
    SharedRegressionDesign,
    VarianceComponents,
    build_covariates,
    build_prior_variances,
)
from app.bandit.preprocessing.attribute_encoding import fit_attribute_encoder
from app.bandit.preprocessing.history import History
from app.domain.choices import WorkingModel
from app.domain.objective import Objective

FIT_ITERATIONS = 14
WARMUP_ITERATIONS = 2  # before variances, level shifts and nonlinear features are learned
PRIOR_STRENGTH = 3.0  # see `update_variance`
DISPERSION_PRIOR_STRENGTH = 40.0
MIN_DISPERSION = 0.1
MAX_ABS_INTERCEPT = 5.0  # clips the targets that a network is trained on
MIN_ROBUSTNESS_WEIGHT = 0.5  # of a campaign that informs the cold-start model

HALF_LIFE_RANGE_DAYS = (1.0, 200.0)
LOG_HALF_LIFE_STEP = 0.3
HALF_LIFE_PRIOR_SD = 0.7  # on the log scale
# Scaling the drift's variance by this power of its half-life keeps one day's change about the same.
DRIFT_HALF_LIFE_EXPONENT = 0.7

EXPOSURE_COEFFICIENT_RANGES = {"demand_exponent": (0.0, 1.5), "click_exponent": (0.0, 1.0)}
# The last iterations are excluded, so that the other parameters adapt to the final coefficient.
EXPOSURE_UPDATE_ITERATIONS = range(0, FIT_ITERATIONS - 2, 2)
EXPOSURE_COEFFICIENT_STEP = 0.2
EXPOSURE_COEFFICIENT_PRIOR_SD = 0.4
BASELINE_CURVE_VARIANCES = np.array([1.0, *COUNT_CURVE_PRIOR[1]])

GradientTermsByComponent = dict[str, tuple[float, float]]
"""The quadratic form and trace for `update_variance`, by field of VarianceComponents."""


def fit_smooth_model(
    history: History,
    objective: Objective,
    working_model: WorkingModel,
    delivery_hyperparameters: DeliveryHyperparameters,
) -> SmoothModel:
    """Return a model fitted to `history`, with the default conversion delay model.

    For conversions and revenue, it includes a click model if `history` has any click data.
    """
    log_demand = infer_delivery(history, delivery_hyperparameters).log_demand
    covariates = build_covariates(history, objective, log_demand, ExposureCoefficients())
    if not (objective.has_conversion_delay and np.isfinite(history.clicks).any()):
        reward_fit = _fit_response_model(covariates, working_model, has_click_covariate=False)
        return SmoothModel(reward_fit.model, None, delivery_hyperparameters)
    click_covariates = build_covariates(
        to_click_history(history), CLICKS_OBJECTIVE, log_demand, ExposureCoefficients()
    )
    click_fit = _fit_response_model(click_covariates, working_model, has_click_covariate=False)
    reward_fit = _fit_response_model(
        add_click_covariate(click_fit, covariates), working_model, has_click_covariate=True
    )
    return SmoothModel(reward_fit.model, click_fit.model, delivery_hyperparameters)


def _fit_response_model(
    covariates: Covariates, working_model: WorkingModel, *, has_click_covariate: bool
) -> ConditionalPosterior:
    """Return one metric's fitted model, together with the posterior of the training batch.

    With a click covariate, it learns the click exponent and keeps the clicks' demand exponent.
    """
    fitter = _ResponseModelFitter(covariates, has_click_covariate=has_click_covariate)
    for iteration in range(FIT_ITERATIONS):
        hierarchy = fitter.solver.run_sweeps(
            fitter.variances, 1, detect_level_shifts=iteration >= WARMUP_ITERATIONS
        )
        if iteration == WARMUP_ITERATIONS:
            fitter.add_nonlinear_features(hierarchy, working_model)
        fitter.update_weights(hierarchy)
        if WARMUP_ITERATIONS <= iteration < FIT_ITERATIONS - 1:
            fitter.update_variances(hierarchy)
            if iteration % 2:
                fitter.update_half_life()
        if iteration in EXPOSURE_UPDATE_ITERATIONS and fitter.objective.is_additive:
            fitter.update_exposure_coefficient(
                "click_exponent" if has_click_covariate else "demand_exponent"
            )
    model = ResponseCurveModel(
        objective=fitter.objective,
        design=fitter.regression_design,
        variances=fitter.variances,
        weights=fitter.weights,
        cold_start_model=fitter.build_cold_start_model(hierarchy),
        exposure_coefficients=fitter.solver.working_responses.covariates.coefficients,
    )
    return ConditionalPosterior(
        model, fitter.encoded_attributes, fitter.design_matrix, fitter.solver, hierarchy
    )


class _ResponseModelFitter:
    """The mutable state of a fit. Each update improves one block of parameters, given the rest."""

    def __init__(self, covariates: Covariates, *, has_click_covariate: bool) -> None:
        self.history, self.scales = covariates.history, covariates.scales
        self.objective = covariates.scales.objective
        self.variances = self.prior_variances = build_prior_variances(
            self.objective, has_click_covariate=has_click_covariate
        )
        encoder = fit_attribute_encoder(self.history.attributes)
        self.regression_design = SharedRegressionDesign(encoder, NoFeatures())
        self.encoded_attributes, unseen_value_counts = encoder.encode_attributes(
            self.history.attributes
        )
        self.design_matrix = self.regression_design.build_matrix(self.encoded_attributes)
        self.weights = build_weight_prior(
            *self.regression_design.compute_prior_moments(self.variances, self.objective)
        )
        self.solver = RandomEffectsSolver(
            covariates, self.variances, self.shared_curves, unseen_value_counts
        )
        self.robustness_weights: FloatArray = np.ones(self.history.campaign_count)

    @property
    def shared_curves(self) -> FloatArray:
        """The current mean (L, 3) of g(x)."""
        return self.design_matrix @ self.weights.mean

    @property
    def ad_line_robustness_weights(self) -> FloatArray:
        return self.robustness_weights[self.history.campaign_index]

    def add_nonlinear_features(
        self, hierarchy: CollapsedHierarchy, working_model: WorkingModel
    ) -> None:
        """Extend the design with features fitted to the intercepts, net of campaign effects."""
        campaign_intercepts = hierarchy.compute_campaign_effects(self.shared_curves)[
            self.history.campaign_index, 0
        ]
        intercepts = hierarchy.compute_curve_means(self.solver.centers)[:, 0] - campaign_intercepts
        intercepts = np.clip(intercepts, -MAX_ABS_INTERCEPT, MAX_ABS_INTERCEPT)
        precision = hierarchy.precision[:, 0, 0] * self.ad_line_robustness_weights + 1e-6
        feature_map = fit_features(working_model, self.encoded_attributes, intercepts, precision)
        self.regression_design = replace(self.regression_design, feature_map=feature_map)
        self.design_matrix = self.regression_design.build_matrix(self.encoded_attributes)

    def update_weights(self, hierarchy: CollapsedHierarchy) -> None:
        """Update the weights of g, then the centers and the campaigns' robustness weights."""
        prior_moments = self.regression_design.compute_prior_moments(self.variances, self.objective)
        self.weights = compute_weight_posterior(
            *prior_moments,
            hierarchy.compute_weight_likelihood(self.design_matrix, self.robustness_weights),
        )
        self.solver.update_centers(hierarchy, self.shared_curves)
        self.robustness_weights = self.solver.compute_robustness_weights(hierarchy)

    def update_variances(self, hierarchy: CollapsedHierarchy) -> None:
        """Apply one step of `update_variance` to every component except the half-life."""
        terms_by_component = (
            self._compute_day_gradient_terms() | self._compute_curve_gradient_terms(hierarchy)
        )
        for name, group in self.regression_design.weight_groups.items():
            terms_by_component[name] = compute_group_gradient_terms(
                self.weights, group, getattr(self.variances, name)
            )
        updated = {
            name: update_variance(
                getattr(self.variances, name),
                *gradient_terms,
                getattr(self.prior_variances, name),
                PRIOR_STRENGTH,
            )
            for name, gradient_terms in terms_by_component.items()
        }
        self.variances = replace(self.variances, dispersion=self._estimate_dispersion(), **updated)

    def update_half_life(self) -> None:
        """Take one Newton step on the log of the drift's half-life."""
        self.variances = self._rescale_half_life(
            _compute_newton_step(
                lambda steps: self._compute_log_posterior(self._rescale_half_life(steps))
            )
        )

    def update_exposure_coefficient(self, name: str) -> None:
        """Take one Newton step on the field `name` of ExposureCoefficients.

        The baseline curve is integrated out, so that it can adapt to each candidate value.
        """
        working_responses = self.solver.working_responses
        covariates = working_responses.covariates
        min_value, max_value = EXPOSURE_COEFFICIENT_RANGES[name]
        current_value = getattr(covariates.coefficients, name)
        prior_mean = getattr(ExposureCoefficients, name)
        shared_curves = self.shared_curves

        def compute_log_posterior(steps: float) -> float:
            value = current_value + steps * EXPOSURE_COEFFICIENT_STEP
            working_responses.set_covariates(covariates.with_coefficients(**{name: value}))
            hierarchy = self.solver.build_hierarchy(self.variances)
            log_likelihood = hierarchy.compute_log_marginal_likelihood(
                shared_curves, self.robustness_weights, BASELINE_CURVE_VARIANCES
            )
            return log_likelihood - ((value - prior_mean) / EXPOSURE_COEFFICIENT_PRIOR_SD) ** 2 / 2

        change = _compute_newton_step(compute_log_posterior) * EXPOSURE_COEFFICIENT_STEP
        new_value = float(np.clip(current_value + change, min_value, max_value))
        working_responses.set_covariates(covariates.with_coefficients(**{name: new_value}))

    def build_cold_start_model(self, hierarchy: CollapsedHierarchy) -> ColdStartModel:
        """Return a cold-start model fitted to the campaigns' intercepts; the prior for scores."""
        history, scales = self.history, self.scales
        training_indices = np.flatnonzero(
            scales.has_spend
            & (self.robustness_weights > MIN_ROBUSTNESS_WEIGHT)
            & self.objective.is_additive
        )
        intercepts = (
            scales.reward_center + hierarchy.compute_campaign_effects(self.shared_curves)[:, 0]
        )
        log_rates = intercepts - np.log(scales.typical_spend)
        currencies = [history.currencies[campaign] for campaign in training_indices.tolist()]
        mean_attributes = history.compute_campaign_means(self.encoded_attributes)
        return fit_cold_start_model(
            mean_attributes[training_indices], currencies, log_rates[training_indices]
        )

    def _compute_day_gradient_terms(self) -> GradientTermsByComponent:
        """Return the gradient terms of the time-series variances, from the latest sweep."""
        statistics = self.solver.working_responses.ad_line_statistics
        day_effects = self.solver.working_responses.day_effects
        ad_line_weights, campaign_weights = self.ad_line_robustness_weights, self.robustness_weights
        return {
            "line_day": _sum_gradient_terms(statistics["line_day"], ad_line_weights),
            "drift": _sum_gradient_terms(statistics["drift"], ad_line_weights),
            "campaign_day": _sum_gradient_terms(day_effects["campaign_day"], campaign_weights),
            "campaign_drift": _sum_gradient_terms(day_effects["campaign_drift"], campaign_weights),
            "weekday": _sum_gradient_terms(day_effects["weekday"], campaign_weights),
        }

    def _estimate_dispersion(self) -> float:
        """Return the dispersion after one step of `update_variance`."""
        dispersion = self.variances.dispersion
        quadratic_form, trace = _sum_gradient_terms(
            self.solver.working_responses.ad_line_statistics["dispersion"],
            self.ad_line_robustness_weights,
        )
        prior = self.prior_variances.dispersion
        updated = update_variance(
            dispersion,
            quadratic_form / dispersion,
            trace / dispersion,
            prior,
            DISPERSION_PRIOR_STRENGTH,
        )
        return max(updated, MIN_DISPERSION)

    def _compute_curve_gradient_terms(
        self, hierarchy: CollapsedHierarchy
    ) -> GradientTermsByComponent:
        """Return the gradient terms of the variances of the random effects u and v."""
        precision = hierarchy.precision
        loadings = precision @ hierarchy.compute_center_loadings(self.design_matrix)
        whitened_loadings = loadings.reshape(-1, loadings.shape[2]) @ self.weights.cov_root
        explained_by_g = (whitened_loadings**2).sum(axis=1).reshape(-1, 3)
        campaign_covariance = hierarchy.campaign_covariance[self.history.campaign_index]
        marginal_precision = (precision - precision @ campaign_covariance @ precision).diagonal(
            axis1=1, axis2=2
        )
        ad_line_trace = np.maximum(
            self.ad_line_robustness_weights @ (marginal_precision - explained_by_g), 0.0
        )
        ad_line_quadratic_form = (
            self.ad_line_robustness_weights @ hierarchy.compute_gradients(self.solver.centers) ** 2
        )
        campaign_terms = self.solver.compute_campaign_gradient_terms(hierarchy)
        campaign_quadratic_form = self.robustness_weights @ campaign_terms.quadratic_form
        campaign_trace = self.robustness_weights @ campaign_terms.trace
        return {
            "line_level": (ad_line_quadratic_form[0], ad_line_trace[0]),
            "line_slope": (ad_line_quadratic_form[1], ad_line_trace[1]),
            "line_bend": (ad_line_quadratic_form[2], ad_line_trace[2]),
            "campaign_slope": (campaign_quadratic_form[1], campaign_trace[1]),
            "campaign_bend": (campaign_quadratic_form[2], campaign_trace[2]),
        }

    def _rescale_half_life(self, steps: float) -> VarianceComponents:
        """Return the variances with the log half-life moved by `steps` * LOG_HALF_LIFE_STEP."""
        variances = self.variances
        target_half_life = variances.drift_half_life * np.exp(steps * LOG_HALF_LIFE_STEP)
        half_life = float(np.clip(target_half_life, *HALF_LIFE_RANGE_DAYS))
        drift_variance = (
            variances.drift * (half_life / variances.drift_half_life) ** DRIFT_HALF_LIFE_EXPONENT
        )
        return replace(variances, drift_half_life=half_life, drift=drift_variance)

    def _compute_log_posterior(self, candidate: VarianceComponents) -> float:
        """Return the unnormalized log posterior of the half-life in `candidate`."""
        log_likelihoods = self.solver.build_hierarchy(candidate).compute_log_likelihood(
            self.solver.centers
        )
        log_ratio = np.log(candidate.drift_half_life / self.prior_variances.drift_half_life)
        return float(
            self.ad_line_robustness_weights @ log_likelihoods
            - (log_ratio / HALF_LIFE_PRIOR_SD) ** 2 / 2
        )


def _compute_newton_step(log_posterior: Callable[[float], float]) -> float:
    """Return a finite-difference Newton step from 0 towards the maximum, clipped to [-2, 2]."""
    left, middle, right = map(log_posterior, (-1, 0, 1))
    slope = (right - left) / 2
    curvature = max(2 * middle - left - right, 1e-6)
    return float(np.clip(slope / curvature, -2, 2))


def _sum_gradient_terms(terms: StructuredArray, weights: FloatArray) -> tuple[float, float]:
    """Return the weighted sums of the two fields of `terms`, an array of GRADIENT_TERMS_DTYPE."""
    return float(weights @ terms["quadratic_form"]), float(weights @ terms["trace"])
