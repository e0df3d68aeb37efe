"""Selecting and loading the model version that serves an objective."""

import logging
from dataclasses import dataclass

from sqlalchemy import Connection

from app.bandit.models.model import BanditModel, build_prior_model
from app.db import models
from app.domain.errors import NumericalError
from app.domain.objective import OBJECTIVES, ObjectiveName
from app.recommendation.inference import ActiveModel
from app.services.context import ServiceContext
from app.services.models.serialization import deserialize_model

log = logging.getLogger(__name__)

PRIOR_VERSION = 0


@dataclass(frozen=True, kw_only=True)
class ServingModel(ActiveModel):
    """The model version that new allocations are computed with."""

    record: models.ModelRecord  # as read when this version was selected


def load_serving_model(
    context: ServiceContext, connection: Connection, objective: ObjectiveName
) -> ServingModel:
    """Return the newest version that is intact and finite, or the prior if there is none."""
    record = models.load_model_record(connection, objective)
    cached_models = context.model_cache.get(objective, {})
    model_by_version: dict[int, BanditModel | None] = {}
    serving_version, serving_model = (
        PRIOR_VERSION,
        build_prior_model(OBJECTIVES[objective], record.effective_settings.line_effects),
    )
    for version in record.versions:
        model_by_version[version] = (
            cached_models[version]
            if version in cached_models
            else _load_stored_model(connection, objective, version)
        )
        if intact_model := model_by_version[version]:
            serving_version, serving_model = version, intact_model
            break
    context.model_cache[objective] = model_by_version
    damaged_versions = tuple(
        version for version, model in model_by_version.items() if model is None
    )
    return ServingModel(
        serving_model, record.effective_settings, serving_version, damaged_versions, record=record
    )


def load_model_version(
    connection: Connection, objective: ObjectiveName, serving_model: ActiveModel, version: int
) -> ActiveModel | None:
    """Return `version`, or None if it has been pruned or is damaged.

    `version` must have served under the same settings as `serving_model`.
    """
    if version == serving_model.version:
        return serving_model
    if version == PRIOR_VERSION:
        model: BanditModel | None = build_prior_model(
            OBJECTIVES[objective], serving_model.settings.line_effects
        )
    else:
        model = _load_stored_model(connection, objective, version)
    return None if model is None else ActiveModel(model, serving_model.settings, version)


def _load_stored_model(
    connection: Connection, objective: ObjectiveName, version: int
) -> BanditModel | None:
    """Deserialize `version`, or return None if it is missing or damaged."""
    data = models.load_serialized_model(connection, objective, version)
    try:
        return None if data is None else deserialize_model(data)
    except NumericalError as error:
        log.error("Version %d of the %s model cannot serve: %s", version, objective, error)
        return None
