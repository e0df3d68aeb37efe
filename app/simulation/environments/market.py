"""A market environment: response curves with weekday effects, shocks, drift and spend caps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from app.bandit.arrays import FloatArray, IntArray
from app.bandit.optimization.knapsack import solve_knapsack_batch
from app.simulation.episode import DailyFeedback, SimulatedAccount

ResponseFunction = Callable[[IntArray, FloatArray], FloatArray]
"""A function from campaign indices (m,) and spend (m, K, J) to expected rewards (m, K, J)."""

OPTIMUM_GRID_SIZE = 500
LOG_SPEND_CAP_SD = 0.1  # day-to-day variation
# Five equally likely multipliers of a spend cap, for taking expectations.
SPEND_CAP_QUANTILES = np.exp(LOG_SPEND_CAP_SD * np.array([-1.28, -0.52, 0.0, 0.52, 1.28]))


@dataclass(frozen=True)
class MarketDynamics:
    """How a market varies from day to day. Standard deviations are on the log scale."""

    weekday_sd: float = 0.15
    campaign_day_sd: float = 0.15
    ad_line_day_sd: float = 0.2
    drift_sd: float = 0.0  # stationary sd of the AR(1) drift
    drift_persistence: float = 0.97  # its daily autocorrelation
    daily_jump_probability: float = 0.0  # of a permanent level shift, per ad line
    jump_sd: float = 0.7
    spend_ratio_mean: float = 1.0  # mean of spend / budget, before the spend cap
    spend_ratio_sd: float = 0.03
    event_reward_mean: float = 1.0  # mean reward of one Poisson event
    event_reward_sd: float = 0.0
    even_allocation_days: int = 0  # initial days on which even budgets replace the recommendation
    scored_days: int | None = None  # if set, score only this many first days of the last cohort


@dataclass(frozen=True)
class GroundTruth:
    """A market's true response curves and spend caps, which are hidden from policies."""

    response: ResponseFunction
    shared_response: ResponseFunction  # g
    spend_caps: FloatArray  # (M, K) median daily cap; infinite for an uncapped ad line


