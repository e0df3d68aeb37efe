"""The `min_change` deadband, on known response curves."""

import numpy as np
import pytest

from app.bandit.optimization.planner import solve_daily_allocation
from tests.bandit.factories import make_allocation_state, make_constraints


def solve_steps(optimum, previous_budget, total_steps=None, **overrides):
    """Return the daily steps for square-root curves whose best shares are those of `optimum`."""
    total_steps, scales = total_steps or sum(previous_budget), np.sqrt(np.c_[optimum])
    constraints = make_constraints(
        len(previous_budget), total_steps, **{"min_change": 0.05} | overrides
    )
    state = make_allocation_state(previous_budget)
    solution = solve_daily_allocation(lambda budgets: scales * np.sqrt(budgets), constraints, state)
    return solution.steps


def test_changes_below_min_change_are_reverted():
    steps = solve_steps([310, 290, 400], previous_budget=[300, 300, 400])
    assert steps.tolist() == [300, 300, 400]


def test_large_changes_are_applied_while_small_change_is_reverted():
    steps = solve_steps([410, 198, 392], previous_budget=[300, 300, 400])
    assert steps[0] == pytest.approx(405, abs=2)
    assert steps[2] == 400


def test_tiny_ad_line_keeps_previous_budget_if_gain_is_negligible():
    assert solve_steps([4, 996], previous_budget=[3, 997]).tolist() == [3, 997]


@pytest.mark.parametrize("min_change", [0.0, 0.0001])
def test_zero_or_negligible_min_change_allows_every_change(min_change):
    steps = solve_steps([310, 290, 400], previous_budget=[300, 300, 400], min_change=min_change)
    assert steps.tolist() == [310, 290, 400]


def test_small_increase_in_total_changes_only_one_ad_line():
    steps = solve_steps([300, 300, 400], previous_budget=[300, 300, 400], total_steps=1010)
    assert steps.sum() == 1010
    assert (steps != [300, 300, 400]).sum() == 1


def test_max_steps_overrides_deadband():
    max_steps = [299, 1000, 1000]
    steps = solve_steps([300, 300, 400], previous_budget=[300, 300, 400], max_steps=max_steps)
    assert steps[0] == 299
    assert steps.sum() == 1000


def test_large_gain_justifies_small_change_in_another_ad_line():
    steps = solve_steps([600, 200, 200], previous_budget=[10, 495, 495])
    assert steps.tolist() in ([20, 485, 495], [20, 495, 485])


def test_changes_below_min_change_are_rare_at_constant_total():
    rng, change_count, small_change_count = np.random.default_rng(0), 0, 0
    for _ in range(200):
        previous_budget = rng.integers(20, 300, rng.integers(2, 9))
        optimum = previous_budget * rng.lognormal(0, 0.3, len(previous_budget))
        change = np.abs(solve_steps(optimum, previous_budget, min_change=0.1) - previous_budget)
        change_count += (change > 0).sum()
        small_change_count += ((change > 0) & (change < 0.1 * previous_budget - 1e-9)).sum()
    assert change_count > 400
    assert small_change_count < 0.01 * change_count
