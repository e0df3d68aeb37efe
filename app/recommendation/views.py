"""Data for the campaign and ad line pages. Each `context` here holds exactly one campaign."""

import datetime as dt
from dataclasses import replace

import numpy as np

from app.bandit.arrays import ALL_AD_LINES
from app.bandit.diagnostics import signals
from app.bandit.preprocessing.history import History
from app.domain.allocation import Allocation
from app.domain.goals import DateRange
from app.domain.objective import Objective
from app.domain.observations import RECENT_DAYS
from app.domain.performance import PerformanceTotals
from app.domain.views import CampaignView, ConversionDelayView, DayAnnotation, RecentPerformance
from app.recommendation.budget_scenarios import compute_budget_scenarios
from app.recommendation.forecasts import compute_ad_line_curves
from app.recommendation.inference import InferenceContext
from app.recommendation.numerics import build_totals, translate_numerical_errors

CHART_DAYS = 2 * RECENT_DAYS
DISPLAYED_AGES_DAYS = (0, 1, 3, 7, 14, 30)
MATURITY_NOTE_THRESHOLD = 0.9  # a day with a lower maturity ratio is annotated


@translate_numerical_errors()
def build_campaign_view(
    context: InferenceContext,
    allocation: Allocation,
    *,
    include_curves: bool,
    include_budget_scenarios: bool,
) -> CampaignView:
    """Return `allocation` with recent performance and up to `CHART_DAYS` days of chart data."""
    history, campaign = context.history, context.requests[0].campaign
    day_count = int((history.dates[0] > history.last_day[0] - CHART_DAYS).sum())
    return CampaignView(
        campaign=campaign,
        allocation=allocation,
        curves=compute_ad_line_curves(context, allocation) if include_curves else {},
        budget_scenarios=(
            compute_budget_scenarios(context, [allocation])[0] if include_budget_scenarios else None
        ),
        recent_performance=(
            None if np.isnan(history.spend).all() else _summarize_recent_performance(context)
        ),
        dates=list(map(dt.date.fromordinal, history.dates[0, -day_count:].tolist())),
        spend=dict(
            zip(campaign.ad_lines_by_id, history.spend[:, -day_count:].tolist(), strict=True)
        ),
        reward=dict(
            zip(campaign.ad_lines_by_id, history.reward[:, -day_count:].tolist(), strict=True)
        ),
    )


def summarize_conversion_delay(
    context: InferenceContext, ad_line_id: str
) -> ConversionDelayView | None:
    """Return an ad line's estimated conversion delay, or None if the objective has no delay."""
    if not context.active_model.model.objective.has_conversion_delay:
        return None
    ad_line_index = _find_ad_line_index(context, ad_line_id)
    delays = context.estimate_conversion_delays()
    return ConversionDelayView(
        mean_days=delays.mean_days.item(ad_line_index),
        maturity_ratio_by_age={
            age: delays.maturity_by_age.item(ad_line_index, age) for age in DISPLAYED_AGES_DAYS
        },
        is_dated_by_purchase=delays.purchase_dated_probability.item(ad_line_index) > 0.5,
    )


def build_day_annotations(
    context: InferenceContext, ad_line_id: str
) -> dict[dt.date, DayAnnotation]:
    """Return an ad line's recommended budget and data quality note for each date in the window."""
    history, ad_line_index = context.history, _find_ad_line_index(context, ad_line_id)
    maturity_ratios = history.maturity_ratio[ad_line_index]
    is_immature = (history.spend[ad_line_index] > 0) & (maturity_ratios < MATURITY_NOTE_THRESHOLD)
    notes = np.select(
        [
            history.is_excluded[ad_line_index],
            history.is_provisional[ad_line_index] | history.is_partial[ad_line_index],
            context.preprocessed.outages.outage_mask[ad_line_index],
            is_immature,
        ],
        [
            "Excluded",
            "Only a part of the day",
            "Results had stopped",
            [f"About {ratio:.0%} of its results are in" for ratio in maturity_ratios],
        ],
        "",
    )
    rows = zip(
        history.dates[0].tolist(),
        history.recommended_budget[ad_line_index].tolist(),
        notes.tolist(),
        strict=True,
    )
    return {
        dt.date.fromordinal(day): DayAnnotation(
            None if np.isnan(recommended_budget) else recommended_budget, note or None
        )
        for day, recommended_budget, note in rows
    }


def _summarize_recent_performance(context: InferenceContext) -> RecentPerformance:
    """Return the totals of the last two weeks, and of the two weeks before if they are known."""
    history, objective = context.history, context.active_model.model.objective
    days = history.dates[0, -signals.BASELINE_DAYS :].tolist()
    aggregator, previous_totals = _RecentMetricAggregator(history, objective), None
    if history.day_count >= 2 * signals.BASELINE_DAYS:
        previous_totals = _RecentMetricAggregator(
            history.without_last_days(signals.BASELINE_DAYS), objective
        ).compute_totals(ALL_AD_LINES)
    ad_line_ids = context.requests[0].campaign.ad_lines_by_id
    return RecentPerformance(
        date_range=DateRange(dt.date.fromordinal(days[0]), dt.date.fromordinal(days[-1])),
        totals=aggregator.compute_totals(ALL_AD_LINES),
        previous_totals=previous_totals,
        totals_by_ad_line={
            ad_line_id: aggregator.compute_totals(slice(index, index + 1))
            for index, ad_line_id in enumerate(ad_line_ids)
        },
    )


class _RecentMetricAggregator:
    """Sums spend and reward over the last two weeks of a history."""

    def __init__(self, history: History, objective: Objective) -> None:
        self._objective, self._adjusted_metrics = objective, signals.sum_recent_metrics(history)
        self._spend = np.nansum(history.spend[:, -signals.BASELINE_DAYS :], axis=1)
        self._reward = np.nansum(history.reward[:, -signals.BASELINE_DAYS :], axis=1)

    def compute_totals(self, ad_line_slice: slice) -> PerformanceTotals:
        """Return the reported spend and reward of the ad lines in `ad_line_slice`.

        The cost per result or return on spend is adjusted for conversion delay, and omits
        incomplete and excluded days.
        """
        adjusted_totals = (
            float(sums[ad_line_slice].sum())
            for sums in (self._adjusted_metrics.matured_spend, self._adjusted_metrics.reward)
        )
        spend = float(self._spend[ad_line_slice].sum())
        reward = float(self._reward[ad_line_slice].sum())
        return replace(build_totals(self._objective, *adjusted_totals), spend=spend, reward=reward)


def _find_ad_line_index(context: InferenceContext, ad_line_id: str) -> int:
    return list(context.requests[0].campaign.ad_lines_by_id).index(ad_line_id)
