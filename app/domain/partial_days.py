"""Detection of a partial last day from its spend.

A report covers only part of the day on which it was exported. It may be imported days later, so
the import time does not show whether its last day is complete.
"""

import numpy as np
from numpy.typing import NDArray

MIN_COMPARISON_DAYS = 3
# A day with at least this fraction of the typical spend is always treated as complete.
COMPLETE_DAY_SPEND_FRACTION = 0.85
PARTIAL_DAY_THRESHOLD_SD = 2.0
NORMAL_MAD_SD = 0.6745  # median absolute deviation of the standard normal distribution


def detect_partial_last_day(spend: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Return whether the last day in each row of `spend` (n, 8) is too low to be complete.

    The last day must be low against the previous day, the same weekday a week earlier, and the
    week's median. The test is sensitive, as a false positive only delays an observation by a day.
    """
    last_day, week = spend[:, -1], spend[:, :-1]
    reference_spend = np.fmin.reduce(np.where(week > 0, week, np.nan)[:, [0, -1]], axis=1)
    is_low = (last_day > 0) & ~(last_day >= COMPLETE_DAY_SPEND_FRACTION * reference_spend)
    is_partial: NDArray[np.bool_] = is_low & ((week > 0).sum(axis=1) >= MIN_COMPARISON_DAYS)
    if is_partial.any():
        log_spend = np.log(np.where(week > 0, week, np.nan)[is_partial])
        log_median = np.nanmedian(log_spend, axis=1)
        log_sd = np.nanmedian(np.abs(log_spend - log_median[:, None]), axis=1) / NORMAL_MAD_SD
        threshold = np.exp(log_median) * np.minimum(
            np.exp(-PARTIAL_DAY_THRESHOLD_SD * log_sd), COMPLETE_DAY_SPEND_FRACTION
        )
        is_partial[is_partial] = last_day[is_partial] < threshold
    return is_partial
