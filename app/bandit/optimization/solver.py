"""The allocation solver, its objective function, and detection of binding constraints.

The solver runs the knapsack on a grid of levels, and then repairs the rounded solution so that it
meets the exact bounds and total in whole budget steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.bandit.arrays import BoolArray, FloatArray, IntArray
from app.bandit.optimization.bounds import INFEASIBLE, BudgetBounds, GroupBounds
from app.bandit.optimization.hard_constraints import HardConstraints
from app.bandit.optimization.knapsack import (
    solve_knapsack_with_groups,
    solve_multiple_choice_knapsack,
)
from app.bandit.optimization.soft_constraints import EffectiveConstraints, resolve_hard_constraints
from app.bandit.preprocessing.ad_line_states import AdLineState
from app.domain.choices import LimitName
from app.domain.errors import NumericalError

# Without `spend_all`, budget must earn at least this fraction of the campaign's average return.
RESERVE_PRICE_FRACTION = 0.03
# Each repair iteration adjusts one in this many ad lines. Adjusting a single one would be slow for
# large campaigns, and adjusting all would give budget to the worst.
REPAIR_BATCH_DIVISOR = 8
GRID_TOLERANCE = 1e-9  # absorbs floating-point error when steps are rounded to levels
INFEASIBLE_MESSAGE = "no allocation of the budget satisfies the constraints"

CampaignResponseFunction = Callable[[FloatArray], FloatArray]
"""Maps one campaign's budgets (K, J), in currency units, to expected rewards or spend (K, J)."""

ObjectiveFunction = Callable[[FloatArray], FloatArray]
"""Maps one campaign's budgets (K, J), in steps, to objective values (K, J)."""


@dataclass(frozen=True)
class AllocationSolution:
    """An allocation in budget steps, with the constraints under which it was solved."""

    steps: IntArray  # (K,)
    constraints: EffectiveConstraints
    steps_before_deadband: IntArray | None = None  # (K,); None if the deadband was not applied

    @property
    def budgets(self) -> FloatArray:
        """The allocation (K,) in currency units."""
        return self.steps * self.constraints.hard_constraints.budget_step

    @cached_property
    def is_at_learning_floor(self) -> BoolArray:
        """Whether each ad line (K,) is at the minimum budget of its learning phase."""
        return self.constraints.is_in_learning_phase & (self.steps == self.constraints.bounds.low)

    @cached_property
    def is_adjusted_by_deadband(self) -> BoolArray:
        """Whether `min_change` moved each ad line (K,) away from its optimal budget."""
        return self.steps != self.optimal_steps

    @property
    def optimal_steps(self) -> IntArray:
        """The allocation (K,) before the deadband."""
        return self.steps if self.steps_before_deadband is None else self.steps_before_deadband

    @property
    def allocated_step_count(self) -> int:
        return int(self.steps.sum())


def build_objective_function(
    predict_reward: CampaignResponseFunction, constraints: HardConstraints
) -> ObjectiveFunction:
    """Return the function to maximize: expected reward minus the reserve price times the steps."""
    reserve_price = _compute_reserve_price(predict_reward, constraints)
    return lambda steps: predict_reward(steps * constraints.budget_step) - reserve_price * steps


def build_empty_solution(constraints: HardConstraints) -> AllocationSolution:
    """Return a solution that gives every ad line a budget of 0."""
    return AllocationSolution(
        np.zeros_like(constraints.min_steps), resolve_hard_constraints(constraints.with_total(1))
    )


def solve_allocation(
    objective_function: ObjectiveFunction, effective: EffectiveConstraints
) -> AllocationSolution:
    """Return the allocation that maximizes `objective_function` under `effective`.

    Its total is `effective.feasible_steps`, or at most that without `spend_all`.
    """
    warm_start_shares = effective.hard_constraints.warm_start_shares
    fractional_steps = (
        _solve_on_grid(objective_function, effective, effective.bounds)
        if warm_start_shares is None
        else warm_start_shares * effective.feasible_steps
    )
    bounds = effective.bounds.with_funded_ad_lines(fractional_steps > 0)
    if not _can_allocate_total(effective, bounds):
        # This set of funded ad lines is infeasible under the exact bounds, so use a feasible set.
        bounds = effective.bounds.with_funded_ad_lines(
            effective.bounds.find_max_feasible_total(effective.feasible_steps).is_funded
        )
        fractional_steps = _solve_on_grid(objective_function, effective, bounds)
    total_steps = _choose_total_steps(
        effective, bounds, requested_steps=round(fractional_steps.sum())
    )
    rounded_steps = np.rint(fractional_steps).astype(np.int64)
    return AllocationSolution(
        repair_rounding(
            objective_function,
            rounded_steps,
            bounds,
            total_steps,
            effective.hard_constraints.grid_spacing,
        ),
        effective,
    )


