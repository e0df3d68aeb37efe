"""The `min_change` deadband, which reverts budget changes that are too small to make.

An ad line is in the deadband if its change is below `min_change` times its previous budget, or if
the change is minor relative to an even share and gains little. Without the second rule, small ad
lines would change every day for no benefit.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from app.bandit.arrays import BoolArray, FloatArray, IntArray
from app.bandit.optimization.bounds import BudgetBounds
from app.bandit.optimization.soft_constraints import STEP_TOLERANCE
from app.bandit.optimization.solver import AllocationSolution, ObjectiveFunction, repair_rounding
from app.domain.choices import DEFAULT_MIN_CHANGE

MINOR_CHANGE_MULTIPLIER = 2.0  # a minor change is below this times `min_change` of an even share
MAX_EQUAL_SHARE_FRACTION = 0.2  # caps that even share, as a fraction of the total
# The gain that justifies a minor change, as a fraction of the mean objective value per ad line. It
# is reduced if `min_change` is below its default.
MIN_GAIN_FRACTION = 0.005
# The cost, in minimum gains, of a change below `min_change` that balances another ad line's change.
SMALL_CHANGE_PENALTY = 4.0
MAX_REPAIR_CHUNKS = 4  # the residual left by reverted changes is moved in at most this many chunks


def apply_min_change(
    objective_function: ObjectiveFunction, solution: AllocationSolution, previous_budget: FloatArray
) -> AllocationSolution:
    """Return `solution` with the same total, but with small changes reverted where possible.

    Unavoidable small changes fall on few ad lines. `previous_budget` (K,) is in currency units.
    """
    if not solution.constraints.hard_constraints.min_change:
        return solution
    search = _DeadbandSearch(objective_function, solution, previous_budget)
    if not (search.is_in_deadband & (search.step_change != 0)).any():
        return solution
    return replace(solution, steps=search.find_best_steps(), steps_before_deadband=solution.steps)


class _DeadbandSearch:
    """A search for an allocation near `solution` with few small changes. Arrays are (K,)."""

    def __init__(
        self,
        objective_function: ObjectiveFunction,
        solution: AllocationSolution,
        previous_budget: FloatArray,
    ) -> None:
        self._objective_function = objective_function
        self._solution = solution
        self._constraints = solution.constraints.hard_constraints
        previous_steps = np.rint(previous_budget / self._constraints.budget_step).astype(np.int64)
        self._previous_steps = previous_steps
        self.step_change = solution.steps - previous_steps
        # An ad line can only drop to 0 from `min_if_funded`, so never revert a decrease to it.
        is_deactivating = (solution.steps == self._constraints.min_if_funded) & (
            self.step_change < 0
        )
        funded_bounds = solution.constraints.bounds.with_funded_ad_lines(solution.steps > 0)
        self._bounds = funded_bounds.with_fixed_steps(is_deactivating, solution.steps)
        self._can_keep_previous = (self._bounds.low <= previous_steps) & (
            previous_steps <= self._bounds.high
        )
        self._is_increase = self._can_keep_previous & (self.step_change > 0)
        self._is_decrease = self._can_keep_previous & (self.step_change < 0)
        self._min_change_steps = np.ceil(
            self._constraints.min_change * previous_steps - STEP_TOLERANCE
        ).astype(np.int64)
        self._is_below_min_change = self._can_keep_previous & (
            np.abs(self.step_change) < self._min_change_steps
        )

        previous_value, new_value = objective_function(
            np.column_stack([previous_steps, solution.steps]).astype(float)
        ).T
        mean_value = np.abs(new_value).sum() / max(int((~self._constraints.is_paused).sum()), 1)
        gain_scale = min(self._constraints.min_change / DEFAULT_MIN_CHANGE, 1.0) ** 2
        self._min_gain = float(MIN_GAIN_FRACTION * gain_scale * mean_value)
        self.is_in_deadband = self._is_below_min_change | (
            self._is_minor_change & self._has_low_gain(new_value - previous_value)
        )

    def find_best_steps(self) -> IntArray:
        """Return the best of a few candidate allocations, after penalizing their small changes."""
        candidates = [self._minimize_small_changes()]
        revert_masks = [self._is_below_min_change, self.is_in_deadband]
        if not self.step_change.sum() and self._bounds.is_feasible(self._previous_steps):
            candidates.append(self._previous_steps)
            revert_masks.append(
                _clear_mask_indices(self.is_in_deadband, self._balancing_indices[:1])
            )
        for mask in {mask.tobytes(): mask for mask in revert_masks}.values():
            steps = self._repair_within_bounds(self._build_deadband_bounds(mask))
            if steps is not None:
                candidates.append(steps)
        candidate_steps = np.column_stack(candidates)
        abs_change = np.abs(candidate_steps - self._previous_steps[:, None])
        is_too_small = self._can_keep_previous[:, None] & (
            abs_change < self._min_change_steps[:, None]
        )
        penalties = np.where(
            is_too_small,
            SMALL_CHANGE_PENALTY,
            (self._is_below_min_change | self._is_minor_change)[:, None],
        )
        values = self._objective_function(candidate_steps.astype(float))
        net_values = values - self._min_gain * penalties * (abs_change > 0)
        return candidates[int(net_values.sum(axis=0).argmax())]

    @cached_property
    def _is_minor_change(self) -> BoolArray:
        """Whether each change is small relative to an even share.

        An increase to the upper bound is never minor, because it is part of a larger change.
        """
        constraints = self._constraints
        even_share = min(
            constraints.equal_share_steps, MAX_EQUAL_SHARE_FRACTION * constraints.total_steps
        )
        is_ramping_up = (self.step_change > 0) & (self._solution.steps == self._bounds.high)
        is_small = (
            np.abs(self.step_change) < MINOR_CHANGE_MULTIPLIER * constraints.min_change * even_share
        )
        return self._can_keep_previous & is_small & ~is_ramping_up

    def _minimize_small_changes(self) -> IntArray:
        """Return an allocation that changes few of the ad lines in the deadband.

        The number that may change doubles until the total is feasible. The fallback is the original
        solution.
        """
        free_count = 1
        while free_count < len(self._balancing_indices):
            is_reverted = _clear_mask_indices(
                self.is_in_deadband, self._balancing_indices[:free_count]
            )
            steps = self._repair_within_bounds(
                self._bounds.with_fixed_steps(is_reverted, self._previous_steps)
            )
            if steps is not None:
                return steps
            free_count *= 2
        return self._solution.steps

    def _has_low_gain(self, value_change: FloatArray) -> BoolArray:
        """Return whether `value_change` is below the minimum gain, net of its opportunity cost.

        The price of a step is midway between the rates of the worst increase and the most costly
        decrease.
        """
        is_increase, is_decrease = self._is_increase, self._is_decrease
        if not (is_increase.any() and is_decrease.any()):
            return np.zeros_like(is_increase)
        value_per_step = value_change / np.where(self.step_change == 0, 1, self.step_change)
        shadow_price = (value_per_step[is_increase].min() + value_per_step[is_decrease].max()) / 2
        has_low_gain: BoolArray = value_change - shadow_price * self.step_change < self._min_gain
        return has_low_gain

    @cached_property
    def _balancing_indices(self) -> IntArray:
        """The ad lines in the deadband, starting with those best able to absorb the residual.

        The residual is their net change, so the largest changes in its direction come first.
        """
        residual = int(self.step_change @ self.is_in_deadband)
        order = np.argsort(-np.sign(residual or 1) * self.step_change, kind="stable")
        return order[self.is_in_deadband[order]]

    def _build_deadband_bounds(self, is_reverted: BoolArray) -> BudgetBounds:
        """Return bounds that undo the `is_reverted` changes and require `min_change` of others."""
        bounds, previous_steps = self._bounds, self._previous_steps
        is_increase, is_decrease = self._is_increase, self._is_decrease
        low = np.where(
            is_increase, np.maximum(bounds.low, previous_steps + self._min_change_steps), bounds.low
        )
        high = np.where(
            is_decrease,
            np.minimum(bounds.high, previous_steps - self._min_change_steps),
            bounds.high,
        )
        is_fixed = is_reverted | (self.step_change == 0)
        return replace(bounds, low=low, high=high).with_fixed_steps(is_fixed, previous_steps)

    def _repair_within_bounds(self, bounds: BudgetBounds) -> IntArray | None:
        """Return the solution moved within `bounds` at the same total, or None if infeasible."""
        solution = self._solution
        if (
            bounds.compute_max_total_if_all_funded(solution.allocated_step_count)
            != solution.allocated_step_count
        ):
            return None
        residual = abs(
            solution.allocated_step_count - int(solution.steps.clip(bounds.low, bounds.high).sum())
        )
        chunk_steps = max(self._constraints.grid_spacing, residual / MAX_REPAIR_CHUNKS)
        return repair_rounding(
            self._objective_function,
            solution.steps,
            bounds,
            solution.allocated_step_count,
            chunk_steps,
        )


def _clear_mask_indices(mask: BoolArray, indices: IntArray) -> BoolArray:
    """Return a copy of `mask` that is False at `indices`."""
    cleared = mask.copy()
    cleared[indices] = False
    return cleared
