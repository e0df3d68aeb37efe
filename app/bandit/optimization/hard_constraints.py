"""The constraints that the user has set for one campaign and day, in budget steps.

Group shares are converted to bounds at a given total. A share is relaxed only if the ad lines'
bounds make it infeasible.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

import numpy as np

from app.bandit.arrays import BoolArray, FloatArray, IntArray
from app.bandit.optimization.bounds import INFEASIBLE, BudgetBounds, GroupBounds, GroupPartition

# How far rounding may take a group outside its shares, as a fraction of the total.
SHARE_TOLERANCE = Fraction(1, 200)


@dataclass(frozen=True)
class GroupShareConstraints:
    """Each group's minimum and maximum share of the daily total."""

    partition: GroupPartition
    min_shares: Sequence[Fraction]  # (G,)
    max_shares: Sequence[Fraction]  # (G,)

    def compute_requested_bounds(self, total_steps: int) -> GroupBounds:
        """Return the shares of `total_steps` as bounds, regardless of feasibility.

        Bounds are rounded outward within `SHARE_TOLERANCE`, because shares may sum to exactly 1.
        """
        min_steps = [
            max(math.floor(share * total_steps), math.ceil((share - SHARE_TOLERANCE) * total_steps))
            for share in self.min_shares
        ]
        max_steps = [
            min(math.ceil(share * total_steps), math.floor((share + SHARE_TOLERANCE) * total_steps))
            for share in self.max_shares
        ]
        return GroupBounds(self.partition, np.array(min_steps), np.array(max_steps))

    def compute_feasible_bounds(self, bounds: BudgetBounds, total_steps: int) -> GroupBounds:
        """Return the shares of `total_steps` as bounds, relaxed to be feasible within `bounds`."""
        membership = self.partition.group_ad_line_mask
        required_steps = bounds.low * ~bounds.is_optional
        capacity = np.minimum(membership @ bounds.high, total_steps - ~membership @ required_steps)
        min_steps = np.minimum(
            [math.ceil(share * total_steps) for share in self.min_shares], capacity
        )
        max_steps = np.maximum(
            [math.floor(share * total_steps) for share in self.max_shares],
            membership @ required_steps,
        )

        def is_feasible(min_steps: IntArray) -> bool:
            candidate = replace(
                bounds, group_bounds=GroupBounds(self.partition, min_steps, max_steps)
            )
            return candidate.find_max_feasible_total(total_steps).total_steps != INFEASIBLE

        if is_feasible(min_steps):
            return GroupBounds(self.partition, min_steps, max_steps)
        # The minimums conflict. Give each group in turn the highest one that is still feasible.
        relaxed_min_steps = np.zeros_like(min_steps)

        def is_infeasible_with(group_index: int, steps: int) -> bool:
            return not is_feasible(
                np.where(np.arange(len(relaxed_min_steps)) == group_index, steps, relaxed_min_steps)
            )

        for group_index, requested_steps in enumerate(
            np.minimum(self.compute_requested_bounds(total_steps).min_steps, min_steps).tolist()
        ):
            if is_infeasible_with(group_index, requested_steps):
                # The range starts at 1, so the first infeasible index is the last feasible value.
                lower_steps = range(1, requested_steps)
                relaxed_min_steps[group_index] = bisect_left(
                    lower_steps, x=True, key=partial(is_infeasible_with, group_index)
                )
            else:
                relaxed_min_steps[group_index] = requested_steps
        return GroupBounds(self.partition, relaxed_min_steps, max_steps)

    def find_violated_groups(self, steps: IntArray, total_steps: int) -> BoolArray:
        """Return whether `steps` (K,) puts each group (G,) outside its shares of `total_steps`."""
        requested_bounds = self.compute_requested_bounds(total_steps)
        totals = self.partition.group_ad_line_mask @ steps
        return (totals < requested_bounds.min_steps) | (totals > requested_bounds.max_steps)

    def compute_total_range(self, min_steps: IntArray, max_steps: IntArray) -> tuple[float, float]:
        """Return the lowest and highest total, in steps, at which each group can meet its shares.

        `min_steps` and `max_steps` (K,) bound the ad lines. A group whose ad lines all have a
        maximum of 0 does not limit the highest total.
        """
        membership = self.partition.group_ad_line_mask
        min_shares = np.array(self.min_shares, dtype=float)
        max_shares = np.array(self.max_shares, dtype=float)
        min_totals = [
            _divide_or_zero(membership @ min_steps, max_shares),
            _divide_or_zero(~membership @ min_steps, 1 - min_shares),
        ]
        max_totals = _divide_or_zero(membership @ max_steps.astype(float), min_shares)
        return (
            float(np.max(min_totals)),
            float(max_totals.min(where=max_totals > 0, initial=np.inf)),
        )