class MarketEnvironment:
    """An `Environment` with compound Poisson rewards around true response curves."""

    def __init__(
        self,
        account: SimulatedAccount,
        cohorts: Sequence[IntArray],
        ground_truth: GroundTruth,
        dynamics: MarketDynamics,
        seed: int,
    ) -> None:
        self.account = account
        self.cohorts = cohorts
        self._ground_truth = ground_truth
        self._dynamics = dynamics
        self._reward_rng = np.random.default_rng([seed, 2])
        self._optimal_budgets_cache: dict[tuple[int, int], FloatArray] = {}
        self._grid_rewards_cache: dict[int, FloatArray] = {}
        # Sample these (D, M, K) arrays in advance, so that every policy faces the same conditions.
        rng = np.random.default_rng([seed, 1])
        day_count, campaign_count, _ = shape = (account.day_count, *ground_truth.spend_caps.shape)
        weekday_multipliers = sample_unit_mean_lognormal(
            rng, dynamics.weekday_sd, (7, campaign_count, 1)
        )
        log_drift = sample_log_drift(rng, dynamics, shape)
        self._trend = weekday_multipliers[np.arange(day_count) % 7] * np.exp(log_drift)
        campaign_shocks = sample_unit_mean_lognormal(
            rng, dynamics.campaign_day_sd, (day_count, campaign_count, 1)
        )
        self._shocks = campaign_shocks * sample_unit_mean_lognormal(
            rng, dynamics.ad_line_day_sd, shape
        )
        self._spend_ratios = dynamics.spend_ratio_mean * sample_unit_mean_lognormal(
            rng, dynamics.spend_ratio_sd, shape
        )
        self._daily_spend_caps = ground_truth.spend_caps * np.exp(
            LOG_SPEND_CAP_SD * rng.standard_normal(shape)
        )

    def get_horizon(self, cohort_index: int) -> tuple[int, range]:
        """Return the number of days that the cohort runs, and the days that are scored."""
        day_count, dynamics = self.account.day_count, self._dynamics
        if dynamics.scored_days is None:
            return day_count, range(dynamics.even_allocation_days, day_count)
        scored_day_count = min(dynamics.scored_days, day_count)
        if cohort_index == len(self.cohorts) - 1:
            return scored_day_count, range(scored_day_count)
        return day_count, range(0)

    def simulate_day(
        self, campaign_indices: IntArray, day: int, recommended_budgets: FloatArray
    ) -> DailyFeedback:
        """Return the applied budgets, the spend and sampled rewards for `day`."""
        budgets, index = recommended_budgets, (day, campaign_indices)
        if day < self._dynamics.even_allocation_days:
            daily_budgets = self.account.daily_budgets[campaign_indices, None]
            even_budgets = daily_budgets / self.account.ad_lines_per_campaign
            budgets = np.broadcast_to(even_budgets, recommended_budgets.shape)
        spend = np.minimum(budgets * self._spend_ratios[index], self._daily_spend_caps[index])
        detrended_rewards = self._ground_truth.response(campaign_indices, spend[..., None])[..., 0]
        mean_rewards = detrended_rewards * (self._trend[index] * self._shocks[index])
        return DailyFeedback(budgets, spend, self._sample_rewards(mean_rewards))

    def compute_expected_reward(
        self, campaign_indices: IntArray, day: int, budgets: FloatArray
    ) -> float:
        """Return the total expected reward of `budgets`, given the trend but not the shocks."""
        detrended_rewards = self._compute_detrended_rewards(campaign_indices, budgets[..., None])
        return float((detrended_rewards * self._trend[day, campaign_indices, :, None]).sum())

    def compute_optimal_reward(self, campaign_indices: IntArray, day: int) -> float:
        """Return the expected reward of the best allocation on a grid of `OPTIMUM_GRID_SIZE`."""
        # Without drift, the optimal allocation is the same on every day.
        cache_key = (int(campaign_indices[0]), day if self._dynamics.drift_sd else 0)
        if cache_key not in self._optimal_budgets_cache:
            daily_budgets = self.account.daily_budgets[campaign_indices, None, None]
            grid_spacing = daily_budgets / OPTIMUM_GRID_SIZE
            grid_rewards = self._compute_grid_rewards(campaign_indices, grid_spacing)
            values = grid_rewards * self._trend[day, campaign_indices, :, None]
            levels = solve_knapsack_batch(values, OPTIMUM_GRID_SIZE, spend_all=True)
            self._optimal_budgets_cache[cache_key] = levels * grid_spacing[..., 0]
        return self.compute_expected_reward(
            campaign_indices, day, self._optimal_budgets_cache[cache_key]
        )

    def compute_usable_budget_fraction(self, campaign_indices: IntArray, day: int) -> float:
        """Return 1, because every ad line is always active."""
        return 1.0

    def evaluate_shared_response(self, budgets: FloatArray) -> FloatArray:
        """Return the true g at `budgets` (M, K, J)."""
        return self._ground_truth.shared_response(np.arange(len(budgets)), budgets)

    def _sample_rewards(self, mean_rewards: FloatArray) -> FloatArray:
        """Sample each reward as the sum of a Poisson number of log-normal event rewards."""
        event_mean, event_sd = self._dynamics.event_reward_mean, self._dynamics.event_reward_sd
        event_counts = self._reward_rng.poisson(mean_rewards / event_mean)
        if event_sd == 0:
            return event_counts * event_mean
        ad_line_indices = np.arange(event_counts.size).repeat(event_counts.ravel())
        event_rewards = event_mean * sample_unit_mean_lognormal(
            self._reward_rng, event_sd, ad_line_indices.shape
        )
        rewards = np.bincount(ad_line_indices, event_rewards, event_counts.size)
        return rewards.reshape(event_counts.shape).astype(float)

    def _compute_grid_rewards(
        self, campaign_indices: IntArray, grid_spacing: FloatArray
    ) -> FloatArray:
        """Return the detrended rewards (m, K, N + 1) on the grid, cached while the cohort runs."""
        cache_key = int(campaign_indices[0])
        if cache_key not in self._grid_rewards_cache:
            budgets = (
                grid_spacing
                * np.arange(OPTIMUM_GRID_SIZE + 1)
                * np.ones((self.account.ad_lines_per_campaign, 1))
            )
            self._grid_rewards_cache = {
                cache_key: self._compute_detrended_rewards(campaign_indices, budgets)
            }
        return self._grid_rewards_cache[cache_key]

    def _compute_detrended_rewards(
        self, campaign_indices: IntArray, budgets: FloatArray
    ) -> FloatArray:
        """Return the response to `budgets` (m, K, J), averaged over the daily spend caps."""
        spend_caps = self._ground_truth.spend_caps[campaign_indices, :, None]
        multipliers = SPEND_CAP_QUANTILES if np.isfinite(spend_caps).any() else [1.0]
        spends = (np.minimum(budgets, spend_caps * multiplier) for multiplier in multipliers)
        return np.mean(
            [self._ground_truth.response(campaign_indices, spend) for spend in spends], axis=0
        )


def sample_unit_mean_lognormal(
    rng: np.random.Generator, sd: float, shape: tuple[int, ...]
) -> FloatArray:
    """Return log-normal samples with mean 1, whose logs have standard deviation `sd`."""
    return rng.lognormal(-(sd**2) / 2, sd, shape)


def sample_log_drift(
    rng: np.random.Generator, dynamics: MarketDynamics, shape: tuple[int, ...]
) -> FloatArray:
    """Return stationary AR(1) paths plus permanent jumps. The first axis of `shape` is the day."""
    persistence = dynamics.drift_persistence
    drift = dynamics.drift_sd * rng.standard_normal(shape)
    has_jump = rng.random(shape) < dynamics.daily_jump_probability
    jumps = has_jump * rng.normal(0, dynamics.jump_sd, shape)
    for day in range(1, len(drift)):
        drift[day] = persistence * drift[day - 1] + np.sqrt(1 - persistence**2) * drift[day]
    return drift + jumps.cumsum(axis=0)
