"""Experiment evaluation: effect estimates from matched pairs, and the verdict that they support.

Both designs reduce to matched pairs, each compared on the days on which both of its arms ran.
"""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from app.bandit.arrays import BoolArray, FloatArray, IntArray
from app.bandit.diagnostics import lift
from app.bandit.diagnostics.lift import MIN_PAIRS
from app.domain.campaign import ONE_DAY
from app.domain.experiment import ArmAssignment, Experiment, ExperimentReport, Participant, Verdict
from app.domain.observations import DAYS_PER_WEEK
from app.domain.schema import Interval
from app.recommendation.experiments.designs import (
    PRE_PERIOD_DAYS,
    WEEK_PAIR_DAYS,
    CampaignTimeSeries,
)
from app.recommendation.numerics import REWARD_DECIMALS

MIN_PAIR_DAYS = 7
MIN_DAY_COVERAGE_FRACTION = 0.8  # of the days on which a pair was expected to run
REPORTING_GRACE_PERIOD = DAYS_PER_WEEK * ONE_DAY  # how long a verdict waits for missing data
MAX_ATTRITION_FRACTION = 0.05  # of the pairs, campaigns or days
SPEND_CHANGE_TOLERANCE_FRACTION = 0.05
MAX_PLAUSIBLE_LIFT = 10.0
MAX_LISTED_CAMPAIGNS = 5


@dataclass(frozen=True)
class MatchedPairs:
    """Pairs of two campaigns on the same days, or of one campaign's two consecutive weeks."""

    test_period: CampaignTimeSeries  # (P, 2, days), with the bandit arm first
    pre_period: CampaignTimeSeries  # the same layout; it has no days for pairs of weeks
    assignment_indices: IntArray  # (P, 2) indices into the arm assignments
    active_day_fraction: FloatArray  # (P,) the fraction of days on which the pair normally runs


@dataclass(frozen=True)
class ExperimentStatistics:
    """An experiment's data coverage and effect estimates. A matched day has spend in both arms."""

    median_day_count: int  # matched days per observed pair
    observed_pair_count: int  # pairs with at least one matched day
    compared_pair_count: int  # pairs that the estimates are based on
    expected_pair_count: int  # all pairs, except those that events cover entirely
    incomplete_pair_count: int  # expected pairs with too few matched days
    deleted_pair_count: int  # expected pairs with a deleted campaign
    incomplete_assignment_indices: Sequence[int]  # of the campaigns that made pairs incomplete
    event_free_day_count: int  # summed over all pairs, as are the next three counts
    bandit_missed_day_count: int  # event-free days on which only the control ran
    control_missed_day_count: int  # event-free days on which only the bandit ran
    event_day_count: int
    # Relative changes with 95% intervals, or None with fewer than MIN_PAIRS compared pairs.
    reward_lift: Interval | None
    cost_per_result_change: Interval | None
    spend_change: Interval | None


@dataclass(frozen=True)
class ExperimentData:
    """The stored data that an experiment is evaluated on."""

    experiment: Experiment
    assignments: Sequence[ArmAssignment]  # complete pairs only
    # One row per assignment, from PRE_PERIOD_DAYS before the start date to the end date.
    time_series: CampaignTimeSeries
    today: dt.date
    fully_reported_campaign_count: int  # campaigns with observations up to the end date


@dataclass(frozen=True)
class ExperimentEvaluation:
    """An experiment's report, and whether it is ready to be stored as final."""

    report: ExperimentReport
    can_finalize: bool  # the verdict date has been reached and the data are complete


