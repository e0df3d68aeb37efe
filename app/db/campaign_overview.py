"""Queries that summarize all campaigns, for the campaign list page and for monitoring."""

import datetime as dt
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from sqlalchemy import CTE, ColumnElement, Connection, case, exists, func, select, true

from app.db.campaigns import (
    build_local_tomorrow_expression,
    is_running_on,
    is_running_or_just_ended,
    is_visible_to,
)
from app.db.expressions import (
    get_dataclass_columns,
    matches_any,
    select_ad_line_count,
    select_latest_observation_date,
)
from app.db.status_summaries import CAMPAIGNS_WITH_SUMMARIES, is_summary_current
from app.db.tables import ad_lines, campaign_status_summaries, campaigns
from app.domain.goals import PeriodBudget
from app.domain.observations import MAX_FRESH_AGE_DAYS
from app.domain.search import build_search_pattern
from app.domain.status_summary import CampaignStatusSummary, IssueType


class CampaignSortKey(NamedTuple):
    """The values that determine a campaign's rank in the campaign list."""

    id: str
    is_running: bool
    is_stale: bool
    latest_observation_date: dt.date | None
    issue_type: IssueType | None
    affected_budget_usd: float
    outdated_ad_line_count: int | None  # None if its status summary is current or not needed


@dataclass(frozen=True)
class CampaignDetails:
    """The values shown in a campaign's row of the campaign list."""

    id: str
    name: str | None
    objective: str
    daily_budget: Decimal | None
    period_budget: PeriodBudget | None
    currency: str
    ad_line_count: int
    status_summary: CampaignStatusSummary | None


class AdLineSearchHit(NamedTuple):
    """An ad line whose id or name matches a search."""

    id: str
    name: str | None


def _build_campaign_states_cte(
    tomorrow: ColumnElement[dt.date], condition: ColumnElement[bool]
) -> CTE:
    """Return a CTE with the state of each campaign that meets `condition`."""
    status = ad_lines.c.platform_status
    is_fundable = ~ad_lines.c.paused & (status.is_(None) | (status == "paused_as_advised"))
    has_fundable_ad_line = exists().where(ad_lines.c.campaign_key == campaigns.c.key, is_fundable)
    runs_tomorrow = is_running_on(tomorrow)
    query = select(
        campaigns.c.id,
        (is_running_or_just_ended(tomorrow) & has_fundable_ad_line).label("is_running"),
        select_latest_observation_date(campaigns.c.key).label("latest_observation_date"),
        (tomorrow - 1).label("today"),
        case(
            (runs_tomorrow, campaign_status_summaries.c.status_summary["issue_type"].as_string())
        ).label("issue_type"),
        func.coalesce(
            case(
                (
                    runs_tomorrow,
                    campaign_status_summaries.c.status_summary["affected_budget_usd"].as_float(),
                )
            ),
            0,
        ).label("affected_budget_usd"),
        case(
            (runs_tomorrow & ~is_summary_current(tomorrow), select_ad_line_count(campaigns.c.key))
        ).label("outdated_ad_line_count"),
    )
    # Without MATERIALIZED, each use of a column would repeat its subquery.
    return (
        query.select_from(CAMPAIGNS_WITH_SUMMARIES)
        .where(condition)
        .cte()
        .prefix_with("MATERIALIZED")
    )


def _is_stale(states: CTE) -> ColumnElement[bool]:
    """Return the SQL condition that a campaign is running but has no recent observations."""
    latest_date = states.c.latest_observation_date
    return states.c.is_running & (
        latest_date.is_(None) | (latest_date <= states.c.today - MAX_FRESH_AGE_DAYS)
    )


def _matches_search(table: Any, search: str) -> ColumnElement[bool]:
    return func.concat(table.c.id, " ", table.c.name).regexp_match(build_search_pattern(search))


def list_campaign_sort_keys(
    connection: Connection, advertiser: str | None, now: dt.datetime, search: str
) -> list[CampaignSortKey]:
    """Return the sort key of each visible campaign that matches `search`.

    A campaign matches by its own id or name, or by those of any of its ad lines.
    """
    condition = is_visible_to(advertiser)
    if search:
        keys_matched_by_ad_line = select(ad_lines.c.campaign_key).where(
            _matches_search(ad_lines, search)
        )
        condition &= _matches_search(campaigns, search) | campaigns.c.key.in_(
            keys_matched_by_ad_line
        )
    states = _build_campaign_states_cte(build_local_tomorrow_expression(connection, now), condition)
    other_columns = states.c[
        "latest_observation_date", "issue_type", "affected_budget_usd", "outdated_ad_line_count"
    ]
    query = select(states.c.id, states.c.is_running, _is_stale(states), *other_columns)
    return list(map(CampaignSortKey._make, connection.execute(query).all()))


def load_campaign_details(
    connection: Connection, campaign_ids: Sequence[str], now: dt.datetime
) -> dict[str, CampaignDetails]:
    """Return details by campaign id. Only campaigns that run tomorrow have a status summary."""
    campaign_columns = get_dataclass_columns(
        CampaignDetails, campaigns, exclude=["ad_line_count", "status_summary"]
    )
    runs_tomorrow = is_running_on(build_local_tomorrow_expression(connection, now))
    campaigns_with_summaries = campaigns.outerjoin(
        campaign_status_summaries,
        (campaign_status_summaries.c.campaign_key == campaigns.c.key) & runs_tomorrow,
    )
    query = select(
        *campaign_columns,
        select_ad_line_count(campaigns.c.key).label("ad_line_count"),
        campaign_status_summaries.c.status_summary,
    )
    rows = connection.execute(
        query.select_from(campaigns_with_summaries).where(matches_any(campaigns.c.id, campaign_ids))
    )
    return {row["id"]: CampaignDetails(**row) for row in rows.mappings()}


def search_ad_lines(
    connection: Connection, campaign_ids: Sequence[str], search: str
) -> dict[str, list[AdLineSearchHit]]:
    """Return the ad lines whose id or name matches `search`, by campaign id."""
    query = (
        select(campaigns.c.id, ad_lines.c.id, ad_lines.c.name)
        .join_from(campaigns, ad_lines)
        .where(matches_any(campaigns.c.id, campaign_ids), _matches_search(ad_lines, search))
        .order_by(ad_lines.c.id)
    )
    hits_by_campaign_id = defaultdict(list)
    for campaign_id, ad_line_id, name in connection.execute(query):
        hits_by_campaign_id[campaign_id].append(AdLineSearchHit(ad_line_id, name))
    return hits_by_campaign_id


def count_stale_campaigns(connection: Connection, now: dt.datetime) -> int:
    """Return the number of running campaigns without recent observations."""
    states = _build_campaign_states_cte(build_local_tomorrow_expression(connection, now), true())
    query = select(func.count()).select_from(states).where(_is_stale(states))
    return connection.execute(query).scalar_one()
