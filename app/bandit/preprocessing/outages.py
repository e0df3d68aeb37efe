"""Detection of outages: runs of days on which an ad line spent but its rewards almost stopped.

An outage that ends is treated as a tracking fault, and one that persists as a level shift. Each
candidate is tested against the preceding two weeks, with a negative binomial model of event counts.
Here, exposure is spend times maturity ratio, and a rate is events per unit of exposure.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import BoolArray, FloatArray, IntArray
from app.bandit.preprocessing.history import History
from app.jit import compile_inline, compile_jit

# Baselines consist of the latest observations that have exposure and are not in an outage.
BASELINE_ROWS = 14
LONG_BASELINE_ROWS = 56
MIN_BASELINE_ROWS = 3
# An outage's first day, and its first days in total, have under this fraction of expected events.
OUTAGE_RATE_FRACTION = 0.1
RECOVERY_RATE_FRACTION = 0.35  # a day above this fraction of expected events ends an outage
MIN_OUTAGE_SURPRISAL = 7.5  # negative log probability of observing no events
# Caps the baseline rate, so that the end of a spike is not mistaken for an outage.
MAX_MEAN_TO_MEDIAN_RATIO = 3.0
MAX_SUSPECT_DAYS = 5  # a longer outage is a level shift
MAX_OUTAGE_DAYS = 28  # if events still occur after this long, the rate has fallen but not stopped


@dataclass(frozen=True)
class Outages:
    """The observations that belong to outages."""

    outage_mask: BoolArray  # (L, W) in any outage
    ongoing_mask: BoolArray  # (L, W) in an outage that has not ended

    @cached_property
    def is_level_shift(self) -> BoolArray:
        """Whether each ad line's (L,) ongoing outage is long enough to count as its new level."""
        return self.ongoing_mask.sum(axis=1) > MAX_SUSPECT_DAYS

    def mask_history(self, history: History) -> History:
        """Return a copy of `history` with NaN rewards and clicks during outages.

        After a level shift, the days before the shift are masked instead.
        """
        if not self.outage_mask.any():
            return history
        is_masked = np.where(self.is_level_shift[:, None], ~self.ongoing_mask, self.outage_mask)
        return replace(
            history,
            reward=np.where(is_masked, np.nan, history.reward),
            clicks=np.where(is_masked, np.nan, history.clicks),
        )


class _AdLineSeries(NamedTuple):
    """One ad line's daily series. Arrays are (W,)."""

    event_counts: FloatArray
    spend: FloatArray
    exposure: FloatArray


def detect_outages(history: History, reward_per_event: FloatArray) -> Outages:
    """Return the outages of every ad line in `history`.

    `reward_per_event` (C,) is infinite if rewards are not counts, which disables detection.
    """
    event_counts = history.reward / reward_per_event[history.campaign_index, None]
    # Skip days with a negative reward, on which refunds hide the number of events.
    spend = np.where(history.reward >= 0, history.complete_day_spend, np.nan)
    outage_mask, ongoing_mask = np.zeros((2, *spend.shape), dtype=bool)
    _mark_outages(event_counts, spend, spend * history.maturity_ratio, outage_mask, ongoing_mask)
    return Outages(outage_mask, ongoing_mask)


@compile_jit
def _mark_outages(
    event_counts: FloatArray,
    spend: FloatArray,
    exposure: FloatArray,
    outage_mask: BoolArray,
    ongoing_mask: BoolArray,
) -> None:
    """Fill `outage_mask` and `ongoing_mask` in place. All arrays are (L, W)."""
    ad_line_count, day_count = event_counts.shape
    # The first `normal_count` entries are the columns so far that have exposure and no outage.
    normal_columns = np.empty(day_count, np.int64)
    # Prefix sums of event counts, exposure and spend over those columns.
    sums = np.zeros((day_count + 1, 3))
    for row in range(ad_line_count):
        normal_count = day = 0
        while day < day_count:
            end = day
            if normal_count >= MIN_BASELINE_ROWS and exposure[row, day] > 0:
                rate, mean_spend = _compute_baseline(sums, normal_count)
                if event_counts[row, day] < OUTAGE_RATE_FRACTION * rate * exposure[row, day]:
                    series = _AdLineSeries(event_counts[row], spend[row], exposure[row])
                    end = _find_outage_end(
                        series, normal_columns[:normal_count], (rate, mean_spend), day
                    )
            for column in range(day, end):
                outage_mask[row, column] = exposure[row, column] > 0
                ongoing_mask[row, column] = outage_mask[row, column] and end == day_count
            if end == day and exposure[row, day] > 0:
                normal_columns[normal_count] = day
                sums[normal_count + 1, 0] = sums[normal_count, 0] + event_counts[row, day]
                sums[normal_count + 1, 1] = sums[normal_count, 1] + exposure[row, day]
                sums[normal_count + 1, 2] = sums[normal_count, 2] + spend[row, day]
                normal_count += 1
            day = max(end, day + 1)


