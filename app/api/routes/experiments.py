"""Routes that start, report on and stop experiments (A/B tests)."""

from typing import Annotated

from fastapi import Query, Response

from app.api import cursors
from app.api.auth import EditorContext, ViewerContext
from app.api.parameters import CursorQuery, PageSizeQuery, build_path_parameter
from app.api.responses import build_json_response, build_paginated_response
from app.api.routing import create_api_router
from app.api.schemas.base import Id, Page
from app.api.schemas.experiments import ExperimentRequest
from app.domain.experiment import Experiment, ExperimentReport
from app.services.experiments import evaluation, lifecycle

router = create_api_router("6. Experiments")

ExperimentIdPath = Annotated[Id, build_path_parameter("The experiment's id.", "trial")]
DryRunQuery = Annotated[
    bool, Query(description="Report the detectable lift without starting the experiment.")
]


@router.post(
    "/experiments",
    status_code=201,
    response_model=ExperimentReport,
    responses={200: {"model": ExperimentReport, "description": "The result of a dry run."}},
)
def start_experiment(
    service_context: EditorContext,
    experiment_request: ExperimentRequest,
    *,
    dry_run: DryRunQuery = False,
) -> Response:
    """Start an A/B test that randomly assigns campaigns, or their weeks, to bandit and control.

    Each campaign's allocations then follow its assigned arm.
    """
    report = lifecycle.start_experiment(
        service_context, lifecycle.ExperimentSpec(**dict(experiment_request)), dry_run=dry_run
    )
    return build_json_response(report, 200 if dry_run else 201)


@router.get("/experiments", response_model=Page[Experiment])
def list_experiments(
    service_context: ViewerContext, limit: PageSizeQuery = 100, cursor: CursorQuery = None
) -> Response:
    """List experiments, ordered by id."""
    return build_paginated_response(
        evaluation.list_experiments(service_context, cursors.decode_id(cursor), limit)
    )


@router.get("/experiments/{experiment_id}", response_model=ExperimentReport)
def get_experiment(service_context: ViewerContext, experiment_id: ExperimentIdPath) -> Response:
    """Get an experiment's lift so far, and whether it is too early for a verdict."""
    return build_json_response(evaluation.get_experiment_report(service_context, experiment_id))


@router.post("/experiments/{experiment_id}/stop", response_model=ExperimentReport)
def stop_experiment(service_context: EditorContext, experiment_id: ExperimentIdPath) -> Response:
    """Stop an experiment today, without a verdict.

    From tomorrow, control campaigns get the bandit's allocations.
    """
    return build_json_response(lifecycle.stop_experiment(service_context, experiment_id))
