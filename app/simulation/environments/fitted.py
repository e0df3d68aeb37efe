"""Markets sampled from a model fitted to the user's report, as in the paper's offline evaluation.

C and L are the numbers of campaigns and ad lines in the fitted posterior.
"""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.bandit.arrays import FloatArray, IntArray
from app.bandit.models.smooth.model import SmoothModel
from app.bandit.models.smooth.posterior import (
    MAX_FORECAST_ELASTICITY,
    CurveParameters,
    SmoothPosterior,
)
from app.bandit.models.smooth.specification import VarianceComponents
from app.domain.errors import InvalidInputError
from app.domain.model import ModelSettings
from app.recommendation.allocation_request import AllocationRequest
from app.recommendation.batches import select_pilot_sample
from app.recommendation.dataset import Dataset
from app.recommendation.inference import build_inference_context
from app.simulation.ablations import ablate_records
from app.simulation.environments.market import (
    GroundTruth,
    MarketDynamics,
    MarketEnvironment,
    ResponseFunction,
)
from app.simulation.episode import EnvironmentSize, SimulatedAccount

# These three determine the default size of the market.
DEFAULT_DAY_COUNT = 50
MAX_AD_LINES_PER_CAMPAIGN = 20
TOTAL_AD_LINE_COUNT = 120

MIN_DAILY_BUDGET = 1.0


@dataclass(frozen=True)
class ReportFit:
    """A model fitted to a report, from which markets are sampled."""

    posterior: SmoothPosterior
    variances: VarianceComponents
    previous_budgets: FloatArray  # (L,) 0 for an inactive ad line

    @property
    def active_ad_line_counts(self) -> IntArray:
        """The number of ad lines with a positive previous budget in each campaign, (C,)."""
        return self.posterior.history.sum_by_campaign(self.previous_budgets > 0).astype(np.int64)

    @property
    def default_size(self) -> EnvironmentSize:
        ad_line_count = min(int(self.active_ad_line_counts.max()), MAX_AD_LINES_PER_CAMPAIGN)
        return EnvironmentSize(
            TOTAL_AD_LINE_COUNT // ad_line_count, ad_line_count, DEFAULT_DAY_COUNT
        )


def fit_report(dataset: Dataset) -> ReportFit:
    """Fit the smooth model to `dataset`, and return the posterior of a sample of its campaigns.

    Raise InvalidInputError if the objective is `score`, or no campaign has two active ad lines.
    """
    if not dataset.objective.is_additive:
        raise InvalidInputError(
            "A fitted environment needs clicks, conversions or revenue: choose another objective."
        )
    ad_line_counts = {campaign.id: len(campaign.ad_lines) for campaign in dataset.campaigns}
    sampled_ids = set(select_pilot_sample(ad_line_counts))
    campaigns = [campaign for campaign in dataset.campaigns if campaign.id in sampled_ids]
    date = dt.date.fromordinal(int(dataset.observations.date_ordinal.max()) + 1)
    # Without clicks there is one response model, whose variances cover all variation in the reward.
    dataset = replace(dataset, records=ablate_records(dataset.records, ablation="clicks"))
    active_model = dataset.fit_model(ModelSettings(line_effects="smooth"))
    context = build_inference_context(
        [AllocationRequest(campaign, date) for campaign in campaigns],
        dataset.select_records(campaigns),
        active_model,
    )
    budgets_per_campaign = [
        np.zeros(len(state.is_frozen)) if state.previous_budget is None else state.previous_budget
        for state in context.allocation_states
    ]
    previous_budgets = np.concatenate(budgets_per_campaign) * ~context.ad_line_states.is_inactive
    assert isinstance(context.posterior, SmoothPosterior)
    assert isinstance(active_model.model, SmoothModel)
    fit = ReportFit(context.posterior, active_model.model.reward_model.variances, previous_budgets)
    if fit.active_ad_line_counts.max() < 2:
        raise InvalidInputError(
            "A fitted environment needs a campaign with two ad lines that still spend.", "file"
        )
    return fit


