"""Updating the settings of an objective's shared model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from app.db import campaigns, models, runs
from app.domain.audit_log import diff_settings
from app.domain.objective import ObjectiveName
from app.services.context import ServiceContext
from app.services.unit_of_work import open_unit_of_work


def update_model_settings(
    context: ServiceContext, objective: ObjectiveName, patch: Mapping[str, Any]
) -> list[int]:
    """Save the settings in `patch`, and return the key of the refit run they need, if any.

    Settings that select another kind of model take effect only when that model has been fitted.
    """
    with open_unit_of_work(context) as unit_of_work:
        connection = unit_of_work.connection
        record = models.lock_model_record(connection, objective)
        new_settings = replace(record.requested_settings, **patch)
        models.save_requested_settings(connection, objective, new_settings)
        changed_settings = diff_settings(vars(record.requested_settings), vars(new_settings))
        unit_of_work.record_global_change(
            "change_model", f"The model of {objective}.", changed_settings
        )
        if new_settings.model_kind != record.effective_settings.model_kind:
            if campaigns.has_campaign_with_observations(connection, objective):
                return [runs.enqueue_run(connection, "refit", objective)]
            # An existing version keeps serving until there are observations to fit the new kind.
            if record.versions:
                return []
        models.apply_settings(connection, objective, new_settings)
        return []
