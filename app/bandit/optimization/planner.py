"""Entry points that allocate one campaign's total: daily, in steady state, or by fixed shares."""

import math
from dataclasses import replace

import numpy as np

from app.bandit.arrays import TINY, BoolArray, FloatArray, IntArray
from app.bandit.optimization.deadband import apply_min_change
from app.bandit.optimization.hard_constraints import HardConstraints
from app.bandit.optimization.soft_constraints import (
    apply_activation_changes,
    compute_effective_constraints,
    find_blocked_ad_lines,
    freeze_budgets,
    resolve_hard_constraints,
)
from app.bandit.optimization.solver import (
    AllocationSolution,
    CampaignResponseFunction,
    ObjectiveFunction,
    build_objective_function,
    solve_allocation,
)
from app.bandit.preprocessing.allocation_state import AllocationState

# An ad line with `can_unfreeze` is unfrozen if its budget would change by more than this fraction.
UNFREEZE_THRESHOLD_FRACTION = 0.2
FIXED_SHARE_GRID_SIZE = 2000


def solve_daily_allocation(
    predict_reward: CampaignResponseFunction, constraints: HardConstraints, state: AllocationState
) -> AllocationSolution:
    """Return the best allocation under the hard constraints, soft constraints and deadband."""
    if constraints.groups and not constraints.spend_all:
        constraints = _with_fixed_total(
            constraints, solve_daily_allocation(predict_reward, _without_groups(constraints), state)
        )
    objective_function = build_objective_function(predict_reward, constraints)
    is_frozen = state.is_frozen & ~constraints.is_paused
    if state.previous_budget is None:
        return _solve_with_change_limit(objective_function, constraints, state)
    if (is_frozen & state.can_unfreeze).any():
        unfrozen_solution = _solve_with_frozen_budgets(
            objective_function, constraints, state, is_frozen & ~state.can_unfreeze
        )
        is_large_change = (
            np.abs(unfrozen_solution.budgets - state.previous_budget)
            > UNFREEZE_THRESHOLD_FRACTION * state.previous_budget
        )
        is_frozen &= ~(state.can_unfreeze & is_large_change)
    return apply_min_change(
        objective_function,
        _solve_with_frozen_budgets(objective_function, constraints, state, is_frozen),
        state.previous_budget,
    )


def solve_steady_state_allocation(
    predict_reward: CampaignResponseFunction, constraints: HardConstraints
) -> AllocationSolution:
    """Return the best allocation under only the hard constraints.

    Daily allocations approach it once exploration floors and the change limit no longer bind.
    """
    if constraints.groups and not constraints.spend_all:
        constraints = _with_fixed_total(
            constraints, solve_steady_state_allocation(predict_reward, _without_groups(constraints))
        )
    return solve_allocation(
        build_objective_function(predict_reward, constraints), resolve_hard_constraints(constraints)
    )


def solve_fixed_share_allocation(
    target_shares: FloatArray, constraints: HardConstraints
) -> AllocationSolution:
    """Return the feasible allocation nearest to `target_shares` (K,), for an experiment's control.

    If no running ad line has a positive share, the target is an even allocation.
    """
    weights = np.where(constraints.is_paused, 0.0, target_shares)
    if not weights.any():
        weights = np.where(constraints.is_paused, 0.0, 1.0)
    target_steps = constraints.total_steps * weights / max(weights.sum(), TINY)
    effective = resolve_hard_constraints(
        replace(constraints, grid_size=FIXED_SHARE_GRID_SIZE, spend_all=True)
    )
    rounded_steps = _round_by_largest_remainder(target_steps, constraints.total_steps)
    if (
        effective.bounds.is_feasible(rounded_steps)
        and rounded_steps.sum() == effective.feasible_steps
    ):
        return AllocationSolution(rounded_steps, effective)
    return solve_allocation(lambda steps: -((steps - target_steps[:, None]) ** 2), effective)


def _without_groups(constraints: HardConstraints) -> HardConstraints:
    return replace(constraints, groups=None, group_bounds=None)


def _with_fixed_total(
    constraints: HardConstraints, ungrouped_solution: AllocationSolution
) -> HardConstraints:
    """Return `constraints` with `spend_all`, at about the total of `ungrouped_solution`.

    Group shares are fractions of the allocated total, so that total must be fixed first.
    """
    min_total, _ = constraints.compute_total_range()
    total_steps = min(
        max(ungrouped_solution.allocated_step_count, math.ceil(min_total), 1),
        constraints.total_steps,
    )
    return replace(constraints, spend_all=True).with_total(total_steps)


def _solve_with_frozen_budgets(
    objective_function: ObjectiveFunction,
    constraints: HardConstraints,
    state: AllocationState,
    is_frozen: BoolArray,
) -> AllocationSolution:
    """Solve with the `is_frozen` ad lines at their previous budgets, as far as that is feasible."""
    frozen_constraints = None
    if state.previous_budget is not None and is_frozen.any():
        frozen_constraints = freeze_budgets(constraints, state.previous_budget, is_frozen)
    if frozen_constraints is None:
        return _solve_with_change_limit(objective_function, constraints, state)
    solution = _solve_with_change_limit(objective_function, frozen_constraints, state)
    is_frozen = is_frozen & (frozen_constraints.max_steps - frozen_constraints.min_steps <= 1)
    # Restore the user's constraints, so that a freeze is not reported as a minimum or a maximum.
    return replace(
        solution,
        constraints=replace(
            solution.constraints, hard_constraints=constraints, is_frozen=is_frozen
        ),
    )


def _solve_with_change_limit(
    objective_function: ObjectiveFunction, constraints: HardConstraints, state: AllocationState
) -> AllocationSolution:
    """Solve under the soft constraints, without letting them block a switch to or from 0.

    A blocked ad line is switched on or off if the solution without a change limit would do so.
    """
    effective = compute_effective_constraints(constraints, state)
    is_blocked = find_blocked_ad_lines(effective, state)
    if is_blocked.any():
        unlimited_solution = solve_allocation(
            objective_function,
            compute_effective_constraints(replace(constraints, max_daily_change=None), state),
        )
        should_switch = (unlimited_solution.steps > 0) != state.was_funded
        effective = apply_activation_changes(effective, state, is_blocked & should_switch)
    return solve_allocation(objective_function, effective)


def _round_by_largest_remainder(target_steps: FloatArray, total_steps: int) -> IntArray:
    steps = np.floor(target_steps).astype(np.int64)
    order = np.argsort(steps - target_steps, kind="stable")
    steps[order[: total_steps - steps.sum()]] += 1
    return steps
