"""Creating, reading and deleting a campaign's events: exclusions and promotions."""

from app.domain import input_limits
from app.domain.campaign import Campaign
from app.domain.campaign_validation import validate_campaign
from app.domain.errors import ConflictError, InvalidInputError, NotFoundError
from app.domain.events import Event
from app.services.campaigns import queries
from app.services.campaigns.queries import require_campaign
from app.services.context import ServiceContext
from app.services.unit_of_work import open_unit_of_work


def create_event(context: ServiceContext, campaign_id: str, event: Event) -> Event:
    """Add `event` to the campaign and return it, or raise ConflictError if its id is taken."""
    with open_unit_of_work(context) as unit_of_work:
        before = require_campaign(unit_of_work.lock_campaigns([campaign_id]), campaign_id)
        if any(other.id == event.id for other in before.events):
            raise ConflictError(
                f"Event {event.id!r} exists already. DELETE it, or choose another id.", "id"
            )
        if len(before.events) >= input_limits.MAX_EVENTS:
            raise InvalidInputError(
                f"A campaign can have at most {input_limits.MAX_EVENTS} events. DELETE an old one."
            )
        after = before.with_events([*before.events, event])
        validate_campaign(after)
        unit_of_work.save_settings(after)
        unit_of_work.record_campaign_change("change", before, after)
    return event


def get_event(context: ServiceContext, campaign_id: str, event_id: str) -> Event:
    """Return the event, or raise NotFoundError if it or its campaign does not exist."""
    return _require_event(queries.get_campaign(context, campaign_id), event_id)


def delete_event(context: ServiceContext, campaign_id: str, event_id: str) -> None:
    """Delete the event, or raise NotFoundError if it or its campaign does not exist."""
    with open_unit_of_work(context) as unit_of_work:
        before = require_campaign(unit_of_work.lock_campaigns([campaign_id]), campaign_id)
        event = _require_event(before, event_id)
        after = before.with_events(other for other in before.events if other != event)
        unit_of_work.save_settings(after)
        unit_of_work.record_campaign_change("change", before, after)


def _require_event(campaign: Campaign, event_id: str) -> Event:
    for event in campaign.events:
        if event.id == event_id:
            return event
    message = f"Campaign {campaign.id!r} has no event {event_id!r}. Its /events lists them."
    raise NotFoundError(message, "event_id")
