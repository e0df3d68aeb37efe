"""Schemas for experiments (A/B tests)."""

from typing import Annotated

from pydantic import Field

from app.api.schemas.base import BaseSchema, Date, Id, Text, build_example_config
from app.domain import input_limits
from app.domain.choices import ControlStrategy, ExperimentDesign


class ExperimentRequest(BaseSchema):
    """The settings of a new experiment."""

    model_config = build_example_config(
        {"id": "trial", "campaign_ids": ["fire-tv"], "design": "alternating"}
    )

    id: Id
    """An id of your choice."""
    name: Text | None = None
    """The display name, shown on the dashboard."""
    campaign_ids: Annotated[
        list[Id], Field(min_length=1, max_length=input_limits.MAX_EXPERIMENT_CAMPAIGNS)
    ]
    """The campaigns to include, all with the same objective. With `pairs` and an odd number of
    campaigns, a random one is left out."""
    design: ExperimentDesign = "pairs"
    """`pairs` needs at least six campaigns. `alternating` randomly assigns one week of every two to
    the bandit, for each campaign."""
    control: ControlStrategy = "current"
    """Whether control campaigns keep their current budget shares or get an even allocation."""
    start_date: Date | None = None
    """The first date of the experiment. Defaults to tomorrow."""
    days: Annotated[int, Field(ge=7, le=365, strict=True)] | None = None
    """The duration in days. Defaults to 21, or 56 for `alternating`."""
    seed: Annotated[int, Field(ge=0, le=2**48, strict=True)] | None = None
    """The seed for the random assignment. Random by default."""
