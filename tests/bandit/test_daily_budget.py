"""The daily total under a period budget or a target, against closed-form solutions."""

import numpy as np
import pytest

from app.bandit.optimization.daily_budget import (
    DailyBudgetProblem,
    PlanningHorizon,
    solve_daily_budget,
)
from app.bandit.optimization.frontier import DayMultipliers, ExpectedResponse
from app.bandit.optimization.planner import solve_steady_state_allocation
from tests.bandit.factories import make_constraints

# An ad line with scale s and budget b has the reward s * sqrt(b), times its day's multiplier. At a
# shadow price p its best budget is (s / 2p)^2, so daily totals are proportional to the squared
# multipliers. A total T has the reward sqrt(T * sum of s^2), and here the sum of s^2 is 14.
SCALES = np.array([[3.0], [2.0], [1.0]])
EXPECTED_RESPONSE = ExpectedResponse(
    lambda budgets: SCALES * np.sqrt(budgets), predict_spend=lambda budgets: budgets
)


def solve_first_day(reward_multipliers, day_counts, **goals):
    """Return today's solution. Both lists have one entry per day type, and today's is the first."""
    multipliers = np.outer(reward_multipliers, np.ones(3))
    ones = np.ones(len(multipliers))
    horizon = PlanningHorizon(
        day_counts=np.array(day_counts),
        multipliers=DayMultipliers(reward=multipliers, spend=np.ones_like(multipliers)),
        min_daily_budget=0 * ones,
        max_daily_budget=1e5 * ones,
        taper_fraction=ones,
    )
    constraints = make_constraints(3, 10_000, grid_size=400)
    return solve_daily_budget(
        DailyBudgetProblem(horizon, baseline_daily_budget=1e4, **goals),
        EXPECTED_RESPONSE,
        EXPECTED_RESPONSE.predict_reward,
        constraints,
        solve_steady_state_allocation,
    ).solution


@pytest.mark.parametrize("later_multiplier", [0.6, 1.0, 1.25, 2.0])
def test_period_budget_is_divided_among_days_at_one_shadow_price(later_multiplier):
    solution = solve_first_day([1, later_multiplier], day_counts=[5, 3], remaining_budget=1e5)
    expected_total = 1e5 / (5 + 3 * later_multiplier**2)
    assert solution.allocated_step_count == pytest.approx(expected_total, rel=0.02)
    shares = solution.steps / solution.allocated_step_count
    assert shares == pytest.approx([9 / 14, 4 / 14, 1 / 14], abs=0.003)


@pytest.mark.parametrize("target_cost", [10.0, 25.0, 60.0])
def test_target_limits_average_cost_not_marginal_cost(target_cost):
    solution = solve_first_day([1], day_counts=[1], target_cost=target_cost)
    assert solution.allocated_step_count == pytest.approx(14 * target_cost**2, rel=0.02)


def test_budget_withheld_from_low_reward_days_is_used_up_to_target():
    """Today reaches the target at a total of 14 * 30^2 = 12600."""
    solution = solve_first_day([1, 0.5], day_counts=[1, 4], target_cost=30.0, remaining_budget=1e5)
    assert solution.allocated_step_count == pytest.approx(12600, rel=0.02)