@compile_inline
def _compute_baseline(prefix_sums: FloatArray, end: int) -> tuple[float, float]:
    """Return the rate and mean spend of up to `BASELINE_ROWS` normal days before index `end`."""
    start = max(end - BASELINE_ROWS, 0)
    rate = (prefix_sums[end, 0] - prefix_sums[start, 0]) / (
        prefix_sums[end, 1] - prefix_sums[start, 1]
    )
    return rate, (prefix_sums[end, 2] - prefix_sums[start, 2]) / (end - start)


@compile_inline
def _find_outage_end(
    series: _AdLineSeries, normal_columns: IntArray, baseline: tuple[float, float], start: int
) -> int:
    """Return the column after an outage that begins at `start`, or `start` if there is none.

    `baseline` is the rate and mean spend from `_compute_baseline`.
    """
    event_counts, spend, exposure = series
    rate, mean_spend = baseline
    baseline_columns = normal_columns[-BASELINE_ROWS:]
    # Most zeros belong to sparse ad lines. Reject those before computing the expensive medians.
    if (
        _scan_until_recovery(event_counts, spend, exposure, (rate, mean_spend), start)[1]
        < MIN_OUTAGE_SURPRISAL
    ):
        return start

    for columns in (baseline_columns, normal_columns[-LONG_BASELINE_ROWS:]):
        rate = min(
            rate, MAX_MEAN_TO_MEDIAN_RATIO * _compute_median_rate(event_counts, exposure, columns)
        )
    end, expected_count = _scan_until_recovery(
        event_counts, spend, exposure, (rate, mean_spend), start
    )
    surprisal_per_event = _compute_surprisal_per_event(
        event_counts, exposure, baseline_columns, rate
    )
    return end if expected_count * surprisal_per_event >= MIN_OUTAGE_SURPRISAL else start


@compile_inline
def _compute_median_rate(
    event_counts: FloatArray, exposure: FloatArray, columns: IntArray
) -> float:
    """Return the median daily rate over `columns`, with half an event added to each day."""
    # Insertion sort, because numba takes seconds to compile `np.median`.
    rates = np.empty(len(columns))
    for index in range(len(columns)):
        rate = (event_counts[columns[index]] + 0.5) / exposure[columns[index]]
        while index > 0 and rates[index - 1] > rate:
            rates[index] = rates[index - 1]
            index -= 1
        rates[index] = rate
    return (rates[(len(columns) - 1) // 2] + rates[len(columns) // 2]) / 2


@compile_inline
def _scan_until_recovery(
    event_counts: FloatArray,
    spend: FloatArray,
    exposure: FloatArray,
    baseline: tuple[float, float],
    start: int,
) -> tuple[int, float]:
    """Return the column at which events recover, and the expected event count from `start`.

    The count covers at most `MAX_SUSPECT_DAYS` observations, because a drop that takes longer to
    become significant is not sudden. It is 0 if too many events occurred for an outage.
    """
    rate, mean_spend = baseline
    end, observation_count, expected_count, actual_count = len(event_counts), 0, 0.0, 0.0
    for day in range(start, len(event_counts)):
        if exposure[day] > 0:
            # Spend above the baseline has diminishing returns.
            mean = rate * exposure[day] * min(math.sqrt(mean_spend / spend[day]), 1.0)
            if event_counts[day] > RECOVERY_RATE_FRACTION * mean:
                end = day
                break
            observation_count += 1
            if observation_count > MAX_OUTAGE_DAYS and event_counts[day] > 0:
                return start, 0.0
            if observation_count <= MAX_SUSPECT_DAYS:
                expected_count += mean
                actual_count += event_counts[day]
    return end, expected_count if actual_count < OUTAGE_RATE_FRACTION * expected_count else 0.0


@compile_inline
def _compute_surprisal_per_event(
    event_counts: FloatArray, exposure: FloatArray, columns: IntArray, rate: float
) -> float:
    """Return the surprisal of a zero count per expected event, given the dispersion in `columns`.

    It is 1 for Poisson counts, and lower for overdispersed counts.
    """
    squared_error = expected_count = 0.0
    for day in columns:
        mean = rate * exposure[day]
        squared_error += (min(event_counts[day], MAX_MEAN_TO_MEDIAN_RATIO * (mean + 1)) - mean) ** 2
        expected_count += mean
    overdispersion = squared_error / expected_count * len(columns) / (len(columns) - 1) - 1
    return math.log1p(overdispersion) / overdispersion if overdispersion > 0 else 1.0
