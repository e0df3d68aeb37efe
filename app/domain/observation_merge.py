"""Merging incoming observations with stored ones."""

import datetime as dt
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.domain.goals import DateRange
from app.domain.observations import Counts, ObservationBatch
from app.domain.restatements import find_common_rows

RowMask = NDArray[np.bool_]


class ObservationMerge(NamedTuple):
    """The outcome of a merge. Every field has one entry per incoming row."""

    observations: ObservationBatch  # the rows to store
    is_new: RowMask
    is_changed: RowMask  # replaces a stored row that has different values
    has_aged: RowMask  # has a higher age than the stored row

    @property
    def counts(self) -> Counts:
        created_count, updated_count = int(self.is_new.sum()), int(self.is_changed.sum())
        return Counts(
            created_count,
            updated_count,
            unchanged=len(self.observations) - created_count - updated_count,
        )


def merge_observations(
    stored: ObservationBatch, incoming: ObservationBatch, *, keep_budgets: bool
) -> ObservationMerge:
    """Merge `incoming` with `stored`, and return the rows to store and how each one changed.

    A row without clicks keeps the stored clicks if its spend is unchanged. With `keep_budgets`, a
    row without a budget keeps the stored budget.
    """
    stored_indices, incoming_indices = find_common_rows(stored, incoming)
    old, new = stored[stored_indices], incoming[incoming_indices]
    clicks = np.where(np.isnan(new.clicks) & (new.spend == old.spend), old.clicks, new.clicks)
    budget = np.where(np.isnan(new.budget) & keep_budgets, old.budget, new.budget)
    is_unchanged = (
        (new.reward == old.reward)
        & (new.spend == old.spend)
        & (new.is_provisional == old.is_provisional)
        & _is_equal_or_both_nan(clicks, old.clicks)
        & _is_equal_or_both_nan(budget, old.budget)
    )
    merged = replace(
        incoming,
        clicks=_with_values_at(incoming.clicks, incoming_indices, clicks),
        budget=_with_values_at(incoming.budget, incoming_indices, budget),
        first_age=_with_values_at(incoming.first_age, incoming_indices, old.first_age),
    )
    is_new = np.ones(len(incoming), bool)
    is_changed, has_aged = np.zeros((2, len(incoming)), bool)
    is_new[incoming_indices] = False
    is_changed[incoming_indices] = ~is_unchanged
    has_aged[incoming_indices] = new.age > old.age
    return ObservationMerge(merged, is_new, is_changed, has_aged)


def compute_date_ranges_by_key(
    keys: NDArray[np.int64], date_ordinals: NDArray[np.int64]
) -> dict[int, DateRange]:
    """Return the range of `date_ordinals` for each distinct value in the parallel array `keys`."""
    unique_keys, key_indices = np.unique(keys, return_inverse=True)
    min_ordinals, max_ordinals = np.full((2, len(unique_keys)), [[dt.date.max.toordinal()], [0]])
    np.minimum.at(min_ordinals, key_indices, date_ordinals)
    np.maximum.at(max_ordinals, key_indices, date_ordinals)
    first_dates, last_dates = (
        map(dt.date.fromordinal, ordinals.tolist()) for ordinals in (min_ordinals, max_ordinals)
    )
    return dict(zip(unique_keys.tolist(), map(DateRange, first_dates, last_dates), strict=True))


def _is_equal_or_both_nan(left: NDArray[np.float64], right: NDArray[np.float64]) -> RowMask:
    return (left == right) | (np.isnan(left) & np.isnan(right))


def _with_values_at[Value: np.generic](
    column: NDArray[Value], indices: NDArray[np.intp], values: NDArray[Value]
) -> NDArray[Value]:
    updated = column.copy()
    updated[indices] = values
    return updated
