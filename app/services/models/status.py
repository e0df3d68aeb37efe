"""The status of an objective's shared model, as the API reports it."""

import datetime as dt
from dataclasses import dataclass

from pydantic import TypeAdapter

from app.db import models, runs
from app.domain.choices import LineEffects, WorkingModel
from app.domain.model import FitSummary, ModelSettings
from app.domain.objective import ObjectiveName
from app.domain.run import ACTIVE_RUN_STATES, TERMINAL_RUN_STATES, RunState
from app.domain.schema import ResponseSchema
from app.services.context import ServiceContext
from app.services.models.versions import load_serving_model

EMPTY_FIT_SUMMARY = FitSummary(campaigns=0, ad_lines=0, attribute_effects=(), accuracy=None)
_FIT_SUMMARY_ADAPTER = TypeAdapter(FitSummary)


@dataclass(frozen=True)
class LastRefit(ResponseSchema):
    """The outcome of a finished refit."""

    requested_at: dt.datetime
    """When the refit was requested."""
    state: RunState
    """The final state of the refit."""
    error: str | None
    """The error message if the refit failed, in which case the previous version keeps serving."""


@dataclass(frozen=True)
class _BaseModelStatus(ResponseSchema):
    """The fields of `ModelStatus` that precede those of `FitSummary`."""

    objective: ObjectiveName
    """The objective. All campaigns with this objective share the model."""
    working_model: WorkingModel
    """The requested working model; see `in_effect`."""
    line_effects: LineEffects
    """The requested kind of ad line effects; see `in_effect`."""
    exploration: float
    """The requested amount of exploration; see `in_effect`."""
    in_effect: ModelSettings
    """The settings in use. A change to another kind of model takes effect after its refit."""
    version: int
    """The serving model version; 0 is the prior."""
    fitted_at: dt.datetime | None
    """When the serving version was fitted; null for the prior."""
    age_seconds: float | None
    """The time since `fitted_at`."""
    fitted_working_model: WorkingModel | None
    """The serving version's working model. After a change, it lags until the refit finishes."""
    variances: dict[str, float]
    """The learned variance components, by name."""
    refitting: bool
    """Whether a refit is queued or running."""
    last_refit: LastRefit | None
    """The most recent finished refit, if any."""
    damaged_versions: tuple[int, ...]
    """Newer versions that are corrupt and therefore not served."""


@dataclass(frozen=True)
class ModelStatus(FitSummary, _BaseModelStatus):
    """An objective's model settings and its serving model version."""


def get_model_status(context: ServiceContext, objective: ObjectiveName) -> ModelStatus:
    """Return the settings, serving version and refit state of the model for `objective`."""
    with context.database.begin_snapshot() as connection:
        serving_model = load_serving_model(context, connection, objective)
        info = models.load_version_info(connection, objective, serving_model.version)
        last_run = runs.find_latest_refit(connection, objective, TERMINAL_RUN_STATES)
        active_run = runs.find_latest_refit(connection, objective, ACTIVE_RUN_STATES)
    return ModelStatus.from_parts(
        serving_model.record.requested_settings,
        _FIT_SUMMARY_ADAPTER.validate_python(info.summary) if info else EMPTY_FIT_SUMMARY,
        objective=objective,
        in_effect=serving_model.settings,
        version=serving_model.version,
        fitted_at=info and info.created_at,
        age_seconds=info and max((context.now() - info.created_at).total_seconds(), 0.0),
        fitted_working_model=info and info.working_model,
        variances=serving_model.model.get_learned_variances(),
        refitting=active_run is not None,
        last_refit=last_run and LastRefit(last_run.created_at, last_run.state, last_run.error),
        damaged_versions=serving_model.damaged_versions,
    )
