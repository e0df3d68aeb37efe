"""The readiness check, and the monitoring metrics that are read from the database."""

import datetime as dt
import math
from dataclasses import dataclass

from sqlalchemy import Connection

from app.db import audit_log, bulk_observations, campaign_overview, campaigns, models, runs
from app.domain.objective import OBJECTIVES, ObjectiveName
from app.services.context import ServiceContext
from app.services.models.versions import load_serving_model


@dataclass(frozen=True)
class HealthMetrics:
    """Metrics that describe the stored state rather than a single process."""

    model_age_seconds_by_objective: dict[str, float]
    failed_refit_count_by_objective: dict[str, int]
    stale_campaign_count: int


def check_readiness(context: ServiceContext) -> None:
    """Raise an error if the database is unreachable or does not accept writes."""
    with context.database.begin_transaction() as connection:
        bulk_observations.check_writable(connection)


def collect_health_metrics(context: ServiceContext) -> HealthMetrics:
    """Return the current model ages, failed refit counts and stale campaign count."""
    now = context.now()
    age_by_objective: dict[str, float] = {}
    failure_count_by_objective: dict[str, int] = {}
    with context.database.begin_transaction() as connection:
        for objective in OBJECTIVES:
            failure_count_by_objective[objective] = runs.count_failed_refits(connection, objective)
            age_by_objective[objective] = _compute_model_age_seconds(
                context, connection, objective, now
            )
        return HealthMetrics(
            age_by_objective,
            failure_count_by_objective,
            campaign_overview.count_stale_campaigns(connection, now),
        )


def _compute_model_age_seconds(
    context: ServiceContext, connection: Connection, objective: ObjectiveName, now: dt.datetime
) -> float:
    """Return the age of the serving model version.

    The prior has age 0 while the objective has no observations. After that it has the age of the
    objective's first campaign, or infinity if the audit log does not record that.
    """
    version = load_serving_model(context, connection, objective).version
    if version_info := models.load_version_info(connection, objective, version):
        return (now - version_info.created_at).total_seconds()
    if not campaigns.has_campaign_with_observations(connection, objective):
        return 0.0
    first_change_time = audit_log.find_first_change_time(connection, objective)
    return (now - first_change_time).total_seconds() if first_change_time else math.inf
