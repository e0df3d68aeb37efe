"""Bounds on ad lines and groups, in budget steps, and the totals that are feasible within them.

Group bounds depend only on the totals of cells. If each group is a single cell, the cells are
bounded independently. Otherwise the groups overlap, and `milp` solves the problem.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import BoolArray, IntArray
from app.bandit.optimization import milp
from app.bandit.optimization.milp import LinearConstraints

INFEASIBLE = -1  # returned instead of a total if the bounds cannot be satisfied
UNBOUNDED = 2**62
# Finding the totals that optional ad lines can reach is a subset-sum problem. Intervals beyond this
# count are dropped, which can leave budget unallocated but never violates a bound.
MAX_INTERVALS = 2000


@dataclass(frozen=True)
class GroupPartition:
    """A partition of the ad lines into cells, by the set of groups that they belong to."""

    cell_ad_line_mask: BoolArray  # (M, K) the ad lines in each cell
    group_cell_mask: BoolArray  # (G, M) the cells in each group

    @classmethod
    def from_membership(cls, group_ad_line_mask: BoolArray) -> GroupPartition:
        """Build the partition from `group_ad_line_mask` (G, K), the ad lines in each group."""
        cell_index_by_membership: dict[bytes, int] = {}
        cell_indices = np.array(
            [
                cell_index_by_membership.setdefault(column.tobytes(), len(cell_index_by_membership))
                for column in group_ad_line_mask.T
            ]
        )
        cell_ad_line_mask = cell_indices == np.arange(len(cell_index_by_membership))[:, None]
        return cls(cell_ad_line_mask, group_ad_line_mask[:, cell_ad_line_mask.argmax(axis=1)])

    @cached_property
    def group_ad_line_mask(self) -> BoolArray:
        """The ad lines in each group, as a (G, K) mask."""
        return self.group_cell_mask @ self.cell_ad_line_mask

    @cached_property
    def has_overlap(self) -> bool:
        """Whether any group spans several cells."""
        return bool((self.group_cell_mask.sum(axis=1) > 1).any())


@dataclass(frozen=True)
class GroupBounds:
    """Bounds on each group's total. In the methods, `low` and `high` (K,) bound each ad line."""

    partition: GroupPartition
    min_steps: IntArray  # (G,)
    max_steps: IntArray  # (G,)

    def is_feasible(self, steps: IntArray) -> bool:
        """Return whether the allocation `steps` (K,) satisfies every group's bounds."""
        group_totals = self.partition.group_ad_line_mask @ steps
        return bool(((self.min_steps <= group_totals) & (group_totals <= self.max_steps)).all())

    def compute_max_total(self, low: IntArray, high: IntArray, max_total: int) -> int:
        """Return the highest feasible total up to `max_total`, or `INFEASIBLE`."""
        low, high = self.compute_cell_ranges(low, high)
        if (low > high).any() or low.sum() > max_total:
            return INFEASIBLE
        if not self.partition.has_overlap:
            return min(int(high.sum()), max_total)
        cell_totals = milp.maximize_total(low, high, self.to_linear_constraints(0, max_total))
        return INFEASIBLE if cell_totals is None else int(cell_totals.sum())

    def find_nearest_cell_totals(
        self, steps: IntArray, low: IntArray, high: IntArray, total_steps: int
    ) -> IntArray | None:
        """Return the feasible cell totals (M,) nearest to those of `steps` (K,).

        They sum to `total_steps`. Return None if groups overlap and there is no solution.
        """
        low, high = self.compute_cell_ranges(low, high)
        cell_totals = (self.partition.cell_ad_line_mask @ steps).clip(low, high)
        if self.partition.has_overlap:
            return milp.find_nearest_feasible(
                cell_totals, low, high, self.to_linear_constraints(total_steps, total_steps)
            )
        # Each cell in turn absorbs as much of the residual as its range allows.
        residual = total_steps - int(cell_totals.sum())
        slack = high - cell_totals if residual > 0 else cell_totals - low
        remaining = np.maximum(abs(residual) - (slack.cumsum() - slack), 0)
        adjustment: IntArray = np.sign(residual) * np.minimum(slack, remaining)
        return cell_totals + adjustment

    def compute_cell_ranges(self, low: IntArray, high: IntArray) -> tuple[IntArray, IntArray]:
        """Return each cell's minimum and maximum (M,), from its ad lines and single-cell groups."""
        min_steps, max_steps = self._single_cell_bounds
        return (
            np.maximum(self.partition.cell_ad_line_mask @ low, min_steps),
            np.minimum(self.partition.cell_ad_line_mask @ high, max_steps),
        )

    @cached_property
    def _single_cell_bounds(self) -> tuple[IntArray, IntArray]:
        """The minimum and maximum (M,) set by the groups that consist of exactly one cell."""
        group_cell_mask = self.partition.group_cell_mask
        is_only_cell = group_cell_mask & (group_cell_mask.sum(axis=1, keepdims=True) == 1)
        min_steps = np.where(is_only_cell, self.min_steps[:, None], 0).max(axis=0)
        return min_steps, np.where(is_only_cell, self.max_steps[:, None], UNBOUNDED).min(axis=0)

    def to_linear_constraints(self, min_total: int, max_total: int) -> LinearConstraints:
        """Return constraints on the cell totals: one per group, and one on the overall total."""
        all_cells_mask = np.ones(len(self.partition.cell_ad_line_mask), dtype=bool)
        return LinearConstraints(
            coefficients=np.vstack([self.partition.group_cell_mask, all_cells_mask]),
            min_sums=np.append(self.min_steps, min_total),
            max_sums=np.append(self.max_steps, max_total),
        )


