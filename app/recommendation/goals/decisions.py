"""Each campaign's daily budget and its allocation, for one Thompson sample of the response curves.

A fixed daily budget is allocated directly. With a target or a period budget, the daily budget is
solved for as a `DailyBudgetProblem`. Targets are added to it here, and period budgets in `pacing`.
"""

import math
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial

import numpy as np

from app.bandit.optimization.daily_budget import (
    DailyBudgetEstimate,
    DailyBudgetProblem,
    DailyOutcome,
    PlanningHorizon,
    solve_daily_budget,
)
from app.bandit.optimization.frontier import DayMultipliers, ExpectedResponse
from app.bandit.optimization.hard_constraints import HardConstraints
from app.bandit.optimization.planner import solve_daily_allocation, solve_fixed_share_allocation
from app.bandit.optimization.soft_constraints import STEP_TOLERANCE
from app.bandit.optimization.solver import AllocationSolution, CampaignResponseFunction
from app.domain.allocation import Pacing
from app.domain.goals import DateRange, PeriodBudget
from app.domain.money import get_minor_unit, round_to_step
from app.domain.observations import DAYS_PER_WEEK, RECENT_DAYS
from app.recommendation import event_calendar
from app.recommendation.goals.pacing import PeriodBudgetPacer, PeriodSpend, estimate_period_spend
from app.recommendation.inference import InferenceContext

# A campaign that misses its target still gets these fractions of its highest recent daily total:
# the initial one until it is established.
EXPLORATION_BUDGET_FRACTION, INITIAL_EXPLORATION_BUDGET_FRACTION = 0.1, 0.5
# Of the highest daily total in the window. Without it, a missed target would decay the total to 0.
MIN_EXPLORATION_BUDGET_FRACTION = 0.02
# Relative to last week's mean total. The total is about three times as sensitive as the forecast,
# so this stops one outlying day from moving it far.
MAX_WEEKLY_GROWTH_FACTOR = 1.5
OBSERVED_RETURN_WINDOW_DAYS = 2 * DAYS_PER_WEEK
COLD_START_BUDGET_FRACTION = 0.25  # of the daily budget, until a campaign with a target has spend


@dataclass(frozen=True)
class BudgetDecision:
    """A campaign's daily budget and its allocation, with the data that explain them."""

    solution: AllocationSolution
    daily_budget: Decimal  # may include an unallocated amount
    # Set if the daily budget was solved for, under a target or a period budget.
    problem: DailyBudgetProblem | None = None
    estimate: DailyBudgetEstimate | None = None
    # Set only under a period budget.
    period_spend: PeriodSpend | None = None
    pacing: Pacing | None = None


def compute_budget_decisions(context: InferenceContext) -> list[BudgetDecision]:
    """Sample response curves once, and return the decision for each campaign in `context`."""
    seeds = [request.seed for request in context.requests]
    curves = context.posterior.sample_response_curves(
        seeds, context.active_model.settings.exploration
    )
    return [
        _CampaignBudgetSolver(
            context,
            campaign_index,
            partial(curves, context.history.get_ad_line_slice(campaign_index)),
        ).compute_decision()
        for campaign_index in range(len(seeds))
    ]


def build_expected_response(context: InferenceContext, campaign_index: int) -> ExpectedResponse:
    """Return one campaign's posterior-mean reward and spend, as functions of its budgets."""
    posterior, ad_line_slice = context.posterior, context.history.get_ad_line_slice(campaign_index)
    has_target = context.requests[campaign_index].campaign.target is not None
    # A cost per result needs the same spend forecast that the expected reward assumes. Otherwise
    # only confirmed spend caps count, because relying on a possible one risks overspending.
    spend_forecast = (
        posterior.spend_forecast if has_target else posterior.spend_forecast.confirmed_cap_forecast
    )
    return ExpectedResponse(
        partial(posterior.predict_mean, ad_line_slice),
        partial(spend_forecast.predict_spend, ad_line_slice),
    )


