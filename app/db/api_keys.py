"""Queries for stored API keys. The lookup by digest is in `async_reads`."""

from sqlalchemy import Connection, delete, select
from sqlalchemy.dialects.postgresql import insert

from app.db.expressions import get_dataclass_columns
from app.db.tables import api_keys
from app.domain.access import Key

NON_SECRET_COLUMNS = get_dataclass_columns(Key, api_keys)


def insert_api_key(connection: Connection, key: Key, digest: bytes) -> bool:
    """Insert `key` with the `digest` of its secret. Return False if its id already exists."""
    statement = insert(api_keys).values(**vars(key), digest=digest).on_conflict_do_nothing()
    return connection.scalar(statement.returning(api_keys.c.id)) is not None


def list_api_keys(connection: Connection, after_id: str, limit: int) -> list[Key]:
    """Return up to `limit` keys whose ids follow `after_id`, ordered by id."""
    query = (
        select(*NON_SECRET_COLUMNS)
        .where(api_keys.c.id > after_id)
        .order_by(api_keys.c.id)
        .limit(limit)
    )
    return [Key(*row) for row in connection.execute(query)]


def delete_api_key(connection: Connection, key_id: str) -> Key | None:
    """Delete a key and return it, or return None if `key_id` is unknown."""
    row = connection.execute(
        delete(api_keys).filter_by(id=key_id).returning(*NON_SECRET_COLUMNS)
    ).first()
    return Key(*row) if row else None
