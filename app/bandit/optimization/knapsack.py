"""The multiple-choice knapsack, solved exactly by dynamic programming.

Each ad line takes one level, and level j uses j units of capacity. With table[k, n] the highest
value that the first k ad lines get from exactly n units:

    table[k + 1, n] = max over levels j of table[k, n - j] + values[k, j]

With groups, one table is filled per cell, and a second problem treats each cell as an ad line.
"""

from typing import Any

import numpy as np

from app.bandit.arrays import FloatArray, IntArray
from app.bandit.optimization import milp
from app.bandit.optimization.bounds import GroupBounds
from app.jit import compile_jit


def solve_multiple_choice_knapsack(
    values: FloatArray, capacity: int, *, spend_all: bool
) -> IntArray:
    """Return the levels (K,) that maximize the total of `values` (K, J) within `capacity`.

    A value of -inf forbids a level, including level 0. With `spend_all`, the levels sum to the
    highest feasible total up to `capacity`. All levels are -1 if the problem is infeasible.
    """
    levels: IntArray = solve_knapsack_batch(values[None], capacity, spend_all=spend_all)[0]
    return levels


def solve_knapsack_batch(values: FloatArray, capacity: int, *, spend_all: bool) -> IntArray:
    """Return the levels (C, K) of `solve_multiple_choice_knapsack` for `values` (C, K, J)."""
    levels = np.full(values.shape[:2], -1)
    table = np.empty((values.shape[1] + 1, capacity + 1))
    _solve_batch(np.ascontiguousarray(values), table, spend_all, levels)
    return levels


def solve_knapsack_with_groups(
    values: FloatArray, group_bounds: GroupBounds, total_range: range
) -> IntArray:
    """Return the levels (K,) that maximize the total of `values` (K, J) within `group_bounds`.

    `group_bounds` is in levels. The levels sum to a value in `total_range` if possible, and are all
    -1 if the problem is infeasible.
    """
    capacity, infeasible_levels = total_range[-1], np.full(len(values), -1)
    values_by_cell = [
        np.ascontiguousarray(values[cell_mask])
        for cell_mask in group_bounds.partition.cell_ad_line_mask
    ]
    tables = [np.empty((len(cell_values) + 1, capacity + 1)) for cell_values in values_by_cell]
    for cell_values, table in zip(values_by_cell, tables, strict=True):
        _fill_value_table(cell_values, table)
    low, high = group_bounds.compute_cell_ranges(
        np.zeros(len(values), np.int64), np.full(len(values), capacity)
    )
    totals = np.arange(capacity + 1)
    is_allowed = (low[:, None] <= totals) & (totals <= high[:, None])
    best_cell_values = np.where(is_allowed, [table[-1] for table in tables], -np.inf)
    if group_bounds.partition.has_overlap:
        cell_totals = milp.solve_cell_levels(
            best_cell_values, group_bounds.to_linear_constraints(total_range[0], capacity)
        )
    else:
        cell_totals = solve_multiple_choice_knapsack(best_cell_values, capacity, spend_all=True)
    if cell_totals is None or (cell_totals < 0).any():
        return infeasible_levels

    levels = infeasible_levels.copy()
    for cell_index, cell_mask in enumerate(group_bounds.partition.cell_ad_line_mask):
        cell_levels = levels[cell_mask]
        _find_levels_by_backtracking(
            values_by_cell[cell_index], tables[cell_index], cell_totals[cell_index], cell_levels
        )
        levels[cell_mask] = cell_levels
    return levels


@compile_jit
def _solve_batch(values: FloatArray, table: FloatArray, spend_all: bool, levels: IntArray) -> None:  # noqa: FBT001
    """Fill `levels` (C, K) for each feasible campaign, with `table` as scratch space."""
    for campaign_index in range(len(values)):
        _fill_value_table(values[campaign_index], table)
        value_by_total = table[-1]
        # A literal 0 would make numba compile `_find_levels_by_backtracking` a second time.
        best_total: Any = np.int64(0)
        for total in range(len(value_by_total)):
            if value_by_total[total] > (-np.inf if spend_all else value_by_total[best_total]):
                best_total = total
        if value_by_total[best_total] > -np.inf:
            _find_levels_by_backtracking(
                values[campaign_index], table, best_total, levels[campaign_index]
            )


@compile_jit
def _fill_value_table(values: FloatArray, table: FloatArray) -> None:
    """Fill `table` (K + 1, capacity + 1) from `values` (K, J). Unreachable totals are -inf."""
    ad_line_count, level_count = values.shape
    total_count = table.shape[1]
    table.fill(-np.inf)
    table[0, 0] = 0.0
    start, stop = 0, 1  # the ad lines so far can only reach totals in range(start, stop)
    for row in range(ad_line_count):
        min_level, max_level = total_count, 0
        for level in range(min(level_count, total_count)):
            value = values[row, level]
            if value > -np.inf:
                min_level, max_level = min(min_level, level), level
                previous_row, next_row = table[row, start:], table[row + 1, start + level :]
                for offset in range(min(stop, total_count - level) - start):
                    next_row[offset] = max(next_row[offset], previous_row[offset] + value)
        start += min_level
        stop += max_level


@compile_jit
def _find_levels_by_backtracking(
    values: FloatArray, table: FloatArray, total: int, levels: IntArray
) -> None:
    """Fill `levels` (K,) with the choices that achieve the value `table[-1, total]`."""
    for row in range(len(values) - 1, -1, -1):
        level = 0
        while table[row, total - level] + values[row, level] != table[row + 1, total]:
            level += 1
        levels[row] = level
        total -= level
