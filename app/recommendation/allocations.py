"""Computation of allocations: inference, optimization and explanation for a batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.bandit.arrays import ALL_AD_LINES, FloatArray
from app.bandit.diagnostics import signals
from app.bandit.optimization.daily_budget import DailyOutcome
from app.bandit.optimization.solver import (
    AllocationSolution,
    find_binding_constraints,
    is_at_group_bound,
)
from app.bandit.preprocessing.ad_line_states import AdLineState
from app.bandit.preprocessing.allocation_state import AllocationState
from app.domain.allocation import AllocatedLine, Allocation
from app.domain.campaign_records import CampaignRecords
from app.domain.money import get_minor_unit, round_to_step
from app.domain.objective import OBJECTIVES
from app.recommendation import explanations
from app.recommendation.alerts import AlertDetector
from app.recommendation.allocation_request import AllocationRequest
from app.recommendation.goals.decisions import BudgetDecision, compute_budget_decisions
from app.recommendation.goals.progress import GoalProgress
from app.recommendation.inference import ActiveModel, InferenceContext, build_inference_context
from app.recommendation.numerics import (
    compute_ratio,
    to_rounded_intervals,
    translate_numerical_errors,
)

RECOMMENDED_COLUMN, BASELINE_COLUMN = 0, 1  # columns of the (L, 2) budgets and their predictions


@dataclass(frozen=True)
class RecommendationBatch:
    """The allocations of one batch, with the context and budget arrays behind them."""

    allocations: Sequence[Allocation]  # one per request, with `revision` unset
    context: InferenceContext
    recommended_budgets: FloatArray  # (L,)
    # (L,) the same total, divided among the active ad lines in their previous shares
    baseline_budgets: FloatArray


@translate_numerical_errors()
def compute_allocations(
    requests: Sequence[AllocationRequest], records: CampaignRecords, active_model: ActiveModel
) -> RecommendationBatch:
    """Return an allocation for each of `requests`, which form one batch with one objective.

    `records` must hold only these campaigns' data from before their requested dates.
    """
    context = build_inference_context(requests, records, active_model)
    builder = _AllocationBuilder(context, compute_budget_decisions(context))
    return RecommendationBatch(
        allocations=[builder.build_allocation(index) for index in range(len(requests))],
        context=context,
        recommended_budgets=builder.recommended_budgets,
        baseline_budgets=builder.baseline_budgets,
    )


class _AllocationBuilder:
    """Predicts a batch's recommended and baseline outcomes, and builds allocations from them."""

    def __init__(self, context: InferenceContext, decisions: Sequence[BudgetDecision]) -> None:
        self._context = context
        self._decisions = decisions
        solutions = [decision.solution for decision in decisions]
        self.recommended_budgets = np.concatenate([solution.budgets for solution in solutions])
        self.baseline_budgets = np.concatenate(
            list(map(_compute_baseline_budgets, solutions, context.allocation_states))
        )
        budgets = np.column_stack([self.recommended_budgets, self.baseline_budgets])
        prediction = context.posterior.predict(budgets)
        reward_gain = (
            prediction.ad_lines.mean[:, RECOMMENDED_COLUMN]
            - prediction.ad_lines.mean[:, BASELINE_COLUMN]
        )
        self._marginal_returns = signals.compute_marginal_returns(
            context.history, self.recommended_budgets - self.baseline_budgets, reward_gain
        )
        self._recent_metrics = signals.sum_recent_metrics(context.history)
        self._alert_detector = AlertDetector(context)
        spend = context.posterior.spend_forecast.predict_spend(ALL_AD_LINES, budgets)
        self._expected_spend = spend[:, RECOMMENDED_COLUMN]
        self._is_overperforming = signals.detect_overperformance(
            self._recent_metrics,
            prediction.ad_lines.mean[:, BASELINE_COLUMN],
            spend[:, BASELINE_COLUMN],
        )
        self._campaign_reward_means = prediction.campaigns.mean[:, RECOMMENDED_COLUMN]
        self._ad_line_reward_intervals = to_rounded_intervals(
            prediction.ad_lines, RECOMMENDED_COLUMN
        )
        self._campaign_reward_intervals = to_rounded_intervals(
            prediction.campaigns, RECOMMENDED_COLUMN
        )

    def build_allocation(self, campaign_index: int) -> Allocation:
        """Return one campaign's allocation, with its reasons, notes and alerts."""
        context, decision = self._context, self._decisions[campaign_index]
        request, solution = context.requests[campaign_index], decision.solution
        campaign = request.campaign
        ad_line_slice = context.history.get_ad_line_slice(campaign_index)
        recent_metrics = self._recent_metrics
        progress = GoalProgress(
            request=request,
            allocation_state=context.allocation_states[campaign_index],
            decision=decision,
            expected_totals=DailyOutcome(
                float(self._expected_spend[ad_line_slice].sum()),
                self._campaign_reward_means.item(campaign_index),
            ),
            recent_totals=DailyOutcome(
                float(recent_metrics.matured_spend[ad_line_slice].sum()),
                float(recent_metrics.reward[ad_line_slice].sum()),
            ),
        )
        allocated_by_id = self._build_allocated_ad_lines(campaign_index)
        return Allocation(
            campaign_id=campaign.id,
            date=request.date,
            currency=campaign.currency,
            daily_budget=decision.daily_budget,
            unallocated=decision.daily_budget
            - solution.allocated_step_count * campaign.effective_budget_step,
            notes=explanations.build_notes(context, campaign_index, progress),
            alerts=self._alert_detector.detect_alerts(campaign_index, progress),
            pacing=decision.pacing,
            expected_reward=self._campaign_reward_intervals[campaign_index],
            ad_lines=tuple(allocated_by_id[ad_line.id] for ad_line in campaign.ad_lines),
            model_version=self._context.active_model.version,
            revision=None,
        )

    def _build_allocated_ad_lines(self, campaign_index: int) -> dict[str, AllocatedLine]:
        """Return the budget, reason and forecast of each of a campaign's ad lines, by id."""
        context, solution = self._context, self._decisions[campaign_index].solution
        request = context.requests[campaign_index]
        previous_budgets = context.allocation_states[campaign_index].previous_budget
        campaign = request.campaign
        ad_line_slice = context.history.get_ad_line_slice(campaign_index)
        budget_step = campaign.effective_budget_step
        is_monetary = OBJECTIVES[campaign.objective].is_monetary
        limits = find_binding_constraints(solution, context.ad_line_states.state[ad_line_slice])
        if not campaign.is_scheduled_on(request.date):
            limits = ["dates"] * len(limits)
        has_binding_group = bool(is_at_group_bound(solution).any())
        has_campaign_budget = self._decisions[campaign_index].daily_budget > 0
        allocated_by_id = {}
        # `local_index` indexes the campaign's (K,) arrays, and `batch_index` the (L,) arrays.
        for local_index, (ad_line_id, ad_line) in enumerate(campaign.ad_lines_by_id.items()):
            batch_index = ad_line_slice.start + local_index
            budget = solution.steps.item(local_index) * budget_step
            previous_budget = (
                None
                if previous_budgets is None
                else round_to_step(previous_budgets.item(local_index), budget_step)
            )
            factors = explanations.BudgetChangeFactors(
                budget=float(budget),
                previous_budget=None if previous_budget is None else float(previous_budget),
                baseline_budget=self.baseline_budgets.item(batch_index),
                marginal_return=self._marginal_returns.ad_line_return.item(batch_index),
                alternative_marginal_return=self._marginal_returns.counterpart_return.item(
                    batch_index
                ),
                limited_by=limits[local_index],
                state=AdLineState(context.ad_line_states.state.item(batch_index)),
                spend_cap=context.posterior.spend_forecast.spend_cap.item(batch_index),
                has_exploration_floor=solution.constraints.has_exploration_floor.item(local_index),
                has_learning_phase_floor=solution.is_at_learning_floor.item(local_index),
                is_overperforming=self._is_overperforming.item(batch_index),
                has_response_curve=context.active_model.settings.line_effects == "smooth",
                is_within_deadband=solution.is_adjusted_by_deadband.item(local_index),
                has_binding_group=has_binding_group,
                has_campaign_budget=has_campaign_budget,
                is_control_arm=request.control_arm is not None,
                platform_status=None if ad_line.paused else ad_line.platform_status,
            )
            recent_reward = self._recent_metrics.reward.item(batch_index)
            recent_spend = self._recent_metrics.matured_spend.item(batch_index)
            allocated_by_id[ad_line_id] = AllocatedLine(
                id=ad_line_id,
                name=ad_line.name,
                budget=budget,
                previous_budget=previous_budget,
                limited_by=factors.limited_by,
                reason=explanations.explain_budget(factors, campaign),
                expected_reward=self._ad_line_reward_intervals[batch_index],
                expected_spend=round_to_step(
                    self._expected_spend.item(batch_index), get_minor_unit(campaign.currency)
                ),
                cost_per_result=None if is_monetary else compute_ratio(recent_spend, recent_reward),
                return_on_spend=compute_ratio(recent_reward, recent_spend) if is_monetary else None,
            )
        return allocated_by_id


def _compute_baseline_budgets(
    solution: AllocationSolution, allocation_state: AllocationState
) -> FloatArray:
    """Return the budgets (K,) that divide the solution's total in the previous shares.

    Frozen and inactive ad lines keep their budgets from `solution`.
    """
    if allocation_state.previous_budget is None:
        return solution.budgets
    is_free = ~(solution.constraints.hard_constraints.is_paused | solution.constraints.is_frozen)
    previous_total = allocation_state.previous_budget @ is_free
    if not previous_total:
        return solution.budgets
    return np.where(
        is_free,
        allocation_state.previous_budget * (solution.budgets @ is_free / previous_total),
        solution.budgets,
    )
