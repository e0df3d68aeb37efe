"""Experiment design: size validation, arm assignment, power analysis and verdict timing."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.bandit.arrays import TINY, BoolArray, FloatArray, find_last_true
from app.bandit.diagnostics import lift
from app.domain.campaign import Campaign
from app.domain.choices import ExperimentArm, ExperimentDesign
from app.domain.errors import InvalidInputError
from app.domain.experiment import ArmAssignment
from app.domain.observations import DAYS_PER_WEEK, DailyTotals
from app.recommendation.inference import BatchState

PRE_PERIOD_DAYS = 28
WEEK_PAIR_DAYS = 2 * DAYS_PER_WEEK
DEFAULT_DURATION_DAYS: dict[ExperimentDesign, int] = {"pairs": 21, "alternating": 56}
ARMS: tuple[ExperimentArm, ExperimentArm] = ("bandit", "control")
VARIANCE_LOOKBACK_WEEKS = 12
MIN_VARIANCE_SAMPLE_DAYS = 6
VERDICT_MATURITY_RATIO = 0.9  # the fraction of conversions that a verdict waits for
MIN_VERDICT_DELAY_DAYS = 14


@dataclass(frozen=True)
class CampaignTimeSeries:
    """Daily totals of campaigns. The arrays share one shape, whose last axis is the day."""

    reward: FloatArray
    spend: FloatArray
    is_event_free: BoolArray  # no exclusion or promotion covers the day

    @classmethod
    def from_daily_totals(
        cls, campaigns: Sequence[Campaign], totals: DailyTotals
    ) -> CampaignTimeSeries:
        """Return `totals` (C, days) with the event days of `campaigns` marked."""
        is_event_free = np.ones(totals.spend.shape, dtype=bool)

        def to_column(date: dt.date) -> int:
            return (date - totals.first_date).days

        for campaign_index, campaign in enumerate(campaigns):
            for event in campaign.events:
                start, stop = to_column(event.start_date), to_column(event.end_date) + 1
                is_event_free[campaign_index, max(start, 0) : max(stop, 0)] = False
        return cls(totals.reward, totals.spend, is_event_free)

    @property
    def day_count(self) -> int:
        return int(self.spend.shape[-1])

    @property
    def is_eligible(self) -> BoolArray:
        """Return a mask of the days that can be compared: those with spend and no event."""
        return (self.spend > 0) & self.is_event_free

    def __getitem__(self, index: object) -> CampaignTimeSeries:
        return CampaignTimeSeries(*(array[index] for array in vars(self).values()))

    def reshape(self, *shape: int) -> CampaignTimeSeries:
        """Return the series with every array reshaped to `shape`."""
        return CampaignTimeSeries(*(array.reshape(shape) for array in vars(self).values()))

    def sum_reward(self, day_mask: BoolArray) -> FloatArray:
        """Return the total reward over the days in `day_mask`."""
        return np.where(day_mask, self.reward, 0.0).sum(axis=-1)

    def compute_mean_reward(self, day_mask: BoolArray) -> FloatArray:
        """Return mean daily reward over `day_mask`, kept positive, or NaN if it selects no day."""
        return lift.compute_daily_reward(day_mask.sum(axis=-1), self.sum_reward(day_mask))

    def compute_mean_spend(self, day_mask: BoolArray) -> FloatArray:
        """Return mean daily spend over `day_mask`, or NaN if it selects no day."""
        day_counts = day_mask.sum(axis=-1)
        return np.where(day_mask, self.spend, 0.0).sum(axis=-1) / np.where(
            day_counts > 0, day_counts, np.nan
        )

    def compute_active_day_fraction(self) -> FloatArray:
        """Return the fraction (C,) of event-free days with spend, from the first such to the last.

        It is below 1 for a campaign that does not run at weekends, for example.
        """
        has_started = np.logical_or.accumulate(self.is_eligible, axis=1)
        is_in_span = (
            has_started
            & (np.arange(self.day_count) <= find_last_true(self.is_eligible)[:, None])
            & self.is_event_free
        )
        return np.maximum(self.is_eligible.sum(axis=1), 1) / np.maximum(is_in_span.sum(axis=1), 1)


def validate_experiment_size(
    design: ExperimentDesign, campaign_count: int, duration_days: int
) -> None:
    """Raise `InvalidInputError` unless the experiment forms `lift.MIN_PAIRS` or more pairs.

    An alternating experiment must also last a whole number of week pairs.
    """
    if design == "pairs" and campaign_count < 2 * lift.MIN_PAIRS:
        raise InvalidInputError(
            f"The pairs design needs at least {2 * lift.MIN_PAIRS} campaigns, but got "
            f"{campaign_count}. With fewer, set design to alternating.",
            "campaign_ids",
        )
    min_days = -(-lift.MIN_PAIRS // campaign_count) * WEEK_PAIR_DAYS
    if design == "alternating" and (duration_days % WEEK_PAIR_DAYS or duration_days < min_days):
        raise InvalidInputError(
            f"The alternating design needs a multiple of {WEEK_PAIR_DAYS} days, and for these "
            f"campaigns at least {min_days}, but days is {duration_days}.",
            "days",
        )


def compute_lookback_days(duration_days: int) -> int:
    """Return how many days of earlier data are needed to design an experiment of this duration."""
    return max(PRE_PERIOD_DAYS + duration_days, VARIANCE_LOOKBACK_WEEKS * DAYS_PER_WEEK)


def assign_arms(
    design: ExperimentDesign,
    campaigns: Sequence[Campaign],
    past_series: CampaignTimeSeries,
    duration_days: int,
    seed: int,
) -> list[ArmAssignment]:
    """Return random arm assignments for `campaigns`, with the control shares left empty.

    The `pairs` design matches campaigns by their recent mean daily reward in `past_series`.
    """
    rng = np.random.default_rng(seed)
    if design == "alternating":
        control_weeks = lift.assign_control_weeks(
            len(campaigns), duration_days // WEEK_PAIR_DAYS, rng
        ).tolist()
        return [
            ArmAssignment(campaign, campaign_index + 1, "both", {}, control_weeks[campaign_index])
            for campaign_index, campaign in enumerate(campaigns)
        ]
    pre_period = past_series[:, -PRE_PERIOD_DAYS:]
    mean_rewards = pre_period.compute_mean_reward(pre_period.is_eligible)
    # Negative keys sort the campaigns without observations below all others, by budget.
    fallback_keys = [-1 / float(campaign.baseline_daily_budget) for campaign in campaigns]
    pairs = lift.assign_matched_pairs(
        np.where(np.isnan(mean_rewards), fallback_keys, mean_rewards), rng
    )
    return [
        ArmAssignment(campaigns[campaign_index], pair_number, arm, {})
        for pair_number, pair in enumerate(pairs, 1)
        for arm, campaign_index in zip(ARMS, pair, strict=True)
    ]


def estimate_detectable_lift(
    design: ExperimentDesign, past_series: CampaignTimeSeries, duration_days: int
) -> float | None:
    """Return the minimum detectable lift, as a fraction, from the variance in `past_series`.

    Return None if `past_series` has too little data to estimate the variance.
    """
    campaign_count = len(past_series.spend)
    eligible_columns = np.flatnonzero(past_series.is_eligible.any(axis=0))
    if len(eligible_columns) < MIN_VARIANCE_SAMPLE_DAYS:
        return None
    series = past_series[:, eligible_columns[0] : eligible_columns[-1] + 1]
    if design == "alternating":
        variance = _estimate_between_week_variance(series)
        pair_count = campaign_count * duration_days // WEEK_PAIR_DAYS
        coefficient_count = 1
    else:
        variance = _estimate_between_campaign_variance(series, duration_days)
        pair_count = campaign_count // 2
        coefficient_count = 2
    if variance is None:
        return None
    min_variance = _compute_poisson_variance(
        series, DAYS_PER_WEEK if design == "alternating" else duration_days
    )
    return round(
        lift.compute_detectable_lift(max(variance, min_variance), pair_count, coefficient_count), 3
    )


def estimate_verdict_delay_days(batch_state: BatchState) -> int:
    """Return the days until `VERDICT_MATURITY_RATIO` of a day's conversions are reported.

    The result is at least `MIN_VERDICT_DELAY_DAYS`. The objective must have a conversion delay.
    """
    history = batch_state.history
    spend = np.nansum(history.spend, axis=1) + TINY
    spend_shares = spend / history.sum_by_campaign(spend)[history.campaign_index]
    maturity_by_age = (
        spend_shares
        @ batch_state.estimate_conversion_delays().maturity_by_age
        / history.campaign_count
    )
    return max(
        int(find_last_true(maturity_by_age[None] < VERDICT_MATURITY_RATIO)[0]) + 1,
        MIN_VERDICT_DELAY_DAYS,
    )


def _estimate_between_week_variance(series: CampaignTimeSeries) -> float | None:
    """Return the mean squared log ratio of reward between a campaign's consecutive weeks."""
    week_count = min(series.day_count // DAYS_PER_WEEK, VARIANCE_LOOKBACK_WEEKS)
    weeks = series[:, series.day_count - week_count * DAYS_PER_WEEK :].reshape(
        len(series.spend), week_count, DAYS_PER_WEEK
    )
    log_ratios = _select_finite_values(
        np.diff(np.log(weeks.compute_mean_reward(weeks.is_eligible)))
    )
    return float((log_ratios**2).mean()) if len(log_ratios) else None


def _estimate_between_campaign_variance(
    series: CampaignTimeSeries, duration_days: int
) -> float | None:
    """Return the variance of a pair's log reward ratio in an A/A test at the end of `series`.

    If `series` is too short, the pre-period and the test period shrink in proportion.
    """
    total_days = min(series.day_count, PRE_PERIOD_DAYS + duration_days)
    test_days = max(total_days * duration_days // (PRE_PERIOD_DAYS + duration_days), 1)
    pre_period, test_period = series[:, -total_days:-test_days], series[:, -test_days:]
    log_ratios = _select_finite_values(
        np.log(
            test_period.compute_mean_reward(test_period.is_eligible)
            / pre_period.compute_mean_reward(pre_period.is_eligible)
        )
    )
    return 2 * float(log_ratios.var(ddof=1)) if len(log_ratios) >= lift.MIN_PAIRS else None


def _compute_poisson_variance(series: CampaignTimeSeries, day_count: int) -> float:
    """Return the variance of a pair's log reward ratio over `day_count` days of Poisson counts.

    This is a lower bound on the true variance, however steady a short `series` happens to be.
    """
    mean_rewards = _select_finite_values(series.compute_mean_reward(series.is_eligible))
    return 2 * float((1 / (day_count * mean_rewards)).mean())


def _select_finite_values(values: FloatArray) -> FloatArray:
    return values[np.isfinite(values)]
