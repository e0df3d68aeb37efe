"""Text for advertisers: the reason for each ad line's budget, and the notes on an allocation.

A reason must agree with the budgets that are displayed next to it.
"""

import datetime as dt
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import BoolArray
from app.bandit.optimization.solver import AllocationSolution, is_at_group_bound
from app.bandit.preprocessing.ad_line_states import AdLineState
from app.bandit.preprocessing.history import History
from app.domain.campaign import Campaign
from app.domain.choices import INACTIVE_LIMIT_NAMES, LimitName
from app.domain.objective import OBJECTIVES
from app.domain.observations import DAYS_PER_WEEK, MAX_FRESH_AGE_DAYS, RECENT_DAYS
from app.domain.origin import PlatformStatus
from app.recommendation.allocation_request import AllocationRequest
from app.recommendation.goals.progress import GoalProgress
from app.recommendation.inference import ActiveModel, InferenceContext
from app.recommendation.numerics import format_significant_digits

UNCHANGED_TOLERANCE_FRACTION = 0.02  # a relative change up to this is described as no change
NEAR_SPEND_CAP_FRACTION = 0.8
SPEND_CAP_EXPLORATION_FACTOR = 1.1
MIN_QUOTED_AMOUNT = 10.0  # marginal returns are quoted for a power of ten of at least this amount
NEGLIGIBLE_RETURN_FRACTION = 1e-3  # of the larger of two returns; a smaller one is shown as 0
SIGNIFICANT_DIGIT_RANGE = range(2, 6)
MAX_LISTED_AD_LINES = 5
MIN_MATURITY_RATIO = 0.7  # an observation that is last restated below this counts as censored

REASON_BY_LIMIT: dict[LimitName, str] = {
    "dates": "Outside its dates.",
    "paused": "Paused.",
    "stopped": "Stopped: it spends nothing.",
    "min_budget": "Held at its minimum budget.",
    "max_budget": "Held at its maximum budget.",
    "min_if_funded": "At the minimum budget that it needs to run.",
}
REASON_SUFFIX_BY_LIMIT: dict[LimitName | None, str] = {
    "max_daily_change": ". Its share is at the daily change limit.",
    "group": ". Its group is at its limit.",
}
REASON_BY_PLATFORM_STATUS: dict[PlatformStatus | None, str] = {
    "paused": "Paused on its platform.",
    "removed": "Removed or ended on its platform.",
}
REASON_BY_FROZEN_STATE = {
    AdLineState.LATE: "Held: no spend is reported for its latest days.",
    AdLineState.SUSPECT: "Held: its results have stopped, which may be a tracking problem.",
}


class BudgetChangeFactors(NamedTuple):
    """The facts about one ad line that determine the reason given for its budget."""

    budget: float
    previous_budget: float | None
    baseline_budget: float  # its budget if all ad lines kept their previous shares
    marginal_return: float  # reward per currency unit between `baseline_budget` and `budget`
    alternative_marginal_return: float  # the same for the ad lines that move the other way
    limited_by: LimitName | None
    state: AdLineState
    spend_cap: float
    has_exploration_floor: bool  # it has no recent observations
    has_learning_phase_floor: bool  # it is new, and gets more than its reward so far justifies
    is_overperforming: bool  # its return in the last two weeks far exceeded the expected return
    has_response_curve: bool  # the model has smooth curves, so marginal returns are meaningful
    is_within_deadband: bool  # the optimal change was too small to apply
    has_binding_group: bool  # some group of the campaign is at its minimum or maximum share
    has_campaign_budget: bool  # the campaign's daily budget is above zero on this date
    is_control_arm: bool
    platform_status: PlatformStatus | None = None  # None if the user has also paused it


@dataclass(frozen=True)
class DataQualitySummary:
    """The facts about one campaign's latest observations that may call for a note."""

    last_observation_date: dt.date | None
    is_partial: bool  # the last day's spend suggests that it covers only part of the day
    has_known_budgets: bool
    cold_start_labels: Sequence[str]  # of funded ad lines that have an exploration floor
    # Of funded ad lines whose rows stop being restated while many conversions are still pending.
    censored_labels: Sequence[str]


def explain_budget(factors: BudgetChangeFactors, campaign: Campaign) -> str:
    """Return the reason for an ad line's budget."""
    return _explain_constrained_budget(factors) or _explain_optimized_budget(factors, campaign)


