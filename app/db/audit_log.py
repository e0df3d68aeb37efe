"""Read queries for the audit log, which is stored in the `changes` table."""

import datetime as dt

from sqlalchemy import Connection, exists, func, select

from app.db.campaigns import is_visible_to
from app.db.tables import campaigns, changes
from app.domain.audit_log import Change, Setting

_SELECT_CHANGES = select(
    *changes.c["id", "at"],
    changes.c.key_name.label("key"),
    *changes.c["action", "campaign_id", "summary", "settings"],
).order_by(changes.c.key.desc())


def list_changes(
    connection: Connection,
    advertiser: str | None,
    campaign_id: str | None,
    after_id: str,
    limit: int,
) -> list[Change]:
    """Return the audit entries that follow the entry `after_id`, newest first.

    An `advertiser` sees only entries for campaigns that belonged to it at the time and still do.
    """
    query = _SELECT_CHANGES.limit(limit)
    if advertiser is not None:
        is_still_visible = exists().where(
            campaigns.c.key == changes.c.campaign_key, is_visible_to(advertiser)
        )
        query = query.where(changes.c.advertiser == advertiser, is_still_visible)
    if campaign_id is not None:
        query = query.where(changes.c.campaign_id == campaign_id)
    if after_id:
        cursor_key = select(changes.c.key).where(changes.c.id == after_id).correlate(None)
        query = query.where(changes.c.key < cursor_key.scalar_subquery())
    return [
        Change(**{**row, "settings": tuple(Setting(**setting) for setting in row["settings"])})
        for row in connection.execute(query).mappings()
    ]


def find_first_change_time(connection: Connection, objective: str) -> dt.datetime | None:
    """Return the time of the earliest audit entry for any campaign of `objective`, or None.

    Campaigns created by release 0.1.0 may have no entries.
    """
    campaign_keys = select(campaigns.c.key).where(campaigns.c.objective == objective)
    query = select(func.min(changes.c.at)).where(changes.c.campaign_key.in_(campaign_keys))
    return connection.scalar(query)
