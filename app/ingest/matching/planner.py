"""Planning of an import: match the report, run the checks, and build the resulting campaigns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from app.domain import input_limits
from app.domain.campaign import AdLine, Campaign
from app.domain.campaign_validation import validate_campaign
from app.domain.errors import InvalidInputError
from app.domain.ids import derive_id
from app.domain.money import DEFAULT_CURRENCY, get_minor_unit
from app.domain.objective import OBJECTIVES
from app.domain.observations import RECENT_DAYS
from app.domain.origin import PlatformAccount
from app.domain.time_zones import DEFAULT_TIME_ZONE
from app.ingest.matching import (
    ad_line_updates,
    budget_estimation,
    data_loss_checks,
    double_count_checks,
)
from app.ingest.matching.ad_line_matcher import MatchingOptions
from app.ingest.matching.budget_estimation import BudgetBasis
from app.ingest.matching.campaign_matcher import match_campaigns
from app.ingest.matching.candidates import StoredSnapshot
from app.ingest.matching.plan import (
    AdLinePlan,
    CampaignMatch,
    CampaignPlan,
    ImportPlan,
    ObservationDiff,
    diff_observations,
)
from app.ingest.matching.similarity import ObservationComparator
from app.ingest.options import ReadOptions
from app.ingest.report import Report, ReportCampaign


class _AdLineChanges(NamedTuple):
    """The planned changes to one campaign's ad lines."""

    ad_line_plans: list[AdLinePlan]
    stopped_ad_lines: list[AdLine]  # missing from the report, and now marked as stopped
    budget_basis: BudgetBasis


def plan_import(
    report: Report,
    snapshot: StoredSnapshot,
    options: ReadOptions,
    *,
    has_newer_reports: bool = False,
) -> ImportPlan:
    """Return the plan for importing `report`, or raise `InvalidInputError` if it is rejected.

    Set `has_newer_reports` if `snapshot` was built from newer reports that were submitted together
    with this one. Their observations then take precedence over those of `report`.
    """
    _check_ad_line_counts(report)
    comparator = ObservationComparator(report.observations, snapshot.observations)
    matching_options = MatchingOptions(
        should_verify_accounts=has_newer_reports, is_replace_allowed=options.replace
    )
    matches = match_campaigns(report, snapshot, comparator, matching_options)
    diff = diff_observations(report.observations, snapshot.observations, matches)
    if diff.count_spend_mismatches() > 1:  # two ad lines may have swapped names
        matches = match_campaigns(
            report, snapshot, comparator, matching_options._replace(should_verify_names=True)
        )
        diff = diff_observations(report.observations, snapshot.observations, matches)
    double_count_checks.check_no_level_conflict(matches, snapshot, comparator)
    for match in matches:
        _check_currency_and_objective(match, snapshot, options)
    _check_no_duplicate_observations(report, snapshot, matches, diff, matching_options)
    if not options.replace and len(diff.before):
        _check_restated_observations(
            report, matches, diff, options, has_newer_reports=has_newer_reports
        )
    campaign_plans = CampaignPlanBuilder(report, snapshot, comparator, options).build_plans(matches)
    return ImportPlan(report, campaign_plans, diff)


