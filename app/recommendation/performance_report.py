"""A campaign's past performance: totals, recommendations followed, and the estimated gain.

The gain is measured against a counterfactual in which the ad lines keep their initial shares of
spend. S in array shapes is `POSTERIOR_SAMPLE_COUNT`.
"""

import datetime as dt
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import TINY, BoolArray, FloatArray
from app.bandit.preprocessing.scales import estimate_spend_noise
from app.domain.campaign import ONE_DAY, Campaign
from app.domain.campaign_records import CampaignRecords
from app.domain.goals import DateRange
from app.domain.objective import OBJECTIVES
from app.domain.observations import DAYS_PER_WEEK, HISTORY_WINDOW_DAYS, AdLineSums
from app.domain.performance import CampaignReport, LineTotals, PerformanceTotals
from app.domain.restatements import MAX_AGE_DAYS
from app.domain.schema import Interval
from app.recommendation.allocation_request import AllocationRequest
from app.recommendation.comparison import (
    POSTERIOR_SAMPLE_COUNT,
    compute_credible_intervals,
    sample_relative_gains,
)
from app.recommendation.inference import ActiveModel, InferenceContext, build_inference_context
from app.recommendation.numerics import (
    REWARD_DECIMALS,
    build_totals,
    format_significant_digits,
    translate_numerical_errors,
)

MAX_SEGMENTS = 13  # exceeded only if a segment would otherwise be longer than the history window
# All segments share a seed, because an ad line's estimation error persists from one to the next.
SAMPLING_SEED = 0


@dataclass(frozen=True)
class PerformanceReportInput:
    """The stored data that a campaign's performance report is computed from."""

    campaign: Campaign
    today: dt.date
    requested_range: DateRange
    observed_range: DateRange | None  # the first and last dates in that range with observations
    observed_day_count: int
    sums_by_ad_line: Mapping[int, AdLineSums]  # over `requested_range`, by ad line key
    initial_sums_by_ad_line: Mapping[int, AdLineSums]  # over the week that sets the initial shares
    load_records: Callable[[AllocationRequest], CampaignRecords]  # from before the request's date


class _SegmentEvaluation(NamedTuple):
    recommended_day_count: int
    followed_day_count: int
    gain_samples: FloatArray | None  # (1, S) in units of reward


@translate_numerical_errors()
def build_performance_report(
    report_input: PerformanceReportInput, active_model: ActiveModel
) -> CampaignReport:
    """Return a campaign's totals, days followed and estimated gain over the requested range."""
    campaign = report_input.campaign
    objective = OBJECTIVES[campaign.objective]
    segments = (
        _split_into_segments(report_input.observed_range) if report_input.observed_range else ()
    )
    evaluations = [_evaluate_segment(report_input, segment, active_model) for segment in segments]
    recommended_day_count = sum(evaluation.recommended_day_count for evaluation in evaluations)
    followed_day_count = sum(evaluation.followed_day_count for evaluation in evaluations)
    gain_samples = [
        evaluation.gain_samples for evaluation in evaluations if evaluation.gain_samples is not None
    ]
    gain = compute_credible_intervals(np.sum(gain_samples, axis=0))[0] if gain_samples else None
    ad_line_sums = report_input.sums_by_ad_line.values()
    totals = build_totals(
        objective,
        sum(sums.spend for sums in ad_line_sums),
        sum(sums.reward for sums in ad_line_sums),
    )
    return CampaignReport.from_parts(
        totals,
        campaign_id=campaign.id,
        name=campaign.name,
        currency=campaign.currency,
        objective=campaign.objective,
        start_date=report_input.requested_range.first_date,
        end_date=report_input.requested_range.last_date,
        days_with_results=report_input.observed_day_count,
        days_advised=recommended_day_count,
        days_followed=followed_day_count,
        advice_followed=(
            round(followed_day_count / recommended_day_count, REWARD_DECIMALS)
            if recommended_day_count
            else None
        ),
        estimated_gain=gain,
        summary=" ".join(
            _iter_summary_sentences(
                report_input, totals, recommended_day_count, followed_day_count, gain
            )
        ),
        ad_lines=_build_ad_line_totals(report_input),
    )


def _split_into_segments(date_range: DateRange) -> Iterator[DateRange]:
    """Yield consecutive segments of `date_range`, of equal length except for the last."""
    segment_days = min(
        max(math.ceil(date_range.day_count / MAX_SEGMENTS), DAYS_PER_WEEK), HISTORY_WINDOW_DAYS
    )
    for offset in range(0, date_range.day_count, segment_days):
        first_date = date_range.first_date + offset * ONE_DAY
        yield DateRange(
            first_date, min(first_date + (segment_days - 1) * ONE_DAY, date_range.last_date)
        )


def _evaluate_segment(
    report_input: PerformanceReportInput, segment: DateRange, active_model: ActiveModel
) -> _SegmentEvaluation:
    """Evaluate `segment` with the posterior as of its end, because response curves drift."""
    request = AllocationRequest(report_input.campaign, segment.last_date + ONE_DAY)
    context = build_inference_context([request], report_input.load_records(request), active_model)
    history = context.history
    day_mask = (history.dates[0] >= segment.first_date.toordinal()) & (history.spend > 0).any(
        axis=0
    )
    has_recommendation = (
        day_mask & ~np.isnan(history.recommended_budget[0]) & history.is_complete.any(axis=0)
    )
    gain_samples = None
    if day_mask.any() and active_model.model.objective.is_additive:
        spend = np.nan_to_num(history.spend[:, day_mask])
        relative_gains = sample_relative_gains(
            context,
            spend.mean(axis=1),
            _sample_counterfactual_spend(report_input, context, day_mask),
            [SAMPLING_SEED],
        )
        gain_samples = relative_gains * max(float(np.nansum(history.reward[:, day_mask])), 0.0)
    return _SegmentEvaluation(
        int(has_recommendation.sum()),
        int((has_recommendation & history.is_recommendation_applied[0]).sum()),
        gain_samples,
    )


