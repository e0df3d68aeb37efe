"""Looking up campaigns and ad lines."""

from collections.abc import Sequence

from sqlalchemy import Connection

from app.db import campaigns
from app.db.campaigns import CampaignFilter
from app.domain.campaign import AdLine, Campaign
from app.domain.errors import NotFoundError
from app.services.context import ServiceContext
from app.services.pagination import ItemPage, find_last_position


def build_campaign_not_found_error(campaign_id: str) -> NotFoundError:
    """Return the error for a campaign that does not exist or is hidden from the caller."""
    message = f"There is no campaign {campaign_id!r}. GET /v1/campaigns lists them."
    return NotFoundError(message, "campaign_id")


def require_campaign(matches: Sequence[Campaign], campaign_id: str) -> Campaign:
    """Return the first of `matches`, or raise NotFoundError for `campaign_id` if it is empty."""
    if not matches:
        raise build_campaign_not_found_error(campaign_id)
    return matches[0]


def require_ad_line(campaign: Campaign, ad_line_id: str) -> AdLine:
    """Return the ad line of `campaign` with `ad_line_id`, or raise NotFoundError."""
    if ad_line_id not in campaign.ad_lines_by_id:
        message = f"Campaign {campaign.id!r} has no ad line {ad_line_id!r}. PUT adds one."
        raise NotFoundError(message, "ad_line_id")
    return campaign.ad_lines_by_id[ad_line_id]


def load_campaign(context: ServiceContext, connection: Connection, campaign_id: str) -> Campaign:
    """Return the campaign, or raise NotFoundError if it is unknown or another advertiser's."""
    return require_campaign(
        campaigns.load_campaigns(connection, [campaign_id], context.advertiser), campaign_id
    )


def get_campaign(context: ServiceContext, campaign_id: str) -> Campaign:
    """Return the campaign as `load_campaign` does, using a new snapshot transaction."""
    with context.database.begin_snapshot() as connection:
        return load_campaign(context, connection, campaign_id)


def list_campaigns(
    context: ServiceContext, after: str, limit: int, attributes: Sequence[tuple[str, str]]
) -> ItemPage[Campaign]:
    """Return a page of the campaigns that match `attributes` and whose ids follow `after`."""
    with context.database.begin_snapshot() as connection:
        campaign_ids = campaigns.list_campaign_ids(
            connection, CampaignFilter(context.advertiser, after, limit + 1, attributes)
        )
        items = campaigns.load_campaigns(connection, campaign_ids[:limit], context.advertiser)
    return ItemPage(items, find_last_position(campaign_ids, limit, str))
