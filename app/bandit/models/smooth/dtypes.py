"""The structured dtypes and parameters that the compiled functions share.

Compiled code reads and writes these fields as attributes, which mypy cannot check.
"""

from typing import NamedTuple

import numpy as np

# One ad line on one day. `response` and `noise_variance` are the Gaussian approximation of a count.
ROW_DTYPE = np.dtype(
    [
        ("z", float),  # NaN on a day without spend or reward, which every pass skips
        ("curvature_basis", float),  # 1 - sqrt(1 + z^2)
        ("reward", float),  # in the campaign's own units
        ("offset", float),  # log exposure
        ("log_mean", float),  # the log mean count at which `response` was last linearized
        ("response", float),  # the working response, net of `offset`
        ("noise_variance", float),  # of `response`
        ("jump_variance", float),  # added to the variance of the ad line's drift on this day
        ("shock", float),  # the mean of the day effect h, given the campaign's other rows
        ("shock_variance", float),
        ("day_effect", float),  # this row's estimate of h: its message to the campaign
        ("day_precision", float),
    ]
)

# The smoother's output for one row, given all rows of its ad line. Each score divided by its weight
# is an estimate, with variance 1 / weight.
RESIDUAL_DTYPE = np.dtype(
    [
        ("score", float),  # estimates the row's leave-one-out residual
        ("weight", float),
        ("shift_score", float),  # estimates a level shift in the drift on the row's day
        ("shift_weight", float),
        ("decay", float),  # the fraction of drift that remains since the previous row
    ]
)

# The two gradient terms of `update_variance`, summed over days.
GRADIENT_TERMS_DTYPE = np.dtype([("quadratic_form", float), ("trace", float)])

# Sums over one ad line's rows in the latest sweep. The first three are named after their variances.
AD_LINE_STATISTICS_DTYPE = np.dtype(
    [
        ("dispersion", GRADIENT_TERMS_DTYPE),
        ("line_day", GRADIENT_TERMS_DTYPE),
        ("drift", GRADIENT_TERMS_DTYPE),
        ("row_count", float),
        ("extreme_outlier_count", float),
    ]
)

# The components of one campaign's day effect, and the gradient terms of their variances.
DAY_EFFECTS_DTYPE = np.dtype(
    [
        ("weekday_means", float, (7,)),  # indexed by the history's column modulo 7
        ("weekday_variances", float, (7,)),
        ("trend", float),  # the campaign's drift on the last day
        ("campaign_day", GRADIENT_TERMS_DTYPE),
        ("campaign_drift", GRADIENT_TERMS_DTYPE),
        ("weekday", GRADIENT_TERMS_DTYPE),
    ]
)


class StateSpaceParameters(NamedTuple):
    """The time-series attributes of VarianceComponents, as a tuple that compiled code accepts.

    All but `persistence` are variances. They are copied by name, so the names must match.
    """

    line_day: float
    campaign_day: float
    weekday: float
    drift: float
    campaign_drift: float
    persistence: float