def _sample_counterfactual_spend(
    report_input: PerformanceReportInput, context: InferenceContext, day_mask: BoolArray
) -> FloatArray:
    """Return samples (K, S) of mean daily spend over `day_mask` (W,) at the initial shares.

    Ad lines that are new or could not run keep their actual spend, so they contribute no gain.
    The initial shares are sampled because one week of noisy spend only estimates them.
    """
    history = context.history
    initial_sums = [
        report_input.initial_sums_by_ad_line.get(ad_line.key, AdLineSums())
        for ad_line in report_input.campaign.ad_lines_by_id.values()
    ]
    spend = np.nan_to_num(history.spend[:, day_mask])
    is_defunded = (
        history.budget_or_recommendation[:, day_mask] == 0
    ) & ~context.ad_line_states.is_inactive[:, None]
    has_initial_data = np.array([[sums.day_count > 0] for sums in initial_sums])
    is_eligible = has_initial_data & ((spend > 0) | is_defunded)
    log_share_sd = estimate_spend_noise(history, history.budget).ad_line_sd[:, None] / np.sqrt(
        DAYS_PER_WEEK
    )
    noise_factors = np.exp(
        log_share_sd
        * np.random.default_rng(SAMPLING_SEED).standard_normal((len(spend), POSTERIOR_SAMPLE_COUNT))
    )
    weights = noise_factors * np.array([[sums.spend] for sums in initial_sums])
    total_weight = is_eligible.T @ weights  # (days, S)
    is_reallocated = is_eligible & total_weight.any(axis=1)
    spend_per_weight = (spend * is_reallocated).sum(axis=0)[:, None] / np.maximum(
        total_weight, TINY
    )
    fixed_spend = (spend * ~is_reallocated).sum(axis=1, keepdims=True)
    return (fixed_spend + weights * (is_reallocated @ spend_per_weight)) / day_mask.sum()


def _build_ad_line_totals(report_input: PerformanceReportInput) -> tuple[LineTotals, ...]:
    """Return each ad line's totals and shares of spend, highest spend first."""
    objective = OBJECTIVES[report_input.campaign.objective]
    share_by_key = _compute_spend_shares(report_input.sums_by_ad_line)
    initial_share_by_key = _compute_spend_shares(report_input.initial_sums_by_ad_line)
    ad_line_totals = []
    for ad_line in report_input.campaign.ad_lines:
        sums = report_input.sums_by_ad_line.get(ad_line.key, AdLineSums())
        totals = LineTotals.from_parts(
            build_totals(objective, sums.spend, sums.reward),
            id=ad_line.id,
            name=ad_line.name,
            share=share_by_key.get(ad_line.key, 0.0),
            share_at_start=initial_share_by_key.get(ad_line.key, 0.0),
        )
        ad_line_totals.append(totals)
    return tuple(sorted(ad_line_totals, key=lambda totals: -totals.spend))


def _compute_spend_shares(sums_by_key: Mapping[int, AdLineSums]) -> dict[int, float]:
    total_spend = sum(sums.spend for sums in sums_by_key.values()) or 1.0
    return {
        key: round(sums.spend / total_spend, REWARD_DECIMALS) for key, sums in sums_by_key.items()
    }


def _iter_summary_sentences(
    report_input: PerformanceReportInput,
    totals: PerformanceTotals,
    recommended_day_count: int,
    followed_day_count: int,
    gain: Interval | None,
) -> Iterator[str]:
    campaign, (first_date, last_date) = report_input.campaign, report_input.requested_range
    if report_input.observed_range is None:
        yield f"There are no results from {first_date} to {last_date}."
        return
    objective = OBJECTIVES[campaign.objective]
    reward_unit = f"{campaign.currency} of revenue" if objective.is_monetary else objective.name
    yield (
        f"From {first_date} to {last_date}, {campaign.format_money(totals.spend)} brought "
        f"{format_significant_digits(round(totals.reward, 2), 15)} {reward_unit}."
    )
    if (
        objective.has_conversion_delay
        and (report_input.today - report_input.observed_range.last_date).days < MAX_AGE_DAYS
    ):
        yield "More may yet be reported for the latest days."
    if recommended_day_count:
        yield (
            f"The recommendation was followed on {followed_day_count} of the "
            f"{recommended_day_count} days that had one."
        )
    else:
        yield "No recommendation was fetched before its day ended."
    if gain:
        yield _describe_gain(gain, reward_unit, has_followed_days=followed_day_count > 0)


def _describe_gain(gain: Interval, reward_unit: str, *, has_followed_days: bool) -> str:
    if gain.low <= 0 <= gain.high:
        return "The model sees no clear gain or loss against the starting allocation."
    gain_or_loss = "gain" if gain.low > 0 else "loss"
    min_text, max_text = (
        format_significant_digits(bound, 3) for bound in sorted([abs(gain.low), abs(gain.high)])
    )
    caveat = "" if has_followed_days else ", from changes that did not follow the recommendations"
    return (
        f"Against the starting allocation, the model estimates a {gain_or_loss} of "
        f"{format_significant_digits(abs(gain.mean), 3)} {reward_unit} (80% likely between "
        f"{min_text} and {max_text}){caveat}. Only an experiment can measure that."
    )
