"""Budget scenarios: the outcome of the best allocation at multiples of the daily budget."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial

import numpy as np

from app.bandit.arrays import ALL_AD_LINES, FloatArray
from app.bandit.optimization.daily_budget import solve_daily_budget
from app.bandit.optimization.hard_constraints import HardConstraints
from app.bandit.optimization.planner import solve_steady_state_allocation
from app.bandit.optimization.solver import (
    AllocationSolution,
    CampaignResponseFunction,
    is_at_group_bound,
)
from app.domain.allocation import Allocation
from app.domain.forecast import BudgetScenario, BudgetScenarioSet
from app.domain.money import get_minor_unit, round_to_step
from app.domain.objective import OBJECTIVES
from app.domain.schema import Interval
from app.recommendation.goals import decisions
from app.recommendation.inference import InferenceContext
from app.recommendation.numerics import (
    compute_ratio,
    format_significant_digits,
    to_rounded_intervals,
    translate_numerical_errors,
)

SCENARIO_BUDGET_FACTORS = (0.5, 0.75, 1.0, 1.25, 1.5, 2.0)  # S in the shapes below is their count
MAX_SCENARIO_GRID_SIZE = 1000
FINITE_DIFFERENCE_FRACTION = 0.05  # of a budget: the increment that measures a marginal return
MAX_TARGET_BUDGET_FACTOR = 4  # times the day's total; curves are unreliable beyond that
REWARD_GAP_TOLERANCE_FRACTION = 0.02


@translate_numerical_errors()
def compute_budget_scenarios(
    context: InferenceContext, allocations: Sequence[Allocation]
) -> list[BudgetScenarioSet]:
    """Return each campaign's expected outcomes at multiples of its total in `allocations`."""
    mean_curves = context.posterior.sample_response_curves([0] * len(allocations), exploration=0.0)
    builders = [
        _BudgetScenarioBuilder(
            context,
            campaign_index,
            allocation,
            partial(mean_curves, context.history.get_ad_line_slice(campaign_index)),
        )
        for campaign_index, allocation in enumerate(allocations)
    ]
    budgets = np.concatenate([builder.budgets for builder in builders])
    prediction = context.posterior.predict(budgets).campaigns
    spend = context.history.sum_by_campaign(
        context.posterior.spend_forecast.predict_spend(ALL_AD_LINES, budgets)
    )
    intervals_by_scenario = [
        to_rounded_intervals(prediction, column) for column in range(len(SCENARIO_BUDGET_FACTORS))
    ]
    return [
        builder.build_scenarios(
            spend[campaign_index],
            prediction.mean[campaign_index],
            [intervals[campaign_index] for intervals in intervals_by_scenario],
        )
        for campaign_index, builder in enumerate(builders)
    ]


