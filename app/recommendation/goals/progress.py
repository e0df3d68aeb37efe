"""Alerts and notes on a campaign's progress toward its period budget, target and group shares."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np

from app.bandit.optimization.daily_budget import DailyOutcome
from app.bandit.optimization.solver import is_at_group_bound
from app.bandit.preprocessing.allocation_state import AllocationState
from app.domain.alerts import Alert
from app.domain.allocation import Pacing
from app.domain.goals import Target, get_month_range, get_week_range
from app.recommendation import event_calendar
from app.recommendation.allocation_request import AllocationRequest
from app.recommendation.goals.decisions import MAX_WEEKLY_GROWTH_FACTOR, BudgetDecision
from app.recommendation.numerics import compute_ratio, format_significant_digits

# Of the period budget: how far projected spend may deviate, and actual spend may exceed it.
PACE_TOLERANCE_FRACTION = Decimal("0.03")
OVERSPEND_TOLERANCE_FRACTION = Decimal("0.015")
# A campaign that leaves more of its daily budget unspent is taken to be at its spend caps.
UNDERDELIVERY_THRESHOLD_FRACTION = 0.2
# Of the target cost: how far the expected and the recent cost per result may exceed it.
EXPECTED_COST_TOLERANCE_FRACTION = 0.03
RECENT_COST_TOLERANCE_FRACTION = 0.15

COST_LABEL_BY_OBJECTIVE = {"clicks": "CPC", "conversions": "CPA"}


@dataclass(frozen=True)
class PeriodProgress:
    """A campaign's progress toward its period budget."""

    request: AllocationRequest
    decision: BudgetDecision
    pacing: Pacing
    expected_spend: float  # on the requested date

    def iter_alerts(self) -> Iterator[Alert]:
        """Yield one alert if the period budget is spent, overcommitted or cannot be spent."""
        pacing, format_money = self.pacing, self.request.campaign.format_money
        budget_text = f"the {pacing.period}'s {format_money(pacing.amount)}"
        is_spent_early = not pacing.remaining and self.request.date < pacing.end_date
        if is_spent_early or pacing.spent > (1 + OVERSPEND_TOLERANCE_FRACTION) * pacing.amount:
            text = (
                f"Of {budget_text}, {format_money(pacing.spent)} is spent, so nothing is allocated "
                f"up to {pacing.end_date}. Pause the ad lines on their platforms, or raise the "
                "budget."
            )
            yield Alert("budget_spent", None, text)
        elif self._is_overcommitted:
            text = (
                f"The {format_money(pacing.remaining)} that remains of {budget_text} cannot pay "
                f"for the ad lines' minimum budgets and the promotions up to {pacing.end_date}. "
                "Promotions get less, and minimums apply until nothing is left. Lower those, or "
                "raise the budget."
            )
            yield Alert("overcommitted", None, text)
        elif self._is_underspend_projected and self._should_spend_all:
            text = (
                f"Only about {format_money(pacing.projected)} of {budget_text} can be spent by "
                f"{pacing.end_date}: {self._underspend_reason}. Otherwise, lower the budget."
            )
            yield Alert("underspend", None, text)

    def iter_notes(self) -> Iterator[str]:
        """Yield notes on intended underspend, a shortened period and unreported days."""
        pacing, format_money = self.pacing, self.request.campaign.format_money
        if self._is_underspend_projected and not self._should_spend_all:
            yield (
                f"About {format_money(pacing.projected)} of the {pacing.period}'s "
                f"{format_money(pacing.amount)} is worth spending by {pacing.end_date}. The rest "
                "would earn too little or miss the target."
            )
        get_calendar_range = {"week": get_week_range, "month": get_month_range}.get(pacing.period)
        if (
            get_calendar_range
            and pacing.day_count < get_calendar_range(self.request.date).day_count
        ):
            yield (
                f"The campaign runs on {pacing.day_count} of this {pacing.period}'s days, and the "
                "whole budget is paced over those."
            )
        unreported_days = (
            self.decision.period_spend.unreported_days.tolist()
            if self.decision.period_spend
            else []
        )
        if unreported_days:
            first_date = dt.date.fromordinal(unreported_days[0])
            yield (
                f"{len(unreported_days)} of this {pacing.period}'s days, the first on "
                f"{first_date}, have no results and count as nothing spent. If the campaign ran "
                "then, send them."
            )

    @property
    def _is_overcommitted(self) -> bool:
        """Return whether minimum and fixed promotion budgets exceed the remaining budget."""
        problem, estimate = self.decision.problem, self.decision.estimate
        if problem is None or estimate is None:
            return False
        has_fixed_days = (
            problem.horizon.min_daily_budget == problem.horizon.max_daily_budget
        ).any()
        has_commitments = bool(self.request.campaign.required_budget or has_fixed_days)
        return (
            has_commitments
            and estimate.committed_spend
            > self.pacing.remaining + OVERSPEND_TOLERANCE_FRACTION * self.pacing.amount
        )

    @property
    def _underspend_reason(self) -> str:
        solution = self.decision.solution
        constraints = solution.constraints.hard_constraints
        is_underdelivering = self.expected_spend < (1 - UNDERDELIVERY_THRESHOLD_FRACTION) * float(
            self.decision.daily_budget
        )
        is_capped = ((solution.steps == constraints.max_steps) | constraints.is_paused).all()
        if is_underdelivering or is_capped or is_at_group_bound(solution).any():
            return "the ad lines cannot spend more. Add ad lines, or raise their bids or limits"
        return (
            "catching up would take too high a daily budget. If the campaign began late, set its "
            "start_date; if results are missing, send them"
        )

    @property
    def _should_spend_all(self) -> bool:
        estimate = self.decision.estimate
        is_limited_by_target = (
            estimate is not None and estimate.daily_budget < estimate.budget_without_target
        )
        return self.request.campaign.spend_all and not is_limited_by_target

    @property
    def _is_underspend_projected(self) -> bool:
        return self.pacing.projected < (1 - PACE_TOLERANCE_FRACTION) * self.pacing.amount


