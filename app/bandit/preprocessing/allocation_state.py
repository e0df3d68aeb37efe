"""The state that a campaign's next allocation starts from: previous budgets, floors and flags."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.bandit.arrays import TINY, BoolArray, FloatArray, IntArray, find_last_true
from app.bandit.preprocessing.ad_line_states import (
    STOPPED_THRESHOLD_DAYS,
    AdLineState,
    AdLineStateBatch,
)
from app.bandit.preprocessing.budget_imputation import ServedRecommendations
from app.bandit.preprocessing.history import History
from app.bandit.preprocessing.scales import MAX_STEADY_SPEND_SD, estimate_spend_noise
from app.domain.objective import Objective
from app.domain.observations import DAYS_PER_WEEK, RECENT_DAYS

CHANGE_LIMIT_WARMUP_DAYS = 7
REEXPLORATION_INTERVAL_DAYS = 2 * RECENT_DAYS
LEARNING_PHASE_DAYS = 7
# The fraction of its first share that an ad line keeps during its learning phase. It is higher if
# conversions are dated by purchase, because only restatements reveal a delay within a day or two.
LEARNING_FLOOR_FRACTION = 0.1
PURCHASE_DATED_LEARNING_FLOOR_FRACTION = 0.4


@dataclass(frozen=True)
class AllocationState:
    """The optimizer's inputs that derive from one campaign's history. Arrays are (K,)."""

    # Needs an exploration floor: new, just resumed, long without spend, or after a level shift.
    is_cold_start: BoolArray
    min_learning_share: FloatArray  # minimum share of the total during the learning phase, else 0
    is_frozen: BoolArray  # should keep its previous budget
    can_unfreeze: BoolArray  # may change although frozen, if the change is large
    max_recent_share: FloatArray  # highest share of a day's spend in the last `RECENT_DAYS` days
    previous_budget: FloatArray | None = None  # in currency units
    previous_day: int = 0  # the date ordinal of `previous_budget`
    is_established: bool = False  # has enough days of observations for `max_daily_change` to apply
    # Any recommendation served for the day before the requested one becomes `previous_budget`.
    depends_on_previous_day: bool = False

    @property
    def was_funded(self) -> BoolArray:
        return (
            np.zeros_like(self.is_cold_start)
            if self.previous_budget is None
            else self.previous_budget > 0
        )


def compute_allocation_states(
    history: History,
    states: AdLineStateBatch,
    recommendations: Sequence[ServedRecommendations],
    date_ordinals: IntArray,
    objective: Objective,
) -> list[AllocationState]:
    """Return each campaign's state for an allocation on its date in `date_ordinals` (C,)."""
    # Use the last day with spend, because shares are undefined on a day without any.
    latest_columns = find_last_true(history.campaign_has_spend)
    inferred_budgets = _infer_previous_budgets(
        history, states, latest_columns[history.campaign_index]
    )
    spend_shares = _compute_spend_shares(history)
    max_recent_shares = _compute_max_recent_shares(
        spend_shares, latest_columns[history.campaign_index]
    )
    is_cold_start = (
        _detect_cold_starts(history) | _needs_reexploration(states) | states.outages.is_level_shift
    )
    min_learning_shares = (
        _compute_min_learning_shares(history, spend_shares)
        if objective.has_conversion_delay
        else np.zeros(len(inferred_budgets))
    )
    complete_day_counts = (history.sum_by_campaign(history.is_complete) > 0).sum(axis=1)

    def build_state(campaign_index: int, day: int) -> AllocationState:
        rows, column = history.get_ad_line_slice(campaign_index), latest_columns[campaign_index]
        is_previous_day_pending = history.dates[campaign_index, column] < day - 1
        depends_on_previous_day = bool(
            column >= 0
            and history.is_recommendation_applied[campaign_index, column]
            and is_previous_day_pending
        )
        previous_budget = (
            recommendations[campaign_index].find_latest_budgets(day - 1)
            if depends_on_previous_day
            else None
        )
        previous_day = day - 1
        if previous_budget is None and column >= 0:
            previous_budget = inferred_budgets[rows]
            previous_day = history.dates.item(campaign_index, column)
        return AllocationState(
            is_cold_start=is_cold_start[rows],
            min_learning_share=min_learning_shares[rows],
            is_frozen=(
                states.is_frozen[rows] & (previous_budget is not None and previous_budget > 0)
            ),
            can_unfreeze=states.can_unfreeze[rows],
            max_recent_share=max_recent_shares[rows],
            previous_budget=previous_budget,
            previous_day=previous_day,
            is_established=bool(complete_day_counts[campaign_index] >= CHANGE_LIMIT_WARMUP_DAYS),
            depends_on_previous_day=depends_on_previous_day,
        )

    return [
        build_state(campaign_index, day)
        for campaign_index, day in enumerate(date_ordinals.tolist())
    ]