class _BudgetScenarioBuilder:
    """Solves one campaign's allocation at each scenario's total, and builds its scenarios.

    The caller predicts the outcomes of `budgets` for the whole batch at once, and passes this
    campaign's outcomes to `build_scenarios`.
    """

    def __init__(
        self,
        context: InferenceContext,
        campaign_index: int,
        allocation: Allocation,
        reward_function: CampaignResponseFunction,
    ) -> None:
        self._context, self._campaign_index = context, campaign_index
        self._allocation, self._reward_function = allocation, reward_function
        self._campaign = context.requests[campaign_index].campaign
        self._base_constraints = self._build_base_constraints()
        self._total_step_counts = [
            max(round(factor * self._base_constraints.total_steps), 1)
            for factor in SCENARIO_BUDGET_FACTORS
        ]
        solutions = [
            solve_steady_state_allocation(
                reward_function, self._base_constraints.with_total(total_steps)
            )
            for total_steps in self._total_step_counts
        ]
        # (K, 2S) the budgets of each solution, followed by the same budgets incremented.
        self.budgets = np.column_stack(
            [*(solution.budgets for solution in solutions), *map(_increment_budgets, solutions)]
        )

    def build_scenarios(
        self, spend: FloatArray, reward: FloatArray, intervals: Sequence[Interval]
    ) -> BudgetScenarioSet:
        """Return the campaign's scenarios, with its target budget and notes.

        Args:
            spend: Expected total spend for each column of `budgets`, shape (2S,).
            reward: Expected total reward for each column of `budgets`, shape (2S,).
            intervals: The reward interval of each of the S scenarios.
        """
        campaign, is_monetary = self._campaign, OBJECTIVES[self._campaign.objective].is_monetary
        spend_delta, reward_delta = map(self._compute_finite_differences, (spend, reward))
        scenario_by_total = {}
        for column, total_steps in enumerate(self._total_step_counts):
            totals = (spend.item(column), reward.item(column))
            deltas = (spend_delta.item(column), reward_delta.item(column))
            scenario_by_total[total_steps] = BudgetScenario(
                daily_budget=total_steps * campaign.effective_budget_step,
                expected_reward=intervals[column],
                expected_spend=round_to_step(spend.item(column), get_minor_unit(campaign.currency)),
                cost_per_result=None if is_monetary else compute_ratio(*totals),
                marginal_cost_per_result=None if is_monetary else compute_ratio(*deltas),
                return_on_spend=compute_ratio(*reversed(totals)) if is_monetary else None,
                marginal_return_on_spend=compute_ratio(*reversed(deltas)) if is_monetary else None,
            )
        target_budget = self._solve_target_budget()
        base_scenario = scenario_by_total[self._base_constraints.total_steps]
        return BudgetScenarioSet(
            budgets=tuple(
                scenario
                for total_steps, scenario in scenario_by_total.items()
                if total_steps
                >= min(
                    self._base_constraints.compute_total_range()[0],
                    self._base_constraints.total_steps,
                )
            ),
            target_budget=target_budget,
            budget_notes=(
                *self._iter_reward_gap_notes(base_scenario),
                *self._iter_target_notes(target_budget),
                *_iter_loss_notes(base_scenario, campaign.currency),
            ),
        )

    def _compute_finite_differences(self, values: FloatArray) -> FloatArray:
        """Return the marginal change (S,) at each scenario, from `values` (2S,) at `budgets`.

        With independent line effects, adjacent budget levels are unrelated arms, so the
        differences are taken between scenarios instead.
        """
        base_values, incremented_values = values.reshape(2, -1)
        has_curves = self._context.active_model.settings.line_effects == "smooth"
        differences: FloatArray = (
            incremented_values - base_values if has_curves else np.gradient(base_values)
        )
        return differences

    def _build_base_constraints(self) -> HardConstraints:
        """Return the constraints at a budget factor of 1.

        Under a target or a period budget, their total is the amount that was allocated.
        """
        constraints = self._context.build_hard_constraints(self._campaign_index)
        allocation = self._allocation
        constraints = replace(
            constraints, grid_size=min(constraints.grid_size, MAX_SCENARIO_GRID_SIZE)
        )
        allocated_steps = int(
            (allocation.daily_budget - allocation.unallocated)
            / self._campaign.effective_budget_step
        )
        if allocated_steps and (self._campaign.target or self._campaign.period_budget):
            return replace(constraints, total_steps=allocated_steps, spend_all=True)
        return constraints

    @property
    def _max_target_budget(self) -> Decimal:
        return (
            MAX_TARGET_BUDGET_FACTOR
            * self._base_constraints.total_steps
            * self._campaign.effective_budget_step
        )

    def _solve_target_budget(self) -> Decimal | None:
        """Return the highest daily budget that meets the target.

        Return None without a target or an active ad line, or if `_max_target_budget` meets it.
        """
        target, context = self._campaign.target, self._context
        if target is None or self._base_constraints.is_paused.all():
            return None
        problem = decisions.build_single_day_problem(
            context, self._campaign_index, float(self._max_target_budget)
        )
        problem = decisions.with_target_cost(
            problem, context, self._campaign_index, target.max_cost_per_result
        )
        expected_response = decisions.build_expected_response(context, self._campaign_index)
        max_budget = solve_daily_budget(
            problem,
            expected_response,
            self._reward_function,
            self._base_constraints,
            solve_steady_state_allocation,
        ).estimate.max_budget_on_target
        return (
            round_to_step(max_budget, self._campaign.effective_budget_step)
            if max_budget < self._max_target_budget
            else None
        )

    def _iter_reward_gap_notes(self, base_scenario: BudgetScenario) -> Iterator[str]:
        """Yield a note if the allocation's expected reward differs from the base scenario's."""
        scenario_reward = base_scenario.expected_reward.mean
        allocation_reward = self._allocation.expected_reward.mean
        format_money = self._campaign.format_money
        if abs(scenario_reward - allocation_reward) > REWARD_GAP_TOLERANCE_FRACTION * abs(
            allocation_reward
        ):
            yield (
                "The day's allocation is expected to bring "
                f"{format_significant_digits(allocation_reward)} in {self._campaign.objective}, "
                "while "
                f"{format_money(base_scenario.daily_budget)} could at best bring "
                f"{format_significant_digits(scenario_reward)}, because "
                f"{self._explain_reward_gap()}."
            )

    def _explain_reward_gap(self) -> str:
        allocation = self._allocation
        allocation_state = self._context.allocation_states[self._campaign_index]
        if allocation.daily_budget == allocation.unallocated:
            return "no budget is allocated"
        if self._context.requests[self._campaign_index].control_arm:
            return "the allocation keeps the fixed shares of an experiment's control"
        limits = {ad_line.limited_by for ad_line in allocation.ad_lines}
        applies_by_cause = {
            "holds ad lines whose results are late or in doubt": "held" in limits,
            "moves ad lines no further than max_daily_change allows": "max_daily_change" in limits,
            "gives new ad lines a trial": (
                allocation_state.is_cold_start & ~self._base_constraints.is_paused
            ).any(),
        }
        causes = [cause for cause, applies in applies_by_cause.items() if applies]
        return "the allocation " + " and ".join(causes or ["explores, and makes no small changes"])

    def _iter_target_notes(self, target_budget: Decimal | None) -> Iterator[str]:
        if self._campaign.target is None or self._base_constraints.is_paused.all():
            return
        format_money = self._campaign.format_money
        if target_budget is None:
            yield (
                "The target is met at every budget up to "
                f"{format_money(self._max_target_budget)} a day."
            )
        elif target_budget:
            yield f"The best allocation meets the target up to {format_money(target_budget)} a day."
        else:
            yield "No budget meets the target."


