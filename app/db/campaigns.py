"""Read queries for campaigns and their ad lines."""

import datetime as dt
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Date,
    Select,
    Text,
    any_,
    bindparam,
    cast,
    func,
    literal,
    literal_column,
    select,
)
from sqlalchemy.dialects.postgresql import JSONB

from app.db.expressions import (
    bind_lookup_array,
    get_dataclass_columns,
    select_ad_line_count,
    select_latest_observation_date,
)
from app.db.tables import ad_lines, campaigns
from app.domain.access import ADVERTISER_ATTRIBUTE
from app.domain.campaign import AdLine, Campaign, get_local_tomorrow
from app.domain.objective import ObjectiveName
from app.domain.observations import CampaignActivity


def is_visible_to(advertiser: str | None) -> ColumnElement[bool]:
    """Return the SQL condition that a campaign belongs to `advertiser`; None matches all.

    The value is bound as the parameter "advertiser", so it can be overridden at execution.
    """
    requested_advertiser = cast(bindparam("advertiser", advertiser, Text), Text)
    campaign_advertiser = campaigns.c.attributes.op("->>", return_type=Text)(
        literal_column(f"'{ADVERTISER_ATTRIBUTE}'")
    )
    return requested_advertiser.is_(None) | (campaign_advertiser == requested_advertiser)


_SELECT_CAMPAIGNS = (
    select(*get_dataclass_columns(Campaign, campaigns, exclude=["ad_lines"]))
    .where(campaigns.c.id == any_(bind_lookup_array("campaign_ids", Text)), is_visible_to(None))
    .order_by(campaigns.c.id)
)
_SELECT_CAMPAIGNS_FOR_UPDATE = _SELECT_CAMPAIGNS.with_for_update()
_SELECT_AD_LINES = (
    select(ad_lines.c.campaign_key, *get_dataclass_columns(AdLine, ad_lines))
    .where(ad_lines.c.campaign_key == any_(bind_lookup_array("campaign_keys", BigInteger)))
    .order_by(ad_lines.c.key)
)


@dataclass(frozen=True)
class CampaignFilter:
    """Criteria that select a page of campaigns, ordered by id."""

    advertiser: str | None
    after_id: str = ""
    limit: int | None = None
    attributes: Sequence[tuple[str, str]] = ()
    include_just_ended: bool = False  # also treat those that ended the day before as running


def load_campaigns(
    connection: Connection, campaign_ids: Sequence[str], advertiser: str | None
) -> list[Campaign]:
    """Return the campaigns in `campaign_ids` that are visible to `advertiser`, ordered by id."""
    return _load_with_ad_lines(connection, _SELECT_CAMPAIGNS, campaign_ids, advertiser)


def lock_campaigns(
    connection: Connection, campaign_ids: Sequence[str], advertiser: str | None
) -> list[Campaign]:
    """Load campaigns like `load_campaigns`, and lock their rows in id order to avoid deadlock."""
    return _load_with_ad_lines(connection, _SELECT_CAMPAIGNS_FOR_UPDATE, campaign_ids, advertiser)


def list_campaign_ids(connection: Connection, campaign_filter: CampaignFilter) -> list[str]:
    """Return the ids of the campaigns that match `campaign_filter`, in order."""
    return list(connection.scalars(_select_campaign_ids(campaign_filter)))


def count_ad_lines_by_running_campaign(
    connection: Connection, campaign_filter: CampaignFilter, date: dt.date | None, now: dt.datetime
) -> dict[str, int]:
    """Return the ad line count of each matching campaign that runs on `date`, by campaign id.

    If `date` is None, tomorrow in each campaign's time zone is used.
    """
    target_date = literal(date) if date else build_local_tomorrow_expression(connection, now)
    is_running = (
        is_running_or_just_ended(target_date)
        if campaign_filter.include_just_ended
        else is_running_on(target_date)
    )
    query = (
        _select_campaign_ids(campaign_filter)
        .add_columns(select_ad_line_count(campaigns.c.key))
        .where(is_running)
    )
    return {campaign_id: ad_line_count for campaign_id, ad_line_count in connection.execute(query)}


