"""Routes for the shared models, and for starting background refits and plans."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from app.api.auth import GlobalReaderContext, LongRunningEditorContext
from app.api.parameters import DateQuery, build_path_parameter
from app.api.problem_details import build_problem_response
from app.api.responses import build_json_response
from app.api.routing import create_api_router
from app.api.schemas.base import extract_set_fields
from app.api.schemas.models import ModelPatch, Runs
from app.domain.objective import ObjectiveName
from app.services.allocations import plan_runs
from app.services.context import ServiceContext
from app.services.models import refits, settings, status
from app.services.runs.status import RunStatus, wait_for_runs

router = create_api_router("5. Models")

RUN_TIMEOUT_SECONDS = 600
SETTINGS_REFIT_TIMEOUT_SECONDS = 30
OPENAPI_QUEUED_RESPONSES: dict[int | str, Any] = {
    202: {"model": Runs, "description": "The runs were accepted and continue in the background."}
}

WaitQuery = Annotated[
    bool,
    Query(description="Wait for the runs to finish. Returns 202 if they take over ten minutes."),
]
ObjectivePath = Annotated[
    ObjectiveName, build_path_parameter("The objective. Each has one model.", "clicks")
]


@dataclass(frozen=True)
class RunWaiter:
    """Waits for background runs on behalf of a request."""

    request: Request
    service_context: ServiceContext

    async def wait_for_runs(
        self, run_keys: Sequence[int], timeout_seconds: float
    ) -> list[RunStatus]:
        """Return the runs' statuses once they finish, or on timeout, disconnect or shutdown."""
        return await wait_for_runs(
            self.service_context, run_keys, timeout_seconds, self._should_stop_waiting
        )

    async def _should_stop_waiting(self) -> bool:
        shutdown_event: asyncio.Event = self.request.app.state.shutdown_event
        return shutdown_event.is_set() or await self.request.is_disconnected()


async def _create_run_waiter(request: Request) -> RunWaiter:
    """Return a `RunWaiter`. This is async so that FastAPI does not run it in a thread."""
    return RunWaiter(request, request.app.state.service_context)


RunWaiterDependency = Annotated[RunWaiter, Depends(_create_run_waiter)]


@router.get("/models/{objective}", response_model=status.ModelStatus)
def get_model(service_context: GlobalReaderContext, objective: ObjectivePath) -> Response:
    """Get a model's settings, version, learned effects and forecast accuracy."""
    return build_json_response(status.get_model_status(service_context, objective))


@router.patch("/models/{objective}", response_model=status.ModelStatus)
async def change_model(
    service_context: LongRunningEditorContext,
    waiter: RunWaiterDependency,
    objective: ObjectivePath,
    patch: ModelPatch,
) -> Response:
    """Update a model's settings.

    Changing `working_model` or `line_effects` starts a refit, and the request waits up to 30
    seconds for it.
    """
    run_keys = await run_in_threadpool(
        settings.update_model_settings, service_context, objective, extract_set_fields(patch)
    )
    if run_keys:
        await waiter.wait_for_runs(run_keys, SETTINGS_REFIT_TIMEOUT_SECONDS)
    return build_json_response(
        await run_in_threadpool(status.get_model_status, service_context, objective)
    )


@router.post("/refits", response_model=Runs, responses=OPENAPI_QUEUED_RESPONSES)
async def refit(
    service_context: LongRunningEditorContext,
    waiter: RunWaiterDependency,
    *,
    wait: WaitQuery = False,
) -> Response:
    """Refit the shared models now, without waiting for the schedule."""
    run_keys = await run_in_threadpool(refits.request_refits, service_context)
    return await _build_runs_response(waiter, run_keys, wait=wait)


@router.post("/plans", response_model=Runs, responses=OPENAPI_QUEUED_RESPONSES)
async def plan(
    service_context: LongRunningEditorContext,
    waiter: RunWaiterDependency,
    *,
    date: DateQuery = None,
    wait: WaitQuery = False,
) -> Response:
    """Precompute and store every running campaign's allocation in the background."""
    run_key = await run_in_threadpool(plan_runs.request_plan, service_context, date)
    return await _build_runs_response(waiter, [run_key], wait=wait)


async def _build_runs_response(
    waiter: RunWaiter, run_keys: Sequence[int], *, wait: bool
) -> Response:
    """Return the runs' statuses with 202. With `wait`, use 200 if all are done, 500 on failure."""
    runs = await waiter.wait_for_runs(run_keys, RUN_TIMEOUT_SECONDS if wait else 0)
    failures = " ".join(f"{run.subject}: {run.error}" for run in runs if run.error)
    if wait and failures:
        return build_problem_response(
            500, f"The run failed. The previous models and allocations are still served. {failures}"
        )
    is_done = wait and all(run.state == "done" for run in runs)
    return build_json_response({"runs": runs}, 200 if is_done else 202)
