"""Soft constraints, which apply only as far as the hard constraints allow.

- An ad line with late or suspect data is frozen at its previous budget.
- `max_daily_change` limits each ad line's change from its previous budget. An ad line may still
  switch between 0 and its `min_if_funded`, even if the others must then exceed that limit.
- Cold-start ad lines and those in their learning phase have minimum budgets.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import TINY, BoolArray, FloatArray
from app.bandit.optimization.bounds import INFEASIBLE, BudgetBounds
from app.bandit.optimization.hard_constraints import HardConstraints
from app.bandit.preprocessing.allocation_state import AllocationState

MAX_SHARE_GROWTH_RATIO = 2.0  # relative to the ad line's highest recent share of spend
# An ad line within `min_change` of its `min_if_funded` may drop to 0. This caps that tolerance.
MAX_DEACTIVATION_TOLERANCE_FRACTION = 0.1
STEP_TOLERANCE = 1e-6  # keeps floating-point error from moving a whole number to the next step
EXPLORATION_FLOOR_FRACTION = 0.1  # of an even share
BISECTION_ITERATIONS = 20
BISECTION_ITERATIONS_WITH_GROUPS = 10  # iterations cost far more, and a precision of 0.001 suffices
# Freezing amounts must leave the other ad lines this fraction of their previous total.
MIN_UNFROZEN_BUDGET_FRACTION = 0.8


class StepRange(NamedTuple):
    """Lower and upper bounds (K,) in steps, before rounding to integers."""

    low: FloatArray
    high: FloatArray


@dataclass(frozen=True)
class EffectiveConstraints:
    """The hard constraints combined with the feasible soft constraints. Masks are (K,)."""

    hard_constraints: HardConstraints
    bounds: BudgetBounds
    feasible_steps: int  # the highest total that the hard constraints allow, up to `total_steps`
    has_exploration_floor: BoolArray
    is_in_learning_phase: BoolArray  # the learning floor raises its lower bound
    is_frozen: BoolArray  # fixed at its previous budget or share
    has_change_limit: bool = False
    is_relaxed: bool = False  # the change limit was loosened to satisfy the hard constraints


def resolve_hard_constraints(constraints: HardConstraints) -> EffectiveConstraints:
    """Return the effective constraints without any soft constraint."""
    bounds = constraints.compute_bounds()
    empty_mask = np.zeros_like(constraints.is_paused)
    feasible_steps = bounds.find_max_feasible_total(constraints.total_steps).total_steps
    return EffectiveConstraints(
        constraints,
        bounds,
        feasible_steps,
        has_exploration_floor=empty_mask,
        is_in_learning_phase=empty_mask,
        is_frozen=empty_mask,
    )


def compute_effective_constraints(
    constraints: HardConstraints, state: AllocationState
) -> EffectiveConstraints:
    """Return `constraints` combined with as much of the soft constraints as is feasible.

    The exploration and learning floors are dropped first, and then the change limit is loosened.
    """
    hard_only = resolve_hard_constraints(constraints)
    change_range = compute_daily_change_range(constraints, state)
    soft_range = change_range or _build_full_range(constraints)
    has_exploration_floor = state.is_cold_start & ~constraints.is_paused
    range_with_floors = _with_exploration_floors(
        soft_range, has_exploration_floor, state.min_learning_share, constraints
    )
    unrelaxed_bounds = _try_tighten_bounds(hard_only, range_with_floors) or _try_tighten_bounds(
        hard_only, soft_range
    )
    return EffectiveConstraints(
        hard_constraints=constraints,
        bounds=unrelaxed_bounds or _find_tightest_feasible_bounds(hard_only, soft_range),
        feasible_steps=hard_only.feasible_steps,
        has_exploration_floor=has_exploration_floor,
        is_in_learning_phase=(range_with_floors.low > soft_range.low) & ~has_exploration_floor,
        is_frozen=hard_only.is_frozen,
        has_change_limit=change_range is not None,
        is_relaxed=change_range is not None and unrelaxed_bounds is None,
    )


def compute_daily_change_range(
    constraints: HardConstraints, state: AllocationState
) -> StepRange | None:
    """Return the range that `max_daily_change` allows, or None if the limit does not apply.

    The range is centered on the previous budgets, rescaled to today's total.
    """
    if (
        constraints.max_daily_change is None
        or state.previous_budget is None
        or not state.is_established
    ):
        return None
    previous_total = float(state.previous_budget.sum())
    if not constraints.spend_all:
        # Shares are then fractions of the budget, not of the amount that was allocated.
        previous_total = max(previous_total, constraints.total_steps * constraints.budget_step)
    previous_steps = state.previous_budget * (constraints.total_steps / max(previous_total, TINY))
    max_change = constraints.max_daily_change * np.maximum(
        previous_steps, constraints.equal_share_steps
    )

    can_deactivate = (
        previous_steps * (1 - min(constraints.min_change, MAX_DEACTIVATION_TOLERANCE_FRACTION))
        <= constraints.min_if_funded + STEP_TOLERANCE
    )
    low = np.where(can_deactivate, 0.0, np.maximum(previous_steps - max_change, 0.0))
    growth_cap = MAX_SHARE_GROWTH_RATIO * state.max_recent_share * constraints.total_steps
    growth_cap = np.where(
        state.max_recent_share > 0,
        np.maximum(growth_cap, np.ceil(constraints.grid_spacing)),
        np.inf,
    )
    return StepRange(low, np.minimum(previous_steps + max_change, growth_cap))


def freeze_budgets(
    constraints: HardConstraints, previous_budget: FloatArray, is_frozen: BoolArray
) -> HardConstraints | None:
    """Return `constraints` with the `is_frozen` (K,) ad lines fixed, or None if that is infeasible.

    They keep their `previous_budget` (K,) if that leaves enough for the other ad lines, and
    otherwise their previous share of the total.
    """
    previous_steps = previous_budget / constraints.budget_step
    is_free = ~(is_frozen | constraints.is_paused)
    rescaled_steps = (
        previous_steps
        * constraints.total_steps
        / max(previous_steps @ ~constraints.is_paused, TINY)
    )
    candidate_ranges = [(np.floor(rescaled_steps), np.ceil(rescaled_steps))]
    free_steps = constraints.total_steps - previous_steps @ is_frozen
    if free_steps >= MIN_UNFROZEN_BUDGET_FRACTION * (previous_steps @ is_free):
        candidate_ranges.insert(0, (np.rint(previous_steps), np.rint(previous_steps)))
    if constraints.groups:
        # If group shares force the frozen ad lines to move, they all move in the same direction.
        low, high = candidate_ranges[0]
        candidate_ranges += [
            (low, np.full_like(high, constraints.total_steps)),
            (np.zeros_like(low), high),
        ]
    feasible_steps = resolve_hard_constraints(constraints).feasible_steps
    for low, high in candidate_ranges:
        candidate = _with_frozen_range(constraints, is_frozen, low, high)
        if candidate.has_feasible_minimums and (
            resolve_hard_constraints(candidate).feasible_steps == feasible_steps
            or not constraints.spend_all
        ):
            return candidate
    return None


def find_blocked_ad_lines(effective: EffectiveConstraints, state: AllocationState) -> BoolArray:
    """Return which optional ad lines (K,) the change limit prevents from switching on or off.

    A switch is blocked if the other ad lines cannot compensate for it within their bounds.
    """
    bounds = effective.bounds
    if not (effective.has_change_limit and bounds.is_optional.any()):
        return np.zeros_like(bounds.is_optional)
    committed_steps = bounds.low @ (~bounds.is_optional | state.was_funded)
    cannot_start = committed_steps + bounds.low > effective.feasible_steps
    cannot_stop = (
        bounds.high.sum() - bounds.high < effective.feasible_steps
    ) & effective.hard_constraints.spend_all
    return bounds.is_optional & np.where(state.was_funded, cannot_stop, cannot_start)


def apply_activation_changes(
    effective: EffectiveConstraints, state: AllocationState, should_switch: BoolArray
) -> EffectiveConstraints:
    """Return constraints that force the `should_switch` (K,) ad lines to switch on or off.

    Return `effective` unchanged if the switches would change the feasible total.
    """
    constraints = effective.hard_constraints
    min_steps = np.where(should_switch & ~state.was_funded, 1, constraints.min_steps)
    max_steps = np.where(should_switch & state.was_funded, 0, constraints.max_steps)
    candidate = compute_effective_constraints(
        replace(constraints, min_steps=min_steps, max_steps=max_steps), state
    )
    return (
        replace(candidate, hard_constraints=constraints)
        if candidate.feasible_steps == effective.feasible_steps
        else effective
    )


def _build_full_range(constraints: HardConstraints) -> StepRange:
    zeros = np.zeros(len(constraints.is_paused))
    return StepRange(zeros, zeros + constraints.total_steps)


def _with_exploration_floors(
    soft_range: StepRange,
    has_exploration_floor: BoolArray,
    min_learning_share: FloatArray,
    constraints: HardConstraints,
) -> StepRange:
    """Return `soft_range` with its lower bounds raised to the exploration or learning floors."""
    floors = np.where(
        has_exploration_floor,
        EXPLORATION_FLOOR_FRACTION * constraints.equal_share_steps + 1,
        min_learning_share * constraints.total_steps,
    )
    return StepRange(
        np.maximum(soft_range.low, np.floor(np.minimum(floors, soft_range.high))), soft_range.high
    )


def _try_tighten_bounds(
    hard_only: EffectiveConstraints, soft_range: StepRange, tightness: float = 1.0
) -> BudgetBounds | None:
    """Return the hard bounds narrowed to `soft_range`, or None if the total becomes infeasible.

    A `tightness` of 1 enforces `soft_range` fully, and a value near 0 effectively removes it.
    """
    constraints = hard_only.hard_constraints
    low = np.ceil(soft_range.low * tightness - STEP_TOLERANCE)
    # Start from at least half a step, because dividing could never widen an upper bound of 0.
    high = np.floor(np.maximum(soft_range.high, 0.5) / tightness + STEP_TOLERANCE)
    bounds = constraints.compute_bounds(
        low.astype(np.int64), np.minimum(high, constraints.total_steps).astype(np.int64)
    )
    max_total = bounds.find_max_feasible_total(hard_only.feasible_steps).total_steps
    is_feasible = (
        max_total == hard_only.feasible_steps if constraints.spend_all else max_total != INFEASIBLE
    )
    return bounds if is_feasible else None


def _find_tightest_feasible_bounds(
    hard_only: EffectiveConstraints, soft_range: StepRange
) -> BudgetBounds:
    """Return the bounds at the highest feasible tightness, found by bisection."""
    best_bounds, feasible_tightness, infeasible_tightness = hard_only.bounds, 0.0, 1.0
    for _ in range(
        BISECTION_ITERATIONS_WITH_GROUPS
        if hard_only.hard_constraints.groups
        else BISECTION_ITERATIONS
    ):
        tightness = (feasible_tightness + infeasible_tightness) / 2
        bounds = _try_tighten_bounds(hard_only, soft_range, tightness)
        if bounds is None:
            infeasible_tightness = tightness
        else:
            best_bounds, feasible_tightness = bounds, tightness
    return best_bounds


def _with_frozen_range(
    constraints: HardConstraints, is_frozen: BoolArray, low: FloatArray, high: FloatArray
) -> HardConstraints:
    """Bound the `is_frozen` ad lines by `low` and `high`, clipped to the user's limits."""
    hard_low = np.maximum(constraints.min_steps, constraints.min_if_funded)
    hard_high = np.minimum(constraints.max_steps, constraints.total_steps)
    min_steps, max_steps = (
        np.minimum(np.maximum(bound, hard_low), hard_high).astype(np.int64) for bound in (low, high)
    )
    return replace(
        constraints,
        min_steps=np.where(is_frozen, min_steps, constraints.min_steps),
        max_steps=np.where(is_frozen, max_steps, constraints.max_steps),
    )
