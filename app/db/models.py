"""Queries for each objective's model settings and numbered model versions."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert

from app.db.expressions import get_dataclass_columns
from app.db.tables import model_versions, models
from app.domain.choices import LineEffects, WorkingModel
from app.domain.model import ModelSettings
from app.domain.objective import ObjectiveName

RETAINED_VERSION_COUNT = 12


@dataclass(frozen=True)
class ModelRecord:
    """An objective's stored model settings and available version numbers."""

    requested_settings: ModelSettings  # as last set by the user
    effective_settings: ModelSettings  # differs only while the requested settings await a refit
    settings_revision: int = 0  # incremented when `effective_settings` changes
    versions: tuple[int, ...] = ()  # those fitted with the effective `line_effects`, newest first


@dataclass(frozen=True)
class NewModelVersion:
    """A fitted model to be stored. `arrays` is the serialized model."""

    run_key: int
    working_model: WorkingModel
    line_effects: LineEffects
    fingerprint: str
    summary: dict[str, Any]
    arrays: bytes


@dataclass(frozen=True)
class ModelVersionInfo:
    """The metadata of a stored model version."""

    working_model: WorkingModel
    fingerprint: str
    summary: dict[str, Any]
    created_at: dt.datetime


_VERSION_NUMBERS = (
    select(func.array_agg(model_versions.c.version))
    .where(model_versions.c.objective == models.c.objective)
    .where(model_versions.c.line_effects == models.c.in_effect["line_effects"].astext)
    .scalar_subquery()
)
_SELECT_MODEL_RECORD = select(models, _VERSION_NUMBERS.label("versions")).where(
    models.c.objective == bindparam("objective")
)


def load_model_record(connection: Connection, objective: ObjectiveName) -> ModelRecord:
    """Return the model record of `objective`, or default settings if none is stored."""
    row = connection.execute(_SELECT_MODEL_RECORD, {"objective": objective}).first()
    if row is None:
        return ModelRecord(ModelSettings(), ModelSettings())
    return ModelRecord(
        requested_settings=ModelSettings(row.working_model, row.line_effects, row.exploration),
        effective_settings=ModelSettings(**row.in_effect),
        settings_revision=row.revision,
        versions=tuple(sorted(row.versions or (), reverse=True)),
    )


def lock_model_record(connection: Connection, objective: ObjectiveName) -> ModelRecord:
    """Lock and return the model record of `objective`, creating it if necessary.

    Hold this lock to change the settings or to add a version.
    """
    defaults = asdict(ModelSettings())
    insert_defaults = insert(models).values(
        objective=objective, revision=0, in_effect=defaults, **defaults
    )
    connection.execute(insert_defaults.on_conflict_do_nothing())
    connection.execute(select(models).where(models.c.objective == objective).with_for_update())
    return load_model_record(connection, objective)


def save_requested_settings(
    connection: Connection, objective: ObjectiveName, settings: ModelSettings
) -> None:
    """Store `settings` as requested, without putting them into effect."""
    connection.execute(update(models).filter_by(objective=objective).values(asdict(settings)))


def apply_settings(
    connection: Connection, objective: ObjectiveName, settings: ModelSettings
) -> None:
    """Put `settings` into effect. A change invalidates all stored allocations of `objective`."""
    statement = update(models).values(in_effect=asdict(settings), revision=models.c.revision + 1)
    is_changed = models.c.in_effect != asdict(settings)
    connection.execute(statement.where(models.c.objective == objective, is_changed))


def load_serialized_model(
    connection: Connection, objective: ObjectiveName, version: int
) -> bytes | None:
    """Return the serialized model of `version`, or None if it is not stored."""
    query = select(model_versions.c.arrays).filter_by(objective=objective, version=version)
    return connection.scalar(query)


def load_version_info(
    connection: Connection, objective: ObjectiveName, version: int
) -> ModelVersionInfo | None:
    """Return the metadata of `version`, or None if it is not stored."""
    query = select(*get_dataclass_columns(ModelVersionInfo, model_versions))
    row = connection.execute(query.filter_by(objective=objective, version=version)).first()
    return ModelVersionInfo(*row) if row else None


def insert_version(
    connection: Connection, objective: ObjectiveName, new_version: NewModelVersion
) -> bool:
    """Store `new_version` under the next version number. Requires `lock_model_record`.

    Return False, and store nothing, if the same or a later run has already stored a version.
    """
    matches_objective = model_versions.c.objective == objective
    latest_query = select(func.max(model_versions.c.version), func.max(model_versions.c.run_key))
    last_version, last_run_key = connection.execute(latest_query.where(matches_objective)).one()
    if new_version.run_key <= (last_run_key or 0):
        return False
    row = vars(new_version) | {"objective": objective, "version": (last_version or 0) + 1}
    connection.execute(insert(model_versions), row)
    return True


def prune_versions(
    connection: Connection, objective: ObjectiveName, versions_in_use: Sequence[int]
) -> None:
    """Delete all versions except the latest RETAINED_VERSION_COUNT and `versions_in_use`."""
    version, matches_objective = model_versions.c.version, model_versions.c.objective == objective
    latest_version = connection.execute(
        select(func.max(version)).where(matches_objective)
    ).scalar_one()
    delete_expired = delete(model_versions).where(
        matches_objective, version <= latest_version - RETAINED_VERSION_COUNT
    )
    connection.execute(delete_expired.where(version.not_in(versions_in_use)))
