"""The response schemas and notes that describe an import plan to the user."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from app.domain import input_limits
from app.domain.alerts import Alert, build_paused_spend_alert
from app.domain.origin import PlatformStatus
from app.domain.schema import Money, ResponseSchema
from app.ingest.matching.ad_line_matcher import MatchMethod
from app.ingest.matching.ad_line_updates import INACTIVITY_THRESHOLD_DAYS
from app.ingest.matching.plan import AdLinePlan, CampaignPlan, ImportPlan
from app.ingest.options import ReadOptions
from app.ingest.rows.amounts import AmountArray
from app.ingest.rows.categorical import sum_by_group

MAX_CAMPAIGN_NOTES = 20
MAX_LISTED_AD_LINES = input_limits.MAX_PAGE_SIZE

AdLineAction = Literal["renamed", "created", "matched"]


@dataclass(frozen=True)
class NewCampaign(ResponseSchema):
    """A campaign that the import creates."""

    id: str
    """The id or name in the file, or an id derived from it if it is invalid or already in use."""
    name: str | None
    """The name in the file."""
    daily_budget: Money
    """The initial daily budget, which is the campaign's recent daily spend."""
    currency: str
    """The file's currency, or USD if it names none."""


@dataclass(frozen=True)
class LineReference(ResponseSchema):
    """The ids that identify an ad line."""

    campaign_id: str
    """The campaign's id."""
    ad_line_id: str
    """The ad line's id."""


@dataclass(frozen=True)
class RestatementTotals(ResponseSchema):
    """The changes that the import makes to stored observations."""

    restated: int
    """The number of stored observations whose spend or reward changes."""
    spend_change: float
    """The total change in their spend."""
    reward_change: float
    """The total change in their reward."""


@dataclass(frozen=True)
class PlannedLine(RestatementTotals, LineReference):
    """The effect of the import on one ad line."""

    name: str | None
    """The ad line's name after the import."""
    action: AdLineAction
    """What the import does to the ad line."""
    matched_by: MatchMethod | None
    """How it was matched to a stored ad line; null if it is new."""
    former_name: str | None
    """The previous name, if the ad line is renamed."""
    platform_status: PlatformStatus | None
    """The ad line's platform status after the import."""


@dataclass(frozen=True)
class LinesPlan(RestatementTotals):
    """How the file's ad lines were matched to the stored ones."""

    created: int
    """The number of new ad lines."""
    matched: int
    """The number of ad lines that were already stored, including the renamed ones."""
    renamed: int
    """The number of stored ad lines that have a new name."""
    ad_lines: tuple[PlannedLine, ...]
    """Up to 1,000 ad lines: the renamed ones first, then the restated ones, then the new ones."""


@dataclass(frozen=True)
class CampaignAlert(Alert):
    """An alert, with the campaign that it concerns."""

    campaign_id: str
    """The campaign's id."""


@dataclass(frozen=True)
class ImportSummary(ResponseSchema):
    """The changes that an import makes, with its alerts and notes."""

    plan: LinesPlan
    """The effect on each ad line and on its stored observations."""
    new_campaigns: tuple[NewCampaign, ...]
    """The campaigns that the import created."""
    new_ad_lines: int
    """The number of ad lines that the import created."""
    paused_ad_lines: tuple[LineReference, ...]
    """Ad lines that now get no budget, because they are not running on their platform."""
    resumed_ad_lines: tuple[LineReference, ...]
    """Ad lines that were not running on their platform, and are running again."""
    alerts: tuple[CampaignAlert, ...]
    """Problems that need attention."""
    notes: tuple[str, ...]
    """The assumptions that the import made, and the budgets that it changed."""