def build_local_tomorrow_expression(
    connection: Connection, now: dt.datetime
) -> ColumnElement[dt.date]:
    """Return an SQL expression for tomorrow's date in each campaign's time zone.

    The dates are computed in Python, because Postgres may have a different time zone database.
    """
    time_zones = connection.scalars(select(campaigns.c.timezone).distinct())
    tomorrow_by_time_zone = literal(
        {time_zone: get_local_tomorrow(time_zone, now) for time_zone in time_zones}, JSONB
    )
    return cast(tomorrow_by_time_zone.op("->>")(campaigns.c.timezone), Date)


def is_running_on(date: ColumnElement[dt.date]) -> ColumnElement[bool]:
    """Return the SQL condition that `date` is within a campaign's start and end dates."""
    has_started = campaigns.c.start_date.is_(None) | (campaigns.c.start_date <= date)
    return has_started & (campaigns.c.end_date.is_(None) | (date <= campaigns.c.end_date))


def is_running_or_just_ended(date: ColumnElement[dt.date]) -> ColumnElement[bool]:
    """Return the SQL condition that a campaign runs on `date` or on the day before."""
    return is_running_on(date) | is_running_on(date - 1)


def has_campaign_with_observations(connection: Connection, objective: ObjectiveName) -> bool:
    """Return whether any campaign of `objective` has an observation."""
    has_observations = select_latest_observation_date(campaigns.c.key).is_not(None)
    query = select(campaigns.c.key).where(campaigns.c.objective == objective, has_observations)
    return connection.scalar(query.limit(1)) is not None


def has_more_ad_lines_than(connection: Connection, count: int) -> bool:
    """Return whether the total number of stored ad lines exceeds `count`."""
    return connection.scalar(select(ad_lines.c.key).offset(count).limit(1)) is not None


def load_campaign_activity(
    connection: Connection, objective: ObjectiveName
) -> dict[str, CampaignActivity]:
    """Return the activity of each campaign of `objective` that has observations, by id."""
    query = select(
        campaigns.c.id,
        select_ad_line_count(campaigns.c.key),
        select_latest_observation_date(campaigns.c.key),
    )
    rows = connection.execute(query.where(campaigns.c.objective == objective))
    return {
        campaign_id: CampaignActivity(ad_line_count, latest_date.toordinal())
        for campaign_id, ad_line_count, latest_date in rows
        if latest_date
    }


def compute_change_fingerprint(connection: Connection, objective: ObjectiveName) -> str:
    """Return a string that changes when a campaign of `objective` is added, changed or deleted."""
    aggregates = (func.count(), func.sum(campaigns.c.key), func.sum(campaigns.c.change_count))
    query = select(func.concat_ws("/", *aggregates)).where(campaigns.c.objective == objective)
    return str(connection.scalar(query))


def _load_with_ad_lines(
    connection: Connection,
    query: Select[*tuple[object, ...]],
    campaign_ids: Sequence[str],
    advertiser: str | None,
) -> list[Campaign]:
    """Run the campaign `query`, then load the ad lines.

    The ad lines need a separate statement to see what the previous lock holder wrote.
    """
    campaign_rows = (
        connection.execute(query, {"campaign_ids": list(campaign_ids), "advertiser": advertiser})
        .mappings()
        .all()
    )
    ad_lines_by_key = defaultdict(list)
    campaign_keys = [row["key"] for row in campaign_rows]
    for campaign_key, *ad_line_values in connection.execute(
        _SELECT_AD_LINES, {"campaign_keys": campaign_keys}
    ).all():
        ad_lines_by_key[campaign_key].append(AdLine(*ad_line_values))
    return [Campaign(**row, ad_lines=tuple(ad_lines_by_key[row["key"]])) for row in campaign_rows]


def _select_campaign_ids(campaign_filter: CampaignFilter) -> Select[str]:
    attribute_conditions = [
        campaigns.c.attributes[name].astext == value for name, value in campaign_filter.attributes
    ]
    query = select(campaigns.c.id).where(
        campaigns.c.id > campaign_filter.after_id,
        is_visible_to(campaign_filter.advertiser),
        *attribute_conditions,
    )
    return query.order_by(campaigns.c.id).limit(campaign_filter.limit)
