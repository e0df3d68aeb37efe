"""Schemas for allocation lists and forecast requests."""

from typing import Annotated

from pydantic import Field

from app.api.schemas.base import (
    BaseSchema,
    Date,
    NonNegativeNumber,
    Page,
    Text,
    build_example_config,
)
from app.domain import input_limits
from app.domain.allocation import Allocation


class Allocations(Page[Allocation]):
    """A page of allocations, one per campaign."""

    failed: dict[str, str]
    """The error for each campaign on this page that has no allocation, by campaign id."""


class ForecastRequest(BaseSchema):
    """Ad line budgets to forecast."""

    model_config = build_example_config({"budgets": {"video": 150}})

    date: Date | None = None
    """The date to forecast. Defaults to tomorrow."""
    budgets: Annotated[
        dict[Text, NonNegativeNumber], Field(min_length=1, max_length=input_limits.MAX_AD_LINES)
    ]
    """The budgets to forecast, by ad line id. Any subset of the ad lines is allowed."""
