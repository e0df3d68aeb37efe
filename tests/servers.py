"""The API server and a fake worker, run on threads of the test process."""

import threading
from contextlib import contextmanager, suppress

from sqlalchemy import text

from app.api.application import create_app
from app.api.server import ApiServer, bind_socket
from app.domain.errors import DatabaseUnavailableError
from app.services.runs import jobs
from app.settings import Settings
from tests.support import ApiClient, wait_until

DEQUEUE_JOBS_SQL = text("DELETE FROM procrastinate_jobs WHERE task_name = :task RETURNING args")


class FakeWorker:
    """Executes queued jobs in the test process. tests/system covers the real worker."""

    def __init__(self, service_context):
        self._service_context = service_context
        self._lock = threading.Lock()
        self.stop_event = threading.Event()

    def run(self):
        """Poll the job queue until `stop_event` is set, ignoring database outages."""
        while not self.stop_event.wait(0.02):
            with self._lock, suppress(DatabaseUnavailableError):
                self.run_queued_jobs()

    def run_queued_jobs(self):
        """Dequeue and execute the current jobs. Jobs that they enqueue wait for the next call."""
        with self._service_context.database.begin_transaction() as connection:
            job_arguments = connection.scalars(DEQUEUE_JOBS_SQL, {"task": jobs.TASK_NAME}).all()
        for arguments in job_arguments:
            jobs.execute_job(self._service_context, **arguments)

    def pause(self):
        """Return a context manager that suspends polling, so that new jobs stay queued."""
        return self._lock


@contextmanager
def run_in_thread(run, stop):
    """Call `run` on a new thread. On exit, call `stop` and join the thread."""
    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join()


@contextmanager
def run_fake_worker(service_context):
    """Yield a `FakeWorker` that polls the job queue on a background thread."""
    worker = FakeWorker(service_context)
    with run_in_thread(worker.run, worker.stop_event.set):
        yield worker


@contextmanager
def serve_app(service_context, **setting_overrides):
    """Serve the API on a free loopback port, and yield an `ApiClient` for it.

    The server runs in the test process, so a test can set its clock or inject a fault.
    """
    settings = Settings(**setting_overrides)
    server = ApiServer(create_app(service_context, settings))
    with (
        bind_socket("127.0.0.1", 0, settings) as listener,
        run_in_thread(
            run=lambda: server.run([listener]), stop=lambda: setattr(server, "should_exit", True)
        ),
        ApiClient(base_url="http://{}:{}".format(*listener.getsockname()), timeout=120) as client,
    ):
        wait_until(lambda: server.started)
        yield client
