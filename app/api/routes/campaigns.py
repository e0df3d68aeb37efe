"""Routes that manage campaigns and their ad lines."""

from typing import Annotated

from fastapi import Response

from app.api import cursors
from app.api.auth import EditorContext, ViewerContext
from app.api.parameters import (
    AttributeFilterQuery,
    CampaignIdPath,
    CursorQuery,
    PageSizeQuery,
    build_path_parameter,
    parse_attribute_filters,
)
from app.api.routing import create_api_router
from app.api.schemas import campaigns as schemas
from app.api.schemas.base import Id, Page, extract_set_fields
from app.api.schemas.campaigns import to_ad_line_schema, to_campaign_schema
from app.services.campaigns import mutations, queries

router = create_api_router("1. Campaigns")


@router.post("/campaigns", status_code=201)
def create_campaign(service_context: EditorContext, campaign: schemas.Campaign) -> schemas.Campaign:
    """Create a campaign with its ad lines."""
    return to_campaign_schema(mutations.create_campaign(service_context, campaign.to_domain()))


@router.get("/campaigns")
def list_campaigns(
    service_context: ViewerContext,
    limit: PageSizeQuery = 100,
    cursor: CursorQuery = None,
    attribute: AttributeFilterQuery = None,
) -> Page[schemas.Campaign]:
    """List campaigns, ordered by id."""
    page = queries.list_campaigns(
        service_context, cursors.decode_id(cursor), limit, parse_attribute_filters(attribute)
    )
    items = list(map(to_campaign_schema, page.items))
    return Page[schemas.Campaign](items=items, next=cursors.encode_cursor(page.last_position))


@router.get("/campaigns/{campaign_id}")
def get_campaign(service_context: ViewerContext, campaign_id: CampaignIdPath) -> schemas.Campaign:
    """Get a campaign's settings and ad lines."""
    return to_campaign_schema(queries.get_campaign(service_context, campaign_id))


@router.patch("/campaigns/{campaign_id}")
def change_campaign(
    service_context: EditorContext, campaign_id: CampaignIdPath, patch: schemas.CampaignPatch
) -> schemas.Campaign:
    """Update the campaign fields that you send.

    Attributes are merged, and a null value removes an attribute. Setting `daily_budget` clears
    `period_budget`, and vice versa.
    """
    return to_campaign_schema(
        mutations.update_campaign(service_context, campaign_id, schemas.parse_campaign_patch(patch))
    )


@router.put(
    "/campaigns/{campaign_id}/ad-lines/{ad_line_id}",
    responses={201: {"model": schemas.AdLine, "description": "The ad line was created."}},
)
def put_ad_line(
    service_context: EditorContext,
    response: Response,
    *,
    campaign_id: CampaignIdPath,
    ad_line_id: Annotated[Id, build_path_parameter("The ad line's id.", "podcasts")],
    settings: schemas.AdLineReplacement,
) -> schemas.AdLine:
    """Create an ad line, or replace all of its settings. Its observations are kept."""
    ad_line, is_created = mutations.upsert_ad_line(
        service_context, campaign_id, settings.to_domain_with_path_id(ad_line_id)
    )
    response.status_code = 201 if is_created else 200
    return to_ad_line_schema(ad_line)


@router.patch("/campaigns/{campaign_id}/ad-lines/{ad_line_id}")
def change_ad_line(
    service_context: EditorContext,
    campaign_id: CampaignIdPath,
    ad_line_id: Annotated[Id, build_path_parameter("The ad line's id.", "video")],
    patch: schemas.AdLinePatch,
) -> schemas.AdLine:
    """Update the ad line fields that you send. `"paused": false` also clears `platform_status`."""
    return to_ad_line_schema(
        mutations.update_ad_line(
            service_context, campaign_id, ad_line_id, extract_set_fields(patch)
        )
    )


@router.delete("/campaigns/{campaign_id}/ad-lines/{ad_line_id}", status_code=204)
def delete_ad_line(
    service_context: EditorContext,
    campaign_id: CampaignIdPath,
    ad_line_id: Annotated[Id, build_path_parameter("The ad line's id.", "podcasts")],
) -> None:
    """Permanently delete an ad line and its observations.

    Importing a report that contains the ad line creates it again.
    """
    mutations.delete_ad_line(service_context, campaign_id, ad_line_id)