def summarize_import(plan: ImportPlan, options: ReadOptions) -> ImportSummary:
    """Return the user-facing summary of `plan`."""
    ad_line_plans = [
        (campaign_plan.after.id, ad_line_plan)
        for campaign_plan in plan.campaign_plans
        for ad_line_plan in campaign_plan.ad_line_plans
    ]
    state_changes = [
        (campaign_id, ad_line_plan)
        for campaign_id, ad_line_plan in ad_line_plans
        if ad_line_plan.has_run_state_change
    ]
    stopped_ad_lines = [
        (campaign_id, ad_line_plan.after)
        for campaign_id, ad_line_plan in state_changes
        if ad_line_plan.after.is_stopped_by_platform
    ]
    stopped_ad_lines += [
        (campaign_plan.after.id, ad_line)
        for campaign_plan in plan.campaign_plans
        for ad_line in campaign_plan.stopped_ad_lines
    ]
    resumed_plans = [
        (campaign_id, ad_line_plan)
        for campaign_id, ad_line_plan in state_changes
        if not ad_line_plan.after.is_stopped_by_platform
    ]
    new_campaigns = [
        campaign_plan.after for campaign_plan in plan.campaign_plans if campaign_plan.before is None
    ]
    return ImportSummary(
        plan=_summarize_ad_line_plans(plan, ad_line_plans),
        new_campaigns=tuple(map(NewCampaign.from_parts, new_campaigns)),
        new_ad_lines=sum(ad_line_plan.before is None for _, ad_line_plan in ad_line_plans),
        paused_ad_lines=tuple(
            LineReference(campaign_id, ad_line.id) for campaign_id, ad_line in stopped_ad_lines
        ),
        resumed_ad_lines=tuple(
            LineReference(campaign_id, ad_line_plan.after.id)
            for campaign_id, ad_line_plan in resumed_plans
        ),
        alerts=tuple(
            CampaignAlert.from_parts(
                build_paused_spend_alert(ad_line_plan.after, plan.report.read_summary.last_date),
                campaign_id=campaign_id,
            )
            for campaign_id, ad_line_plan in ad_line_plans
            if ad_line_plan.after.paused and ad_line_plan.has_current_spend
        ),
        notes=tuple(
            generate_import_notes(
                plan, [ad_line.platform_status for _, ad_line in stopped_ad_lines], options
            )
        ),
    )


def generate_import_notes(
    plan: ImportPlan, new_statuses: list[PlatformStatus | None], options: ReadOptions
) -> Iterator[str]:
    """Yield the notes that tell the user what `plan` assumes or changes.

    `new_statuses` has the platform status of each ad line that the import marks as not running.
    """
    if any(campaign_plan.before is None for campaign_plan in plan.campaign_plans):
        yield (
            "Each new campaign's daily_budget starts as its recent daily spend. "
            "PATCH it to change it."
        )
    if any(campaign_plan.has_default_currency for campaign_plan in plan.campaign_plans):
        yield (
            "The file names no currency, so new campaigns are in USD. "
            "Use the currency option for another."
        )
    stopped_count = new_statuses.count("stopped")
    if stopped_count:
        yield (
            f"Ad lines that have spent nothing for {INACTIVITY_THRESHOLD_DAYS} days or more get "
            f"no budget until they spend again: {stopped_count:,} here."
        )
    if len(new_statuses) > stopped_count:
        yield (
            "Ad lines that their platform has paused or removed get no budget until they run "
            f"again: {len(new_statuses) - stopped_count:,} here."
        )
    campaign_notes = [
        note
        for campaign_plan in plan.campaign_plans
        for note in _generate_campaign_notes(campaign_plan, options)
    ]
    yield from campaign_notes[:MAX_CAMPAIGN_NOTES]