def _increment_budgets(solution: AllocationSolution) -> FloatArray:
    """Return the solution's budgets (K,), slightly raised where the marginal budget would go.

    Funded ad lines below their maximum are raised. Those at their minimum are skipped, unless a
    group bound binds or no other ad line can be raised.
    """
    constraints, steps = solution.constraints.hard_constraints, solution.steps
    can_increase = (steps > 0) & (steps < constraints.max_steps)
    is_marginal = can_increase & (
        (steps > constraints.required_steps) | is_at_group_bound(solution).any()
    )
    increment_mask = is_marginal if is_marginal.any() else can_increase
    return solution.budgets + increment_mask * constraints.budget_step * np.maximum(
        FINITE_DIFFERENCE_FRACTION * steps, constraints.grid_spacing
    )


def _iter_loss_notes(scenario: BudgetScenario, currency: str) -> Iterator[str]:
    """Yield a note if the average or the marginal return on spend is below 1."""
    average, marginal = scenario.return_on_spend, scenario.marginal_return_on_spend
    if average is not None and average < 1:
        yield f"Average ROAS is {average:.2f}: each 1 {currency} earns less than it costs."
    elif marginal is not None and marginal < 1:
        yield (
            f"Marginal ROAS is {marginal:.2f}: a further 1 {currency} would earn less than it "
            "costs."
        )
