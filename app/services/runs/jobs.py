"""Executing the jobs of background runs. Every step is idempotent, so jobs can be retried."""

import logging

from app.db import campaigns, poolers, runs
from app.domain.errors import BanditError, DatabaseUnavailableError
from app.recommendation.batches import PILOT_SAMPLE_AD_LINES
from app.services.allocations import plan_runs
from app.services.context import ServiceContext
from app.services.models import refits

log = logging.getLogger(__name__)

# Re-exported for the worker, because entry points must not import `app.db`.
TASK_NAME = runs.TASK_NAME
configure_async_connection = poolers.configure_async_connection

MAX_ATTEMPTS = 10  # after this many, the job itself is assumed to be crashing its workers


def execute_job(
    context: ServiceContext, run_key: int, part: int | None, attempt_count: int = 0
) -> None:
    """Execute the part with index `part`, or start the run if `part` is None.

    DatabaseUnavailableError propagates so that the job is retried. Any other error fails the run.
    """
    with context.database.begin_transaction() as connection:
        run = runs.lock_active_run(connection, run_key)
        if run is None or (part is None and runs.has_parts(connection, run_key)):
            return
        runs.mark_running(connection, run_key)
    handler = refits if run.kind == "refit" else plan_runs
    try:
        if attempt_count >= MAX_ATTEMPTS:
            raise BanditError(
                f"The job was interrupted {attempt_count} times. "
                "Check the worker's memory and logs."
            )
        if part is None:
            handler.start_run(context, run)
        else:
            handler.execute_part(context, run, part)
    except DatabaseUnavailableError:
        raise
    except Exception as error:
        log.exception("The %s of %r failed", run.kind, run.subject)
        _fail_run(context, run_key, str(error) if isinstance(error, BanditError) else repr(error))


def needs_multiple_workers(context: ServiceContext) -> bool:
    """Return whether there are enough ad lines for runs to have parts for several processes."""
    with context.database.begin_transaction() as connection:
        return campaigns.has_more_ad_lines_than(connection, PILOT_SAMPLE_AD_LINES)


def prune_runs(context: ServiceContext) -> None:
    """Delete old finished runs."""
    with context.database.begin_transaction() as connection:
        runs.prune_finished_runs(connection)


def _fail_run(context: ServiceContext, run_key: int, error_message: str) -> None:
    with context.database.begin_transaction() as connection:
        if runs.lock_active_run(connection, run_key):
            runs.finish_run(connection, run_key, error_message)