def _detect_cold_starts(history: History) -> BoolArray:
    """Return whether each ad line (L,) has never run, or was resumed after it had stopped."""
    metadata = history.ad_line_metadata
    is_new = (metadata["last_spend_day"] == 0) & ~(history.budget > 0).any(axis=1)
    is_resumed = metadata["resumed_after"] - metadata["last_spend_day"] >= STOPPED_THRESHOLD_DAYS
    is_cold_start: BoolArray = is_new | is_resumed
    return is_cold_start


def _needs_reexploration(states: AdLineStateBatch) -> BoolArray:
    """Return whether each ad line (L,) is running but has long gone without spend.

    Without a budget, it could never show that it has improved or that it still delivers.
    """
    return (states.inactivity.days_since_spend >= REEXPLORATION_INTERVAL_DAYS) & (
        states.state == AdLineState.RUNNING
    )


def _compute_min_learning_shares(history: History, spend_shares: FloatArray) -> FloatArray:
    """Return the minimum share (L,) of each ad line in its learning phase, and 0 for the others.

    An ad line with a long conversion delay looks poor at first, and needs budget to show otherwise.
    """
    first_column = (spend_shares > 0).argmax(axis=1)
    even_share = 1 / history.ad_line_counts[history.campaign_index]
    first_share = np.minimum(spend_shares[np.arange(len(first_column)), first_column], even_share)
    floor_fraction = np.where(
        history.ad_line_metadata["is_dated_by_purchase"],
        PURCHASE_DATED_LEARNING_FLOOR_FRACTION,
        LEARNING_FLOOR_FRACTION,
    )
    return np.where(
        first_column > history.day_count - LEARNING_PHASE_DAYS, floor_fraction * first_share, 0.0
    )


def _infer_previous_budgets(
    history: History, states: AdLineStateBatch, latest_column: IntArray
) -> FloatArray:
    """Return each ad line's budget (L,) in `latest_column` (L,), its campaign's last with spend.

    If that budget is unknown, an ad line that is still funded keeps the budget of its last day with
    spend. If that is unknown too, it is estimated by that day's spend, or by a week's mean spend if
    spend is noisy or intermittent.
    """
    rows, inactivity = np.arange(len(latest_column)), states.inactivity
    last_spend_column = find_last_true(history.complete_day_spend > 0)
    is_intermittent = inactivity.typical_gap_days > 0
    is_steady = (
        estimate_spend_noise(history, history.budget).ad_line_sd < MAX_STEADY_SPEND_SD
    ) & ~is_intermittent
    week_end_column = np.where(
        is_intermittent, find_last_true(inactivity.is_active_day), last_spend_column
    )
    budget_from_spend = np.where(
        is_steady,
        history.spend[rows, last_spend_column],
        _compute_trailing_week_spend(history, states, week_end_column),
    )
    last_budget = history.budget[rows, last_spend_column]
    carried_budget = np.where(np.isnan(last_budget), budget_from_spend, last_budget)

    has_just_stopped = (states.state == AdLineState.STOPPED) & (
        inactivity.idle_days == STOPPED_THRESHOLD_DAYS
    )
    is_still_funded = inactivity.has_budget & (~states.is_inactive | has_just_stopped)
    should_carry = (last_spend_column >= 0) & (
        (last_spend_column == latest_column) | is_still_funded
    )
    is_incomplete = (
        history.is_provisional[rows, latest_column] | history.is_partial[rows, latest_column]
    )
    budget = np.where(is_incomplete, np.nan, history.budget[rows, latest_column])
    return np.where(np.isnan(budget), np.where(should_carry, carried_budget, 0.0), budget)


def _compute_trailing_week_spend(
    history: History, states: AdLineStateBatch, end_column: IntArray
) -> FloatArray:
    """Return each ad line's mean daily spend (L,) in the week that ends at `end_column` (L,).

    Active days without spend are included only for ad lines that spend intermittently.
    """
    spend = np.fmax(history.complete_day_spend, 0.0)
    days_before_end = end_column[:, None] - np.arange(history.day_count)
    is_eligible = (spend > 0) | (
        states.inactivity.is_active_day & (states.inactivity.typical_gap_days > 0)[:, None]
    )
    is_included = is_eligible & (days_before_end >= 0) & (days_before_end < DAYS_PER_WEEK)
    mean: FloatArray = (spend * is_included).sum(axis=1) / np.maximum(is_included.sum(axis=1), 1)
    return mean


def _compute_max_recent_shares(spend_shares: FloatArray, latest_column: IntArray) -> FloatArray:
    is_recent = np.arange(spend_shares.shape[1]) > latest_column[:, None] - RECENT_DAYS
    max_shares: FloatArray = (spend_shares * is_recent).max(axis=1)
    return max_shares


def _compute_spend_shares(history: History) -> FloatArray:
    """Return each ad line's fraction (L, W) of its campaign's spend in complete observations."""
    spend = np.fmax(history.complete_day_spend, 0.0)
    return spend / np.maximum(history.sum_by_campaign(spend), TINY)[history.campaign_index]