class CampaignPlanBuilder:
    """Builds the campaigns and ad lines as they will be after a matched report is imported."""

    def __init__(
        self,
        report: Report,
        snapshot: StoredSnapshot,
        comparator: ObservationComparator,
        options: ReadOptions,
    ) -> None:
        self._report = report
        self._snapshot = snapshot
        self._comparator = comparator
        self._options = options
        self._activity_dates = ad_line_updates.compute_activity_dates(report)
        self._report_end_day = report.read_summary.last_date.toordinal()
        self._used_campaign_ids = {
            *snapshot.other_campaign_ids,
            *(campaign.id for campaign in snapshot.campaigns),
        }

    def build_plans(self, matches: Sequence[CampaignMatch]) -> list[CampaignPlan]:
        """Return one plan for each of `matches`, and validate each new or changed campaign."""
        ad_line_changes = list(map(self._plan_ad_line_changes, matches))
        daily_spends = budget_estimation.compute_recent_daily_spend(
            self._report, [changes.budget_basis for changes in ad_line_changes]
        )
        plans = list(map(self._plan_campaign, matches, ad_line_changes, daily_spends))
        for plan in plans:
            if plan.after is not plan.before:
                validate_campaign(plan.after)
        return plans

    def _plan_ad_line_changes(self, match: CampaignMatch) -> _AdLineChanges:
        plans = self._plan_matched_ad_lines(match) + self._plan_new_ad_lines(match)
        plans = _with_platform_min_budgets(plans, match)
        campaign = match.stored_campaign
        stopped_ad_lines = self._stop_missing_ad_lines(match, campaign) if campaign else []
        if campaign is None or stopped_ad_lines or self._is_budget_stale(campaign):
            return _AdLineChanges(
                plans, stopped_ad_lines, budget_estimation.build_initial_basis(plans)
            )
        return _AdLineChanges(
            plans,
            [],
            budget_estimation.find_incremental_basis(
                match, plans, self._snapshot, self._comparator
            ),
        )

    def _is_budget_stale(self, campaign: Campaign) -> bool:
        """Return whether the budget came from a much older report, or from one without spend."""
        start_day = self._report.read_summary.first_date.toordinal()
        is_old = 0 < self._snapshot.find_last_day(campaign.ad_lines) <= start_day - RECENT_DAYS
        return is_old or campaign.daily_budget == campaign.effective_budget_step

    def _plan_matched_ad_lines(self, match: CampaignMatch) -> list[AdLinePlan]:
        plans = []
        for key, before in match.ad_line_matches.stored_by_report_key.items():
            report_ad_line = self._report.ad_lines[key]
            method = match.ad_line_matches.method_by_report_key[key]
            activity = self._activity_dates[key]
            is_stale = activity.report_end_day < max(
                self._snapshot.find_last_day([before]), ad_line_updates.get_status_day(before)
            )
            after = ad_line_updates.update_ad_line_metadata(
                before, report_ad_line, method, is_stale_report=is_stale
            )
            if not is_stale:
                is_pause_recommended = before.key in self._snapshot.recommended_pause_keys
                after = ad_line_updates.with_updated_status(
                    after, report_ad_line, activity, is_pause_recommended=is_pause_recommended
                )
            has_current_spend = not is_stale and activity.last_spend_day == activity.report_end_day
            plans.append(AdLinePlan(report_ad_line, before, after, method, has_current_spend))
        return plans

    def _plan_new_ad_lines(self, match: CampaignMatch) -> list[AdLinePlan]:
        report_ad_lines = match.new_ad_lines
        if not report_ad_lines:
            return []
        stored_ad_lines = match.stored_campaign.ad_lines if match.stored_campaign else ()

        @cache
        def find_last_days(account: PlatformAccount) -> tuple[int, int]:
            """Return `account_last_day` and `related_last_day` for `with_initial_status`."""
            account_last_day = self._snapshot.find_last_day(match.find_account_ad_lines(account))
            is_new_parent = (
                match.stored_campaign is None and match.report_campaigns[0].kind == "parent"
            )
            last_day_elsewhere = self._last_day_by_account.get(account, 0) if is_new_parent else 0
            campaign_last_day = self._snapshot.find_last_day(stored_ad_lines)
            return account_last_day, max(campaign_last_day, last_day_elsewhere)

        plans = []
        new_ad_lines = ad_line_updates.build_new_ad_lines(report_ad_lines, stored_ad_lines)
        for report_ad_line, ad_line in zip(report_ad_lines, new_ad_lines, strict=True):
            activity = self._activity_dates[report_ad_line.key]
            after = ad_line_updates.with_initial_status(
                ad_line, report_ad_line, activity, *find_last_days(report_ad_line.origin.account)
            )
            plans.append(AdLinePlan(report_ad_line, None, after, None, has_current_spend=False))
        return plans

    @cached_property
    def _last_day_by_account(self) -> dict[PlatformAccount, int]:
        """The last stored day of each account with a known platform, across all campaigns."""
        last_days: dict[PlatformAccount, int] = {}
        for campaign in self._snapshot.campaigns:
            for ad_line in campaign.ad_lines:
                if ad_line.origin and ad_line.origin.platform:
                    account = ad_line.origin.account
                    last_days[account] = max(
                        last_days.get(account, 0), self._snapshot.find_last_day([ad_line])
                    )
        return last_days

    def _stop_missing_ad_lines(self, match: CampaignMatch, campaign: Campaign) -> list[AdLine]:
        """Return the previously imported ad lines that the report lacks, marked as stopped.

        This applies only if the stored data ends at least `RECENT_DAYS` before the report ends.
        """
        stored_last_day = self._snapshot.find_last_day(campaign.ad_lines)
        cutoff_day = self._report_end_day - RECENT_DAYS
        if not 0 < stored_last_day <= cutoff_day:
            return []
        matched_keys = match.ad_line_matches.stored_keys
        return [
            ad_line_updates.with_stopped_status(ad_line, status_day=cutoff_day)
            for ad_line in campaign.ad_lines
            if ad_line.origin
            and not ad_line.is_stopped_by_platform
            and ad_line.key not in matched_keys
        ]

    def _plan_campaign(
        self, match: CampaignMatch, changes: _AdLineChanges, daily_spend: float
    ) -> CampaignPlan:
        report_campaign, before = match.report_campaigns[0], match.stored_campaign
        new_ad_lines = tuple(plan.after for plan in changes.ad_line_plans if plan.before is None)
        if before is None:
            after = self._build_new_campaign(report_campaign, new_ad_lines)
            after = replace(
                after, daily_budget=changes.budget_basis.compute_daily_budget(after, daily_spend)
            )
            return CampaignPlan(
                None,
                after,
                changes.ad_line_plans,
                has_default_currency=not report_campaign.currencies,
                duplicate_campaign_ids=match.duplicate_campaign_ids,
            )
        after = before
        updated_ad_lines = [
            plan.after for plan in changes.ad_line_plans if plan.before not in (None, plan.after)
        ]
        changed_by_id = {
            ad_line.id: ad_line for ad_line in (*updated_ad_lines, *changes.stopped_ad_lines)
        }
        if new_ad_lines or changed_by_id:
            existing_ad_lines = (
                changed_by_id.get(ad_line.id, ad_line) for ad_line in before.ad_lines
            )
            name = (
                before.name
                if report_campaign.kind == "option"
                else _resolve_campaign_name(before, changes.ad_line_plans)
            )
            after = replace(before, ad_lines=(*existing_ad_lines, *new_ad_lines), name=name)
        if daily_spend and before.budget_from_import:
            after = replace(
                after, daily_budget=changes.budget_basis.compute_daily_budget(after, daily_spend)
            )
        is_additional_spend = (
            not changes.budget_basis.is_reset and not changes.budget_basis.covered_daily_spend
        )
        return CampaignPlan(
            before,
            after,
            changes.ad_line_plans,
            stopped_ad_lines=changes.stopped_ad_lines,
            is_reassigned=match.is_reassigned and after.name == before.name,
            duplicate_campaign_ids=match.duplicate_campaign_ids,
            has_account_mismatch=bool(match.ad_line_matches.account_mismatches),
            added_daily_spend=daily_spend if is_additional_spend else 0.0,
        )

    def _build_new_campaign(
        self, report_campaign: ReportCampaign, ad_lines: tuple[AdLine, ...]
    ) -> Campaign:
        """Return a new campaign whose daily budget is a placeholder of one minor currency unit."""
        currency = report_campaign.currencies[0] if report_campaign.currencies else DEFAULT_CURRENCY
        return Campaign(
            id=self._reserve_campaign_id(report_campaign),
            daily_budget=get_minor_unit(currency),
            ad_lines=ad_lines,
            name=ad_line_updates.truncate_name(report_campaign.name),
            currency=currency,
            objective=self._options.objective,
            timezone=self._options.timezone or DEFAULT_TIME_ZONE,
            budget_from_import=True,
        )

    def _reserve_campaign_id(self, report_campaign: ReportCampaign) -> str:
        label = (
            report_campaign.label
            if report_campaign.kind == "account"
            else report_campaign.platform_id or report_campaign.label
        )
        if derive_id(label) not in self._used_campaign_ids:
            self._used_campaign_ids.add(derive_id(label))
            return derive_id(label)
        account = report_campaign.ad_lines[0].origin.account
        qualifiers = [
            name for name in (account.display_name, account.platform) if name and name != label
        ]
        return ad_line_updates.reserve_unique_id(label, qualifiers[:1], self._used_campaign_ids)


