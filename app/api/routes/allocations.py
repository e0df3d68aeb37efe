"""Routes that serve allocations as JSON or as bulk files."""

from typing import Annotated, get_args

import orjson
from fastapi import Depends, File, Query, Response, UploadFile
from fastapi.concurrency import run_in_threadpool

from app.api import cursors
from app.api.auth import ViewerContext
from app.api.file_transfers import (
    CSV_MEDIA_TYPE,
    XLSX_MEDIA_TYPE,
    build_download_openapi_responses,
    build_download_response,
    require_single_file,
)
from app.api.parameters import (
    AttributeFilterQuery,
    CampaignIdPath,
    CursorQuery,
    DateQuery,
    PageSizeQuery,
    parse_attribute_filters,
)
from app.api.request_bodies import read_upload
from app.api.responses import JSON_MEDIA_TYPE, build_json_response
from app.api.routing import create_api_router
from app.api.schemas.allocations import Allocations
from app.api.schemas.base import Text
from app.domain.allocation import Allocation
from app.domain.bulk_file import BulkEdits, OutputFormat, UploadFormat, validate_account_option
from app.services.allocations import exports, revisions, serving
from app.services.allocations.serving import Allocator

router = create_api_router("3. Allocations")


PreviewQuery = Annotated[bool, Query(description="Compute the allocation without storing it.")]
RevisionQuery = Annotated[
    int | None,
    Query(ge=1, lt=2**31, description="Return this stored revision instead of the current one."),
]
OutputFormatQuery = Annotated[
    OutputFormat,
    Query(
        alias="format",
        description="`google` and `microsoft` return a bulk upload file with that platform's "
        "changed ad lines. Files are not paginated.",
    ),
]
AccountQuery = Annotated[
    Text | None, Query(description="Limit a platform's bulk file to this account, by name or id.")
]
DryRunQuery = Annotated[
    bool, Query(description="Return the edits as JSON instead of a file, and store nothing.")
]
BulkFileUpload = Annotated[
    UploadFile,
    File(description="A bulk export from Meta, Amazon, TikTok, Google Ads Editor or Microsoft."),
]


@router.get(
    "/campaigns/{campaign_id}/allocation",
    response_model=Allocation,
    responses=build_download_openapi_responses(CSV_MEDIA_TYPE),
)
async def get_allocation(
    service_context: ViewerContext,
    campaign_id: CampaignIdPath,
    *,
    date: DateQuery = None,
    revision: RevisionQuery = None,
    preview: PreviewQuery = False,
    output_format: OutputFormatQuery = "json",
    account: AccountQuery = None,
) -> Response:
    """Get a campaign's recommended budgets for a date.

    Repeated requests return the same allocation until its inputs change.
    """
    validate_account_option(account, output_format)
    document = await revisions.find_stored_allocation(service_context, campaign_id, date, revision)
    if document is None:
        document = await run_in_threadpool(
            Allocator(service_context, date, preview).serve_campaign, campaign_id
        )
    if output_format == "json":
        return Response(document, media_type=JSON_MEDIA_TYPE)
    file = await run_in_threadpool(
        exports.export_allocations, service_context, [document], output_format, account, {}
    )
    return build_download_response(file)


@router.get(
    "/allocations",
    response_model=Allocations,
    responses=build_download_openapi_responses(CSV_MEDIA_TYPE),
)
def list_allocations(
    service_context: ViewerContext,
    *,
    date: DateQuery = None,
    limit: PageSizeQuery = 100,
    cursor: CursorQuery = None,
    attribute: AttributeFilterQuery = None,
    preview: PreviewQuery = False,
    output_format: OutputFormatQuery = "json",
    account: AccountQuery = None,
) -> Response:
    """List the allocations of all running campaigns."""
    validate_account_option(account, output_format)
    page = serving.list_allocations(
        Allocator(service_context, date, preview),
        after=cursors.decode_id(cursor),
        limit=limit if output_format == "json" else None,
        attributes=parse_attribute_filters(attribute),
        # A bulk upload must pause the ad lines of campaigns that have just ended.
        include_just_ended=output_format in get_args(UploadFormat),
    )
    if output_format != "json":
        return build_download_response(
            exports.export_allocations(
                service_context, page.items, output_format, account, page.failures
            )
        )
    items = list(map(orjson.Fragment, page.items))
    return build_json_response(
        {
            "items": items,
            "next": cursors.encode_cursor(page.last_position),
            "failed": page.failures,
        }
    )


@router.post(
    "/campaigns/{campaign_id}/bulk-file",
    response_model=BulkEdits,
    responses=build_download_openapi_responses(CSV_MEDIA_TYPE, XLSX_MEDIA_TYPE),
    dependencies=[Depends(require_single_file)],
)
def edit_bulk_file(
    service_context: ViewerContext,
    campaign_id: CampaignIdPath,
    file: BulkFileUpload,
    *,
    date: DateQuery = None,
    dry_run: DryRunQuery = False,
) -> Response:
    """Apply a date's allocation to your bulk export, changing only its budgets and statuses."""
    edited_export = exports.edit_platform_export(
        Allocator(service_context, date, dry_run), campaign_id, read_upload(file)
    )
    if dry_run:
        return build_json_response(edited_export.bulk_edits)
    return build_download_response(edited_export.to_file())
