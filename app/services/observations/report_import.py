"""Importing a report atomically: lock the related campaigns, match the report and store it."""

import datetime as dt
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sqlalchemy import Connection

from app.db import allocations, bulk_observations, match_candidates
from app.db.match_candidates import CampaignIdentity, ReportIdentifiers
from app.domain.campaign import ONE_DAY, Campaign
from app.domain.errors import ConflictError
from app.domain.goals import DateRange
from app.domain.ids import derive_id
from app.domain.observations import RECENT_DAYS, Counts
from app.domain.origin import Origin, normalize_names
from app.ingest.matching.campaign_matcher import list_campaign_lookup_names
from app.ingest.matching.candidates import StoredSnapshot
from app.ingest.matching.cross_campaign_matcher import get_unique_platform_id
from app.ingest.matching.plan import CampaignPlan, ImportPlan
from app.ingest.matching.planner import plan_import
from app.ingest.matching.similarity import compute_spend_fingerprints
from app.ingest.matching.summary import ImportSummary, summarize_import
from app.ingest.options import ReadOptions
from app.ingest.report import Report, ReportTotals
from app.services.context import ServiceContext
from app.services.observations.upsert import IncomingObservations, upsert_observations
from app.services.unit_of_work import UnitOfWork, open_unit_of_work

FINGERPRINT_WINDOW_DAYS = 3  # more than one, because the last stored day may be partial


@dataclass(frozen=True)
class Imported(ImportSummary, Counts, ReportTotals):
    """The outcome of an import: how the report was read and matched, and what was stored."""

    dry_run: bool
    """Whether this was a dry run, which stores nothing."""


def import_report(
    context: ServiceContext, report: Report, options: ReadOptions, *, dry_run: bool
) -> Imported:
    """Store the campaigns, ad lines and observations of `report`, and return a summary."""
    with open_unit_of_work(context, dry_run=dry_run) as unit_of_work:
        plan = plan_import(
            report, lock_related_campaigns(unit_of_work, report, context.now()), options
        )
        campaigns = _save_campaigns(unit_of_work, plan.campaign_plans)
        incoming = _save_ad_lines(unit_of_work, plan, campaigns).mark_provisional_rows(
            context.now(), lambda _: "file"
        )
        counts = upsert_observations(unit_of_work, incoming, keep_budgets=True)
        _record_import_changes(unit_of_work, plan, incoming)
    return Imported.from_parts(
        summarize_import(plan, options), counts, report.compute_totals(), dry_run=dry_run
    )


def lock_related_campaigns(
    unit_of_work: UnitOfWork, report: Report, now: dt.datetime
) -> StoredSnapshot:
    """Lock the stored campaigns that `report` may match, and return the data to match against."""
    connection = unit_of_work.connection
    match_candidates.acquire_import_lock(connection)
    identities = match_candidates.list_campaign_identities(connection)
    if not identities:
        return StoredSnapshot()
    related_keys = _find_related_campaign_keys(connection, report, identities)
    campaigns = unit_of_work.lock_campaigns(
        [identity.id for identity in identities if identity.key in related_keys]
    )
    first_date, last_date = report.read_summary.first_date, report.read_summary.last_date
    return StoredSnapshot(
        campaigns=campaigns,
        observations=bulk_observations.load_date_range_and_recent(
            connection, [campaign.key for campaign in campaigns], first_date, last_date, RECENT_DAYS
        ),
        other_campaign_ids=[
            identity.id for identity in identities if identity.key not in related_keys
        ],
        recommended_pause_keys=_find_zero_budget_ad_lines(connection, report, campaigns, now),
    )


def _find_related_campaign_keys(
    connection: Connection, report: Report, identities: list[CampaignIdentity]
) -> set[int]:
    """Return the keys of the stored campaigns that may overlap `report`.

    Such a campaign may be one of the report's campaigns, contain its ad lines, or contain their
    spend at another account level.
    """
    identifiers = _collect_origin_identifiers(report)
    labels = set().union(*identifiers, *map(list_campaign_lookup_names, report.campaigns))
    lookup_names = normalize_names([*labels, *map(derive_id, labels)])
    name_matches = [
        identity
        for identity in identities
        if lookup_names & normalize_names([identity.id, identity.name])
    ]
    related_keys = {identity.key for identity in name_matches}
    related_keys |= match_candidates.find_related_campaigns(connection, identifiers)

    matched_labels = {label for identity in name_matches for label in (identity.id, identity.name)}
    parents = [campaign for campaign in report.campaigns if campaign.kind == "parent"]
    has_new_parents = any(
        (parent.platform_id or parent.name) not in matched_labels for parent in parents
    )
    if has_new_parents and report.read_summary.platform:
        # Each account's most recently observed campaign is needed to detect an outdated report.
        account_labels = [*identifiers.account_labels, ""]
        related_keys |= match_candidates.find_latest_campaign_per_account(
            connection, report.read_summary.platform, account_labels
        )
    # The search is slow, so skip it for the daily import into a campaign that exists.
    if not (name_matches and all(campaign.is_named_by_user for campaign in report.campaigns)):
        other_keys = [identity.key for identity in identities if identity.key not in related_keys]
        ad_line_keys = _find_ad_lines_with_matching_rows(connection, report, other_keys)
        if ad_line_keys:
            related_keys |= match_candidates.find_campaigns_by_ad_line_labels(
                connection, ad_line_keys, identifiers.ad_line_labels
            )
    return related_keys


