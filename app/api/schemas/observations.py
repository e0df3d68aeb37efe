"""Schemas for submitting observations and importing reports."""

from typing import Annotated, Any, NotRequired

from pydantic import Field, create_model, with_config
from typing_extensions import TypedDict

from app.api.schemas.base import (
    STRICT_CONFIG,
    BaseSchema,
    Date,
    NonNegativeNumber,
    Text,
    build_example_config,
)
from app.domain import input_limits
from app.ingest.options import READ_OPTION_DESCRIPTIONS, READ_OPTION_TYPES, ReadOptions

# Unlike `Id`, this has no Python validator, because a batch has many ids. A malformed id is
# reported as unknown instead.
ReferencedId = Annotated[
    str,
    Field(max_length=input_limits.MAX_ID_LENGTH, pattern=r"^[^\x00]+$", coerce_numbers_to_str=True),
]


@with_config(STRICT_CONFIG)
class Observation(TypedDict):
    """One ad line's reward, spend and budget for one day."""

    campaign_id: ReferencedId
    """The id of an existing campaign."""
    ad_line_id: ReferencedId
    """The id of one of the campaign's ad lines."""
    date: Date
    """The date, in the campaign's time zone. Resending an ad line and date replaces the stored
    observation."""
    reward: Annotated[
        float, Field(ge=-input_limits.MAX_NUMBER, le=input_limits.MAX_NUMBER, strict=True)
    ]
    """Clicks, conversions, revenue or score, depending on the campaign's objective. Only revenue
    and score may be negative."""
    spend: NotRequired[NonNegativeNumber | None]
    """The amount spent. Defaults to `budget`. If both are omitted, a stored observation keeps its
    spend, and a new one uses the last allocation served before its day ended."""
    budget: NotRequired[NonNegativeNumber | None]
    """The ad line's budget on that day. It is used to estimate how much the ad line can spend."""
    clicks: NotRequired[NonNegativeNumber | None]
    """The number of clicks, which helps to forecast conversions or revenue. If omitted, a stored
    observation with the same spend keeps its clicks."""


class Observations(BaseSchema):
    """A batch of observations."""

    model_config = build_example_config(
        {
            "observations": [
                {
                    "campaign_id": "fire-tv",
                    "ad_line_id": "video",
                    "date": "2026-03-09",
                    "reward": 412,
                    "spend": 171.3,
                    "budget": 180,
                }
            ]
        }
    )

    observations: Annotated[
        list[Observation], Field(max_length=input_limits.MAX_BATCH_ROWS, fail_fast=True)
    ]
    """The observations to store. If any is invalid, none is stored."""


class Deleted(BaseSchema):
    """The result of deleting observations."""

    deleted: int
    """The number of observations deleted."""


def _build_import_option_field(name: str) -> Any:
    """Return the (type, field) definition of the query parameter for the read option `name`."""
    field_type = Text | None if READ_OPTION_TYPES[name] == str | None else READ_OPTION_TYPES[name]
    return field_type, Field(getattr(ReadOptions, name), description=READ_OPTION_DESCRIPTIONS[name])


ImportOptions: Any = create_model(
    "ImportOptions",
    __base__=BaseSchema,
    dry_run=(
        bool,
        Field(default=False, description="Return the import's result, but store nothing."),
    ),
    **{name: _build_import_option_field(name) for name in READ_OPTION_DESCRIPTIONS},
)
