"""Routes that manage a campaign's events: exclusions and promotions."""

from typing import Annotated

from app.api.auth import EditorContext, ViewerContext
from app.api.parameters import CampaignIdPath, build_path_parameter
from app.api.routing import create_api_router
from app.api.schemas.base import Id, Page
from app.api.schemas.goals import Event, to_event_schema
from app.services.campaigns import events, queries

router = create_api_router("1. Campaigns")

EventIdPath = Annotated[Id, build_path_parameter("The event's id.", "black-friday")]


@router.post("/campaigns/{campaign_id}/events", status_code=201)
def create_event(
    service_context: EditorContext, campaign_id: CampaignIdPath, event: Event
) -> Event:
    """Declare a promotion, or dates that the model must not learn from. Past dates are allowed."""
    return to_event_schema(events.create_event(service_context, campaign_id, event.to_domain()))


@router.get("/campaigns/{campaign_id}/events")
def list_events(service_context: ViewerContext, campaign_id: CampaignIdPath) -> Page[Event]:
    """List a campaign's events on a single page, ordered by start date."""
    campaign_events = queries.get_campaign(service_context, campaign_id).events
    return Page[Event](items=list(map(to_event_schema, campaign_events)), next=None)


@router.get("/campaigns/{campaign_id}/events/{event_id}")
def get_event(
    service_context: ViewerContext, campaign_id: CampaignIdPath, event_id: EventIdPath
) -> Event:
    """Get one of a campaign's events."""
    return to_event_schema(events.get_event(service_context, campaign_id, event_id))


@router.delete("/campaigns/{campaign_id}/events/{event_id}", status_code=204)
def delete_event(
    service_context: EditorContext, campaign_id: CampaignIdPath, event_id: EventIdPath
) -> None:
    """Delete an event. Its dates are treated as ordinary days again."""
    events.delete_event(service_context, campaign_id, event_id)
