"""The efficient frontier: a day's total budget, spend and reward as the shadow price falls.

At a shadow price p, each ad line on each remaining day gets the budget b that maximizes

    reward_multiplier * reward(b) - p * spend_multiplier * effective_cost(b)

The multipliers are relative to today, so a later day is equivalent to today at a scaled price. One
table of each ad line's best budget by price therefore gives every day's frontier.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import TINY, FloatArray, find_last_true
from app.bandit.optimization.hard_constraints import HardConstraints
from app.bandit.optimization.solver import (
    RESERVE_PRICE_FRACTION,
    CampaignResponseFunction,
    require_finite,
)

# Budget that is expected to stay unspent is still partly charged, as the platform might spend it.
UNSPENT_COST_FRACTION = 0.3
BUDGET_GRID_SIZE = 56  # positive budgets evaluated for each ad line
MIN_GRID_BUDGET_FRACTION = 0.02  # of an even share of the baseline daily budget
LOG_PRICE_STEP = 0.1
# Relative prices are multiples of the average return at the baseline daily budget.
MAX_RELATIVE_PRICE = 12.0
RELATIVE_PRICE_GRID = MAX_RELATIVE_PRICE * np.exp(
    -LOG_PRICE_STEP
    * np.arange(round(np.log(MAX_RELATIVE_PRICE / RESERVE_PRICE_FRACTION) / LOG_PRICE_STEP) + 1)
)


@dataclass(frozen=True)
class ExpectedResponse:
    """The posterior mean reward and spend, as functions of today's budgets (K, J)."""

    predict_reward: CampaignResponseFunction
    predict_spend: CampaignResponseFunction

    def compute_effective_cost(self, budgets: FloatArray) -> FloatArray:
        """Return the expected spend plus `UNSPENT_COST_FRACTION` of the unspent `budgets`."""
        spend = self.predict_spend(budgets)
        return (1 - UNSPENT_COST_FRACTION) * spend + UNSPENT_COST_FRACTION * budgets


class DayMultipliers(NamedTuple):
    """Each day type's reward and spend (D, K), relative to today's at the same budget.

    Both are 0 where an ad line does not run.
    """

    reward: FloatArray
    spend: FloatArray


class EfficientFrontier(NamedTuple):
    """Each day type's total budget, spend and reward (D, Q) at each shadow price.

    The first column has every ad line at its minimum, and the last has the highest usable total.
    """

    shadow_prices: FloatArray  # (Q,) in descending order
    daily_budget: FloatArray
    spend: FloatArray
    reward: FloatArray

    def with_multipliers(
        self, spend_multiplier: float, reward_multiplier: float
    ) -> EfficientFrontier:
        """Return a copy with `spend` and `reward` scaled."""
        return self._replace(
            spend=self.spend * spend_multiplier, reward=self.reward * reward_multiplier
        )

    def interpolate_table(self, table: FloatArray, daily_budgets: FloatArray) -> FloatArray:
        """Interpolate `table`, which is `spend` or `reward`, at `daily_budgets` (D, n).

        Below the first column, values are proportional to the budget.
        """
        rows = zip(
            daily_budgets,
            _pad_with_zero_column(self.daily_budget),
            _pad_with_zero_column(table),
            strict=True,
        )
        return np.array([np.interp(*row) for row in rows])

    def find_max_budget_at_cost(self, target_cost: float) -> FloatArray:
        """Return the highest total (D,) whose spend per unit of reward is at most `target_cost`.

        The total is infinite if the end of the frontier meets the target.
        """
        budget = _pad_with_zero_column(self.daily_budget)
        slack = _pad_with_zero_column(target_cost * self.reward - self.spend)
        rows, left = np.arange(len(budget)), find_last_true(slack >= 0)
        right = np.minimum(left + 1, budget.shape[1] - 1)
        weight = slack[rows, left] / (slack[rows, left] - slack[rows, right] + TINY)
        crossing = budget[rows, left] + weight * (budget[rows, right] - budget[rows, left])
        return np.where(right > left, crossing, np.inf)


