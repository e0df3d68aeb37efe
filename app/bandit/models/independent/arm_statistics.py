"""The link function between rewards and responses, and the sufficient statistics of each arm."""

from dataclasses import dataclass

import numpy as np

from app.bandit.arrays import FloatArray, IntArray
from app.bandit.preprocessing.history import History
from app.bandit.preprocessing.scales import compute_median_rms, estimate_campaign_scales
from app.domain.objective import Objective

ARM_KEY_STRIDE = 2**20  # an arm's key is ad_line_index * ARM_KEY_STRIDE + its number of shares
MAX_ABS_RESPONSE = 12.0  # keeps one extreme observation from dominating the shared model
MAX_LOG_REWARD = 60.0
MIN_ARM_MATURITY_RATIO = 0.5  # arms weight observations equally, so they exclude immature ones
MAX_RELATIVE_BUDGET = 1e3  # bounds the ratio of a budget to the typical spend, and its inverse


@dataclass(frozen=True)
class LinkFunction:
    """The transformation of rewards and budgets to the model's scale. All arrays are (L, 1).

    Counts are modeled as log(1 + reward) against log budget. Scores are only rescaled.
    """

    objective: Objective
    grid_spacing: FloatArray  # the budget of one share
    spend_scale: FloatArray
    reward_scale: FloatArray
    offset: FloatArray  # centers the responses of counts; 0 for scores

    def to_response(self, reward: FloatArray) -> FloatArray:
        """Return the responses (L, W) that correspond to `reward` (L, W)."""
        scaled = reward / self.reward_scale
        if self.objective.is_additive:
            scaled = np.log1p(scaled) - self.offset
        return np.clip(scaled, -MAX_ABS_RESPONSE, MAX_ABS_RESPONSE)

    def to_reward(self, response: FloatArray, ad_line_slice: slice) -> FloatArray:
        """Return the rewards (K, J) that correspond to `response` (K, J)."""
        if not self.objective.is_additive:
            return self.reward_scale[ad_line_slice] * response
        events = np.expm1(np.minimum(response + self.offset[ad_line_slice], MAX_LOG_REWARD))
        return self.reward_scale[ad_line_slice] * np.maximum(events, 0.0)

    def compute_budget_features(self, budgets: FloatArray, ad_line_indices: IntArray) -> FloatArray:
        """Return two features (A, 2) of each arm's budget, from two arrays (A,).

        The linear terms use only the first. The second is on another scale, and is an additional
        input of the nonlinear features.
        """
        relative_budget = np.clip(
            budgets / self.spend_scale[ad_line_indices, 0],
            1 / MAX_RELATIVE_BUDGET,
            MAX_RELATIVE_BUDGET,
        )
        if self.objective.is_additive:
            return np.column_stack([np.log(relative_budget), np.log1p(relative_budget)])
        return np.column_stack([relative_budget, np.log(relative_budget)])


@dataclass(frozen=True)
class ArmStatistics:
    """The sufficient statistics of the arms that have observations. All arrays are (A,)."""

    keys: IntArray  # ascending
    observation_count: FloatArray
    mean_response: FloatArray
    sum_of_squares: FloatArray  # of the responses about their mean

    @property
    def ad_line_indices(self) -> IntArray:
        return self.keys // ARM_KEY_STRIDE

    def compute_budgets(self, link: LinkFunction) -> FloatArray:
        """Return the budget (A,) of each arm."""
        return self.keys % ARM_KEY_STRIDE * link.grid_spacing[self.ad_line_indices, 0]

    def lookup_count_and_mean(self, keys: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the observation count and mean response at `keys`; 0 for an unobserved arm."""
        index = np.searchsorted(self.keys, keys)
        is_observed = np.append(self.keys, -1)[index] == keys
        return (
            is_observed * np.append(self.observation_count, 0.0)[index],
            is_observed * np.append(self.mean_response, 0.0)[index],
        )


def build_link_function(
    history: History, objective: Objective, score_units: FloatArray
) -> LinkFunction:
    """Return the link function of the ad lines in `history`.

    `score_units` holds the spend scale and reward scale of a fitted model of scores. If it is
    empty, each campaign uses its own scales.
    """
    scales = estimate_campaign_scales(history, objective)
    spend_scale, reward_scale = scales.typical_spend, scales.reward_unit
    offset = np.zeros(history.campaign_count)
    if objective.is_additive:
        offset = np.log1p(np.exp(scales.reward_center) / reward_scale)
    elif len(score_units):
        spend_scale = np.full_like(spend_scale, score_units[0])
        reward_scale = np.full_like(reward_scale, score_units[1])
    else:
        reward_scale = compute_median_rms(history, history.reward)
    grid_spacing = history.daily_budget / history.grid_size
    campaign_index = history.campaign_index[:, None]
    return LinkFunction(
        objective,
        grid_spacing[campaign_index],
        spend_scale[campaign_index],
        reward_scale[campaign_index],
        offset[campaign_index],
    )


def compute_arm_keys(budgets: FloatArray, link: LinkFunction, ad_line_slice: slice) -> IntArray:
    """Return the keys (K, J) of the arms nearest to `budgets` (K, J), with at least one share."""
    share_counts = np.clip(
        np.rint(budgets / link.grid_spacing[ad_line_slice]), 1, ARM_KEY_STRIDE - 1
    ).astype(np.int64)
    return np.arange(len(link.grid_spacing))[ad_line_slice, None] * ARM_KEY_STRIDE + share_counts


def compute_arm_statistics(history: History, link: LinkFunction) -> ArmStatistics:
    """Return the statistics of every arm that has observations in `history`.

    An observation's budget determines its arm, as in the paper. Its spend does instead if the
    budget is unknown or the observation is provisional.
    """
    budgets = np.where(
        np.isnan(history.budget) | history.is_provisional, history.spend, history.budget
    )
    is_usable = (
        (budgets > 0)
        & ~np.isnan(history.reward)
        & (history.maturity_ratio > MIN_ARM_MATURITY_RATIO)
    )
    all_keys = compute_arm_keys(np.where(is_usable, budgets, 0.0), link, slice(None))[is_usable]
    keys, arm_index, count = np.unique(all_keys, return_inverse=True, return_counts=True)
    response = link.to_response(history.reward / history.maturity_ratio)[is_usable]
    mean = np.bincount(arm_index, response, len(keys)) / count
    sum_of_squares = np.bincount(arm_index, (response - mean[arm_index]) ** 2, len(keys))
    return ArmStatistics(keys, count.astype(float), mean, sum_of_squares.astype(float))
