"""Choice of the day's total budget, and its allocation, under a period budget or a target.

On the efficient frontier, the solver finds the lowest shadow price at which the remaining days
spend at most the remaining budget, with each day capped where it would miss the target. The
knapsack then allocates today's total. The frontier ignores groups and soft constraints, so it is
calibrated to that allocation's expected spend and reward, and the two steps repeat until the total
converges.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import TINY, FloatArray, IntArray
from app.bandit.optimization.frontier import (
    DayMultipliers,
    EfficientFrontier,
    ExpectedResponse,
    compute_efficient_frontier,
)
from app.bandit.optimization.hard_constraints import HardConstraints
from app.bandit.optimization.soft_constraints import STEP_TOLERANCE
from app.bandit.optimization.solver import (
    AllocationSolution,
    CampaignResponseFunction,
    build_empty_solution,
)

MAX_ITERATIONS = 5
CONVERGENCE_TOLERANCE = 0.01  # relative change in the total between iterations
# Totals within this relative distance of each other have nearly the same optimal shares.
WARM_START_TOLERANCE = 0.15

AllocationSolver = Callable[[CampaignResponseFunction, HardConstraints], AllocationSolution]


class PlanningHorizon(NamedTuple):
    """The remaining days, grouped into day types. The first type is today's."""

    day_counts: IntArray  # (D,)
    multipliers: DayMultipliers
    min_daily_budget: FloatArray  # (D,) yields to the target and to the remaining budget
    max_daily_budget: FloatArray  # (D,)
    taper_fraction: FloatArray  # (D,) scales the total that the shadow price gives the day


class DailyOutcome(NamedTuple):
    """A campaign's spend and reward for one day."""

    spend: float
    reward: float

    def is_above_cost(self, target_cost: float) -> bool:
        """Return whether the spend per unit of reward exceeds `target_cost`."""
        return self.spend > target_cost * self.reward


@dataclass(frozen=True)
class DailyBudgetProblem:
    """The pacing and target constraints on the daily totals, in currency units."""

    horizon: PlanningHorizon
    baseline_daily_budget: float  # sets the scale of the budget and price grids
    remaining_budget: float = np.inf  # for the whole horizon
    max_safe_spend: float = np.inf  # cap on today's expected spend, with a margin for overspend
    target_cost: float | None = None  # maximum average spend per unit of reward
    min_exploration_budget: float = 0.0  # the target cannot lower a day's total below this
    max_ramp_up_budget: float = np.inf  # cap on a day's total under a target
    # If set, no allocation is assumed to earn more than this outcome's reward at its spend.
    recent_outcome: DailyOutcome | None = None


class DailyBudgetEstimate(NamedTuple):
    """Today's total according to the frontier, with related amounts in currency units."""

    daily_budget: float
    budget_without_target: float  # today's total if there were no target
    max_budget_on_target: float  # the highest total that meets the target today
    shadow_price: float  # reward per unit of effective cost
    projected_spend: float  # expected spend over the whole horizon
    committed_spend: float  # expected spend over the horizon if each day gets only its minimum


class DailyBudgetSolution(NamedTuple):
    """Today's allocation, and the estimate that determined its total."""

    solution: AllocationSolution
    estimate: DailyBudgetEstimate


class _PacedBudget(NamedTuple):
    """The fields of `DailyBudgetEstimate` that pacing alone determines."""

    daily_budget: float
    shadow_price: float
    projected_spend: float
    committed_spend: float


