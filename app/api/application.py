"""Factory for the FastAPI application, which serves the API and the dashboard."""

import asyncio
import importlib.metadata
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from prometheus_client import CollectorRegistry

from app.api.auth import ApiKeyAuthenticator
from app.api.lock_retry import LockRetryLimiter
from app.api.middleware import OriginCheckMiddleware, PathPrefixMiddleware, RequestTracingMiddleware
from app.api.problem_details import register_exception_handlers
from app.api.routes import (
    allocations,
    api_keys,
    audit_log,
    campaigns,
    dashboard,
    deletions,
    events,
    experiments,
    explanations,
    models,
    monitoring,
    observations,
)
from app.services.context import ServiceContext
from app.settings import Settings

# Routes are matched in this order.
ROUTE_MODULES = (
    allocations,
    campaigns,
    observations,
    explanations,
    events,
    models,
    experiments,
    api_keys,
    audit_log,
    monitoring,
    deletions,
    dashboard,
)
API_DESCRIPTION = """
Allocates each campaign's daily budget across its ad lines.

1. **Once:** create a campaign with `POST /v1/campaigns`, or import a report with
   `POST /v1/imports`.
2. **Each day:** send each ad line's spend and reward with `POST /v1/rewards`.
3. **Then:** get tomorrow's allocation with `GET /v1/campaigns/{campaign_id}/allocation`,
   and set those budgets on your ad platform.

The examples run unchanged, from top to bottom, on an empty server. Two need a file to upload, and
the API key examples need `BUDGET_BANDIT_API_KEYS`. If the service has API keys, press **Authorize**
first. The [dashboard](./) shows the same data as charts.
"""
DESCRIPTION_BY_TAG = {
    "1. Campaigns": "Campaigns and ad lines, with their budgets, limits and events.",
    "2. Results": "Each ad line's daily spend and reward.",
    "3. Allocations": "The recommended budget for each ad line.",
    "4. Explanations": "Response curves, forecasts, past allocations and performance reports.",
    "5. Models": "The models that campaigns share, and background refits and plans.",
    "6. Experiments": "A/B tests that measure the lift.",
    "7. Keys and changes": "API keys and the audit log. Managing keys requires a key in API_KEYS.",
    "8. Operations": "Health checks and metrics.",
    "9. Removing": "Permanently delete a campaign or its observations.",
}


def create_app(service_context: ServiceContext, settings: Settings) -> FastAPI:
    """Return the application with all of its routes, exception handlers and middleware."""
    app = FastAPIOffline(
        title="budget-bandit",
        version=importlib.metadata.version("budget-bandit"),
        description=API_DESCRIPTION,
        openapi_tags=[
            {"name": name, "description": description}
            for name, description in DESCRIPTION_BY_TAG.items()
        ],
        redoc_url=None,
        lifespan=lambda _: service_context.async_reader.open_pool(),
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
    )
    app.state.service_context = service_context
    app.state.authenticator = ApiKeyAuthenticator(settings)
    app.state.registry = CollectorRegistry()
    app.state.lock_retry_limiter = LockRetryLimiter()
    app.state.shutdown_event = asyncio.Event()
    for module in ROUTE_MODULES:
        app.include_router(module.router)
    register_exception_handlers(app)
    _sort_openapi_paths(app)
    app.add_middleware(OriginCheckMiddleware, loopback_only=not settings.has_api_keys)
    app.add_middleware(PathPrefixMiddleware, prefix=settings.path_prefix)
    # Added last, so that it is the outermost middleware.
    app.add_middleware(RequestTracingMiddleware, registry=app.state.registry)
    return app


def _sort_openapi_paths(app: FastAPI) -> None:
    """Sort the OpenAPI paths as /docs shows them, so that the examples run in document order."""
    generate_openapi = app.openapi

    def get_sort_key(entry: tuple[str, dict[str, Any]]) -> tuple[str, bool]:
        path, operations = entry
        last_tag = max(operation["tags"][0] for operation in operations.values())
        # Deleting the campaign comes last, because the other examples need it.
        return last_tag, path.endswith("{campaign_id}")

    def generate_sorted_openapi() -> dict[str, Any]:
        document = generate_openapi()
        return document | {"paths": dict(sorted(document["paths"].items(), key=get_sort_key))}

    app.openapi = generate_sorted_openapi  # type: ignore[method-assign]
