"""The knapsack solver and the maximum feasible total, against brute force."""

from itertools import product

import numpy as np
import pytest

from app.bandit.optimization.bounds import INFEASIBLE, BudgetBounds
from app.bandit.optimization.knapsack import solve_multiple_choice_knapsack


@pytest.mark.parametrize("spend_all", [True, False])
def test_knapsack_matches_brute_force_on_non_concave_curves(spend_all):
    rng = np.random.default_rng(0)
    for _ in range(300):
        ad_line_count, capacity = rng.integers(1, 5), int(rng.integers(1, 7))
        values = rng.normal(size=(ad_line_count, capacity + 1))
        values[rng.random(values.shape) < 0.25] = -np.inf

        def score_levels(levels, values=values):
            """Return a sort key: the total of `levels` if `spend_all`, then the objective value."""
            return sum(levels) * spend_all, values[np.arange(len(values)), levels].sum()

        feasible_levels = [
            levels
            for levels in product(range(capacity + 1), repeat=ad_line_count)
            if sum(levels) <= capacity and score_levels(levels)[1] > -np.inf
        ]
        actual = solve_multiple_choice_knapsack(values, capacity, spend_all=spend_all)
        if feasible_levels:
            assert score_levels(actual) == pytest.approx(max(map(score_levels, feasible_levels)))
        else:
            assert (actual == -1).all()


def test_max_feasible_total_with_optional_ad_lines_matches_brute_force():
    rng = np.random.default_rng(1)
    for _ in range(500):
        low, total_steps = rng.integers(1, 30, 5), int(rng.integers(1, 90))
        bounds = BudgetBounds(low, low + rng.integers(0, 3, 5), rng.random(5) < 0.8)
        candidates = [
            bounds.with_funded_ad_lines(np.array(is_funded))
            for is_funded in product([False, True], repeat=5)
        ]
        feasible_totals = [
            min(candidate.high.sum(), total_steps)
            for candidate in candidates
            if candidate.low.sum() <= total_steps
        ]
        actual_total, is_funded = bounds.find_max_feasible_total(total_steps)
        assert actual_total == max(feasible_totals, default=INFEASIBLE)
        if actual_total != INFEASIBLE:
            funded_bounds = bounds.with_funded_ad_lines(is_funded)
            assert funded_bounds.low.sum() <= actual_total <= funded_bounds.high.sum()