def build_single_day_problem(
    context: InferenceContext, campaign_index: int, max_budget: float
) -> DailyBudgetProblem:
    """Return a problem that covers only the requested date, with a total of up to `max_budget`."""
    ad_line_slice = context.history.get_ad_line_slice(campaign_index)
    multipliers = ~context.ad_line_states.is_inactive[None, ad_line_slice] * 1.0
    horizon = PlanningHorizon(
        np.ones(1, np.int64),
        DayMultipliers(multipliers, multipliers),
        np.zeros(1),
        np.array([max_budget]),
        np.ones(1),
    )
    return DailyBudgetProblem(
        horizon, baseline_daily_budget=context.history.daily_budget.item(campaign_index)
    )


def with_target_cost(
    problem: DailyBudgetProblem, context: InferenceContext, campaign_index: int, target_cost: float
) -> DailyBudgetProblem:
    """Return `problem` with `target_cost`, the maximum average cost per unit of reward.

    With independent line effects, unobserved arms all look average, so the best allocation's
    expected reward is too high. An established campaign's is capped by its recent observed return.
    """
    if (
        context.active_model.settings.line_effects == "smooth"
        or not context.allocation_states[campaign_index].is_established
    ):
        return replace(problem, target_cost=target_cost)
    request, history = context.requests[campaign_index], context.preprocessed.training_history
    window = np.s_[history.get_ad_line_slice(campaign_index), -OBSERVED_RETURN_WINDOW_DAYS:]
    is_informative = history.is_informative[window]
    if not is_informative.any():
        return replace(problem, target_cost=target_cost)
    spend = np.where(is_informative, history.spend[window], 0.0)
    multipliers = event_calendar.build_promotion_multipliers_for_date(
        request.campaign, request.date
    )
    reward = (multipliers * history.reward[window])[is_informative].sum()
    reward_per_spend = float(reward / (spend * history.maturity_ratio[window]).sum())
    daily_spend = float(spend.sum() / is_informative.any(axis=0).sum())
    return replace(
        problem,
        target_cost=target_cost,
        recent_outcome=DailyOutcome(daily_spend, daily_spend * reward_per_spend),
    )


def with_campaign_target(
    problem: DailyBudgetProblem, context: InferenceContext, campaign_index: int
) -> DailyBudgetProblem:
    """Return `problem` with the campaign's target, if any, and its exploration and ramp limits."""
    request, history = context.requests[campaign_index], context.history
    campaign = request.campaign
    if campaign.target is None:
        return problem
    problem = with_target_cost(
        problem, context, campaign_index, campaign.target.max_cost_per_result
    )
    daily_totals = np.nansum(
        history.budget_or_spend[history.get_ad_line_slice(campaign_index)], axis=0
    )
    budget = float(campaign.get_daily_budget(request.date) or campaign.baseline_daily_budget)
    if not (history.spend[history.get_ad_line_slice(campaign_index)] > 0).any():
        initial_budget = max(
            COLD_START_BUDGET_FRACTION * budget, float(campaign.effective_budget_step)
        )
        return replace(
            problem, min_exploration_budget=initial_budget, max_ramp_up_budget=initial_budget
        )
    daily_totals = daily_totals[daily_totals > 0]
    recent_peak = float(daily_totals[-RECENT_DAYS:].max())
    ramp_up_limit = MAX_WEEKLY_GROWTH_FACTOR * float(daily_totals[-DAYS_PER_WEEK:].mean())
    exploration_fraction = (
        EXPLORATION_BUDGET_FRACTION
        if context.allocation_states[campaign_index].is_established
        else INITIAL_EXPLORATION_BUDGET_FRACTION
    )
    exploration_budget = max(
        exploration_fraction * min(recent_peak, budget),
        MIN_EXPLORATION_BUDGET_FRACTION * min(float(daily_totals.max()), budget),
    )
    promotion_multiplier = float(
        event_calendar.build_promotion_multipliers_for_date(campaign, request.date).max(initial=1.0)
    )
    return replace(
        problem,
        min_exploration_budget=max(exploration_budget, float(campaign.effective_budget_step)),
        max_ramp_up_budget=(
            np.inf if campaign.max_daily_change is None else promotion_multiplier * ramp_up_limit
        ),
    )


