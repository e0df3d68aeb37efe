"""Path and query parameters shared by several routes."""

from typing import Annotated, Any

from fastapi import Path, Query

from app.api.schemas.base import NO_CONTROL_CHARACTERS_PATTERN, Date, Id, Text
from app.domain import input_limits
from app.domain.errors import InvalidInputError


def build_path_parameter(description: str, example: str) -> Any:
    """Return a path parameter declaration with an `example` that /docs prefills."""
    return Path(description=description, openapi_examples=build_openapi_examples(example))


def build_openapi_examples(value: str) -> Any:
    """Return the `openapi_examples` that make /docs prefill a parameter with `value`."""
    return {"example": {"summary": "the example", "value": value}}


CampaignIdPath = Annotated[Id, build_path_parameter("The campaign's id.", "fire-tv")]
DateQuery = Annotated[
    Date | None, Query(description="Defaults to tomorrow in the campaign's time zone.")
]
AdLineIdQuery = Annotated[Id | None, Query(description="Only include this ad line.")]
StartDateQuery = Annotated[Date | None, Query(description="The first date to include.")]
EndDateQuery = Annotated[Date | None, Query(description="The last date to include.")]
PageSizeQuery = Annotated[
    int, Query(ge=1, le=input_limits.MAX_PAGE_SIZE, description="Maximum items per page.")
]
CursorQuery = Annotated[
    str | None,
    Query(
        max_length=1000,
        pattern=NO_CONTROL_CHARACTERS_PATTERN,
        description="The `next` value of the previous page.",
    ),
]
AttributeFilterQuery = Annotated[
    list[Text] | None,
    Query(
        max_length=input_limits.MAX_ATTRIBUTES,
        description="Only include campaigns with all of these attributes, each as `name:value`.",
    ),
]


def parse_attribute_filters(filters: list[str] | None) -> list[tuple[str, str]]:
    """Return the (name, value) pair of each `name:value` string in `filters`."""
    pairs = []
    for attribute_filter in filters or ():
        name, separator, value = attribute_filter.partition(":")
        if not separator:
            raise InvalidInputError("Write each attribute filter as name:value.", "attribute")
        pairs.append((name, value))
    return pairs
