"""Inference of each campaign's day effect h, so that no ad line is credited with a shared change.

    h[t] = weekday[t mod 7] + trend[t] + Normal(0, campaign_day)

The trend is the campaign's drift. It is an AR(1) process like an ad line's, and is filtered and
smoothed by the equations of `kalman`, with one column. Each row sends its estimate of h as a
Gaussian message, and receives as its `shock` the posterior of h without that message.

In the helpers, `days` (W,) is one campaign's scratch array of DAY_STATE_DTYPE, and `effects` is its
record of DAY_EFFECTS_DTYPE.
"""

import numpy as np

from app.bandit.arrays import IntArray, StructuredArray, StructuredScalar
from app.bandit.models.smooth.dtypes import StateSpaceParameters
from app.jit import compile_inline, compile_jit

DAYS_PER_WEEK = 7
# A squared z-score. A more extreme day, such as an outage or a sale, gets a larger variance.
OUTLIER_THRESHOLD = 2.8**2
WEEKDAY_DAMPING = 0.7  # all seven weekdays are updated at once, so a full step would overshoot
MIN_PRECISION = 1e-6

DAY_STATE_DTYPE = np.dtype(
    [
        ("message_precision", float),  # summed over the day's messages; 0 if no row is informative
        ("message_information", float),  # their combined mean times that precision
        ("innovation", float),  # v
        ("precision", float),  # 1 / F
        ("gain", float),  # K
        ("score", float),  # u
        ("weight", float),  # D
    ]
)


@compile_jit
def update_day_effects(
    rows: StructuredArray,
    campaign_offsets: IntArray,
    parameters: StateSpaceParameters,
    day_effects: StructuredArray,
) -> None:
    """Update `day_effects` (C,), and the `shock` and `shock_variance` of `rows` (L, W), in place.

    `campaign_offsets` (C + 1,) delimits each campaign's ad lines in `rows`.
    """
    days = np.empty(rows.shape[1], DAY_STATE_DTYPE)
    for campaign in range(len(day_effects)):
        campaign_rows = rows[campaign_offsets[campaign] : campaign_offsets[campaign + 1]]
        effects = day_effects[campaign]
        _collect_row_messages(campaign_rows, days)
        _filter_trend(days, parameters, effects)
        _smooth_trend(days, parameters, effects)
        _update_weekday_effects(days, parameters, effects)
        _filter_trend(days, parameters, effects)
        _smooth_trend(days, parameters, effects)
        _add_temporal_messages(days, parameters, effects)
        _update_row_shocks(days, campaign_rows)


@compile_inline
def _collect_row_messages(rows: StructuredArray, days: StructuredArray) -> None:
    """Write the message fields of `days` in place, as sums over one campaign's `rows` (K, W)."""
    for column in range(len(days)):
        days[column].message_precision = days[column].message_information = 0.0
    for ad_line in range(len(rows)):
        for column in range(len(days)):
            row, day = rows[ad_line, column], days[column]
            day.message_precision += row.day_precision
            day.message_information += row.day_precision * row.day_effect


@compile_inline
def _filter_trend(
    days: StructuredArray, parameters: StateSpaceParameters, effects: StructuredScalar
) -> None:
    """Write the `innovation`, `precision` and `gain` of `days`, and `effects.trend`, in place."""
    stationary_variance, persistence = parameters.campaign_drift, parameters.persistence
    mean, variance = 0.0, stationary_variance
    for column in range(len(days)):
        day = days[column]
        mean *= persistence
        variance = stationary_variance + persistence**2 * (variance - stationary_variance)
        day.innovation = day.precision = day.gain = 0.0
        if day.message_precision > 0:
            message_mean = day.message_information / day.message_precision
            day.innovation = message_mean - effects.weekday_means[column % DAYS_PER_WEEK] - mean
            base_variance = variance + 1 / day.message_precision
            shock_variance = max(
                parameters.campaign_day, day.innovation**2 / OUTLIER_THRESHOLD - base_variance
            )
            day.precision = 1 / (base_variance + shock_variance)
            day.gain = variance * day.precision
            mean += day.gain * day.innovation
            variance *= 1 - day.gain
    effects.trend = mean


@compile_inline
def _smooth_trend(
    days: StructuredArray, parameters: StateSpaceParameters, effects: StructuredScalar
) -> None:
    """Write the `score` and `weight` of `days` in place.

    Also overwrite the gradient terms `effects.campaign_day` and `effects.campaign_drift`.
    """
    day_terms, drift_terms = effects.campaign_day, effects.campaign_drift
    day_terms.quadratic_form = day_terms.trace = 0.0
    drift_terms.quadratic_form = drift_terms.trace = 0.0
    innovation_fraction = 1 - parameters.persistence**2
    shift_score = shift_weight = 0.0
    for column in range(len(days) - 1, -1, -1):
        day = days[column]
        day.score = day.precision * day.innovation - day.gain * shift_score
        day.weight = day.precision + day.gain**2 * shift_weight
        shift_score += day.score
        shift_weight = day.precision + (1 - day.gain) ** 2 * shift_weight
        day_terms.quadratic_form += day.score**2
        day_terms.trace += day.weight
        drift_terms.quadratic_form += shift_score**2 * innovation_fraction
        drift_terms.trace += shift_weight * innovation_fraction
        shift_score *= parameters.persistence
        shift_weight *= parameters.persistence**2


@compile_inline
def _update_weekday_effects(
    days: StructuredArray, parameters: StateSpaceParameters, effects: StructuredScalar
) -> None:
    """Update the weekday means, variances and gradient terms of `effects` in place."""
    means, terms = effects.weekday_means, effects.weekday
    terms.quadratic_form = terms.trace = 0.0
    for weekday in range(DAYS_PER_WEEK):
        precision, information = 1 / parameters.weekday, 0.0
        for column in range(weekday, len(days), DAYS_PER_WEEK):
            precision += days[column].weight
            information += days[column].score + days[column].weight * means[weekday]
        means[weekday] += WEEKDAY_DAMPING * (information / precision - means[weekday])
        effects.weekday_variances[weekday] = 1 / precision
        terms.quadratic_form += (means[weekday] / parameters.weekday) ** 2
        terms.trace += (1 - 1 / (precision * parameters.weekday)) / parameters.weekday


@compile_inline
def _add_temporal_messages(
    days: StructuredArray, parameters: StateSpaceParameters, effects: StructuredScalar
) -> None:
    """Add the other days' prediction of each day to the message fields of `days`, in place."""
    for column in range(len(days)):
        day = days[column]
        if day.message_precision > 0:
            prediction = day.message_information / day.message_precision - day.score / day.weight
            variance = max(1 / day.weight - 1 / day.message_precision, parameters.campaign_day)
            variance += effects.weekday_variances[column % DAYS_PER_WEEK]
            day.message_precision += 1 / variance
            day.message_information += prediction / variance


@compile_inline
def _update_row_shocks(days: StructuredArray, rows: StructuredArray) -> None:
    """Write `shock` and `shock_variance` of `rows` in place, leaving out each row's own message."""
    for ad_line in range(len(rows)):
        for column in range(len(days)):
            row, day = rows[ad_line, column], days[column]
            if row.day_precision > 0:
                information = day.message_information - row.day_precision * row.day_effect
                variance = 1 / max(day.message_precision - row.day_precision, MIN_PRECISION)
                row.shock = information * variance
                row.shock_variance = variance
