"""SQL expressions and statement builders shared by several query modules."""

import datetime as dt
from collections.abc import Collection, Iterable
from dataclasses import fields
from typing import Any

from sqlalchemy import (
    BigInteger,
    BindParameter,
    Cast,
    Column,
    ColumnElement,
    Date,
    ScalarSelect,
    Table,
    Text,
    Tuple,
    any_,
    bindparam,
    cast,
    func,
    literal,
    literal_column,
    select,
    tuple_,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, Insert, insert

from app.db.tables import ad_lines, observations


def get_dataclass_columns(
    dataclass_type: type[Any], table: Table, exclude: Collection[str] = ()
) -> list[Column[Any]]:
    """Return the columns of `table` that match the fields of `dataclass_type`, in field order."""
    return [table.c[field.name] for field in fields(dataclass_type) if field.name not in exclude]


def bind_array(name: str, item_type: Any) -> BindParameter[Any]:
    """Return an array parameter, so that the SQL text is the same for any number of values."""
    return bindparam(name, type_=ARRAY(item_type))


def bind_lookup_array(name: str, item_type: Any) -> Cast[Any]:
    """Return an array parameter of values to look up in an index.

    The subquery hides the array's length from the planner, so Postgres reuses one plan instead of
    planning each request.
    """
    return cast(select(bind_array(name, item_type)).scalar_subquery(), ARRAY(item_type))


def matches_any(column: ColumnElement[Any], values: Iterable[Any]) -> ColumnElement[bool]:
    """Return the SQL condition `column = ANY(values)`, with `values` bound as one array."""
    return column == any_(bindparam(None, list(values), type_=ARRAY(column.type)))


def build_json_insert(table: Table, column_names: list[str]) -> Insert:
    """Return an INSERT that reads its rows from one JSON parameter, "rows".

    This is much faster than binding a parameter for each value.
    """
    rows = func.jsonb_populate_recordset(
        literal_column(f"NULL::{table.name}"), cast(bindparam("rows", type_=Text), JSONB)
    )
    return insert(table).from_select(column_names, select(rows.table_valued(*column_names)))


def build_keyset_tuple(date: dt.date, number: int) -> Tuple:
    """Return the SQL tuple (`date`, `number`) to compare against in keyset pagination."""
    return tuple_(literal(date), literal(number, BigInteger))


# A derived table of (campaign key, date) rows. Bind it with `build_campaign_date_parameters`.
CAMPAIGN_DATES = (
    func.unnest(bind_lookup_array("campaign_keys", BigInteger), bind_lookup_array("dates", Date))
    .table_valued(Column("key", BigInteger), Column("date", Date))
    .render_derived("campaign_dates")
)


def build_campaign_date_parameters(
    campaign_dates: Collection[tuple[int, dt.date]],
) -> dict[str, list[Any]]:
    """Return the parameters that fill CAMPAIGN_DATES with (campaign key, date) pairs."""
    return {
        "campaign_keys": [key for key, _ in campaign_dates],
        "dates": [date for _, date in campaign_dates],
    }


def select_ad_line_count(campaign_key: ColumnElement[int]) -> ScalarSelect[int]:
    """Return a scalar subquery for a campaign's number of ad lines."""
    query = select(func.count()).where(ad_lines.c.campaign_key == campaign_key)
    return query.correlate_except(ad_lines).scalar_subquery()


def select_latest_observation_date(
    campaign_key: ColumnElement[int], before: ColumnElement[dt.date] | None = None
) -> ScalarSelect[dt.date]:
    """Return a scalar subquery for a campaign's latest observation date, or NULL if it has none.

    With `before`, only earlier dates count. Postgres reads the result from one end of the index.
    """
    observations_alias = observations.alias()
    query = select(func.max(observations_alias.c.date)).where(
        observations_alias.c.campaign_key == campaign_key
    )
    if before is not None:
        query = query.where(observations_alias.c.date < before)
    return query.correlate_except(observations_alias).scalar_subquery()


# Lateral subquery for CAMPAIGN_DATES: the campaign's latest observation date before the row's date.
LATEST_PRIOR_OBSERVATION = select(
    select_latest_observation_date(CAMPAIGN_DATES.c.key, CAMPAIGN_DATES.c.date).label("date")
).lateral()
