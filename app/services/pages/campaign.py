"""Data for the campaign page and the ad line page."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

from sqlalchemy import Connection

from app.db import allocations, audit_log
from app.db.observations import ObservationRow, ObservationSelection, list_latest_observations
from app.domain.allocation import AllocatedLine, Allocation
from app.domain.audit_log import Change
from app.domain.bulk_file import UploadFormat
from app.domain.campaign import AdLine, Campaign
from app.domain.observations import HISTORY_WINDOW_DAYS, RECENT_DAYS
from app.domain.views import CampaignView, ConversionDelayView, DayAnnotation
from app.export.bulk_upload import BulkUpload, build_bulk_upload
from app.export.instructions import resolve_platform
from app.export.layouts import BULK_EXPORT_LAYOUTS
from app.recommendation import views
from app.recommendation.allocations import compute_allocations
from app.recommendation.inference import InferenceContext, build_inference_context
from app.services.allocations.exports import attach_served_budgets
from app.services.allocations.forecasts import load_campaign_inputs
from app.services.allocations.revisions import parse_allocation
from app.services.campaigns.queries import require_ad_line
from app.services.context import ServiceContext
from app.services.models.versions import load_model_version

MAX_DISPLAYED_CHANGES = 8
MAX_AD_LINES_FOR_SCENARIOS = 50  # above this, budget scenarios would dominate the page's latency


@dataclass(frozen=True)
class CampaignPage:
    """The data for a campaign's page."""

    view: CampaignView
    uploads: Sequence[BulkUpload]  # one for each of the campaign's platforms with an upload format
    # The campaign's other platforms, whose budgets are written into the user's own bulk export.
    platforms_requiring_export: Sequence[str]
    changes: Sequence[Change]


class AdLineRevision(NamedTuple):
    """One ad line's entry in a served allocation revision."""

    date: dt.date
    revision: int
    ad_line: AllocatedLine


@dataclass(frozen=True)
class AdLinePage:
    """The data for an ad line's page."""

    view: CampaignView
    ad_line: AdLine
    conversion_delay: ConversionDelayView | None  # None if the objective has no conversion delay
    observations: Sequence[ObservationRow]  # newest first
    annotation_by_date: Mapping[dt.date, DayAnnotation]
    revisions: Sequence[AdLineRevision]  # newest first


class _PageAllocation(NamedTuple):
    """The allocation that a page displays, with its inference context."""

    allocation: Allocation
    inference_context: InferenceContext
    # If False, `inference_context` uses another model version, whose curves would not match.
    has_original_model: bool

    @property
    def campaign(self) -> Campaign:
        return self.inference_context.requests[0].campaign


def load_campaign_page(
    service_context: ServiceContext,
    campaign_id: str,
    date: dt.date | None,
    *,
    include_budget_scenarios: bool,
) -> CampaignPage:
    """Return the campaign's page data for `date`, which defaults to tomorrow.

    A campaign with more than MAX_AD_LINES_FOR_SCENARIOS ad lines gets budget scenarios only if
    `include_budget_scenarios` is set.
    """
    with service_context.database.begin_snapshot() as connection:
        page_allocation = _load_page_allocation(service_context, connection, campaign_id, date)
        exportables = attach_served_budgets(
            service_context, connection, [(page_allocation.campaign, page_allocation.allocation)]
        )
        changes = audit_log.list_changes(
            connection, service_context.advertiser, campaign_id, "", MAX_DISPLAYED_CHANGES
        )
    is_small = len(page_allocation.campaign.ad_lines) <= MAX_AD_LINES_FOR_SCENARIOS
    platforms = set(map(resolve_platform, page_allocation.campaign.ad_lines))
    upload_platforms = [platform for platform in get_args(UploadFormat) if platform in platforms]
    return CampaignPage(
        view=views.build_campaign_view(
            page_allocation.inference_context,
            page_allocation.allocation,
            include_curves=page_allocation.has_original_model,
            include_budget_scenarios=page_allocation.has_original_model
            and (include_budget_scenarios or is_small),
        ),
        uploads=[build_bulk_upload(exportables, platform) for platform in upload_platforms],
        platforms_requiring_export=[
            layout.platform
            for layout in BULK_EXPORT_LAYOUTS
            if layout.platform in platforms - set(upload_platforms)
        ],
        changes=changes,
    )


def load_ad_line_page(
    service_context: ServiceContext, campaign_id: str, ad_line_id: str, date: dt.date | None
) -> AdLinePage:
    """Return the ad line's page data for `date`, which defaults to tomorrow."""
    with service_context.database.begin_snapshot() as connection:
        page_allocation = _load_page_allocation(service_context, connection, campaign_id, date)
        campaign = page_allocation.campaign
        ad_line = require_ad_line(campaign, ad_line_id)
        selection = ObservationSelection(campaign.key, ad_line.key, dt.date.min, dt.date.max)
        observations = list_latest_observations(connection, selection, HISTORY_WINDOW_DAYS)
        served_revisions = allocations.list_served_revisions(
            connection, campaign.key, before=None, limit=RECENT_DAYS
        )
    inference_context = page_allocation.inference_context
    return AdLinePage(
        view=views.build_campaign_view(
            inference_context,
            page_allocation.allocation,
            include_curves=page_allocation.has_original_model,
            include_budget_scenarios=False,
        ),
        ad_line=ad_line,
        conversion_delay=views.summarize_conversion_delay(inference_context, ad_line_id),
        observations=observations,
        annotation_by_date=views.build_day_annotations(inference_context, ad_line_id),
        revisions=[
            AdLineRevision(revision.date, revision.revision, allocated_ad_line)
            for revision in served_revisions
            for allocated_ad_line in parse_allocation(revision.document).ad_lines
            if allocated_ad_line.id == ad_line_id
        ],
    )


def _load_page_allocation(
    service_context: ServiceContext, connection: Connection, campaign_id: str, date: dt.date | None
) -> _PageAllocation:
    """Return the stored allocation for `date` if it is still valid, or else a preview."""
    request, records, serving_model = load_campaign_inputs(
        service_context, connection, campaign_id, date
    )
    campaign = request.campaign
    [latest_revision] = allocations.load_latest_revisions(
        connection, {campaign.key: request.date}
    ).values()
    if latest_revision.document is None:
        preview = compute_allocations([request], records, serving_model)
        return _PageAllocation(preview.allocations[0], preview.context, has_original_model=True)
    allocation = parse_allocation(latest_revision.document)
    original_model = load_model_version(
        connection, campaign.objective, serving_model, allocation.model_version
    )
    inference_context = build_inference_context([request], records, original_model or serving_model)
    return _PageAllocation(
        allocation, inference_context, has_original_model=original_model is not None
    )