def build_notes(
    context: InferenceContext, campaign_index: int, progress: GoalProgress
) -> tuple[str, ...]:
    """Return the notes on one campaign's allocation, such as stale data or unallocated budget."""
    request, solution = progress.request, progress.decision.solution
    if not request.campaign.is_scheduled_on(request.date):
        return ("The campaign does not run on this date, so nothing is allocated.",)
    if solution.constraints.hard_constraints.is_paused.all():
        has_unscheduled_ad_line = any(
            not ad_line.is_scheduled_on(request.date) for ad_line in request.campaign.ad_lines
        )
        state_text = (
            "paused, stopped or outside its dates"
            if has_unscheduled_ad_line
            else "paused or stopped"
        )
        return (f"Every ad line is {state_text}, so nothing is allocated.",)
    return (
        *_iter_experiment_notes(request),
        *_iter_data_quality_notes(
            _summarize_data_quality(context, campaign_index, solution), request.date
        ),
        *progress.iter_notes(),
        *_iter_unallocated_budget_notes(progress),
        *_iter_daily_change_notes(solution),
        *_iter_model_notes(context.active_model),
    )


def _explain_constrained_budget(factors: BudgetChangeFactors) -> str | None:
    """Return the reason if a constraint, rather than performance, determined the budget."""
    if factors.platform_status in REASON_BY_PLATFORM_STATUS and factors.limited_by != "dates":
        return REASON_BY_PLATFORM_STATUS[factors.platform_status]
    if not factors.has_campaign_budget and factors.limited_by not in INACTIVE_LIMIT_NAMES:
        return "Off: the period's budget is used up."
    if factors.limited_by == "min_if_funded" and factors.budget == 0:
        return "Off: the minimum budget that it needs to run would earn more elsewhere."
    if factors.limited_by in REASON_BY_LIMIT:
        return REASON_BY_LIMIT[factors.limited_by]
    if factors.limited_by == "held":
        return REASON_BY_FROZEN_STATE[factors.state]
    if factors.is_control_arm:
        return "Fixed by the experiment."
    if (
        factors.has_exploration_floor
        and factors.budget > 0
        and factors.budget >= (1 - UNCHANGED_TOLERANCE_FRACTION) * (factors.previous_budget or 0)
    ):
        return "A trial: it has no recent results."
    if factors.has_learning_phase_floor:
        return "A trial: it is new, and its conversions may not be reported yet."
    return None


def _explain_optimized_budget(factors: BudgetChangeFactors, campaign: Campaign) -> str:
    if factors.previous_budget is None:
        return "From its attributes and any results so far."
    if (
        abs(factors.budget - factors.previous_budget)
        <= UNCHANGED_TOLERANCE_FRACTION * factors.previous_budget
    ):
        return _explain_unchanged_budget(factors, campaign)
    direction = "Up" if factors.budget > factors.previous_budget else "Down"
    suffix = REASON_SUFFIX_BY_LIMIT.get(factors.limited_by, ".")
    if direction == "Down" and factors.is_overperforming:
        suffix += " Its last two weeks were better than it is likely to keep up."
    return (
        f"{direction}: {_explain_budget_change(factors, factors.previous_budget, campaign)}{suffix}"
    )


def _explain_unchanged_budget(factors: BudgetChangeFactors, campaign: Campaign) -> str:
    if factors.limited_by == "group":
        return "About the same: its group is at its limit."
    if factors.is_within_deadband and factors.budget == factors.previous_budget:
        return "The same: the best change is below the minimum change."
    if factors.limited_by:
        return "At the limit on daily change."
    if factors.budget == 0:
        return "Off: money earns more elsewhere."
    if factors.budget >= NEAR_SPEND_CAP_FRACTION * factors.spend_cap:
        return f"About the same: {_describe_spend_cap(factors, campaign)}."
    return "About the same: a change would earn no more."


