"""Rounding and formatting of computed values, and handling of numerical failures."""

from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal

import numpy as np

from app.bandit.models.posterior import PredictionIntervals
from app.domain import input_limits
from app.domain.errors import NumericalError
from app.domain.objective import Objective
from app.domain.performance import PerformanceTotals
from app.domain.schema import Interval

REWARD_DECIMALS = 4
MIN_DENOMINATOR = 1e-12


@contextmanager
def translate_numerical_errors() -> Iterator[None]:
    """Re-raise numerical failures as a `NumericalError` with a message for the user.

    Floating-point warnings are suppressed, because `to_rounded_intervals` and the optimizer reject
    non-finite values.
    """
    try:
        with np.errstate(all="ignore"):
            yield
    except (np.linalg.LinAlgError, NumericalError) as error:
        message = f"The calculation failed ({error}). Check the results for extreme values."
        raise NumericalError(message) from error


def compute_ratio(numerator: float, denominator: float) -> float | None:
    """Return the ratio to four significant digits, or None unless `denominator` is positive."""
    return float(f"{numerator / denominator:.4g}") if denominator > MIN_DENOMINATOR else None


def format_significant_digits(number: float, digits: int = 4) -> str:
    """Return `number` to `digits` significant digits, with thousands separators and no exponent."""
    return f"{Decimal(f'{number + 0.0:.{digits}g}'):,f}"  # adding 0.0 turns -0.0 into 0.0


def to_rounded_intervals(intervals: PredictionIntervals, column: int = 0) -> list[Interval]:
    """Return a rounded interval per row of `column`, or raise `NumericalError` if not finite."""
    arrays = (intervals.mean, intervals.low, intervals.high)
    values = np.column_stack([array[:, column] for array in arrays])
    if not np.isfinite(values).all():
        raise NumericalError("a forecast is not finite")
    return [Interval(*row) for row in values.round(REWARD_DECIMALS).tolist()]


def build_totals(objective: Objective, spend: float, reward: float) -> PerformanceTotals:
    """Return rounded totals, with return on spend for revenue and cost per result otherwise."""
    return PerformanceTotals(
        spend=round(spend, input_limits.MAX_MONEY_DECIMALS),
        reward=round(reward, REWARD_DECIMALS),
        cost_per_result=None if objective.is_monetary else compute_ratio(spend, reward),
        return_on_spend=compute_ratio(reward, spend) if objective.is_monetary else None,
    )
