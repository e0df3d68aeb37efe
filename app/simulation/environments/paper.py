"""The three environments of the paper's simulations, which differ in the form of g.

An arm is an ad line at one of the N + 1 budget levels. Its mean, theta, is g plus an independent
normal effect. Its reward is theta plus normal noise. Each of g, theta and the reward is clipped
at 0, and is 0 at budget 0.
"""

from typing import Literal

import numpy as np
from scipy.special import ndtr

from app.bandit.arrays import FloatArray, IntArray
from app.bandit.optimization.knapsack import solve_knapsack_batch
from app.simulation.episode import DailyFeedback, EnvironmentSize, SimulatedAccount

SharedResponseForm = Literal["linear", "gp", "nn"]

DEFAULT_SIZE = EnvironmentSize(campaign_count=50, ad_lines_per_campaign=5, day_count=50)
GRID_SIZE = 50
NOISE_SD = 1.0
BUDGET_RANGE = (20, 30)
# The numbers of campaign attributes and of ad line attributes.
ATTRIBUTE_COUNTS_BY_FORM: dict[SharedResponseForm, tuple[int, int]] = {
    "linear": (3, 3),
    "gp": (1, 1),
    "nn": (1, 2),
}


class PaperEnvironment:
    """A stationary `Environment` on a budget grid. `arm_sd` is the paper's sigma."""

    def __init__(
        self, form: SharedResponseForm, size: EnvironmentSize, seed: int, arm_sd: float
    ) -> None:
        self._rng = np.random.default_rng([seed, 0])
        features = _sample_attributes(self._rng, form, size)
        daily_budgets = self._rng.uniform(*BUDGET_RANGE, size.campaign_count)
        arm_budgets = daily_budgets[:, None, None] * np.arange(GRID_SIZE + 1) / GRID_SIZE
        is_funded = arm_budgets > 0
        unclipped_response = _sample_shared_response(self._rng, form, features, arm_budgets)
        self._shared_response = np.where(is_funded, np.maximum(unclipped_response, 0.0), 0.0)
        arm_effects = arm_sd * self._rng.standard_normal(self._shared_response.shape)
        self._arm_means = np.where(
            is_funded, np.maximum(self._shared_response + arm_effects, 0.0), 0.0
        )
        # The paper measures regret on the clipped rewards, whose mean exceeds theta.
        self._expected_rewards = is_funded * _compute_rectified_normal_mean(self._arm_means)
        optimal_levels = solve_knapsack_batch(self._arm_means, GRID_SIZE, spend_all=False)
        self._optimal_rewards = np.take_along_axis(
            self._expected_rewards, optimal_levels[..., None], axis=2
        ).sum(axis=(1, 2))
        attributes = [
            {f"x{index}": float(value) for index, value in enumerate(row)}
            for row in features.reshape(-1, features.shape[2])
        ]
        self.account = SimulatedAccount(
            "score", attributes, daily_budgets, size.day_count, GRID_SIZE
        )
        self.cohorts = size.build_cohorts()

    def get_horizon(self, cohort_index: int) -> tuple[int, range]:
        """Return the number of days and the scored days, which are all of them."""
        return self.account.day_count, range(self.account.day_count)

    def simulate_day(
        self, campaign_indices: IntArray, day: int, recommended_budgets: FloatArray
    ) -> DailyFeedback:
        """Return sampled rewards for `recommended_budgets`, which are applied and spent in full."""
        noise = NOISE_SD * self._rng.standard_normal(recommended_budgets.shape)
        arm_means = self._lookup_arm_values(self._arm_means, campaign_indices, recommended_budgets)
        rewards = np.where(recommended_budgets > 0, np.maximum(arm_means + noise, 0.0), 0.0)
        return DailyFeedback(recommended_budgets, recommended_budgets, rewards)

    def compute_expected_reward(
        self, campaign_indices: IntArray, day: int, budgets: FloatArray
    ) -> float:
        """Return the total expected reward of the arms that `budgets` selects."""
        rewards = self._lookup_arm_values(self._expected_rewards, campaign_indices, budgets)
        return float(rewards.sum())

    def compute_optimal_reward(self, campaign_indices: IntArray, day: int) -> float:
        """Return the total expected reward of the allocation that maximizes the sum of theta."""
        return float(self._optimal_rewards[campaign_indices].sum())

    def compute_usable_budget_fraction(self, campaign_indices: IntArray, day: int) -> float:
        """Return 1, because every ad line is always active."""
        return 1.0

    def evaluate_shared_response(self, budgets: FloatArray) -> FloatArray:
        """Return the true g (M, K, N + 1) on the grid. `budgets` is assumed to be that grid."""
        return self._shared_response

    def _lookup_arm_values(
        self, arm_values: FloatArray, campaign_indices: IntArray, budgets: FloatArray
    ) -> FloatArray:
        """Return `arm_values` (M, K, N + 1) at the levels nearest to `budgets` (m, K)."""
        daily_budgets = self.account.daily_budgets[campaign_indices, None]
        levels = np.rint(budgets * GRID_SIZE / daily_budgets).astype(np.int64)
        return arm_values[campaign_indices[:, None], np.arange(budgets.shape[1]), levels]


def _sample_attributes(
    rng: np.random.Generator, form: SharedResponseForm, size: EnvironmentSize
) -> FloatArray:
    """Return standard normal attributes (M, K, attributes): the campaign's, then the ad line's."""
    campaign_attribute_count, ad_line_attribute_count = ATTRIBUTE_COUNTS_BY_FORM[form]
    campaign_attributes = rng.standard_normal(
        (size.campaign_count, 1, campaign_attribute_count)
    ).repeat(size.ad_lines_per_campaign, axis=1)
    ad_line_attributes = rng.standard_normal(
        (size.campaign_count, size.ad_lines_per_campaign, ad_line_attribute_count)
    )
    return np.concatenate([campaign_attributes, ad_line_attributes], axis=2)


def _sample_shared_response(
    rng: np.random.Generator, form: SharedResponseForm, features: FloatArray, budgets: FloatArray
) -> FloatArray:
    """Return g (M, K, N + 1) before clipping, with standard normal weights."""
    intercept, budget_weight, *feature_weights = rng.standard_normal(features.shape[2] + 2)
    if form == "linear":
        return intercept + (features @ feature_weights)[..., None] + budget_weight * budgets
    return np.log(np.abs((features**2 @ feature_weights)[..., None] + budget_weight * budgets**2))


def _compute_rectified_normal_mean(theta: FloatArray) -> FloatArray:
    """Return E[max(0, `theta` + z)] for standard normal z."""
    return theta * ndtr(theta) + np.exp(-(theta**2) / 2) / np.sqrt(2 * np.pi)