def _explain_budget_change(
    factors: BudgetChangeFactors, previous_budget: float, campaign: Campaign
) -> str:
    """Return the clause that follows "Up:" or "Down:" in a reason."""
    is_increase = factors.budget > previous_budget
    is_share_increase = factors.budget > factors.baseline_budget
    if (
        is_increase != is_share_increase
        or abs(factors.budget - factors.baseline_budget)
        <= UNCHANGED_TOLERANCE_FRACTION * factors.baseline_budget
    ):
        return f"the active ad lines have {'more' if is_increase else 'less'} budget to share"
    if (
        factors.has_binding_group
        and (factors.marginal_return <= factors.alternative_marginal_return) == is_increase
    ):
        return "to keep the groups within their shares"
    if is_increase and factors.budget > SPEND_CAP_EXPLORATION_FACTOR * factors.spend_cap:
        return "exploring whether it can spend more than it has recently"
    if not is_increase and factors.budget >= NEAR_SPEND_CAP_FRACTION * factors.spend_cap:
        return _describe_spend_cap(factors, campaign)
    if is_increase and factors.marginal_return <= factors.alternative_marginal_return:
        return "exploring whether it does better with more"
    if not is_increase and factors.marginal_return >= factors.alternative_marginal_return:
        return "to pay for exploring elsewhere"
    if not factors.has_response_curve:
        return f"its money is expected to earn more {'here' if is_increase else 'elsewhere'}"
    return _describe_marginal_returns(factors, campaign, "next" if is_increase else "last")


def _describe_spend_cap(factors: BudgetChangeFactors, campaign: Campaign) -> str:
    return (
        "it cannot spend much more than "
        f"{format_significant_digits(factors.spend_cap, 2)} {campaign.currency}"
    )


def _describe_marginal_returns(
    factors: BudgetChangeFactors, campaign: Campaign, next_or_last: str
) -> str:
    """Return a clause such as "the next 10 USD earn 4.5 clicks here, 0.2 elsewhere"."""
    quoted_amount = 10.0 ** math.floor(
        math.log10(max(abs(factors.budget - factors.baseline_budget), MIN_QUOTED_AMOUNT))
    )
    negligible_return = NEGLIGIBLE_RETURN_FRACTION * max(
        abs(factors.marginal_return), abs(factors.alternative_marginal_return)
    )
    rewards = [
        quoted_amount * rate * (abs(rate) > negligible_return)
        for rate in (factors.marginal_return, factors.alternative_marginal_return)
    ]
    # Use the fewest digits that distinguish the two rewards.
    for digit_count in SIGNIFICANT_DIGIT_RANGE:
        reward_text, alternative_text = (
            format_significant_digits(reward, digit_count) for reward in rewards
        )
        if reward_text != alternative_text:
            break
    objective = OBJECTIVES[campaign.objective]
    reward_unit = campaign.currency if objective.is_monetary else objective.name
    reward_text = f"{reward_text} {reward_unit}" if objective.is_additive else reward_text
    return (
        f"the {next_or_last} {quoted_amount:,.0f} {campaign.currency} earn {reward_text} here, "
        f"{alternative_text} elsewhere"
    )


def _summarize_data_quality(
    context: InferenceContext, campaign_index: int, solution: AllocationSolution
) -> DataQualitySummary:
    history, ad_line_slice = context.history, context.history.get_ad_line_slice(campaign_index)
    ad_lines = list(context.requests[campaign_index].campaign.ad_lines_by_id.values())
    is_reported = ~np.isnan(history.spend[ad_line_slice, -1])
    has_budget = (history.budget[ad_line_slice, -1] >= 0) | history.is_provisional[
        ad_line_slice, -1
    ]
    is_cold_start = (
        solution.constraints.has_exploration_floor
        & (solution.steps > 0)
        & ~context.ad_line_states.outages.is_level_shift[ad_line_slice]
    )

    def select_labels(mask: BoolArray) -> list[str]:
        return [ad_lines[index].label for index in np.flatnonzero(mask)]

    return DataQualitySummary(
        last_observation_date=(
            dt.date.fromordinal(history.last_day[campaign_index]) if is_reported.any() else None
        ),
        is_partial=bool(
            (
                history.is_partial[ad_line_slice, -1] & ~history.is_provisional[ad_line_slice, -1]
            ).any()
        ),
        has_known_budgets=bool(
            has_budget.any()
            or history.is_recommendation_applied[campaign_index, -DAYS_PER_WEEK:].any()
        ),
        cold_start_labels=select_labels(is_cold_start),
        censored_labels=select_labels(
            _detect_censored_ad_lines(history, campaign_index) & (solution.steps > 0)
        ),
    )


