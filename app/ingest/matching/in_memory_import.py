"""Imports without a database, which combine several reports into campaigns and observations."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from app.domain.campaign import Campaign
from app.domain.errors import InputTooLargeError, InvalidInputError
from app.domain.observations import ObservationBatch
from app.ingest.formats.currencies import intersect_currencies
from app.ingest.matching.candidates import StoredSnapshot
from app.ingest.matching.plan import ImportPlan
from app.ingest.matching.planner import plan_import
from app.ingest.options import ReadOptions
from app.ingest.report import DEFAULT_CAMPAIGN_NAME, Report, ReportAdLine, ReportCampaign


class NamedReport(NamedTuple):
    """A report and the name of its file."""

    name: str
    report: Report


@dataclass
class InMemoryImport:
    """The accumulated result of imports. Ad line keys are consecutive and start at 0."""

    campaign_by_id: dict[str, Campaign] = field(default_factory=dict)
    observations: ObservationBatch = field(default_factory=ObservationBatch.create_empty)
    notes: list[str] = field(default_factory=list)


@contextmanager
def prefix_errors(name: str | None) -> Iterator[None]:
    """Prefix `name`, unless it is None, to the message of any input error raised in the block."""
    try:
        yield
    except (InvalidInputError, InputTooLargeError) as error:
        raise type(error)(f"{name}: {error}" if name else str(error), error.field) from None


def combine_reports(files: Sequence[NamedReport], options: ReadOptions) -> InMemoryImport:
    """Return the campaigns and observations that importing all `files` would store.

    If several files have the same ad line and day, the file that ends latest takes precedence.
    """
    if len(files) > 1 and not _should_keep_report_campaigns(files):
        files = _merge_into_single_campaign(files, options.campaign or DEFAULT_CAMPAIGN_NAME)
    combined = InMemoryImport()
    oldest_first = sorted(files, key=lambda file: file.report.read_summary.last_date)
    for name, report in reversed(oldest_first):
        snapshot = StoredSnapshot(list(combined.campaign_by_id.values()), combined.observations)
        with prefix_errors(name if len(files) > 1 else None):
            plan = plan_import(
                report, snapshot, options, has_newer_reports=bool(snapshot.campaigns)
            )
            if _is_new_unnamed_account(plan):
                report_with_source = _with_source(report, PurePath(name).stem)
                plan = plan_import(report_with_source, snapshot, options, has_newer_reports=True)
                combined.notes.append(
                    f"{name} has the same ad line names as another file but different numbers, so "
                    "it is treated as another account."
                )
        apply_import_plan(combined, plan)
    return combined


def apply_import_plan(combined: InMemoryImport, plan: ImportPlan) -> None:
    """Apply `plan` to `combined` in place, without overwriting existing observations."""
    observations = apply_campaign_plans(combined.campaign_by_id, plan)
    new_observations = observations[plan.observation_diff.is_report_only]
    combined.observations = ObservationBatch.concatenate([combined.observations, new_observations])


def apply_campaign_plans(campaign_by_id: dict[str, Campaign], plan: ImportPlan) -> ObservationBatch:
    """Update `campaign_by_id` in place, and return the report's observations under stored keys."""
    unused_keys = count(sum(len(campaign.ad_lines) for campaign in campaign_by_id.values()))
    stored_keys = np.zeros(len(plan.report.ad_lines), np.int64)
    for campaign_plan in plan.campaign_plans:
        ad_line_by_id = {ad_line.id: ad_line for ad_line in campaign_plan.after.ad_lines}
        for ad_line_plan in campaign_plan.ad_line_plans:
            ad_line = ad_line_plan.after
            if ad_line_plan.before is None:
                ad_line_by_id[ad_line.id] = replace(ad_line, key=next(unused_keys))
            stored_keys[ad_line_plan.report_ad_line.key] = ad_line_by_id[ad_line.id].key
        campaign_by_id[campaign_plan.after.id] = replace(
            campaign_plan.after, ad_lines=tuple(ad_line_by_id.values())
        )
    return replace(
        plan.report.observations, ad_line_key=stored_keys[plan.report.observations.ad_line_key]
    )


def _should_keep_report_campaigns(files: Sequence[NamedReport]) -> bool:
    """Return whether `files` keep their own campaigns instead of being merged into one.

    They do if they are custom tables with a campaign column, or if they appear to be exports of
    one account at different times.
    """
    reports = [file.report for file in files]
    kinds = {campaign.kind for report in reports for campaign in report.campaigns}
    if "option" in kinds:
        return False
    if kinds == {"own"}:
        return True
    label_sets = [{campaign.label for campaign in report.campaigns} for report in reports]
    common_labels = set.intersection(*label_sets) - {DEFAULT_CAMPAIGN_NAME}
    return bool(common_labels) and len({report.read_summary.platform for report in reports}) == 1


def _merge_into_single_campaign(
    files: Sequence[NamedReport], campaign_name: str
) -> list[NamedReport]:
    currencies = _find_common_currencies(files)

    def with_single_campaign(report: Report) -> Report:
        campaign = ReportCampaign("option", None, (campaign_name,), currencies, report.ad_lines)
        return replace(report, campaigns=[campaign])

    return [NamedReport(file.name, with_single_campaign(file.report)) for file in files]


def _find_common_currencies(files: Sequence[NamedReport]) -> tuple[str, ...]:
    """Return the currencies that all `files` allow, ignoring the files that name none."""
    file_currencies = [
        (file.name, campaign.currencies)
        for file in files
        for campaign in file.report.campaigns
        if campaign.currencies
    ]
    if not file_currencies:
        return ()
    common_currencies = intersect_currencies([codes for _, codes in file_currencies])
    if not common_currencies:
        descriptions = dict.fromkeys(f"{name} is in {codes[0]}" for name, codes in file_currencies)
        raise InvalidInputError(
            f"The files are in different currencies: {', '.join(descriptions)}. Money is never "
            "converted, so export them in one currency.",
            "currency",
        )
    return common_currencies


def _is_new_unnamed_account(plan: ImportPlan) -> bool:
    """Return whether only its observations distinguish the report from a stored account."""
    ad_line_plans = [
        ad_line_plan
        for campaign_plan in plan.campaign_plans
        for ad_line_plan in campaign_plan.ad_line_plans
    ]
    is_identified = any(
        ad_line_plan.before or ad_line_plan.report_ad_line.origin.account.display_name
        for ad_line_plan in ad_line_plans
    )
    return not is_identified and any(
        campaign_plan.has_account_mismatch for campaign_plan in plan.campaign_plans
    )


def _with_source(report: Report, source: str) -> Report:
    """Return `report` with `source` as the account label of every ad line."""

    def add_source(ad_line: ReportAdLine) -> ReportAdLine:
        attributes = {"account": source, **ad_line.attributes}
        return replace(
            ad_line, origin=replace(ad_line.origin, source=source), attributes=attributes
        )

    campaigns = [
        replace(campaign, ad_lines=list(map(add_source, campaign.ad_lines)))
        for campaign in report.campaigns
    ]
    return replace(report, campaigns=campaigns)
