"""The fitted `independent` model, and the posterior that gives its samples and forecasts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from app.bandit.arrays import ALL_AD_LINES, Z_80, FloatArray, IntArray
from app.bandit.models.conversion_delay.model import ConversionDelayModel, build_default_delay_model
from app.bandit.models.delivery.model import DeliveryHyperparameters, SpendForecast, infer_delivery
from app.bandit.models.features import FeatureMap, NoFeatures
from app.bandit.models.independent.arm_statistics import (
    ARM_KEY_STRIDE,
    ArmStatistics,
    LinkFunction,
    build_link_function,
    compute_arm_keys,
    compute_arm_statistics,
)
from app.bandit.models.independent.variances import ArmVariances, compute_arm_likelihood
from app.bandit.models.posterior import PredictionIntervals, ResponseFunction, RewardPrediction
from app.bandit.models.regression import (
    GaussianLikelihood,
    WeightDistribution,
    build_weight_prior,
    compute_weight_posterior,
    sum_likelihoods,
)
from app.bandit.preprocessing.attribute_encoding import AttributeEncoder, fit_attribute_encoder
from app.bandit.preprocessing.history import History
from app.domain.objective import Objective

PRIOR_ARM_VARIANCES = ArmVariances(arm=0.4**2, noise=0.4**2)
PRIOR_BUDGET_SLOPE = 0.5  # positive, because reward is expected to rise with budget
ARM_BATCH_SIZE = 20_000  # bounds memory use, and the sample from which variances are learned


@dataclass(frozen=True)
class IndependentModel:
    """The parameters that all campaigns of one objective share.

    The weights are ordered: intercept, budget, attributes, attributes times budget, and nonlinear
    features.
    """

    objective: Objective
    encoder: AttributeEncoder
    feature_map: FeatureMap
    score_units: FloatArray  # see `build_link_function`
    variances: ArmVariances
    weight_prior_variances: FloatArray  # (P,)
    weights: WeightDistribution
    delivery_hyperparameters: DeliveryHyperparameters = field(default=DeliveryHyperparameters())
    delay_model: ConversionDelayModel = field(default_factory=build_default_delay_model)

    def get_learned_variances(self) -> dict[str, float]:
        """Return the arm and noise variances by name."""
        return {"arm": self.variances.arm, "noise": self.variances.noise}

    def build_design_matrix(self, encoded: FloatArray, budget_features: FloatArray) -> FloatArray:
        """Return the design matrix (A, P) from each arm's `encoded` attributes and budget.

        `budget_features` (A, 2) comes from `LinkFunction.compute_budget_features`.
        """
        budget = budget_features[:, :1]
        nonlinear = self.feature_map(np.hstack([encoded, budget_features]))
        return np.hstack([np.ones_like(budget), budget, encoded, encoded * budget, nonlinear])

    def compute_likelihood(self, history: History) -> GaussianLikelihood:
        """Return the likelihood of the weights of g, given `history`."""
        link = build_link_function(history, self.objective, self.score_units)
        arms = compute_arm_statistics(history, link)
        encoded, _ = self.encoder.encode_attributes(history.attributes)
        ad_line_indices = arms.ad_line_indices
        budget_features = link.compute_budget_features(arms.compute_budgets(link), ad_line_indices)

        def compute_batch_likelihood(start: int) -> GaussianLikelihood:
            batch = slice(start, start + ARM_BATCH_SIZE)
            design = self.build_design_matrix(
                encoded[ad_line_indices[batch]], budget_features[batch]
            )
            return compute_arm_likelihood(
                design, arms.observation_count[batch], arms.mean_response[batch], self.variances
            )

        return sum_likelihoods(
            map(compute_batch_likelihood, range(0, max(len(ad_line_indices), 1), ARM_BATCH_SIZE))
        )

    def with_likelihood(self, likelihood: GaussianLikelihood) -> IndependentModel:
        """Return a copy whose weights are the posterior from their prior and `likelihood`."""
        prior_mean = build_weight_prior_mean(len(self.weight_prior_variances))
        weights = compute_weight_posterior(prior_mean, self.weight_prior_variances, likelihood)
        return replace(self, weights=weights)

    def estimate_contrast(self, encoded: FloatArray, baseline: FloatArray) -> tuple[float, float]:
        """Return the mean and variance of the average change in g from `baseline` to `encoded`.

        Both hold encoded attributes, one row per ad line. g is evaluated at the typical spend.
        """
        typical_features = [0.0, np.log(2)] if self.objective.is_additive else [1.0, 0.0]
        budget_features = np.tile(typical_features, (len(encoded), 1))
        design = self.build_design_matrix(encoded, budget_features)
        baseline_design = self.build_design_matrix(baseline, budget_features)
        return self.weights.predict((design - baseline_design).mean(axis=0))

    def infer_posterior(self, history: History, forecast_days: IntArray) -> IndependentPosterior:
        """Return the posterior given `history`, for the date ordinals `forecast_days` (C,)."""
        link = build_link_function(history, self.objective, self.score_units)
        encoded, _ = self.encoder.encode_attributes(history.attributes)
        return IndependentPosterior(
            self, history, link, compute_arm_statistics(history, link), encoded, forecast_days
        )

    def predict_last_day(self, history: History) -> PredictionIntervals:
        """Return the predicted reported rewards (L, 1) of the last day, given its spend.

        The caller must mask that day's rewards in `history`.
        """
        spend, maturity_ratio = np.fmax(history.spend[:, -1:], 0.0), history.maturity_ratio[:, -1:]
        # Without budgets, arms are defined by spend, which is what the prediction is given.
        unknown_budget = np.full_like(history.budget, np.nan)
        final = (
            self.infer_posterior(replace(history, budget=unknown_budget), history.last_day)
            .predict(spend)
            .ad_lines
        )
        return PredictionIntervals(
            maturity_ratio * final.mean, maturity_ratio * final.low, maturity_ratio * final.high
        )


@dataclass(frozen=True)
class IndependentPosterior:
    """The `Posterior` of a batch of campaigns under the `independent` model."""

    model: IndependentModel
    history: History
    link: LinkFunction
    arm_statistics: ArmStatistics
    encoded_attributes: FloatArray  # one row per ad line
    forecast_days: IntArray  # (C,) date ordinals

    @cached_property
    def spend_forecast(self) -> SpendForecast:
        """The delivery forecast. Rewards ignore it, because an arm's rewards include underspend."""
        delivery = infer_delivery(self.history, self.model.delivery_hyperparameters)
        return delivery.forecast_spend(self.forecast_days)

    @cached_property
    def weekday_multipliers(self) -> FloatArray:
        """The weekday multipliers (L, 7) of spend, because arms have no weekday effects."""
        return np.exp(self.spend_forecast.weekday_offsets)

    def sample_response_curves(self, seeds: Sequence[int], exploration: float) -> ResponseFunction:
        """Return a Thompson sample, which must be evaluated for one campaign at a time."""

        def evaluate_sample(ad_line_slice: slice, budgets: FloatArray) -> FloatArray:
            seed = seeds[self.history.campaign_index[ad_line_slice.start]]
            responses = self.sample_arm_responses(ad_line_slice, budgets, seed, exploration)
            return (budgets > 0) * self.link.to_reward(responses, ad_line_slice)

        return evaluate_sample

    def sample_arm_responses(
        self, ad_line_slice: slice, budgets: FloatArray, seed: int, exploration: float
    ) -> FloatArray:
        """Return a sample of theta (K, J) for one campaign: first g, then each arm given g."""
        rng, weights = np.random.default_rng(seed), self.model.weights
        keys = compute_arm_keys(budgets, self.link, ad_line_slice)
        deviation = exploration * weights.cov_root @ rng.standard_normal(len(weights.mean))
        shared_mean = self._evaluate_shared_regression(keys, weights.mean + deviation)
        mean, variance = self.model.variances.compute_conditional_moments(
            shared_mean, *self.arm_statistics.lookup_count_and_mean(keys)
        )
        # Every arm gets a variate, so that an arm's sample does not depend on the other `budgets`.
        grid_size = self.history.grid_size[self.history.campaign_index[ad_line_slice.start]]
        all_variates = rng.standard_normal((len(keys), grid_size + 1))
        share_counts = np.minimum(keys % ARM_KEY_STRIDE, grid_size)
        variates = np.take_along_axis(all_variates, share_counts, axis=1)
        return mean + exploration * np.sqrt(variance) * variates

    def compute_response_moments(
        self, budgets: FloatArray, ad_line_slice: slice = ALL_AD_LINES
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the posterior of theta at `budgets` (K, J), as three arrays.

        They are its mean (K, J), its loadings (K, J, P) on the standard normal variates of g, and
        its variance given g (K, J).
        """
        weights, variances = self.model.weights, self.model.variances
        keys = compute_arm_keys(budgets, self.link, ad_line_slice)
        design = self._build_arm_design_matrix(keys)
        mean, variance = variances.compute_conditional_moments(
            design @ weights.mean, *self.arm_statistics.lookup_count_and_mean(keys)
        )
        shrinkage = variance / variances.arm
        return mean, shrinkage[..., None] * (design @ weights.cov_root), variance

    def predict_mean(self, ad_line_slice: slice, budgets: FloatArray) -> FloatArray:
        """Return the expected rewards (K, J) at `budgets` (K, J)."""
        mean, loadings, arm_variance = self.compute_response_moments(budgets, ad_line_slice)
        correction = self._compute_lognormal_correction(
            self._compute_predictive_sd(loadings, arm_variance)
        )
        return (budgets > 0) * self.link.to_reward(mean + correction, ad_line_slice)

    def predict(self, budgets: FloatArray) -> RewardPrediction:
        """Return the final rewards at `budgets` (L, J), with their intervals."""
        mean, loadings, arm_variance = self.compute_response_moments(budgets)
        sd = self._compute_predictive_sd(loadings, arm_variance)
        independent_variance = arm_variance + self.model.variances.noise
        sum_by_campaign = self.history.sum_by_campaign

        def to_reward(response: FloatArray) -> FloatArray:
            return (budgets > 0) * self.link.to_reward(response, ALL_AD_LINES)

        def combine_half_widths(half_widths: FloatArray) -> FloatArray:
            """Return one side (C, J) of the campaigns' intervals, from the ad lines' (L, J)."""
            slope = half_widths / sd
            shared_variance = (sum_by_campaign(loadings * slope[..., None]) ** 2).sum(axis=2)
            return np.sqrt(shared_variance + sum_by_campaign(independent_variance * slope**2))

        ad_lines = PredictionIntervals(
            mean=to_reward(mean + self._compute_lognormal_correction(sd)),
            low=to_reward(mean - Z_80 * sd),
            high=to_reward(mean + Z_80 * sd),
        )
        campaign_mean = sum_by_campaign(ad_lines.mean)
        campaigns = PredictionIntervals(
            mean=campaign_mean,
            low=campaign_mean - combine_half_widths(ad_lines.mean - ad_lines.low),
            high=campaign_mean + combine_half_widths(ad_lines.high - ad_lines.mean),
        )
        return RewardPrediction(ad_lines, campaigns)

    def _compute_predictive_sd(self, loadings: FloatArray, arm_variance: FloatArray) -> FloatArray:
        """Return the standard deviation (K, J) of one day's response, including its noise."""
        sd: FloatArray = np.sqrt(
            (loadings**2).sum(axis=2) + (arm_variance + self.model.variances.noise)
        )
        return sd

    def _compute_lognormal_correction(self, sd: FloatArray) -> FloatArray:
        """Return the log of a count's mean over its median, with `sd` capped at 1; 0 for scores."""
        return np.minimum(sd, 1.0) ** 2 / 2 * self.model.objective.is_additive

    def _evaluate_shared_regression(self, keys: IntArray, weights: FloatArray) -> FloatArray:
        """Return g (K, J) at the arms `keys` (K, J) for `weights` (P,), in batches of ad lines."""
        batch_size = max(ARM_BATCH_SIZE // keys.shape[1], 1)
        batches = [keys[start : start + batch_size] for start in range(0, len(keys), batch_size)]
        return np.concatenate([self._build_arm_design_matrix(batch) @ weights for batch in batches])

    def _build_arm_design_matrix(self, keys: IntArray) -> FloatArray:
        """Return the design rows (K, J, P) of the arms `keys` (K, J)."""
        ad_line_indices, share_counts = np.divmod(keys.ravel(), ARM_KEY_STRIDE)
        budget_features = self.link.compute_budget_features(
            share_counts * self.link.grid_spacing[ad_line_indices, 0], ad_line_indices
        )
        return self.model.build_design_matrix(
            self.encoded_attributes[ad_line_indices], budget_features
        ).reshape(*keys.shape, -1)


def build_independent_prior(objective: Objective) -> IndependentModel:
    """Return the unfitted model, whose g has only an intercept and a budget slope."""
    weight_variances = np.ones(2)
    return IndependentModel(
        objective=objective,
        encoder=fit_attribute_encoder([]),
        feature_map=NoFeatures(),
        score_units=np.zeros(0),
        variances=PRIOR_ARM_VARIANCES,
        weight_prior_variances=weight_variances,
        weights=build_weight_prior(
            build_weight_prior_mean(len(weight_variances)), weight_variances
        ),
    )


def build_weight_prior_mean(weight_count: int) -> FloatArray:
    """Return the prior mean (P,) of the weights, which is 0 except for the budget slope."""
    mean = np.zeros(weight_count)
    mean[1] = PRIOR_BUDGET_SLOPE
    return mean
