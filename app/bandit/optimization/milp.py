"""Mixed-integer linear programs for group constraints that the knapsack cannot express.

Every solver function returns None if it finds no feasible solution.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from app.bandit.arrays import TINY, BoolArray, FloatArray, IntArray

# A finer grid is subsampled to this size, and then searched in full near the best solution.
MAX_LEVELS_PER_CELL = 100
MAX_SEARCH_NODES = 10_000  # unlike a time limit, a node limit keeps the solution deterministic
MAX_COEFFICIENT = 1e5  # of a binary variable, because the solver's tolerances are absolute
ROUNDING_RADIUS_STEPS = 50  # how far from a fractional solution to search for an integer one


class LinearConstraints(NamedTuple):
    """The constraints `min_sums <= coefficients @ x <= max_sums`, with 0/1 coefficients."""

    coefficients: BoolArray
    min_sums: IntArray
    max_sums: IntArray

    def with_offset(self, offset: IntArray) -> LinearConstraints:
        """Return the equivalent constraints on `x - offset`."""
        sums = self.coefficients @ offset
        return LinearConstraints(self.coefficients, self.min_sums - sums, self.max_sums - sums)

    def is_feasible(self, x: IntArray) -> bool:
        """Return whether `x` satisfies every constraint."""
        shifted = self.with_offset(x)
        return bool(((shifted.min_sums <= 0) & (shifted.max_sums >= 0)).all())


class _ConstraintBlock(NamedTuple):
    """The arguments of one `scipy.optimize.LinearConstraint`."""

    coefficients: Any
    min_sums: FloatArray | IntArray | float
    max_sums: FloatArray | IntArray | float


def maximize_total(
    low: IntArray, high: IntArray, constraints: LinearConstraints
) -> IntArray | None:
    """Return the feasible integers between `low` and `high` that have the highest sum."""
    return _solve_integer_program(-np.ones(len(low)), low, high, constraints)


def find_nearest_feasible(
    target: IntArray, low: IntArray, high: IntArray, constraints: LinearConstraints
) -> IntArray | None:
    """Return the feasible integers between `low` and `high` nearest to `target` in L1 distance."""
    if constraints.is_feasible(target):
        return target
    # Each entry has two variables: an increase (>= 0) and a decrease (<= 0).
    shifted, zeros = constraints.with_offset(target), np.zeros_like(target)
    changes = _solve_integer_program(
        cost=np.repeat([1.0, -1.0], len(target)),
        low=np.append(zeros, low - target),
        high=np.append(high - target, zeros),
        constraints=shifted._replace(
            coefficients=np.hstack([shifted.coefficients, shifted.coefficients])
        ),
    )
    return None if changes is None else target + changes.reshape(2, -1).sum(axis=0)


def select_funded_ad_lines(
    low: IntArray, high: IntArray, is_optional: BoolArray, constraints: LinearConstraints
) -> BoolArray | None:
    """Return which ad lines (K,) to fund in order to reach the highest feasible total.

    A funded ad line gets from `low` to `high`. Only those with `is_optional` can be unfunded.
    """
    from scipy.sparse import diags_array, eye_array, hstack

    ad_line_count, scale = len(low), max(constraints.max_sums.max() / MAX_COEFFICIENT, 1.0)
    # The variables are K continuous amounts, followed by K binary indicators of being funded.
    blocks = [
        _ConstraintBlock(
            np.pad(constraints.coefficients, ((0, 0), (0, ad_line_count))),
            constraints.min_sums / scale,
            constraints.max_sums / scale,
        ),
        _ConstraintBlock(
            hstack([eye_array(ad_line_count), diags_array(-low / scale)]), 0.0, np.inf
        ),
        _ConstraintBlock(
            hstack([eye_array(ad_line_count), diags_array(-high / scale)]), -np.inf, 0.0
        ),
    ]
    bounds = (
        np.append(np.zeros(ad_line_count), ~is_optional),
        np.append(high / scale, np.ones(ad_line_count)),
    )
    solution = _solve_milp(
        np.repeat([-1.0, 0.0], ad_line_count),
        bounds,
        blocks,
        integrality=np.repeat([False, True], ad_line_count),
    )
    return None if solution is None else solution[ad_line_count:] > 1 / 2


def solve_cell_levels(values: FloatArray, constraints: LinearConstraints) -> IntArray | None:
    """Return the level (M,) of each cell that maximizes the total of `values` (M, J).

    A value of -inf forbids a level. The solution is approximate if a cell's levels are subsampled.
    """
    allowed_levels = [np.flatnonzero(np.isfinite(cell_values)) for cell_values in values]
    strides = np.array([len(levels) // MAX_LEVELS_PER_CELL + 1 for levels in allowed_levels])
    coarse_levels = _solve_on_subgrid(values, allowed_levels, strides, constraints)
    if coarse_levels is None or (strides == 1).all():
        return coarse_levels
    is_near = np.abs(np.arange(values.shape[1]) - coarse_levels[:, None]) <= strides.sum()
    nearby_levels = [np.flatnonzero(level_mask) for level_mask in is_near & np.isfinite(values)]
    refined_levels = _solve_on_subgrid(values, nearby_levels, np.ones_like(strides), constraints)
    return coarse_levels if refined_levels is None else refined_levels


def _solve_on_subgrid(
    values: FloatArray,
    allowed_levels: Sequence[IntArray],
    strides: IntArray,
    constraints: LinearConstraints,
) -> IntArray | None:
    """Return each cell's best level (M,) among its `allowed_levels`, subsampled by `strides`.

    `constraints` is loosened by the number of levels that the strides skip.
    """
    subgrids = [
        np.union1d(levels[::stride], levels[-1:])
        for levels, stride in zip(allowed_levels, strides, strict=True)
    ]
    # There is one binary variable per cell and level, and each cell selects exactly one.
    variable_cells = np.arange(len(subgrids)).repeat(list(map(len, subgrids)))
    variable_levels = np.concatenate(subgrids)
    cell_variable_mask = variable_cells == np.arange(len(subgrids))[:, None]
    slack = constraints.coefficients @ (strides - 1)
    blocks = [
        _ConstraintBlock(cell_variable_mask, 1.0, 1.0),
        _ConstraintBlock(
            constraints.coefficients[:, variable_cells] * variable_levels,
            constraints.min_sums - slack,
            constraints.max_sums + slack,
        ),
    ]
    shortfall = values.max(axis=1)[variable_cells] - values[variable_cells, variable_levels]
    cost = MAX_COEFFICIENT * shortfall / (shortfall.max(initial=0.0) + TINY)
    solution = _solve_milp(cost, (0.0, 1.0), blocks, integrality=True)
    return None if solution is None else variable_levels[solution > 1 / 2]


def _solve_integer_program(
    cost: FloatArray, low: IntArray, high: IntArray, constraints: LinearConstraints
) -> IntArray | None:
    """Minimize `cost @ x` over the integers by solving the LP relaxation and searching near it.

    If the groups use at most two attributes, the relaxed solution is already integral. With more
    attributes, it is nearly so.
    """
    fractional = _solve_milp(cost, (low, high), [_ConstraintBlock(*constraints)], integrality=False)
    if fractional is None:
        return None
    rounded: IntArray = np.rint(fractional).astype(np.int64).clip(low, high)
    if constraints.is_feasible(rounded) and np.allclose(rounded, fractional, rtol=0, atol=0.01):
        return rounded
    change_bounds = (
        np.maximum(low - rounded, -ROUNDING_RADIUS_STEPS),
        np.minimum(high - rounded, ROUNDING_RADIUS_STEPS),
    )
    changes = _solve_milp(
        cost, change_bounds, [_ConstraintBlock(*constraints.with_offset(rounded))], integrality=True
    )
    return None if changes is None else rounded + np.rint(changes).astype(np.int64)


def _solve_milp(
    cost: FloatArray,
    bounds: tuple[Any, Any],
    blocks: Sequence[_ConstraintBlock],
    *,
    integrality: BoolArray | bool,
) -> FloatArray | None:
    """Return the `x` that minimizes `cost @ x`, and is integer where `integrality` is True."""
    from scipy.optimize import Bounds, LinearConstraint, milp  # slow to import, and rarely needed

    solution: FloatArray | None = milp(
        cost,
        integrality=np.broadcast_to(integrality, cost.shape),
        bounds=Bounds(*bounds),
        constraints=[LinearConstraint(*block) for block in blocks],
        options={"mip_rel_gap": 0.0, "node_limit": MAX_SEARCH_NODES, "presolve": False},
    ).x
    return solution