def _with_platform_min_budgets(plans: list[AdLinePlan], match: CampaignMatch) -> list[AdLinePlan]:
    """Return `plans` with `min_if_funded` defaulting to the platform's minimum budget.

    The default applies only when an ad line's platform first becomes known. After that, the value
    is left to the user.
    """
    currencies = match.report_campaigns[0].currencies
    if not currencies:
        return plans
    campaign = match.stored_campaign or Campaign("", None, (), currency=currencies[0])

    def with_min_budget(plan: AdLinePlan) -> AdLinePlan:
        was_platform_known = plan.before and plan.before.origin and plan.before.origin.platform
        if (
            was_platform_known
            or plan.after.min_if_funded is not None
            or not plan.report_ad_line.origin.platform
        ):
            return plan
        return replace(plan, after=campaign.apply_platform_minimum(plan.after))

    return list(map(with_min_budget, plans))


def _resolve_campaign_name(campaign: Campaign, plans: Sequence[AdLinePlan]) -> str | None:
    """Return the name of `campaign`, following a rename of the parent or account that named it."""
    names = set()
    for plan in plans:
        before, after = plan.before and plan.before.origin, plan.after.origin
        if before and after and before.parent_or_account_name == campaign.name:
            names.add(ad_line_updates.truncate_name(after.parent_or_account_name))
    return names.pop() if len(names) == 1 else campaign.name


