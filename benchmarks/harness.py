"""Timing utilities, and the processes that benchmarks run. All requests go to loopback."""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from app.db.server.embedded import run_embedded_postgres

APP_COMMAND = [sys.executable, "-m", "app"]


def measure_seconds(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median wall-clock time of `repeat_count` calls of `function`."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def print_timing(
    label: str, seconds: float, baseline_seconds: float | None = None, note: str = ""
) -> None:
    """Print `seconds` in milliseconds, with its ratio to `baseline_seconds` if there is one."""
    comparison = (
        f"vs {1000 * baseline_seconds:,.2f} ms, ratio {seconds / baseline_seconds:.3g}"
        if baseline_seconds
        else ""
    )
    print(f"{label:<52}{1000 * seconds:>12,.3f} ms  {comparison} {note}".rstrip(), flush=True)


def format_peak_memory(process: subprocess.Popen[bytes]) -> str:
    """Return the sum of the peak resident memory of `process` and its children, as text."""
    proc_directory = Path(f"/proc/{process.pid}")
    child_pids = " ".join(
        path.read_text() for path in proc_directory.glob("task/*/children")
    ).split()
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in (process.pid, *child_pids)]
    kilobytes = sum(int(status.split("VmHWM:")[1].split()[0]) for status in statuses)
    return f"peak {kilobytes // 1024} MB"


@contextmanager
def open_temporary_database(app_command: Sequence[str] = APP_COMMAND) -> Iterator[str]:
    """Yield the URL of a temporary Postgres database that `app_command` has migrated."""
    with (
        tempfile.TemporaryDirectory() as directory,
        run_embedded_postgres(Path(directory)) as database_url,
    ):
        run_command([*app_command, "migrate"], database_url)
        yield database_url


def run_command(command: Sequence[str | Path], database_url: str = "", **extra_env: str) -> None:
    """Run `command` to completion, and raise CalledProcessError if it fails."""
    env = os.environ | {"DATABASE_URL": database_url} | extra_env
    subprocess.run(command, env=env, check=True, capture_output=True)


@contextmanager
def start_process(
    command: list[str], database_url: str = "", **extra_env: str
) -> Iterator[subprocess.Popen[bytes]]:
    """Yield a process that runs `command`, and terminate it on exit."""
    # Schedule refits for 29 February only, so that none disturbs a timing.
    env = os.environ | {"DATABASE_URL": database_url, "BUDGET_BANDIT_REFIT_CRON": "0 0 29 2 *"}
    with subprocess.Popen(
        command, env=env | extra_env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


class BenchmarkClient:
    """An HTTP client with one keep-alive connection, which adds little to the server's latency."""

    def __init__(self, port: int, process: subprocess.Popen[bytes]) -> None:
        self.port, self.process = port, process
        self._connection = HTTPConnection("127.0.0.1", port, timeout=600)
        self._last_request_time = 0.0
        self.api_key: str | None = None

    def send_request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        content_type: str = "application/json",
    ) -> bytes:
        """Return the response body. Raise RuntimeError if the status is 300 or above."""
        if time.monotonic() - self._last_request_time > 2:  # the server closes idle connections
            self._connection.close()
        headers = {"Content-Type": content_type}
        if self.api_key:
            headers["Authorization"] = f"Bearer {self.api_key}"
        self._connection.request(method, path, body, headers)
        response = self._connection.getresponse()
        content, self._last_request_time = response.read(), time.monotonic()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.status} {content[:300]!r}")
        return content

    def measure_request(
        self, method: str, path: str, body: bytes | None = None, repeat_count: int = 1
    ) -> float:
        """Return the median latency of `repeat_count` requests, in seconds."""
        return measure_seconds(lambda: self.send_request(method, path, body), repeat_count)


@contextmanager
def start_server(
    command: list[str], database_url: str = "", **extra_env: str
) -> Iterator[BenchmarkClient]:
    """Run the server `command` on a free port, and yield a client once it responds."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with start_process([*command, "--port", str(port)], database_url, **extra_env) as process:
        client = BenchmarkClient(port, process)
        for _ in range(3000):
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.02)
        client.send_request("GET", "/health")
        yield client
