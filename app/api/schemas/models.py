"""Schemas for model settings and background runs."""

from typing import Annotated

from pydantic import Field

from app.api.schemas.base import BaseSchema, create_patch_schema
from app.domain.choices import LineEffects, WorkingModel
from app.services.runs.status import RunStatus


class _ModelPatchFields(BaseSchema):
    working_model: WorkingModel
    """The form of the attribute regression that campaigns share."""
    line_effects: LineEffects
    """`smooth` fits one response curve per ad line, which drifts over time. `independent` fits a
    separate effect for each ad line and budget level."""
    exploration: Annotated[float, Field(ge=0, le=5, strict=True)]
    """Scales the standard deviation of posterior samples. 1 is standard Thompson sampling."""


ModelPatch = create_patch_schema(_ModelPatchFields, "ModelPatch", {"exploration": 0.2})


class Runs(BaseSchema):
    """The status of background runs."""

    runs: list[RunStatus]
    """The runs that the request started, or joined because they were already queued."""
