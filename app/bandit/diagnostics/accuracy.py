"""Backtests of next-day forecasts, against a baseline that uses the trailing seven-day rate."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from app.bandit.arrays import StructuredArray
from app.bandit.models.model import BanditModel, preprocess_for_model
from app.bandit.preprocessing.history import History
from app.domain.model import Accuracy

TRAILING_DAYS = 7
MIN_MEAN_FOR_COVERAGE = 5.0  # smaller counts are too discrete for a meaningful 80% interval

# One observation's actual reward, the model's forecast and 80% interval, the baseline's forecast,
# and the coverage from `PredictionIntervals.compute_coverage`.
FORECAST_DTYPE = np.dtype(
    [(name, float) for name in ("actual", "mean", "low", "high", "baseline", "covered")]
)


def forecast_last_day(model: BanditModel, history: History) -> StructuredArray:
    """Forecast each campaign's last day from the earlier days, given the last day's actual spend.

    Return a `FORECAST_DTYPE` row for each ad line that spent on that day and in the week before,
    unless its last observation is provisional.
    """
    if history.day_count < 2:
        return np.zeros(0, FORECAST_DTYPE)
    is_last_day = np.arange(history.day_count) == history.day_count - 1
    masked_history = replace(
        history,
        reward=np.where(is_last_day, np.nan, history.reward),
        clicks=np.where(is_last_day, np.nan, history.clicks),
        is_partial=history.is_partial & ~is_last_day,
    )
    history = history.without_event_effects().without_event_spend()
    predicted = model.predict_last_day(preprocess_for_model(model, masked_history).training_history)
    spend = np.fmax(history.spend[:, -1], 0.0)
    previous_week = np.s_[:, -TRAILING_DAYS - 1 : -1]
    week_spend = np.nansum(history.spend[previous_week], axis=1)
    week_reward = np.nansum(history.reward[previous_week], axis=1)
    is_scored = (spend > 0) & (week_spend > 0) & ~history.is_provisional[:, -1]

    forecasts = np.empty(is_scored.sum(), FORECAST_DTYPE)
    forecasts["actual"] = history.reward[is_scored, -1]
    forecasts["mean"] = predicted.mean[is_scored, 0]
    forecasts["low"] = predicted.low[is_scored, 0]
    forecasts["high"] = predicted.high[is_scored, 0]
    forecasts["baseline"] = spend[is_scored] * week_reward[is_scored] / week_spend[is_scored]
    forecasts["covered"] = predicted.compute_coverage(history.reward[:, -1:])[is_scored, 0]
    return forecasts


def score_forecasts(forecast_batches: Iterable[StructuredArray]) -> Accuracy:
    """Return the errors and interval coverage over all `FORECAST_DTYPE` rows in the batches."""
    forecasts = np.concatenate([np.zeros(0, FORECAST_DTYPE), *forecast_batches])
    if not len(forecasts):
        return Accuracy(0, None, None, None, None, 0)
    actual = forecasts["actual"]
    error = float(np.abs(actual - forecasts["mean"]).mean())
    seven_day_error = float(np.abs(actual - forecasts["baseline"]).mean())
    is_in_interval = (forecasts["low"] <= actual) & (actual <= forecasts["high"])
    is_covered = is_in_interval[np.abs(forecasts["mean"]) >= MIN_MEAN_FOR_COVERAGE]
    return Accuracy(
        rows=len(forecasts),
        error=error,
        seven_day_error=seven_day_error,
        error_ratio=error / seven_day_error if seven_day_error else None,
        coverage=float(is_covered.mean()) if len(is_covered) else None,
        coverage_rows=len(is_covered),
        calibration=float(forecasts["covered"].mean()),
    )


def compute_recent_accuracy(model: BanditModel, history: History) -> Accuracy:
    """Return the accuracy of next-day forecasts over each campaign's last week.

    Each day is held out from the campaign's random effects, but not from the shared regression.
    """
    earlier_histories = map(
        history.without_last_days, range(1, min(TRAILING_DAYS, history.day_count))
    )
    return score_forecasts(
        forecast_last_day(model, window) for window in (history, *earlier_histories)
    )