def evaluate_experiment(data: ExperimentData) -> ExperimentEvaluation:
    """Return the experiment's estimates and verdict as of `data.today`."""
    statistics = compute_experiment_statistics(data.experiment, data.assignments, data.time_series)
    evaluator = _VerdictEvaluator(data, statistics)
    verdict, summary = evaluator.determine_verdict()
    report = ExperimentReport.from_parts(
        data.experiment,
        verdict=verdict,
        summary=summary,
        basis=tuple(evaluator.iter_basis_notes()),
        final=False,
        days_with_results=statistics.median_day_count,
        pairs_with_results=statistics.observed_pair_count,
        reward_lift=statistics.reward_lift,
        cost_per_result_change=statistics.cost_per_result_change,
        spend_change=statistics.spend_change,
        campaigns=_build_participants(data),
    )
    return ExperimentEvaluation(
        report, data.today >= data.experiment.verdict_date and evaluator.has_complete_data
    )


def compute_experiment_statistics(
    experiment: Experiment, assignments: Sequence[ArmAssignment], time_series: CampaignTimeSeries
) -> ExperimentStatistics:
    """Return the coverage and effect estimates. The arguments are as in `ExperimentData`."""
    pre_period, test_period = time_series[:, :PRE_PERIOD_DAYS], time_series[:, PRE_PERIOD_DAYS:]
    if experiment.design == "pairs":
        pairs = _build_campaign_pairs(pre_period, test_period)
        planned_pair_count = experiment.size
    else:
        pairs = _build_week_pairs(assignments, pre_period, test_period)
        planned_pair_count = experiment.size * (test_period.day_count // WEEK_PAIR_DAYS)
    return _compute_pair_statistics(
        pairs, deleted_pair_count=planned_pair_count - len(pairs.assignment_indices)
    )


def _build_campaign_pairs(
    pre_period: CampaignTimeSeries, test_period: CampaignTimeSeries
) -> MatchedPairs:
    """Pair consecutive rows, which hold a bandit campaign followed by its control."""
    assignment_indices = np.arange(len(test_period.spend)).reshape(-1, 2)
    return MatchedPairs(
        test_period[assignment_indices],
        pre_period[assignment_indices],
        assignment_indices,
        pre_period.compute_active_day_fraction()[assignment_indices].min(axis=1),
    )


def _build_week_pairs(
    assignments: Sequence[ArmAssignment],
    pre_period: CampaignTimeSeries,
    test_period: CampaignTimeSeries,
) -> MatchedPairs:
    """Pair each campaign's bandit weeks with its control weeks, aligned by weekday."""
    week_pair_count = test_period.day_count // WEEK_PAIR_DAYS
    weeks = test_period[:, : week_pair_count * WEEK_PAIR_DAYS].reshape(
        len(assignments), 2 * week_pair_count, DAYS_PER_WEEK
    )
    control_weeks = np.array(
        [week for assignment in assignments for week in assignment.control_weeks[:week_pair_count]],
        int,
    )
    bandit_weeks = control_weeks ^ 1  # the other week of the same pair
    assignment_indices = np.arange(len(assignments)).repeat(2 * week_pair_count).reshape(-1, 2)
    week_pairs = weeks[assignment_indices, np.column_stack([bandit_weeks, control_weeks])]
    return MatchedPairs(
        week_pairs,
        week_pairs[..., :0],
        assignment_indices,
        pre_period.compute_active_day_fraction()[assignment_indices[:, 0]],
    )


def _compute_pair_statistics(pairs: MatchedPairs, deleted_pair_count: int) -> ExperimentStatistics:
    is_eligible = pairs.test_period.is_eligible
    is_event_free = pairs.test_period.is_event_free.all(axis=1)
    matched_days = is_eligible.all(axis=1).sum(axis=1)
    required_days = (
        MIN_DAY_COVERAGE_FRACTION * pairs.active_day_fraction * is_event_free.sum(axis=1)
    )
    is_incomplete = matched_days < required_days
    is_compared = (matched_days >= MIN_PAIR_DAYS) | ((matched_days > 0) & ~is_incomplete)
    arm_days = is_eligible.sum(axis=2)
    # An incomplete pair is attributed to the arm with fewer eligible days, or to both on a tie.
    is_incomplete_arm = is_incomplete[:, None] & (arm_days == arm_days.min(axis=1, keepdims=True))
    reward, spend = _compute_matched_day_means(pairs.test_period[is_compared])
    pre_reward, pre_spend = _compute_matched_day_means(pairs.pre_period[is_compared])
    return ExperimentStatistics(
        median_day_count=(
            int(np.median(matched_days[matched_days > 0])) if matched_days.any() else 0
        ),
        observed_pair_count=int((matched_days > 0).sum()),
        compared_pair_count=int(is_compared.sum()),
        expected_pair_count=int((required_days > 0).sum()) + deleted_pair_count,
        incomplete_pair_count=int(is_incomplete.sum()),
        deleted_pair_count=deleted_pair_count,
        incomplete_assignment_indices=np.unique(
            pairs.assignment_indices[is_incomplete_arm]
        ).tolist(),
        event_free_day_count=int(is_event_free.sum()),
        bandit_missed_day_count=int((is_eligible[:, 1] & ~is_eligible[:, 0] & is_event_free).sum()),
        control_missed_day_count=int(
            (is_eligible[:, 0] & ~is_eligible[:, 1] & is_event_free).sum()
        ),
        event_day_count=int((~is_event_free).sum()),
        reward_lift=lift.estimate_lift(reward, pre_reward),
        cost_per_result_change=lift.estimate_lift(spend / reward, pre_spend / pre_reward),
        spend_change=lift.estimate_lift(spend, pre_spend),
    )


def _compute_matched_day_means(series: CampaignTimeSeries) -> tuple[FloatArray, FloatArray]:
    """Return mean daily reward and spend, each (P, 2), over the days on which both arms ran."""
    is_matched: BoolArray = series.is_eligible.all(axis=1, keepdims=True)
    return series.compute_mean_reward(is_matched), series.compute_mean_spend(is_matched)


@dataclass(frozen=True)
class _VerdictEvaluator:
    """Derives an experiment's verdict and explanatory notes from its statistics."""

    experiment_data: ExperimentData
    statistics: ExperimentStatistics

    @property
    def has_complete_data(self) -> bool:
        """Return whether unreported campaigns and incomplete pairs are both within tolerance."""
        campaign_count = len(self.experiment_data.assignments)
        unreported_count = campaign_count - self.experiment_data.fully_reported_campaign_count
        return _is_attrition_tolerable(
            unreported_count, campaign_count
        ) and _is_attrition_tolerable(
            self.statistics.incomplete_pair_count, self.statistics.expected_pair_count
        )

    def determine_verdict(self) -> tuple[Verdict, str]:
        """Return the verdict and its summary text."""
        experiment, statistics = self.experiment_data.experiment, self.statistics
        if experiment.is_stopped_early:
            return "unclear", (
                f"No verdict: it was stopped before {experiment.planned_end_date}, and stopping "
                f"on a good or a bad day misleads.{self._describe_interim_lift()}"
            )
        if pending_reason := self._explain_pending_verdict():
            return (
                "too_early",
                f"It is too early to tell: {pending_reason}.{self._describe_interim_lift()}",
            )
        lost_pair_count = statistics.incomplete_pair_count + statistics.deleted_pair_count
        if not _is_attrition_tolerable(lost_pair_count, statistics.expected_pair_count):
            return "unclear", (
                f"No verdict: {lost_pair_count} of {statistics.expected_pair_count} pairs are "
                "incomplete. "
                + " ".join([*self._iter_incomplete_pair_notes(), *self._iter_deleted_pair_notes()])
            )
        if (
            statistics.reward_lift is None
            or statistics.cost_per_result_change is None
            or statistics.spend_change is None
        ):
            return "unclear", f"No verdict: fewer than {MIN_PAIRS} pairs have days to compare."
        verdict, summary = _classify_effect(
            statistics.reward_lift, statistics.cost_per_result_change, statistics.spend_change
        )
        # A day without spend is a failure of that arm, which comparing only matched days hides.
        bandit_excess = statistics.bandit_missed_day_count - statistics.control_missed_day_count
        winner_excess = {"better": bandit_excess, "worse": -bandit_excess}.get(verdict, 0)
        if not _is_attrition_tolerable(max(winner_excess, 0), statistics.event_free_day_count):
            return "unclear", (
                "No verdict: the side that is ahead ran on fewer days. "
                f"{self._describe_missed_days()}"
            )
        return verdict, summary

    def iter_basis_notes(self) -> Iterator[str]:
        """Yield notes on what the verdict is based on and what was left out."""
        experiment, statistics = self.experiment_data.experiment, self.statistics
        yield self._describe_detectable_lift()
        yield from self._iter_deleted_pair_notes()
        if self.experiment_data.today <= experiment.start_date:
            return
        if statistics.reward_lift and experiment.design == "pairs":
            yield (
                f"It compares {statistics.compared_pair_count} pairs of campaigns on the days when "
                f"both ran, typically {statistics.median_day_count} of {experiment.day_count}, "
                "allowing for the weeks before."
            )
        elif statistics.reward_lift:
            yield (
                f"It compares {statistics.compared_pair_count} pairs of weeks on the weekdays when "
                "both ran. Each of the bandit's weeks starts near the control's allocation, which "
                "understates the lift."
            )
        if statistics.event_day_count:
            yield (
                "Days left out for an exclusion or a promotion, over all pairs: "
                f"{statistics.event_day_count}."
            )
        if self.experiment_data.today > experiment.end_date:
            if statistics.bandit_missed_day_count or statistics.control_missed_day_count:
                yield self._describe_missed_days()
            yield from self._iter_incomplete_pair_notes()

    def _describe_missed_days(self) -> str:
        bandit_day_count = self.statistics.bandit_missed_day_count
        control_day_count = self.statistics.control_missed_day_count
        return (
            f"Days left out as only one side ran: the bandit missed {bandit_day_count}, and the "
            f"control {control_day_count}."
        )

    def _explain_pending_verdict(self) -> str | None:
        """Return why it is too early for a verdict, or None if it is not."""
        experiment = self.experiment_data.experiment
        today = self.experiment_data.today
        statistics = self.statistics
        if today < experiment.start_date:
            text = f"it starts on {experiment.start_date}. {self._describe_detectable_lift()}"
            return text.rstrip(".")
        if today <= experiment.end_date and statistics.reward_lift is None:
            return (
                f"that takes {MIN_PAIR_DAYS} days of results from {MIN_PAIRS} pairs, and there are "
                f"{statistics.median_day_count} days from {statistics.observed_pair_count}"
            )
        if today <= experiment.end_date:
            return f"it ends on {experiment.end_date}, and stopping on a good day misleads"
        if today < experiment.verdict_date:
            return (
                f"late conversions count until {experiment.verdict_date}; keep resending the "
                "experiment's results"
            )
        if today < experiment.verdict_date + REPORTING_GRACE_PERIOD and not self.has_complete_data:
            return f"results up to {experiment.end_date} are still missing; send them"
        return None

    def _describe_interim_lift(self) -> str:
        reward_lift = self.statistics.reward_lift
        return (
            f" So far: {_format_relative_change(reward_lift, 'daily results')}."
            if reward_lift
            else ""
        )

    def _describe_detectable_lift(self) -> str:
        detectable_lift = self.experiment_data.experiment.detectable_lift
        if detectable_lift is None:
            return "There were too few earlier results to say what lift it could detect."
        if detectable_lift > MAX_PLAUSIBLE_LIFT:
            return "Results swing too much for it to detect any likely lift."
        return (
            f"It could detect a lift of about {detectable_lift:.1%}; a smaller one may well look "
            "unclear."
        )

    def _iter_incomplete_pair_notes(self) -> Iterator[str]:
        statistics = self.statistics
        if statistics.incomplete_pair_count:
            assignments = [
                self.experiment_data.assignments[index]
                for index in statistics.incomplete_assignment_indices
            ]
            labels = [
                f"{assignment.campaign.id!r} ({assignment.arm})"
                for assignment in assignments[:MAX_LISTED_CAMPAIGNS]
            ]
            suffix = " and others" if len(assignments) > MAX_LISTED_CAMPAIGNS else ""
            yield (
                f"Pairs with spend on under {MIN_DAY_COVERAGE_FRACTION:.0%} of their days: "
                f"{statistics.incomplete_pair_count}. "
                f"No spend, or no results, came from {', '.join(labels)}{suffix}."
            )

    def _iter_deleted_pair_notes(self) -> Iterator[str]:
        if self.statistics.deleted_pair_count:
            yield f"Pairs lost with a deleted campaign: {self.statistics.deleted_pair_count}."


def _is_attrition_tolerable(lost_count: int, total_count: int) -> bool:
    return lost_count == 0 or lost_count < MAX_ATTRITION_FRACTION * total_count


def _classify_effect(reward: Interval, cost: Interval, spend: Interval) -> tuple[Verdict, str]:
    """Return the verdict and summary for relative changes in reward, cost per result and spend.

    A change in reward that a change in spend could explain says nothing about the allocation.
    """
    reward_text = _format_relative_change(reward, "daily results")
    cost_text = (
        f"{spend.mean:+.1%} in spend, and {_format_relative_change(cost, 'cost per result')}"
    )
    if reward.low > 0:
        if cost.high < 0 or (cost.mean < 0 and spend.mean < SPEND_CHANGE_TOLERANCE_FRACTION):
            return "better", (
                f"The bandit did better than the control: {reward_text}, with {cost_text}."
            )
        return "unclear", (
            f"No clear win: {reward_text}, but higher spend may explain that: {cost_text}."
        )
    if reward.high < 0:
        if cost.low > 0 or (cost.mean > 0 and spend.mean > -SPEND_CHANGE_TOLERANCE_FRACTION):
            return "worse", (
                f"The bandit did worse than the control: {reward_text}, with {cost_text}."
            )
        return "unclear", (
            f"No clear loss: {reward_text}, but lower spend may explain that: {cost_text}."
        )
    if cost.low > 0 or cost.high < 0:
        return "unclear", (
            f"No clear difference in results, but one in cost: {reward_text}, with {cost_text}."
        )
    return "unclear", (
        f"No clear difference: {reward_text}, with {cost_text}. More campaigns or days would "
        "narrow that."
    )


def _format_relative_change(change: Interval, metric: str) -> str:
    return f"{change.mean:+.1%} in {metric} (95% interval {change.low:+.1%} to {change.high:+.1%})"


def _build_participants(data: ExperimentData) -> tuple[Participant, ...]:
    start_date = data.experiment.start_date
    pre_period_means, test_period_means = map(
        _compute_reported_reward_means,
        (data.time_series[:, :PRE_PERIOD_DAYS], data.time_series[:, PRE_PERIOD_DAYS:]),
    )
    return tuple(
        Participant(
            id=assignment.campaign.id,
            name=assignment.campaign.name,
            pair=assignment.pair,
            arm=assignment.arm,
            daily_reward_before=pre_period_means[index],
            daily_reward_during=test_period_means[index],
            control_weeks=tuple(
                start_date + dt.timedelta(weeks=week) for week in assignment.control_weeks
            ),
        )
        for index, assignment in enumerate(data.assignments)
    )


def _compute_reported_reward_means(series: CampaignTimeSeries) -> list[float | None]:
    """Return each campaign's mean reward over its reported days, or None if it has none."""
    is_reported = ~np.isnan(series.spend)
    totals = zip(
        series.sum_reward(is_reported).tolist(), is_reported.sum(axis=1).tolist(), strict=True
    )
    return [
        round(reward / day_count, REWARD_DECIMALS) if day_count else None
        for reward, day_count in totals
    ]