class _CampaignBudgetSolver:
    """Computes one campaign's `BudgetDecision` from its sampled response curves."""

    def __init__(
        self,
        context: InferenceContext,
        campaign_index: int,
        sampled_reward_function: CampaignResponseFunction,
    ) -> None:
        self._context = context
        self._campaign_index = campaign_index
        self._sampled_reward_function = sampled_reward_function
        self._request = context.requests[campaign_index]
        self._constraints = context.build_hard_constraints(campaign_index)
        self._campaign = self._request.campaign

    def compute_decision(self) -> BudgetDecision:
        """Return the decision under the campaign's period budget, target or fixed daily budget."""
        campaign, date = self._campaign, self._request.date
        period = campaign.get_pacing_period(date)
        if campaign.period_budget and period:
            return self._compute_paced_decision(campaign.period_budget, period)
        budget = campaign.get_daily_budget(date) or Decimal(0)
        if campaign.target is None or self._constraints.is_paused.all():
            return BudgetDecision(
                self._allocate_budget(self._sampled_reward_function, self._constraints), budget
            )
        problem = build_single_day_problem(self._context, self._campaign_index, float(budget))
        solution, problem, estimate = self._solve_with_target(problem)
        return BudgetDecision(solution, budget, problem, estimate)

    def _compute_paced_decision(self, budget: PeriodBudget, period: DateRange) -> BudgetDecision:
        period_spend = estimate_period_spend(self._context, self._campaign_index, period)
        problem = PeriodBudgetPacer(
            self._context, self._campaign_index, period, float(budget.amount), period_spend
        ).build_problem()
        solution, problem, estimate = self._solve_with_target(problem)
        total_steps = max(
            math.floor(
                estimate.budget_without_target / self._constraints.budget_step + STEP_TOLERANCE
            ),
            solution.allocated_step_count,
        )
        unit = min(get_minor_unit(self._campaign.currency), self._campaign.effective_budget_step)
        spend_to_date = round_to_step(period_spend.reported + period_spend.pending, unit)
        pacing = Pacing(
            period=budget.period,
            start_date=period.first_date,
            end_date=period.last_date,
            amount=budget.amount,
            spent=spend_to_date,
            pending=round_to_step(period_spend.pending, unit),
            remaining=max(budget.amount - spend_to_date, Decimal(0)),
            projected=spend_to_date + round_to_step(estimate.projected_spend, unit),
        )
        return BudgetDecision(
            solution,
            total_steps * self._campaign.effective_budget_step,
            problem,
            estimate,
            period_spend,
            pacing,
        )

    def _solve_with_target(
        self, problem: DailyBudgetProblem
    ) -> tuple[AllocationSolution, DailyBudgetProblem, DailyBudgetEstimate]:
        """Add the campaign's target, if any, to `problem` and solve it; return that problem too."""
        problem = with_campaign_target(problem, self._context, self._campaign_index)
        expected_response = build_expected_response(self._context, self._campaign_index)
        solution, estimate = solve_daily_budget(
            problem,
            expected_response,
            self._sampled_reward_function,
            self._constraints,
            self._allocate_budget,
        )
        return solution, problem, estimate

    def _allocate_budget(
        self, reward_function: CampaignResponseFunction, constraints: HardConstraints
    ) -> AllocationSolution:
        """Allocate in fixed shares for an experiment's control, and optimize otherwise."""
        control_shares = self._request.get_control_shares()
        if control_shares is not None:
            return solve_fixed_share_allocation(control_shares, constraints)
        return solve_daily_allocation(
            reward_function, constraints, self._context.allocation_states[self._campaign_index]
        )
