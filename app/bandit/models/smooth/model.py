"""The fitted smooth model of one objective, and its use of clicks as a covariate.

Clicks reveal a curve's shape and drift far sooner than conversions or revenue do, so they have a
separate ResponseCurveModel. The ratio q of a row's clicks to the typical clicks for its spend
enters the row's exposure as q ^ rho. A forecast uses the click model's forecast of q.
"""

from dataclasses import asdict, dataclass, field, replace

import numpy as np

from app.bandit.arrays import FloatArray, IntArray
from app.bandit.models.conversion_delay.likelihood import CLICK_PSEUDOCOUNT
from app.bandit.models.conversion_delay.model import ConversionDelayModel, build_default_delay_model
from app.bandit.models.delivery.model import (
    DeliveryHyperparameters,
    DeliveryPosterior,
    SpendForecast,
    infer_delivery,
)
from app.bandit.models.posterior import PredictionIntervals
from app.bandit.models.regression import GaussianLikelihood
from app.bandit.models.smooth.posterior import SmoothPosterior
from app.bandit.models.smooth.random_effects import (
    LIKELIHOOD_SWEEPS,
    POSTERIOR_SWEEPS,
    CurvePosterior,
)
from app.bandit.models.smooth.response_model import (
    ConditionalPosterior,
    LatentForecast,
    ResponseCurveModel,
    build_response_model_prior,
)
from app.bandit.models.smooth.specification import (
    BASELINE_CURVE_SLICE,
    COUNT_CURVE_PRIOR,
    Covariates,
    build_covariates,
)
from app.bandit.preprocessing.attribute_encoding import AttributeEncoder
from app.bandit.preprocessing.history import History
from app.domain.objective import OBJECTIVES, Objective

CLICKS_OBJECTIVE = OBJECTIVES["clicks"]
# The curve that defines the typical clicks for a spend.
BASELINE_CURVE_COEFFICIENTS = np.array([0.0, *COUNT_CURVE_PRIOR[0]])
# Bounds a row's log clicks around its ad line's curve, which limits the effect of an outlier.
MAX_LOG_CLICK_RESIDUAL = 1.5


@dataclass(frozen=True)
class SmoothModel:
    """The parameters that all campaigns of one objective share."""

    reward_model: ResponseCurveModel
    click_model: ResponseCurveModel | None = None  # provides the reward model's click covariate
    delivery_hyperparameters: DeliveryHyperparameters = field(default=DeliveryHyperparameters())
    delay_model: ConversionDelayModel = field(default_factory=build_default_delay_model)

    @property
    def objective(self) -> Objective:
        return self.reward_model.objective

    @property
    def encoder(self) -> AttributeEncoder:
        return self.reward_model.design.encoder

    def get_learned_variances(self) -> dict[str, float]:
        """Return the reward model's variance components by name."""
        return asdict(self.reward_model.variances)

    def compute_likelihood(self, history: History) -> GaussianLikelihood:
        """Return the likelihood of the reward model's weights, followed by any click model's."""
        reward_posterior, click_posterior = self._infer_effects(
            infer_delivery(history, self.delivery_hyperparameters), LIKELIHOOD_SWEEPS
        )
        return (
            reward_posterior.compute_likelihood().concatenate(click_posterior.compute_likelihood())
            if click_posterior
            else reward_posterior.compute_likelihood()
        )

    def with_likelihood(self, likelihood: GaussianLikelihood) -> SmoothModel:
        """Return a copy whose weights are the posterior from their prior and `likelihood`."""
        reward_likelihood, click_likelihood = likelihood.split(len(self.reward_model.weights.mean))
        click_model = self.click_model and self.click_model.with_likelihood(click_likelihood)
        return replace(
            self,
            reward_model=self.reward_model.with_likelihood(reward_likelihood),
            click_model=click_model,
        )

    def estimate_contrast(self, encoded: FloatArray, baseline: FloatArray) -> tuple[float, float]:
        """Return the mean and variance of the average change in the curves' intercept.

        The change is from `baseline` to `encoded`: encoded attributes, with one row per ad line. It
        includes the effect through clicks, and the differences between campaigns.
        """
        mean, variance = self.reward_model.estimate_contrast(encoded, baseline)
        if self.click_model:
            click_exponent = self.reward_model.exposure_coefficients.click_exponent
            click_mean, click_variance = self.click_model.estimate_contrast(encoded, baseline)
            mean = mean + click_exponent * click_mean
            variance = variance + click_exponent**2 * click_variance
        return self.reward_model.cold_start_model.estimate_total_effect(
            (encoded - baseline).mean(axis=0), mean, variance
        )

    def infer_posterior(self, history: History, forecast_days: IntArray) -> SmoothPosterior:
        """Return the posterior given `history`, for the date ordinals `forecast_days` (C,)."""
        delivery = infer_delivery(history, self.delivery_hyperparameters)
        return self._build_posterior(
            delivery, forecast_days, delivery.forecast_spend(forecast_days)
        )

    def predict_last_day(self, history: History) -> PredictionIntervals:
        """Return the predicted reported rewards (L, 1) of the last day, given its spend.

        The caller must mask that day's rewards in `history`.
        """
        delivery = infer_delivery(history, self.delivery_hyperparameters)
        log_demand = delivery.log_demand[:, -1]
        posterior = self._build_posterior(
            delivery, history.last_day, SpendForecast.from_known_demand(log_demand)
        )
        baseline_spend = np.fmax(history.spend[:, -1], 0.0) * np.exp(-log_demand)
        return posterior.predict(baseline_spend[:, None], history.maturity_ratio[:, -1:]).ad_lines

    def _build_posterior(
        self, delivery: DeliveryPosterior, forecast_days: IntArray, spend_forecast: SpendForecast
    ) -> SmoothPosterior:
        reward_posterior, click_posterior = self._infer_effects(delivery, POSTERIOR_SWEEPS)
        forecast = reward_posterior.forecast_latent_state(forecast_days)
        if click_posterior:
            forecast = add_click_forecast(
                forecast,
                click_posterior.forecast_latent_state(forecast_days),
                reward_posterior.covariates,
            )
        scales, cold_start_variance = reward_posterior.compute_cold_start_scales()
        return SmoothPosterior(
            covariates=reward_posterior.covariates,
            scales=scales,
            latent_forecast=forecast._replace(
                day_variance=forecast.day_variance + cold_start_variance
            ),
            spend_forecast=spend_forecast,
            dispersion=self.reward_model.variances.dispersion,
            # As z falls, the elasticity tends to slope + curvature.
            low_spend_elasticity=float(
                (self.click_model or self.reward_model).weights.mean[BASELINE_CURVE_SLICE].sum()
            ),
        )

    def _infer_effects(
        self, delivery: DeliveryPosterior, sweep_count: int
    ) -> tuple[ConditionalPosterior, ConditionalPosterior | None]:
        """Return the reward's posterior, and the clicks' posterior if there is a click model."""
        history, log_demand = delivery.history, delivery.log_demand
        covariates = build_covariates(
            history, self.objective, log_demand, self.reward_model.exposure_coefficients
        )
        if self.click_model is None:
            return self.reward_model.infer_effects(covariates, sweep_count), None
        click_covariates = build_covariates(
            to_click_history(history),
            CLICKS_OBJECTIVE,
            log_demand,
            self.click_model.exposure_coefficients,
        )
        click_posterior = self.click_model.infer_effects(click_covariates, sweep_count)
        covariates = add_click_covariate(click_posterior, covariates)
        return self.reward_model.infer_effects(covariates, sweep_count), click_posterior


