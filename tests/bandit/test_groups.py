"""Allocation under group bounds, against brute force and a closed-form solution."""

from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from app.bandit.optimization.bounds import INFEASIBLE, GroupBounds, GroupPartition
from app.bandit.optimization.hard_constraints import GroupShareConstraints
from app.bandit.optimization.soft_constraints import resolve_hard_constraints
from app.bandit.optimization.solver import solve_allocation
from tests.bandit.factories import make_constraints

AD_LINE_COUNT, TOTAL_STEPS = 5, 6
ALL_ALLOCATIONS = np.array(
    [
        steps
        for steps in product(range(TOTAL_STEPS + 1), repeat=AD_LINE_COUNT)
        if sum(steps) <= TOTAL_STEPS
    ]
)


def sample_constraints(rng, attribute_count):
    """Return random constraints, and their membership mask of shape (groups, ad lines)."""
    attribute_values = rng.integers(0, 3, (attribute_count, AD_LINE_COUNT))
    membership = np.array([row == value for row in attribute_values for value in set(row[:2])])
    group_count = len(membership)
    group_min_steps = rng.integers(0, 4, group_count) * (rng.random(group_count) < 0.5)
    group_bounds = GroupBounds(
        GroupPartition.from_membership(membership),
        group_min_steps,
        group_min_steps + rng.integers(0, TOTAL_STEPS, group_count),
    )
    min_if_funded = rng.integers(1, 4, AD_LINE_COUNT) * (rng.random(AD_LINE_COUNT) < 0.3)
    min_steps = (rng.random(AD_LINE_COUNT) < 0.15).astype(int)
    max_steps = np.maximum(min_if_funded, 1) + rng.integers(0, TOTAL_STEPS, AD_LINE_COUNT)
    constraints = make_constraints(
        AD_LINE_COUNT,
        TOTAL_STEPS,
        min_steps=min_steps,
        max_steps=max_steps,
        min_if_funded=min_if_funded,
    )
    return replace(constraints, group_bounds=group_bounds), membership


def list_feasible_allocations(constraints, membership):
    steps, group_bounds = ALL_ALLOCATIONS, constraints.group_bounds
    totals = steps @ membership.T
    is_group_feasible = (group_bounds.min_steps <= totals) & (totals <= group_bounds.max_steps)
    is_within_bounds = (constraints.min_steps <= steps) & (steps <= constraints.max_steps)
    meets_min_if_funded = (steps == 0) | (constraints.min_if_funded <= steps)
    is_ad_line_feasible = is_within_bounds & meets_min_if_funded
    return steps[is_group_feasible.all(axis=1) & is_ad_line_feasible.all(axis=1)]


@pytest.mark.parametrize("attribute_count", [1, 2, 3])
def test_allocation_matches_brute_force_on_non_concave_curves(attribute_count):
    """Every step is on the grid, so the solver must find the exact optimum."""
    rng, solved_count = np.random.default_rng(attribute_count), 0
    for _ in range(250):
        constraints, membership = sample_constraints(rng, attribute_count)
        values = rng.normal(size=(AD_LINE_COUNT, 2 * TOTAL_STEPS + 1))
        feasible_allocations = list_feasible_allocations(constraints, membership)
        totals = feasible_allocations.sum(axis=1)
        effective_constraints = resolve_hard_constraints(constraints)
        assert effective_constraints.feasible_steps == totals.max(initial=INFEASIBLE)
        if not len(feasible_allocations):
            continue

        def evaluate_objective(steps, values=values):
            return np.take_along_axis(values, steps.astype(int), axis=1)

        candidates = feasible_allocations[totals == effective_constraints.feasible_steps]
        expected = candidates[evaluate_objective(candidates.T).sum(axis=0).argmax()]
        actual = solve_allocation(evaluate_objective, effective_constraints).steps
        assert actual.tolist() == expected.tolist()
        solved_count += 1
    assert solved_count > 50


@pytest.mark.parametrize("has_overlap", [False, True])
def test_coarse_grid_meets_group_shares_exactly_and_is_near_optimal(has_overlap):
    """On square-root curves, the optimum gives equal budgets to ad lines with equal rates."""
    membership = np.array([[1, 1, 0, 0], [0, 1, 1, 0]][: 1 + has_overlap], dtype=bool)
    min_shares = [Fraction("0.613"), Fraction("0.5")][: len(membership)]
    groups = GroupShareConstraints(
        GroupPartition.from_membership(membership), min_shares, [Fraction(1)] * len(membership)
    )
    ungrouped_constraints = make_constraints(4, 1_000_003, grid_size=400)
    constraints = replace(ungrouped_constraints, groups=groups).with_total(1_000_003)
    rates = np.array([[1.0], [1.0], [2.0], [2.0]])

    steps = solve_allocation(
        lambda steps: rates * np.sqrt(steps), resolve_hard_constraints(constraints)
    ).steps

    assert steps.sum() == 1_000_003
    assert steps[:2].sum() == 613_002
    assert steps / 1e6 == pytest.approx([0.3065, 0.3065, 0.1935, 0.1935], abs=0.004)
    assert not groups.find_violated_groups(steps, constraints.total_steps).any()