def _check_ad_line_counts(report: Report) -> None:
    for campaign in report.campaigns:
        if len(campaign.ad_lines) > input_limits.MAX_AD_LINES:
            raise InvalidInputError(
                f"Campaign {campaign.label!r} has {len(campaign.ad_lines)} ad lines; it needs 1 to "
                f"{input_limits.MAX_AD_LINES}. Group them with campaign_column, or export fewer.",
                "ad_lines",
            )


def _check_currency_and_objective(
    match: CampaignMatch, snapshot: StoredSnapshot, options: ReadOptions
) -> None:
    campaign = match.stored_campaign
    if campaign is None:
        return
    for report_campaign in match.report_campaigns:
        if report_campaign.currencies and campaign.currency not in report_campaign.currencies:
            raise InvalidInputError(
                f"The file's currency is {report_campaign.currencies[0]}, but campaign "
                f"{campaign.id!r} is in {campaign.currency}. Export it in {campaign.currency}, or "
                "import it into another campaign; money is never converted. If the campaign's "
                "currency is wrong, delete it and import its files with the currency option.",
                "currency",
            )
    if campaign.objective != options.objective:
        has_observations = snapshot.find_last_day(campaign.ad_lines) > 0
        patch_hint = "" if has_observations else ", or PATCH the campaign's objective first"
        raise InvalidInputError(
            f"Campaign {campaign.id!r} has the objective {campaign.objective}, not "
            f"{options.objective}. Import with objective={campaign.objective}{patch_hint}.",
            "objective",
        )


def _check_no_duplicate_observations(
    report: Report,
    snapshot: StoredSnapshot,
    matches: Sequence[CampaignMatch],
    diff: ObservationDiff,
    options: MatchingOptions,
) -> None:
    """Raise `InvalidInputError` if the spend that `report` adds is stored under other ad lines."""
    added = diff.compute_additions(report.observations)
    existing = diff.compute_removals(snapshot.observations)
    existing = existing[(existing.spend > 0) & np.isin(existing.date_ordinal, added.date_ordinal)]
    if not len(existing):
        return
    existing_keys = set(np.unique(existing.ad_line_key).tolist())
    comparator = ObservationComparator(added, existing)
    for match in matches:
        if match.stored_campaign and any(
            ad_line.key in existing_keys for ad_line in match.stored_campaign.ad_lines
        ):
            double_count_checks.check_no_duplicates_in_campaign(
                match, match.stored_campaign, comparator, options
            )
    double_count_checks.check_no_duplicates_across_campaigns(matches, snapshot, comparator)


def _check_restated_observations(
    report: Report,
    matches: Sequence[CampaignMatch],
    diff: ObservationDiff,
    options: ReadOptions,
    *,
    has_newer_reports: bool,
) -> None:
    """Run the data loss checks on the observations that are both in `report` and stored."""
    reported = diff.after
    stored = replace(diff.before, ad_line_key=diff.after.ad_line_key)
    objective = OBJECTIVES[options.objective]
    if has_newer_reports:
        data_loss_checks.check_data_loss(
            report, reported, stored, objective, report_description="A newer file"
        )
        return
    data_loss_checks.check_data_loss(report, stored, reported, objective)
    is_uncertain = np.zeros(len(report.ad_lines), bool)
    for match in matches:
        is_uncertain[match.uncertain_report_keys] = True
    if is_uncertain.any():
        data_loss_checks.check_uncertain_match_spend(
            report, stored, reported, is_uncertain[reported.ad_line_key]
        )