def _generate_campaign_notes(plan: CampaignPlan, options: ReadOptions) -> Iterator[str]:
    before, after = plan.before, plan.after
    if plan.duplicate_campaign_ids:
        yield (
            f"Ad lines that this file adds to campaign {after.id!r} are also stored in "
            f"{min(plan.duplicate_campaign_ids)!r}. Check the campaign option, or delete one "
            "copy; otherwise both campaigns will allocate budget to them."
        )
    if before is None:
        return
    format_money = after.format_money
    if plan.is_reassigned:
        yield f"Ad lines of this file were found in campaign {after.id!r}, and stay there."
    if after.daily_budget != before.daily_budget:
        coverage = (
            "the ad lines that this file adds as well"
            if plan.added_daily_spend
            else "the ad lines that are running now"
        )
        yield (
            f"The daily_budget of campaign {after.id!r} goes from "
            f"{format_money(before.baseline_daily_budget)} to "
            f"{format_money(after.baseline_daily_budget)}, to cover {coverage}."
        )
    elif plan.added_daily_spend:
        period_budget = after.period_budget
        setting, amount = (
            ("period_budget", period_budget.amount)
            if period_budget
            else ("daily_budget", after.baseline_daily_budget)
        )
        yield (
            f"This file adds ad lines that spend {format_money(plan.added_daily_spend)} a day to "
            f"campaign {after.id!r}. Its {setting} is yours to set, so it stays at "
            f"{format_money(amount)}. PATCH it to cover them."
        )
    if options.timezone not in (None, after.timezone):
        yield f"Campaign {after.id!r} keeps its time zone, {after.timezone}. PATCH it to change it."


def _summarize_ad_line_plans(
    plan: ImportPlan, ad_line_plans: list[tuple[str, AdLinePlan]]
) -> LinesPlan:
    """Return the counts and details of `ad_line_plans`, which are (campaign id, plan) pairs."""
    before, after = plan.observation_diff.before, plan.observation_diff.after

    def sum_by_ad_line(values: AmountArray) -> AmountArray:
        return sum_by_group(after.ad_line_key, values, len(ad_line_plans)).round(
            input_limits.MAX_MONEY_DECIMALS
        )

    spend_changes = sum_by_ad_line(after.spend - before.spend)
    reward_changes = sum_by_ad_line(after.reward - before.reward)
    is_restated = (after.spend != before.spend) | (after.reward != before.reward)
    restated_counts = np.bincount(
        after.ad_line_key[is_restated], minlength=len(ad_line_plans)
    ).tolist()
    action_by_key = {
        ad_line_plan.report_ad_line.key: _classify_action(ad_line_plan)
        for _, ad_line_plan in ad_line_plans
    }

    def get_sort_key(item: tuple[str, AdLinePlan]) -> tuple[bool, bool, bool]:
        key = item[1].report_ad_line.key
        return (
            action_by_key[key] != "renamed",
            not restated_counts[key],
            action_by_key[key] != "created",
        )

    sorted_plans = sorted(ad_line_plans, key=get_sort_key)
    listed_ad_lines = tuple(
        PlannedLine(
            campaign_id=campaign_id,
            ad_line_id=ad_line_plan.after.id,
            restated=restated_counts[ad_line_plan.report_ad_line.key],
            spend_change=float(spend_changes[ad_line_plan.report_ad_line.key]),
            reward_change=float(reward_changes[ad_line_plan.report_ad_line.key]),
            name=ad_line_plan.after.name,
            action=action_by_key[ad_line_plan.report_ad_line.key],
            matched_by=ad_line_plan.match_method,
            former_name=_find_former_name(ad_line_plan),
            platform_status=ad_line_plan.after.platform_status,
        )
        for campaign_id, ad_line_plan in sorted_plans[:MAX_LISTED_AD_LINES]
    )
    created_count = list(action_by_key.values()).count("created")
    return LinesPlan(
        restated=sum(restated_counts),
        spend_change=round(float(spend_changes.sum()), input_limits.MAX_MONEY_DECIMALS),
        reward_change=round(float(reward_changes.sum()), input_limits.MAX_MONEY_DECIMALS),
        created=created_count,
        matched=len(ad_line_plans) - created_count,
        renamed=list(action_by_key.values()).count("renamed"),
        ad_lines=listed_ad_lines,
    )


def _classify_action(plan: AdLinePlan) -> AdLineAction:
    if plan.before is None:
        return "created"
    return "renamed" if _find_former_name(plan) else "matched"


def _find_former_name(plan: AdLinePlan) -> str | None:
    """Return the ad line's previous name on its platform if `plan` changes it, or else None."""
    if plan.before is None or plan.before is plan.after or not plan.after.origin:
        return None
    names = plan.after.origin.names
    former_names = plan.before.origin.names if plan.before.origin else names[:-1]
    return former_names[-1] if former_names and former_names[-1] != names[-1] else None
