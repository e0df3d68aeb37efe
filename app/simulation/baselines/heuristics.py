"""Heuristic baselines: proportional and fixed allocations, and a daily budget controller."""

import datetime as dt
from dataclasses import dataclass

import numpy as np

from app.bandit.arrays import FloatArray, IntArray
from app.domain.goals import get_month_range
from app.domain.observations import DAYS_PER_WEEK, ObservationBatch
from app.simulation.episode import CampaignGoalSettings, DailyFeedback, SimulatedAccount

DAILY_DECAY_FACTOR = 0.8  # multiplies a reward's weight for each day of age
WEEKLY_ADJUSTMENT_FRACTION = 0.1  # of the daily budget, under a CPA target


@dataclass(frozen=True)
class ProportionalRule:
    """A rule that allocates in proportion to recent rewards, mixed with an even allocation."""

    uniform_fraction: float = 0.03  # of the budget that is allocated evenly
    ignored_recent_days: int = 0  # skipped because their conversions are incomplete

    def compute_recency_weights(self, ages: IntArray) -> FloatArray:
        """Return exponentially decaying weights for `ages` in days, and 0 for ignored days."""
        effective_ages = ages - self.ignored_recent_days
        return np.where(effective_ages >= 0, DAILY_DECAY_FACTOR ** effective_ages.clip(0), 0.0)

    def compute_budget_shares(self, scores: FloatArray) -> FloatArray:
        """Return budget shares (m, K) from `scores`, the recency-weighted reward sums.

        A NaN score marks an ad line that the policy has not seen, and gives a NaN share.
        """
        ad_line_counts = np.isfinite(scores).sum(axis=1, keepdims=True).clip(1)
        reward_shares = (scores + 0.5) / np.nansum(scores + 0.5, axis=1, keepdims=True).clip(0.5)
        return (1 - self.uniform_fraction) * reward_shares + self.uniform_fraction / ad_line_counts


PROPORTIONAL_RULES = {
    "analyst": ProportionalRule(),
    "analyst:settled": ProportionalRule(ignored_recent_days=5),
    "even": ProportionalRule(uniform_fraction=1.0),
}


class ProportionalPolicy:
    """A `Policy` that applies a `ProportionalRule` to `DailyFeedback`."""

    def __init__(self, account: SimulatedAccount, rule: ProportionalRule) -> None:
        self._daily_budgets, self._rule = account.daily_budgets, rule
        self._rewards = np.zeros(
            (len(account.daily_budgets), account.ad_lines_per_campaign, account.day_count)
        )

    def select_budgets(self, campaign_indices: IntArray, day: int) -> FloatArray:
        """Return budgets (m, K) from the rewards before `day`."""
        weights = self._rule.compute_recency_weights(np.arange(day)[::-1])
        shares = self._rule.compute_budget_shares(
            self._rewards[campaign_indices, :, :day] @ weights
        )
        return shares * self._daily_budgets[campaign_indices, None]

    def observe_feedback(
        self, campaign_indices: IntArray, day: int, feedback: DailyFeedback
    ) -> None:
        """Record the rewards of `day`."""
        self._rewards[campaign_indices, :, day] = feedback.reward


class FixedAllocationPolicy:
    """The `yours` policy, which keeps the account's current allocation."""

    def __init__(self, allocation: FloatArray) -> None:
        self._allocation = allocation

    def select_budgets(self, campaign_indices: IntArray, day: int) -> FloatArray:
        """Return the same budgets (m, K) on every day."""
        return self._allocation[campaign_indices]

    def observe_feedback(
        self, campaign_indices: IntArray, day: int, feedback: DailyFeedback
    ) -> None:
        """Ignore `feedback`."""


class DailyBudgetController:
    """A heuristic that sets one campaign's daily budget from its monthly budget or CPA target."""

    def __init__(
        self, goal_settings: CampaignGoalSettings, initial_budget: float, ignored_recent_days: int
    ) -> None:
        self._goal_settings = goal_settings
        self._daily_budget = initial_budget
        self._ignored_recent_days = ignored_recent_days
        self._daily_budget_by_day: dict[int, float] = {}  # keyed by date ordinal

    def update_daily_budget(self, date: dt.date, observations: ObservationBatch) -> float:
        """Set and return the daily budget for `date`. Call it once per day.

        A monthly budget is paced daily. Under a target, the daily budget is adjusted every seventh
        day, up to the `daily_budget` of the goal settings.
        """
        settings, date_ordinal = self._goal_settings, date.toordinal()
        if settings.period_budget:
            self._daily_budget = self._compute_paced_budget(
                float(settings.period_budget.amount), date, observations
            )
        elif (
            settings.target
            and settings.daily_budget
            and len(self._daily_budget_by_day) % DAYS_PER_WEEK == DAYS_PER_WEEK - 1
        ):
            self._daily_budget = min(
                self._adjust_budget_for_target(settings.target.max_cost_per_result, observations),
                float(settings.daily_budget),
            )
        self._daily_budget_by_day[date_ordinal] = self._daily_budget
        return self._daily_budget

    def _compute_paced_budget(
        self, monthly_budget: float, date: dt.date, observations: ObservationBatch
    ) -> float:
        """Return the unspent part of `monthly_budget` divided by the days left in the month.

        A day that has no observations yet is assumed to have spent its daily budget.
        """
        month = get_month_range(date)
        month_start = month.first_date.toordinal()
        last_observed_day = int(observations.date_ordinal.max(initial=0))
        pending_spend = sum(
            budget
            for date_ordinal, budget in self._daily_budget_by_day.items()
            if date_ordinal >= max(month_start, last_observed_day + 1)
        )
        observed_spend = float(observations.spend[observations.date_ordinal >= month_start].sum())
        remaining_budget = monthly_budget - observed_spend - pending_spend
        return max(remaining_budget, 0.0) / ((month.last_date - date).days + 1)

    def _adjust_budget_for_target(self, target_cpa: float, observations: ObservationBatch) -> float:
        """Return the budget raised if last week's CPA was below `target_cpa`, lowered if above."""
        date_ordinals = observations.date_ordinal
        ages = date_ordinals.max(initial=0) - self._ignored_recent_days - date_ordinals
        last_week = observations[(ages >= 0) & (ages < DAYS_PER_WEEK)]
        direction = np.sign(target_cpa * last_week.reward.sum() - last_week.spend.sum())
        return self._daily_budget * float(1 + WEEKLY_ADJUSTMENT_FRACTION * direction)