def _collect_origin_identifiers(report: Report) -> ReportIdentifiers:
    origins = {ad_line.origin for ad_line in report.ad_lines}

    def collect_labels(get_labels: Callable[[Origin], Iterable[str | None]]) -> list[str]:
        return list({label for origin in origins for label in get_labels(origin) if label})

    return ReportIdentifiers(
        ad_line_labels=collect_labels(lambda origin: [origin.platform_id, *origin.names]),
        unique_ids=collect_labels(lambda origin: [get_unique_platform_id(origin)]),
        parent_labels=collect_labels(lambda origin: [origin.parent_id, *origin.parent_names]),
        account_labels=collect_labels(
            lambda origin: [origin.account_id, origin.account_name, origin.source]
        ),
    )


def _find_ad_lines_with_matching_rows(
    connection: Connection, report: Report, campaign_keys: list[int]
) -> list[int]:
    """Return the keys of the ad lines in `campaign_keys` with a spend fingerprint in `report`.

    Only each campaign's last FINGERPRINT_WINDOW_DAYS days up to the report's end are compared.
    """
    cutoff_by_campaign = dict.fromkeys(campaign_keys, report.read_summary.last_date + ONE_DAY)
    stored = bulk_observations.load_windows(
        connection, cutoff_by_campaign, FINGERPRINT_WINDOW_DAYS
    ).observations
    is_match = np.isin(
        compute_spend_fingerprints(stored), compute_spend_fingerprints(report.observations)
    ) & (stored.spend > 0)
    return np.unique(stored.ad_line_key[is_match]).tolist()


def _find_zero_budget_ad_lines(
    connection: Connection, report: Report, campaigns: Sequence[Campaign], now: dt.datetime
) -> set[int]:
    """Return the keys of the ad lines that were served a budget of 0 since the report's last date.

    Platforms reject a budget of 0, so a user applies that recommendation by pausing the ad line.
    The query is skipped if `report` has no paused ad line.
    """
    if all(ad_line.status != "paused" for ad_line in report.ad_lines):
        return set()
    first_date = report.read_summary.last_date
    date_range_by_campaign = {
        campaign.key: DateRange(first_date, campaign.get_tomorrow(now)) for campaign in campaigns
    }
    served_budgets = allocations.load_distinct_served_budgets(connection, date_range_by_campaign)
    return {ad_line_key for ad_line_key, budgets in served_budgets.items() if 0 in budgets}


def _save_campaigns(unit_of_work: UnitOfWork, plans: Sequence[CampaignPlan]) -> list[Campaign]:
    """Insert or update the planned campaigns, and return them with their database keys."""
    new_campaigns = [plan.after for plan in plans if plan.before is None]
    key_by_id = unit_of_work.add_campaigns(new_campaigns) if new_campaigns else {}
    for campaign in new_campaigns:
        if campaign.id not in key_by_id:
            raise ConflictError(
                f"Campaign {campaign.id!r} was created during the import. Import again."
            )
    for plan in plans:
        if plan.before and plan.has_settings_change:
            unit_of_work.save_settings(plan.after)
    return [
        plan.after if plan.before else replace(plan.after, key=key_by_id[plan.after.id])
        for plan in plans
    ]


def _save_ad_lines(
    unit_of_work: UnitOfWork, plan: ImportPlan, campaigns: Sequence[Campaign]
) -> IncomingObservations:
    """Upsert the changed ad lines, and return the report's observations with database keys."""
    ad_line_plans = [
        (campaign_index, ad_line_plan)
        for campaign_index, campaign_plan in enumerate(plan.campaign_plans)
        for ad_line_plan in campaign_plan.ad_line_plans
    ]
    changed_ad_lines = [
        (campaign_index, ad_line_plan.after)
        for campaign_index, ad_line_plan in ad_line_plans
        if ad_line_plan.after != ad_line_plan.before
    ]
    changed_ad_lines += [
        (campaign_index, ad_line)
        for campaign_index, campaign_plan in enumerate(plan.campaign_plans)
        for ad_line in campaign_plan.stopped_ad_lines
    ]
    saved_keys = unit_of_work.save_ad_lines(
        [(campaigns[campaign_index].key, ad_line) for campaign_index, ad_line in changed_ad_lines]
    )
    # Both arrays are indexed by an ad line's key within the report.
    database_keys, campaign_indices = np.zeros((2, len(ad_line_plans)), np.int64)
    for campaign_index, ad_line_plan in ad_line_plans:
        campaign_indices[ad_line_plan.report_ad_line.key] = campaign_index
        database_keys[ad_line_plan.report_ad_line.key] = (
            ad_line_plan.after.key
            or saved_keys[campaigns[campaign_index].key, ad_line_plan.after.id]
        )
    observations = plan.report.observations
    return IncomingObservations(
        campaigns,
        campaign_indices[observations.ad_line_key],
        replace(observations, ad_line_key=database_keys[observations.ad_line_key]),
    )


def _record_import_changes(
    unit_of_work: UnitOfWork, plan: ImportPlan, incoming: IncomingObservations
) -> None:
    """Add one audit log entry per campaign, which reveals nothing about the other campaigns."""
    read_summary = plan.report.read_summary
    date_range_text = f"from {read_summary.first_date} to {read_summary.last_date}"
    row_counts = np.bincount(incoming.campaign_index, minlength=len(plan.campaign_plans)).tolist()
    for campaign_plan, after, row_count in zip(
        plan.campaign_plans, incoming.campaigns, row_counts, strict=True
    ):
        unit_of_work.record_campaign_change(
            "import",
            campaign_plan.before,
            after,
            f"{row_count:,} observations, in a report {date_range_text}.",
        )