def solve_daily_budget(
    problem: DailyBudgetProblem,
    response: ExpectedResponse,
    sampled_reward: CampaignResponseFunction,
    constraints: HardConstraints,
    solver: AllocationSolver,
) -> DailyBudgetSolution:
    """Choose today's total and allocate it with `solver`.

    The total is based on the posterior mean `response`, and its allocation on `sampled_reward`.
    """
    frontier = compute_efficient_frontier(
        response,
        constraints,
        problem.horizon.multipliers,
        problem.baseline_daily_budget,
        float(problem.horizon.max_daily_budget.max()),
    )
    estimate = _estimate_daily_budget(problem, frontier, constraints)
    net_reward = _build_net_reward_function(
        sampled_reward,
        response,
        estimate.shadow_price,
        problem.baseline_daily_budget / len(constraints.min_steps),
        constraints,
    )
    # The latest solution that the knapsack computed, without a warm start.
    reference_solution: AllocationSolution | None = None
    for remaining_iterations in reversed(range(MAX_ITERATIONS)):
        total_steps = math.floor(estimate.daily_budget / constraints.budget_step + STEP_TOLERANCE)
        if not total_steps:
            return DailyBudgetSolution(build_empty_solution(constraints), estimate)
        shares = _get_warm_start_shares(reference_solution, total_steps)
        solution = solver(
            net_reward,
            replace(constraints, spend_all=True, warm_start_shares=shares).with_total(total_steps),
        )
        reference_solution = solution if shares is None else reference_solution
        next_estimate = _estimate_daily_budget(
            problem, _calibrate_frontier(frontier, response, solution), constraints
        )
        if (
            not remaining_iterations
            or abs(next_estimate.daily_budget - estimate.daily_budget)
            <= CONVERGENCE_TOLERANCE * estimate.daily_budget
        ):
            break
        estimate = next_estimate
    return DailyBudgetSolution(
        solution,
        next_estimate._replace(
            daily_budget=estimate.daily_budget, budget_without_target=estimate.budget_without_target
        ),
    )


def _get_warm_start_shares(
    solution: AllocationSolution | None, total_steps: int
) -> FloatArray | None:
    """Return the optimal shares (K,) of `solution` if its total is near `total_steps`, or None."""
    if (
        solution is None
        or abs(total_steps - solution.allocated_step_count)
        > WARM_START_TOLERANCE * solution.allocated_step_count
    ):
        return None
    return solution.optimal_steps / solution.allocated_step_count


def _estimate_daily_budget(
    problem: DailyBudgetProblem, frontier: EfficientFrontier, constraints: HardConstraints
) -> DailyBudgetEstimate:
    """Return today's total according to `frontier`, both with and without the target."""
    horizon, frontier = problem.horizon, _cap_frontier_reward(problem.recent_outcome, frontier)
    floors = frontier.daily_budget[:, 0].copy()
    min_total, max_total = (
        constraints.budget_step * steps for steps in constraints.compute_total_range()
    )
    floors[0] = max(floors[0], min_total)
    daily_budgets = (
        np.maximum(frontier.daily_budget, horizon.min_daily_budget[:, None])
        * horizon.taper_fraction[:, None]
    )
    daily_budgets = np.minimum(
        np.maximum(np.minimum(daily_budgets, max_total), floors[:, None]),
        horizon.max_daily_budget[:, None],
    )
    daily_budgets = np.minimum(daily_budgets, frontier.daily_budget[:, -1:])
    without_target = _solve_pacing(problem, frontier, daily_budgets)
    if problem.target_cost is None:
        return DailyBudgetEstimate(
            budget_without_target=without_target.daily_budget,
            max_budget_on_target=np.inf,
            **without_target._asdict(),
        )

    max_budgets_on_target = frontier.find_max_budget_at_cost(problem.target_cost)
    caps = np.maximum(
        np.minimum(max_budgets_on_target, problem.max_ramp_up_budget),
        np.maximum(floors, problem.min_exploration_budget),
    )
    with_target = _solve_pacing(problem, frontier, np.minimum(daily_budgets, caps[:, None]))
    budget_without_target = max(with_target.daily_budget, without_target.daily_budget)
    return DailyBudgetEstimate(
        budget_without_target=budget_without_target,
        max_budget_on_target=max_budgets_on_target.item(0),
        **with_target._asdict(),
    )


