"""Routes for response curves, forecasts, past allocations and performance reports."""

from fastapi import Response

from app.api import cursors
from app.api.auth import ViewerContext
from app.api.parameters import (
    CampaignIdPath,
    CursorQuery,
    DateQuery,
    EndDateQuery,
    PageSizeQuery,
    StartDateQuery,
)
from app.api.responses import build_json_response, build_paginated_response
from app.api.routing import create_api_router
from app.api.schemas.allocations import ForecastRequest
from app.api.schemas.base import Page
from app.domain.allocation import ServedAllocation
from app.domain.forecast import Forecast, ResponseCurves
from app.domain.performance import CampaignReport
from app.services.allocations import forecasts, revisions
from app.services.observations import performance

router = create_api_router("4. Explanations")


@router.get("/campaigns/{campaign_id}/response-curves", response_model=ResponseCurves)
def get_response_curves(
    service_context: ViewerContext, campaign_id: CampaignIdPath, date: DateQuery = None
) -> Response:
    """Get each ad line's expected reward by budget, and the campaign's at other daily budgets."""
    return build_json_response(
        forecasts.compute_response_curves(service_context, campaign_id, date)
    )


@router.post("/campaigns/{campaign_id}/forecast", response_model=Forecast)
def forecast(
    service_context: ViewerContext, campaign_id: CampaignIdPath, forecast_request: ForecastRequest
) -> Response:
    """Forecast the outcome of the ad line budgets that you send. Nothing is stored."""
    return build_json_response(
        forecasts.forecast_rewards(
            service_context, campaign_id, forecast_request.date, forecast_request.budgets
        )
    )


@router.get("/campaigns/{campaign_id}/allocations", response_model=Page[ServedAllocation])
def list_served_allocations(
    service_context: ViewerContext,
    campaign_id: CampaignIdPath,
    limit: PageSizeQuery = 100,
    cursor: CursorQuery = None,
) -> Response:
    """List every allocation revision that was served for a campaign, newest first."""
    before = cursors.decode_date_and_number(cursor)
    return build_paginated_response(
        revisions.list_served_allocations(service_context, campaign_id, before, limit)
    )


@router.get("/campaigns/{campaign_id}/report", response_model=CampaignReport)
def get_report(
    service_context: ViewerContext,
    campaign_id: CampaignIdPath,
    start_date: StartDateQuery = None,
    end_date: EndDateQuery = None,
) -> Response:
    """Get a client report: spend, reward, adherence to the recommendations, and estimated gain.

    By default it covers the four weeks up to the latest observation.
    """
    return build_json_response(
        performance.get_campaign_report(service_context, campaign_id, start_date, end_date)
    )
