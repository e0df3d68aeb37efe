"""Routes for liveness and readiness probes, and Prometheus metrics."""

from collections.abc import Mapping
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from app.api.auth import MetricsReaderContext
from app.api.problem_details import OPENAPI_ERROR_RESPONSES
from app.domain.errors import DatabaseUnavailableError
from app.services import health

router = APIRouter(
    tags=["8. Operations"],
    responses={status: OPENAPI_ERROR_RESPONSES[status] for status in (401, 403, 503)},
)


@router.get("/health")
async def get_health() -> dict[str, str]:
    """Check that the process is alive."""
    return {"status": "ok"}


@router.get("/ready")
def get_ready(request: Request) -> dict[str, str]:
    """Check that the database accepts writes."""
    health.check_readiness(request.app.state.service_context)
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(service_context: MetricsReaderContext, request: Request) -> Response:
    """Get metrics in the Prometheus text format."""
    database_registry = CollectorRegistry()
    database_up = Gauge(
        "budget_bandit_database_up", "1 if the database responded.", registry=database_registry
    )
    with suppress(DatabaseUnavailableError):
        _register_health_gauges(database_registry, health.collect_health_metrics(service_context))
        database_up.set(1)
    return PlainTextResponse(
        generate_latest(request.app.state.registry) + generate_latest(database_registry)
    )


def _register_health_gauges(registry: CollectorRegistry, metrics: health.HealthMetrics) -> None:
    def register_objective_gauge(
        name: str, description: str, value_by_objective: Mapping[str, float]
    ) -> None:
        gauge = Gauge(f"budget_bandit_{name}", description, ["objective"], registry=registry)
        for objective, value in value_by_objective.items():
            gauge.labels(objective).set(value)

    description = "Number of running campaigns without recent observations."
    Gauge("budget_bandit_stale_campaigns", description, registry=registry).set(
        metrics.stale_campaign_count
    )
    register_objective_gauge(
        "model_age_seconds",
        "Age of the model version in use.",
        metrics.model_age_seconds_by_objective,
    )
    register_objective_gauge(
        "refit_failures",
        "Refits that failed in the last week.",
        metrics.failed_refit_count_by_objective,
    )
