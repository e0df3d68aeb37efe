"""The `recommend` command: next-day allocations from reports, compared with current budgets."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from app.domain.allocation import BaseAllocation, RecommendedAllocation
from app.domain.bulk_file import ExportFile, FileFormat
from app.domain.campaign import AdLine, Campaign
from app.domain.campaign_validation import validate_campaign
from app.domain.errors import InvalidInputError
from app.domain.events import Event
from app.domain.goals import CampaignOverrides
from app.domain.model import ModelSettings
from app.domain.objective import ObjectiveName
from app.domain.views import CampaignView
from app.export.allocation_csv import render_recommendation_csv
from app.export.bulk_upload import build_bulk_upload
from app.export.instructions import ExportableAllocation
from app.ingest.matching.in_memory_import import prefix_errors
from app.ingest.report import ReportTotals
from app.recommendation.allocation_request import AllocationRequest
from app.recommendation.comparison import compare_with_current_budgets
from app.recommendation.dataset import Dataset
from app.recommendation.group_validation import validate_groups
from app.recommendation.views import build_campaign_view
from app.services.offline.datasets import ReportDataset


@dataclass(frozen=True)
class FileTotals(ReportTotals):
    """The totals of one report file."""

    name: str


@dataclass(frozen=True)
class Recommendation:
    """The output of the `recommend` command."""

    date: dt.date
    objective: ObjectiveName
    campaigns: tuple[RecommendedAllocation, ...]
    # Totals over all files, counting overlapping days once. `read_as` describes the first file.
    report: ReportTotals
    files: tuple[FileTotals, ...]
    notes: tuple[str, ...]


class Recommender:
    """Fits a model to reports and allocates the day after their last date.

    Unless `overrides` sets a budget, each campaign's daily budget is its recent daily spend.
    """

    def __init__(self, report_dataset: ReportDataset, overrides: CampaignOverrides) -> None:
        self._report_dataset = report_dataset
        self._dataset = apply_overrides(report_dataset.dataset, overrides)
        self._requests = [
            AllocationRequest(campaign, report_dataset.next_date)
            for campaign in self._dataset.campaigns
        ]
        self._model = self._dataset.fit_model(ModelSettings())

    def compute_recommendation(self) -> Recommendation:
        """Return every campaign's allocation, compared with its current budgets."""
        report_dataset, dataset = self._report_dataset, self._dataset
        batches = dataset.compute_allocations(self._requests, self._model)
        file_totals = tuple(
            FileTotals.from_parts(report.compute_totals(), name=name)
            for name, report in report_dataset.reports
        )
        ad_line_count = sum(len(campaign.ad_lines) for campaign in dataset.campaigns)
        return Recommendation(
            date=report_dataset.next_date,
            objective=dataset.objective.name,
            campaigns=tuple(
                allocation
                for batch in batches
                for allocation in compare_with_current_budgets(batch)
            ),
            report=ReportTotals.from_observations(
                len(dataset.campaigns), ad_line_count, dataset.observations, file_totals[0].read_as
            ),
            files=file_totals,
            notes=tuple(report_dataset.notes),
        )

    def export_allocations(self, file_format: FileFormat, account: str | None) -> ExportFile:
        """Return the allocations as CSV or as a platform's bulk upload."""
        if file_format == "csv":
            exportables = self._to_export_allocations(self.compute_recommendation().campaigns)
            return ExportFile(render_recommendation_csv(exportables))
        batches = self._dataset.compute_allocations(self._requests, self._model)
        allocations = [allocation for batch in batches for allocation in batch.allocations]
        return build_bulk_upload(
            self._to_export_allocations(allocations), file_format, account
        ).to_file()

    def iter_campaign_views(self) -> Iterator[CampaignView]:
        """Yield each campaign's dashboard view, with response curves and budget scenarios."""
        for request in self._requests:
            [batch] = self._dataset.compute_allocations([request], self._model)
            yield build_campaign_view(
                batch.context,
                batch.allocations[0],
                include_curves=True,
                include_budget_scenarios=True,
            )

    def _to_export_allocations[AllocationT: BaseAllocation](
        self, allocations: Sequence[AllocationT]
    ) -> list[ExportableAllocation[AllocationT]]:
        pairs = zip(self._dataset.campaigns, allocations, strict=True)
        return [ExportableAllocation(campaign, allocation) for campaign, allocation in pairs]


def apply_overrides(dataset: Dataset, overrides: CampaignOverrides) -> Dataset:
    """Return `dataset` with the settings, events and ad line dates of `overrides` applied.

    Raise InvalidInputError if `overrides` names an unknown ad line or makes a campaign invalid.
    """
    if overrides == CampaignOverrides():
        return dataset
    ad_line_names = [
        *overrides.dates_by_ad_line,
        *(name for event in overrides.events for name in event.ad_lines or ()),
    ]
    for name in ad_line_names:
        if not any(_find_ad_lines(campaign, name) for campaign in dataset.campaigns):
            raise InvalidInputError(
                f"There is no ad line {name!r}. Give its name or id in the report."
            )
    campaigns = [_apply_campaign_overrides(campaign, overrides) for campaign in dataset.campaigns]
    for campaign in campaigns:
        with prefix_errors(campaign.label if len(campaigns) > 1 else None):
            validate_campaign(campaign)
            validate_groups(campaign)
    return replace(dataset, campaigns=campaigns)


def _apply_campaign_overrides(campaign: Campaign, overrides: CampaignOverrides) -> Campaign:
    rescheduled_by_id = {
        ad_line.id: replace(ad_line, start_date=start_date, end_date=end_date)
        for name, (start_date, end_date) in overrides.dates_by_ad_line.items()
        for ad_line in _find_ad_lines(campaign, name)
    }
    ad_lines = tuple(rescheduled_by_id.get(ad_line.id, ad_line) for ad_line in campaign.ad_lines)
    events = [_resolve_event_ad_lines(campaign, event) for event in overrides.events]
    campaign = replace(campaign.with_settings(overrides.settings), ad_lines=ad_lines)
    return campaign.with_events(event for event in events if event.ad_lines != ())


def _resolve_event_ad_lines(campaign: Campaign, event: Event) -> Event:
    """Replace the ad line names in `event` with the ids that they match in `campaign`."""
    if event.ad_lines is None:
        return event
    ad_line_ids = tuple(
        ad_line.id for name in event.ad_lines for ad_line in _find_ad_lines(campaign, name)
    )
    return replace(event, ad_lines=ad_line_ids)


def _find_ad_lines(campaign: Campaign, name: str) -> list[AdLine]:
    """Return the ad lines whose id equals `name`, or whose label does when case is ignored."""
    return [
        ad_line
        for ad_line in campaign.ad_lines
        if name == ad_line.id or name.casefold() == ad_line.label.casefold()
    ]
