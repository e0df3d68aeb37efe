"""Observations in columnar form, their aggregates, and the budgets recommended for their days."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.domain.schema import ResponseSchema

HISTORY_WINDOW_DAYS = 120  # drift makes older observations uninformative, so they are not loaded
RECENT_DAYS = 28  # how long an ad line's spend counts as evidence of what it can spend
MAX_FRESH_AGE_DAYS = 3  # an allocation normally has observations up to two days before its date
DAYS_PER_WEEK = 7
UNKNOWN_AGE = -1
DATE_ORDINAL_BITS = 20  # enough for the ordinal of any accepted date
# An ad line's key and budget. It is stored as raw bytes, so field order and types must not change.
AD_LINE_BUDGET_DTYPE = np.dtype([("ad_line", "<i8"), ("budget", "<f8")])


@dataclass(frozen=True)
class ObservationBatch:
    """Observations as parallel arrays, with one row per ad line and day.

    `app.domain.restatements` defines the age of an observation.
    """

    ad_line_key: NDArray[np.int64]
    date_ordinal: NDArray[np.int64]
    reward: NDArray[np.float64]
    spend: NDArray[np.float64]
    budget: NDArray[np.float64]  # NaN if not reported
    clicks: NDArray[np.float64]  # for objectives other than clicks; NaN if not reported
    is_provisional: NDArray[np.bool_]  # received before its day ended
    first_age: NDArray[np.int16]  # age in days when first received
    age: NDArray[np.int16]  # age in days when last received

    @classmethod
    def from_columns(
        cls,
        *,
        ad_line_key: NDArray[np.int64],
        date_ordinal: NDArray[np.int64],
        reward: NDArray[np.float64],
        spend: NDArray[np.float64],
        budget: NDArray[np.float64] | None = None,
        clicks: NDArray[np.float64] | None = None,
    ) -> ObservationBatch:
        """Build a batch whose rows have unknown ages and are not provisional."""
        row_count = len(ad_line_key)
        return cls(
            ad_line_key=ad_line_key,
            date_ordinal=date_ordinal,
            reward=reward,
            spend=spend,
            budget=np.full(row_count, np.nan) if budget is None else budget,
            clicks=np.full(row_count, np.nan) if clicks is None else clicks,
            is_provisional=np.zeros(row_count, bool),
            first_age=np.full(row_count, UNKNOWN_AGE, np.int16),
            age=np.full(row_count, UNKNOWN_AGE, np.int16),
        )

    @classmethod
    def concatenate(cls, batches: Sequence[ObservationBatch]) -> ObservationBatch:
        """Return the rows of all `batches` in order. `batches` must not be empty."""
        names = [column.name for column in fields(cls)]
        return cls(*(np.concatenate([getattr(batch, name) for batch in batches]) for name in names))

    @classmethod
    def create_empty(cls) -> ObservationBatch:
        """Return a batch with no rows."""
        integers, floats = np.zeros(0, np.int64), np.zeros(0)
        return cls.from_columns(
            ad_line_key=integers, date_ordinal=integers, reward=floats, spend=floats
        )

    def __len__(self) -> int:
        return len(self.ad_line_key)

    def __getitem__(self, rows: NDArray[Any] | slice) -> ObservationBatch:
        return ObservationBatch(*(getattr(self, column.name)[rows] for column in fields(self)))


@dataclass(frozen=True)
class Counts(ResponseSchema):
    """The numbers of observations that a request created, updated and left unchanged."""

    created: int
    """The number of new observations."""
    updated: int
    """The number of observations that replaced different stored values."""
    unchanged: int
    """The number of observations that were already stored with the same values."""


class CampaignActivity(NamedTuple):
    """The size and latest observation date of a campaign that has observations."""

    ad_line_count: int
    last_date_ordinal: int


class RecommendedBudgets(NamedTuple):
    """The budgets of a revision that was served before its day ended, and so may have applied."""

    date: dt.date
    budgets: NDArray[Any]  # with dtype AD_LINE_BUDGET_DTYPE


class DailyTotals(NamedTuple):
    """Campaign totals as arrays of shape (campaigns, days), starting on `first_date`.

    A total is NaN on a day that has no observations or has a provisional one.
    """

    first_date: dt.date
    reward: NDArray[np.float64]
    spend: NDArray[np.float64]


class AdLineSums(NamedTuple):
    """An ad line's total spend and reward over a date range."""

    spend: float = 0.0
    reward: float = 0.0
    day_count: int = 0  # days with an observation


def compute_row_keys(observations: ObservationBatch) -> NDArray[np.int64]:
    """Return one integer per row that uniquely encodes its ad line key and date."""
    return (observations.ad_line_key << DATE_ORDINAL_BITS) + observations.date_ordinal