def generate_fitted_market(fit: ReportFit, size: EnvironmentSize, seed: int) -> MarketEnvironment:
    """Return a market in which each campaign copies the largest ad lines of a random real one.

    The true response curves of each simulated campaign are a separate sample from the posterior.
    """
    rng, posterior = np.random.default_rng([seed, 0]), fit.posterior
    history = posterior.history
    source_indices = rng.choice(np.flatnonzero(fit.active_ad_line_counts > 1), size.campaign_count)
    ad_line_indices = np.array(
        [
            _select_largest_ad_lines(fit, campaign_index, size.ad_lines_per_campaign)
            for campaign_index in source_indices
        ]
    )
    seed_rows = rng.integers(2**32, size=(size.campaign_count, history.campaign_count)).tolist()
    curves = posterior.latent_forecast.curves
    sampled_coefficients = [
        curves.sample_coefficients(history, seeds, exploration=1.0) for seeds in seed_rows
    ]
    ground_truth = GroundTruth(
        response=_build_response_function(posterior, ad_line_indices, sampled_coefficients),
        shared_response=_build_response_function(
            posterior, ad_line_indices, [curves.mean] * len(ad_line_indices)
        ),
        spend_caps=posterior.spend_forecast.spend_cap[ad_line_indices],
    )
    budgets = fit.previous_budgets[ad_line_indices]
    daily_budgets = np.maximum(budgets.sum(axis=1).round(2), MIN_DAILY_BUDGET)
    account = SimulatedAccount(
        objective=posterior.scales.objective.name,
        attributes=[history.attributes[index] for index in ad_line_indices.ravel()],
        daily_budgets=daily_budgets,
        day_count=size.day_count,
        current_allocation=budgets * (daily_budgets / budgets.sum(axis=1))[:, None],
    )
    dynamics = _build_dynamics(fit.variances, float(np.median(posterior.scales.reward_unit)))
    return MarketEnvironment(account, size.build_cohorts(), ground_truth, dynamics, seed)


def _select_largest_ad_lines(fit: ReportFit, campaign_index: int, ad_line_count: int) -> IntArray:
    """Return the indices of the campaign's active ad lines with the largest previous budgets.

    If the campaign has fewer than `ad_line_count` active ad lines, the indices repeat.
    """
    ad_line_slice = fit.posterior.history.get_ad_line_slice(campaign_index)
    order = ad_line_slice.start + np.argsort(-fit.previous_budgets[ad_line_slice], kind="stable")
    return np.resize(order[: fit.active_ad_line_counts[campaign_index]], ad_line_count)


def _build_response_function(
    posterior: SmoothPosterior, ad_line_indices: IntArray, coefficients: Sequence[FloatArray]
) -> ResponseFunction:
    """Return the response function of the M simulated campaigns.

    Args:
        ad_line_indices: (M, K) the real ad line that each simulated ad line copies.
        coefficients: For each simulated campaign, curve coefficients (L, 3) of all real ad lines.
    """
    curves = [CurveParameters(values, MAX_FORECAST_ELASTICITY) for values in coefficients]

    def compute_rewards(campaign_indices: IntArray, spend: FloatArray) -> FloatArray:
        return np.array(
            [
                posterior.evaluate_at_baseline_demand(
                    curves[index], ad_line_indices[index], campaign_spend
                )
                for index, campaign_spend in zip(campaign_indices, spend, strict=True)
            ]
        )

    return compute_rewards


def _build_dynamics(variances: VarianceComponents, reward_unit: float) -> MarketDynamics:
    return MarketDynamics(
        weekday_sd=variances.weekday**0.5,
        campaign_day_sd=variances.campaign_day**0.5,
        ad_line_day_sd=variances.line_day**0.5,
        drift_sd=variances.drift**0.5,
        drift_persistence=variances.persistence,
        event_reward_mean=variances.dispersion * reward_unit,
    )