def _detect_censored_ad_lines(history: History, campaign_index: int) -> BoolArray:
    """Return a mask (K,) of ad lines with a week of recent rows last restated while immature."""
    window = np.s_[history.get_ad_line_slice(campaign_index), -RECENT_DAYS:]
    last_seen_age = history.age[window]
    current_age = history.last_day[campaign_index] - history.dates[campaign_index, -RECENT_DAYS:]
    is_no_longer_restated = (history.first_age[window] < last_seen_age) & (
        last_seen_age < current_age
    )
    is_censored = is_no_longer_restated & (history.maturity_ratio[window] < MIN_MATURITY_RATIO)
    return is_censored.sum(axis=1) >= DAYS_PER_WEEK


def _iter_experiment_notes(request: AllocationRequest) -> Iterator[str]:
    if request.control_arm:
        # Omit the experiment id, which an advertiser's API key is not allowed to see.
        yield "This campaign is a control in an experiment on this day, so its shares are fixed."


def _iter_data_quality_notes(summary: DataQualitySummary, date: dt.date) -> Iterator[str]:
    if summary.last_observation_date is None:
        yield (
            "There are no results before this date, so the allocation is based on attributes and "
            "other campaigns."
        )
        return
    if (date - summary.last_observation_date).days > MAX_FRESH_AGE_DAYS:
        yield f"Results are stale: the latest are for {summary.last_observation_date}."
    if summary.is_partial:
        yield (
            f"Spend on {summary.last_observation_date} is well below normal, so it is treated as "
            "a partial day and left out."
        )
    if not summary.has_known_budgets:
        yield (
            "The latest results came without budgets, so each ad line's budget is estimated from "
            "its spend. Apply a recommendation to find out whether it can spend more."
        )
    if summary.censored_labels:
        yield (
            f"Many conversions of {_format_label_list(summary.censored_labels)} arrive after you "
            "stop resending their day, so their final number is an estimate. Send the last 30 "
            "days each time."
        )
    if summary.cold_start_labels:
        yield f"No recent results for {_format_label_list(summary.cold_start_labels)}: on trial."


def _iter_unallocated_budget_notes(progress: GoalProgress) -> Iterator[str]:
    campaign, solution = progress.request.campaign, progress.decision.solution
    constraints = solution.constraints
    unallocated = (
        progress.decision.daily_budget
        - solution.allocated_step_count * campaign.effective_budget_step
    )
    if not unallocated:
        return
    if progress.unallocated_budget_reason:
        cause = progress.unallocated_budget_reason
    elif solution.allocated_step_count == constraints.feasible_steps and (
        campaign.spend_all
        or solution.allocated_step_count < constraints.hard_constraints.total_steps
    ):
        group_text = " and the groups' max_share" if is_at_group_bound(solution).any() else ""
        cause = f"the ad lines' limits (max_budget, min_if_funded){group_text} allow no more"
    elif constraints.has_change_limit and (solution.steps == constraints.bounds.high).any():
        cause = (
            "max_daily_change holds some ad lines back, and more would earn next to nothing on the "
            "others"
        )
    else:
        cause = "it would earn next to nothing"
    yield f"{unallocated.normalize():,f} {campaign.currency} is unallocated: {cause}."


def _iter_daily_change_notes(solution: AllocationSolution) -> Iterator[str]:
    constraints = solution.constraints.hard_constraints
    if solution.constraints.is_relaxed:
        yield (
            "Some ad lines move by more than max_daily_change, to meet their limits and allocate "
            "the budget."
        )
    # The change that `max_daily_change` allows an ad line with an even share.
    allowed_steps = (
        (constraints.max_daily_change or 0) * constraints.total_steps / len(solution.steps)
    )
    if solution.constraints.has_change_limit and 0 < allowed_steps < 1:
        yield (
            "max_daily_change allows small ad lines less than one budget_step, so they cannot "
            "move. Raise it."
        )


def _iter_model_notes(active_model: ActiveModel) -> Iterator[str]:
    if active_model.damaged_versions:
        yield (
            f"Model version {active_model.damaged_versions[0]} is damaged, so an earlier one is "
            "used. Refit to replace it."
        )


def _format_label_list(labels: Sequence[str]) -> str:
    text = ", ".join(map(repr, labels[:MAX_LISTED_AD_LINES]))
    omitted_count = len(labels) - MAX_LISTED_AD_LINES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
