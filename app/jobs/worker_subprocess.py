"""Supervision of a worker subprocess that exits when its parent does.

`serve` starts one so that refits never slow requests. A worker starts more for a large account.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from app.settings import ENV_PREFIX

log = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_SECONDS = 20.0  # a job still running after this is left for another worker
POLL_INTERVAL_SECONDS = 0.1
NICENESS = 10  # gives the server's requests CPU priority


@contextmanager
def supervise_worker_process(database_url: str, process_count: int) -> Iterator[None]:
    """Run a worker subprocess while the context is open, restarting it whenever it exits.

    `process_count` includes that worker and the extra workers that it may start.
    """
    stop_event = threading.Event()

    def restart_worker_until_stopped() -> None:
        command = [sys.executable, "-P", "-m", "app", "worker", "--companion"]
        environment = os.environ | {
            "DATABASE_URL": database_url,
            f"{ENV_PREFIX}WORKER_PROCESSES": str(process_count),
        }
        while not stop_event.wait(0.5):  # the delay also lets the server start first
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, env=environment, process_group=0
            ) as worker:
                while worker.poll() is None and not stop_event.wait(POLL_INTERVAL_SECONDS):
                    pass
                if not stop_event.is_set():
                    message = "Worker process %s ended with code %s and will be restarted"
                    log.error(message, worker.pid, worker.returncode)

    supervisor = threading.Thread(target=restart_worker_until_stopped)
    supervisor.start()
    try:
        yield
    finally:
        stop_event.set()
        supervisor.join()


def configure_worker_subprocess() -> None:
    """Lower the calling process's CPU priority, and make it exit when its parent does."""
    if sys.platform != "win32":
        os.nice(max(NICENESS - os.nice(0), 0))  # an extra worker inherits its parent's niceness
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Wait for standard input to close, then terminate this process.

    The pipe closes when the parent exits, even on SIGKILL. It is polled because on Windows a
    blocking read prevents libraries from loading.
    """
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as parent_pipe:
        os.set_blocking(parent_pipe.fileno(), False)
        while parent_pipe.read(1) is None:
            time.sleep(POLL_INTERVAL_SECONDS)
    signal.raise_signal(signal.SIGTERM)
    time.sleep(SHUTDOWN_TIMEOUT_SECONDS)
    os._exit(1)
