"""Imputation of unreported budgets from the recommendations that were applied.

A recommendation that was served was not necessarily applied, so each revision is compared with the
reported budgets or spend of its day. R is the number of revisions served for one campaign.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import BoolArray, FloatArray, IntArray, compute_trailing_means
from app.bandit.preprocessing.history import History
from app.bandit.preprocessing.scales import MAX_STEADY_SPEND_SD, estimate_spend_noise
from app.domain.observations import DAYS_PER_WEEK

MATCH_TOLERANCE_FRACTION = 0.2  # of an ad line's recommended budget
MAX_OVERSPEND_RATIO = 1.5  # spend divided by recommended budget
NOISE_TOLERANCE_SD = 2.0  # both limits above widen by this multiple of the ad line's spend noise
# A revision is rejected above these log odds that the ad lines it cut kept their previous spend.
UNCHANGED_LOG_ODDS_THRESHOLD = 3.0
MIN_NOISE_SD = 0.005
# An absolute tolerance, as a fraction of the day's total, so that tiny ad lines decide nothing.
TOTAL_TOLERANCE_FRACTION = 0.005


@dataclass(frozen=True)
class ServedRecommendations:
    """One campaign's revisions that were served before their days ended, oldest first."""

    days: IntArray  # (R,) date ordinals
    budgets: FloatArray  # (R, K)

    def find_latest_budgets(self, date_ordinal: int) -> FloatArray | None:
        """Return the budgets (K,) of the last revision for `date_ordinal`, or None."""
        revisions = self.budgets[self.days == date_ordinal]
        return revisions[-1] if len(revisions) else None

    def select_for_dates(self, dates: IntArray) -> tuple[IntArray, FloatArray]:
        """Return the columns and budgets of the revisions for any of the sorted `dates` (W,)."""
        columns = np.searchsorted(dates, self.days).clip(max=len(dates) - 1)
        is_in_window = dates[columns] == self.days
        return columns[is_in_window], self.budgets[is_in_window]


class _RevisionMatches(NamedTuple):
    """The evidence that each revision was applied. Arrays are (R,)."""

    is_plausible: BoolArray  # nothing contradicts it, although most ad lines may have underspent
    is_confirmed: BoolArray  # plausible, and at least half of the funded ad lines match it


def impute_applied_budgets(
    history: History, recommendations: Sequence[ServedRecommendations]
) -> History:
    """Return a copy of `history` with unknown budgets filled in from the applied revisions.

    `recommendations` has one entry per campaign. If several revisions match a day, the nearest is
    used. The copy also has `is_recommendation_applied` set on the matched days.
    """
    if np.isnan(history.recommended_budget).all():
        return history
    is_reported = ~np.isnan(history.budget)
    noise_sd = estimate_spend_noise(history, history.budget_or_recommendation).ad_line_sd
    noise_sd = np.where(is_reported, 0.0, noise_sd[:, None])
    actual = np.where(history.is_complete, history.budget_or_spend, np.nan)
    smoothed = np.where(
        noise_sd < MAX_STEADY_SPEND_SD, actual, compute_trailing_means(actual, DAYS_PER_WEEK)
    )
    previous = np.column_stack([np.full(len(actual), np.nan), smoothed[:, :-1]])

    budget, is_applied = history.budget.copy(), history.is_recommendation_applied.copy()
    for campaign_index, served in enumerate(recommendations):
        rows = history.get_ad_line_slice(campaign_index)
        columns, recommended = served.select_for_dates(history.dates[campaign_index])
        day_actual, day_noise_sd = actual[rows, columns].T, noise_sd[rows, columns].T
        matches = _match_revisions(recommended, day_actual, previous[rows, columns].T, day_noise_sd)
        is_match = matches.is_confirmed | (
            matches.is_plausible & _has_unbroken_match_streak(columns, matches)
        )
        distance = np.nansum(np.abs(day_actual - recommended), axis=1)
        nearest_first = np.flatnonzero(is_match)[np.argsort(distance[is_match], kind="stable")]
        applied_columns, first_indices = np.unique(columns[nearest_first], return_index=True)
        is_applied[campaign_index, applied_columns] = True
        budget[rows, applied_columns] = np.where(
            is_reported[rows, applied_columns],
            budget[rows, applied_columns],
            recommended[nearest_first[first_indices]].T,
        )
    return replace(history, budget=budget, is_recommendation_applied=is_applied)


def _has_unbroken_match_streak(columns: IntArray, matches: _RevisionMatches) -> BoolArray:
    """Return whether each revision (R,) follows a confirmed one with no implausible day since."""
    is_day_plausible = np.bincount(columns, matches.is_plausible)[columns] > 0
    last_break_column = np.maximum.accumulate(np.where(is_day_plausible, -1, columns))
    return np.maximum.accumulate(np.where(matches.is_confirmed, columns, -1)) > last_break_column


def _match_revisions(
    recommended: FloatArray, actual: FloatArray, previous: FloatArray, noise_sd: FloatArray
) -> _RevisionMatches:
    """Return the evidence that each revision was applied.

    Args:
        recommended: (R, K) the revisions' budgets.
        actual: (R, K) the reported budget, or else the spend, on each revision's day.
        previous: (R, K) the same for the day before, averaged over a week if spend is noisy.
        noise_sd: (R, K) the standard deviation of log spend, or 0 where the budget is reported.
    """
    slack = TOTAL_TOLERANCE_FRACTION * recommended.sum(axis=1, keepdims=True)
    noise_margin = np.expm1(
        NOISE_TOLERANCE_SD * np.where(noise_sd < MAX_STEADY_SPEND_SD, 0.0, noise_sd)
    )
    is_funded = (recommended > 0) & ~np.isnan(actual)
    is_close = is_funded & (
        np.abs(actual - recommended)
        <= (MATCH_TOLERANCE_FRACTION + noise_margin) * recommended + slack
    )
    is_mostly_close = 2 * is_close.sum(axis=1) >= is_funded.sum(axis=1)
    has_overspend = (actual > MAX_OVERSPEND_RATIO * (1 + noise_margin) * recommended + slack).any(
        axis=1
    )

    # A revision with small changes is close to the actual amounts even if it was ignored. The ad
    # lines whose budgets it cut show whether it was applied.
    is_cut = (previous > recommended + slack) & ~np.isnan(actual)
    residual_if_applied = np.log((actual + slack) / (recommended + slack))
    residual_if_ignored = np.log((actual + slack) / (previous + slack))
    log_odds = (residual_if_applied**2 - residual_if_ignored**2) / (
        2 * np.maximum(noise_sd, MIN_NOISE_SD) ** 2
    )
    is_ignored = np.where(is_cut, log_odds, 0.0).sum(axis=1) > UNCHANGED_LOG_ODDS_THRESHOLD
    is_plausible = (is_close & (actual > 0)).any(axis=1) & ~has_overspend & ~is_ignored
    return _RevisionMatches(is_plausible, is_confirmed=is_plausible & is_mostly_close)
