"""Routes that delete a campaign or its observations."""

from typing import Annotated

from fastapi import Query

from app.api.auth import EditorContext
from app.api.parameters import CampaignIdPath, EndDateQuery, StartDateQuery, build_openapi_examples
from app.api.routing import create_api_router
from app.api.schemas.base import Id
from app.api.schemas.observations import Deleted
from app.services.campaigns import mutations
from app.services.observations import selection

router = create_api_router("9. Removing")

AdLineFilterQuery = Annotated[
    Id | None,
    Query(
        description="Only delete this ad line's observations.",
        openapi_examples=build_openapi_examples("video"),
    ),
]
DeleteAllQuery = Annotated[
    bool,
    Query(alias="all", description="Must be true to delete all of the campaign's observations."),
]


@router.delete("/campaigns/{campaign_id}/rewards")
def delete_rewards(
    service_context: EditorContext,
    campaign_id: CampaignIdPath,
    *,
    ad_line_id: AdLineFilterQuery = None,
    start_date: StartDateQuery = None,
    end_date: EndDateQuery = None,
    delete_all: DeleteAllQuery = False,
) -> Deleted:
    """Delete a campaign's stored observations for an ad line, a date range, or both."""
    observation_filter = selection.ObservationFilter(campaign_id, ad_line_id, start_date, end_date)
    return Deleted(
        deleted=selection.delete_observations(
            service_context, observation_filter, allow_delete_all=delete_all
        )
    )


@router.delete("/campaigns/{campaign_id}", status_code=204)
def delete_campaign(service_context: EditorContext, campaign_id: CampaignIdPath) -> None:
    """Permanently delete a campaign with its observations and allocations."""
    mutations.delete_campaign(service_context, campaign_id)