def compute_efficient_frontier(
    response: ExpectedResponse,
    constraints: HardConstraints,
    multipliers: DayMultipliers,
    baseline_daily_budget: float,
    max_daily_budget: float,
) -> EfficientFrontier:
    """Return the efficient frontier of each day type in `multipliers`.

    `baseline_daily_budget` sets the scale of the grids, and `max_daily_budget` is the highest
    budget evaluated. Both are in currency units.
    """
    budgets = _build_budget_grid(constraints, baseline_daily_budget, max_daily_budget)
    reward = require_finite(response.predict_reward(budgets))
    spend = response.predict_spend(budgets)
    prices = RELATIVE_PRICE_GRID * _compute_average_return(
        response, constraints, baseline_daily_budget
    )
    net_reward = (
        reward[:, None] - prices[:, None] * response.compute_effective_cost(budgets)[:, None]
    )
    best_budget_indices = net_reward.argmax(axis=2)

    # The price grid is geometric, so scaling a price shifts its (fractional) index.
    index_shift = np.log((multipliers.reward + TINY) / (multipliers.spend + TINY)) / LOG_PRICE_STEP
    price_indices = (np.arange(len(prices)) + index_shift[..., None]).clip(0, len(prices) - 1)
    left = price_indices.astype(np.int64).clip(max=len(prices) - 2)
    weight, rows = price_indices - left, np.arange(len(budgets))[:, None]

    def sum_by_day_type(table: FloatArray, multiplier: FloatArray) -> FloatArray:
        """Return the totals (D, Q) of `table` (K, J), weighted by `multiplier` (D, K)."""
        at_best = np.take_along_axis(table, best_budget_indices, axis=1)
        interpolated = (1 - weight) * at_best[rows, left] + weight * at_best[rows, left + 1]
        at_minimums, at_maximums = multiplier @ table[:, 0], multiplier @ table[:, -1]
        at_prices = np.einsum("dk,dkp->dp", multiplier, interpolated)
        return np.column_stack(
            [at_minimums, at_prices, at_maximums if constraints.spend_all else at_prices[:, -1]]
        )

    return EfficientFrontier(
        shadow_prices=np.concatenate([prices[:1], prices, prices[-1:]]),
        daily_budget=sum_by_day_type(budgets, np.sign(multipliers.spend)),
        spend=sum_by_day_type(spend, multipliers.spend),
        reward=sum_by_day_type(reward, multipliers.reward),
    )


def _build_budget_grid(
    constraints: HardConstraints, baseline_daily_budget: float, max_daily_budget: float
) -> FloatArray:
    """Return a geometric grid of budgets (K, J), clipped to each ad line's hard limits."""
    min_positive_budget = min(
        MIN_GRID_BUDGET_FRACTION * baseline_daily_budget / len(constraints.min_steps),
        max_daily_budget,
    )
    grid = np.append(0.0, np.geomspace(min_positive_budget, max_daily_budget, BUDGET_GRID_SIZE))
    budgets = grid * (grid >= constraints.budget_step * constraints.min_if_funded[:, None])
    return budgets.clip(
        constraints.budget_step * constraints.required_steps[:, None],
        constraints.budget_step * constraints.max_steps[:, None],
    )


def _compute_average_return(
    response: ExpectedResponse, constraints: HardConstraints, daily_budget: float
) -> float:
    """Return the absolute reward per unit of effective cost if `daily_budget` is divided evenly."""
    even_budgets = np.full(
        (len(constraints.min_steps), 1), daily_budget / len(constraints.min_steps)
    )
    return float(
        np.abs(response.predict_reward(even_budgets)).sum()
        / response.compute_effective_cost(even_budgets).sum()
    )


def _pad_with_zero_column(table: FloatArray) -> FloatArray:
    return np.column_stack([np.zeros(len(table)), table])
