"""Reward forecasts and response curves for one campaign. Nothing is stored."""

import datetime as dt
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection

from app.domain.campaign_records import CampaignRecords
from app.domain.forecast import Forecast, ResponseCurves
from app.recommendation import forecasts
from app.recommendation.allocation_request import AllocationRequest
from app.recommendation.allocations import compute_allocations
from app.services.campaigns import queries
from app.services.context import ServiceContext
from app.services.model_inputs import load_allocation_inputs
from app.services.models.versions import ServingModel, load_serving_model


class CampaignInputs(NamedTuple):
    """The inputs to inference for one campaign and date."""

    request: AllocationRequest
    records: CampaignRecords
    model: ServingModel


def load_campaign_inputs(
    context: ServiceContext, connection: Connection, campaign_id: str, date: dt.date | None
) -> CampaignInputs:
    """Return the campaign's inputs for `date`, which defaults to tomorrow in its time zone."""
    campaign = queries.load_campaign(context, connection, campaign_id)
    date_by_campaign = {campaign.key: date or campaign.get_tomorrow(context.now())}
    [request], records = load_allocation_inputs(connection, [campaign], date_by_campaign)
    return CampaignInputs(
        request, records, load_serving_model(context, connection, campaign.objective)
    )


def forecast_rewards(
    context: ServiceContext, campaign_id: str, date: dt.date | None, budgets: Mapping[str, float]
) -> Forecast:
    """Return the expected rewards on `date` at `budgets`, which is keyed by ad line id."""
    with context.database.begin_snapshot() as connection:
        request, records, model = load_campaign_inputs(context, connection, campaign_id, date)
    return forecasts.compute_forecast(request, records, model, budgets)


def compute_response_curves(
    context: ServiceContext, campaign_id: str, date: dt.date | None
) -> ResponseCurves:
    """Return the ad lines' response curves and the campaign's budget scenarios for `date`."""
    with context.database.begin_snapshot() as connection:
        request, records, model = load_campaign_inputs(context, connection, campaign_id, date)
    recommendations = compute_allocations([request], records, model)
    return forecasts.compute_response_curves(
        recommendations.context, recommendations.allocations[0]
    )
