"""Shared schema components: validated scalar types, pagination, and PATCH bodies."""

import datetime as dt
from decimal import Decimal
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    StringConstraints,
    WithJsonSchema,
    create_model,
)

from app.domain import input_limits
from app.domain.ids import ID_FORMAT_HINT, ID_PATTERN, is_valid_id
from app.domain.money import get_currency_codes, to_json_number
from app.domain.time_zones import TIME_ZONE_FORMAT_HINT, is_valid_time_zone

NO_CONTROL_CHARACTERS_PATTERN = r"^[^\x00-\x08\x0a-\x1f\x7f]*$"
STRICT_CONFIG = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)


# Base class that rejects unknown fields and non-finite numbers.
class BaseSchema(BaseModel):
    model_config = STRICT_CONFIG


def build_example_config(example: dict[str, Any]) -> ConfigDict:
    """Return a model config that publishes `example` in the OpenAPI document."""
    return ConfigDict(json_schema_extra={"examples": [example]})


def _validate_id(value: object) -> object:
    if type(value) is int:  # platform ids are often sent as numbers
        return str(value)
    if isinstance(value, str) and not is_valid_id(value):
        raise ValueError(ID_FORMAT_HINT)
    return value


def _require_iso_date(value: object) -> object:
    if not isinstance(value, str) or value[4:5] != "-":
        raise ValueError("write the date as YYYY-MM-DD")
    return value


def _validate_currency(code: str) -> str:
    if code.upper() not in get_currency_codes():
        raise ValueError("use an ISO 4217 code such as USD")
    return code.upper()


def _validate_timezone(name: str) -> str:
    if not is_valid_time_zone(name):
        raise ValueError(TIME_ZONE_FORMAT_HINT)
    return name


def _validate_attribute_value(value: object) -> object:
    """Return `value` if it is a valid attribute value. Booleans become "true" or "false"."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float) and abs(value) <= input_limits.MAX_NUMBER:
        return value
    if value is None or (
        isinstance(value, str) and len(value) <= input_limits.MAX_TEXT_LENGTH and "\0" not in value
    ):
        return value and value.encode().decode()  # raises on a lone surrogate
    raise ValueError(
        f"use a string of up to {input_limits.MAX_TEXT_LENGTH} characters, or a number up to 10^15"
    )


def _build_money_field(**lower_bound: Any) -> Any:
    return Field(
        le=input_limits.MAX_NUMBER, decimal_places=input_limits.MAX_MONEY_DECIMALS, **lower_bound
    )


Id = Annotated[
    str,
    StringConstraints(max_length=input_limits.MAX_ID_LENGTH, pattern=ID_PATTERN),
    BeforeValidator(_validate_id),
]
Text = Annotated[
    str,
    StringConstraints(
        max_length=input_limits.MAX_TEXT_LENGTH, pattern=NO_CONTROL_CHARACTERS_PATTERN
    ),
]
Date = Annotated[
    dt.date,
    Field(ge=input_limits.MIN_DATE, le=input_limits.MAX_DATE),
    BeforeValidator(_require_iso_date),
]
Currency = Annotated[str, AfterValidator(_validate_currency)]
Timezone = Annotated[str, AfterValidator(_validate_timezone)]
NonNegativeNumber = Annotated[float, Field(ge=0, le=input_limits.MAX_NUMBER, strict=True)]
Money = Annotated[
    Decimal,
    _build_money_field(ge=0),
    PlainSerializer(to_json_number),
    WithJsonSchema({"type": "number", "minimum": 0}),
]
PositiveMoney = Annotated[
    Decimal,
    _build_money_field(gt=0),
    PlainSerializer(to_json_number),
    WithJsonSchema({"type": "number", "exclusiveMinimum": 0}),
]
AttributeValue = Annotated[str | int | float, BeforeValidator(_validate_attribute_value)]
Attributes = Annotated[
    dict[Text, Annotated[str | int | float | None, BeforeValidator(_validate_attribute_value)]],
    Field(max_length=input_limits.MAX_ATTRIBUTES),
]


class Page[Item](BaseSchema):
    """One page of a list."""

    items: list[Item]
    """The items on this page."""
    next: str | None
    """Pass this as `cursor` to get the next page. Null on the last page."""


def create_patch_schema(source_schema: type[BaseSchema], name: str, example: dict[str, Any]) -> Any:
    """Return a model called `name` with the fields of `source_schema`, all of them optional."""
    fields: dict[str, Any] = {}
    for field_name, field in source_schema.model_fields.items():
        optional_field = Field(default_factory=lambda: None, description=field.description)
        fields[field_name] = (field.rebuild_annotation(), optional_field)
    return create_model(
        name, __config__=BaseSchema.model_config | build_example_config(example), **fields
    )


def extract_set_fields(patch: BaseSchema) -> dict[str, Any]:
    """Return the fields that the client sent in `patch`, including explicit nulls."""
    return {name: getattr(patch, name) for name in patch.model_fields_set}
