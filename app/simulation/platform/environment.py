"""The platform environments: one with fixed daily budgets, and one with campaign goals.

Regret is measured on final results, whether or not the platform has reported them.
"""

import datetime as dt
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from itertools import pairwise

import numpy as np

from app.bandit.arrays import BoolArray, FloatArray, IntArray
from app.bandit.optimization.knapsack import solve_knapsack_batch
from app.domain.campaign import ONE_DAY
from app.domain.events import Event
from app.domain.goals import PeriodBudget, Target, get_month_range
from app.simulation.episode import (
    CampaignGoalSettings,
    EnvironmentSize,
    SimulatedAccount,
    sample_start_date,
)
from app.simulation.platform.auction import (
    MAX_INVENTORY_FRACTION,
    AuctionModel,
    generate_auction_model,
)
from app.simulation.platform.exports import PlatformExport
from app.simulation.platform.metrics_store import MAX_DELAY_DAYS, PlatformMetricsStore
from app.simulation.platform.scenarios import ScenarioConfig
from app.simulation.platform.timeline import (
    DEMAND_SHOCK_SD,
    LATE_START_AD_LINE_COUNT,
    ScenarioTimeline,
    generate_timeline,
)

SPEND_DEMAND_ELASTICITY = 0.7  # exponent of demand in demand-led spend
MAX_OVERSPEND_RATIO = 2.0
DAILY_FATIGUE_RATE, FATIGUE_EXPONENT = 0.15, 0.3
OPTIMUM_GRID_SIZE = 240
# Five equally likely demand shocks, for taking expectations.
DEMAND_SHOCK_QUANTILES = np.exp(
    DEMAND_SHOCK_SD * np.array([-1.41, -0.57, 0.0, 0.57, 1.41]) - DEMAND_SHOCK_SD**2 / 2
)

MEAN_MONTH_DAYS = 30.4
TARGET_BURN_IN_DAYS = 30  # unscored days under a target; at most half of the episode
LOG_PROMOTION_ERROR_SD = 0.2  # error in the promotion multiplier that the advertiser declares
LOG_SHADOW_PRICE_RANGE, BISECTION_ITERATIONS = (-12.0, 6.0), 30
# The following are multiples of a campaign's initial daily budget.
MAX_BUDGET_MULTIPLIER = 4  # upper bound on the daily budget under a target
TARGET_BUDGET_MULTIPLIER_RANGE = (0.6, 1.6)  # daily spend of the optimal plan at the target CPA
BUDGET_MULTIPLIER_GRID = np.append(0.0, np.geomspace(0.002, 12.0, 160))


