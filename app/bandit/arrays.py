"""Array type aliases, and small array functions used throughout `app.bandit`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.signedinteger[Any]]
BoolArray = NDArray[np.bool_]
StructuredArray = NDArray[Any]  # has a dtype with named fields
# One element of a StructuredArray. Numba-compiled code accesses its fields as attributes.
StructuredScalar = Any

Z_80 = 1.2815515655446004  # half-width of an 80% normal interval, in standard deviations
TINY = 1e-300  # added to denominators so that 0 / 0 evaluates to 0
ALL_AD_LINES = slice(None)


def compute_row_medians(values: FloatArray, default: FloatArray | float) -> FloatArray:
    """Return the lower median of each row's finite `values`, or `default` if the row has none."""
    is_finite = np.isfinite(values)
    finite_count = is_finite.sum(axis=1)
    sorted_values = np.sort(np.where(is_finite, values, np.inf), axis=1)
    return np.where(
        finite_count > 0, sorted_values[np.arange(len(values)), (finite_count - 1) // 2], default
    )


def multiply_matrices_by_vectors(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    """Return the products (..., m) of `matrices` (..., m, n) and `vectors` (..., n)."""
    products: FloatArray = (matrices @ vectors[..., None])[..., 0]
    return products


def find_last_true(mask: BoolArray) -> IntArray:
    """Return the column index of the last True in each row of `mask`, or -1 if there is none."""
    return np.where(mask.any(axis=1), mask.shape[1] - 1 - mask[:, ::-1].argmax(axis=1), -1)


def compute_trailing_means(values: FloatArray, window_days: int) -> FloatArray:
    """Return the mean of the finite `values` (L, W) in the `window_days` ending at each column.

    The mean is NaN where the window has no finite value.
    """
    is_finite = np.isfinite(values)
    sums = np.stack([np.where(is_finite, values, 0.0), is_finite]).cumsum(axis=2)
    sums[..., window_days:] = sums[..., window_days:] - sums[..., :-window_days]
    total, count = sums
    return total / np.where(count > 0, count, np.nan)
