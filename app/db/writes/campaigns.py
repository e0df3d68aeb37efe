"""Statements that write campaigns and their ad lines."""

from collections.abc import Collection, Sequence
from dataclasses import fields
from decimal import Decimal
from typing import Any

import orjson
from sqlalchemy import Connection, delete, update
from sqlalchemy.dialects.postgresql import Insert

from app.db.expressions import build_json_insert, matches_any
from app.db.tables import ad_lines, campaign_status_summaries, campaigns, observations
from app.domain.campaign import AdLine, Campaign
from app.domain.origin import Origin

_CAMPAIGN_COLUMN_NAMES = [
    field.name for field in fields(Campaign) if field.name not in ("ad_lines", "key")
]
_AD_LINE_COLUMN_NAMES = [field.name for field in fields(AdLine) if field.name != "key"]


def _build_ad_line_upsert() -> Insert:
    insert_statement = build_json_insert(ad_lines, ["campaign_key", *_AD_LINE_COLUMN_NAMES])
    return insert_statement.on_conflict_do_update(
        index_elements=["campaign_key", "id"],
        set_={name: insert_statement.excluded[name] for name in _AD_LINE_COLUMN_NAMES},
    )


_INSERT_CAMPAIGNS = (
    build_json_insert(campaigns, _CAMPAIGN_COLUMN_NAMES)
    .on_conflict_do_nothing(index_elements=["id"])
    .returning(campaigns.c.id, campaigns.c.key)
)
_UPSERT_AD_LINES = _build_ad_line_upsert().returning(*ad_lines.c["campaign_key", "id", "key"])


def insert_campaigns(connection: Connection, new_campaigns: Sequence[Campaign]) -> dict[str, int]:
    """Insert campaigns without their ad lines, and return the new keys by campaign id.

    A campaign whose id already exists is skipped.
    """
    in_lock_order = sorted(new_campaigns, key=lambda campaign: campaign.id)
    rows = [_extract_column_values(campaign, _CAMPAIGN_COLUMN_NAMES) for campaign in in_lock_order]
    return {
        campaign_id: key
        for campaign_id, key in connection.execute(
            _INSERT_CAMPAIGNS, _build_json_rows_parameter(rows)
        )
    }


def update_campaign_settings(connection: Connection, campaign: Campaign) -> None:
    """Overwrite the stored settings of `campaign`, leaving its ad lines unchanged."""
    connection.execute(
        update(campaigns).filter_by(key=campaign.key),
        _extract_column_values(campaign, _CAMPAIGN_COLUMN_NAMES),
    )


def upsert_ad_lines(
    connection: Connection, campaign_ad_lines: Sequence[tuple[int, AdLine]]
) -> dict[tuple[int, str], int]:
    """Insert or replace ad lines, given as (campaign key, ad line) pairs.

    Return the ad line keys by (campaign key, ad line id).
    """
    rows = [
        _extract_column_values(ad_line, _AD_LINE_COLUMN_NAMES) | {"campaign_key": campaign_key}
        for campaign_key, ad_line in campaign_ad_lines
    ]
    saved_rows = connection.execute(_UPSERT_AD_LINES, _build_json_rows_parameter(rows))
    return {
        (campaign_key, ad_line_id): ad_line_key
        for campaign_key, ad_line_id, ad_line_key in saved_rows
    }


def delete_ad_line(connection: Connection, campaign_key: int, ad_line_key: int) -> None:
    """Delete an ad line and its observations."""
    connection.execute(
        delete(observations).filter_by(campaign_key=campaign_key, ad_line_key=ad_line_key)
    )
    connection.execute(delete(ad_lines).filter_by(key=ad_line_key))


def delete_campaign(connection: Connection, campaign_key: int) -> None:
    """Delete a campaign with its observations, status summary and all rows that cascade."""
    connection.execute(delete(observations).filter_by(campaign_key=campaign_key))
    connection.execute(delete(campaign_status_summaries).filter_by(campaign_key=campaign_key))
    connection.execute(delete(campaigns).filter_by(key=campaign_key))


def increment_change_counts(connection: Connection, campaign_keys: Collection[int]) -> None:
    """Mark campaigns as changed, so that the next scheduled refit is not skipped."""
    statement = update(campaigns).values(change_count=campaigns.c.change_count + 1)
    connection.execute(statement.where(matches_any(campaigns.c.key, campaign_keys)))


def _extract_column_values(entity: Campaign | AdLine, column_names: list[str]) -> dict[str, Any]:
    return {name: getattr(entity, name) for name in column_names}


def _build_json_rows_parameter(rows: list[dict[str, Any]]) -> dict[str, str]:
    """Return `rows` as the parameter of a statement from `build_json_insert`."""

    def to_serializable(value: object) -> object:
        if isinstance(value, Decimal):
            return str(value)
        return value.nonempty_fields if isinstance(value, Origin) else vars(value)

    rows_json = orjson.dumps(rows, default=to_serializable, option=orjson.OPT_PASSTHROUGH_DATACLASS)
    return {"rows": rows_json.decode()}
