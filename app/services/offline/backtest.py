"""Walk-forward backtesting: each day of a report is forecast from the days before it."""

import datetime as dt
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from app.bandit.arrays import StructuredArray
from app.bandit.diagnostics import accuracy
from app.domain.campaign_records import CampaignRecords
from app.domain.errors import InvalidInputError
from app.domain.model import Accuracy, ModelSettings
from app.domain.objective import ObjectiveName
from app.domain.restatements import assign_ages
from app.recommendation.batches import partition_campaigns
from app.recommendation.dataset import Dataset
from app.recommendation.history_builder import build_history
from app.recommendation.inference import ActiveModel
from app.recommendation.numerics import translate_numerical_errors

REFIT_INTERVAL_DAYS = 7  # also the number of initial days on which the model is refitted daily


@dataclass(frozen=True)
class DayAccuracy(Accuracy):
    """Forecast accuracy on one day."""

    date: dt.date


@dataclass(frozen=True)
class BacktestReport(Accuracy):
    """Forecast accuracy over the whole backtest, and for each day."""

    objective: ObjectiveName
    days: tuple[DayAccuracy, ...]


def run_backtest(dataset: Dataset, report_progress: Callable[[float], None]) -> BacktestReport:
    """Return the accuracy of one-day-ahead forecasts for every date in `dataset` but the first.

    `report_progress` is called with the completed fraction after each date.
    """
    # Ages count from the report's last date, because every step of the backtest sees each day's
    # conversions as they stood when the report was exported.
    observations = dataset.observations
    ages = assign_ages(
        observations, np.full(len(observations), observations.date_ordinal.max())
    ).age
    dataset = replace(dataset, records=CampaignRecords(replace(observations, age=ages)))
    _, *dates = map(dt.date.fromordinal, np.unique(dataset.observations.date_ordinal).tolist())
    forecasts_by_date: dict[dt.date, list[StructuredArray]] = {}
    fit_date = dt.date.min
    for date_index, date in enumerate(dates):
        if date_index < REFIT_INTERVAL_DAYS or (date - fit_date).days >= REFIT_INTERVAL_DAYS:
            active_model, fit_date = dataset.truncate_before(date).fit_model(ModelSettings()), date
        with translate_numerical_errors():
            forecasts_by_date[date] = list(_forecast_date(date, dataset, active_model))
        report_progress((date_index + 1) / len(dates))

    overall_score = accuracy.score_forecasts(
        batch for batches in forecasts_by_date.values() for batch in batches
    )
    if not overall_score.rows:
        message = (
            "A backtest needs an ad line that spent on two days within a week. Export more days."
        )
        raise InvalidInputError(message, "file")
    score_by_date = {
        date: accuracy.score_forecasts(batches) for date, batches in forecasts_by_date.items()
    }
    days = tuple(
        DayAccuracy.from_parts(score, date=date)
        for date, score in score_by_date.items()
        if score.rows
    )
    return BacktestReport.from_parts(overall_score, objective=dataset.objective.name, days=days)


def _forecast_date(
    date: dt.date, dataset: Dataset, active_model: ActiveModel
) -> Iterator[StructuredArray]:
    """Yield the forecasts for `date`, one array per batch of the campaigns observed on it."""
    observations = dataset.observations
    dataset_to_date = replace(
        dataset,
        records=CampaignRecords(observations[observations.date_ordinal <= date.toordinal()]),
    )
    observed_keys = set(
        observations.ad_line_key[observations.date_ordinal == date.toordinal()].tolist()
    )
    observed_campaigns = [
        campaign
        for campaign in dataset.campaigns
        if any(ad_line.key in observed_keys for ad_line in campaign.ad_lines)
    ]
    for batch in partition_campaigns(observed_campaigns):
        history, _ = build_history(
            batch, dataset_to_date.select_records(batch), active_model.settings.line_effects
        )
        yield accuracy.forecast_last_day(active_model.model, history)
