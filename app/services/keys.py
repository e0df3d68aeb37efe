"""Creating, listing, revoking and authenticating API keys."""

import hashlib
import secrets

from app.db import api_keys
from app.domain.access import Caller, Key, KeyRole, NewKey
from app.domain.audit_log import diff_settings
from app.domain.errors import ConflictError, InvalidInputError, NotFoundError
from app.domain.ids import derive_id
from app.services.context import ServiceContext
from app.services.pagination import ItemPage, build_page
from app.services.unit_of_work import open_unit_of_work

SECRET_PREFIX = "bb_"  # a secret without this prefix is rejected without a database query
SECRET_BYTES = 32  # enough entropy to rule out brute force, so a fast hash is sufficient


def hash_secret(secret: bytes) -> bytes:
    """Return the SHA-256 digest under which `secret` is stored."""
    return hashlib.sha256(secret).digest()


async def authenticate_caller(context: ServiceContext, secret: bytes) -> Caller | None:
    """Return the caller whose stored key has `secret`, or None if there is no such key.

    Lookups are not cached, so a revoked key is rejected immediately on every replica.
    """
    key = (
        await context.async_reader.fetch_api_key(hash_secret(secret))
        if secret.startswith(SECRET_PREFIX.encode())
        else None
    )
    return key.caller if key else None


def create_key(context: ServiceContext, name: str, role: KeyRole, advertiser: str | None) -> NewKey:
    """Create an API key and return it with its secret, of which only the hash is stored."""
    if advertiser is not None and role != "read":
        raise InvalidInputError("A key with an advertiser is read-only. Set role to read.", "role")
    key = Key(derive_id(name), name, role, advertiser, context.now())
    secret = SECRET_PREFIX + secrets.token_urlsafe(SECRET_BYTES)
    with open_unit_of_work(context) as unit_of_work:
        if not api_keys.insert_api_key(unit_of_work.connection, key, hash_secret(secret.encode())):
            raise ConflictError(
                f"Key {name!r} exists already. DELETE it, or choose another name.", "name"
            )
        unit_of_work.record_global_change(
            "create_key", f"Key {name!r}.", diff_settings({}, _get_permissions(key))
        )
    return NewKey.from_parts(key, key=secret)


def list_keys(context: ServiceContext, after: str, limit: int) -> ItemPage[Key]:
    """Return a page of the API keys whose ids follow `after`."""
    with context.database.begin_transaction() as connection:
        keys = api_keys.list_api_keys(connection, after, limit + 1)
    return build_page(keys, limit, lambda key: key.id)


def delete_key(context: ServiceContext, key_id: str) -> None:
    """Revoke the API key `key_id`, or raise NotFoundError if it does not exist."""
    with open_unit_of_work(context) as unit_of_work:
        key = api_keys.delete_api_key(unit_of_work.connection, key_id)
        if key is None:
            raise NotFoundError(f"There is no key {key_id!r}. GET /v1/keys lists them.", "key_id")
        unit_of_work.record_global_change(
            "delete_key", f"Key {key.name!r}.", diff_settings(_get_permissions(key), {})
        )


def _get_permissions(key: Key) -> dict[str, str | None]:
    return {"role": key.role, "advertiser": key.advertiser}