@dataclass(frozen=True)
class HardConstraints:
    """The user's settings for one campaign and day. Arrays are (K,), and amounts are in steps."""

    total_steps: int
    budget_step: float  # the size of one step, in currency units
    grid_size: int  # the number of shares that the total is divided into, N in the paper
    min_steps: IntArray
    max_steps: IntArray  # at least `total_steps` if the ad line has no maximum
    min_if_funded: IntArray
    is_paused: BoolArray  # gets no budget: paused, stopped, or outside its dates
    max_daily_change: float | None
    spend_all: bool
    min_change: float = 0.0
    groups: GroupShareConstraints | None = None
    group_bounds: GroupBounds | None = None  # `groups` at `total_steps`; set by `with_total`
    # The optimal shares at a nearby total. If set, the solver rescales them and skips the knapsack.
    warm_start_shares: FloatArray | None = None

    def with_total(self, total_steps: int) -> HardConstraints:
        """Return a copy with `total_steps` and the matching group bounds.

        The total takes precedence, so all `min_steps` are dropped if it cannot cover them.
        """
        constraints = replace(self, total_steps=total_steps, group_bounds=None)
        if not constraints.has_feasible_minimums:
            constraints = replace(constraints, min_steps=np.zeros_like(self.min_steps))
        if self.groups is None:
            return constraints
        group_bounds = self.groups.compute_feasible_bounds(
            constraints.compute_bounds(), total_steps
        )
        return replace(constraints, group_bounds=group_bounds)

    @property
    def grid_spacing(self) -> float:
        """The number of steps per knapsack level, which is at least 1."""
        return self.total_steps / min(self.grid_size, self.total_steps)

    @property
    def equal_share_steps(self) -> float:
        """The total divided by the number of ad lines that are not paused."""
        return self.total_steps / max(int((~self.is_paused).sum()), 1)

    @property
    def has_feasible_minimums(self) -> bool:
        """Whether the total covers all minimums, as validation ensures for the saved budget."""
        return bool(self.required_steps @ ~self.is_paused <= self.total_steps)

    @property
    def required_steps(self) -> IntArray:
        """The steps that each ad line must get on a day when it runs."""
        return np.maximum(self.min_steps, self.min_if_funded) * (self.min_steps > 0)

    def compute_total_range(self) -> tuple[float, float]:
        """Return the lowest and highest total, in steps, that allow all minimums and shares."""
        min_steps = self.required_steps * ~self.is_paused
        max_steps = self.max_steps * ~self.is_paused
        min_total, max_total = (
            self.groups.compute_total_range(min_steps, max_steps) if self.groups else (0.0, np.inf)
        )
        return max(min_total, float(min_steps.sum())), max_total

    def compute_bounds(self, low: IntArray | int = 0, high: IntArray | None = None) -> BudgetBounds:
        """Return the hard bounds, narrowed toward the soft bounds `low` and `high` (K,).

        The hard bounds take precedence where the two conflict.
        """
        is_disabled = self.is_paused | (self.min_if_funded > self.total_steps)
        max_steps = np.where(is_disabled, 0, np.minimum(self.max_steps, self.total_steps))
        min_steps = np.where(self.is_paused, 0, self.min_steps)
        min_funded_steps = np.where(max_steps > 0, np.maximum(min_steps, self.min_if_funded), 0)
        lower_bound = np.minimum(np.maximum(low, min_funded_steps), max_steps)
        upper_bound = (
            max_steps if high is None else np.minimum(np.maximum(high, lower_bound), max_steps)
        )
        is_optional = (min_steps == 0) & (low == 0) & (lower_bound > 0)
        return BudgetBounds(lower_bound, upper_bound, is_optional, self.group_bounds)


def _divide_or_zero(steps: IntArray | FloatArray, shares: FloatArray) -> FloatArray:
    return np.divide(steps, shares, out=np.zeros(len(shares)), where=shares > 0)
