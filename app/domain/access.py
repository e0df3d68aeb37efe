"""API keys, and the permissions of the caller that a key authenticates."""

import datetime as dt
from dataclasses import dataclass
from typing import Literal

from app.domain.schema import ResponseSchema

# The campaign attribute that is compared with a key's `advertiser`.
ADVERTISER_ATTRIBUTE = "advertiser"

KeyRole = Literal["read", "write"]


@dataclass(frozen=True)
class Caller:
    """The identity and permissions under which an operation runs."""

    key_name: str | None = None  # None if no key is required
    can_write: bool = True
    can_manage_keys: bool = False
    advertiser: str | None = None  # if set, only this advertiser's campaigns are visible


@dataclass(frozen=True)
class Key(ResponseSchema):
    """An API key, without its secret."""

    id: str
    """The key's name, or an id derived from the name if that is not valid in a URL path."""
    name: str
    """The name that identifies the key in the audit log."""
    role: KeyRole
    """Whether the key can only read, or can also write."""
    advertiser: str | None
    """The only advertiser whose campaigns the key can access. Null for all campaigns."""
    created_at: dt.datetime
    """When the key was created."""

    @property
    def caller(self) -> Caller:
        return Caller(self.name, can_write=self.role == "write", advertiser=self.advertiser)


@dataclass(frozen=True)
class NewKey(Key):
    """A newly created API key, with its secret."""

    key: str
    """The secret. Only its hash is stored, so it is never shown again."""
