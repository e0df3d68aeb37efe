"""Statements that append to the audit log."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass, fields

from sqlalchemy import Connection

from app.db.expressions import build_json_insert
from app.db.tables import changes
from app.domain.audit_log import AuditAction, Setting
from app.domain.schema import to_json


@dataclass(frozen=True)
class NewAuditEntry:
    """A row to insert into the `changes` table."""

    at: dt.datetime
    key_name: str | None
    action: AuditAction
    summary: str | None
    settings: Sequence[Setting]
    campaign_id: str | None = None
    campaign_key: int | None = None
    advertiser: str | None = None


_INSERT_AUDIT_ENTRIES = build_json_insert(changes, [field.name for field in fields(NewAuditEntry)])


def insert_audit_entries(connection: Connection, entries: Sequence[NewAuditEntry]) -> None:
    """Append `entries` to the audit log in one statement."""
    connection.execute(_INSERT_AUDIT_ENTRIES, {"rows": to_json(entries)})
