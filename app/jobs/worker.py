"""The background worker: runs queued jobs, retries stalled ones and refreshes status summaries."""

import asyncio
import logging
import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress

import procrastinate
from procrastinate.exceptions import ConnectorException

from app.domain.errors import DatabaseUnavailableError
from app.jobs.worker_subprocess import supervise_worker_process
from app.services.allocations import status_summaries
from app.services.context import ServiceContext
from app.services.experiments.evaluation import finalize_due_reports
from app.services.models import refits
from app.services.runs import jobs
from app.settings import Settings

log = logging.getLogger(__name__)

HEARTBEAT_INTERVAL_SECONDS = 1.0
POLL_INTERVAL_SECONDS = 5.0
# Jobs are idempotent, so a live job that is mistaken for a stalled one only runs twice.
STALLED_JOB_TIMEOUT_SECONDS = 8.0


def create_job_queue(service_context: ServiceContext, refit_cron: str) -> procrastinate.App:
    """Return the job queue, with a task for runs and a periodic task scheduled by `refit_cron`."""
    connector = procrastinate.PsycopgConnector(
        conninfo=service_context.database.conninfo,
        configure=jobs.configure_async_connection,
        min_size=1,
        max_size=3,
        timeout=3.0,
        reconnect_timeout=1.5,
    )
    queue = procrastinate.App(connector=connector)
    outage_retry = procrastinate.RetryStrategy(wait=2, retry_exceptions=[DatabaseUnavailableError])

    @queue.task(name=jobs.TASK_NAME, pass_context=True, retry=outage_retry)
    def run_job(context: procrastinate.JobContext, run_key: int, part: int | None) -> None:
        jobs.execute_job(service_context, run_key, part, context.job.attempts)

    # Postgres ensures that only one worker enqueues each cron tick.
    @queue.periodic(cron=refit_cron)
    @queue.task(name="schedule", retry=outage_retry)
    def run_scheduled_tasks(timestamp: int) -> None:
        jobs.prune_runs(service_context)
        refits.request_refits(service_context, only_if_changed=True)
        finalize_due_reports(service_context)

    return queue


async def run_worker(service_context: ServiceContext, settings: Settings) -> None:
    """Process jobs until SIGTERM or SIGINT, reconnecting after every database outage."""
    job_task = asyncio.create_task(
        _process_jobs_with_reconnect(service_context, settings.refit_cron)
    )
    refresh_task = asyncio.create_task(_refresh_status_summaries_periodically(service_context))
    supervisor_task = asyncio.create_task(
        _supervise_extra_workers(service_context, settings.worker_processes - 1)
    )
    loop = asyncio.get_running_loop()

    def handle_stop_signal(*_: object) -> None:
        if not job_task.done():
            loop.call_soon_threadsafe(job_task.cancel)

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, handle_stop_signal)  # Windows has no `add_signal_handler`
    with suppress(asyncio.CancelledError):
        await job_task
    refresh_task.cancel()
    supervisor_task.cancel()


async def _supervise_extra_workers(service_context: ServiceContext, process_count: int) -> None:
    """Run `process_count` worker subprocesses once the account is large enough to need them.

    They are processes because threads would mostly wait for the GIL.
    """
    if not process_count:
        return
    while not await _try_in_thread(
        jobs.needs_multiple_workers, service_context, "Failed to count the ad lines"
    ):
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
    log.info("Starting extra worker processes for this large account: %d", process_count)
    with ExitStack() as exit_stack:
        for _ in range(process_count):
            exit_stack.enter_context(
                supervise_worker_process(service_context.database.conninfo, process_count=1)
            )
        await asyncio.Future()  # blocks until this task is cancelled


async def _refresh_status_summaries_periodically(service_context: ServiceContext) -> None:
    error_message = "Failed to refresh the campaign status summaries"
    while True:
        while await _try_in_thread(
            status_summaries.refresh_status_summaries, service_context, error_message
        ):
            pass
        await asyncio.sleep(POLL_INTERVAL_SECONDS)


async def _try_in_thread(
    function: Callable[[ServiceContext], bool], service_context: ServiceContext, error_message: str
) -> bool:
    """Call `function` in a thread and return its result, or False if it raises."""
    try:
        return await asyncio.to_thread(function, service_context)
    except DatabaseUnavailableError:
        pass  # `_process_jobs_with_reconnect` logs outages
    except Exception:
        log.exception(error_message)
    return False


async def _process_jobs_with_reconnect(service_context: ServiceContext, refit_cron: str) -> None:
    task = asyncio.current_task()
    while task and not task.cancelling():
        try:
            queue = create_job_queue(service_context, refit_cron)
            await _process_jobs_until_outage(
                queue, can_listen=not service_context.database.is_behind_pooler
            )
        except Exception as error:  # noqa: BLE001  (the worker must survive any error)
            log.warning("The worker lost the database and will reconnect: %r", error)
        if not task.cancelling():
            await asyncio.sleep(1)


async def _process_jobs_until_outage(queue: procrastinate.App, *, can_listen: bool) -> None:
    async with queue.open_async():
        retry_task = asyncio.create_task(_retry_stalled_jobs(queue))
        try:
            await queue.run_worker_async(
                install_signal_handlers=False,
                delete_jobs="always",  # the outcome is stored with the run
                listen_notify=can_listen,
                fetch_job_polling_interval=1.0,
                update_heartbeat_interval=HEARTBEAT_INTERVAL_SECONDS,
            )
        finally:
            retry_task.cancel()


async def _retry_stalled_jobs(queue: procrastinate.App) -> None:
    """Requeue the jobs of workers whose heartbeat has stopped, until cancelled."""
    while True:
        with suppress(ConnectorException):  # an outage, or another worker retried the job first
            for job in await queue.job_manager.get_stalled_jobs(
                seconds_since_heartbeat=STALLED_JOB_TIMEOUT_SECONDS
            ):
                log.warning("Retrying job %s, whose worker died", job.id)
                await queue.job_manager.retry_job(job)
        await asyncio.sleep(2 * HEARTBEAT_INTERVAL_SECONDS)
