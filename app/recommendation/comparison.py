"""Comparison of recommended budgets with the budgets that currently run."""

from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from app.bandit.arrays import FloatArray
from app.bandit.models.posterior import PredictionIntervals
from app.domain.allocation import AllocatedLine, RecommendedAdLine, RecommendedAllocation
from app.domain.forecast import BudgetScenarioSet
from app.domain.schema import Interval
from app.recommendation.allocations import RecommendationBatch
from app.recommendation.budget_scenarios import compute_budget_scenarios
from app.recommendation.inference import InferenceContext
from app.recommendation.numerics import to_rounded_intervals, translate_numerical_errors

POSTERIOR_SAMPLE_COUNT = 100  # S in the shapes below
MIN_REWARD_DENOMINATOR = 1e-12


@translate_numerical_errors()
def compare_with_current_budgets(batch: RecommendationBatch) -> list[RecommendedAllocation]:
    """Return each allocation with its current budgets, expected gain and budget scenarios."""
    reward_changes = _estimate_reward_changes(batch)
    scenario_sets = compute_budget_scenarios(batch.context, batch.allocations)
    return [
        _build_comparison(batch, campaign_index, reward_change, scenario_sets[campaign_index])
        for campaign_index, reward_change in enumerate(reward_changes)
    ]


def sample_relative_gains(
    context: InferenceContext,
    budgets: FloatArray,
    baseline_budgets: FloatArray,
    seeds: Sequence[int],
) -> FloatArray:
    """Return posterior samples (C, S) of the reward gain of `budgets` over `baseline_budgets`.

    Each gain is a fraction of the reward at `budgets`, because sampled curves omit weekday effects.

    Args:
        budgets: Shape (L,).
        baseline_budgets: Shape (L, 1), or (L, S) if the baseline is itself uncertain.
        seeds: One per campaign.
    """
    baseline_samples = np.broadcast_to(baseline_budgets, (len(budgets), POSTERIOR_SAMPLE_COUNT))
    gains = np.empty((len(seeds), POSTERIOR_SAMPLE_COUNT))
    for sample_index in range(POSTERIOR_SAMPLE_COUNT):
        curves = context.posterior.sample_response_curves(
            [seed + sample_index for seed in seeds], exploration=1.0
        )
        budget_pairs = np.column_stack([budgets, baseline_samples[:, sample_index]])
        reward, baseline_reward = context.history.sum_by_campaign(
            curves(slice(None), budget_pairs)
        ).T
        gains[:, sample_index] = (reward - baseline_reward) / np.maximum(
            np.abs(reward), MIN_REWARD_DENOMINATOR
        )
    return gains


def compute_credible_intervals(samples: FloatArray) -> list[Interval]:
    """Return the mean and central 80% interval of each row of `samples`."""
    low, high = np.quantile(samples, [0.1, 0.9], axis=1, keepdims=True)
    return to_rounded_intervals(PredictionIntervals(samples.mean(axis=1, keepdims=True), low, high))


def _estimate_reward_changes(batch: RecommendationBatch) -> list[Interval]:
    """Return each campaign's expected reward gain over its baseline budgets."""
    seeds = [request.seed for request in batch.context.requests]
    relative_gains = sample_relative_gains(
        batch.context, batch.recommended_budgets, batch.baseline_budgets[:, None], seeds
    )
    return compute_credible_intervals(
        relative_gains
        * np.abs([[allocation.expected_reward.mean] for allocation in batch.allocations])
    )


def _build_comparison(
    batch: RecommendationBatch,
    campaign_index: int,
    reward_change: Interval,
    scenario_set: BudgetScenarioSet,
) -> RecommendedAllocation:
    campaign = batch.context.requests[campaign_index].campaign
    allocation = batch.allocations[campaign_index]

    def get_current_budget(ad_line: AllocatedLine) -> Decimal:
        is_inactive = campaign.ad_lines_by_id[ad_line.id].platform_status is not None
        return Decimal(0) if is_inactive else ad_line.previous_budget or Decimal(0)

    ad_lines = tuple(
        RecommendedAdLine.from_parts(ad_line, current_budget=get_current_budget(ad_line))
        for ad_line in allocation.ad_lines
    )
    return RecommendedAllocation.from_parts(
        allocation,
        scenario_set,
        ad_lines=ad_lines,
        name=campaign.name,
        expected_change=reward_change,
    )
