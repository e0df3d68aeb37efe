"""Small reads and aggregates of observations. For large reads, see `bulk_observations`."""

import datetime as dt
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sqlalchemy import BigInteger, ColumnElement, Connection, and_, any_, func, select, tuple_

from app.db.expressions import (
    CAMPAIGN_DATES,
    bind_lookup_array,
    build_campaign_date_parameters,
    build_keyset_tuple,
    matches_any,
    select_latest_observation_date,
)
from app.db.tables import campaigns, observations, restatements
from app.domain.goals import DateRange
from app.domain.observations import AdLineSums, DailyTotals
from app.domain.restatements import RESTATEMENT_DTYPE, RestatementArray

_SELECT_RESTATEMENTS = select(restatements.c.sums).where(
    restatements.c.ad_line_key == any_(bind_lookup_array("ad_line_keys", BigInteger))
)


@dataclass(frozen=True)
class ObservationSelection:
    """A campaign's observations in an inclusive date range, optionally for one ad line."""

    campaign_key: int
    ad_line_key: int | None
    start_date: dt.date
    end_date: dt.date

    @property
    def where_clause(self) -> ColumnElement[bool]:
        conditions = [
            observations.c.campaign_key == self.campaign_key,
            observations.c.date.between(self.start_date, self.end_date),
        ]
        if self.ad_line_key is not None:
            conditions.append(observations.c.ad_line_key == self.ad_line_key)
        return and_(*conditions)


class ObservationRow(NamedTuple):
    """One stored observation."""

    date: dt.date
    ad_line_key: int
    reward: float
    spend: float
    budget: float | None
    clicks: float | None
    provisional: bool


class ObservedDateRange(NamedTuple):
    """The first and last dates with observations, and the number of such dates."""

    first_date: dt.date | None
    last_date: dt.date | None
    observed_day_count: int


_SELECT_OBSERVATIONS = select(*observations.c[ObservationRow._fields])


def list_observations(
    connection: Connection,
    selection: ObservationSelection,
    after: tuple[dt.date, int] | None,
    limit: int,
) -> list[ObservationRow]:
    """Return up to `limit` rows that follow `after`, ordered by (date, ad line key)."""
    sort_columns = (observations.c.date, observations.c.ad_line_key)
    query = _SELECT_OBSERVATIONS.where(selection.where_clause)
    if after:
        query = query.where(tuple_(*sort_columns) > build_keyset_tuple(*after))
    return [
        ObservationRow(*row)
        for row in connection.execute(query.order_by(*sort_columns).limit(limit))
    ]


def load_observations_on_dates(
    connection: Connection, campaign_dates: Collection[tuple[int, dt.date]]
) -> list[ObservationRow]:
    """Return the observations for the given (campaign key, date) pairs."""
    query = _SELECT_OBSERVATIONS.where(
        observations.c.campaign_key == CAMPAIGN_DATES.c.key,
        observations.c.date == CAMPAIGN_DATES.c.date,
    )
    return [
        ObservationRow(*row)
        for row in connection.execute(query, build_campaign_date_parameters(campaign_dates))
    ]


def find_latest_observation_dates(
    connection: Connection, campaign_keys: Sequence[int]
) -> dict[int, dt.date]:
    """Return the latest observation date of each campaign that has one, by campaign key."""
    query = select(campaigns.c.key, select_latest_observation_date(campaigns.c.key))
    rows = connection.execute(query.where(matches_any(campaigns.c.key, campaign_keys)))
    return {key: date for key, date in rows if date}


def find_latest_spend_dates(
    connection: Connection, campaign_keys: Sequence[int]
) -> dict[int, dt.date]:
    """Return the latest date with spend of each campaign that has spent, by campaign key."""
    conditions = (observations.c.campaign_key == campaigns.c.key, observations.c.spend > 0)
    latest_spend_date = select(func.max(observations.c.date)).where(*conditions).scalar_subquery()
    query = select(campaigns.c.key, latest_spend_date).where(
        matches_any(campaigns.c.key, campaign_keys)
    )
    return {key: date for key, date in connection.execute(query) if date}


def load_restatements(connection: Connection, ad_line_keys: Sequence[int]) -> RestatementArray:
    """Return the stored restatement sums of `ad_line_keys` as one array."""
    packed_sums = (
        connection.scalars(_SELECT_RESTATEMENTS, {"ad_line_keys": list(ad_line_keys)})
        if ad_line_keys
        else ()
    )
    return np.frombuffer(b"".join(packed_sums), RESTATEMENT_DTYPE)


def find_campaigns_with_observations(
    connection: Connection, campaign_keys: Sequence[int], since: dt.date = dt.date.min
) -> list[int]:
    """Return those `campaign_keys` with an observation on or after `since`, in id order."""
    query = select(campaigns.c.key).where(
        matches_any(campaigns.c.key, campaign_keys),
        select_latest_observation_date(campaigns.c.key) >= since,
    )
    return list(connection.scalars(query.order_by(campaigns.c.id)))


def load_daily_totals(
    connection: Connection, campaign_keys: Sequence[int], date_range: DateRange
) -> DailyTotals:
    """Return total reward and spend, with one row per campaign key and one column per day.

    A day is NaN if it has no observations or any provisional one.
    """
    daily_sums = (
        select(
            observations.c.campaign_key,
            (observations.c.date - date_range.first_date).label("day_index"),
            func.sum(observations.c.reward).label("reward"),
            func.sum(observations.c.spend).label("spend"),
        )
        .where(
            matches_any(observations.c.campaign_key, campaign_keys),
            observations.c.date.between(*date_range),
        )
        .group_by(observations.c.campaign_key, observations.c.date)
        .having(~func.bool_or(observations.c.provisional))
        .subquery()
    )
    columns = map(func.array_agg, daily_sums.c["day_index", "reward", "spend"])
    query = select(daily_sums.c.campaign_key, *columns).group_by(daily_sums.c.campaign_key)
    reward, spend = np.full((2, len(campaign_keys), date_range.day_count), np.nan)
    row_by_key = {key: row for row, key in enumerate(campaign_keys)}
    for key, day_indices, rewards, spends in connection.execute(query):
        reward[row_by_key[key], day_indices], spend[row_by_key[key], day_indices] = rewards, spends
    return DailyTotals(date_range.first_date, reward, spend)


def find_observed_date_range(
    connection: Connection, selection: ObservationSelection
) -> ObservedDateRange:
    """Return the range of dates in `selection` that have observations."""
    date = observations.c.date
    query = select(func.min(date), func.max(date), func.count(date.distinct()))
    return ObservedDateRange(*connection.execute(query.where(selection.where_clause)).one())


def sum_by_ad_line(
    connection: Connection, selection: ObservationSelection
) -> dict[int, AdLineSums]:
    """Return the total spend, reward and day count in `selection`, by ad line key."""
    aggregates = (func.sum(observations.c.spend), func.sum(observations.c.reward), func.count())
    query = select(observations.c.ad_line_key, *aggregates).where(selection.where_clause)
    rows = connection.execute(query.group_by(observations.c.ad_line_key))
    return {key: AdLineSums(*totals) for key, *totals in rows}


def list_latest_observations(
    connection: Connection, selection: ObservationSelection, limit: int
) -> list[ObservationRow]:
    """Return the latest `limit` rows of `selection`, newest first."""
    query = _SELECT_OBSERVATIONS.where(selection.where_clause)
    rows = connection.execute(query.order_by(observations.c.date.desc()).limit(limit))
    return [ObservationRow(*row) for row in rows]