def repair_rounding(
    objective_function: ObjectiveFunction,
    initial_steps: IntArray,
    bounds: BudgetBounds,
    total_steps: int,
    chunk_steps: float,
) -> IntArray:
    """Return `initial_steps` (K,) adjusted to satisfy `bounds` and to sum to `total_steps`.

    `bounds` must have no optional ad lines. Budget moves greedily, by up to `chunk_steps` per ad
    line and iteration. Raise `NumericalError` if the total is infeasible.
    """
    steps, group_bounds = initial_steps.clip(bounds.low, bounds.high), bounds.group_bounds
    if group_bounds is None:
        return _adjust_to_total(objective_function, steps, bounds, total_steps, chunk_steps)
    cell_totals = group_bounds.find_nearest_cell_totals(steps, bounds.low, bounds.high, total_steps)
    if cell_totals is None:
        raise NumericalError(INFEASIBLE_MESSAGE)
    for cell_mask, cell_total in zip(
        group_bounds.partition.cell_ad_line_mask, cell_totals.tolist(), strict=True
    ):
        cell_bounds = bounds.with_fixed_steps(~cell_mask, steps)
        steps = _adjust_to_total(
            objective_function,
            steps,
            cell_bounds,
            cell_total + int(steps @ ~cell_mask),
            chunk_steps,
        )
    return steps


def require_finite(values: FloatArray) -> FloatArray:
    """Return the response curve `values`, or raise `NumericalError` if any is NaN or infinite."""
    if not np.isfinite(values).all():
        raise NumericalError("a response curve is not finite")
    return values


def find_binding_constraints(
    solution: AllocationSolution, ad_line_states: IntArray
) -> list[LimitName | None]:
    """Return each ad line's highest-priority binding constraint, or None if it has none.

    `ad_line_states` (K,) holds `AdLineState` values.
    """
    effective, steps = solution.constraints, solution.steps
    constraints, bounds = effective.hard_constraints, effective.bounds
    is_at_upper_bound = (steps == bounds.high) & (steps < constraints.total_steps)
    is_at_lower_bound = (
        (steps == bounds.low)
        & (steps > 0)
        & ~(effective.has_exploration_floor | effective.is_in_learning_phase)
    )
    # In ascending priority: later entries overwrite earlier ones.
    binding_mask_by_name: dict[LimitName, BoolArray] = {
        "max_daily_change": (is_at_upper_bound | is_at_lower_bound) & effective.has_change_limit,
        "group": is_at_group_bound(solution),
        "held": effective.is_frozen,
        "min_if_funded": (constraints.min_if_funded > 0) & (steps <= constraints.min_if_funded),
        "min_budget": (steps == constraints.min_steps) & (steps > 0),
        "max_budget": steps == constraints.max_steps,
        "paused": constraints.is_paused,
        "stopped": ad_line_states == AdLineState.STOPPED,
        "dates": ad_line_states == AdLineState.OUTSIDE_DATES,
    }
    names: list[LimitName | None] = [None] * len(steps)
    for name, is_binding in binding_mask_by_name.items():
        for ad_line_index in is_binding.nonzero()[0]:
            names[ad_line_index] = name
    return names


def is_at_group_bound(solution: AllocationSolution) -> BoolArray:
    """Return whether each ad line (K,) is in a group that is within one level of a bound."""
    constraints = solution.constraints.hard_constraints
    group_bounds = solution.constraints.hard_constraints.group_bounds
    if group_bounds is None:
        return np.zeros_like(constraints.is_paused)
    group_totals = group_bounds.partition.group_ad_line_mask @ solution.optimal_steps
    is_at_min = (group_bounds.min_steps > 0) & (
        group_totals - group_bounds.min_steps < constraints.grid_spacing
    )
    is_at_max = (group_bounds.max_steps < constraints.total_steps) & (
        group_bounds.max_steps - group_totals < constraints.grid_spacing
    )
    return (is_at_min | is_at_max) @ group_bounds.partition.group_ad_line_mask


def _compute_reserve_price(
    predict_reward: CampaignResponseFunction, constraints: HardConstraints
) -> float:
    """Return the reward that a step must earn in order to be allocated, or 0 with `spend_all`."""
    if constraints.spend_all:
        return 0.0
    ad_line_count = len(constraints.is_paused)
    even_budgets = np.full(
        (ad_line_count, 1), constraints.total_steps * constraints.budget_step / ad_line_count
    )
    return (
        RESERVE_PRICE_FRACTION
        * max(float(predict_reward(even_budgets).sum()), 0.0)
        / constraints.total_steps
    )