def _cap_frontier_reward(
    recent_outcome: DailyOutcome | None, frontier: EfficientFrontier
) -> EfficientFrontier:
    """Scale rewards down so that `frontier` predicts at most `recent_outcome` at its spend."""
    if recent_outcome is None:
        return frontier
    predicted_reward = float(np.interp(recent_outcome.spend, frontier.spend[0], frontier.reward[0]))
    return (
        frontier.with_multipliers(1.0, min(recent_outcome.reward / predicted_reward, 1.0))
        if predicted_reward > 0
        else frontier
    )


def _solve_pacing(
    problem: DailyBudgetProblem, frontier: EfficientFrontier, daily_budgets: FloatArray
) -> _PacedBudget:
    """Return today's total at the price at which the horizon spends the remaining budget.

    `daily_budgets` (D, Q) has each day type's total at each shadow price.
    """
    daily_spend = frontier.interpolate_table(frontier.spend, daily_budgets)
    horizon_spend = problem.horizon.day_counts @ daily_spend
    today_budget = float(np.interp(problem.remaining_budget, horizon_spend, daily_budgets[0]))
    # If even the daily minimums overspend, scale down, but not below the ad lines' minimums.
    if horizon_spend[0] > problem.remaining_budget:
        today_budget = max(
            today_budget * problem.remaining_budget / horizon_spend.item(0),
            min(today_budget, frontier.daily_budget.item(0, 0)),
        )
    max_safe_budget = np.interp(
        problem.max_safe_spend,
        frontier.spend[0],
        frontier.daily_budget[0],
        left=problem.max_safe_spend,
    )
    today_budget = min(today_budget, problem.remaining_budget, float(max_safe_budget))

    # The shadow price applies to spend, so it is 0 if the cap on the budget binds instead.
    is_budget_capped = today_budget >= problem.horizon.max_daily_budget[0]
    shadow_price = (
        0.0
        if is_budget_capped
        else np.interp(today_budget, frontier.daily_budget[0], frontier.shadow_prices)
    )
    today_spend = np.interp(
        today_budget, np.append(0.0, daily_budgets[0]), np.append(0.0, daily_spend[0])
    )
    max_horizon_spend = float(today_spend + horizon_spend[-1] - daily_spend[0, -1])
    return _PacedBudget(
        today_budget,
        float(shadow_price),
        min(max_horizon_spend, problem.remaining_budget),
        horizon_spend.item(0),
    )


def _build_net_reward_function(
    sampled_reward: CampaignResponseFunction,
    response: ExpectedResponse,
    shadow_price: float,
    even_share: float,
    constraints: HardConstraints,
) -> CampaignResponseFunction:
    """Return `sampled_reward` minus the effective cost at `shadow_price`.

    Samples omit the day effect that all ad lines share, so the price is rescaled to their units.
    """
    even_budgets = np.full((len(constraints.min_steps), 1), even_share)
    scale = np.abs(sampled_reward(even_budgets)).sum() / (
        np.abs(response.predict_reward(even_budgets)).sum() + TINY
    )
    return lambda budgets: (
        sampled_reward(budgets) - scale * shadow_price * response.compute_effective_cost(budgets)
    )


def _calibrate_frontier(
    frontier: EfficientFrontier, response: ExpectedResponse, solution: AllocationSolution
) -> EfficientFrontier:
    """Scale `frontier` to match the expected spend and reward of `solution` at the same total."""
    total = (
        solution.constraints.hard_constraints.total_steps
        * solution.constraints.hard_constraints.budget_step
    )
    budgets = solution.budgets[:, None]

    def compute_multiplier(predict: CampaignResponseFunction, table: FloatArray) -> float:
        on_frontier = frontier.interpolate_table(table, np.full((len(table), 1), total)).item(0)
        return max(float(predict(budgets).sum()) / on_frontier, TINY) if on_frontier > 0 else 1.0

    return frontier.with_multipliers(
        spend_multiplier=compute_multiplier(response.predict_spend, frontier.spend),
        reward_multiplier=compute_multiplier(response.predict_reward, frontier.reward),
    )