class MaxFeasibleTotal(NamedTuple):
    """The highest total that can be allocated, and the ad lines to fund in order to reach it."""

    total_steps: int  # or INFEASIBLE
    is_funded: BoolArray  # (K,)


@dataclass(frozen=True)
class BudgetBounds:
    """Bounds (K,) in steps. An ad line gets from `low` to `high`, or also 0 if `is_optional`."""

    low: IntArray
    high: IntArray
    is_optional: BoolArray
    group_bounds: GroupBounds | None = None

    def is_feasible(self, steps: IntArray) -> bool:
        """Return whether the allocation `steps` (K,) satisfies all ad line and group bounds."""
        meets_minimum = (steps >= self.low) | (self.is_optional & (steps == 0))
        meets_group_bounds = self.group_bounds is None or self.group_bounds.is_feasible(steps)
        return meets_group_bounds and bool((meets_minimum & (steps <= self.high)).all())

    def with_funded_ad_lines(self, is_funded: BoolArray) -> BudgetBounds:
        """Return a copy in which each optional ad line is required if `is_funded`, or else 0."""
        is_active = is_funded | ~self.is_optional
        return BudgetBounds(
            self.low * is_active, self.high * is_active, np.zeros_like(is_active), self.group_bounds
        )

    def with_fixed_steps(self, is_fixed: BoolArray, steps: IntArray) -> BudgetBounds:
        """Return a copy with both bounds equal to `steps` (K,) where `is_fixed` (K,)."""
        low, high = (np.where(is_fixed, steps, bound) for bound in (self.low, self.high))
        return replace(self, low=low, high=high)

    def compute_max_total_if_all_funded(self, max_total: int) -> int:
        """Return the highest total up to `max_total` with no ad line optional, or `INFEASIBLE`."""
        if (self.low > self.high).any() or self.low.sum() > max_total:
            return INFEASIBLE
        if self.group_bounds is None:
            return min(int(self.high.sum()), max_total)
        return self.group_bounds.compute_max_total(self.low, self.high, max_total)

    def find_max_feasible_total(self, max_total: int) -> MaxFeasibleTotal:
        """Return the highest total up to `max_total`, choosing which optional ad lines to fund."""
        if self.group_bounds is not None:
            return self._find_max_total_with_groups(self.group_bounds, max_total)
        is_funded = ~self.is_optional
        required_low, required_high = int(self.low @ is_funded), int(self.high @ is_funded)
        if required_low > max_total:
            return MaxFeasibleTotal(INFEASIBLE, is_funded)
        if required_high >= max_total or is_funded.all():
            return MaxFeasibleTotal(min(required_high, max_total), is_funded)

        reachable = _ReachableTotals(np.array([required_low]), np.array([required_high]))
        reachable_before_by_index: dict[int, _ReachableTotals] = {}
        for index in np.flatnonzero(self.is_optional).tolist():
            reachable_before_by_index[index] = reachable
            reachable = reachable.with_optional_ad_line(
                self.low[index], self.high[index], max_total
            )
            if reachable.max_total >= max_total:
                break
        # Backtrack. Invariant: if the earlier ad lines total anything from `start` to `end`, the
        # later funded ones can complete the maximum.
        start = end = reachable.max_total
        for index, reachable_before in reversed(reachable_before_by_index.items()):
            if not reachable_before.has_total_between(start, end):
                is_funded[index] = True
                start -= int(self.high[index])
                end -= int(self.low[index])
        return MaxFeasibleTotal(reachable.max_total, is_funded)

    def _find_max_total_with_groups(
        self, group_bounds: GroupBounds, max_total: int
    ) -> MaxFeasibleTotal:
        # Dropping the minimums of optional ad lines gives an upper bound, which often avoids the
        # integer program.
        relaxed_total = group_bounds.compute_max_total(
            self.low * ~self.is_optional, self.high, max_total
        )
        if (
            relaxed_total == INFEASIBLE
            or not self.is_optional.any()
            or self.compute_max_total_if_all_funded(max_total) == relaxed_total
        ):
            return MaxFeasibleTotal(relaxed_total, np.ones_like(self.is_optional))
        cell_constraints = group_bounds.to_linear_constraints(0, max_total)
        ad_line_constraints = cell_constraints._replace(
            coefficients=cell_constraints.coefficients @ group_bounds.partition.cell_ad_line_mask
        )
        is_funded = milp.select_funded_ad_lines(
            self.low, self.high, self.is_optional, ad_line_constraints
        )
        if is_funded is None:
            return MaxFeasibleTotal(INFEASIBLE, ~self.is_optional)
        return MaxFeasibleTotal(
            self.with_funded_ad_lines(is_funded).compute_max_total_if_all_funded(max_total),
            is_funded,
        )


class _ReachableTotals(NamedTuple):
    """A set of totals, as sorted, disjoint, closed intervals."""

    starts: IntArray
    ends: IntArray

    @property
    def max_total(self) -> int:
        return int(self.ends[-1])

    def has_total_between(self, start: int, end: int) -> bool:
        return bool(((self.starts <= end) & (self.ends >= start)).any())

    def with_optional_ad_line(self, low: int, high: int, max_total: int) -> _ReachableTotals:
        """Return the totals up to `max_total` with one more ad line of 0 or `low` to `high`."""
        can_fund = self.starts + low <= max_total
        starts = np.concatenate([self.starts, self.starts[can_fund] + low])
        ends = np.concatenate([self.ends, np.minimum(self.ends[can_fund] + high, max_total)])
        order = np.argsort(starts, kind="stable")
        starts, ends = starts[order], np.maximum.accumulate(ends[order])
        has_gap = starts[1:] > ends[:-1] + 1
        starts, ends = starts[np.append(True, has_gap)], ends[np.append(has_gap, True)]
        indices = (
            np.linspace(0, len(starts) - 1, min(len(starts), MAX_INTERVALS)).round().astype(int)
        )
        return _ReachableTotals(starts[indices], ends[indices])