def _solve_on_grid(
    objective_function: ObjectiveFunction, effective: EffectiveConstraints, bounds: BudgetBounds
) -> FloatArray:
    """Return the knapsack's solution (K,) in fractional steps, with `bounds` rounded outward."""
    spacing = effective.hard_constraints.grid_spacing
    # Level 0 means unfunded for an optional ad line, so its lowest funded level is at least 1.
    min_levels = np.maximum(_round_down_to_level(bounds.low, spacing), bounds.is_optional)
    max_levels = _round_up_to_level(bounds.high, spacing)
    # The knapsack allocates only the levels above the required ones.
    required_levels = min_levels * ~bounds.is_optional
    capacity = max(
        int(_round_up_to_level(effective.feasible_steps, spacing) - required_levels.sum()), 0
    )
    max_extra_levels = min(int((max_levels - required_levels).max()), capacity)
    levels = required_levels[:, None] + np.arange(max_extra_levels + 1)
    is_allowed = (levels <= max_levels[:, None]) & ((levels >= min_levels[:, None]) | (levels == 0))
    values = np.where(is_allowed, require_finite(objective_function(levels * spacing)), -np.inf)
    group_bounds = bounds.group_bounds
    if group_bounds is None:
        return (
            required_levels
            + solve_multiple_choice_knapsack(
                values, capacity, spend_all=effective.hard_constraints.spend_all
            )
        ) * spacing
    group_required_levels = group_bounds.partition.group_ad_line_mask @ required_levels
    group_min_levels = _round_down_to_level(group_bounds.min_steps, spacing)
    group_max_levels = _round_up_to_level(group_bounds.max_steps, spacing)
    min_total = max(
        int(_round_down_to_level(effective.feasible_steps, spacing) - required_levels.sum()), 0
    )
    level_bounds = GroupBounds(
        group_bounds.partition,
        group_min_levels - group_required_levels,
        group_max_levels - group_required_levels,
    )
    return (
        required_levels
        + solve_knapsack_with_groups(values, level_bounds, range(min_total, capacity + 1))
    ) * spacing


def _round_down_to_level(steps: IntArray | int, grid_spacing: float) -> IntArray:
    levels: IntArray = np.floor(steps / grid_spacing + GRID_TOLERANCE).astype(np.int64)
    return levels


def _round_up_to_level(steps: IntArray | int, grid_spacing: float) -> IntArray:
    levels: IntArray = np.ceil(steps / grid_spacing - GRID_TOLERANCE).astype(np.int64)
    return levels


def _can_allocate_total(effective: EffectiveConstraints, bounds: BudgetBounds) -> bool:
    """Return whether `bounds` allows `feasible_steps`, or any total without `spend_all`."""
    max_total = bounds.compute_max_total_if_all_funded(effective.feasible_steps)
    return (
        max_total == effective.feasible_steps
        if effective.hard_constraints.spend_all
        else max_total != INFEASIBLE
    )


def _choose_total_steps(
    effective: EffectiveConstraints, bounds: BudgetBounds, requested_steps: int
) -> int:
    """Return the exact total to allocate, given the grid solution's total `requested_steps`."""
    should_allocate_all = (
        effective.hard_constraints.spend_all
        or requested_steps > effective.feasible_steps - effective.hard_constraints.grid_spacing / 2
    )
    total_steps = (
        effective.feasible_steps
        if should_allocate_all
        else max(requested_steps, int(bounds.low.sum()))
    )
    return min(total_steps, int(bounds.high.sum()))


def _adjust_to_total(
    objective_function: ObjectiveFunction,
    steps: IntArray,
    bounds: BudgetBounds,
    total_steps: int,
    chunk_steps: float,
) -> IntArray:
    """Adjust `steps` in place until it sums to `total_steps`, and return it.

    Steps are added where the marginal value is highest, or removed where it is lowest.
    """
    while (residual := total_steps - int(steps.sum())) != 0:
        sign = 1 if residual > 0 else -1
        slack = bounds.high - steps if residual > 0 else steps - bounds.low
        chunks = np.minimum(slack, min(abs(residual), int(np.ceil(chunk_steps))))
        candidate_steps = np.column_stack([steps, steps + sign * chunks]).astype(float)
        current_value, adjusted_value = require_finite(objective_function(candidate_steps)).T
        adjustable_indices = chunks.nonzero()[0]
        if not len(adjustable_indices):
            raise NumericalError(INFEASIBLE_MESSAGE)
        loss = current_value - adjusted_value
        loss_per_step = loss[adjustable_indices] / chunks[adjustable_indices]
        ranked_indices = adjustable_indices[np.argsort(loss_per_step, kind="stable")]
        batch_indices = ranked_indices[: len(adjustable_indices) // REPAIR_BATCH_DIVISOR + 1]
        preceding_steps = np.cumsum(chunks[batch_indices]) - chunks[batch_indices]
        remaining_steps = np.maximum(abs(residual) - preceding_steps, 0)
        steps[batch_indices] += sign * np.minimum(chunks[batch_indices], remaining_steps)
    return steps
