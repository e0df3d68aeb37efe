"""Routes that serve the dashboard's HTML pages. They are not in the OpenAPI document."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response, UploadFile
from pydantic import AfterValidator

from app.api.auth import PageViewerContext
from app.api.file_transfers import build_download_response, require_single_file
from app.api.parameters import DateQuery, EndDateQuery, StartDateQuery
from app.api.request_bodies import read_upload
from app.api.responses import build_html_response
from app.api.routing import AuthorizedRoute
from app.dashboard import pages
from app.dashboard.ad_line_table import AdLineFilter, AdLineTableOptions, SortColumn, SortOrder
from app.services.allocations import exports
from app.services.allocations.serving import Allocator
from app.services.campaigns import queries
from app.services.experiments import evaluation
from app.services.observations import performance
from app.services.pages import campaign, campaign_list

router = APIRouter(include_in_schema=False, route_class=AuthorizedRoute)

# Postgres rejects NUL characters in text, even in a comparison.
STRIP_NUL_VALIDATOR = AfterValidator(lambda text: text.replace("\0", ""))
NulFreeText = Annotated[str, STRIP_NUL_VALIDATOR]
SearchQuery = Annotated[str, Query(max_length=200), STRIP_NUL_VALIDATOR, AfterValidator(str.strip)]


@router.get("/")
def show_campaign_list(
    service_context: PageViewerContext,
    request: Request,
    q: SearchQuery = "",
    page: Annotated[int, Query(ge=1, le=10**6)] = 1,
) -> Response:
    """Render one page of the campaigns that match the search `q`, and the experiments."""
    row_slice = slice((page - 1) * pages.PAGE_SIZE, page * pages.PAGE_SIZE)
    listing = campaign_list.load_campaign_list(service_context, q, row_slice)
    experiments = evaluation.list_experiments(
        service_context, after="", limit=pages.PAGE_SIZE
    ).items
    base_url = str(request.base_url).rstrip("/")
    return build_html_response(
        pages.render_campaign_list_page(listing, experiments, q, page, base_url)
    )


@router.get("/campaigns/{campaign_id}")
def show_campaign(
    service_context: PageViewerContext,
    campaign_id: NulFreeText,
    *,
    date: DateQuery = None,
    q: SearchQuery = "",
    show: AdLineFilter = AdLineTableOptions.row_filter,
    sort: SortColumn = AdLineTableOptions.sort_column,
    order: SortOrder = AdLineTableOptions.sort_order,
    other_budgets: bool = False,
) -> Response:
    """Render a campaign's allocation for `date`, with its table of ad lines."""
    page = campaign.load_campaign_page(
        service_context, campaign_id, date, include_budget_scenarios=other_budgets
    )
    return build_html_response(
        pages.render_campaign_page(page, AdLineTableOptions(q, show, sort, order), date)
    )


@router.get("/campaigns/{campaign_id}/ad-lines/{ad_line_id}")
def show_ad_line(
    service_context: PageViewerContext,
    campaign_id: NulFreeText,
    ad_line_id: NulFreeText,
    date: DateQuery = None,
) -> Response:
    """Render an ad line's page for `date`."""
    page = campaign.load_ad_line_page(service_context, campaign_id, ad_line_id, date)
    return build_html_response(pages.render_ad_line_page(page, date))


@router.get("/campaigns/{campaign_id}/report")
def show_campaign_report(
    service_context: PageViewerContext,
    campaign_id: NulFreeText,
    start_date: StartDateQuery = None,
    end_date: EndDateQuery = None,
) -> Response:
    """Render a campaign's performance report."""
    report = performance.get_campaign_report(service_context, campaign_id, start_date, end_date)
    return build_html_response(pages.render_report_page(report))


@router.post("/campaigns/{campaign_id}/bulk-file", dependencies=[Depends(require_single_file)])
def submit_bulk_file(
    service_context: PageViewerContext,
    campaign_id: NulFreeText,
    file: UploadFile,
    *,
    date: DateQuery = None,
    dry_run: bool = False,
) -> Response:
    """Edit a bulk export like the /v1 route, but render dry runs and errors as pages."""
    edited_export = exports.edit_platform_export(
        Allocator(service_context, date, dry_run), campaign_id, read_upload(file)
    )
    if dry_run:
        return build_html_response(
            pages.render_bulk_edits_page(
                queries.get_campaign(service_context, campaign_id), edited_export.bulk_edits
            )
        )
    return build_download_response(edited_export.to_file())


@router.get("/experiments/{experiment_id}")
def show_experiment(service_context: PageViewerContext, experiment_id: NulFreeText) -> Response:
    """Render an experiment's report."""
    report = evaluation.get_experiment_report(service_context, experiment_id, is_preview=True)
    return build_html_response(pages.render_experiment_page(report))