def build_smooth_prior(objective: Objective) -> SmoothModel:
    """Return the unfitted model, which has a click model for conversions and revenue."""
    click_model = (
        build_response_model_prior(CLICKS_OBJECTIVE) if objective.has_conversion_delay else None
    )
    return SmoothModel(build_response_model_prior(objective), click_model)


def to_click_history(history: History) -> History:
    """Return `history` with its clicks as the reward, and with no conversion delay."""
    return replace(
        history, reward=history.clicks, maturity_ratio=np.ones_like(history.maturity_ratio)
    )


def add_click_covariate(
    click_posterior: ConditionalPosterior, covariates: Covariates
) -> Covariates:
    """Return `covariates` with the log click ratio, and with the click model's demand exponent.

    A row without click data uses the clicks that its ad line's click curve predicts.
    """
    click_covariates, history = click_posterior.covariates, covariates.history
    click_curves = click_posterior.hierarchy.compute_curve_means(click_posterior.solver.centers)
    basis = np.stack(
        [np.ones_like(click_covariates.log_demand), *click_covariates.spend_basis], axis=2
    )
    predictor = np.einsum("lwi,li->lw", basis, click_curves)
    expected_clicks = np.exp(
        click_covariates.scales.reward_center[history.campaign_index, None]
        + click_covariates.log_exposure
        + predictor
    )
    residual = np.log((history.clicks + CLICK_PSEUDOCOUNT) / (expected_clicks + CLICK_PSEUDOCOUNT))
    log_click_ratio = (
        predictor
        - basis @ BASELINE_CURVE_COEFFICIENTS
        + np.nan_to_num(residual).clip(-MAX_LOG_CLICK_RESIDUAL, MAX_LOG_CLICK_RESIDUAL)
    )
    return replace(
        covariates,
        log_click_ratio=np.nan_to_num(log_click_ratio),
        coefficients=replace(
            click_covariates.coefficients, click_exponent=covariates.coefficients.click_exponent
        ),
    )


def add_click_forecast(
    forecast: LatentForecast, click_forecast: LatentForecast, covariates: Covariates
) -> LatentForecast:
    """Return the reward's `forecast` plus rho times the forecast of the log click ratio.

    A campaign without click data gets the mean that g predicts, and none of the click variance.
    """
    history, click_exponent = covariates.history, covariates.coefficients.click_exponent
    has_clicks = history.sum_by_campaign(np.isfinite(history.clicks)).sum(axis=1) > 0
    campaign_scale: FloatArray = click_exponent * has_clicks
    ad_line_scale = campaign_scale[history.campaign_index, None, None]
    curves, click_curves = forecast.curves, click_forecast.curves
    combined_curves = CurvePosterior(
        mean=curves.mean + click_exponent * (click_curves.mean - BASELINE_CURVE_COEFFICIENTS),
        campaign_loadings=np.concatenate(
            [curves.campaign_loadings, ad_line_scale * click_curves.campaign_loadings], axis=2
        ),
        ad_line_loadings=np.concatenate(
            [curves.ad_line_loadings, ad_line_scale * click_curves.ad_line_loadings], axis=2
        ),
    )
    return LatentForecast(
        curves=combined_curves,
        day_mean=forecast.day_mean + click_exponent * click_forecast.day_mean,
        day_variance=forecast.day_variance + campaign_scale**2 * click_forecast.day_variance,
        ad_line_day_variance=(
            forecast.ad_line_day_variance
            + campaign_scale[history.campaign_index] ** 2 * click_forecast.ad_line_day_variance
        ),
        weekday_offsets=forecast.weekday_offsets + click_exponent * click_forecast.weekday_offsets,
    )
