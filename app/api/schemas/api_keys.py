"""Schemas for API keys."""

from typing import Annotated

from pydantic import StringConstraints

from app.api.schemas.base import BaseSchema, Text, build_example_config
from app.domain.access import KeyRole

NonEmptyText = Annotated[Text, StringConstraints(min_length=1)]


class KeyRequest(BaseSchema):
    """The settings of a new API key."""

    model_config = build_example_config(
        {"name": "acme-reports", "role": "read", "advertiser": "acme"}
    )

    name: NonEmptyText
    """A unique name, such as the person or program that uses the key."""
    role: KeyRole = "read"
    """`read` for read-only access, or `write` to also allow changes."""
    advertiser: NonEmptyText | None = None
    """Restricts the key to reading campaigns whose `advertiser` attribute is exactly this."""
