"""The base class of the published bandit baselines, which allocate on a budget grid.

An arm is an ad line at one of the N + 1 budget levels. Each policy keeps a pull count and a reward
sum per arm, scores the arms, and selects one arm per ad line by solving a knapsack problem.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.bandit.arrays import FloatArray, IntArray
from app.bandit.optimization.knapsack import solve_knapsack_batch
from app.bandit.preprocessing.attribute_encoding import fit_attribute_encoder
from app.domain.objective import OBJECTIVES
from app.simulation.episode import DailyFeedback, SimulatedAccount


@dataclass(frozen=True)
class BaselineHyperparameters:
    """The settings of a `GridPolicy`. Each policy uses a subset of them."""

    grid_size: int = 50  # N, unless the environment has its own grid
    arm_sd: float = 0.75  # the paper's sigma: the sd of an arm's mean around g
    noise_sd: float = 1.0
    prior_sd: float = 1.0  # of a regression weight, or of a reward if the model has no weights
    exploration: float = 1.0  # scales the sampling noise or the confidence radius
    prior_mean: float | None = None  # of an arm in `fa-ind`; None uses the mean of all rewards
    # Allocate the whole budget even if the environment allows less, as `han2021` does in the paper.
    spend_all: bool = False


class GridPolicy(ABC):
    """A `Policy` that maximizes the sum of its arm scores.

    For additive objectives, it models log(1 + reward) as a function of log(1 + budget). For the
    `score` objective, the link is the identity. Reward sums, means and scores use the link scale.
    """

    def __init__(
        self, account: SimulatedAccount, seed: int, hyperparameters: BaselineHyperparameters
    ) -> None:
        self.account, self.hyperparameters = account, hyperparameters
        self.rng = np.random.default_rng([seed, 3])
        self.grid_size = account.grid_size or hyperparameters.grid_size
        self.is_log_scale = OBJECTIVES[account.objective].is_additive
        shape = (len(account.daily_budgets), account.ad_lines_per_campaign, self.grid_size + 1)
        self.arm_budgets = np.broadcast_to(
            account.daily_budgets[:, None, None] * np.arange(shape[2]) / self.grid_size, shape
        )
        self.pull_counts, self.reward_sums = np.zeros(shape), np.zeros(shape)
        self.round_count = 0

    @abstractmethod
    def score_arms(self, campaign_indices: IntArray, day: int) -> FloatArray:
        """Return a sampled or optimistic reward (m, K, N + 1) for each arm on `day`."""

    def select_budgets(self, campaign_indices: IntArray, day: int) -> FloatArray:
        """Return the budgets (m, K) that maximize each campaign's total scored reward."""
        scores = self.score_arms(campaign_indices, day)
        values = np.expm1(np.minimum(scores, 50.0)) if self.is_log_scale else scores
        values[..., 0] = 0.0
        spend_all = self.hyperparameters.spend_all or self.account.grid_size is None
        levels = solve_knapsack_batch(values, self.grid_size, spend_all=spend_all)
        return levels * self.account.daily_budgets[campaign_indices, None] / self.grid_size

    def observe_feedback(
        self, campaign_indices: IntArray, day: int, feedback: DailyFeedback
    ) -> None:
        """Update the counts and reward sums of the pulled arms, except those at level 0."""
        arms = self.find_pulled_arms(campaign_indices, feedback)
        self.pull_counts[arms] += arms[2] > 0
        self.reward_sums[arms] += (arms[2] > 0) * self.apply_link(feedback.reward)
        self.round_count += 1

    def find_pulled_arms(
        self, campaign_indices: IntArray, feedback: DailyFeedback
    ) -> tuple[IntArray, IntArray, IntArray]:
        """Return the (campaign, ad line, level) index of the arms nearest the applied budgets."""
        daily_budgets = self.account.daily_budgets[campaign_indices, None]
        levels = np.rint(feedback.budget * self.grid_size / daily_budgets).astype(np.int64)
        return campaign_indices[:, None], np.arange(self.account.ad_lines_per_campaign), levels

    def apply_link(self, values: FloatArray) -> FloatArray:
        """Return rewards or budgets on the link scale."""
        return np.log1p(values) if self.is_log_scale else values

    def compute_arm_means(self, arms: IntArray | tuple[IntArray, ...]) -> FloatArray:
        """Return the mean reward of each arm that `arms` indexes, or 0 if it was never pulled."""
        means: FloatArray = self.reward_sums[arms] / np.maximum(self.pull_counts[arms], 1)
        return means

    def compute_global_mean(self) -> float:
        """Return the mean reward over all pulls of all arms, or 0 before the first pull."""
        return float(self.reward_sums.sum() / max(self.pull_counts.sum(), 1))

    def should_retrain(self) -> bool:
        """Return whether a network or forest is due for training: at each power-of-two round."""
        return self.round_count > 0 and self.round_count & (self.round_count - 1) == 0

    @cached_property
    def arm_features(self) -> FloatArray:
        """The paper's phi (M, K, N + 1, features): encoded attributes, then link-scale budget."""
        encoder = fit_attribute_encoder(self.account.attributes)
        ad_line_features = encoder.encode_attributes(self.account.attributes)[0]
        attribute_features = ad_line_features.reshape(*self.pull_counts.shape[:2], 1, -1).repeat(
            self.grid_size + 1, axis=2
        )
        return np.concatenate(
            [attribute_features, self.apply_link(self.arm_budgets)[..., None]], axis=3
        )
