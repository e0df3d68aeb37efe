"""The `Environment` and `Policy` protocols, and the loop that runs a policy for one episode.

`campaign_indices` (m,) always holds the campaigns of the running cohort.
"""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Protocol

import numpy as np

from app.bandit.arrays import FloatArray, IntArray
from app.bandit.preprocessing.history import Attributes
from app.domain import input_limits
from app.domain.events import Event
from app.domain.goals import PeriodBudget, Target
from app.domain.objective import ObjectiveName

BURN_IN_DAYS = 14  # excluded from the statistics of budget changes
START_DATE_RANGE_DAYS = 9000  # short enough that every simulated date is in the past


@dataclass(frozen=True)
class EnvironmentSize:
    """The dimensions M, K and D of an environment."""

    campaign_count: int
    ad_lines_per_campaign: int
    day_count: int
    is_sequential: bool = False  # campaigns run one after another instead of concurrently

    def build_cohorts(self) -> list[IntArray]:
        """Return one cohort per campaign if sequential, and otherwise one of all campaigns."""
        campaign_indices = np.arange(self.campaign_count)
        return list(campaign_indices[:, None]) if self.is_sequential else [campaign_indices]


@dataclass(frozen=True)
class CampaignGoalSettings:
    """The fields of `Campaign` that define its goal, under the same names."""

    daily_budget: Decimal | None = None
    period_budget: PeriodBudget | None = None
    target: Target | None = None
    events: tuple[Event, ...] = ()


@dataclass(frozen=True)
class SimulatedAccount:
    """The information about an environment that is visible to a policy."""

    objective: ObjectiveName
    attributes: Sequence[Attributes]  # (M * K,)
    daily_budgets: FloatArray  # (M,)
    day_count: int
    # N in the paper's environments. They define rewards only on that grid, and allow a policy to
    # allocate less than the daily budget.
    grid_size: int | None = None
    reports_budgets: bool = True  # whether observations include the applied budget
    current_allocation: FloatArray | None = None  # (M, K) budgets from the user's report
    # (M,) if campaigns have goals. `daily_budgets` then holds only their initial budgets.
    goal_settings: Sequence[CampaignGoalSettings] = ()

    @property
    def ad_lines_per_campaign(self) -> int:
        return len(self.attributes) // len(self.daily_budgets)


@dataclass(frozen=True)
class DailyFeedback:
    """One day's observations of a cohort. All arrays are (m, K)."""

    budget: FloatArray  # the applied budget, which can differ from the recommended budget
    spend: FloatArray
    reward: FloatArray


class Environment[Feedback](Protocol):
    """A simulated ad market that turns budgets into `Feedback` and knows the expected rewards."""

    @property
    def account(self) -> SimulatedAccount: ...

    @property
    def cohorts(self) -> Sequence[IntArray]:
        """Groups of campaign indices. A group runs concurrently, and groups run in sequence."""

    def get_horizon(self, cohort_index: int) -> tuple[int, range]:
        """Return the number of days that the cohort runs, and the days that are scored."""

    def simulate_day(
        self, campaign_indices: IntArray, day: int, recommended_budgets: FloatArray
    ) -> Feedback:
        """Simulate `day` with `recommended_budgets` (m, K), and return what the policy observes."""

    def compute_expected_reward(
        self, campaign_indices: IntArray, day: int, budgets: FloatArray
    ) -> float:
        """Return the cohort's total expected reward on `day` with `budgets` (m, K)."""

    def compute_optimal_reward(self, campaign_indices: IntArray, day: int) -> float:
        """Return the cohort's total expected reward on `day` with the optimal allocation."""

    def compute_usable_budget_fraction(self, campaign_indices: IntArray, day: int) -> float:
        """Return the fraction of the budget on `day` that was allocated to active ad lines."""


class Policy[Feedback](Protocol):
    """An allocation strategy that learns from an environment's `Feedback`."""

    def select_budgets(self, campaign_indices: IntArray, day: int) -> FloatArray:
        """Return the recommended budgets (m, K) for `day`."""

    def observe_feedback(self, campaign_indices: IntArray, day: int, feedback: Feedback) -> None:
        """Update the policy with the `feedback` from `day`."""


@dataclass(frozen=True)
class EpisodeMetrics:
    """The outcome of an episode. The reward arrays have one entry per scored day, in order."""

    expected_rewards: FloatArray
    optimal_rewards: FloatArray
    reallocated_budget_fraction: float  # daily mean, after BURN_IN_DAYS
    changed_ad_line_fraction: float  # daily mean, after BURN_IN_DAYS
    usable_budget_fraction: float  # mean over the scored days
    goal_ratios: Sequence[float] = ()  # realized spend or CPA divided by its goal


def sample_start_date(seed: int) -> dt.date:
    """Return the date of day 0 for `seed`.

    The service seeds its Thompson samples with the date, so each seed needs different dates.
    """
    offset_days = np.random.default_rng([seed, 3]).integers(START_DATE_RANGE_DAYS)
    return input_limits.MIN_DATE + dt.timedelta(days=int(offset_days))


def run_episode[Feedback](
    environment: Environment[Feedback], policy: Policy[Feedback]
) -> EpisodeMetrics:
    """Run `policy` through every day of every cohort of `environment`, and return its metrics."""
    expected_rewards, optimal_rewards, usable_fractions = [], [], []
    reallocated_fractions, changed_fractions = [], []
    for cohort_index, campaign_indices in enumerate(environment.cohorts):
        day_count, scored_days = environment.get_horizon(cohort_index)
        previous_budgets: FloatArray = np.zeros(
            (len(campaign_indices), environment.account.ad_lines_per_campaign)
        )
        for day in range(day_count):
            budgets = policy.select_budgets(campaign_indices, day)
            feedback = environment.simulate_day(campaign_indices, day, budgets)
            policy.observe_feedback(campaign_indices, day, feedback)
            if day in scored_days:
                expected_rewards.append(
                    environment.compute_expected_reward(campaign_indices, day, budgets)
                )
                optimal_rewards.append(environment.compute_optimal_reward(campaign_indices, day))
                usable_fractions.append(
                    environment.compute_usable_budget_fraction(campaign_indices, day)
                )
            if day >= BURN_IN_DAYS:
                # A reallocated amount appears twice: as a decrease and as an increase.
                reallocated_budgets = np.nansum(np.abs(budgets - previous_budgets), axis=1) / 2
                daily_budgets = environment.account.daily_budgets[campaign_indices]
                reallocated_fractions.append(np.mean(reallocated_budgets / daily_budgets))
                changed_fractions.append(np.mean((budgets != previous_budgets)[~np.isnan(budgets)]))
            previous_budgets = budgets
    return EpisodeMetrics(
        expected_rewards=np.array(expected_rewards),
        optimal_rewards=np.array(optimal_rewards),
        reallocated_budget_fraction=_compute_mean(reallocated_fractions, default=0.0),
        changed_ad_line_fraction=_compute_mean(changed_fractions, default=0.0),
        usable_budget_fraction=_compute_mean(usable_fractions, default=1.0),
    )


def _compute_mean(values: Sequence[float], default: float) -> float:
    return float(np.mean(values)) if values else default
