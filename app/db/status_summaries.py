"""Queries that store campaigns' status summaries and find outdated ones."""

import datetime as dt
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, false, func, select
from sqlalchemy.dialects.postgresql import insert

from app.db.campaigns import build_local_tomorrow_expression, is_running_on
from app.db.expressions import select_ad_line_count
from app.db.tables import campaign_status_summaries, campaigns, model_versions, models
from app.domain.status_summary import CampaignStatusSummary

REFRESH_LOCK_ID = 0x6262_7276

_LATEST_MODEL_VERSIONS = (
    select(model_versions.c.objective, func.max(model_versions.c.version).label("version"))
    .group_by(model_versions.c.objective)
    .subquery()
)
_SETTINGS_REVISION = func.coalesce(models.c.revision, 0)
_MODEL_VERSION = func.coalesce(_LATEST_MODEL_VERSIONS.c.version, 0)
CAMPAIGNS_WITH_SUMMARIES = campaigns.outerjoin(
    campaign_status_summaries, campaign_status_summaries.c.campaign_key == campaigns.c.key
).outerjoin(models, models.c.objective == campaigns.c.objective)


class SummaryVersion(NamedTuple):
    """The version of the inputs that a status summary is computed from.

    It is read before the inputs, so that a concurrent write leaves the summary outdated.
    """

    campaign_key: int
    date: dt.date
    change_count: int
    settings_revision: int
    model_version: int


class OutdatedSummary(NamedTuple):
    """A campaign whose status summary must be recomputed, and its current input version."""

    campaign_id: str
    ad_line_count: int
    version: SummaryVersion


def is_summary_current(tomorrow: ColumnElement[dt.date]) -> ColumnElement[bool]:
    """Return the SQL condition that a summary is for `tomorrow` and the latest data and settings.

    The model version is not compared.
    """
    is_current = (
        (campaign_status_summaries.c.date == tomorrow)
        & (campaign_status_summaries.c.change_count == campaigns.c.change_count)
        & (campaign_status_summaries.c.settings_revision == _SETTINGS_REVISION)
    )
    return func.coalesce(is_current, false())


def try_acquire_refresh_lock(connection: Connection) -> bool:
    """Take the refresh lock until the transaction ends. Return False if another worker has it."""
    return bool(connection.scalar(select(func.pg_try_advisory_xact_lock(REFRESH_LOCK_ID))))


def list_outdated_summaries(
    connection: Connection, now: dt.datetime, limit: int
) -> list[OutdatedSummary]:
    """Return up to `limit` campaigns that run tomorrow and have a missing or outdated summary.

    Those that are outdated only by a newer model version come last.
    """
    tomorrow = build_local_tomorrow_expression(connection, now)
    version_columns = (
        campaigns.c.key,
        tomorrow,
        campaigns.c.change_count,
        _SETTINGS_REVISION,
        _MODEL_VERSION,
    )
    query = (
        select(campaigns.c.id, select_ad_line_count(campaigns.c.key), *version_columns)
        .select_from(
            CAMPAIGNS_WITH_SUMMARIES.outerjoin(
                _LATEST_MODEL_VERSIONS, _LATEST_MODEL_VERSIONS.c.objective == campaigns.c.objective
            )
        )
        .where(is_running_on(tomorrow))
        .where(
            ~is_summary_current(tomorrow)
            | (campaign_status_summaries.c.model_version != _MODEL_VERSION)
        )
        .order_by(is_summary_current(tomorrow), campaigns.c.id)
        .limit(limit)
    )
    rows = connection.execute(query)
    return [
        OutdatedSummary(campaign_id, ad_line_count, SummaryVersion._make(version_values))
        for campaign_id, ad_line_count, *version_values in rows
    ]


def upsert_summaries(
    connection: Connection, summaries: Sequence[tuple[SummaryVersion, CampaignStatusSummary]]
) -> None:
    """Insert or replace each campaign's status summary, together with its input version."""
    insert_statement = insert(campaign_status_summaries)
    upsert = insert_statement.on_conflict_do_update(
        index_elements=["campaign_key"], set_=dict(insert_statement.excluded.items())
    )
    connection.execute(
        upsert, [version._asdict() | {"status_summary": summary} for version, summary in summaries]
    )
