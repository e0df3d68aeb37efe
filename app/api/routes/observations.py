"""Routes that submit, import and list observations."""

from typing import Annotated

from fastapi import Depends, File, Query, Response, UploadFile

from app.api import cursors
from app.api.auth import EditorContext, ViewerContext
from app.api.file_transfers import require_single_file
from app.api.parameters import (
    AdLineIdQuery,
    CampaignIdPath,
    CursorQuery,
    EndDateQuery,
    PageSizeQuery,
    StartDateQuery,
)
from app.api.request_bodies import read_upload
from app.api.responses import build_json_response, build_paginated_response
from app.api.routing import create_api_router
from app.api.schemas import observations as schemas
from app.api.schemas.base import Page
from app.domain.observations import Counts
from app.ingest.options import ReadOptions
from app.ingest.reader import read_report
from app.services.observations import report_import, selection, submission

router = create_api_router("2. Results")

ReportUpload = Annotated[
    UploadFile,
    File(description="A CSV, TSV or xlsx report, broken down by day, as the platform exports it."),
]


@router.post("/rewards", response_model=Counts)
def post_rewards(service_context: EditorContext, batch: schemas.Observations) -> Response:
    """Submit observations: each ad line's reward and spend for a day.

    They take effect immediately, and retrying a request is always safe.
    """
    return build_json_response(submission.submit_observations(service_context, batch.observations))


@router.post(
    "/imports", response_model=report_import.Imported, dependencies=[Depends(require_single_file)]
)
def import_report(
    service_context: EditorContext,
    file: ReportUpload,
    options: Annotated[schemas.ImportOptions, Query()],
) -> Response:
    """Import a platform's report. Its ad lines are matched to stored ones, or else created."""
    option_values = dict(options)
    dry_run = option_values.pop("dry_run")
    read_options = ReadOptions(**option_values)
    report = read_report(read_upload(file), read_options)
    return build_json_response(
        report_import.import_report(service_context, report, read_options, dry_run=dry_run)
    )


@router.get("/campaigns/{campaign_id}/rewards", response_model=Page[selection.StoredResult])
def list_rewards(
    service_context: ViewerContext,
    campaign_id: CampaignIdPath,
    *,
    ad_line_id: AdLineIdQuery = None,
    start_date: StartDateQuery = None,
    end_date: EndDateQuery = None,
    limit: PageSizeQuery = 1000,
    cursor: CursorQuery = None,
) -> Response:
    """List a campaign's stored observations, oldest first."""
    observation_filter = selection.ObservationFilter(campaign_id, ad_line_id, start_date, end_date)
    return build_paginated_response(
        selection.list_observations(
            service_context, observation_filter, cursors.decode_date_and_id(cursor), limit
        )
    )