class PlatformEnvironment:
    """An `Environment` with fixed daily budgets and one cohort, whose feedback is export files."""

    def __init__(
        self,
        scenario: ScenarioConfig,
        auction: AuctionModel,
        timeline: ScenarioTimeline,
        seed: int,
        start_date: dt.date,
    ) -> None:
        self._scenario, self._auction, self._timeline = scenario, auction, timeline
        self._rng = np.random.default_rng([seed, 2])
        shape = timeline.expected_demand.shape  # (D, M, K)
        # Attributes are empty here, because policies read them from the exports.
        self.account = SimulatedAccount(
            scenario.objective, [{}] * auction.inventory_cost.size, auction.daily_budgets, shape[0]
        )
        self.cohorts = [np.arange(len(auction.daily_budgets))]
        self.start_date = start_date
        self._metrics_store = PlatformMetricsStore(scenario, auction, timeline, start_date)
        self._applied_budgets = auction.even_budgets * timeline.is_active[0]
        self._last_active_budgets = auction.even_budgets.copy()
        self._fatigue, self._optimal_fatigue = np.zeros((2, *shape[1:]))
        self._last_expected_reward = 0.0

    def get_horizon(self, cohort_index: int) -> tuple[int, range]:
        """Return the number of days and the scored days, which are all of them."""
        return self.account.day_count, range(self.account.day_count)

    def simulate_day(
        self, campaign_indices: IntArray, day: int, recommended_budgets: FloatArray
    ) -> list[PlatformExport]:
        """Simulate `day`, and return the exports that are available at its end.

        NaN in `recommended_budgets` (M, K) marks an ad line that the policy has not seen.
        """
        self._apply_budgets(day, recommended_budgets)
        fatigue_multiplier = self._compute_fatigue_multiplier(self._fatigue)
        rewards = self._predict_rewards(day, self._applied_budgets[..., None])[..., 0]
        self._last_expected_reward = float((rewards * fatigue_multiplier).sum())
        self._simulate_delivery(day, fatigue_multiplier)
        self._fatigue = self._compute_next_fatigue(self._fatigue, self._metrics_store.spend[day])
        return self._generate_exports(day)

    def compute_expected_reward(
        self, campaign_indices: IntArray, day: int, budgets: FloatArray
    ) -> float:
        """Return the expected reward of the last simulated day's applied budgets.

        The arguments are ignored.
        """
        return self._last_expected_reward

    def compute_optimal_reward(self, campaign_indices: IntArray, day: int) -> float:
        """Return the expected reward of an oracle that knows everything but the demand shock.

        The oracle optimizes for the steady-state fatigue of each budget. Call this once per day,
        in order, because it advances the oracle's own fatigue.
        """
        grid_spacing = self._auction.daily_budgets[:, None, None] / OPTIMUM_GRID_SIZE
        grid_budgets = (
            grid_spacing
            * np.arange(OPTIMUM_GRID_SIZE + 1)
            * np.ones((self.account.ad_lines_per_campaign, 1))
        )
        grid_rewards = self._predict_rewards(day, grid_budgets)
        steady_state_rewards = grid_rewards * self._compute_fatigue_multiplier(
            grid_budgets / self._auction.even_budgets[..., None]
        )
        levels = solve_knapsack_batch(steady_state_rewards, OPTIMUM_GRID_SIZE, spend_all=True)
        rewards = np.take_along_axis(grid_rewards, levels[..., None], axis=2)[..., 0]
        total = float((rewards * self._compute_fatigue_multiplier(self._optimal_fatigue)).sum())
        self._optimal_fatigue = self._compute_next_fatigue(
            self._optimal_fatigue, levels * grid_spacing[..., 0]
        )
        return total

    def compute_usable_budget_fraction(self, campaign_indices: IntArray, day: int) -> float:
        """Return the fraction of the applied budgets that belongs to ad lines active on `day`."""
        return float(
            (self._applied_budgets * self._timeline.is_active[day]).sum()
            / self._applied_budgets.sum()
        )

    def _generate_exports(self, day: int) -> list[PlatformExport]:
        return list(self._metrics_store.generate_exports(day))

    def _apply_budgets(self, day: int, recommended_budgets: FloatArray) -> None:
        """Set the applied budgets for `day`, which sum to each campaign's daily budget.

        The advertiser manually funds an active ad line that has no recommendation, or that starts
        or resumes without a budget. It gets its last active budget, and the others are rescaled.
        """
        is_active = self._timeline.is_active
        is_applied = self._timeline.is_recommendation_applied[day, :, None]
        budgets = np.where(is_applied, recommended_budgets, self._applied_budgets)
        starts_unfunded = is_active[day] & (~is_active[day - 1] | (day == 0)) & ~(budgets > 0)
        is_manual = starts_unfunded | (is_active[day] & np.isnan(budgets))
        manual_budgets = np.where(is_manual, self._last_active_budgets, 0.0)
        policy_budgets = np.where(is_manual, 0.0, np.nan_to_num(budgets))
        daily_budgets = self._auction.daily_budgets[:, None]
        policy_totals = policy_budgets.sum(axis=1, keepdims=True)
        remainders = np.maximum(daily_budgets - manual_budgets.sum(axis=1, keepdims=True), 0.0)
        divisors = np.where(policy_totals > 0, policy_totals, 1.0)
        budgets = manual_budgets + policy_budgets * remainders / divisors
        self._applied_budgets = budgets * daily_budgets / budgets.sum(axis=1, keepdims=True)
        self._last_active_budgets = np.where(
            is_active[day] & (self._applied_budgets > 0),
            self._applied_budgets,
            self._last_active_budgets,
        )

    def _compute_spend(self, day: int, budgets: FloatArray, demand: FloatArray) -> FloatArray:
        """Return the spend of `budgets` (M, K, J) at `demand` (M, K, 1), within the spend caps."""
        auction, scenario = self._auction, self._scenario
        if scenario.is_demand_led:
            budgets = budgets * np.minimum(demand**SPEND_DEMAND_ELASTICITY, MAX_OVERSPEND_RATIO)
        spend_caps = np.minimum(
            MAX_INVENTORY_FRACTION * auction.inventory_cost,
            auction.spend_caps if scenario.has_bid_caps else np.inf,
        )
        return np.minimum(budgets, (spend_caps * self._timeline.is_active[day])[..., None] * demand)

    def _predict_rewards(self, day: int, budgets: FloatArray) -> FloatArray:
        """Return the rewards of `budgets` (M, K, J) before fatigue, averaged over demand shocks."""
        is_click_objective = self._scenario.objective == "clicks"
        compute_rewards = (
            self._auction.compute_expected_clicks
            if is_click_objective
            else self._auction.compute_expected_conversions
        )
        demands = [
            self._timeline.expected_demand[day, ..., None] * shock
            for shock in DEMAND_SHOCK_QUANTILES
        ]
        mean_rewards = np.mean(
            [
                compute_rewards(self._compute_spend(day, budgets, demand), demand)
                for demand in demands
            ],
            axis=0,
        )
        rewards: FloatArray = (
            mean_rewards
            if is_click_objective
            else mean_rewards * self._timeline.conversion_rate_multiplier[day, ..., None]
        )
        return rewards

    def _compute_fatigue_multiplier(self, fatigue: FloatArray) -> FloatArray:
        return (1 + fatigue) ** (-FATIGUE_EXPONENT * self._scenario.has_ad_fatigue)

    def _compute_next_fatigue(self, fatigue: FloatArray, spend: FloatArray) -> FloatArray:
        """Return the next `fatigue`: an exponential moving average of `spend` / even budget."""
        return fatigue + DAILY_FATIGUE_RATE * (spend / self._auction.even_budgets - fatigue)

    def _simulate_delivery(self, day: int, fatigue_multiplier: FloatArray) -> None:
        """Record the spend, sampled clicks and sampled conversions of `day`."""
        auction, timeline = self._auction, self._timeline
        demand = (timeline.expected_demand[day] * timeline.demand_shock[day])[..., None]
        spend = self._compute_spend(
            day, (self._applied_budgets * timeline.spend_ratio[day])[..., None], demand
        ).round(2)
        expected_clicks = auction.compute_expected_clicks(spend, demand)[..., 0]
        expected_conversions = auction.compute_expected_conversions(spend, demand)[..., 0]
        conversion_rate = expected_conversions / np.maximum(expected_clicks, 1e-9)
        clicks = self._rng.poisson(expected_clicks * fatigue_multiplier)
        conversions = self._rng.binomial(
            clicks, np.minimum(conversion_rate * timeline.conversion_rate_multiplier[day], 1.0)
        )
        # Conversion delays have a truncated geometric distribution.
        mean_delay = (auction.mean_delay_days * bool(self._scenario.delay_attribution))[..., None]
        delay_probabilities = (mean_delay / (1 + mean_delay)) ** np.arange(MAX_DELAY_DAYS + 1)
        delay_probabilities /= delay_probabilities.sum(axis=2, keepdims=True)
        self._metrics_store.spend[day], self._metrics_store.clicks[day] = spend[..., 0], clicks
        self._metrics_store.conversions[day] = self._rng.multinomial(
            conversions * timeline.is_tracked[day], delay_probabilities
        )


