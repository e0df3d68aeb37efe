"""Polling the status of background runs.

A waiting request holds no thread, connection or lock between polls, so it blocks no other request.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from app.db import runs
from app.domain.run import TERMINAL_RUN_STATES, RunState
from app.domain.schema import ResponseSchema
from app.services.context import ServiceContext

# The poll interval is this fraction of the elapsed time, so polling adds about 2% to any run.
POLL_INTERVAL_FRACTION = 0.02
MIN_POLL_INTERVAL_SECONDS = 0.01
MAX_POLL_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class RunStatus(ResponseSchema):
    """The status of a background refit or plan."""

    subject: str
    """The objective of a refit, or the date of a plan."""
    state: RunState
    """The current state of the run."""
    error: str | None
    """The error message, if the run failed."""


async def wait_for_runs(
    context: ServiceContext,
    run_keys: Sequence[int],
    timeout_seconds: float,
    should_stop_waiting: Callable[[], Awaitable[bool]],
) -> list[RunStatus]:
    """Return the runs' statuses once all have finished, or on timeout or `should_stop_waiting`."""
    start_time = time.monotonic()
    while True:
        statuses = await asyncio.to_thread(_load_run_statuses, context, run_keys)
        elapsed_seconds = time.monotonic() - start_time
        if (
            all(status.state in TERMINAL_RUN_STATES for status in statuses)
            or elapsed_seconds >= timeout_seconds
            or await should_stop_waiting()
        ):
            return statuses
        await asyncio.sleep(
            min(
                max(POLL_INTERVAL_FRACTION * elapsed_seconds, MIN_POLL_INTERVAL_SECONDS),
                MAX_POLL_INTERVAL_SECONDS,
            )
        )


def _load_run_statuses(context: ServiceContext, run_keys: Sequence[int]) -> list[RunStatus]:
    with context.database.begin_transaction() as connection:
        stored_runs = runs.load_runs(connection, run_keys)
    return [RunStatus(run.subject or "tomorrow", run.state, run.error) for run in stored_runs]
