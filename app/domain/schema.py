"""The base class of API response schemas, shared field types, and JSON serialization.

Each schema is a frozen dataclass. Its fields define its JSON, and their docstrings become the
OpenAPI descriptions. Stored allocations are parsed again, so a new field in them needs a default.
"""

from dataclasses import dataclass, fields, is_dataclass
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Self

import orjson

from app.domain.money import to_json_number


class ResponseSchema:
    """The base class of dataclasses that are serialized in API responses."""

    # A plain dict avoids importing Pydantic, which would slow the startup of every command.
    __pydantic_config__: ClassVar = {"use_attribute_docstrings": True, "extra": "forbid"}

    @classmethod
    def from_parts(cls, *parts: object, **values: object) -> Self:
        """Build an instance from `values`, copying other fields from the attributes of `parts`.

        If several parts have the same attribute, the last one wins.
        """
        field_names = {field.name for field in fields(cls)}  # type: ignore[arg-type]
        part_values = {name: value for part in parts for name, value in vars(part).items()}
        return cls(
            **{name: part_values[name] for name in part_values.keys() & field_names} | values
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> Any:
        """Return the JSON schema with the docstrings of inherited fields, which Pydantic omits."""
        from pydantic import TypeAdapter

        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema)["properties"]
        for parent in filter(is_dataclass, cls.__bases__):
            for name, parent_field in TypeAdapter(parent).json_schema()["properties"].items():
                properties[name].setdefault("description", parent_field.get("description"))
        return schema


class _NumberJsonSchema:
    """An annotation that declares a `Decimal` field as a JSON number."""

    def __get_pydantic_json_schema__(self, *_: object) -> dict[str, str]:
        return {"type": "number"}


Money = Annotated[Decimal, _NumberJsonSchema()]


@dataclass(frozen=True)
class Interval(ResponseSchema):
    """An estimate with its uncertainty interval."""

    mean: float
    """The expected value."""
    low: float
    """The lower end of the interval."""
    high: float
    """The upper end of the interval."""


def to_json(value: object, *, indent: bool = False) -> str:
    """Serialize `value` as JSON, with `Decimal` amounts as numbers."""
    option = orjson.OPT_INDENT_2 if indent else None
    return orjson.dumps(value, default=to_json_number, option=option).decode()