class GoalPlatformEnvironment(PlatformEnvironment):
    """A platform whose campaigns have a monthly budget or a CPA target, not a fixed daily budget.

    A day's metrics reach the policy two days later. The optimum is the best plan in hindsight,
    which knows everything but the demand shocks, and has one shadow price per campaign and scored
    period.
    """

    def __init__(
        self,
        scenario: ScenarioConfig,
        auction: AuctionModel,
        timeline: ScenarioTimeline,
        seed: int,
        start_date: dt.date,
    ) -> None:
        super().__init__(scenario, auction, timeline, seed, start_date)
        rng, day_count = np.random.default_rng([seed, 4]), self.account.day_count
        # `_goal_values` (M,) holds monthly budgets or target CPAs.
        if scenario.goal == "month":
            boundaries = compute_month_boundaries(start_date, day_count)
            self._scored_periods = [slice(*bounds) for bounds in pairwise(boundaries)]
            self._goal_values = np.round(MEAN_MONTH_DAYS * auction.daily_budgets)
        else:
            self._scored_periods = [slice(min(TARGET_BURN_IN_DAYS, day_count // 2), day_count)]
            self._goal_values = self._compute_optimal_cost_per_result(
                rng.uniform(*TARGET_BUDGET_MULTIPLIER_RANGE, len(auction.daily_budgets))
            )
        promotion_errors = rng.lognormal(0, LOG_PROMOTION_ERROR_SD, len(auction.daily_budgets))
        goal_settings = [
            self._build_goal_settings(campaign_index, start_date, promotion_error)
            for campaign_index, promotion_error in enumerate(promotion_errors)
        ]
        self.account = replace(self.account, goal_settings=goal_settings)

    def get_horizon(self, cohort_index: int) -> tuple[int, range]:
        """Return the number of days and the scored days, which exclude a target's burn-in."""
        return self.account.day_count, range(self._scored_periods[0].start, self.account.day_count)

    def compute_optimal_reward(self, campaign_indices: IntArray, day: int) -> float:
        """Return the expected reward of the best plan in hindsight on `day`."""
        return float(self._optimal_daily_rewards[day - self._scored_periods[0].start])

    def compute_goal_ratios(self) -> FloatArray:
        """Return spend / budget for each month and campaign, or CPA / target for each campaign."""
        store = self._metrics_store
        realized_values = np.array(
            [store.spend[period].sum(axis=(0, 2)) for period in self._scored_periods]
        )
        if self._scenario.goal == "target":
            [period] = self._scored_periods
            realized_values /= np.maximum(store.conversions[period].sum(axis=(0, 2, 3)), 1)
        ratios: FloatArray = realized_values / self._goal_values
        return ratios.ravel()

    def compute_optimal_reward_at_realized_cost(self) -> float:
        """Return the total reward of the best plan in hindsight at each campaign's realized CPA.

        A CPA above the target buys more results, so the optimum at the target understates regret.
        """
        [period] = self._scored_periods
        realized_cpas = self._goal_values * self.compute_goal_ratios()
        _, rewards = self._solve_hindsight_plan(
            period, lambda spend, rewards: spend <= realized_cpas * rewards
        )
        return float(rewards.sum())

    def _generate_exports(self, day: int) -> list[PlatformExport]:
        return super()._generate_exports(day - 1) if day else []

    def _apply_budgets(self, day: int, recommended_budgets: FloatArray) -> None:
        """Apply `recommended_budgets` without rescaling. NaN keeps the previous budget."""
        self._applied_budgets = np.where(
            np.isnan(recommended_budgets), self._applied_budgets, recommended_budgets
        )

    def _build_goal_settings(
        self, campaign_index: int, start_date: dt.date, promotion_error: float
    ) -> CampaignGoalSettings:
        """Return the campaign's goal. `promotion_error` scales its declared promotion, if any."""
        goal_value = self._goal_values.item(campaign_index)
        if self._scenario.goal == "target":
            initial_budget = self._auction.daily_budgets.item(campaign_index)
            return CampaignGoalSettings(
                daily_budget=Decimal(MAX_BUDGET_MULTIPLIER * initial_budget),
                target=Target(cost_per_result=goal_value),
            )
        settings = CampaignGoalSettings(period_budget=PeriodBudget(Decimal(goal_value), "month"))
        multipliers = self._timeline.promotion_multiplier[:, campaign_index].mean(axis=1)
        promotion_days = np.flatnonzero(multipliers != 1).tolist()
        if not promotion_days:
            return settings
        dates = (
            start_date + promotion_days[0] * ONE_DAY,
            start_date + promotion_days[-1] * ONE_DAY,
        )
        event = Event("sale", "promotion", *dates, lift=float(promotion_error * multipliers.max()))
        return replace(settings, events=(event,))

    @cached_property
    def _spend_and_reward_curves(self) -> FloatArray:
        """Expected spend and rewards (2, D, M, K, J) at each `BUDGET_MULTIPLIER_GRID` point."""
        budgets = self._auction.daily_budgets[:, None, None] * np.tile(
            BUDGET_MULTIPLIER_GRID, (self.account.ad_lines_per_campaign, 1)
        )

        def predict_spend(day: int) -> FloatArray:
            demands = (
                self._timeline.expected_demand[day, ..., None] * shock
                for shock in DEMAND_SHOCK_QUANTILES
            )
            spend: FloatArray = np.mean(
                [self._compute_spend(day, budgets, demand) for demand in demands], axis=0
            )
            return spend

        days = range(self.account.day_count)
        return np.array(
            [list(map(predict_spend, days)), [self._predict_rewards(day, budgets) for day in days]]
        )

    @cached_property
    def _optimal_daily_rewards(self) -> FloatArray:
        """The total reward of the best plan in hindsight on each scored day."""

        def is_within_goal(spend: FloatArray, rewards: FloatArray) -> BoolArray:
            return spend <= self._goal_values * (rewards if self._scenario.goal == "target" else 1)

        plans = (
            self._solve_hindsight_plan(period, is_within_goal) for period in self._scored_periods
        )
        return np.concatenate([rewards.sum(axis=1) for _, rewards in plans])

    def _compute_optimal_cost_per_result(self, budget_multipliers: FloatArray) -> FloatArray:
        """Return the optimal CPA (M,) when spending `budget_multipliers` times the daily budget."""
        [period] = self._scored_periods
        max_spend = budget_multipliers * self._auction.daily_budgets * (period.stop - period.start)
        plan = self._solve_hindsight_plan(period, lambda spend, _: spend <= max_spend)
        spend, rewards = plan.sum(axis=1)
        cpas: FloatArray = spend / rewards
        return cpas

    def _solve_hindsight_plan(
        self, period: slice, is_feasible: Callable[[FloatArray, FloatArray], BoolArray]
    ) -> FloatArray:
        """Return the spend and rewards (2, days in `period`, M) of the best feasible plan.

        Bisection finds each campaign's lowest shadow price at which `is_feasible` holds for its
        total spend and total reward.
        """
        curves = self._spend_and_reward_curves[:, period]
        spend, rewards = curves

        def compute_plan(log_prices: FloatArray) -> FloatArray:
            levels = (rewards - np.exp(log_prices)[:, None, None] * spend).argmax(axis=3)
            ad_line_plan = np.take_along_axis(curves, levels[None, ..., None], axis=4)
            plan: FloatArray = ad_line_plan.sum(axis=(3, 4))
            return plan

        low, high = (
            np.full(len(self._auction.daily_budgets), bound) for bound in LOG_SHADOW_PRICE_RANGE
        )
        for _ in range(BISECTION_ITERATIONS):
            midpoint = (low + high) / 2
            feasible_mask = is_feasible(*compute_plan(midpoint).sum(axis=1))
            low = np.where(feasible_mask, low, midpoint)
            high = np.where(feasible_mask, midpoint, high)
        return compute_plan(high)


def generate_platform(
    scenario: ScenarioConfig, size: EnvironmentSize, seed: int
) -> PlatformEnvironment:
    """Return a platform for `scenario`, with an auction and timeline sampled from `seed`.

    Under a monthly budget, the episode is rounded to whole calendar months.
    """
    start_date, day_count = sample_start_date(seed), size.day_count
    if scenario.goal == "month":
        start_date = start_date.replace(day=1)
        day_count = compute_month_boundaries(start_date, day_count)[-1]
    shape = (
        size.campaign_count,
        size.ad_lines_per_campaign + LATE_START_AD_LINE_COUNT * scenario.has_ad_line_churn,
    )
    auction = generate_auction_model(
        np.random.default_rng([seed, 0]), shape, active_ad_line_count=size.ad_lines_per_campaign
    )
    rng = np.random.default_rng([seed, 1])
    timeline = generate_timeline(rng, scenario, auction.attribute_codes["channel"], day_count)
    environment_class = GoalPlatformEnvironment if scenario.goal else PlatformEnvironment
    return environment_class(scenario, auction, timeline, seed, start_date)


def compute_month_boundaries(start_date: dt.date, day_count: int) -> list[int]:
    """Return the index of each month's first day, followed by the total number of days.

    `start_date` must be the first of a month. `day_count` is rounded to at least one whole month.
    """
    boundaries = [0]
    for _ in range(max(round(day_count / MEAN_MONTH_DAYS), 1)):
        month = get_month_range(start_date + dt.timedelta(boundaries[-1]))
        boundaries.append(boundaries[-1] + month.day_count)
    return boundaries
