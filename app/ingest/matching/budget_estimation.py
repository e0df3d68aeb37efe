"""Estimation of a campaign's daily budget from the recent spend in a report."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from app.domain.campaign import AdLine, Campaign
from app.domain.money import round_to_step
from app.domain.observations import DAYS_PER_WEEK, ObservationBatch
from app.domain.partial_days import MIN_COMPARISON_DAYS, detect_partial_last_day
from app.ingest.matching.candidates import StoredSnapshot
from app.ingest.matching.plan import AdLinePlan, CampaignMatch
from app.ingest.matching.similarity import ObservationComparator
from app.ingest.report import Report
from app.ingest.rows.amounts import AmountArray
from app.ingest.rows.categorical import CodeArray

EXCLUDED_GROUP_INDEX = -1


class BudgetBasis(NamedTuple):
    """The ad lines whose recent spend a campaign's daily budget must cover after the import."""

    ad_line_plans: list[AdLinePlan]
    is_reset: bool = False  # their spend replaces the current budget instead of adding to it
    covered_daily_spend: float = 0.0  # their daily spend that the current budget already includes

    def compute_daily_budget(self, campaign: Campaign, daily_spend: float) -> Decimal:
        """Return the new daily budget of `campaign`, given these ad lines' recent `daily_spend`."""
        base_budget = Decimal(0) if self.is_reset else campaign.baseline_daily_budget
        budget = base_budget + round_to_step(
            daily_spend - self.covered_daily_spend, campaign.effective_budget_step
        )
        # An ad line that spends less than its platform's minimum still has that minimum as budget.
        min_ad_line_budget = max(
            (plan.after.min_if_funded or 0 for plan in self.ad_line_plans), default=0
        )
        return max(
            budget,
            campaign.required_budget,
            campaign.effective_budget_step,
            Decimal(min_ad_line_budget) * (daily_spend > 0),
        )


def build_initial_basis(plans: Sequence[AdLinePlan]) -> BudgetBasis:
    """Return a basis that resets the budget to the spend of the running ad lines in `plans`.

    Inactive ad lines are excluded so that their former spend is not reallocated to the others. If
    none is running, all are included.
    """
    return BudgetBasis(_select_active_plans(plans) or list(plans), is_reset=True)


def find_incremental_basis(
    campaign_match: CampaignMatch,
    plans: Sequence[AdLinePlan],
    snapshot: StoredSnapshot,
    comparator: ObservationComparator,
) -> BudgetBasis:
    """Return the ad lines in `plans` that a stored campaign's budget does not cover yet.

    These belong to an account that is new to the campaign or whose stored history is too short,
    or they are all new and ran at the same time as their account's stored ad lines.
    """
    plans_by_account = defaultdict(list)
    for plan in plans:
        plans_by_account[plan.report_ad_line.origin.account].append(plan)
    campaign_ad_lines = _exclude_stopped_ad_lines(
        campaign_match.stored_campaign.ad_lines if campaign_match.stored_campaign else ()
    )
    basis_plans, covered_spend = [], 0.0
    for account, account_plans in plans_by_account.items():
        account_ad_lines = _exclude_stopped_ad_lines(campaign_match.find_account_ad_lines(account))
        report_ad_lines = [plan.report_ad_line for plan in account_plans]
        if not account_ad_lines:
            basis_plans += _select_active_plans(account_plans)
        elif (
            _has_short_history(account_ad_lines, snapshot)
            and comparator.build_report_matrix(report_ad_lines).spend_day_mask.sum()
            >= DAYS_PER_WEEK
        ):
            if len(account_ad_lines) == len(campaign_ad_lines):
                return build_initial_basis(plans)
            basis_plans += _select_active_plans(account_plans)
            stored = comparator.build_stored_matrix(account_ad_lines)
            covered_spend += stored.spend.sum() / max(int(stored.spend_day_mask.sum()), 1)
        elif not _exclude_stopped_ad_lines([plan.before for plan in account_plans if plan.before]):
            # New ad lines that never ran alongside the stored ones have replaced them, so they
            # need no additional budget.
            concurrent_day_mask = (
                comparator.build_stored_matrix(account_ad_lines).spend_day_mask
                & comparator.build_report_matrix(report_ad_lines).spend_day_mask
            )
            basis_plans += _select_active_plans(account_plans) if concurrent_day_mask.any() else []
    return BudgetBasis(
        basis_plans,
        is_reset=bool(basis_plans) and not campaign_ad_lines,
        covered_daily_spend=covered_spend,
    )


def compute_recent_daily_spend(report: Report, bases: Sequence[BudgetBasis]) -> list[float]:
    """Return the mean daily spend of each of `bases` over its last week of spend in `report`."""
    basis_indices = np.full(len(report.ad_lines), EXCLUDED_GROUP_INDEX)
    for index, basis in enumerate(bases):
        basis_indices[[plan.report_ad_line.key for plan in basis.ad_line_plans]] = index
    return _compute_last_week_mean_spend(report.observations, basis_indices, len(bases)).tolist()


def _select_active_plans(plans: Sequence[AdLinePlan]) -> list[AdLinePlan]:
    return [plan for plan in plans if not plan.after.is_stopped_by_platform]


def _exclude_stopped_ad_lines(ad_lines: Sequence[AdLine]) -> list[AdLine]:
    return [ad_line for ad_line in ad_lines if ad_line.platform_status != "stopped"]


def _has_short_history(ad_lines: Sequence[AdLine], snapshot: StoredSnapshot) -> bool:
    """Return whether the stored history of `ad_lines` is too short to estimate a budget from.

    With only one or two days, a partial day cannot be detected.
    """
    last_day = snapshot.find_last_day(ad_lines)
    return last_day > 0 and last_day - snapshot.find_first_day(ad_lines) + 1 < MIN_COMPARISON_DAYS


def _compute_last_week_mean_spend(
    observations: ObservationBatch, group_by_ad_line_key: CodeArray, group_count: int
) -> AmountArray:
    """Return each group's mean daily spend in the week up to its last complete day with spend.

    Days without spend are excluded from the mean. The result has shape (`group_count`,).
    """
    rows = observations[
        (observations.spend > 0)
        & (group_by_ad_line_key[observations.ad_line_key] != EXCLUDED_GROUP_INDEX)
    ]
    group_indices = group_by_ad_line_key[rows.ad_line_key]
    last_spend_days = np.zeros(group_count, np.int64)
    np.maximum.at(last_spend_days, group_indices, rows.date_ordinal)
    day_indices = DAYS_PER_WEEK - (last_spend_days[group_indices] - rows.date_ordinal)
    is_recent = day_indices >= 0
    daily_spend = np.zeros((group_count, DAYS_PER_WEEK + 1))
    np.add.at(
        daily_spend, (group_indices[is_recent], day_indices[is_recent]), rows.spend[is_recent]
    )
    week_spend = np.where(
        detect_partial_last_day(daily_spend)[:, None], daily_spend[:, :-1], daily_spend[:, 1:]
    )
    return week_spend.sum(axis=1) / np.maximum((week_spend > 0).sum(axis=1), 1)
