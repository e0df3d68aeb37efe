"""Restatements: observations that are sent again later, which reveal conversion delays.

An observation's age is the number of days from its date to its campaign's latest observation date.
Ages do not depend on the clock, so a report has the same effect whenever it is imported.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.domain.observations import UNKNOWN_AGE, ObservationBatch, compute_row_keys

MAX_AGE_DAYS = 60  # ages are capped here, because no later conversions are expected
# Platforms credit invalid clicks afterwards, which changes spend slightly. A larger change means
# that the stored observation covered a partial day.
MAX_SPEND_RESTATEMENT_FRACTION = 0.03
# Applied to an ad line's sums whenever it has new restatements, because delays change over time.
RESTATEMENT_DECAY_FACTOR = 0.98

# For the ad line with key "ad_line": the total reward of observations received at "age" ("before"),
# and their total when next received, at "next_age" ("after"). Once accumulated, an ad line has at
# most one entry per pair of ages. It is stored as raw bytes, so the layout must not change.
RESTATEMENT_DTYPE = np.dtype(
    [("ad_line", "<i8"), ("age", "u1"), ("next_age", "u1"), ("before", "<f4"), ("after", "<f4")]
)
RestatementArray = NDArray[Any]


def create_empty_restatements() -> RestatementArray:
    """Return a restatement array with no entries."""
    return np.zeros(0, RESTATEMENT_DTYPE)


def assign_ages(
    observations: ObservationBatch, latest_date_ordinals: NDArray[np.int64]
) -> ObservationBatch:
    """Return a copy of `observations` with `age` and `first_age` set.

    `latest_date_ordinals` has, for each row, its campaign's latest date including `observations`.
    """
    age = np.minimum(latest_date_ordinals - observations.date_ordinal, MAX_AGE_DAYS).astype(
        np.int16
    )
    return replace(observations, first_age=age, age=age)


def find_common_rows(
    stored: ObservationBatch, incoming: ObservationBatch
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the indices into `stored` and `incoming` of rows with the same ad line and date."""
    _, stored_indices, incoming_indices = np.intersect1d(
        compute_row_keys(stored),
        compute_row_keys(incoming),
        assume_unique=True,
        return_indices=True,
    )
    return stored_indices, incoming_indices


def extract_restatements(stored: ObservationBatch, incoming: ObservationBatch) -> RestatementArray:
    """Return a restatement for each `stored` row that `incoming` repeats at a higher age.

    Rows with an unchanged reward are included. Rows are skipped if the stored one was provisional
    or partial, or if the new reward is not positive.
    """
    stored_indices, incoming_indices = find_common_rows(stored, incoming)
    old, new = stored[stored_indices], incoming[incoming_indices]
    has_aged = (old.age != UNKNOWN_AGE) & (new.age > old.age)
    has_same_spend = np.abs(new.spend - old.spend) <= MAX_SPEND_RESTATEMENT_FRACTION * new.spend
    is_informative = has_aged & has_same_spend & ~old.is_provisional & (new.reward > 0)
    restatements = np.empty(is_informative.sum(), RESTATEMENT_DTYPE)
    restatements["ad_line"] = new.ad_line_key[is_informative]
    restatements["age"] = old.age[is_informative]
    restatements["next_age"] = new.age[is_informative]
    restatements["before"] = np.maximum(old.reward[is_informative], 0.0)
    restatements["after"] = new.reward[is_informative]
    return restatements


def accumulate_restatements(
    stored: RestatementArray, incoming: RestatementArray
) -> RestatementArray:
    """Return the sums of `stored` and `incoming`, grouped and sorted by ad line and pair of ages.

    The stored sums of ad lines that appear in `incoming` are decayed first.
    """
    combined = np.concatenate([stored, incoming])
    group_keys = (combined["ad_line"] * (MAX_AGE_DAYS + 1) + combined["age"]) * (MAX_AGE_DAYS + 1)
    group_keys += combined["next_age"]
    _, first_indices, group_indices = np.unique(group_keys, return_index=True, return_inverse=True)
    weights = np.ones(len(combined))
    weights[: len(stored)] = np.where(
        np.isin(stored["ad_line"], incoming["ad_line"]), RESTATEMENT_DECAY_FACTOR, 1.0
    )
    sums = combined[first_indices]
    for field_name in ("before", "after"):
        sums[field_name] = np.bincount(group_indices, weights * combined[field_name], len(sums))
    return sums