@dataclass(frozen=True)
class GoalProgress:
    """A campaign's progress toward its period budget, target and group shares."""

    request: AllocationRequest
    allocation_state: AllocationState
    decision: BudgetDecision
    expected_totals: DailyOutcome  # of the allocation
    recent_totals: DailyOutcome  # over the last two weeks, adjusted for conversion delay

    def iter_alerts(self) -> Iterator[Alert]:
        """Yield alerts on the period budget, an expected target miss and violated group shares."""
        if self._period_progress:
            yield from self._period_progress.iter_alerts()
        target = self.request.campaign.target
        if target and self._is_target_miss_expected and self.allocation_state.is_established:
            yield Alert("target_missed", None, self._describe_target_miss(target))
        yield from self._iter_group_alerts()

    def iter_notes(self) -> Iterator[str]:
        """Yield notes on the period budget and the target."""
        if self._period_progress:
            yield from self._period_progress.iter_notes()
        target = self.request.campaign.target
        if target and self._is_target_miss_expected and not self.allocation_state.is_established:
            yield "It is too early to judge the target, so the campaign spends enough to learn."
        elif target and self.recent_totals.is_above_cost(
            (1 + RECENT_COST_TOLERANCE_FRACTION) * target.max_cost_per_result
        ):
            yield (
                "The last two weeks missed the target: "
                f"{self._format_target_comparison(target, self.recent_totals)}."
            )

    @property
    def unallocated_budget_reason(self) -> str | None:
        """Return why the target leaves some daily budget unallocated, or None if it does not."""
        problem, estimate = self.decision.problem, self.decision.estimate
        allocatable_budget = (
            self.decision.solution.constraints.hard_constraints.total_steps
            * self.request.campaign.effective_budget_step
        )
        if problem is None or estimate is None or allocatable_budget >= self.decision.daily_budget:
            return None
        if estimate.daily_budget >= estimate.budget_without_target:
            return None
        if (
            estimate.daily_budget < estimate.max_budget_on_target
            and estimate.daily_budget >= problem.max_ramp_up_budget
        ):
            return (
                "with a target, the daily budget starts small, and is at most "
                f"{MAX_WEEKLY_GROWTH_FACTOR} times last week's"
            )
        return "more would miss the target"

    @cached_property
    def _period_progress(self) -> PeriodProgress | None:
        pacing = self.decision.pacing
        if pacing is None:
            return None
        return PeriodProgress(self.request, self.decision, pacing, self.expected_totals.spend)

    @property
    def _is_target_miss_expected(self) -> bool:
        problem = self.decision.problem
        return bool(
            problem
            and problem.target_cost
            and self.expected_totals.is_above_cost(
                (1 + EXPECTED_COST_TOLERANCE_FRACTION) * problem.target_cost
            )
        )

    def _describe_target_miss(self, target: Target) -> str:
        return (
            "The campaign is expected to miss the target: "
            f"{self._format_target_comparison(target, self.expected_totals)}. "
            "It gets only its minimum budgets, or enough to go on learning. Ease the target, or "
            "improve the ads."
        )

    def _format_target_comparison(self, target: Target, outcome: DailyOutcome) -> str:
        """Return a phrase such as "a CPA of 12.5 against 10 USD"."""
        if target.return_on_spend:
            return_on_spend = compute_ratio(outcome.reward, outcome.spend) or 0
            return f"a ROAS of {return_on_spend:.3g} against {target.return_on_spend:g}"
        cost = compute_ratio(outcome.spend, outcome.reward)
        currency = self.request.campaign.currency
        cost_label = COST_LABEL_BY_OBJECTIVE.get(self.request.campaign.objective, "cost per result")
        target_text = f"{format_significant_digits(target.max_cost_per_result)} {currency}"
        if cost is None:
            return f"no results, against a target {cost_label} of {target_text}"
        return f"a {cost_label} of {format_significant_digits(cost)} against {target_text}"

    def _iter_group_alerts(self) -> Iterator[Alert]:
        campaign, solution = self.request.campaign, self.decision.solution
        constraints = solution.constraints.hard_constraints
        if (
            constraints.groups is None
            or constraints.is_paused.all()
            or not solution.allocated_step_count
        ):
            return
        days = np.array([self.request.date.toordinal()])
        membership_mask = constraints.groups.partition.group_ad_line_mask
        is_scheduled = event_calendar.build_schedule_mask(campaign, days)[:, 0]
        # Skip a group whose ad lines are all outside their dates, but not an empty group.
        should_check = membership_mask @ is_scheduled | ~membership_mask.any(axis=1)
        for group_index in np.flatnonzero(
            constraints.groups.find_violated_groups(solution.steps, constraints.total_steps)
            & should_check
        ):
            share = membership_mask[group_index] @ solution.steps / constraints.total_steps
            text = (
                f"Group {campaign.groups[group_index].label} gets {share:.1%}, outside its "
                "min_share or max_share: the active ad lines and their limits allow no better. "
                "Resume ad lines, or change the group."
            )
            yield Alert("group_missed", None, text)
