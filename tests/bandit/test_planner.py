"""Soft constraints and rounding repair, on known response curves."""

import numpy as np
import pytest

from app.bandit.optimization.planner import solve_daily_allocation, solve_fixed_share_allocation
from tests.bandit.factories import UNBOUNDED_STEPS, make_allocation_state, make_constraints


def solve_with_linear_rewards(rates, constraints, previous_budget):
    """Return the daily solution when each ad line's reward is its rate times its budget."""
    return solve_daily_allocation(
        lambda budgets: np.array(rates)[:, None] * budgets,
        constraints,
        make_allocation_state(previous_budget),
    )


@pytest.mark.parametrize(("is_third_paused", "exploration_floor"), [(False, 34), (True, 51)])
def test_cold_start_ad_line_gets_tenth_of_even_share(is_third_paused, exploration_floor):
    """The floor is a tenth of an even share among active ad lines, rounded down, plus one step."""
    constraints = make_constraints(3, 1000, is_paused=[False, False, is_third_paused])
    solution = solve_with_linear_rewards([5, 0, 5], constraints, previous_budget=[900, 0, 100])
    assert solution.steps[1] == exploration_floor


def test_small_ad_line_may_change_by_half_of_even_share():
    constraints = make_constraints(2, 1000)
    solution = solve_with_linear_rewards([5, 1], constraints, previous_budget=[700, 300])
    assert solution.steps.tolist() == [950, 50]


def test_change_limit_without_spend_all_is_relative_to_daily_budget():
    """Each ad line may rise by half of an even share of 1000, not of the 200 allocated before."""
    constraints = make_constraints(2, 1000, spend_all=False)
    solution = solve_with_linear_rewards([5, 5], constraints, previous_budget=[100, 100])
    assert solution.steps.tolist() == [350, 350]


def test_change_limit_is_relaxed_only_as_far_as_needed():
    """The change limit caps both active ad lines at 416, which would leave 168 unallocated."""
    constraints = make_constraints(3, 1000, is_paused=[False, False, True], max_daily_change=1 / 3)
    solution = solve_with_linear_rewards([5, 1, 1], constraints, previous_budget=[250, 250, 500])
    assert solution.steps.tolist() == [500, 500, 0]
    assert solution.constraints.is_relaxed


def test_grid_remainder_goes_to_highest_marginal_reward():
    max_steps = [47, UNBOUNDED_STEPS, UNBOUNDED_STEPS]
    constraints = make_constraints(3, 100, grid_size=10, max_steps=max_steps, max_daily_change=None)
    solution = solve_with_linear_rewards([9, 1, 5], constraints, previous_budget=[30, 30, 40])
    assert solution.steps.tolist() == [47, 0, 53]


def test_fixed_shares_redistribute_paused_budget_proportionally():
    constraints = make_constraints(3, 1000, is_paused=[False, False, True])
    solution = solve_fixed_share_allocation(np.array([10.0, 40, 50]), constraints)
    assert solution.steps.tolist() == [200, 800, 0]
