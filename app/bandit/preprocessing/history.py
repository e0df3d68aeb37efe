"""`History`: the data of a batch of campaigns, as dense arrays of ad lines by days."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from app.bandit.arrays import BoolArray, FloatArray, IntArray, StructuredArray, find_last_true
from app.domain.restatements import RestatementArray
from app.jit import compile_jit

Attributes = Mapping[str, str | float]

# An ad line's properties that are not daily series. Dates are ordinals, and 0 means no date.
AD_LINE_METADATA_DTYPE = np.dtype(
    [
        ("source", np.int64),  # index of the ad line's source, unique across the batch
        ("is_paused", bool),  # by the user, or on its platform
        ("is_outside_dates", bool),  # on the requested date
        ("is_stopped_on_platform", bool),  # according to an import
        ("resumed_after", np.int64),  # inactivity up to this date is ignored
        ("last_spend_day", np.int64),  # may be before the window
        ("delay_days", float),  # the user's estimate of the mean conversion delay, or NaN
        ("is_dated_by_purchase", bool),  # its platform is known to date conversions by purchase
    ]
)
# The fields of `History` with shape (L, W).
DAILY_ARRAY_FIELDS = (
    "reward", "clicks", "spend", "budget", "recommended_budget", "is_provisional", "is_partial",
    "first_age", "age", "maturity_ratio", "is_excluded", "promotion_multiplier",
)  # fmt: skip


@dataclass(frozen=True)
class History:
    """The observations and settings of a batch of campaigns.

    Each campaign's window ends on its own latest observation date. NaN means unknown.
    """

    # (C + 1,) campaign c has the rows campaign_offsets[c]:campaign_offsets[c + 1], at least one.
    campaign_offsets: IntArray
    currencies: Sequence[str]  # (C,)
    daily_budget: FloatArray  # (C,) the baseline daily budget
    grid_size: IntArray  # (C,) the number of shares that the budget is divided into, N in the paper
    dates: IntArray  # (C, W) ordinals; whole weeks of a long pause are skipped
    is_recommendation_applied: BoolArray  # (C, W)
    attributes: Sequence[Attributes]  # (L,) each ad line's attributes merged with its campaign's
    ad_line_metadata: StructuredArray  # (L,) with dtype AD_LINE_METADATA_DTYPE
    restatements: RestatementArray  # "ad_line" holds the row index instead of the ad line key

    # The remaining fields have shape (L, W).
    reward: FloatArray
    clicks: FloatArray  # for objectives other than clicks
    spend: FloatArray
    budget: FloatArray  # the applied budget
    recommended_budget: FloatArray  # the last one served before the day ended, applied or not
    is_provisional: BoolArray  # received before the day ended
    is_partial: BoolArray  # its spend shows that the observation covers only part of the day
    first_age: IntArray  # age in days when first received
    age: IntArray  # age in days at which `reward` was measured
    # The expected reported reward, divided by the final reward that the day's spend earns.
    maturity_ratio: FloatArray
    is_excluded: BoolArray  # covered by an exclusion event
    # 1 on an ordinary day. NaN on an excluded day, and on the days of a promotion that has ended.
    promotion_multiplier: FloatArray

    @property
    def campaign_count(self) -> int:
        return len(self.campaign_offsets) - 1

    @property
    def day_count(self) -> int:
        return int(self.spend.shape[1])

    @property
    def last_day(self) -> IntArray:
        """The ordinal (C,) of the last date in each campaign's window."""
        return self.dates[:, -1]

    @cached_property
    def ad_line_counts(self) -> IntArray:
        """The number of ad lines (C,) in each campaign."""
        return self.campaign_offsets[1:] - self.campaign_offsets[:-1]

    @cached_property
    def campaign_index(self) -> IntArray:
        """The index (L,) of each ad line's campaign."""
        return np.arange(self.campaign_count).repeat(self.ad_line_counts)

    @cached_property
    def is_informative(self) -> BoolArray:
        """Whether each observation (L, W) has the spend and reward to inform a response curve."""
        return (self.spend > 0) & ~np.isnan(self.reward)

    @cached_property
    def is_complete(self) -> BoolArray:
        """Whether each observation (L, W) exists and covers its whole day."""
        return ~(self.is_provisional | self.is_partial | np.isnan(self.spend))

    @cached_property
    def complete_day_spend(self) -> FloatArray:
        """The spend (L, W) where it is positive and the observation is complete; NaN elsewhere."""
        return np.where(self.is_complete & (self.spend > 0), self.spend, np.nan)

    @cached_property
    def budget_or_spend(self) -> FloatArray:
        return np.where(np.isnan(self.budget), self.spend, self.budget)

    @cached_property
    def budget_or_recommendation(self) -> FloatArray:
        return np.where(np.isnan(self.budget), self.recommended_budget, self.budget)

    @cached_property
    def last_reported_column(self) -> IntArray:
        """The last column (L,) that each ad line's source reported, or -1 if there is none."""
        return find_last_true(self.sum_within_source(~np.isnan(self.spend)) > 0)

    @cached_property
    def campaign_has_spend(self) -> BoolArray:
        """Whether each campaign and day (C, W) has a complete observation with positive spend."""
        return self.sum_by_campaign(self.complete_day_spend > 0) > 0

    def get_ad_line_slice(self, campaign_index: int) -> slice:
        """Return the rows of the campaign at `campaign_index`."""
        return slice(
            int(self.campaign_offsets[campaign_index]),
            int(self.campaign_offsets[campaign_index + 1]),
        )

    def sum_by_campaign(self, values: FloatArray | IntArray | BoolArray) -> FloatArray:
        """Return the sums (C, ...) of `values` (L, ...) over each campaign's ad lines."""
        return sum_by_group(self.campaign_index, self.campaign_count, values)

    def compute_campaign_means(self, values: FloatArray) -> FloatArray:
        """Return the means (C, n) of `values` (L, n) over each campaign's ad lines."""
        return self.sum_by_campaign(values) / self.ad_line_counts[:, None]

    def sum_within_source(self, values: FloatArray | BoolArray) -> FloatArray:
        """Return, for each ad line, the sum of `values` (L, ...) over its source's ad lines."""
        # The copy is contiguous. A strided view would make numba compile a second signature.
        source_index = self.ad_line_metadata["source"].copy()
        return sum_by_group(source_index, int(source_index.max()) + 1, values)[source_index]

    def compute_source_medians(self, values: FloatArray) -> FloatArray:
        """Return, for each ad line, the lower median of the finite `values` (L,) in its source."""
        source_index = self.ad_line_metadata["source"]
        order = np.lexsort((values, source_index))
        median_offset = (
            np.maximum(self.sum_within_source(np.isfinite(values)).astype(np.int64) - 1, 0) // 2
        )
        return values[order[np.searchsorted(source_index[order], source_index) + median_offset]]

    def without_event_effects(self) -> History:
        """Return a copy with rewards divided by `promotion_multiplier`.

        Rewards become NaN where the multiplier is NaN, and clicks wherever it is not 1.
        """
        if (self.promotion_multiplier == 1).all():
            return self
        clicks = np.where(self.promotion_multiplier == 1, self.clicks, np.nan)
        return replace(self, reward=self.reward / self.promotion_multiplier, clicks=clicks)

    def without_event_spend(self) -> History:
        """Return a copy with NaN spend on excluded days and in promotions that have ended."""
        is_masked = np.isnan(self.promotion_multiplier)
        if not is_masked.any():
            return self
        return replace(self, spend=np.where(is_masked, np.nan, self.spend))

    def without_last_days(self, day_count: int) -> History:
        """Return a copy without the last `day_count` columns. `day_count` must be positive."""
        truncated_arrays = {
            name: getattr(self, name)[:, :-day_count]
            for name in ("dates", "is_recommendation_applied", *DAILY_ARRAY_FIELDS)
        }
        return replace(self, **truncated_arrays)


def sum_by_group(
    group_indices: IntArray, group_count: int, values: FloatArray | IntArray | BoolArray
) -> FloatArray:
    """Return the sums (`group_count`, ...) of `values` (n, ...), grouped by `group_indices` (n,).

    This is several times faster than `np.add.reduceat`.
    """
    matrix = np.ascontiguousarray(values, dtype=np.float64).reshape(len(group_indices), -1)
    totals = np.zeros((group_count, matrix.shape[1]))
    _accumulate_rows(group_indices, matrix, totals)
    return totals.reshape(group_count, *values.shape[1:])


@compile_jit
def _accumulate_rows(group_indices: IntArray, matrix: FloatArray, totals: FloatArray) -> None:
    for row in range(len(matrix)):
        group_index = group_indices[row]
        for column in range(matrix.shape[1]):
            totals[group_index, column] += matrix[row, column]
